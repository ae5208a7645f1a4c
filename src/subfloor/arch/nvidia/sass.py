"""NVIDIA's machine code, from the listing that nvdisasm prints."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from subfloor.arch.nvidia.lifter import SassEncoding, condition, split
from subfloor.arch.nvidia.memory import matrices, transfers, width
from subfloor.arch.nvidia.operands import ADDRESS, PREDICATES, REGISTER, address_of
from subfloor.model.gpu import Threads
from subfloor.model.instruction import UNDECODED, Access, Convention, Encoding, Flow, Form, Instruction, Trait, Work
from subfloor.model.linear import Linear, linear
from subfloor.model.semantics import Immediate, Space

WORD_BYTES = 16
CONVENTION = Convention(
    stack_pointer="R1",
    arguments=tuple(f"R{n}" for n in range(4, 20)),
    preserved=frozenset(f"R{n}" for n in range(16, 255) if n < 32 or n // 4 % 2),
    general_registers=frozenset(f"R{n}" for n in range(255)),
    stack_space=Space.LOCAL,
)

_WORK = {
    Work.PADDING: r"NOP",
    Work.MATRIX_ASYNC: r"[A-Z]GMMA",
    Work.MATRIX: r"[A-Z]+MMA",
    Work.CONTROL: r"BRA|BRXU?|JM[PX]U?|CALL|RET|EXIT|BPT|KILL|BSSY|BSYNC|BREAK|WARPSYNC|BAR|YIELD|DEPBAR|BMOV",
    Work.MOVE: r"U?MOV.*|U?LD.*|ST.*|C?S2U?R|R2UR",
    Work.MULTIPLY_ADD: r"U?[FDH]FMA.*|U?IMAD|IDP",
    Work.ADD: r"U?[FDHI]ADD.*|VIADD|U?LEA",
    Work.MULTIPLY: r"U?[FDHI]MUL.*",
    Work.CONVERT: r"U?[FI]2[FI]P?",
    Work.COMPARE: r"U?[FDHI]SETP?2?|FCHK",
    Work.LOGIC: r"U?P?LOP.*|U?F?SEL",
    Work.SHUFFLE: r"U?PRMT|SHFL",
    Work.ARITHMETIC: r"MUFU|U?SH[FLR]|U?V?[FDHI]MNMX.*|U?FRND|U?IABS|U?POPC|U?FLO|U?BREV|U?SGXT|VIADDMNMX",
}
_CLASSES = re.compile("|".join(f"(?P<{work.name}>{pattern})" for work, pattern in _WORK.items()))
_FLOWS = {
    **dict.fromkeys(("BRA", "BRX", "BRXU", "JMP", "JMX", "JMXU"), Flow.JUMP),
    **dict.fromkeys(("RET", "EXIT", "KILL"), Flow.RETURN),
    "CALL": Flow.CALL,
}
_SPACES = {
    **dict.fromkeys(("LDG", "STG", "LD", "ST", "LDGSTS", "LDGMC", "UTMALDG", "UBLKCP"), Space.GLOBAL),
    **dict.fromkeys(("TEX", "TLD", "TLD4", "TXD", "SULD"), Space.GLOBAL),
    **dict.fromkeys(("LDS", "STS", "LDSM", "STSM"), Space.SHARED),
    **dict.fromkeys(("LDL", "STL"), Space.LOCAL),
    **dict.fromkeys(("LDC", "ULDC", "LDCU"), Space.ARGUMENT),
}
_TRAITS = {
    Trait.ATOMIC: r"(ATOM[GS]?|RED[GS]?|SUATOM|SURED)\b",
    Trait.SYNCHRONISES: r"MEMBAR",
    Trait.CONSTANT_CACHE: r"LDC",
    Trait.INDEXED: r"TEX|TLD|TXD|SULD|LDGMC|UTMALDG|UBLKCP",
    Trait.FILLS_SHARED: r"LDGSTS|UTMALDG|UBLKCP\.S\.G",
    Trait.BULK_COPY: r"UTMA(LDG|STG|REDG)|UBLK(CP|RED)",
    Trait.BARRIER: r"BAR\.(SYNC|RED)",
    Trait.DOT_PRODUCT: r"IDP",
    Trait.MATRIX_IN_NAME: r"HFMA2\.MMA",
    Trait.SMALL_FLOATS: r"\w*[QO]G?MMA",
    Trait.SMALL_INTEGERS: r"\w*IG?MMA",
    Trait.HALVES: r"\w*HG?MMA",
}
_TRANSFER = re.compile(r"(@\S+ )?(BR[AX]|JM[PX]|CALL|RET|BSSY|LEPC|WARPSYNC)\S*")
_USER_CONSTANTS = "c[0x3]"
_NO_RESULT = re.compile(r"ST.*|RED[GA]?S?|LDGSTS|UTMA.*|UBLK.*|UTC.*|SU(ST|RED)|CCTL|NANOSLEEP|WARPGROUP")
_TEXT = re.compile(r"\n[ \t]++/\*[0-9a-f]++\*/[ \t{]++([^;\n]*+)")
_PLACED = re.compile(r"\n(\S.*):$(?=(?s:.*?)\n[ \t]++/\*([0-9a-f]++)\*/)", re.MULTILINE)  # A label, and where it is.
_LABEL = re.compile(r"`\(([^()\s]+)\)")
_reads, _writes = attrgetter("reads"), attrgetter("writes")
_DIFFERS, _CALL = Trait.OWN_TO_THREAD, Flow.CALL
_BRANCHES = (Flow.JUMP, Flow.RETURN)
_OWN_TO_THREAD = ("LDSM", "LDTM", "MOVM", "LDGSTS", "LD")
_OWN_REGISTER = re.compile(r"SR_(?!CTAID|CgaCtaId|NTID)")


def _fragments(registers: Collection[str]) -> set[str]:
    """A matrix operand of two or four registers is named by the first, and does not say how many it has."""
    return {f"R{int(name[1:]) & -size}" for name in registers if name[0] == "R" for size in (2, 4)}


def _uniform_registers(code: Sequence[Instruction]) -> int:
    names = set(chain.from_iterable(map(_reads, code))).union(chain.from_iterable(map(_writes, code)))
    return max((int(name[2:]) + 1 for name in names if name.startswith("UR")), default=0)


@cache
def _result_words(mnemonic: str) -> int:
    """How many registers it may fill from each that it names."""
    opcode, *modifiers = mnemonic.split(".")
    if opcode == "LDSM":
        return matrices(mnemonic)
    if shape := re.search(r"GMMA\.(?:SP\.)?64x(\d+)", mnemonic):
        return int(shape[1]) // (4 if ".F16" in mnemonic else 2)
    if opcode.endswith("MMA"):
        return 2 if ".F16" in mnemonic or (opcode != "DMMA" and ".88" in mnemonic) else 4
    if opcode == "LDTM":
        return int(repeats[1]) * 4 if (repeats := re.search(r"\.x(\d+)", mnemonic)) else 4
    is_long = opcode in ("F2I", "ATOM", "ATOMG", "ATOMS") and any("64" in modifier for modifier in modifiers)
    return 4 if opcode in ("TEX", "TLD", "TLD4", "TXD", "SULD") else 2 if is_long else 0 if opcode == "R2P" else 1


def _overwritten(instruction: Instruction) -> Sequence[str]:
    words = _result_words(instruction.form.mnemonic)
    if words == 1:
        return instruction.writes
    if not words:  # Its last operand says which predicates.
        mask = instruction.operands[-1]
        return [f"P{n}" for n in range(7) if not isinstance(mask, Immediate) or mask.value >> n & 1]
    named = split(instruction.text)[2][: 1 + instruction.form.mnemonic.startswith("T")]
    return list(dict.fromkeys([*instruction.writes, *_registers(" ".join(named), words)]))


THREADS = Threads(
    "warp",
    is_private=lambda name: name[0] != "U",
    differs=lambda instruction: _DIFFERS in instruction.form.traits,
    fragments=_fragments,
    count_scalars=_uniform_registers,
    is_predicate=lambda name: "P" in name,
    condition=lambda instruction: condition(instruction.text),
    overwritten=_overwritten,
    transfers=transfers,
    max_depth=64,
)


@cache
def form_of(mnemonic: str) -> Form:
    opcode, *modifiers = mnemonic.split(".")
    found = _CLASSES.fullmatch(opcode)
    work = Work[found.lastgroup] if found and found.lastgroup else Work.OTHER
    if mnemonic.startswith(("IMAD.MOV", "UIMAD.MOV")):
        work = Work.MOVE
    is_double = opcode in ("DADD", "DMUL", "DFMA", "DSETP", "DSET", "DMNMX", "DMMA")
    is_double |= opcode == "MUFU" and modifiers[0].endswith("64H")
    if "F64" in modifiers and (opcode == "FRND" or opcode.startswith(("ATOM", "RED"))):
        work, is_double = Work.ARITHMETIC, True
    floating = is_double or bool(re.match(r"U?(F(?!LO|ENCE)|H|MUFU)", opcode))
    bits = 64 if is_double else 16 if opcode.startswith("H") else 32
    is_uniform = opcode.startswith("U") or opcode in ("LDCU", "S2UR", "R2UR")
    traits = frozenset(trait for trait, pattern in _TRAITS.items() if re.match(pattern, mnemonic))
    return Form(mnemonic, work, floating, bits, uniform=is_uniform, traits=traits)


@lru_cache(maxsize=1 << 14)
def _registers(text: str, count: int = 1) -> tuple[str, ...]:
    return tuple(
        sys.intern(f"{kind}{int(number) + step}")
        for kind, number, pair in REGISTER.findall(text)
        for step in range(1 if "P" in kind else 2 if pair else count)
    )


class _Layout(NamedTuple):
    """What a mnemonic settles about its operands. A wide one is named by its first register alone."""

    form: Form
    flow: Flow
    space: Space | None
    words: int  # In each operand that it reads.
    last_words: int
    result_words: int  # 0 if it has no result.
    has_predicate_first: bool  # As a shuffle or an atomic may, before its result.


@cache
def _layout(mnemonic: str) -> _Layout | None:
    if not re.fullmatch(r"[A-Z][\w.]*", mnemonic) or "INVALID" in mnemonic:
        return None
    form, (opcode, *modifiers) = form_of(mnemonic), mnemonic.split(".")
    words = width(mnemonic) // 4 if form.work is Work.MOVE or "64" in modifiers else 1
    words = 2 if form.element_bits == 64 or (opcode == "CS2R" and "32" not in modifiers) else max(words, 1)
    adds_pair = "WIDE" in modifiers or (opcode.endswith("IMAD") and "HI" in modifiers)
    widens = "WIDE" in modifiers or (opcode.endswith("2F") and modifiers[:1] == ["F64"])
    return _Layout(
        form.having(Trait.OWN_TO_THREAD) if opcode in _OWN_TO_THREAD else form,
        Flow.STOP if mnemonic == "BPT.TRAP" else _FLOWS.get(opcode, Flow.NEXT),
        None if mnemonic.startswith("UBLKCP.G") else _SPACES.get(opcode),
        words,
        last_words=2 if adds_pair else words,
        result_words=0 if form.work is Work.CONTROL or _NO_RESULT.fullmatch(opcode) else 2 if widens else words,
        has_predicate_first=bool(re.fullmatch(r"SHFL|ATOM.?|U?P?LOP3|LDG", opcode)),
    )


@lru_cache(maxsize=1 << 13)
def _address(text: str) -> Linear:
    places = ADDRESS.findall(text)
    return (linear(address_of(places[-1])) if places else None) or Linear((("?", 1),))


def _access(mnemonic: str, space: Space, operands: list[str]) -> Access:
    place = next((operand for operand in reversed(operands) if "[" in operand), "")
    if _USER_CONSTANTS in place:
        space = Space.GLOBAL
    terms, offset, _ = _address(place)
    stores = mnemonic.startswith("ST")
    moved = _registers(operands[-1] if stores else operands[0]) if space is Space.LOCAL else ()
    size = 0 if mnemonic.startswith(("UTMALDG", "UBLKCP")) else width(mnemonic)
    return Access(terms, offset, size, not stores, stores, moved[0] if moved else None, space)


def _effects(layout: _Layout, operands: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The registers read and written."""
    _, _, _, words, last_words, result_words, has_predicate_first = layout
    last, results = len(operands) - 1, 1 if result_words and operands else 0
    if results and has_predicate_first and operands[0] in PREDICATES:
        results = 2
    else:  # Carries and second predicates follow the first result.
        while 0 < results < 3 and results < last and operands[results] in PREDICATES:
            results += 1
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    for number, operand in enumerate(operands):
        if number < results:
            writes += _registers(operand, result_words)
        elif "R" in operand or "P" in operand:
            reads += _registers(operand, 1 if "[" in operand else last_words if number == last else words)
    return reads, writes


