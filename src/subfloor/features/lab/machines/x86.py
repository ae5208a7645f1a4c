"""Running x86-64 code."""

import re
import signal
import struct
from collections.abc import Iterator, Sequence

from subfloor.arch.x86 import X86
from subfloor.features.lab.bench_loops import Copy, Load, Pool
from subfloor.features.lab.elements import Element, element_of, integers
from subfloor.features.lab.machines.base import Fault, Machine, Registers, SyscallAbi
from subfloor.host.cpu import cpuid
from subfloor.model.bits import signed
from subfloor.model.instruction import Access, Instruction
from subfloor.model.semantics import Register

_EXTRA = tuple(f"r{n}" for n in range(8, 16))
_NARROW_ADDRESS = re.compile(r"[\[(][^\])]*\b(e[a-d]x|e[sd]i|e[sb]p|r\d+d)\b")
_PRIVILEGED = re.compile(r"hlt|cli|sti|in|out|(in|out)s[bwd]|[rw][dr]msr|l[gil]dt|ltr|invd|wbinvd|invlpg|swapgs")
_ALIGNED = re.compile(r"v?mov(ap.|dqa\d*|nt.*)|(?!v|movu|movdqu|lddqu|pcmp.str).*")
_UPPER_HALVES = {1: ("ah", "cbw"), 2: ("dx", "cwd"), 4: ("edx", "cdq"), 8: ("rdx", "cqo")}
_PAGE_FAULT_CODE, _WROTE, _FETCHED = 192, 2, 16
_XMM_AT, _YMM, _MASKS, _ZMM_UPPER, _ZMM_EXTRA = 160, 2, 5, 6, 7  # An offset, then numbers of XSAVE's components.
_WIDTHS = {"x": 16, "y": 32, "z": 64}
_BY_ELEMENT = re.compile(r"v?(pbroadcast.|broadcasts.|pinsr.|insertps|movs[sdh]|movddup|pmov.x..)")
_LETTERS = {"b": 1, "w": 2, "d": 4, "q": 8}
# Instructions whose results are not of the kind that they take.
_RESULTS = {
    r"cvt.*2[ps]s|cvtph2psx": Element("float", 4),
    r"cvt.*2[ps]d": Element("float", 8),
    r"cvt.*2[ps]hx?": Element("float", 2),
    r"cvt.*2u?dq|pmaddwd|pdp.*|cmp.*[ps]s": Element("int", 4),
    r"cvt.*2u?qq|pmulu?dq|psadbw|pclmul.*|cmp.*[ps]d": Element("int", 8),
    r"pmaddubsw": Element("int", 2),
    r"p(add|sub|min|max)sb|pcmp(eq|gt)b|psignb|packsswb": Element("int", 1),
    r"p((add|sub)us|minu|maxu|avg|mulhu)w|packusdw": Element("uint", 2),
    r"p(min|max)ud": Element("uint", 4),
}


