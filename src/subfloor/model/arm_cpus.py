"""The features of AArch64 architectures and cores, under gcc's names."""

# Each row: a name, the row that it extends, and what it adds. Cryptography is optional on Arm's own cores; it is
# listed for those whose servers and phones nearly all have it, and not for cortex-a53 and a72 (the Raspberry Pi).
_ROWS = (
    ("aarch64", "", "fp simd"),
    ("armv8-a", "aarch64", ""),
    ("armv8.1-a", "armv8-a", "crc lor lse rdma"),
    ("armv8.2-a", "armv8.1-a", "dpb"),
    ("armv8.3-a", "armv8.2-a", "fcma jscvt pauth rcpc"),
    ("armv8.4-a", "armv8.3-a", "dit dotprod flagm rcpc2"),
    ("armv8.5-a", "armv8.4-a", "dpb2 flagm2 frintts predres sb ssbs"),
    ("armv8.6-a", "armv8.5-a", "bf16 ecv i8mm"),
    ("armv8.7-a", "armv8.6-a", "wfxt"),
    ("armv8.8-a", "armv8.7-a", "hbc mops"),
    ("armv8.9-a", "armv8.8-a", "cssc"),
    ("armv9-a", "armv8.5-a", "fp16 sve sve2"),
    ("armv9.1-a", "armv9-a", "bf16 ecv i8mm"),
    ("armv9.2-a", "armv9.1-a", "wfxt"),
    ("armv9.3-a", "armv9.2-a", "hbc mops"),
    ("armv9.4-a", "armv9.3-a", "cssc sve2p1"),
    ("cortex-a53", "armv8-a", "crc"),
    ("cortex-a57", "cortex-a53", ""),
    ("cortex-a72", "cortex-a53", ""),
    ("cortex-a73", "cortex-a53", ""),
    ("thunderx2t99", "armv8.1-a", "aes sha2"),
    ("cortex-a55", "armv8.2-a", "aes dotprod fp16 rcpc sha2"),
    ("cortex-a75", "cortex-a55", ""),
    ("cortex-a76", "cortex-a55", "ssbs"),
    ("cortex-a77", "cortex-a55", "ssbs"),
    ("cortex-a78", "cortex-a55", "ssbs"),
    ("cortex-x1", "cortex-a55", "ssbs"),
    ("neoverse-n1", "cortex-a55", "ssbs"),
    ("tsv110", "armv8.2-a", "aes dotprod fcma fp16 fp16fml jscvt sha2"),
    ("a64fx", "armv8.2-a", "aes fcma fp16 sha2 sve"),
    ("neoverse-v1", "armv8.4-a", "aes bf16 dpb2 fp16 fp16fml i8mm rng sha2 sha3 sm4 ssbs sve"),
    ("cortex-a510", "armv9-a", "aes bf16 fp16fml i8mm memtag sha2 sve2-bitperm"),
    ("cortex-a710", "cortex-a510", ""),
    ("cortex-a715", "cortex-a510", ""),
    ("cortex-x2", "cortex-a510", ""),
    ("cortex-x3", "cortex-a510", ""),
    ("neoverse-n2", "cortex-a510", "rng sha3 sve2-aes sve2-sha3"),
    ("neoverse-v2", "neoverse-n2", ""),
    ("grace", "neoverse-v2", "sm4 sve2-sm4"),
    ("cortex-a720", "cortex-a510", "ecv wfxt"),
    ("cortex-x4", "cortex-a720", ""),
    ("neoverse-v3", "neoverse-v2", "ecv ls64 wfxt"),
    ("ampere1", "armv8.6-a", "aes fp16 fp16fml rng sha2 sha3"),
    ("oryon-1", "ampere1", "sm4"),
    ("apple-m1", "armv8.5-a", "aes fp16 fp16fml sha2 sha3"),
    ("apple-m2", "apple-m1", "bf16 ecv i8mm"),
    ("apple-m3", "apple-m2", ""),
    ("apple-m4", "apple-m2", "sme sme-f64f64 sme-i16i64 sme2 wfxt"),
)

ARM_CPUS: dict[str, frozenset[str]] = {}
for _name, _parent, _added in _ROWS:
    ARM_CPUS[_name] = ARM_CPUS.get(_parent, frozenset()).union(_added.split())

EXTENSIONS = {
    "crypto": ("aes", "sha2"),
    "sve2": ("sve2", "sve", "fp16"),
    "sve": ("sve", "fp16"),
    "fp16fml": ("fp16fml", "fp16"),
}
"""What a `+name` after an architecture brings, where that is more than itself."""
