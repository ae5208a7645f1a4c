"""Rust, through rustc."""

import pytest

import subfloor

SOURCE = """\
pub fn gather(a: &[f32], at: &[usize], out: &mut [f32]) {
    for i in 0..at.len() {
        out[i] = a[at[i]];
    }
}
pub fn tiny(x: u32) -> u32 { x * 3 }
pub struct Rows { cells: Vec<i32>, width: usize }
impl Rows {
    pub fn sums(&self, out: &mut [i32]) {
        for (row, sum) in self.cells.chunks_exact(self.width).zip(out) {
            *sum = row.iter().sum();
        }
    }
}
pub unsafe fn mean(a: &mut std::arch::x86_64::__m256i) { *a = std::arch::x86_64::_mm256_mulhi_epi16(*a, *a); }
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("rust") / "my rows.rs"
    path.write_text(SOURCE)
    return path


@pytest.fixture(scope="module")
def program(source):
    return subfloor.load(source)


def test_names_are_demangled_and_small_functions_have_code(program):
    assert program["tiny"].name == "my_rows::tiny"
    program["tiny"].expect("instructions <= 3")
    assert program["Rows::sums"].symbol == program["sums"].symbol


def test_bounds_checks_in_a_loop(program):
    loop = program["gather"].loop(2)
    loop.expect('calls_to("*panic_bounds_check*") and calls == 0 and not vectorized')
    assert "bounds checks: Each trip makes" in loop.report()


def test_a_loop_inside_an_iterator_goes_by_the_line_that_calls_it(program):
    program["sums"].loop(11).expect("vectorized and vector_bits == 128")


def test_an_intrinsic_is_a_call_until_the_target_has_its_feature(program, source):
    assert "intrinsic not inlined: _mm256_mulhi_epi16" in program["mean"].report()
    subfloor.load(source, target="x86-64-v3")["mean"].expect('calls == 0 and uses("vpmulhw")')


def test_a_compile_error_shows_the_compilers_message(write, cli):
    write("bad.rs", "pub fn f() -> u32 { missing }")
    outcome = cli("inspect", "bad.rs")
    assert (outcome.status, "cannot find value `missing`" in outcome.err) == (2, True)
