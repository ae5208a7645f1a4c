"""PTX, NVIDIA's portable assembly. An instruction's address is its number in the module."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from subfloor.model.debug import Debug, Frames, Location, unescaped
from subfloor.model.instruction import UNDECODED, Access, Convention, Encoding, Flow, Form, Instruction, Trait, Work
from subfloor.model.semantics import Expression, Immediate, Memory, Op, Register, Space, Special, apply

CONVENTION = Convention(stack_pointer="%SP", stack_space=Space.LOCAL)

_WORK = {
    Work.MATRIX_ASYNC: r"wgmma\.mma_async.*",
    Work.MATRIX: r"(w?mma\.mma|mma|tcgen05\.mma)\..*",
    Work.CONTROL: r"(bra|brx|call|ret|exit|trap|bar|barrier)\b.*",
    Work.MOVE: r"(mov|ldu?|st|cvta)\..*",
    Work.MULTIPLY_ADD: r"(fma|mad|madc|mad24|dp[24]a)\..*",
    Work.ADD: r"(add|sub)c?\..*",
    Work.MULTIPLY: r"mul(24)?\..*",
    Work.DIVIDE: r"(div|rem|rcp)\..*",
    Work.CONVERT: r"(?!cvt\.r.i\.f64\.f64)cvt\..*",
    Work.COMPARE: r"(setp?|testp)\..*",
    Work.LOGIC: r"(and|x?or|c?not|selp|slct|lop3)\..*",
    Work.ARITHMETIC: r"(cvt|sh[lrf]|min|max|abs|neg|r?sqrt|sin|cos|lg2|ex2|tanh|(atom|red)\..*add)\..*",
}
_TRAITS = {
    Trait.ATOMIC: r"(atom|red)\.",
    Trait.SYNCHRONISES: r"membar|fence\.(sc|acq_rel)",
    Trait.FILLS_SHARED: r"cp\.async\..*shared.*\.global",
    Trait.BULK_COPY: r"cp\.(reduce\.)?async\.bulk\.(?!prefetch|commit|wait)",
}
_CLASSES = re.compile("|".join(f"(?P<{work.name}>{pattern})" for work, pattern in _WORK.items()))
_FLOWS = {"bra": Flow.JUMP, "brx": Flow.JUMP, "call": Flow.CALL, "ret": Flow.RETURN, "exit": Flow.RETURN}
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_STRAY = re.compile(r"[^\t-\r -~\ufeff]|\d{1000}")
_TRACES = re.compile(r"\.(entry|func)\b|\b(ret|exit)(\.uni)?\s*;")
_HEADER = re.compile(r"\.(entry|func)\s*(?:\.attribute\s*\([^{;]*?\)\)\s*)?(?:\([^)]*\)\s*)?([\w$%]+)[^{;]*([{;])")
_SHARED = re.compile(
    r"(\.extern\s+)?\.shared\s+(?:\.align\s+(\d+)\s+)?(?:\.v(\d)\s+)?\.[a-z]+(\d+)\s+([\w$]+)((?:\[\d*\])*)"
)
_STATEMENT = re.compile(r"\s*(?:([{}])|(\.loc\b[^\n]*)|([\w$%]+)\s*:(?!:)|([^;]*);)")
_PARTS = re.compile(r"(?:@\s*(!?\s*\S+) )?([\w.:]*) ?(.*)")
_LOC = re.compile(r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)(?:.*function_name\s+([\w$]+).*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")


class Routine(NamedTuple):
    name: str
    is_kernel: bool
    start: int
    body: str


class Module(NamedTuple):
    target: str  # As the text says it: sm_90a.
    routines: list[Routine]
    files: dict[int, str]
    strings: dict[str, str]
    text: str
    shared: list[tuple[str, ...]]  # What is declared outside every routine.


def read_module(text: str) -> Module | None:
    """None when the text is not PTX. Raises ValueError when it is cut off."""
    text = _COMMENT.sub(lambda found: found[1] or " ", text)
    target = re.search(r"\.target\s+(sm_\d+[af]?)", text)
    if not target:
        return None
    if _STRAY.search(re.sub(_STRING, "", text).rstrip("\0")):
        raise ValueError(target[1])
    routines, outside, at, start = [], [], 0, 0
    while header := _HEADER.search(text, at):
        outside.append(text[at : header.start()])
        at = header.end()
        if header[3] == "{":
            depth = 1
            for brace in re.compile(r"[{}]").finditer(text, at):
                depth += 1 if brace[0] == "{" else -1
                if not depth:
                    break
            if depth:
                raise ValueError(header[2])
            routines.append(Routine(header[2], header[1] == "entry", start, text[at : brace.start()]))
            start, at = start + routines[-1].body.count(";") + 1, brace.end()
    # A routine whose header is spoilt or cut off leaves its traces among the declarations.
    if _TRACES.search(re.sub(_STRING, "", "".join([*outside, text[at:]]))):
        raise ValueError(target[1])
    files = {int(number): unescaped(path) for number, path in re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text)}
    strings = {
        label: bytes(int(byte) & 255 for byte in re.findall(r"(?<!\w)\d+", data)).decode(errors="replace").strip("\0")
        for label, data in re.findall(r"([\w$]*info_string\d+):((?:\s*\.b8[\d,\s]+)+)", text)
    }
    return Module(target[1], routines, files, strings, text, _SHARED.findall("".join([*outside, text[at:]])))


@cache
def form_of(mnemonic: str) -> Form:
    found = _CLASSES.fullmatch(mnemonic)
    work = Work[found.lastgroup] if found and found.lastgroup else Work.OTHER
    types = re.findall(r"\.(b?f|[usb])(8|16|32|64)\b", mnemonic)
    floating = any("f" in kind for kind, _ in types)
    traits = frozenset(trait for trait, pattern in _TRAITS.items() if re.match(pattern, mnemonic))
    bits = int(types[-1][1]) if types else 0
    return Form(mnemonic, work, floating, bits, uniform=mnemonic.startswith("ldu."), traits=traits)


def _accesses(mnemonic: str, operands: str) -> tuple[Access, ...]:
    opcode, *modifiers = re.sub(r"::\w+", "", mnemonic).split(".")
    if (
        opcode == "cp"
        and "global" in modifiers
        and modifiers.index("global") > ([*modifiers, "shared"].index("shared"))
    ):
        size = re.search(r"\]\s*,\s*(0x[0-9a-f]+|\d+)", operands)
        return (Access((), 0, int(size[1], 0) if size and "bulk" not in modifiers else 0, True, False),)
    if opcode == "wmma" and modifiers[0] == "load":
        return (Access((), 0, 0, True, False, space=Space.SHARED if "shared" in modifiers else Space.GLOBAL),)
    if opcode in ("tex", "tld4", "suld"):
        return (Access((), 0, 0, True, False),)
    if opcode not in ("ld", "ldu", "st"):
        return ()
    spaces = {"param": Space.ARGUMENT, "shared": Space.SHARED, "local": Space.LOCAL}
    space = next((spaces[name] for name in modifiers if name in spaces), Space.GLOBAL)
    lanes, bits = re.search(r"\.v(\d)\b", mnemonic), re.search(r"\.[a-z]+(\d+)$", mnemonic)
    width = int(lanes[1] if lanes else 1) * int(bits[1] if bits else 0) // 8
    return (Access((), 0, width, opcode != "st", opcode == "st", space=space),)


def _operand(text: str, bits: int, space: Space) -> Expression:
    if found := re.fullmatch(r"\[ ?([^+ ]+) ?(?:\+ ?(\S+) ?)?\]", text):
        base = _operand(found[1], 64, space)
        return Memory(apply(Op.ADD, base, _operand(found[2], 64, space)) if found[2] else base, bits, space)
    if re.fullmatch(r"-?(0x[0-9a-fA-F]+|[1-9]\d*|0)", text):
        return Immediate(int(text, 0), bits)
    return Register(text, bits) if re.fullmatch(r"%[a-z]+\d+", text) else Special(text, bits)


class _PtxEncoding(Encoding):
    """Its registers are virtual and are not followed, so nothing is lifted."""

    __slots__ = ()

    def operands(self) -> tuple[Expression, ...]:
        _, mnemonic, rest = _PARTS.findall(self._text)[0]
        space = next((access.space for access in _accesses(mnemonic, rest)), Space.GLOBAL)
        texts = re.findall(r"\[[^\]]*\]|[^\s,|{}()]+", rest)
        return tuple(_operand(text, form_of(mnemonic).element_bits, space) for text in texts)


def _describe(address: int, text: str) -> tuple[Instruction, str]:
    guard, mnemonic, operands = _PARTS.findall(text)[0]
    if not re.match(r"[a-z]", mnemonic):
        return Instruction(address, 1, UNDECODED, Encoding(text)), ""
    opcode, form = mnemonic.partition(".")[0], form_of(mnemonic)
    if mnemonic.startswith("wgmma.wait_group") and operands == "0":
        form = form._replace(work=Work.MATRIX_WAIT)
    if mnemonic.startswith("cp.async.bulk"):
        form = form._replace(uniform=True)
    flow = Flow.STOP if opcode == "trap" else _FLOWS.get(opcode, Flow.NEXT)
    callee = re.match(r"(?:\([^)]*\)\s*,\s*)?([\w$]+)", operands) if flow is Flow.CALL else None
    instruction = Instruction(
        address,
        1,
        form,
        _PtxEncoding(text),
        flow,
        bool(guard),
        accesses=_accesses(mnemonic, operands),
        callee=callee and callee[1],
    )
    return instruction, operands.rpartition(",")[2].strip() if flow is Flow.JUMP else ""


def _statements(body: str) -> Iterator[re.Match[str]]:
    at = 0
    while found := _STATEMENT.match(body, at):
        yield found
        at = found.end()


class _Sites:
    """Each `.loc` names its caller by the position of an earlier one."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._latest: dict[tuple[str, ...], Frames] = {}
        self._callees: dict[Frames, dict[str, int]] = {}  # The calls of one macro share its position.

    def read(self, loc: re.Match[str]) -> Frames:
        function = self._module.strings.get(loc[4], "(unnamed)") if loc[4] else ""
        here = Location(self._module.files.get(int(loc[1]), ""), int(loc[2]), int(loc[3]), function)
        if callers := self._latest.get(loc.group(5, 6, 7), ()):
            numbers = self._callees.setdefault(callers, {})
            callers = (callers[0]._replace(call=numbers.setdefault(function, len(numbers))), *callers[1:])
        frames = self._latest[loc.group(1, 2, 3)] = (here, *callers)
        return frames