@lru_cache(maxsize=1 << 16)
def _describe(printed: str) -> Instruction:
    text = printed.partition("}")[0].rstrip()
    if "  " in text or "\t" in text:
        text = " ".join(text.split())
    guard, mnemonic, operands = split(text)
    if not (layout := _layout(mnemonic)):
        return Instruction(0, WORD_BYTES, UNDECODED, Encoding(text))
    form, flow, space = layout.form, layout.flow, layout.space
    if guard in ("!PT", "!UPT"):  # Never runs; it only holds a scheduling slot.
        return Instruction(0, WORD_BYTES, form_of(mnemonic)._replace(work=Work.OTHER), Encoding(text))
    if "DEPBAR" in mnemonic and mnemonic.startswith("WARPGROUP") and operands[-1:] == ["0x0"]:
        form = form._replace(work=Work.MATRIX_WAIT)
    if space and space is Space.ARGUMENT and not form.uniform and not REGISTER.search(operands[-1]):
        form = form._replace(uniform=True)
    if "SR_" in text and _OWN_REGISTER.search(text):
        form = form.having(Trait.OWN_TO_THREAD)
    conditional = guard not in ("", "PT", "UPT")
    if flow in _BRANCHES:
        tested = operands and operands[0] in PREDICATES and operands[0] not in ("PT", "UPT")
        conditional |= bool(tested) or ".DIV" in mnemonic or ".CONV" in mnemonic
    reads, writes = _effects(layout, operands)
    if writes[:1] == ("R1",) and "c[0x0]" in text and form.work is Work.MOVE:
        writes = ()  # A kernel fetches its stack pointer; offsets count from that value.
    if conditional:
        reads += _registers(guard) + writes
    access = _access(mnemonic, space, operands) if space else None
    encoding, accesses = SassEncoding(text, form, access), (access,) if access else ()
    return Instruction(
        0, WORD_BYTES, form, encoding, flow, conditional, (), tuple(dict.fromkeys(reads)), writes, accesses
    )


