"""AArch64 with NEON and SVE, decoded by capstone. Scalable vectors are counted at their least length."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache

from subfloor.arch.aarch64.forms import all_mnemonics, disassembler, form_of
from subfloor.arch.aarch64.inline_data import address_field
from subfloor.arch.aarch64.lifter import LINK, lift
from subfloor.arch.aarch64.operands import accesses_of, operands_of, registers_in, split
from subfloor.arch.aarch64.syntax import Aarch64Syntax
from subfloor.model.bits import signed
from subfloor.model.instruction import (
    UNDECODED,
    Convention,
    Encoding,
    Flow,
    Form,
    Idioms,
    Instruction,
    SystemCalls,
    Trait,
    Work,
)
from subfloor.model.semantics import FLAGS, Expression, Statement
from subfloor.model.syntax import Syntax

_GENERAL = frozenset(f"x{n}" for n in range(31))
_VECTOR = tuple(f"v{n}" for n in range(32))
_PRESERVED = frozenset({*(f"x{n}" for n in range(19, 30)), *_VECTOR[8:16]})
_CONVENTION = Convention(
    stack_pointer="sp",
    frame_pointer="x29",
    arguments=(*(f"x{n}" for n in range(9)), *_VECTOR[:8]),
    hidden_arguments=("x18", "x29"),  # A nested function's frame, and the head of the chain of frames.
    results=("x0", "x1", *_VECTOR[:4]),
    preserved=_PRESERVED,
    clobbered=tuple(sorted({*_GENERAL, *_VECTOR, *(f"p{n}" for n in range(16)), FLAGS.name} - _PRESERVED)),
    general_registers=_GENERAL,
    vector_registers=frozenset(_VECTOR),
    dwarf_registers=((19, "x19"), (29, "x29"), (31, "sp")),
    link_register=LINK.name,
    checks_stack_alignment=True,
    probe_step=(("sp", 1), ("x15", -16)),
    system_calls=(SystemCalls(Trait.SYSTEM_CALL, "x8", exits=(93, 94, 139), clones=(220, 435)),),
    idioms=Idioms(
        exit="mov x8, 93 then svc 0",
        own_address="adrp and add with :lo12:name",
        imported_address="adrp with :got:name and ldr with :got_lo12:name",
    ),
    spell=lambda name, bits: f"{name} (lr)" if name == LINK.name else name.replace("v", "d"),
)


def _keeping_vectors(letter: str, predicates: frozenset[str] = frozenset()) -> Convention:
    """For functions that take vectors: with a symbol that says so, they keep all of registers 8 to 23."""
    preserved = _PRESERVED | {*_VECTOR[8:24], *predicates}
    return _CONVENTION._replace(
        preserved=preserved,
        clobbered=tuple(name for name in _CONVENTION.clobbered if name not in preserved),
        preserved_vector_bits=128,
        preserved_mask_bytes=2,
        preserves_scalable=bool(predicates),
        spell=lambda name, _: _CONVENTION.spell(name, 64).replace("d", letter),
    )


_CONVENTIONS = {
    "sysv": _CONVENTION,
    "apple": _CONVENTION._replace(red_zone=128, reserved=frozenset({"x18"})),
    "windows": _CONVENTION._replace(red_zone=16, reserved=frozenset({"x18"})),
    "vector": _keeping_vectors("q"),
    "scalable": _keeping_vectors("z", frozenset(f"p{n}" for n in range(4, 16))),
}

_FLOWS = (
    (re.compile(r"blr?(a[ab]z?)?"), Flow.CALL),
    (re.compile(r"bc?(\..*)?|br(a[ab]z?)?|[ct]bn?z"), Flow.JUMP),
    (re.compile(r"e?ret(a[ab])?"), Flow.RETURN),
    (re.compile(r"brk|udf|hlt"), Flow.STOP),
)
# The top bytes of the group of branches, exceptions and system instructions.
_BRANCHES = re.compile(b"[%s]" % re.escape(bytes(top for top in range(256) if top & 0x1C == 0x14)))
# Those of the instructions that may name a place by its distance: branches, `adr`, literal loads, pointer checks.
_MAY_BE_RELATIVE = frozenset(
    top for top in range(256) if top & 0x1C == 0x14 or top & 0x1F == 0x10 or top & 0x3B == 0x18 or top == 0xF3
) - {0xD4, 0xD5, 0xD6, 0xD7}
_PAGE, _MAX_KEPT = 1 << 12, 1 << 17
_SETS_FLAGS = re.compile(r"f?c?cm[pn]e?|tst|(add|sub|neg|and|bic|adc|sbc|ngc|ptrue|orr|eor)s|while.*|ptest|cmp..")
_READS_FLAGS = re.compile(r"bc?\..*|f?csel|cs(et|etm|inc|inv|neg)|cin[cv]|cneg|f?ccm.*|(adc|sbc|ngc)s?")
_NO_RESULT = re.compile(r"f?c?cm[pn]e?|tst|ptest|prf.*|msr|d[cms]b?|ic|isb|svc|hint|bti|st(?!l?x[rp]).*")
_PAIR = re.compile(r"ld\w*p(sw)?|caspa?l?")
_KEEPS_RESULT = re.compile(
    r"movk|bf[ic]|bfxil|bi[ft]|bsl|tbx|s[lr]i|\w*ml[as]\w*|\w*dot|[su]r?sra|[su]ab[a]l?2?|[su]adalp|\w*n2|cas.*|aes[de]"
    r"|sha.*|(inc|dec)[bhwdp]|f?n?m(ad|sb)|insr"
)


class _Encoding(Encoding):
    __slots__ = ()

    def operands(self) -> tuple[Expression, ...]:
        return operands_of(self._text)

    def lift(self, instruction: Instruction) -> tuple[Statement, ...]:
        return lift(instruction)


def _describe(word: bytes, mnemonic: str, text: str) -> Instruction:
    form, encoding = form_of(word, mnemonic, text), _Encoding(f"{mnemonic} {text}".strip())
    if form.work in (Work.UNDECODED, Work.PADDING):
        return Instruction(0, 4, form, encoding)
    operands = split(text)
    flow = next((flow for pattern, flow in _FLOWS if pattern.fullmatch(mnemonic)), Flow.NEXT)
    accesses, moved_along = accesses_of(form, operands) if operands and flow is Flow.NEXT else ((), ())
    results = 0 if flow is not Flow.NEXT or _NO_RESULT.fullmatch(mnemonic) else 1 + bool(_PAIR.fullmatch(mnemonic))
    written = operands[1:2] if form.work is Work.OTHER and mnemonic.startswith(("ld", "swp")) else operands[:results]
    merges = bool(written) and ("[" in written[0] or "/m" in text or bool(_KEEPS_RESULT.fullmatch(mnemonic)))
    sources = [operand for n, operand in enumerate(operands) if merges or n >= results or operand not in written]
    is_direct = flow in (Flow.JUMP, Flow.CALL) and operands[-1].lstrip("#")[0].isdecimal()
    reads = [name for operand in sources for name in registers_in(operand)]
    writes = [name for operand in written for name in registers_in(operand)]
    return Instruction(
        0,
        4,
        form,
        encoding,
        flow,
        conditional=flow is Flow.JUMP and mnemonic != "b" and is_direct,
        targets=(signed(int(operands[-1].lstrip("#"), 0)),) if is_direct else (),
        reads=tuple(dict.fromkeys(reads + [FLAGS.name] * bool(_READS_FLAGS.fullmatch(mnemonic)))),
        writes=tuple(dict.fromkeys([*writes, *moved_along] + [FLAGS.name] * bool(_SETS_FLAGS.fullmatch(mnemonic)))),
        accesses=accesses,
    )


_OF_THREE_REGISTERS = (
    (0x1E000000, 0x0A000000),  # Logic, add and sub
    (0x1FE00000, 0x1A800000),  # Conditional selects
    (0x1F000000, 0x1B000000),  # Multiplies
    (0x3B200C00, 0x38200800),  # Loads and stores with an index
    (0x9F200400, 0x0E200400),  # NEON on vectors of one kind
)


def _canonical(word: int) -> int:
    """A word of the same form. Offsets and most registers do not matter to the commonest instructions."""
    if word & 0x7C000000 == 0x14000000:  # b, bl
        return word & 0xFC000000
    if word & 0x7C000000 == 0x34000000 or word & 0x1F000000 == 0x10000000:  # cbz, tbz; adr, adrp
        return word & 0x9F000000 if word & 0x1F000000 == 0x10000000 else word & 0xFF000000
    if word & 0xFF000000 == 0x54000000:  # b.cond
        return word & 0xFF00001F
    if word & 0x3B000000 == 0x39000000:  # Loads and stores with an unsigned offset
        return word & 0xFFC00000
    if word & 0x3A000000 == 0x28000000:  # Pairs
        return word & 0xFFC00000 | 0x440
    if word & 0x1F800000 == 0x11000000 and word & 0x3FFC00:  # add and sub of a constant; register 31 makes cmp
        return word & 0xFFC00000 | 0x400 | (31 if word & 31 == 31 else 0)
    if word & 0x7E000000 == 0x1E000000 and word & 0x01200C00 == 0x00200800:  # Scalar float arithmetic
        return word & 0xFFE0FC00
    if word & 0x7F000000 == 0x1F000000:  # Scalar fused multiply-add
        return word & 0xFFE08000
    if word & 0x3B200000 == 0x38000000:  # Loads and stores with a short offset, which may move their base
        return word & 0xFFE00C00 | 0x20
    if word & 0x5F800000 == 0x52800000 and word & 0x1FFFE0:  # movz, movk
        return word & 0xFFE00000 | 0x20
    if word & 0xFFC00000 == 0xF8800000:  # A prefetch has its kind in place of a register
        return word
    for mask, bits in _OF_THREE_REGISTERS:
        if word & mask == bits:
            return _renumbered(word)
    return word


def _renumbered(word: int) -> int:
    """An alias is chosen by which registers are number 31, and by whether the sources are the same one."""
    result, first, second = word & 31, word >> 5 & 31, word >> 16 & 31
    second = 31 if second == 31 else 1 if second == first else 2
    return word & 0xFFE0FC00 | second << 16 | (31 if first == 31 else 1) << 5 | (31 if result == 31 else 0)


class _Forms:
    """From a word to the number of its form, decoding each canonical word once."""

    def __init__(self) -> None:
        self.forms: list[Form] = []
        self.of: dict[int, int] = {}
        self._numbers: dict[Form, int] = {}

    def learn(self, words: set[int]) -> None:
        canonical = {word: _canonical(word) for word in words.difference(self.of)}
        fresh = list(set(canonical.values()).difference(self.of))
        code = b"".join(word.to_bytes(4, "little") for word in fresh)
        for at, _, mnemonic, operands in disassembler().disasm_lite(code, 0) if fresh else ():
            form = form_of(code[at : at + 4], mnemonic, operands)
            if form not in self._numbers:
                self._numbers[form] = len(self.forms)
                self.forms.append(form)
            self.of[fresh[at // 4]] = self._numbers[form]
        self.of.update(zip(canonical, map(self.of.__getitem__, canonical.values()), strict=True))


def _words(code: bytes) -> memoryview:
    return memoryview(code)[: len(code) & ~3].cast("I")


def _distance(word: int) -> int | None:
    """To the target of a direct branch."""
    if word & 0x7C000000 == 0x14000000:  # b, bl
        return 4 * signed(word, 26)
    if word & 0x7E000000 == 0x36000000:  # tbz
        return 4 * signed(word >> 5, 14)
    if word & 0x7E000000 == 0x34000000 or word >> 24 == 0x54:  # cbz, b.cond
        return 4 * signed(word >> 5, 19)
    return None


class _Plain(dict[int, Instruction]):
    """The instructions that read the same at any address, by their words."""

    def learn(self, words: Iterable[int]) -> None:
        if len(self) > _MAX_KEPT:
            self.clear()
        fresh = [word for word in set(words) if word not in self and word >> 24 not in _MAY_BE_RELATIVE]
        code = array("I", fresh).tobytes()
        for at, _, mnemonic, operands in disassembler().disasm_lite(code, 0) if fresh else ():
            self[fresh[at // 4]] = _describe(code[at : at + 4], mnemonic, operands)


@lru_cache(maxsize=1 << 12)
def _alone(word: int, address: int) -> Instruction:
    code = word.to_bytes(4, "little")
    _, _, mnemonic, operands = next(disassembler().disasm_lite(code, address))
    return _describe(code, mnemonic, operands)


@lru_cache(maxsize=1 << 15)
def _aimed(word: int, target: int) -> Instruction:
    """From the same word without its distance, since a disassembler is slow and only the last number differs."""
    like = _alone(word, _PAGE)
    encoding = _Encoding(like.text.removesuffix(hex(_PAGE)) + hex(target))
    return like._replace(encoding=encoding, targets=(target,) if like.targets else ())


def _relative(word: int, address: int) -> Instruction:
    if word & 0x9F000000 == 0x90000000:  # adrp
        target, bare = (address & -_PAGE) + address_field(word) * _PAGE, word & 0x9F00001F
    elif (distance := _distance(word)) is not None:
        mask = 0xFC000000 if word & 0x7C000000 == 0x14000000 else 0xFFF8001F if word >> 25 & 63 == 0x1B else 0xFF00001F
        target, bare = address + distance, word & mask
    else:
        return _alone(word, address)
    return _aimed(bare, target) if 16 <= target < 1 << 63 else _alone(word, address)


@lru_cache(maxsize=1 << 12)
def _transfer_like(word: int) -> Instruction:
    return _shared().decode(word.to_bytes(4, "little"), 0)[0]


class Aarch64Decoder:
    conventions: Mapping[str, Convention] = _CONVENTIONS
    syntax: Syntax = Aarch64Syntax()
    padding = re.compile(rb"(?:\x1f\x20\x03\xd5|\x00{4}|\xd4{4})*(?:\x00{1,3}\Z)?")

    def __init__(self) -> None:
        self._forms, self._plain = _Forms(), _Plain()

    def decode(self, code: bytes, address: int, syntax: str = "intel") -> list[Instruction]:
        whole, words, plain = len(code) & ~3, _words(code), self._plain
        plain.learn(words)
        instructions = [
            (plain.get(word) or _relative(word, at)).at(at)
            for at, word in zip(range(address, address + whole, 4), words, strict=True)
        ]
        if whole < len(code):
            instructions.append(Instruction(address + whole, len(code) - whole, UNDECODED, Encoding("(bad)")))
        return instructions

    def census(self, code: bytes) -> Mapping[Form, int]:
        words, forms = _words(code), self._forms
        forms.learn(set(words))
        counts = {forms.forms[number]: count for number, count in Counter(map(forms.of.__getitem__, words)).items()}
        return counts | {UNDECODED: 1} if len(code) % 4 else counts

    def find(self, code: bytes, address: int, wanted: Callable[[Form], bool], limit: int) -> list[Instruction]:
        forms = {form for form in self.census(code) if wanted(form)}
        places = (
            [4 * n for n, word in enumerate(_words(code)) if self._forms.forms[self._forms.of[word]] in forms]
            if forms
            else []
        )
        places += [len(code) & ~3] * (len(code) % 4 > 0 and UNDECODED in forms)
        return [self.decode(code[at : at + 4], address + at)[0] for at in places[:limit]]

    def transfers(self, code: bytes, address: int) -> Iterator[Instruction]:
        words = _words(code)
        for match in _BRANCHES.finditer(bytes(code)[3::4]):
            word, at = words[match.start()], address + 4 * match.start()
            distance = _distance(word)
            like = _transfer_like(word if distance is None else _canonical(word))
            if like.targets and distance is not None:
                yield Instruction(
                    at, 4, like.form, Encoding(like.mnemonic), like.flow, like.conditional, (at + distance,)
                )
            elif like.flow is not Flow.NEXT:
                yield self.decode(code[at - address : at - address + 4], at)[0] if like.targets else like.at(at)

    def mnemonics(self) -> frozenset[str]:
        return all_mnemonics()


@cache
def _shared() -> Aarch64Decoder:
    return Aarch64Decoder()


def decoder(name: str) -> Aarch64Decoder:
    return _shared()
