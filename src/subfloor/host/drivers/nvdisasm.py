"""NVIDIA's disassembler."""

import zlib
from collections.abc import Sequence

from subfloor.host import cache, process
from subfloor.host.tools import bundled_cuda, identity, system_cuda
from subfloor.model.errors import Unknown

INSTALL = "pip install nvidia-cuda-nvdisasm"
_OLDER = "the nvdisasm of CUDA 12 on the PATH (conda-forge has cuda-nvdisasm=12.9)"
# It can spin for ever on a corrupt cubin, and reads a sound one in a few seconds for each megabyte.
LEAST_SECONDS, _BYTES_A_SECOND = 30, 16 << 10


def find() -> list[str]:
    """The bundled one knows the newest GPUs, and an older toolkit's knows those that it has dropped."""
    return list(dict.fromkeys(filter(None, (bundled_cuda("nvdisasm"), system_cuda("nvdisasm")))))


def disassemble(cubin: memoryview, symbol_numbers: Sequence[int]) -> str:
    """The listing of the sections that hold these symbols, or of all when there are none."""
    return _run(["-c", *(["-fun", ",".join(map(str, sorted(symbol_numbers)))] if symbol_numbers else ())], cubin)


def disassemble_words(code: bytes, gpu: str, address: int) -> str:
    """The listing of bare instructions, for a GPU such as sm_90a."""
    return _run(["-b", gpu.replace("sm_", "SM"), "-base", hex(address), "-ndf"], memoryview(code))


def _run(options: Sequence[str], cubin: memoryview) -> str:
    failure = f"nvdisasm was not found ({INSTALL})"
    for tool in find():
        name = cache.key(identity(tool), *options, cubin)
        if stored := cache.get(name):
            return zlib.decompress(stored).decode()
        seconds = min(LEAST_SECONDS + len(cubin) // _BYTES_A_SECOND, process.TIME_LIMIT)
        try:
            finished = process.run_on([tool, *options, "code.cubin"], "code.cubin", cubin, seconds)
        except process.TimedOut:
            raise Unknown(f"nvdisasm was stopped after {seconds} s; the cubin may be corrupt") from None
        if not finished.status:
            cache.put(name, zlib.compress(finished.output.encode(), 1))
            return finished.output
        said = " ".join(finished.errors.partition(":")[2].split())[:160] or f"status {finished.status}"
        failure = f"nvdisasm cannot read it ({said}); GPUs before sm_75 need {_OLDER}"
    raise Unknown(failure)
