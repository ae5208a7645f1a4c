"""The compilers and flags that a caller who is not the user may choose. What is not listed here is refused."""

import re
from collections.abc import Callable, Sequence

from subfloor.model.errors import SubfloorError

COMPILERS = ("gcc", "g++", "clang", "clang++", "nvcc", "hipcc", "rustc", "nasm", "bundled")

_WORD = r"[\w+][\w+.,:=-]*"  # No slash, space, quote or @: it is no path, response file or shell word.
_SWITCHES = """
    fast-math unsafe-math-optimizations associative-math reciprocal-math finite-math-only math-errno signed-zeros
    trapping-math rounding-math signaling-nans honor-nans honor-infinities approx-func cx-limited-range
    single-precision-constant unroll-loops unroll-all-loops peel-loops split-loops unswitch-loops loop-interchange
    loop-unroll-and-jam prefetch-loop-arrays vectorize slp-vectorize tree-[a-z-]+ ipa-(?:cp|cp-clone|icf|pta|ra|sra|vrp)
    inline inline-functions inline-small-functions inline-functions-called-once if-conversion2? jump-tables
    optimize-sibling-calls omit-frame-pointer strict-aliasing strict-overflow wrapv trapv builtin builtin-\\w+
    freestanding exceptions rtti asynchronous-unwind-tables unwind-tables stack-protector(?:-all|-strong)?
    stack-clash-protection cf-protection pic PIC pie PIE plt semantic-interposition common function-sections
    data-sections lto openmp openmp-simd signed-char unsigned-char permissive schedule-insns2? sched-pressure
    rename-registers reorder-blocks reorder-blocks-and-partition predictive-commoning gcse ivopts tracer web
    align-(?:functions|loops|jumps|labels) variable-expansion-in-unroller delete-null-pointer-checks
    allow-store-data-races threadsafe-statics gpu-flush-denormals-to-zero
"""
_SETTINGS = """
    fp-contract fp-model excess-precision denormal-fp-math vect-cost-model simd-cost-model veclib visibility
    cf-protection inline-limit align-(?:functions|loops|jumps|labels) lto tls-model trivial-auto-var-init
"""
_MACRO = r"-D[A-Za-z_]\w*(=[\w+.*-]*)?|-U[A-Za-z_]\w*"
_CC = (
    rf"-O([0-3sgz]|fast)?|-g[0-3]?|-w|-pedantic(-errors)?|-pthread|-std={_WORD}|{_MACRO}|-W[a-z][a-z0-9+-]*(=[\w-]+)?"
    # -mllvm hands options on, and the others name files.
    r"|-m(?!llvm|mlir|odule|link|ulti-lib|.*(file|path|dir|spec|config))[a-z0-9][a-z0-9.-]*(=" + _WORD + ")?"
    rf"|-f(no-)?({'|'.join(_SWITCHES.split())})|-f({'|'.join(_SETTINGS.split())})=[\w,:-]+"
    rf"|--param=[a-z0-9-]+=\d+|--offload-arch={_WORD}"
)
_PTXAS = r"(-O[0-3]|-v|--?maxrregcount=\d+|--?dlcm=c[agsv]|--?warn-(spills|on-spills|on-local-memory-usage))"
_NVCC = (
    rf"-O[0-3]|-G|-g|-w|{_MACRO}|--?(use_fast_math|lineinfo|generate-line-info|restrict|extra-device-vectorization)"
    r"|--?(expt-relaxed-constexpr|extended-lambda|expt-extended-lambda)|--?(ftz|fmad|prec-div|prec-sqrt)=(true|false)"
    rf"|--?maxrregcount=\d+|--?std=c\+\+\d\d|(-arch|--gpu-architecture)=\w+|(-Xptxas|--ptxas-options)={_PTXAS}(,{_PTXAS})*"
)
_RUSTC = (
    r"-O|-g|--edition=\d+|--crate-type=(lib|rlib|bin|cdylib|staticlib)|--cfg=\w+"
    r"|-C(opt-level|target-cpu|target-feature|panic|overflow-checks|debug-assertions|force-frame-pointers"
    r"|relocation-model|no-redzone|no-vectorize-loops|no-vectorize-slp)(=[\w+,.-]+)?"
)
_NASM = rf"-O[01xv]|-g|-[wW][+-]?[a-z-]+|{_MACRO}"
_FORTRAN = (
    r"-(no)?cpp|-f(free|fixed)-(form|line-length-\w+)|-fcheck=[a-z,-]+|-fdefault-(real|double|integer)-8"
    r"|-f(no-)?(protect-parens|stack-arrays|frontend-optimize|repack-arrays|implicit-none|recursive)"
)
_CARGO = r"--(release|lib|bins|workspace|all-features|no-default-features)|--(features|profile|package|bin)=[\w,-]+"
_ALLOWED = {
    "cc": _CC,
    "nvcc": _NVCC,
    "rustc": _RUSTC,
    "nasm": _NASM,
    "triton": r"--signature=[\w*:=,. -]+|--num-(warps|stages|ctas)=\d+|--kernel=\w+",
    "gfortran": f"{_CC}|{_FORTRAN}",
    "cython": rf"{_CC}|--cplus|-X\w+=\w+(,\w+=\w+)*",
    "numba": r"--signature=[\w:,;()\[\] ]+|--function=\w+",
    "go": r"-tags=[\w,.]+|-gcflags=-[BNl]( -[BNl])*",
    "cargo": f"{_RUSTC}|{_CARGO}",
}
_EXAMPLES = {
    "cc": "-O3, -march=x86-64-v3, -ffast-math, -DNAME=1, -Ifolder",
    "nvcc": "-O3, --use_fast_math, -maxrregcount=64, -DNAME=1, -Ifolder",
    "rustc": "-O, -Copt-level=3, -Ctarget-cpu=haswell",
    "nasm": "-Ox, -DNAME=1, -Ifolder",
    "triton": "--signature=TYPES",
    "gfortran": "-O3, -march=x86-64-v3, -fcheck=bounds, -Ifolder",
    "cython": "-O3, -march=x86-64-v3, -Xboundscheck=False, -Ifolder",
    "numba": "--signature=TYPES, --function=NAME",
    "go": "-tags=NAME, -gcflags=-B",
    "cargo": "--all-features, --features=NAME, -Ctarget-cpu=haswell",
}
# A value may be the next word. It is joined on, so that each word is judged whole and none can swallow another.
_JOINED = {"-D": "", "-U": "", "-I": "", "-C": "", "-isystem": "", "-iquote": ""} | dict.fromkeys(
    ("--param", "-Xptxas", "-arch", "-maxrregcount", "--maxrregcount", "--edition", "--crate-type", "--cfg"), "="
)
_JOINED |= {"-X": ""} | dict.fromkeys(("--signature", "--num-warps", "--num-stages", "--kernel", "--function"), "=")
_MAX_FLAGS = 100


