"""x86-64."""

from subfloor.model.arch import Arch, Assembly, lazy

X86 = Arch(
    name="x86-64",
    title="x86-64",
    machine="x86_64",
    macro="__x86_64__",
    examples=(
        "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "skylake", "icelake-server", "sapphirerapids", "znver3",
        "znver4",
    ),
    spellings=("x86_64", "amd64", "x64", "x86-64-v1"),
    elf_machine=62,
    macho_machine=0x1000007,
    coff_machines=(0x8664,),
    assembly=Assembly(
        signs=r"[mx]intrin\.h|\b[re](ax|[sd]i|sp)\b|\b[xyz]mm\d",
        exit="mov eax, 60 then syscall",
        hash_comments=True,
        has_intel_syntax=True,
    ),
    decoder=lazy(f"{__name__}.decoder", "decoder"),
    sample=bytes.fromhex("c5fc5807 4883c720 4839f7 75f3 c3"),  # A loop that sums vectors.
    cpus=lazy(f"{__name__}.cpus", "CPUS"),
    probes=lazy(f"{__name__}.probes", "X86Probes"),
    linking=lazy(f"{__name__}.linking", "LINKING"),
    unplaced=lazy(f"{__name__}.relative", "unplaced"),
    costs=lazy(f"{__name__}.costs", "COSTS"),
    store_limits=lazy(f"{__name__}.masks", "store_limits"),
    reference=lazy(f"{__name__}.reference"),
)  # fmt: skip