class X64(Machine):
    arch = X86
    general = ("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", *_EXTRA)
    numbered = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *_EXTRA)
    vector = tuple(f"xmm{n}" for n in range(16))
    counter, stack_pointer, flags = "rip", "rsp", "rflags"
    flag_bits = {"CF": 0, "PF": 2, "AF": 4, "ZF": 6, "SF": 7, "DF": 10, "OF": 11}  # noqa: RUF012
    syscall_abis = (
        SyscallAbi("syscall", "x86-64", "rax", ("rdi", "rsi", "rdx", "r10", "r8", "r9"), "rax"),
        SyscallAbi("int 0x80", "i386", "rax", ("rbx", "rcx", "rdx", "rsi", "rdi", "rbp"), "rax", 32),
        SyscallAbi("int $0x80", "i386", "rax", ("rbx", "rcx", "rdx", "rsi", "rdi", "rbp"), "rax", 32),
    )
    exit_example = "`mov eax, 60`, `xor edi, edi` and `syscall`"
    arguments = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
    preserved = ("rbx", "rbp", "r12", "r13", "r14", "r15")
    extended_bytes = 4  # clang relies on it.
    has_signed_char = True
    undefined = b"\x0f\x0b"
    breakpoint, breakpoint_code, past_breakpoint = b"\xcc", 0x80, 1
    traps = (b"\x0f\x05", b"\xcd\x80", breakpoint)
    traced = (
        "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi", "rdi",
        "orig_rax", "rip", "cs", "rflags", "rsp", "ss", "fs", "gs", "ds", "es", "fs_selector", "gs_selector",
    )  # fmt: skip
    vector_sets = {0x202: 1 << 14, 2: 512}  # noqa: RUF012
    saved, saved_at = (*_EXTRA, "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp", "rip"), 40

    def address_of(self, instruction: Instruction, access: Access, registers: Registers) -> int | None:
        address = super().address_of(instruction, access, registers)
        return address & 0xFFFFFFFF if address and _NARROW_ADDRESS.search(instruction.text) else address

    def filled(self, instruction: Instruction, registers: Registers, most: int) -> range | None:
        if not (instruction.accesses and instruction.text.startswith("rep")):
            return None
        reach, first = min(8 * registers["rcx"], most), registers["rdi"]
        is_backward = registers[self.flags] >> self.flag_bits["DF"] & 1
        return range(max(first - reach, first & ~0xFFF), first + 8) if is_backward else range(first, first + reach)

    def page_fault(self, context: bytes) -> tuple[str, bool]:
        code = context[_PAGE_FAULT_CODE]
        return "wrote" if code & _WROTE else "read", bool(code & _FETCHED)

    def refusal(self, fault: Fault) -> str | None:
        if _PRIVILEGED.fullmatch(fault.instruction.mnemonic) or re.search(r"\b[cd]r\d\b", fault.instruction.text):
            return f"Only the kernel may run this instruction. Programs end with {self.exit_example}."
        if fault.instruction.mnemonic == "int":
            return "This interrupt is for DOS, the BIOS or 32-bit programs. 64-bit Linux is called with `syscall`."
        is_division = fault.signal == signal.SIGFPE and fault.instruction.mnemonic in ("div", "idiv")
        return _division(fault) if is_division else None

    def misalignment(self, fault: Fault, access: Access, at: int) -> str | None:
        if _ALIGNED.fullmatch(fault.instruction.mnemonic) and access.size >= 16 and at % access.size and not at >> 47:
            return (
                f"It needs an address that is a multiple of {access.size}, and {at:#x} is {at % access.size} past one."
            )
        return None

    def changed_modes(self, state: bytes) -> Iterator[str]:
        control, _, tags, mxcsr = struct.unpack_from("<HHB19xI", state)
        if state[513] & 4:
            yield "The direction flag was left set. The caller relies on its being clear."
        if mxcsr & ~0x3F != 0x1F80:
            yield f"The control bits of MXCSR went from 0x1f80 to {mxcsr & ~0x3F:#x}. The caller relies on them."
        if control != 0x37F:
            yield f"The x87 control word went from 0x37f to {control:#x}. The caller relies on it."
        if tags:
            yield "The x87 stack was not left empty. MMX code fills it too, until emms."

    def vector_in(self, state: bytes, name: str) -> bytes:
        def part(component: int, size: int, position: int) -> bytes:
            present, offset = cpuid(0xD, component)[:2] if len(state) > 512 else (0, 0)
            return state[offset + size * position : offset + size * (position + 1)] if present else b""

        number = int(name.lstrip("zmk"))
        if name.startswith("k"):
            return part(_MASKS, 8, number)
        if number >= 16:
            return part(_ZMM_EXTRA, 64, number - 16)
        return state[_XMM_AT + 16 * number :][:16] + part(_YMM, 16, number) + part(_ZMM_UPPER, 32, number)

    def vector_size(self, name: str, instruction: Instruction, syntax: str) -> int:
        letters = re.findall(rf"([xyz])mm{name[3:]}\b", instruction.text) or ["x"]
        return _WIDTHS[letters[-1 if syntax == "att" else 0]]

    def vector_name(self, name: str, size: int) -> str:
        return next(letter for letter, width in _WIDTHS.items() if width >= size) + name[1:]

    def sets_lanes(self, instruction: Instruction) -> bool:
        return bool(_BY_ELEMENT.fullmatch(instruction.mnemonic))

    def produced(self, instruction: Instruction) -> Element | None:
        name = instruction.mnemonic.removeprefix("v")
        for pattern, element in _RESULTS.items():
            if re.fullmatch(pattern, name):
                return element
        if resized := re.fullmatch(r"(?:(?:pmov|pack).*[bwdq]|pbroadcast|pinsr)([bwdq])", name):
            return integers(_LETTERS[resized[1]])
        if floats := re.fullmatch(r"(?!p(?!erm)).*[ps]([sdh])", name):
            return Element("float", {"h": 2, "s": 4, "d": 8}[floats[1]])
        return None if "128" in name else element_of(instruction.form)

    def loop(self, base: int, target: int | None, loads: Sequence[Load], copies: Sequence[Copy], pool: Pool) -> bytes:
        body = bytearray()

        def absolute(register: int, at: int) -> bytes:
            return struct.pack("<BBI", (register & 7) << 3 | 4, 0x25, base + at)

        def move(register: int, word: bytes | int) -> bytes:
            return bytes([0x48 | register >> 3 << 2, 0x8B]) + absolute(register, pool.add(word))

        for copy in copies:
            body += move(7, copy.to) + move(6, copy.origin) + move(1, copy.size) + b"\xf3\xa4"  # rep movsb
        for slot, load in enumerate(load for load in loads if not load.register):
            body += move(11, load.word) + b"\x4c\x89\x9c\x24" + struct.pack("<I", 8 * slot)  # mov [rsp + 8 * slot], r11
        general = [(self.numbered.index(load.register), load) for load in loads if load.register in self.numbered]
        vector = [(self.vector.index(load.register), load) for load in loads if load.register in self.vector]
        if any(load.is_chained for _, load in general):
            body += b"\x48\x23" + absolute(0, 0)  # and rax, [zero]
        for number, load in general:
            body += move(number, load.word)
            body += bytes([0x48 | number >> 3, 0x09, 0xC0 | number & 7]) * load.is_chained  # or it, rax
            if load.is_chained and target is None:
                body += bytes([0x48 | number >> 3 << 2, 0x89, 0xC0 | (number & 7) << 3])  # mov rax, it
                break
        if any(load.is_chained for _, load in vector):
            body += b"\x0f\x54" + absolute(0, 0)  # andps xmm0, [zero]
        for number, load in reversed(vector):
            opcode = b"\x0f\x56" if load.is_chained and not number else b"\x0f\x28"  # orps or movaps
            body += opcode + absolute(number, pool.add(load.word))
            body += bytes([0x0F, 0x56, 0xC0 | number << 3]) * (load.is_chained and number > 0)  # orps it, xmm0
        if target is not None:
            body += b"\xb8\x08\0\0\0" * bool(vector) + b"\xff" + absolute(2, pool.add(target))  # mov eax, 8; call
        body += b"\x48\xff\xcb\x0f\x85" + struct.pack("<i", -len(body) - 9)  # dec rbx; jnz
        start = b"\x53\x48\x89\xfb\x48\x81\xec\0\1\0\0\xeb\x33"  # push rbx; mov rbx, rdi; sub rsp, 256; jmp to 64
        return start.ljust(64, b"\xcc") + body + b"\x48\x81\xc4\0\1\0\0\x5b\xc3"  # add rsp, 256; pop rbx; ret


def _divisor(fault: Fault) -> tuple[int | None, int]:
    """Its value, if that can be read, and its size."""
    operand = fault.instruction.operands[-1]
    size = operand.bits // 8
    if isinstance(operand, Register):
        return fault.registers[operand.name] >> operand.offset & (1 << operand.bits) - 1, size
    data = b"".join(fault.read(at, size) for _, at in fault.reached[:1])
    return int.from_bytes(data, "little") if data else None, size


def _division(fault: Fault) -> str:
    name = fault.instruction.mnemonic
    divisor, size = _divisor(fault)
    upper, extension = _UPPER_HALVES[size]
    held = "not zero" if name == "div" else f"not the sign of the lower half, as {extension} makes it"
    if divisor is None:
        return f"It divides by zero, or the quotient does not fit, since {upper} is the upper half of the dividend."
    if not divisor:
        return "It divides by zero."
    lower = signed(fault.registers["rax"], 8 * size)
    if name == "idiv" and signed(divisor, 8 * size) == -1 and lower == -(1 << 8 * size - 1):
        return "The quotient does not fit: the most negative number is divided by -1."
    return f"The quotient does not fit, since {upper} is the upper half of the dividend, and is {held}."