def locations(module: Module) -> Debug:
    """By the number of a line of the text, in place of an address."""
    sites, lines = _Sites(module), enumerate(module.text.split("\n"), 1)
    found = {number: sites.read(loc) for number, text in lines if ".loc" in text and (loc := _LOC.search(text))}
    return Debug(tuple(found), tuple(found.values()))


def decode(module: Module, routine: Routine) -> tuple[list[Instruction], list[Frames]]:
    rows: list[tuple[Instruction, str, tuple[int, ...]]] = []
    labels: dict[tuple[int, str], int] = {}
    tables: dict[str, list[str]] = {}
    stacks: list[Frames] = []
    sites = _Sites(module)
    frames: Frames = ()
    scopes, label = [0], ""  # Inline assembly reuses its labels, each time in braces of its own.
    for found in _statements(routine.body):
        brace, location, name, statement = found.groups()
        address = routine.start + len(rows)
        if brace:
            scopes = [*scopes, found.start() + 1] if brace == "{" else scopes[:-1]
        elif location and (loc := _LOC.match(location)):
            frames = sites.read(loc)
        elif name:
            label = name
            labels[scopes[-1], name] = address
        elif statement and statement.startswith(".branchtargets"):
            tables[label] = re.findall(r"[\w$]+", statement)[1:]
        elif statement and not statement.startswith("."):
            rows.append((*_describe(address, " ".join(statement.split())), tuple(scopes)))
            stacks.append(frames)
    end = routine.start + len(rows)
    instructions = []
    for instruction, target, around in rows:
        if target:
            found_at = [
                next((labels[scope, name] for scope in reversed(around) if (scope, name) in labels), None)
                for name in tables.get(target, [target])
            ]
            if found_at == [end]:  # Running off the end returns.
                instruction = instruction._replace(flow=Flow.RETURN)
            elif None not in found_at:
                instruction = instruction._replace(targets=tuple(dict.fromkeys(at or 0 for at in found_at)))
        instructions.append(instruction)
    return instructions, stacks


def declared_shared_bytes(module: Module, routine: Routine) -> int:
    """Static shared memory declared in a kernel, or outside it and named by it."""
    total = 0
    used = set(re.findall(r"[\w$]+", routine.body))
    rows = {row[4]: row for row in (*module.shared, *_SHARED.findall(routine.body)) if row[4] in used}
    for extern, align, lanes, bits, _, lengths in rows.values():
        if not extern:
            size = int(bits) // 8 * int(lanes or 1)
            total += -total % int(align or size or 1)
            for length in re.findall(r"\d+", lengths):
                size *= int(length)
            total += size
    return total
