"""LLVM's AMDGPU disassembler, called in its shared library.

This file is run as a program: LLVM aborts on a processor that it does not know, and may crash on what is no code.
It prints each instruction's size and text, and an empty line after each piece of code.
"""

import ctypes
import sys


def spellings(window: bytes) -> list[bytes]:
    """Newer compilers put the constant 0 in an instruction's unused operands, where older LLVM expects zero bits."""
    found = [window]
    if len(window) >= 8 and window[3] >> 2 in (0b110101, 0b110011):  # VOP3 and VOP3P, from RDNA on.
        operands = int.from_bytes(window[4:8], "little")
        for shift in (18, 9, 0):
            if operands >> shift & 0x1FF != 0x80:
                break
            operands ^= 0x80 << shift
            found.append(window[:4] + operands.to_bytes(4, "little") + window[8:])
    return found


def main(library: str, processor: str, features: str, path: str, *sizes: str) -> None:
    llvm = ctypes.CDLL(library, mode=1)
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    llvm.LLVMCreateDisasmCPUFeatures.restype = ctypes.c_void_p
    names = (b"amdgcn-amd-amdhsa", processor.encode(), features.encode())
    context = llvm.LLVMCreateDisasmCPUFeatures(*names, None, 0, None, None)
    step = llvm.LLVMDisasmInstruction
    size_type = step.restype = ctypes.c_size_t
    step.argtypes = [ctypes.c_void_p, ctypes.c_char_p, size_type, size_type, ctypes.c_char_p, size_type]
    text = ctypes.create_string_buffer(512)
    # Most instructions occur many times, and none is the start of a longer one.
    known: dict[bytes, tuple[int, bytes]] = {}
    with open(path, "rb") as file:
        for length in sizes:
            code, at, lines = file.read(int(length)), 0, []
            while at < len(code):
                row = known.get(code[at : at + 4]) or known.get(code[at : at + 8]) or known.get(code[at : at + 12])
                if row is None:
                    window = code[at : at + 24]
                    size = step(context, window, len(window), 0, text, len(text))
                    for other in spellings(window)[1:] if not size and processor.startswith("gfx1") else ():
                        size = size or step(context, other, len(other), 0, text, len(text))
                    if size:
                        row = known[window[:size]] = size, b"%d %s\n" % (size, b" ".join(text.value.split()))
                    else:
                        row = len(window[:4]), b"%d (bad)\n" % len(window[:4])
                at += row[0]
                lines.append(row[1])
            sys.stdout.buffer.write(b"".join(lines) + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
