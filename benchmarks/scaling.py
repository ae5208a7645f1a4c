"""At ten times the size, time and memory grow no faster than the input.

Usage: python benchmarks/scaling.py [CASE...]

Each input is built beforehand at three sizes: the least, a usual one, and ten times that. The cost of the least, which
is start-up, is taken off the other two. Time is CPU time, so a busy machine matters little; the two short
runs are made twice, and the quicker counts.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from harness import SUBFLOOR, machine

from subfloor.host.tools import bundled_cuda

FACTOR = 10
SLACK = 1.5  # For noise, and for the processor's caches. Quadratic growth would need 10.
LEAST_SECONDS, LEAST_MEGABYTES = 0.05, 2.0  # A smaller difference is noise.

Words = list[object]


def loop(name: str, number: int, more: str = "") -> str:
    return (
        f"xor %eax, %eax\n.L{name}: movups (%rdi,%rax,4), %xmm0\naddps %xmm1, %xmm0\nmovups %xmm0, (%rsi,%rax,4)\n"
        f"{more}add $4, %rax\ncmp ${64 + 4 * number}, %rax\njb .L{name}\n"
    )


def choice(number: int) -> str:
    slot = f"{-8 * (number % 12 + 1)}(%rsp)"
    return f"mov %rax, {slot}\ncmp ${number}, %rdi\nje 1f\nimul (%rsi), %rax\n1: add {slot}, %rax\n"


def function(name: str, body: str) -> str:
    return f".globl {name}\n.type {name}, @function\n{name}:\n{body}ret\n.size {name}, .-{name}\n"


def assembled(text: str, name: str = "a") -> str:
    Path(f"{name}.s").write_text(f'.text\n{text}.section .note.GNU-stack,"",@progbits\n')
    subprocess.run(["gcc", "-g", "-c", f"{name}.s"], check=True)
    return f"{name}.o"


def functions(size: int) -> str:
    return assembled("".join(function(f"f{n}", loop(str(n), n) + choice(n)) for n in range(size)))


def huge(size: int, name: str = "a", every: int = 0) -> str:
    """With `every`, one block in so many is different."""
    blocks = (choice(n) + "not %rax\n" * bool(every and n % every == 0) for n in range(size))
    return assembled(function("f", "".join(blocks)), name)


def loops(size: int, more: str = "") -> str:
    return assembled(function("f", "".join(loop(str(n), n, more) for n in range(size))))


def ptx(size: int) -> str:
    kernel = """
