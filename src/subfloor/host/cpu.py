"""Asking the CPU what it is."""

import ctypes
import mmap
from functools import cache

from subfloor.host.files import decode_text

# push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid; store eax, ebx, ecx and edx at r8; pop rbx; ret
_CPUID = bytes.fromhex("53 4989d0 89f8 89f1 0fa2 418900 41895804 41894808 4189500c 5b c3")


@cache
def cpuid(leaf: int, subleaf: int = 0) -> tuple[int, ...]:
    """eax, ebx, ecx and edx. For x86-64 hosts only."""
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(_CPUID)
    result = (ctypes.c_uint32 * 4)()
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)
    prototype(ctypes.addressof(ctypes.c_char.from_buffer(page)))(leaf, subleaf, result)
    return tuple(result)


@cache
def description() -> dict[str, str]:
    """The first CPU's fields in /proc/cpuinfo, such as "model name", and "flags" or "Features". Empty without one."""
    try:
        with open("/proc/cpuinfo", "rb") as file:
            first = decode_text(file.read(1 << 15)).partition("\n\n")[0]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in first.splitlines())}
