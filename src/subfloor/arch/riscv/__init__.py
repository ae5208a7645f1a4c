"""64-bit RISC-V."""

from subfloor.model.arch import Arch, Assembly, lazy

RISCV = Arch(
    name="riscv64",
    title="RISC-V",
    machine="riscv64",
    macro="__riscv",
    examples=("rv64gc", "rv64gcv", "rva23u64"),
    spellings=("riscv", "risc-v"),
    elf_machine=243,
    assembly=Assembly(
        signs=r"riscv_(vector|bitmanip|crypto)\.h|\b(ecall|auipc|vseti?vli)\b"
        r"|\b(li|la|addiw?|[ls][wd])\s+(?:[ats]\d+|ra|sp) *,",
        exit="li a7, 93 then ecall",
        hash_comments=True,
    ),
    decoder=lazy(f"{__name__}.decoder", "decoder"),
    cpus=lazy(f"{__name__}.cpus", "CPUS"),
    probes=lazy(f"{__name__}.probes", "RiscvProbes"),
    linking=lazy(f"{__name__}.linking", "LINKING"),
    lengths=lazy(f"{__name__}.lengths", "at_each_length"),
    store_limits=lazy(f"{__name__}.lengths", "store_limits"),
    reference=lazy(f"{__name__}.reference"),
)
