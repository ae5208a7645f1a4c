"""AMD's GPU machine code, from the text that LLVM's disassembler prints.

One instruction does not show which memory a pointer leads to, or whom a call reaches: a later analysis adds that.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

from subfloor.arch.amdgpu.forms import access_bytes, form_of, plain
from subfloor.arch.amdgpu.lifter import AmdEncoding, condition
from subfloor.arch.amdgpu.memory import transfers
from subfloor.arch.amdgpu.operands import integer, registers, split
from subfloor.arch.words import BITS
from subfloor.host.drivers import amd_disassembler
from subfloor.model.gpu import Threads, lane_of
from subfloor.model.instruction import UNDECODED, Access, Convention, Encoding, Flow, Form, Instruction, Trait, Work
from subfloor.model.semantics import Label, Register, Space, Statement, truncated
from subfloor.model.target import Target

_ARGUMENTS = tuple(f"v{n}" for n in range(32))
CONVENTION = Convention(
    stack_pointer="s32",
    frame_pointer="s33",
    link_register="s30",
    arguments=_ARGUMENTS,
    # Callers keep values in whichever registers the callee is seen to leave alone, so only results are sure to change.
    clobbered=(*_ARGUMENTS, "s30", "s31"),
    stack_space=Space.LOCAL,
)
FILLERS = (b"\0\0\x80\xbf", b"\0\0\x9f\xbf", b"\0\0\0\0")  # s_nop 0, s_code_end, and what linkers leave.

_MEMORY = re.compile(
    r"(s|s_buffer|s_scratch|global|flat|scratch|t?buffer|image|tensor|cluster)_(load|store|sample|gather)"
)
_NO_RESULT = re.compile(
    r"\w+_store.*|ds_(write|store|gws|nop).*|s_(cmp|bitcmp|setreg|set_|sendmsg$|prefetch|dcache|clause|delay|nop).*"
    r"|ds_(add|sub|rsub|inc|dec|min|max|and|or|xor|mskor|cmpst|pk_add)(?!.*_rtn).*|\w+_load.*_lds.*|exp(ort)?"
)
_TWO_RESULTS = re.compile(r"v_(\w+_co_.*|(addc|subb|subbrev)_u32|div_scale_.*|mad_[iu]64_[iu]32|\w*swap_b\d+)")
_READS_RESULT = re.compile(
    r"[sv]_(pk_|dual_)?(f?mac_|dot\dc_|dot2acc|smfmac|swmmac|addk|mulk|cmov|bitset).*|.*swap_b\d+|.*load.*d16.*"
)
_LEAVES_SCC = re.compile(r"s_(c?mov|cselect|mul|sext|pack|get|set|load|buffer|nop|delay|clause|brev|bfm|ff|cvt).*")
_READS_SCC = re.compile(r"s_(cselect|cmov|addc|subb|\w+_co_ci|cbranch_scc).*")
_VOLATILE = re.compile(r"\b(glc|sc1|SCOPE_SYS)\b")
_FIRST_MATRIX_OPCODE = 0x2C
_ALIGNMENT = re.compile(r"(?:4 s_nop 0\n){4,}")
_ACROSS_LANES = re.compile(r"mbcnt|addtid|permlane|writelane|_dpp|interp|_tr\d*_|movrel")
_REJOINS = re.compile(r"s_(x?or|mov)_b\d+ exec|s_(x?or|andn2|and_not1)_saveexec")

THREADS = Threads(
    "wave",
    is_private=lambda name: name[0] in "va" and name[1:].isdecimal(),
    differs=lambda instruction: bool(_ACROSS_LANES.search(instruction.mnemonic)),
    rejoins=lambda instruction: bool(_REJOINS.match(instruction.text)),
    is_predicate=lambda name: name == "scc",
    condition=lambda instruction: condition(instruction.mnemonic),
    transfers=transfers,
    mask="exec_lo",
    carry="scc",
    has_scalar_loads=True,
)


def _result_count(name: str, form: Form, operands: list[str], rest: str) -> int:
    if name.startswith(("s_swap", "s_call")):
        return 1
    if form.work is Work.CONTROL or _NO_RESULT.fullmatch(name) or " lds" in rest:
        return 0
    if "_atomic" in name:
        return int(bool(re.search(r"\b(glc|sc0)\b|_RETURN", rest)))
    if name.startswith("v_cmpx"):
        return len(operands) - 2
    return 2 if _TWO_RESULTS.fullmatch(name) else 1


def _accesses(name: str, operands: list[str], rest: str, results: int) -> tuple[Access, ...]:
    """The terms are the first register of each part of the address; a buffer's descriptor is one of them."""
    if name.startswith(("ds_read", "ds_load", "ds_write", "ds_store")):
        terms = tuple((register, 1) for register in registers(operands[results])[:1])
        return (Access(terms, 0, access_bytes(name), bool(results), not results, space=Space.SHARED),)
    found = _MEMORY.match(name)
    if not found:
        return ()
    kind, stores = found[1], found[2] == "store"
    data = (1 if kind in ("global", "flat", "scratch") else 0) if stores else 0 if results else None
    if " lds" in rest and kind == "buffer" and len(operands) == 4:  # Older GPUs name a register that is not used.
        data = 0
    places = [operand for position, operand in enumerate(operands) if position != data]
    terms = tuple((names[0], 1) for names in map(registers, places) if names)
    stated = re.search(r"\boffset:(\S+)", rest)
    offset = sum(integer(text) or 0 for text in (*places, stated[1] if stated else ""))
    size = access_bytes(name) or (4 * len(registers(operands[data])) if data is not None else 0)
    return (Access(terms, offset, size, not stores, stores, space=Space.LOCAL if "scratch" in kind else Space.GLOBAL),)


