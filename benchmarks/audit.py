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


def libraries_of(wheel: Path) -> list[Path]:
    with zipfile.ZipFile(wheel) as archive:
        return [
            Path(archive.extract(name, wheel.parent)) for name in archive.namelist() if ".so" in Path(name).suffixes
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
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
