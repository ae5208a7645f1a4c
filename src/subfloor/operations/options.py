"""The options that several requests share."""

from typing import Annotated, NamedTuple

from subfloor.model.errors import SubfloorError
from subfloor.model.launch import Launch, parse_launch
from subfloor.model.program import Input
from subfloor.operations.fields import Bounds, Option

DURATION = Bounds(above=0, below=1_000_000)

Functions = Annotated[
    tuple[str, ...], Option("-f --function NAME", "a name or glob, mangled or not (default: all)", offered=True)
]
LoopLine = Annotated[
    str | None,
    Option("--line N", "only the source loop whose keyword is on this line: 12, or FILE:12 in a header", offered=True),
]
Prototype = Annotated[
    str | None, Option("--prototype C", "the types, in C, where there is no debug information", offered=True)
]
Seed = Annotated[int, Option("--seed N", "of all that is random")]
Link = Annotated[tuple[str, ...], Option("--link FILE", "a source, object or library that it needs", is_verbatim=True)]
Lockfile = Annotated[str | None, Option("--lockfile FILE", "default: the nearest subfloor.lock")]
Left = Annotated[Input, Option("", "the first build", offered=True)]
Right = Annotated[Input, Option("", "the second build; with no path or source, of the same code as left", offered=True)]
Stdin = Annotated[bytes | None, Option("", "its standard input", offered=True)]


class BuildOptions(NamedTuple):
    """How an `Input` is built, as a user says it."""

    cc: Annotated[
        str | None, Option("--cc COMPILER", "gcc, clang, nvcc, hipcc, rustc, nasm, a path, or bundled", offered=True)
    ] = None
    target: Annotated[
        str | None,
        Option(
            "--target TARGET",
            "what to compile for, or pick in a built file: x86-64-v3, aarch64, sm_90a, gfx942, ...; "
            "check and lock take several, with commas",
            offered=True,
            is_list=True,
        ),
    ] = None
    project: Annotated[
        str | None, Option("-p --project PATH", "the compile_commands.json, or its folder, to take flags from")
    ] = None
    no_project: Annotated[bool, Option("--no-project", "ignore compile_commands.json")] = False
    signature: Annotated[
        str | None,
        Option(
            "--signature TYPES",
            "for Triton ('*fp16:16, i32, BLOCK=64') or Numba ('float32[::1], int64'); the file is imported and so run",
        ),
    ] = None
    flags: Annotated[
        tuple[str, ...], Option("--", "goes to the compiler unchanged, such as -O3 -ffast-math", offered=True)
    ] = ()

    def input(self, path: str) -> Input:
        if self.no_project and self.project:
            raise SubfloorError("--project names a compile_commands.json, and --no-project wants none. Keep one.")
        signature = [f"--signature={self.signature}"] if self.signature else []
        return Input(path, self.cc, self.target, (*signature, *self.flags), "" if self.no_project else self.project)


class KernelOptions(NamedTuple):
    """The same, where the code may be a GPU's."""

    build: BuildOptions = BuildOptions()
    block: Annotated[
        str | None,
        Option("--block X[,Y[,Z]]", "a kernel's threads, such as 32,8 (default: its own, else 256)", offered=True),
    ] = None
    dynamic_shared: Annotated[
        str | None,
        Option("--dynamic-shared BYTES", "the bytes of shared memory that a kernel is given at launch", offered=True),
    ] = None

    def input(self, path: str) -> Input:
        return self.build.input(path)._replace(launch=parse_launch(self.block, self.dynamic_shared))

    @property
    def is_stated(self) -> bool:
        given = self.input("")
        return bool(given.cc or given.target or given.flags or given.project is not None or given.launch != Launch())
