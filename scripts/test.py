"""Install what the tests need, then run them. Arguments go to pytest, which runs at the root of the checkout."""

import shutil
import sys
from pathlib import Path

from environment import VENV, install_packages, prepare, program, require, run

# Each Debian package that the tests need, with a program or file that shows it is there.
SYSTEM_PACKAGES = {
    "binutils": "objdump",
    "ccache": "ccache",
    "chromium": "chromium",
    "cmake": "cmake",
    "dwz": "dwz",
    "fish": "fish",
    "g++": "g++",
    "gcc": "gcc",
    "gcc-aarch64-linux-gnu": "aarch64-linux-gnu-gcc",
    "gcc-riscv64-linux-gnu": "riscv64-linux-gnu-gcc",
    "gfortran": "gfortran",
    "golang-go": "go",
    "hipcc": "hipcc",
    "libc6-dev": "/usr/include/stdio.h",
    "libc6-dev-arm64-cross": "/usr/aarch64-linux-gnu/lib/crt1.o",
    "libc6-dev-riscv64-cross": "/usr/riscv64-linux-gnu/lib/crt1.o",
    "libsimde-dev": "/usr/include/simde/x86/avx512.h",
    "linux-perf": "perf",
    "llvm": "llvm-objdump",
    "llvm-19": "llvm-mca-19",
    "make": "make",
    "nasm": "nasm",
    "qemu-user": "qemu-aarch64",
    "rustc": "rustc",
    "valgrind": "valgrind",
    "zsh": "zsh",
}


def is_present(sign: str) -> bool:
    return Path(sign).exists() if sign.startswith("/") else bool(shutil.which(sign))


def install_older_disassembler() -> None:
    """CUDA 13's has dropped sm_70. Only conda-forge has an older one alone; without micromamba, its test is skipped."""
    home = VENV / "cuda12"
    if shutil.which("micromamba") and not (home / "bin" / "nvdisasm").exists():
        channel = ["--override-channels", "-c", "conda-forge"]
        require("micromamba", "create", "-qy", "-p", home, *channel, "--no-deps", "cuda-nvdisasm=12.9")


def main(arguments: list[str]) -> int:
    if missing := [package for package, sign in SYSTEM_PACKAGES.items() if not is_present(sign)]:
        install_packages(missing)
    prepare("dev")
    install_older_disassembler()
    # The tests of one file stay together, since they share what it compiles. A new worker would repeat a hung test.
    workers = ["-n", "auto", "--maxprocesses", "8", "--dist", "loadfile", "--max-worker-restart", "0"]
    return run(program("pytest"), *workers, "--durations", "15", "--strict-skips", *arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
