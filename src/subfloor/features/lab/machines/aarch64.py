"""Running AArch64 code."""

import re
import signal
import struct
from collections.abc import Iterator, Sequence

from subfloor.arch.aarch64 import AARCH64
from subfloor.features.lab.bench_loops import ENTRY, Copy, Load, Pool
from subfloor.features.lab.elements import Element, element_of, integers
from subfloor.features.lab.machines.base import WORD, Fault, Machine, Registers, SyscallAbi
from subfloor.model.bits import signed
from subfloor.model.instruction import Access, Instruction, Work

_LETTERS = {"b": 1, "h": 2, "s": 4, "d": 8}


class AArch64(Machine):
    arch = AARCH64
    general = numbered = (*(f"x{n}" for n in range(31)), "sp")
    vector = tuple(f"d{n}" for n in range(32))
    counter, stack_pointer, link, flags = "pc", "sp", "x30", "nzcv"
    flag_bits = {"N": 31, "Z": 30, "C": 29, "V": 28}  # noqa: RUF012
    syscall_abis = (SyscallAbi("svc", "aarch64", "x8", general[:6], "x0"),)
    exit_example = "`mov x8, #93`, `mov x0, #0` and `svc #0`"
    emulator = "qemu-aarch64"
    arguments = general[:8]
    preserved = (*general[19:30], *vector[8:16])
    undefined = bytes(4)
    breakpoint, breakpoint_code = b"\x00\x00\x20\xd4", 1
    traps = (b"\x01\x00\x00\xd4", breakpoint)
    traced = (*general, counter, flags)
    vector_sets = {2: 528}  # noqa: RUF012
    saved, saved_at = (*general, counter), 184

    def address_of(self, instruction: Instruction, access: Access, registers: Registers) -> int | None:
        address = super().address_of(instruction, access, registers)
        if address is None or len(access.terms) != 2 or "xtw" not in instruction.text:
            return address
        index, factor = registers[access.terms[1][0]], access.terms[1][1]
        extended = signed(index, 32) if "sxtw" in instruction.text else index & 0xFFFFFFFF
        return address + (extended - index) * factor & WORD

    def refusal(self, fault: Fault) -> str | None:
        if fault.instruction.mnemonic in ("hlt", "mrs", "msr"):
            return f"Only the kernel may run this instruction. Programs end with {self.exit_example}."
        return None

    def misalignment(self, fault: Fault, access: Access, at: int) -> str | None:
        is_stack = access.terms[:1] == ((self.stack_pointer, 1),)
        what = "the stack pointer has to be a multiple of 16" if is_stack else "this access has to be aligned"
        return f"{at:#x} is misaligned: {what}." if fault.signal == signal.SIGBUS else None

    def changed_modes(self, state: bytes) -> Iterator[str]:
        if control := struct.unpack_from("<Q", state)[0]:
            yield f"fpcr was left as {control:#x}. The caller relies on its modes."

    def vector_in(self, state: bytes, name: str) -> bytes:
        return state[16 * int(name[1:]) :][:16]

    def sets_lanes(self, instruction: Instruction) -> bool:
        return bool(re.fullmatch(r"dup|ins|ld\dr", instruction.mnemonic))

    def produced(self, instruction: Instruction) -> Element | None:
        name, work, text = instruction.mnemonic, instruction.form.work, instruction.text
        if not (arranged := re.match(r"\S+ (?:\{ ?)?(?:[vz]\d+\.\d*([bhsd])|([hsd])\d+)", text)):
            return element_of(instruction.form)
        size = _LETTERS[arranged[1] or arranged[2]]
        if self.sets_lanes(instruction) and arranged[1]:
            return integers(size)
        if name.startswith("ld") or (size == 1 and work in (Work.MOVE, Work.LOGIC, Work.SHUFFLE)):
            return None
        if work is Work.SHUFFLE and "], " not in text and ", v" in text:
            return None
        is_float = re.match(r"[su]cvtf|f(?!cvt[a-z][su]$|cm|ac)", name) or (arranged[2] and name in ("mov", "dup"))
        if is_float and size > 1:
            return Element("float", size)
        return Element("int", size) if re.match(r"sq|sm[ai]|cm|neg", name) else integers(size)

    def loop(self, base: int, target: int | None, loads: Sequence[Load], copies: Sequence[Copy], pool: Pool) -> bytes:
        # stp x19, x30, [sp, -16]!; mov x19, x0; sub sp, sp, 256
        code = [0xA9BF7BF3, 0xAA0003F3, 0xD10403FF, *[0xD503201F] * 13]

        def literal(register: int, at: int, is_vector: bool = False) -> None:
            code.append(
                (0x5C000000 if is_vector else 0x58000000) | ((at - ENTRY) // 4 - len(code)) % (1 << 19) << 5 | register
            )

        for copy in copies:
            for register, word in enumerate(copy, 9):
                literal(register, pool.add(word))
            # ldr q16, [x10], 16; str q16, [x9], 16; subs x11, x11, 16; b.gt back
            code += [0x3CC10550, 0x3C810530, 0xF100416B, 0x54FFFFAC]
        for slot, load in enumerate(load for load in loads if not load.register):
            literal(9, pool.add(load.word))
            code.append(0xF90003E9 | slot << 10)  # str x9, [sp, 8 * slot]
        if chained := [load.register for load in loads if load.is_chained]:
            literal(17, 0, chained[0][0] == "d")
            code.append(0x0E311C11 if chained[0][0] == "d" else 0x8A110011)  # and v17 or x17 with the result
        for load in loads:
            if load.register:
                number, is_vector = int(load.register[1:]), load.register[0] == "d"
                literal(number, pool.add(load.word), is_vector)
                code += [(0x0EB11C00 if is_vector else 0xAA110000) | number << 5 | number] * load.is_chained  # orr
                if load.is_chained and target is None:
                    code += [0xAA0003E0 | number << 16] * (number > 0)  # mov x0, it
                    break
        if target is not None:
            literal(16, pool.add(target))
            code.append(0xD63F0200)  # blr x16
        code.append(0xF1000673)  # subs x19, x19, 1
        code.append(0x54000001 | (16 - len(code)) % (1 << 19) << 5)  # b.ne
        code += [0x910403FF, 0xA8C17BF3, 0xD65F03C0]  # add sp, sp, 256; ldp x19, x30, [sp], 16; ret
        return struct.pack(f"<{len(code)}I", *code)
