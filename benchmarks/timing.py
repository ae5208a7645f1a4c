"""Whether `bench` repeats and says "no difference" of equal code, and the cost of a call from Python."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import ROOT, SUBFLOOR, judge, machine

import subfloor

RUNS, TRIPS = 10, 1000
# A 64-bit multiply takes 3 cycles on Intel's large cores and on AMD's Zen.
LOOP = f"""
align 64
{{name}}:
    mov rax, rdi
    mov ecx, {TRIPS}
.next:
    imul rax, rax
    dec ecx
    jnz .next
    ret
"""


def main() -> int:
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "chain.asm"
        path.write_text(LOOP.format(name="chain") + LOOP.format(name="twin"))
        words = [SUBFLOOR, "bench", path, "uint64_t f(uint64_t x)", "-f", "chain", "-f", "twin", "--latency", "--json"]
        runs = [json.loads(subprocess.check_output(words))["points"][0]["functions"] for _ in range(RUNS)]
    cycles = [run[0]["cycles"]["value"] for run in runs]
    verdicts = Counter(run[1]["verdict"] for run in runs)
    print(f"{TRIPS} dependent multiplies, {RUNS} runs: {min(cycles):.1f} to {max(cycles):.1f} cycles")
    print(f"against a copy of itself: {dict(verdicts)}")

    total = subfloor.native(ROOT / "examples/assembly/sum.asm", "float sum_avx(const float a[n], size_t n)")
    data, times = memoryview(bytes(4096)).cast("f"), []
    for _ in range(2000):
        started = time.perf_counter()
        total(data)
        times.append(time.perf_counter() - started)
    print(f"a call from Python with 1,024 floats: {1e6 * statistics.median(times):.0f} microseconds (median)\n")

    spread = 100 * (max(cycles) - min(cycles)) / statistics.median(cycles)
    met = [
        judge("spread between runs, %", spread, 3),
        judge("runs in which equal code was called different", verdicts["faster"] + verdicts["slower"], 0),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
