"""Fortran: its names, loops, comments and modules."""

import os
import random

from support import assert_holds, assert_refused, verdicts

from subfloor.analysis.source.fortran import FortranOutline

FREE = """
    module fields
      use kinds, only: wp
      implicit none
      interface
        subroutine outside(x)
          real :: x
        end subroutine
      end interface
    contains
      ! subfloor: calls == 0
      subroutine Axpy(n, a, &
                      x, y)
        integer, intent(in) :: n
        real(wp), intent(in) :: a, x(n)
        real(wp), intent(inout) :: y(n)
        ! subfloor: vectorized
        y = y + &
            a * x
      end subroutine
      pure real(wp) function total(u) result(s)
        real(wp), intent(in) :: u(:)
        integer :: i
        s = 0
        adding: do i = 1, size(u)  ! subfloor: vectorized
          s = s + u(i)
        end do adding
      end function
      subroutine damp(u)
        real(wp), intent(inout) :: u(:)
        integer :: i
        do i = 1, size(u)
          u(i) = u(i) * 0.5
        enddo
      end subroutine
    end module
"""
FIXED = """
          SUBROUTINE SCAL(M, N, A,
         $                B)
          REAL A(M, N), B(N)
          DO 10 J = 1, N
    C       subfloor: vectorized
            DO 10 I = 1, M
       10     A(I, J) = A(I, J) * B(J)
    *     subfloor: not vectorized
          DO 20 J = 2, N
            B(J) = B(J) * B(J - 1)
       20 CONTINUE
          CALL OTHER(B)
          END
"""


def _project(write):
    write("sub/kinds.f90", "module kinds\n  use base\n  integer, parameter :: wp = single\nend module\n")
    write("base.f90", "module base\n  integer, parameter :: single = 4\nend module\n")
    write("fields.f90", FREE)


def test_comments_with_modules_built_from_source(cli, write, run, tmp_path):
    _project(write)
    write("old/kinds.f90", "module kinds\n  integer, parameter :: wp = 16\nend module\n")
    run("gfortran", "-fsyntax-only", "old/kinds.f90")  # A stale kinds.mod, with which nothing is vectorized.
    os.remove(tmp_path / "old/kinds.f90")
    before = sorted(os.listdir(tmp_path))
    found = verdicts(cli("check", "fields.f90", "--json", "--", "-O3"))
    assert found == [("fields::axpy", "holds"), ("fields::axpy", "holds"), ("fields::total", "fails")]
    assert sorted(os.listdir(tmp_path)) == before


def test_a_stride_is_named_and_contiguous_is_a_change(cli, write):
    _project(write)
    outcome = cli("check", "fields.f90", "-f", "DAMP", "--line", 31, "-e", "vectorized", "--", "-O3")
    assert outcome.status == 1
    assert "`contiguous`" in outcome.out
    write("new.f90", FREE.replace("intent(inout) :: u(:)", "contiguous, intent(inout) :: u(:)"))
    changed = cli("diff", "fields.f90", "new.f90", "-f", "damp", "--json", "--", "-O3").json["functions"]
    assert changed[0]["changed"]["vectorized"] == [False, True]


def test_fixed_form_and_external_names(cli, write, run):
    write("scal.f", FIXED)
    assert verdicts(cli("check", "scal.f", "--json", "--", "-O3")) == [("scal_", "holds")] * 2
    run("gfortran", "-O2", "-g", "-c", "scal.f")
    assert_holds(cli("check", "scal.o", "-f", "SCAL", "-e", 'calls_to("other")'))


def test_an_underscore_is_not_added_for_c(cli, write):
    write("a.c", "void other_(void); void scal_(void) { other_(); }")
    assert_refused(cli("inspect", "a.c", "-f", "scal"), "No function")
    assert_holds(cli("check", "a.c", "-e", 'not calls_to("other")'))


def test_what_is_missing_is_named(cli, write):
    write("fields.f90", FREE)
    assert_refused(cli("inspect", "fields.f90"), "kinds.mod", "-Imodules")
    assert_refused(cli("inspect", "fields.f90", "--cc", "gfortran-0"), "apt install gfortran")


def test_the_outline_finds_random_nests():
    chooser = random.Random(1)

    def nest(lines, spans, depth):
        label, start = 100 + len(lines), len(lines) + 1
        head, end = chooser.choice(
            [
                ("      DO I = 1, F(N, 2)", "      END DO"),
                (f"      do {label}, i=1,n", f"  {label} continue"),
                ("      x: do while (a(i) > 0) ! end do", "      enddo x"),
                ("\tdo concurrent (i = 1:n)", "\tend do"),
            ]
        )
        lines.append(head)
        for _ in range(chooser.randrange(3)):
            lines.append(
                chooser.choice(["      do10i = 1.5", "      done = f(1, 2)", "      print *, 'do i = 1, 2; end'"])
            )
            if depth < 3:
                nest(lines, spans, depth + 1)
        lines.append(end)
        spans.append((start, len(lines)))

    for _ in range(100):
        lines, spans = ["      real*8 function f(n)"], []
        nest(lines, spans, 0)
        outline = FortranOutline("\n".join([*lines, "      end"]), chooser.choice(["a.f", "a.f90"]))
        assert [(loop.line, loop.span.end[0]) for loop in outline.loops] == sorted(spans)
        assert list(outline.names) == ["f"]


def test_fix_declares_contiguous_and_asks_before_it_reorders(cli, write):
    _project(write)
    report = cli("fix", "fields.f90", "-f", "damp", "-f", "total", "--json").json
    (fix,) = report["fixes"]
    assert "intent(inout), contiguous :: u(:)" in fix["patch"]
    assert (fix["flags"], fix["assumes"], fix["basis"]) == (["-O3"], [], "compiled")
    assert any(refused["needs"] == ["reorder-floats"] for refused in report["refused"])


def test_a_program_goes_by_its_name(cli, write):
    loop = "do i = 1, 1000\n  x(i) = x(i) * x(i)\nend do"
    write("p.f90", f"program Square\nreal :: x(1000)\ncall random_number(x)\n{loop}\nprint *, x\nend program\n")
    assert verdicts(cli("check", "p.f90", "--line", 4, "-e", "vectorized", "--json")) == [("square", "holds")]


def test_a_total_that_has_the_line_of_its_start_stays_in_its_loop(cli, write):
    write("s.f90", "real function s(n, x)\nreal x(n)\ns = 0\ndo i = 1, n\n  s = s + x(i)\nend do\nend\n")
    said = cli(
        "check", "s.f90", "--line", 4, "-e", "loops == 1 and unroll == 4", "--target", "x86-64", "--json", "--", "-O3"
    )
    assert verdicts(said) == [("s_", "holds")]
