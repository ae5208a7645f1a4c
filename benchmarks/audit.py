"""How long `subfloor audit` takes, beside cuobjdump and objdump. The status is 1 if a target is missed.

It downloads about 500 MB of wheels. Run it on an idle machine: .venv/bin/python benchmarks/audit.py
"""

import argparse
import json
import subprocess
import sys
import zipfile
from pathlib import Path

from harness import SUBFLOOR, Command, from_wheel, judge, machine, measure, show, version, wheel_of

from subfloor.host.tools import bundled_cuda

_LARGE = (("torch==2.7.1", "aarch64", "armv8-a"), ("pyarrow==27.0.0", "x86_64", "x86-64-v2"))


def libraries_of(wheel: Path) -> list[Path]:
    with zipfile.ZipFile(wheel) as archive:
        return [
            Path(archive.extract(name, wheel.parent)) for name in archive.namelist() if ".so" in Path(name).suffixes
        ]


def large_wheels(rounds: int) -> bool:
    met = []
    for requirement, family, baseline in _LARGE:
        wheel = wheel_of(requirement, family)
        commands = {
            f"llvm-objdump -d, {requirement}": Command(["llvm-objdump", "-d", *libraries_of(wheel)]),
            f"audit {requirement}": Command([SUBFLOOR, "audit", wheel, "--baseline", baseline]),
        }
        show(timings := measure(commands, rounds, warm_up=False))
        peer, ours = timings.values()
        print(f"CPU seconds: {ours.cpu_seconds:.1f} against {peer.cpu_seconds:.1f}")
        met += [
            judge(
                f"audit / llvm-objdump -d, {requirement}",
                ours.seconds / peer.seconds,
                0.5 if family == "aarch64" else 1,
            ),
            judge(f"{requirement}, peak MB", ours.megabytes, 2000),
        ]
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--large", action="store_true", help="time torch for AArch64 and pyarrow instead")
    rounds = (arguments := parser.parse_args()).rounds
    if arguments.large:
        print(machine(), version("llvm-objdump"), sep="\n")
        return 0 if large_wheels(rounds) else 1
    cuobjdump = str(bundled_cuda("cuobjdump"))
    kernels = from_wheel("bitsandbytes==0.50.2", "libbitsandbytes_cuda130.so")
    numpy = wheel_of("numpy==2.4.6")
    large = from_wheel("nvidia-cublas==13.11.0.59", "libcublasLt.so.*")
    print(machine(), version("objdump"), sep="\n")

    timings = measure(
        {
            "cuobjdump -sass": Command([cuobjdump, "-sass", kernels]),
            "audit bitsandbytes": Command([SUBFLOOR, "audit", kernels]),
            "objdump -d, NumPy": Command(["objdump", "-d", *libraries_of(numpy)]),
            "audit NumPy": Command([SUBFLOOR, "audit", numpy, "--baseline", "x86-64-v2"]),
        },
        rounds,
    )
    timings |= measure({"audit libcublasLt": Command([SUBFLOOR, "audit", large])}, 1)
    show(timings)
    report = json.loads(subprocess.run([SUBFLOOR, "audit", large, "--json"], capture_output=True, check=True).stdout)
    print(f"libcublasLt: {sum(report['files'][0]['gpu_kernels'].values()):,} kernels\n")

    sass, census, objdump, wheel, cublas = timings.values()
    met = [
        judge("audit / cuobjdump -sass", census.seconds / sass.seconds, 1 / 20),
        judge("audit / objdump -d, NumPy", wheel.seconds / objdump.seconds, 1),
        judge("libcublasLt, peak MB", cublas.megabytes, 2000),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
