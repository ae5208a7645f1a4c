"""One instruction, as far as its own bits say."""

import re
from functools import lru_cache

from subfloor.arch.riscv.forms import form_of, is_stub_jump
from subfloor.arch.riscv.lifter import ACCESS_BYTES, lift
from subfloor.arch.riscv.registers import ZERO, typed
from subfloor.arch.riscv.words import Word, read
from subfloor.model.instruction import UNDECODED, Access, Encoding, Flow, Instruction, Work
from subfloor.model.linear import linear
from subfloor.model.semantics import Expression, Immediate, Label, Memory, Register, Statement, parts

_BRANCHES = ("beq", "bne", "blt", "bge", "bltu", "bgeu")
_NO_RESULT = re.compile(r"f?s[bhwd]|vs(s?(seg\d)?e\d.*|[ou]x.*|\dr\.v|m\.v)|[sh]fence.*|.inval.*|hsv.*|c\..*")
_PLAIN_ACCESS = re.compile(r"f?([ls])([bhwd])u?")
_ATOMIC_ACCESS = re.compile(r"(lr|sc|amo\w+)\.([bhwdq]).*")


class RiscvEncoding(Encoding):
    __slots__ = ("_operands", "name")

    def __init__(self, text: str, name: str, operands: tuple[Expression, ...]) -> None:
        super().__init__(text)
        self.name, self._operands = name, operands

    def operands(self) -> tuple[Expression, ...]:
        return self._operands

    def lift(self, instruction: Instruction) -> tuple[Statement, ...]:
        return lift(self.name, self._operands)


def real_name(instruction: Instruction) -> str:
    return instruction.encoding.name if isinstance(instruction.encoding, RiscvEncoding) else ""


def has_result(name: str) -> bool:
    """Whether its first operand is written, if that is a register."""
    return name not in _BRANCHES and not _NO_RESULT.fullmatch(name)


