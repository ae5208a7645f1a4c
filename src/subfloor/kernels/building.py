"""Compiling the kernels' extension. The install hook runs this too, so it needs the standard library alone."""

import hashlib
import os
import sys

from subfloor.host.system import machine
from subfloor.model.errors import SubfloorError

FOLDER = os.path.dirname(os.path.abspath(__file__))
SOURCES = os.path.join(FOLDER, "c")
# Free-threaded Python has no stable ABI.
IS_STABLE_ABI = "t" not in getattr(sys, "abiflags", "")
# No -march: each tier names its own features. No contraction: a quantized value must be the same on every tier.
FLAGS = ("-O2", "-std=gnu11", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno")


def _sources() -> list[str]:
    names = (name for name in os.listdir(SOURCES) if name.endswith((".c", ".h")) and not name.startswith("."))
    return [os.path.join(SOURCES, name) for name in sorted(names)]


def file_name() -> str:
    """It holds a digest of all that the build is made from, so a stale build is never found."""
    abi = "abi3" if IS_STABLE_ABI else sys.version
    digest = hashlib.sha256(f"{sys.platform} {machine()} {abi}".encode())
    for path in (*_sources(), os.path.join(FOLDER, "building.py")):
        with open(path, "rb") as file:
            digest.update(hashlib.sha256(file.read()).digest())
    return f"_native_{digest.hexdigest()[:16]}.so"


def _compilers() -> list[list[str]]:
    import shlex

    from subfloor.host.tools import bundled, on_path

    named = [shlex.split(os.environ.get("CC", "")), ["gcc"], ["clang"], ["cc"]]
    found = [[path, *words[1:]] for words in named if words and (path := on_path(words[0]))]
    if zig := bundled("ziglang/zig"):
        # Left to itself, `zig cc` builds everything for this very CPU.
        found.append([zig, "cc", "-mcpu=baseline", "-g0"])
    return found


def build() -> bytes:
    """The extension, from the first compiler that can make it."""
    import sysconfig

    from subfloor.host import process
    from subfloor.host.files import scratch_folder
    from subfloor.host.tools import install_extra

    compilers, headers = _compilers(), sysconfig.get_path("include")
    if not compilers:
        raise SubfloorError(
            f"subfloor.kernels needs a C compiler once, and none was found. Install gcc, or {install_extra('clang')}."
        )
    if not os.path.exists(os.path.join(headers, "Python.h")):
        raise SubfloorError(f"subfloor.kernels needs Python.h, which is not in {headers}. Install python3-dev.")
    flags = [*FLAGS, "-shared", "-pthread", f"-I{headers}", *["-DPy_LIMITED_API=0x030b0000"] * IS_STABLE_ABI]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-Wl,-z,noexecstack"]
    sources = [path for path in _sources() if path.endswith(".c")]
    complaints = []
    with scratch_folder() as folder:
        output = os.path.join(folder, "_native.so")
        for compiler in compilers:
            command = [*compiler, *flags, *sources, "-lm", "-o", output]
            try:
                finished = process.run(command, folder=folder, variables={"ZIG_LOCAL_CACHE_DIR": folder})
            except SubfloorError as error:
                finished = process.Finished(1, "", str(error))
            if not finished.status and os.path.exists(output):
                with open(output, "rb") as file:
                    return file.read()
            complaints.append(f"{compiler[0]} said:\n" + "\n".join(finished.errors.splitlines()[:12]))
    raise SubfloorError(
        f"subfloor.kernels did not build. Set CC to a working compiler, or {install_extra('clang')}. {complaints[0]}"
    )
