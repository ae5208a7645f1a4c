"""Numba functions, compiled by the user's own Numba: from a file, which is imported and so run, or live ones."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from subfloor.arch import is_native
from subfloor.host.drivers import numba_child
from subfloor.host.drivers.numba_child import DECLARED, Compiled
from subfloor.model.errors import SubfloorError
from subfloor.model.names import dotted
from subfloor.model.program import Alias, Build, Naming
from subfloor.model.target import Target
from subfloor.model.wording import listed
from subfloor.toolchains.job import Built, CompileError, Job, compile_with, python_with

INSTALL = "pip install numba"
_RUNS = "The file was imported to find its functions, which runs its top-level code."
_NO_LINES = "Compiled again for its lines, {} came out otherwise, so its code is read as it is, without lines."


def _variables(target: Target | None) -> dict[str, str]:
    if target is None or target.name == "native":
        return {}
    if target.is_gpu or not is_native(target.arch):
        raise SubfloorError(f"Numba is read for this kind of processor alone, not for {target}.")
    chosen = dict(flag.removeprefix("-C").partition("=")[::2] for flag in target.arch.cpus().rust_flags(target.name))
    return {
        "NUMBA_CPU_NAME": chosen.get("target-cpu", "generic"),
        "NUMBA_CPU_FEATURES": chosen.get("target-feature", ""),
    }


def _built(functions: Sequence[Compiled], build: Build, target: Target | None) -> Built:
    module = os.path.splitext(os.path.basename(build.source))[0]
    versions, namings = Counter(function.name for function in functions), []
    for function in functions:  # Its object has copies of the functions that it calls too, which are not listed.
        name = dotted(f"{function.name}[{function.types}]" if versions[function.name] > 1 else function.name)
        names = [name, *(f"{name}.parfor.{number}" for number in range(1, len(function.symbols)))]
        namings.append(Naming({s: Alias(n, dotted(module)) for s, n in zip(function.symbols, names, strict=True)}))
    first, *others = (function.data for function in functions)
    return Built(first, build, target, others=tuple(others), namings=tuple(namings))


def build(job: Job) -> Built:
    name = os.path.basename(job.source)
    if not any(flag.startswith("--signature") for flag in job.flags):
        raise SubfloorError(
            "A Numba function needs the types of its arguments: --signature 'float32[::1], int64', or "
            f"--signature {DECLARED} for those in the decorators. {name} is then imported, which runs it."
        )
    python = python_with(job, "Numba")
    flags = tuple(flag for flag in job.flags if not flag.startswith("-I"))
    variables = {"NUMBA_CACHE_DIR": job.scratch_file("cache"), "NUMBA_DISABLE_JIT": "0", **_variables(job.target)}
    # A copy of the file imports what lies beside the original.
    folders = [*(flag[2:] for flag in job.flags if flag.startswith("-I")), os.environ.get("PYTHONPATH", "")]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    try:
        about = json.loads(
            compile_with(job, [python, numba_child.__file__, job.source, job.scratch, *flags], variables).data
        )
    except CompileError as error:
        raise CompileError(f"{error}\n{_RUNS}") from None
    functions, skipped = [], about["skipped"]
    for number, (function, types, symbols) in enumerate(about["functions"]):
        with open(job.scratch_file(f"object{number}"), "rb") as file:
            functions.append(Compiled(function, types, file.read(), symbols))
    notes = [f"{function} was not compiled: {reason}" for function, reason in skipped.items() if reason]
    if others := [function for function, reason in skipped.items() if not reason]:
        notes.append(f"The signature has another number of arguments than {listed(others)}.")
    if not functions:
        none = f"No function of {name} was compiled." if skipped else f"{name} defines no such function under Numba."
        raise CompileError("\n".join([none, *notes, _RUNS]))
    described = Build(job.source, "numba", about["version"], (*flags, f"--cpu={about['cpu']}"), (_RUNS, *notes))
    return _built(functions, described, job.target)


def _instructions(data: bytes) -> list[bytes]:
    from llvmlite.binding import ObjectFileRef

    return [section.data() for section in ObjectFileRef.from_data(data).sections() if section.is_text()]


def _again(value: Any, types: tuple[Any, ...]) -> Compiled:
    """A copy of the function is compiled, so that the user's own stays as it was."""
    old = numba_child.dispatcher_of(value)
    settings = {"locals": old.locals, "targetoptions": dict(old.targetoptions)}
    if compiler := getattr(old, "_compiler", None):
        settings["pipeline_class"] = compiler.pipeline_class
    fresh = type(old)(old.py_func, **settings)
    with numba_child.recording_lines():
        made = fresh.compile(types)
        return numba_child.emitted(value, made if hasattr(made, "library") else next(iter(fresh.overloads.values())))


def of_live(value: Any, signature: str | None) -> Built:
    """Each version that it has been compiled for, or else those of a signature."""
    import numba
    from numba.core.compiler_lock import global_compiler_lock

    dispatcher = numba_child.dispatcher_of(value)
    if dispatcher is None:
        raise SubfloorError(f"{value!r} is not a function under @njit, @vectorize or @guvectorize for the CPU.")
    name, functions, notes = dispatcher.py_func.__name__, list[Compiled](), list[str]()
    try:
        with numba_child.recording_lines():
            results = numba_child.results_for(value, numba_child.signatures_in(signature) if signature else [])
        for result in results:
            lined = _again(value, result.signature)
            # What came from Numba's cache on disk has no code left to show.
            with global_compiler_lock:
                real = lined if result.library._disable_inspection else numba_child.emitted(value, result)
            is_same = _instructions(real.data) == _instructions(lined.data)
            functions.append(lined if is_same else real)
            notes += [] if is_same else [_NO_LINES.format(name)]
            notes += [f"{name} came from Numba's cache, so it was compiled again."] * (real is lined)
    except (ValueError, numba.NumbaError) as error:
        raise CompileError(f"{name} does not compile: {error}") from None
    if not functions:
        advice = "The signature has another number of arguments." if signature else "Call it first, or pass signature=."
        raise SubfloorError(f"{name} has not been compiled. {advice}")
    flags, source = (f"--cpu={numba_child.cpu_name()}",), dispatcher.py_func.__code__.co_filename
    return _built(functions, Build(source, "numba", numba.__version__, flags, tuple(dict.fromkeys(notes))), None)