def allowed_compiler(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"(gcc|g\+\+|clang(\+\+)?)-\d\d?", name) and name not in COMPILERS:
        raise SubfloorError(f"The compiler '{name:.80}' is not allowed. Choose one of {', '.join(COMPILERS)}.")
    return name


def allowed_flags(flags: Sequence[str], driver: str, folder_of: Callable[[str], str]) -> tuple[str, ...]:
    """The flags for a driver, such as "cc" or "nvcc". `folder_of` vets and resolves a folder of headers."""
    if len(flags) > _MAX_FLAGS:
        raise SubfloorError(f"That is more than {_MAX_FLAGS} compiler flags. Give fewer.")
    kept, words = [], iter(flags)
    for word in words:
        if word in _JOINED:
            word += _JOINED[word] + next(words, "")
        search = re.fullmatch(r"(-I|-isystem|-iquote)(.+)", word)
        if search and (driver == "cc" or (search[1] == "-I" and driver in ("nvcc", "nasm", "gfortran", "cython"))):
            kept.append(search[1] + folder_of(search[2]) + "/" * (driver == "nasm"))
        elif re.fullmatch(_ALLOWED[driver], word, re.ASCII):
            kept.append(word)
        else:
            raise SubfloorError(
                f"The flag '{word:.80}' is not allowed here. Only flags that choose optimisation, processor, language "
                f"and macros are, one to an item, such as {_EXAMPLES[driver]}."
            )
    return tuple(kept)
