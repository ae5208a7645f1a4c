"""Assembles the harness of `call` and `bench`. Its bytes are shipped, so that calling needs no assembler."""

import textwrap
from pathlib import Path

from subfloor import toolchains
from subfloor.features.lab.machines import MACHINES
from subfloor.formats.elf import Elf
from subfloor.model.arch import Arch
from subfloor.model.program import Input
from subfloor.model.target import Target

FOLDER = Path(__file__).resolve().parent.parent / "src" / "subfloor" / "features" / "lab" / "calls" / "harness"


def assembled(arch: Arch) -> str:
    source = str(FOLDER / f"{arch.machine}.s")
    file = Elf(memoryview(toolchains.build(Input(source, "bundled", project=""), Target.any(arch)).data), source)
    assert not file.section(".rela.text")
    return textwrap.fill(file.content(file.section(".text")).hex(), 120) + "\n"


if __name__ == "__main__":
    for arch in MACHINES:
        (FOLDER / f"{arch.machine}.hex").write_text(assembled(arch))
