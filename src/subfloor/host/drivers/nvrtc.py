"""A command line for NVIDIA's compiler library, run as a child process: nvrtc.py LIBRARY SOURCE OUTPUT FLAG..."""

import os
import sys


def main(library: str, source: str, output: str, *flags: str) -> int:
    import ctypes
    import glob

    # The compiler opens its built-in headers by bare name, so they have to be loaded first.
    for builtins in glob.glob(os.path.join(glob.escape(os.path.dirname(library)), "libnvrtc-builtins.so*")):
        ctypes.CDLL(builtins)
    nvrtc = ctypes.CDLL(library)
    program = ctypes.c_void_p()
    with open(source, "rb") as file:
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), file.read(), os.fsencode(source), 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags)))

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value

    sys.stderr.buffer.write(fetch("ProgramLog"))
    if status:
        return 1
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    sys.stderr.buffer.write(f"NVRTC {major.value}.{minor.value}\n".encode())
    with open(output, "wb") as result:
        result.write(fetch("PTX"))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
