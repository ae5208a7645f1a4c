"""What each AMDGPU mnemonic does. The names are regular enough to be read by pattern, from GCN to RDNA 4."""

import re
from functools import cache

from subfloor.model.instruction import Form, Trait, Work

_WORK = {
    Work.PADDING: r"s_code_end",
    Work.MATRIX: r"v_(s?mfmac?|s?wmmac?)_(?!ld_scale).*",
    Work.CONTROL: r"s_(c?branch|(set|swap|add)_?pc|call|endpgm|trap|barrier|wait|sleep|sethalt|rfe).*",
    Work.SHUFFLE: r"v_perm.*|v_(read|write)(first)?lane.*|ds_(b?permute|swizzle).*",
    Work.MOVE: r"[sv]_(pk_)?c?mov(k|rel\w*)?_.*|v_accvgpr_.*|v_swap_.*|\w+_(load|store)(_.*)?|ds_(read|write).*",
    Work.MULTIPLY_ADD: r"[sv]_(pk_)?(fma|ma[cd]|dot\d).*",
    Work.ADD: r"[sv]_(pk_)?(add|sub|lshl\d?_add|xad).*",
    Work.MULTIPLY: r"[sv]_(pk_)?mul.*",
    Work.DIVIDE: r"v_(s_)?(div|rcp)_.*",
    Work.CONVERT: r"[sv]_(cvt|sext|pack)_.*",
    Work.COMPARE: r"[sv]_(bit)?cmp.*",
    Work.LOGIC: r"[sv]_(n?and|x?n?or|not|cndmask|cselect|bfi|bitop3|lshl_or).*",
    Work.ARITHMETIC: r"[sv]_(s_|pk_)?(lsh[lr]|ashr|min|max|med3|abs|bf[em]|align|sqrt|rsq|exp|log|sin|cos|tanh|ldexp"
    r"|frexp|fract|trunc|ceil|floor|rndne|trig|bcnt|flbit|ff[b01]|c[lt]z|bf?rev|sad).*"
    r"|(\w+_atomic|ds)_(pk_)?(add|f?min|f?max).*_b?f(16|32|64)",
}
_CLASSES = re.compile("|".join(f"(?P<{work.name}>{pattern})" for work, pattern in _WORK.items()))
_TRAITS = {
    Trait.ATOMIC: r"_atomic_|^ds_(pk_)?(add|r?sub|inc|dec|min|max|and|x?or|cmpst|wrxchg|storexchg)",
    Trait.DESCRIPTOR: r"^t?buffer|^s_buffer",
    Trait.GENERIC_ADDRESS: r"^flat",
    Trait.INDEXED: r"^(tbuffer|image|tensor|cluster)",
    Trait.FILLS_SHARED: r"_load_lds|_load.*_to_lds",
    Trait.BULK_COPY: r"^tensor_(load|store)",
    Trait.BARRIER: r"^s_barrier(_wait)?$",
    Trait.PARKS: r"^v_accvgpr_write",
    Trait.DOT_PRODUCT: r"dot",
    Trait.SMALL_FLOATS: r"(fma|mma).*([fb][fp]8|f8f6f4|_f4)",
    Trait.SMALL_INTEGERS: r"(fma|mma).*iu?8",
    Trait.HALVES: r"(mfma|mma).*f16",
}
_ENCODING = re.compile(r"(_e32|_e64|_dpp|_sdwa)+$")
_WIDTHS = {"byte": 1, "short": 2, "dword": 4}


def plain(mnemonic: str) -> str:
    """Without the suffix by which LLVM tells encodings apart, as AMD's manuals name it."""
    return _ENCODING.sub("", mnemonic)


@cache
def form_of(mnemonic: str, partner: str = "") -> Form:
    """`partner` is the second operation of a dual-issue instruction."""
    name = plain(mnemonic).replace("v_dual_", "v_")
    found = _CLASSES.fullmatch(name)
    work = Work[found.lastgroup] if found and found.lastgroup else Work.OTHER
    types = re.findall(r"_(b?f|[iub])(8|16|32|64)(?![\dx])", name)
    kind, bits = next((pair for pair in types if "f" in pair[0]), types[0] if types else ("", 0))
    spellings = tuple(other for other in dict.fromkeys((plain(mnemonic), partner)) if other not in ("", mnemonic))
    is_uniform = name.startswith(("s_", "v_s_", "tensor_"))
    traits = frozenset(trait for trait, pattern in _TRAITS.items() if re.search(pattern, name))
    form = Form(mnemonic, work, "f" in kind, int(bits), uniform=is_uniform, spellings=spellings, traits=traits)
    if partner and not form.floating and (other := form_of(partner)).floating:
        return form._replace(work=other.work, floating=other.floating, element_bits=other.element_bits)
    return form


def access_bytes(mnemonic: str) -> int:
    """What a load or store moves, where its name says so."""
    if found := re.search(r"_[us]?(byte|short|dword)(?:x(\d+))?", mnemonic):
        return _WIDTHS[found[1]] * int(found[2] or 1)
    found = re.search(r"_[biu](8|16|32|64|96|128|256|512)(_|$)", mnemonic)
    return int(found[1]) // 8 if found else 0
