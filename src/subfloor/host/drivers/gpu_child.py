"""Launches one kernel through its vendor's driver, as a child process in a folder that holds `call.json` and `code`.

Each buffer starts as repeats of the file `N.in`, and is saved as `N.out` after the first launch. It prints one JSON
object: `obstacle` if it could not launch, `fault` if the kernel failed, and otherwise what it saw.
"""

import ctypes
import json
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

_LIBRARIES = {
    "cuda": ("libcuda.so.1", "nvcuda.dll"),
    "hip": ("libamdhip64.so", *(f"libamdhip64.so.{n}" for n in (7, 6, 5)), "/opt/rocm/lib/libamdhip64.so"),
}
# The two drivers take the same arguments, and name these differently. The rest differ only in their prefix.
_NAMES = {
    "cuda": {
        "Malloc": "MemAlloc_v2",
        "MemcpyHtoD": "MemcpyHtoD_v2",
        "MemcpyDtoH": "MemcpyDtoH_v2",
        "ModuleLaunchKernel": "LaunchKernel",
        "DeviceSynchronize": "CtxSynchronize",
    },
    "hip": {},
}
_MAX_DYNAMIC_SHARED = 8  # CUDA's number for that attribute of a function.
_ROUNDS, _ENOUGH_MILLISECONDS = 50, 1000


class _Failed(Exception):
    pass


class _Driver:
    def __init__(self, platform: str) -> None:
        self._prefix, self._names = "cu" if platform == "cuda" else "hip", _NAMES[platform]
        for name in _LIBRARIES[platform]:
            try:
                self._library = ctypes.CDLL(name)
            except OSError:
                continue
            count = ctypes.c_int()
            self("Init", 0)
            self("DeviceGetCount" if platform == "cuda" else "GetDeviceCount", byref(count))
            if count.value:
                return
        raise _Failed

    def __call__(self, name: str, *arguments: object) -> None:
        name = self._prefix + self._names.get(name, name)
        if status := getattr(self._library, name)(*arguments):
            raise _Failed(f"{name} gave error {status}")

    def made(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self(name, byref(handle), *arguments)
        return handle


class _Kernel:
    def __init__(self, driver: _Driver, call: dict[str, Any]) -> None:
        self._driver, self._call = driver, call
        if call["platform"] == "cuda":
            driver("CtxSetCurrent", driver.made("DevicePrimaryCtxRetain", 0))
        self._code = Path("code").read_bytes()
        module = driver.made("ModuleLoadData", self._code)
        self._function = driver.made("ModuleGetFunction", module, call["symbol"].encode())
        if call["platform"] == "cuda" and call["dynamic_shared"]:
            driver("FuncSetAttribute", self._function, _MAX_DYNAMIC_SHARED, call["dynamic_shared"])
        self.starts: dict[int, bytes] = {}
        self._values = [c_uint64(argument["bits"]) for argument in call["arguments"]]
        for number, argument in enumerate(call["arguments"]):
            if size := argument["bytes"]:
                pattern = Path(f"{number}.in").read_bytes()
                self.starts[number] = (pattern * (size // len(pattern) + 1))[:size]
                driver("Malloc", byref(self._values[number]), c_size_t(size))

    def launch(self) -> float:
        """On fresh buffers. The result is in milliseconds."""
        driver, call, milliseconds = self._driver, self._call, c_float()
        for number, start in self.starts.items():
            driver("MemcpyHtoD", self._values[number], start, c_size_t(len(start)))
        arguments = (c_void_p * len(self._values))(*map(ctypes.addressof, self._values))
        flags = [0] * (call["platform"] == "cuda")
        before, after = driver.made("EventCreate", *flags), driver.made("EventCreate", *flags)
        shape = *call["grid"], *call["block"], call["dynamic_shared"]
        driver("EventRecord", before, None)
        driver("ModuleLaunchKernel", self._function, *shape, None, arguments, None)
        driver("EventRecord", after, None)
        driver("DeviceSynchronize")
        driver("EventElapsedTime", byref(milliseconds), before, after)
        return milliseconds.value

    def buffers(self) -> dict[int, bytes]:
        found = {}
        for number, start in self.starts.items():
            buffer = ctypes.create_string_buffer(len(start))
            self._driver("MemcpyDtoH", buffer, self._values[number], c_size_t(len(start)))
            found[number] = buffer.raw
        return found


def _observed(kernel: _Kernel, is_timed: bool) -> dict[str, object]:
    times = [kernel.launch()]
    first = kernel.buffers()
    times.append(kernel.launch())
    is_steady = kernel.buffers() == first
    while is_timed and len(times) < _ROUNDS and sum(times) < _ENOUGH_MILLISECONDS:
        times.append(kernel.launch())
    for number, content in first.items():
        Path(f"{number}.out").write_bytes(content)
    return {"milliseconds": min(times), "is_steady": is_steady, "writes": first != kernel.starts}


def _report(call: dict[str, Any]) -> dict[str, object]:
    try:
        driver = _Driver(call["platform"])
    except _Failed:
        return {"obstacle": "there is no GPU for it here"}
    try:
        kernel = _Kernel(driver, call)
    except _Failed as failure:
        return {"obstacle": f"the GPU here does not take it ({failure})"}
    try:
        return _observed(kernel, call["is_timed"])
    except _Failed as failure:
        return {"fault": str(failure)}


if __name__ == "__main__":
    print("\n" + json.dumps(_report(json.loads(Path("call.json").read_text()))))  # The kernel may have printed too.
