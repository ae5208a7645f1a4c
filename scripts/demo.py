"""Install subfloor into .venv, then inspect and check the examples. No GPU or system compiler is needed."""

import sys

from environment import prepare, program, run

COMMANDS = (
    "inspect examples/loops.c --target x86-64-v3 -- -O3 -fopenmp-simd",
    "inspect examples/kernels.cu --target sm_80",
    "check --config examples/subfloor.toml",
)


def main() -> int:
    prepare("all")
    for command in COMMANDS:
        if status := run(program("subfloor"), *command.split()):
            return status
    print("\nTo try your own code: .venv/bin/subfloor inspect FILE")
    return 0


if __name__ == "__main__":
    sys.exit(main())