def split_sections(listing: str) -> dict[str, str]:
    """The listing of each code section, by the section's name."""
    pieces = re.split(r"\.section\s+(\.text\.[^,\s]+).*", listing)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


class Listing(NamedTuple):
    """Of one section."""

    texts: list[str]
    labels: dict[str, int]  # Their offsets.


def read_listing(printed: str) -> Listing:
    printed = "\n" + printed
    return Listing(_TEXT.findall(printed), {label: int(offset, 16) for label, offset in _PLACED.findall(printed)})


def decode(listing: Listing, base: int) -> list[Instruction]:
    """Its instructions, placed at `base`."""
    found = [
        _with_targets(text, listing.labels, base) if "`" in text or '(*"' in text else _describe(text)
        for text in listing.texts
    ]
    return list(map(Instruction.at, found, range(base, base + len(found) * WORD_BYTES, WORD_BYTES)))


def _with_targets(text: str, labels: Mapping[str, int], base: int) -> Instruction:
    shown = _LABEL.sub(lambda name: hex(labels[name[1]]) if name[1] in labels else name[1], text)
    instruction = _describe(shown.partition('(*"')[0])
    if instruction.flow not in (Flow.JUMP, Flow.CALL):
        return instruction
    listed = re.search(r'BRANCH_TARGETS ([^"]*)', text)
    names = listed[1].split(",") if listed else _LABEL.findall(text)
    if not names or names[0].startswith("__UFT"):
        return instruction
    if all(name in labels for name in names):
        instruction = instruction._replace(targets=tuple(dict.fromkeys(base + labels[name] for name in names)))
    elif instruction.flow is Flow.CALL:
        instruction = instruction._replace(callee=names[0])
    # A call to a plain label never comes back: it is how ptxas leaves some long loops.
    is_jump = instruction.flow is Flow.CALL and names[0].startswith(".L")
    return instruction._replace(flow=Flow.JUMP) if is_jump else instruction


def name_imported_calls(code: list[Instruction], imports: Mapping[int, str]) -> None:
    """printf, assert and malloc are called through a register that was loaded from constant bank 4."""

    def last_write(register: str, before: int) -> int | None:
        return next((index for index in reversed(range(before)) if register in code[index].writes), None)

    for index, call in enumerate(code):
        load = last_write(call.reads[0], index) if call.flow is _CALL and call.reads and not call.targets else None
        if load is None or "c[0x4]" not in code[load].text or not code[load].accesses:
            continue
        terms, offset = code[load].accesses[0][:2]
        setter = last_write(terms[0][0], load) if terms else None
        constants = code[setter].constants if setter is not None else []
        if constants or not terms:
            code[index] = call._replace(callee=imports.get(offset + sum(constants)))


def as_sampled(text: str) -> str | None:
    found = _TRANSFER.match(text)
    return found[0] if found else None if text == "NOP" else re.sub(r"\.reuse|[ ;]", "", text)