def _flow(name: str, operands: list[str]) -> Flow:
    if name.startswith(("s_branch", "s_cbranch", "s_setpc", "s_set_pc", "s_add_pc")):
        return Flow.JUMP
    if name.startswith(("s_swappc", "s_swap_pc", "s_call")):
        return Flow.CALL
    if name == "s_trap" and operands == ["2"]:  # The other traps come back.
        return Flow.STOP
    return Flow.RETURN if name.startswith(("s_endpgm", "s_rfe")) else Flow.NEXT


def _operation(text: str, form: Form, encoding: Encoding) -> Instruction:
    mnemonic, _, rest = text.partition(" ")
    name = plain(mnemonic).replace("v_dual_", "v_")
    operands = split(rest)
    results = _result_count(name, form, operands, rest)
    writes = registers(" ".join(operands[:results]))
    reads = registers(" ".join(operands[results:]))
    is_partial = "_dpp" in mnemonic or "PRESERVE" in rest or (results and rest and operands[0].endswith((".l", ".h")))
    if is_partial or _READS_RESULT.fullmatch(name) or (results and re.match(r"(buffer|image)_atomic", name)):
        reads += writes
    if name == "v_readlane_b32" and operands[2].isdecimal():
        reads.append(lane_of(operands[1], operands[2]))
    if name == "v_writelane_b32" and operands[2].isdecimal():
        writes.append(lane_of(operands[0], operands[2]))
    if form.uniform and form.work is not Work.CONTROL and name.startswith("s_") and not _LEAVES_SCC.fullmatch(name):
        writes += ["scc"] * (not form.floating or form.work is Work.COMPARE)
    reads += ["scc"] * bool(_READS_SCC.fullmatch(name)) + ["vcc_lo"] * name.startswith(("s_cbranch_vcc", "v_div_fmas"))
    reads += ["vcc_lo"] * mnemonic.startswith("v_dual_cndmask")
    if "saveexec" in name or name.startswith(("s_cbranch_exec", "v_cmpx")):
        reads.append("exec_lo")
        writes += ["exec_lo"] * (form.work is not Work.CONTROL)
    accesses = _accesses(name, operands, rest, results)
    if accesses and _VOLATILE.search(rest):
        form = form.having(Trait.VOLATILE)
    return Instruction(
        0,
        0,
        form.having(Trait.INDEXED) if "idxen" in rest else form,
        encoding,
        _flow(name, operands),
        name.startswith("s_cbranch"),
        reads=tuple(dict.fromkeys(reads)),
        writes=tuple(writes),
        accesses=accesses,
    )


@lru_cache(maxsize=1 << 17)
def _form(row: str) -> Form:
    mnemonic = row.split(" ", 2)[1]
    if mnemonic == "align":
        return form_of("s_nop")._replace(work=Work.PADDING)
    # LLVM prints what it can of an instruction with an impossible operand, and says so in a comment.
    if not mnemonic[:1].isalpha() or "/*" in row or mnemonic == "v_illegal":
        return UNDECODED
    form = form_of(mnemonic, row.partition(" :: ")[2].partition(" ")[0])
    return form.having(Trait.FILLS_SHARED) if " lds" in row and "_load" in mnemonic else form


@lru_cache(maxsize=1 << 16)
def _describe(row: str) -> Instruction:
    size, _, text = row.partition(" ")
    form = _form(row)
    if form.work in (Work.UNDECODED, Work.PADDING):
        return Instruction(0, int(size), form, Encoding(text.replace("align", "s_nop 0")))
    encoding = AmdEncoding(text)
    first, *others = (_operation(half, form, encoding) for half in text.split(" :: "))
    for second in others:
        reads = tuple(dict.fromkeys(first.reads + second.reads))
        first = first._replace(reads=reads, writes=first.writes + second.writes)
    return first._replace(size=int(size))


