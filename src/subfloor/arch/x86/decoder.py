"""x86-64, decoded by iced or its stand-in."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from operator import attrgetter

from subfloor.arch.x86.engine import FlowControl, OpAccess, OpKind, Register, iced
from subfloor.arch.x86.forms import MNEMONICS, form_of, names_of
from subfloor.arch.x86.lifter import DIRECTION, lift
from subfloor.arch.x86.operands import REGISTER_NAMES, memory_bytes, operands_of, register_name
from subfloor.arch.x86.syntax import X86Syntax
from subfloor.model.bits import signed
from subfloor.model.instruction import (
    Access,
    Convention,
    Encoding,
    Flow,
    Form,
    Idioms,
    Instruction,
    SystemCalls,
    Trait,
    Work,
    shared_names,
)
from subfloor.model.linear import Terms
from subfloor.model.semantics import FLAGS, Expression, Statement
from subfloor.model.syntax import Syntax

_GENERAL = frozenset(shared_names(("rax", "rcx", "rdx", "rbx", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))))
_VECTOR = shared_names(tuple(f"zmm{n}" for n in range(32)))
_MASKS = shared_names(tuple(f"k{n}" for n in range(8)))
_IDIOMS_OF_ASSEMBLY = Idioms(
    exit="mov eax, 60 then syscall",
    own_address="lea with name(%rip) or [rip + name]",
    imported_address="name@PLT for a call, or name@GOTPCREL for data",
    has_two_syntaxes=True,
)
_SYSTEM_CALLS = (
    SystemCalls(Trait.SYSTEM_CALL, "rax", exits=(15, 60, 231, 0x2000001), clones=(56, 435)),
    SystemCalls(Trait.INTERRUPT, "rax", exits=(1, 252), clones=(120,)),
)


def _spell(name: str, bits: int) -> str:
    return name.replace("zmm", "xmm" if bits <= 128 else "ymm" if bits == 256 else "zmm")


def _convention(arguments: tuple[str, ...], preserved: set[str], red_zone: int) -> Convention:
    return Convention(
        stack_pointer="rsp",
        frame_pointer="rbp",
        return_address_bytes=8,
        red_zone=red_zone,
        arguments=arguments,
        hidden_arguments=("rax", "r10"),  # The count of a variadic call's vectors, and a nested function's frame.
        results=("rax", "rdx", "zmm0", "zmm1"),
        preserved=frozenset(preserved),
        clobbered=tuple(sorted({*_GENERAL, *_VECTOR, *_MASKS, FLAGS.name} - preserved)),
        general_registers=_GENERAL,
        vector_registers=frozenset({*_VECTOR, *(f"mm{n}" for n in range(8))}),
        dwarf_registers=((3, "rbx"), (6, "rbp"), (7, "rsp")),
        canary=((("fs", 1),), 0x28),
        preserved_vector_bits=128,
        shadow_space=0 if red_zone else 32,
        probe_step=(("rsp", 1), ("rax", -1)),
        thread_pointers=("fs", "gs"),
        system_calls=_SYSTEM_CALLS,
        direction_flag=DIRECTION,
        repeat_counter="rcx",
        upper_halves=frozenset(_VECTOR[:16]),
        idioms=_IDIOMS_OF_ASSEMBLY,
        spell=_spell,
    )


_SAVED = {"rbx", "rbp", "r12", "r13", "r14", "r15"}
_SYSTEM_V = _convention(("rdi", "rsi", "rdx", "rcx", "r8", "r9", *_VECTOR[:8]), _SAVED, red_zone=128)
_CONVENTIONS = {
    "sysv": _SYSTEM_V,
    "apple": _SYSTEM_V,
    "windows": _convention(("rcx", "rdx", "r8", "r9", *_VECTOR[:4]), {*_SAVED, "rsi", "rdi", *_VECTOR[6:16]}, 0),
}

_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE, OpAccess.COND_WRITE)
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_FLOWS = {
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.JUMP,
    FlowControl.CONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.RETURN: Flow.RETURN,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.EXCEPTION: Flow.STOP,
}
_FLOWS_BY_NAME = {"call": Flow.CALL, "hlt": Flow.STOP, "int3": Flow.STOP, "xbegin": Flow.JUMP}
_IDIOMS = re.compile(r"xor|sub|v?p?xor(p.|[dq])?|v?psub[bwdq]|v?pcmpeq[bwdq]")
_NAMED_BY_OPERAND = re.compile(r"v?cmp[ps][sdh]|vpcmpu?[bwdq]|v?pclmulqdq|vpcomu?[bwdq]")
_SIGNED = (Work.ADD, Work.MULTIPLY, Work.COMPARE, Work.MOVE)  # Other immediates are masks.
_code = attrgetter("code")
_new = tuple.__new__  # Quicker than a named tuple's own constructor.
_NOTHING, _NEXT, _CONSTANT, _MOVE = (Work.UNDECODED, Work.PADDING), Flow.NEXT, Work.CONSTANT, Work.MOVE
_MAX_SEEN = 200_000


@cache
def formatter(syntax: str, is_signed: bool = True) -> iced.Formatter:
    made = iced.Formatter(iced.FormatterSyntax.GAS if syntax == "att" else iced.FormatterSyntax.INTEL)
    made.hex_prefix, made.hex_suffix, made.uppercase_hex = "0x", "", False
    made.space_after_operand_separator, made.signed_immediate_operands = True, is_signed
    made.branch_leading_zeros = made.show_branch_size = False
    return made


@cache
def _is_named_by_operand(code: iced.Code_) -> bool:
    return bool(_NAMED_BY_OPERAND.fullmatch(form_of(code).mnemonic))


@cache
def _flow(code: iced.Code_) -> Flow:
    sample = iced.Instruction()
    sample.code = code
    return _FLOWS_BY_NAME.get(form_of(code).mnemonic) or _FLOWS.get(sample.flow_control, Flow.NEXT)


def _form(raw: iced.Instruction) -> Form:
    form = form_of(raw.code)
    if not _is_named_by_operand(raw.code):
        return form
    name = formatter("intel").format_mnemonic(raw, iced.FormatMnemonicOptions.NO_PREFIXES)
    return _renamed(form, name)


@cache
def _renamed(form: Form, name: str) -> Form:
    return form._replace(mnemonic=name, spellings=(form.mnemonic,))


@cache
def _terms(base: iced.Register_, index: iced.Register_, scale: int) -> Terms:
    pairs = ((base, 1), (index, scale))
    return tuple(
        (register_name(register), factor) for register, factor in pairs if register and register != Register.RIP
    )


def _moved(raw: iced.Instruction, form: Form) -> str | None:
    """The register that a plain load or store moves."""
    if form.mnemonic in ("enter", "leave"):
        return "rbp"
    if form.work is not _MOVE or raw.has_op_mask or "mask" in form.mnemonic or form.mnemonic in ("xchg", "movbe"):
        return None
    register = raw.op0_register or raw.op1_register
    return register_name(register) if register else None


def _accesses(raw: iced.Instruction, form: Form, used: list[iced.UsedMemory]) -> tuple[Access, ...]:
    accesses = []
    for memory in used:
        terms = _terms(memory.base, memory.index, memory.scale)
        if memory.segment in (Register.FS, Register.GS):
            terms += ((REGISTER_NAMES[memory.segment], 1),)
        size, access = memory_bytes(memory.memory_size), memory.access
        loads, stores = access in _READS and access != OpAccess.COND_WRITE, access in _WRITES
        offset = signed(memory.displacement, 32 if terms and memory.address_size == iced.CodeSize.CODE32 else 64)
        accesses.append(Access(terms, offset, size, loads, stores, _moved(raw, form)))
    return tuple(accesses)


@cache
def _refinement(code: iced.Code_) -> Callable[[iced.Instruction], Form | None] | None:
    """For an opcode whose meaning some operands change: what it then is."""
    form = form_of(code)
    name, constant = form.mnemonic, form._replace(work=Work.CONSTANT)
    if name == "xchg":
        return lambda raw: form.having(Trait.ATOMIC) if raw.op0_kind == OpKind.MEMORY else None
    if _IDIOMS.fullmatch(name):
        return lambda raw: constant if _takes_one_register_twice(raw) else None
    if name.startswith("vpternlog"):
        return lambda raw: constant if raw.immediate8 == 0xFF and not raw.has_op_mask else None
    if name in ("pinsrw", "vpinsrw", "pextrw", "vpextrw"):  # With lane 0, how a 16-bit float is loaded and stored.
        return lambda raw: None if raw.immediate8 else form._replace(work=Work.MOVE, vector_bits=0)
    return None


def _takes_one_register_twice(raw: iced.Instruction) -> bool:
    last = raw.op_count - 1
    same = raw.op_kind(last) == OpKind.REGISTER and raw.op_register(last) == raw.op_register(last - 1)
    return same and not Register.K0 <= raw.op0_register <= Register.K7


def _as_transfer(raw: iced.Instruction, plain: Instruction) -> Instruction:
    """What a call or return does to the stack is for the convention to say."""
    flow, writes, accesses = plain.flow, plain.writes, plain.accesses
    if flow in (Flow.CALL, Flow.RETURN):
        writes, accesses = (), accesses[:1] if raw.op_count and raw.op0_kind == OpKind.MEMORY else ()
    is_direct = flow in (Flow.JUMP, Flow.CALL) and raw.op0_kind == OpKind.NEAR_BRANCH64
    return plain._replace(
        conditional=flow is Flow.JUMP and plain.mnemonic != "jmp",
        targets=(raw.near_branch_target,) if is_direct else (),
        writes=writes,
        accesses=accesses,
    )


class _Encoding(Encoding):
    __slots__ = ("_raw", "_syntax")

    def __init__(self, raw: iced.Instruction, syntax: str) -> None:
        self.statements = self.linear = None
        self._raw = raw
        self._syntax = syntax

    def text(self) -> str:
        form = form_of(self._raw.code)
        return formatter(self._syntax, form.work in _SIGNED and not form.vector_bits).format(self._raw)

    def operands(self) -> tuple[Expression, ...]:
        return operands_of(self._raw)

    def lift(self, instruction: Instruction) -> tuple[Statement, ...]:
        return lift(instruction.form, self._raw)


class X86Decoder:
    conventions: Mapping[str, Convention] = _CONVENTIONS
    syntax: Syntax = X86Syntax()
    padding = re.compile(
        rb"(?:[\x00\xcc]|[\x66\x2e]*(?:\x90|\x0f\x1f(?:\x00|\x40\x00|\x44\x00\x00|\x80\x00{4}|\x84\x00{5})))*"
    )

    def __init__(self) -> None:
        self._info = iced.InstructionInfoFactory()
        self._seen: dict[str, dict[bytes, Instruction]] = defaultdict(dict)  # For each syntax.
        self._branches: dict[iced.Code_, Instruction] = {}
        self._displaced: dict[bytes, Instruction] = {}  # By the bytes around the displacement.

    def _describe(self, raw: iced.Instruction, syntax: str) -> Instruction:
        form, encoding, code = _form(raw), _Encoding(raw, syntax), raw.code
        if form.work in _NOTHING:
            return Instruction(raw.ip, raw.len, form, encoding)
        if raw.has_lock_prefix:
            form = form.having(Trait.ATOMIC)
        elif refine := _refinement(code):
            form = refine(raw) or form
        info = self._info.info(raw)
        reads, writes = [], []
        for used in info.used_registers():
            name, access = register_name(used.register), used.access
            if access in _READS and name not in reads:
                reads.append(name)
            if access in _WRITES and name not in writes:
                writes.append(name)
        if raw.rflags_read:
            reads.append(FLAGS.name)
        if raw.rflags_modified:
            writes.append(FLAGS.name)
        if form.mnemonic == "vzeroupper":  # It leaves the low halves, which are the values that matter.
            reads, writes = [], []
        elif form.work is _CONSTANT:
            reads = []
        elif not form.vector_bits and form.work is _MOVE and raw.op_count > 1 and raw.op1_kind == OpKind.MEMORY:
            reads = [name for name in reads if not name.startswith("zmm")]
        memory, flow = info.used_memory(), _flow(code)
        accesses = _accesses(raw, form, memory) if memory else ()
        instruction = Instruction(
            raw.ip,
            raw.len,
            form,
            encoding,
            flow,
            False,
            (),
            shared_names(tuple(reads)),
            shared_names(tuple(writes)),
            accesses,
        )
        return instruction if flow is _NEXT else _as_transfer(raw, instruction)

    def _like_another(self, raw: iced.Instruction, key: bytes, syntax: str) -> Instruction:
        """Of the instructions that are new, most differ from an earlier one only in where they load or store."""
        offset = signed(raw.memory_displacement)
        if offset >> 31 == 1:  # In an address of 32 bits, that is negative.
            return self._describe(raw, syntax)
        if not (known := self._displaced.get(key)):
            instruction = self._describe(raw, syntax)
            if [access.offset for access in instruction.accesses] in ([], [offset]):
                self._displaced[key] = instruction
            return instruction
        instruction = known.at(raw.ip)
        instruction.encoding = _Encoding(raw, syntax)
        for terms, _, *rest in known.accesses:
            instruction.accesses = (_new(Access, (terms, offset, *rest)),)
        return instruction

    def decode(self, code: bytes, address: int, syntax: str = "intel") -> list[Instruction]:
        # Most instructions are byte for byte like an earlier one, and mean the same wherever they are.
        seen, instructions = self._seen[syntax], []
        if len(seen) > _MAX_SEEN:
            seen.clear()
            self._displaced.clear()
        start, decoder = 0, iced.Decoder(64, code, ip=address)
        for raw in decoder:
            key, at = code[start : (stop := start + raw.len)], address + start
            if known := seen.get(key):
                instruction = Instruction(
                    at, known.size, known.form, known.encoding, known.flow, known.conditional, (), known.reads,
                    known.writes, known.accesses,
                )  # fmt: skip
            elif known := self._branches.get(raw.code):  # Direct branches differ in their target alone.
                instruction = Instruction(
                    at, stop - start, known.form, _Encoding(raw, syntax), known.flow, known.conditional,
                    (raw.near_branch_target,), known.reads, known.writes, known.accesses,
                )  # fmt: skip
            else:
                offsets = decoder.get_constant_offsets(raw)
                if (size := offsets.displacement_size) and not raw.is_invalid:
                    rest = key[: offsets.displacement_offset] + key[offsets.displacement_offset + size :]
                    instruction = self._like_another(raw, rest, syntax)
                else:
                    instruction = self._describe(raw, syntax)
                if instruction.targets:
                    self._branches[raw.code] = instruction
                elif not raw.is_ip_rel_memory_operand and not raw.is_invalid:
                    seen[key] = instruction
            instructions.append(instruction)
            start = stop
        return instructions

    def census(self, code: bytes) -> Mapping[Form, int]:
        codes = Counter(map(_code, iced.Decoder(64, code)))
        special = set(filter(_is_named_by_operand, codes))
        forms = Counter(_form(raw) for raw in iced.Decoder(64, code) if raw.code in special) if special else Counter()
        for opcode in codes.keys() - special:
            form = form_of(opcode)
            forms[form] = forms.get(form, 0) + codes[opcode]
        return forms

    def find(self, code: bytes, address: int, wanted: Callable[[Form], bool], limit: int) -> list[Instruction]:
        codes = set(map(_code, iced.Decoder(64, code)))
        codes = {opcode for opcode in codes if _is_named_by_operand(opcode) or wanted(form_of(opcode))}
        found: list[Instruction] = []
        for raw in iced.Decoder(64, code, ip=address) if codes else ():
            if raw.code in codes and wanted(_form(raw)):
                found.append(self._describe(raw, "intel"))
                if len(found) >= limit:
                    break
        return found

    def transfers(self, code: bytes, address: int) -> Iterator[Instruction]:
        for raw in iced.Decoder(64, code, ip=address):
            flow = _flow(raw.code)
            if flow is _NEXT:
                continue
            if raw.op0_kind == OpKind.NEAR_BRANCH64:
                form = form_of(raw.code)
                is_conditional = flow is Flow.JUMP and form.mnemonic != "jmp"
                encoding, targets = _Encoding(raw, "intel"), (raw.near_branch_target,)
                yield Instruction(raw.ip, raw.len, form, encoding, flow, is_conditional, targets)
            else:
                yield self._describe(raw, "intel")

    def mnemonics(self) -> frozenset[str]:
        return _all_mnemonics()


@cache
def _all_mnemonics() -> frozenset[str]:
    names = {*MNEMONICS.values(), "movabs"}
    for code in names_of(iced.Code):
        sample = iced.Instruction()
        sample.code = code  # type: ignore[assignment]
        name = MNEMONICS[sample.mnemonic]
        if name.startswith(("j", "cmov", "set")):
            names.update(form_of(sample.code).spellings)
        elif _NAMED_BY_OPERAND.fullmatch(name):
            for sample.immediate8 in range(32):
                names.add(_form(sample).mnemonic)
    return frozenset(names)


@cache
def _shared() -> X86Decoder:
    return X86Decoder()


def decoder(name: str) -> X86Decoder:
    return _shared()
