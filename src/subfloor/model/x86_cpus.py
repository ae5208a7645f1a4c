"""The features of x86-64 levels and CPUs, under gcc's names."""

# Each row: a name, the row that it extends, and what it adds. Where every chip of a kind has a feature that
# compilers leave off (AES on Haswell), the chip is followed.
_ROWS = (
    ("x86-64", "", "cmov cx8 fxsr mmx sse sse2 x87"),
    ("x86-64-v2", "x86-64", "crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"),
    ("x86-64-v3", "x86-64-v2", "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"),
    ("x86-64-v4", "x86-64-v3", "avx512bw avx512cd avx512dq avx512f avx512vl"),
    ("nocona", "x86-64", "cx16 mwait sse3"),
    ("core2", "nocona", "sahf ssse3"),
    ("nehalem", "x86-64-v2", "mwait rdtscp"),
    ("corei7", "nehalem", ""),
    ("westmere", "nehalem", "aes pclmul"),
    ("sandybridge", "westmere", "avx xsave xsaveopt"),
    ("corei7-avx", "sandybridge", ""),
    ("ivybridge", "sandybridge", "f16c fsgsbase rdrnd"),
    ("core-avx-i", "ivybridge", ""),
    ("haswell", "ivybridge", "avx2 bmi bmi2 fma lzcnt movbe"),
    ("core-avx2", "haswell", ""),
    ("broadwell", "haswell", "adx prfchw rdseed"),
    ("skylake", "broadwell", "clflushopt xsavec xsaves"),
    ("skylake-avx512", "skylake", "avx512bw avx512cd avx512dq avx512f avx512vl clwb pku"),
    ("cascadelake", "skylake-avx512", "avx512vnni"),
    ("cooperlake", "cascadelake", "avx512bf16"),
    ("cannonlake", "skylake", "avx512bw avx512cd avx512dq avx512f avx512ifma avx512vbmi avx512vl pku sha"),
    ("icelake-client", "cannonlake", "avx512bitalg avx512vbmi2 avx512vnni avx512vpopcntdq gfni rdpid vaes vpclmulqdq"),
    ("rocketlake", "icelake-client", ""),
    ("icelake-server", "icelake-client", "clwb pconfig wbnoinvd"),
    ("tigerlake", "icelake-client", "avx512vp2intersect clwb kl movdir64b movdiri shstk widekl"),
    (
        "sapphirerapids",
        "icelake-server",
        "amx-bf16 amx-int8 amx-tile avx512bf16 avx512fp16 avxvnni cldemote enqcmd movdir64b movdiri ptwrite "
        "serialize shstk tsxldtrk uintr waitpkg",
    ),
    ("emeraldrapids", "sapphirerapids", ""),
    ("graniterapids", "sapphirerapids", "amx-fp16 prefetchi"),
    ("graniterapids-d", "graniterapids", "amx-complex"),
    (
        "alderlake",
        "skylake",
        "avxvnni clwb gfni hreset kl movdir64b movdiri pconfig pku ptwrite rdpid serialize sha shstk vaes "
        "vpclmulqdq waitpkg widekl",
    ),
    ("raptorlake", "alderlake", ""),
    ("meteorlake", "alderlake", ""),
    ("arrowlake", "alderlake", "avxifma avxneconvert avxvnniint8 cmpccxadd enqcmd uintr"),
    ("sierraforest", "arrowlake", "cldemote"),
    ("arrowlake-s", "arrowlake", "avxvnniint16 sha512 sm3 sm4"),
    ("lunarlake", "arrowlake-s", ""),
    ("bonnell", "core2", "movbe"),
    ("atom", "bonnell", ""),
    ("silvermont", "westmere", "movbe prfchw rdrnd"),
    ("goldmont", "silvermont", "clflushopt fsgsbase rdseed sha xsave xsavec xsaveopt xsaves"),
    ("goldmont-plus", "goldmont", "ptwrite rdpid"),
    ("tremont", "goldmont-plus", "clwb gfni"),
    ("knl", "broadwell", "avx512cd avx512er avx512f avx512pf prefetchwt1"),
    ("knm", "knl", "avx5124fmaps avx5124vnniw avx512vpopcntdq"),
    ("k8", "x86-64", "3dnow 3dnowa prfchw"),
    ("opteron", "k8", ""),
    ("amdfam10", "k8", "cx16 lzcnt mwait popcnt rdtscp sahf sse3 sse4a"),
    ("barcelona", "amdfam10", ""),
    ("btver1", "core2", "lzcnt popcnt prfchw rdtscp sse4a"),
    ("btver2", "btver1", "aes avx bmi crc32 f16c movbe pclmul sse4.1 sse4.2 xsave xsaveopt"),
    ("bdver1", "btver1", "aes avx crc32 fma4 lwp pclmul sse4.1 sse4.2 xop xsave"),
    ("bdver2", "bdver1", "bmi f16c fma tbm"),
    ("bdver3", "bdver2", "fsgsbase xsaveopt"),
    ("bdver4", "bdver3", "avx2 bmi2 movbe mwaitx rdrnd"),
    ("znver1", "btver2", "adx avx2 bmi2 clflushopt clzero fma fsgsbase mwaitx rdrnd rdseed sha xsavec xsaves"),
    ("znver2", "znver1", "clwb rdpid rdpru wbnoinvd"),
    ("znver3", "znver2", "pku shstk vaes vpclmulqdq"),
    (
        "znver4",
        "znver3",
        "avx512bf16 avx512bitalg avx512bw avx512cd avx512dq avx512f avx512ifma avx512vbmi avx512vbmi2 avx512vl "
        "avx512vnni avx512vpopcntdq gfni",
    ),
    ("znver5", "znver4", "avx512vp2intersect avxvnni movdir64b movdiri prefetchi"),
)

X86_CPUS: dict[str, frozenset[str]] = {}
for _name, _parent, _added in _ROWS:
    X86_CPUS[_name] = X86_CPUS.get(_parent, frozenset()).union(_added.split())