def _rows(listing: str) -> list[str]:
    """A lone s_nop waits out a hazard, and is real work. A run of the shortest ones aligns what follows."""
    return _ALIGNMENT.sub(lambda run: run[0].replace("s_nop 0", "align"), listing).splitlines()


def census(listing: str) -> Mapping[Form, int]:
    return Counter(map(_form, _rows(listing)))


def decode(listing: str, address: int) -> list[Instruction]:
    code: list[Instruction] = []
    for row in _rows(listing):
        instruction = _describe(row).at(address)
        address += instruction.size
        if instruction.flow in (Flow.JUMP, Flow.CALL):
            instruction = _with_target(instruction, code)
        elif row.startswith(("4 s_getpc", "4 s_get_pc")):
            here = truncated(Label(address), BITS)
            statements = tuple(Statement(Register(name, BITS), here) for name in instruction.writes[:1])
            instruction = instruction._replace(encoding=AmdEncoding(instruction.text, statements))
        code.append(instruction)
    return code


def _with_target(jump: Instruction, before: list[Instruction]) -> Instruction:
    head, _, last = jump.text.rpartition(" ")
    if (distance := integer(last)) is not None:
        is_bytes = jump.mnemonic.startswith("s_add_pc")
        target = jump.end + (distance if is_bytes else 4 * ((distance + 0x8000) % 0x10000 - 0x8000))
        return jump._replace(targets=(target,), encoding=AmdEncoding(f"{head} {target % (1 << 48):#x}"))
    if jump.flow is Flow.CALL or not jump.reads or jump.mnemonic.startswith("s_add_pc"):
        return jump
    # A branch too long for 16 bits adds to the program counter in the few instructions before it.
    register, offset = jump.reads[0], 0
    for instruction in reversed(before[-8:]):
        if instruction.flow is not Flow.NEXT:
            break
        if register in instruction.writes:
            result = instruction.linear.get(register)
            if result and instruction.mnemonic.startswith(("s_getpc", "s_get_pc")):
                return jump._replace(targets=(result.constant + offset,))
            if not result or result.terms != ((register, 1),) or result.mask is not None:
                break
            offset += result.constant
    return jump._replace(flow=Flow.RETURN) if register == CONVENTION.link_register else jump


def may_leave(form: Form) -> bool:
    """Whether it may be a call, or a jump out of its function."""
    return form.mnemonic.startswith(("s_swap", "s_call", "s_setpc", "s_set_pc"))


def may_have_matrix_instruction(code: bytes) -> bool:
    """They are the high opcodes of the packed encoding. Most kernels have no such word at all."""
    tops = (top.start() for top in re.finditer(b"[\xcc\xd3]", code[3::4]))
    return any(code[4 * word + 2] & 0x7F >= _FIRST_MATRIX_OPCODE for word in tops)


def kernel_pointers(launch_pointers: Iterable[int], has_descriptor: bool) -> dict[str, Space]:
    """The registers that point elsewhere than at global data when a kernel starts."""
    given = {f"s{number + half}": Space.ARGUMENT for number in launch_pointers for half in (0, 1)}
    given |= {"src_shared_base": Space.SHARED, "src_private_base": Space.LOCAL}
    return given | ({"s0": Space.LOCAL} if has_descriptor else {})


def function_pointers(target: Target) -> dict[str, Space]:
    return kernel_pointers((4, 6, 8), not target.name.startswith(("gfx94", "gfx95", "gfx9-4", "gfx11", "gfx12")))


def as_sampled(text: str) -> str:
    found = re.match(r"s_(c?branch|call)\S*", text)
    return found[0] if found else re.sub(r"[ ;]", "", text)


def usual_wave(target: Target) -> int:
    return 32 if re.match(r"gfx1\d", target.name) else 64


class AmdDecoder:
    """For bare code. A code object is read by `loading.amd_unit`, which disassembles many functions in one go."""

    conventions: Mapping[str, Convention] = {"sysv": CONVENTION}
    padding = re.compile(b"(?:%s)*" % b"|".join(FILLERS))

    def __init__(self, target: Target) -> None:
        self._target = target

    def _listing(self, code: bytes) -> str:
        return amd_disassembler.disassemble(self._target.name.partition(":")[0], usual_wave(self._target), [code])[0]

    def decode(self, code: bytes, address: int, syntax: str = "intel") -> list[Instruction]:
        return decode(self._listing(code), address)

    def census(self, code: bytes) -> Mapping[Form, int]:
        return census(self._listing(code))

    def find(self, code: bytes, address: int, wanted: Callable[[Form], bool], limit: int) -> list[Instruction]:
        return [instruction for instruction in self.decode(code, address) if wanted(instruction.form)][:limit]

    def transfers(self, code: bytes, address: int) -> Iterator[Instruction]:
        return (instruction for instruction in self.decode(code, address) if instruction.flow is not Flow.NEXT)

    def mnemonics(self) -> frozenset[str] | None:
        return None


decoder = AmdDecoder