def registers_in(operands: tuple[Expression, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(p.name for operand in operands for p in parts(operand) if isinstance(p, Register)))


def _flow(word: Word) -> Flow:
    if word.name in ("jal", "jalr"):
        is_jump = word.operands[0] == "zero" or is_stub_jump(word)
        return Flow.RETURN if word.shown == "ret" else Flow.JUMP if is_jump else Flow.CALL
    if word.name in ("mret", "sret", "dret"):
        return Flow.RETURN
    return Flow.STOP if word.name in ("ebreak", "unimp") else Flow.JUMP if word.name in _BRANCHES else Flow.NEXT


def _accesses(name: str, operands: tuple[Expression, ...]) -> tuple[Access, ...]:
    """Those of vectors wait until their length is known."""
    address = linear(operands[-1].address) if operands and isinstance(operands[-1], Memory) else None
    if not address:
        return ()
    if plain := _PLAIN_ACCESS.fullmatch(name):
        moved = operands[0].name if isinstance(operands[0], Register) else None
        return (
            Access(address.terms, address.constant, ACCESS_BYTES[plain[2]], plain[1] == "l", plain[1] == "s", moved),
        )
    if atomic := _ATOMIC_ACCESS.fullmatch(name):
        return (Access(address.terms, address.constant, ACCESS_BYTES[atomic[2]], atomic[1] != "sc", atomic[1] != "lr"),)
    return (Access(address.terms, address.constant, 0, False, True),) if name == "cbo.zero" else ()


@lru_cache(maxsize=1 << 17)
def describe(code: bytes) -> Instruction:
    """At address 0."""
    if not (word := read(code)) or word.name.startswith("amocas.q"):  # That one works on pairs of registers.
        return Instruction(0, len(code), UNDECODED, Encoding("(bad)"))
    name, form, flow, operands = word.name, form_of(code, word), _flow(word), tuple(map(typed, word.operands))
    results = int(bool(operands) and isinstance(operands[0], Register) and has_result(name))
    reads = registers_in(operands if name.startswith("amocas") else operands[results:])
    writes = registers_in(operands[:results])
    if name == "ecall":
        reads, writes = ("a7",), ("a0",)
    elif form.work is Work.PADDING or name.startswith("c.") or (form.lenient and not name.startswith("prefetch")):
        name, reads = "", ()
    return Instruction(
        0,
        len(code),
        form,
        RiscvEncoding(word.shown, name, operands),
        flow,
        conditional=name in _BRANCHES,
        reads=reads,
        writes=() if flow is Flow.CALL else writes,
        accesses=_accesses(name, operands),
    )


def placed(code: bytes, address: int) -> Instruction:
    """With what counts from the program counter made into an address."""
    instruction = describe(code)
    name = real_name(instruction)
    if name not in ("auipc", "jal") and not instruction.conditional:
        return instruction.at(address)
    *others, distance = instruction.operands
    assert isinstance(distance, Immediate)
    if name == "auipc":
        page = Label(address + ((distance.value ^ 1 << 19) - (1 << 19) << 12))
        return instruction._replace(address=address, encoding=RiscvEncoding(instruction.text, name, (*others, page)))
    target = address + distance.value
    encoding = RiscvEncoding(f"{instruction.text.rpartition(' ')[0]} {target:#x}", name, (*others, Label(target)))
    return instruction._replace(address=address, encoding=encoding, targets=(target,))


def completed(high: Instruction, jump: Instruction) -> Instruction:
    """A `jalr` through the register that the `auipc` just before it set is a direct call or jump.

    Its text has the whole target in place of the low part, as if that were written with `%pcrel_lo`.
    """
    if real_name(high) != "auipc" or high.end != jump.address or not high.writes or jump.reads != high.writes:
        return jump
    link, through = jump.operands
    low = linear(through.address) if isinstance(through, Memory) else None
    target = high.constants[0] + (low.constant if low else 0)
    other_link = "".join(f"{name}, " for name in registers_in((link,)) if name != "ra")
    text = f"{'jalr' if jump.flow is Flow.CALL else 'jr'} {other_link}{target:#x}({jump.reads[0]})"
    return jump._replace(
        encoding=RiscvEncoding(text, "jal", (link, Label(target))),
        flow=Flow.JUMP if jump.flow is Flow.RETURN else jump.flow,
        targets=(target,),
    )


def setting_global_pointer(high: Instruction, low: Instruction, pointer: int) -> list[Instruction]:
    """Start-up code gives gp the one value that it has throughout the program, which is no change to it."""
    step = low.linear.get("gp")
    if step and step.terms == (("gp", 1),) and pointer - step.constant in high.constants:
        return [i._replace(encoding=RiscvEncoding(i.text, "", i.operands), reads=(), writes=()) for i in (high, low)]
    return [high, low]


def from_global_pointer(instruction: Instruction, pointer: int) -> Instruction:
    """The linker reaches small variables from gp. The text has the whole address, as that of a completed jump does."""
    name, first, last = real_name(instruction), instruction.operands[0], instruction.operands[-1]
    if name == "addi" and isinstance(last, Immediate) and instruction.writes not in ((), ("gp",), ("sp",)):
        address = Label(pointer + last.value)
        text = f"addi {instruction.writes[0]}, gp, {address.address:#x}"
        return instruction._replace(encoding=RiscvEncoding(text, name, (first, address, ZERO)), reads=())
    if not _PLAIN_ACCESS.fullmatch(name) or instruction.accesses[0].terms != (("gp", 1),):
        return instruction
    access = instruction.accesses[0]._replace(terms=(), offset=pointer + instruction.accesses[0].offset)
    text = f"{instruction.text.rpartition(' ')[0]} {access.offset:#x}(gp)"
    return instruction._replace(
        encoding=RiscvEncoding(text, name, (first, Memory(Label(access.offset), 0))),
        reads=registers_in((first,)) if access.stores else (),
        accesses=(access,),
    )
