"""How long `subfloor trace` takes, beside gdb stepping and printing registers. The status is 1 if it is too slow.

It needs gdb, nasm and ld. Run it on an idle machine: .venv/bin/python benchmarks/stepping.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import SUBFLOOR, Command, judge, machine, measure, show, version

TRIPS = 4000
STEPS = 1 + 5 * TRIPS
SOURCE = f"""
global _start
_start: mov ecx, {TRIPS}
again:  add rax, rcx
        push rax
        pop rbx
        dec ecx
        jnz again
        mov eax, 60
        xor edi, edi
        syscall
"""
GDB_SCRIPT = f"""
starti
set $step = 0
while $step < {STEPS}
  stepi
  info registers rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip eflags
  set $step = $step + 1
end
"""


def main() -> int:
    print(machine(), version("gdb"), f"{STEPS:,} steps", sep="\n")
    with tempfile.TemporaryDirectory() as name:
        source, script, built, program = (Path(name) / file for file in ("loop.asm", "steps.gdb", "loop.o", "loop"))
        source.write_text(SOURCE)
        script.write_text(GDB_SCRIPT)
        subprocess.run(["nasm", "-f", "elf64", "-g", source, "-o", built], check=True)
        subprocess.run(["ld", built, "-o", program], check=True)
        commands = {
            "gdb": Command(["gdb", "-nx", "-batch", "-x", script, program]),
            "trace, with its build": Command([SUBFLOOR, "trace", source, "--steps", STEPS]),
        }
        timings = measure(commands, 3)
    show(timings)
    gdb, trace = (timing.seconds for timing in timings.values())
    return 0 if judge("trace / gdb", trace / gdb, round(1 / 3, 3)) else 1


if __name__ == "__main__":
    sys.exit(main())
