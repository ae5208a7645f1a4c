"""AArch64."""

from subfloor.model.arch import Arch, Assembly, lazy

AARCH64 = Arch(
    name="aarch64",
    title="AArch64",
    machine="aarch64",
    macro="__aarch64__",
    examples=("aarch64", "neoverse-n1", "neoverse-v1"),
    spellings=("arm64",),
    elf_machine=183,
    macho_machine=0x100000C,
    coff_machines=(0xAA64, 0xA641, 0xA64E),
    assembly=Assembly(
        signs=r"arm_(neon|sve|acle)\.h|\b[xw]\d\d?, *(\[|#|[xw]\d)|\bv\d+\.\d+[bhsd]\b", exit="mov x8, 93 then svc 0"
    ),
    decoder=lazy(f"{__name__}.decoder", "decoder"),
    cpus=lazy(f"{__name__}.cpus", "CPUS"),
    probes=lazy(f"{__name__}.probes", "Aarch64Probes"),
    linking=lazy(f"{__name__}.linking", "LINKING"),
    unplaced=lazy(f"{__name__}.relative", "unplaced"),
    costs=lazy(f"{__name__}.costs", "COSTS"),
    lengths=lazy(f"{__name__}.lengths", "at_each_length"),
    store_limits=lazy(f"{__name__}.lengths", "store_limits"),
    reference=lazy(f"{__name__}.reference"),
)