.visible .entry k{0}(.param .u64 p) {{
.reg .b64 %a<2>; .reg .f32 %f<2>; .shared .align 4 .b8 tile{0}[128];
ld.param.u64 %a0, [p]; cvta.to.global.u64 %a1, %a0; ld.global.f32 %f0, [%a1];
st.volatile.shared.f32 [tile{0}], %f0; mul.f32 %f1, %f0, %f0; st.global.f32 [%a1+{1}], %f1; ret;
}}"""
    head = ".version 8.0\n.target sm_80\n.address_size 64\n"
    Path("k.ptx").write_text(head + "".join(kernel.format(n, 4 * n) for n in range(size)))
    return "k.ptx"


def cubin(size: int) -> str:
    subprocess.run([str(bundled_cuda("ptxas")), "-O0", "-arch=sm_80", ptx(size), "-o", "k.cubin"], check=True)
    return "k.cubin"


def portable(size: int) -> str:
    image = f"--image3=kind=ptx,sm=80,file={ptx(size)}"
    subprocess.run([str(bundled_cuda("fatbinary")), "--create=k.fatbin", image], check=True)
    return "k.fatbin"


def wheel(size: int) -> str:
    subprocess.run(["gcc", "-shared", "-s", "-Wl,-z,noseparate-code", functions(2), "-o", "a.so"], check=True)
    with zipfile.ZipFile("a.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(size):
            archive.write("a.so", f"package/module{number}.so")
            for text in range(9):
                archive.writestr(f"package/text{number}_{text}.py", "x = 1\n")
    return "a.whl"


def c_loop(number: int, edit: str, comment: str = "") -> str:
    return f"{comment}for (long i = 0; i < n; i++)\n    to[i] = from[i] {edit} {number + 2};\n"


def c_file(bodies: Iterable[str], name: str = "a") -> str:
    head = "void f{}(unsigned *to, const unsigned *from, long n) {{\n{}}}\n"
    Path(f"{name}.c").write_text("".join(head.format(number, body) for number, body in enumerate(bodies)))
    return f"{name}.c"


def c_object(bodies: Iterable[str], name: str = "a", level: str = "-O1") -> str:
    subprocess.run(["gcc", level, "-g", "-c", c_file(bodies, name)], check=True)
    return f"{name}.o"


def c_functions(size: int, edit: str = "+", name: str = "a") -> str:
    return c_object((c_loop(number, edit) for number in range(size)), name)


def c_loops(size: int, edit: str = "+") -> str:
    return c_object(["".join(c_loop(number, edit) for number in range(size))], level="-Og")


def comments(size: int) -> Words:
    bodies = (c_loop(number, "+", "// subfloor: loops == 1 and not spills\n") for number in range(size))
    return ["check", c_file(bodies), "--cc", "gcc", "--", "-O1"]


def locked(path: str) -> Words:
    subprocess.run([SUBFLOOR, "lock", path], check=True, stdout=subprocess.DEVNULL)
    return ["check", "--locked"]


def edited(build: Callable[[int, str], str], size: int, before: str, after: str) -> Words:
    """Every loop changes after it was locked, harmlessly."""
    words = locked(build(size, before))
    build(size, after)
    return words


# Each with its usual size, and what builds the input and gives the command.
CASES: dict[str, tuple[int, Callable[[int], Words]]] = {
    "functions": (200, lambda size: ["inspect", functions(size), "--json"]),
    "blocks": (300, lambda size: ["inspect", huge(size), "--asm"]),
    "blocks-diff": (300, lambda size: ["diff", huge(size), huge(size, "b", 25)]),
    "loops": (100, lambda size: ["inspect", loops(size)]),
    "loops-lock": (100, lambda size: locked(loops(size))),
    "kernels": (120, lambda size: ["inspect", cubin(size), "--json"]),
    "ptx-kernels": (400, lambda size: ["inspect", portable(size), "--target", "compute_80", "--json"]),
    "wheel": (50, lambda size: ["audit", wheel(size), "--baseline", "x86-64"]),
    "lock": (150, lambda size: locked(functions(size))),
    "loops-edited": (400, lambda size: edited(loops, size, "not %rcx\n", "")),
    "c-lock": (100, lambda size: ["lock", c_functions(size)]),
    "c-diff": (100, lambda size: ["diff", c_functions(size), c_functions(size, "^", "b")]),
    "c-locked": (100, lambda size: locked(c_functions(size))),
    "c-edited": (100, lambda size: edited(c_functions, size, "+", "^")),
    "c-loops-edited": (100, lambda size: edited(c_loops, size, "+", "^")),
    "c-comments": (100, comments),
}


def cost(prepare: Callable[[int], Words], size: int, rounds: int) -> tuple[float, float]:
    """CPU seconds, with those of the tools that it starts, and the peak of any one process in megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkdir(".git")  # No lock or configuration is looked for above.
        command, *rest = prepare(size)
        # With one job, since a large input alone would be shared out, and threads of one core slow each other.
        words = [str(word) for word in (SUBFLOOR, command, "-j", 1, *rest)]
        seconds, megabytes = zip(*(once(words, f"cache{n}") for n in range(rounds)), strict=True)
        os.chdir(os.sep)
    return min(seconds), min(megabytes)


def once(words: list[str], cache: str) -> tuple[float, float]:
    child = subprocess.Popen(words, env={**os.environ, "SUBFLOOR_CACHE": cache}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != (words[1] == "diff"):
        sys.exit(f"{' '.join(words)} ended with status {child.returncode}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main(names: list[str]) -> int:
    print(f"{machine()}\n\n{'case':<15}{'size':>6}{'CPU seconds':>22}{'growth':>8}{'megabytes':>18}{'growth':>8}")
    missed = False
    for name in names or CASES:
        usual, prepare = CASES[name]
        costs = cost(prepare, 1, 2), cost(prepare, usual, 2), cost(prepare, FACTOR * usual, 1)
        seconds, megabytes = zip(*costs, strict=True)
        time, memory = (
            (large - least) / max(small - least, floor)
            for (least, small, large), floor in ((seconds, LEAST_SECONDS), (megabytes, LEAST_MEGABYTES))
        )
        is_met = max(time, memory) <= FACTOR * SLACK
        missed |= not is_met
        print(
            f"{name:<15}{usual:>6} {''.join(f'{value:>7.2f}' for value in seconds)}{time:>8.1f}"
            f"{''.join(f'{value:>6.0f}' for value in megabytes)}{memory:>8.1f}  {'met' if is_met else 'MISSED'}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
