"""Compiles a file's Numba functions, as a child process: numba_child.py SOURCE FOLDER FLAG...

It may run under another Python than subfloor's, so it imports nothing from subfloor. The part that turns a function
into an object also serves a live one, in the user's own process.
"""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

DECLARED = "declared"
_MAX_MEMORY = 16 << 30
_PARALLEL = "__gufunc__."


class Compiled(NamedTuple):
    """One function, for one signature."""

    name: str
    types: str
    data: bytes
    symbols: list[str]  # Its body, then the loops that were moved out of that.


def _line_of_def(path: str, guess: int) -> int:
    """Numba takes it for the line below the first decorator."""
    lines = enumerate(linecache.getlines(path)[guess - 2 :], guess - 1) if guess > 1 else ()
    return next((number for number, text in lines if text.lstrip().startswith("def ")), guess)


def _line_writer() -> Any:
    from numba.core.debuginfo import DIBuilder

    class Lines(DIBuilder):  # type: ignore[misc]
        lowering: Any = None
        home: Any = None  # The statement that a generated function was made for.
        line = 0

        def mark_variable(self, *arguments: Any, **named: Any) -> None:
            pass

        def mark_subprogram(self, function: Any, qualname: str, argnames: Any, argtypes: Any, line: int) -> None:
            self.line = self.home.line if self.home else _line_of_def(self.filepath, line)
            super().mark_subprogram(function, qualname, argnames, argtypes, self.line)

        def mark_location(self, builder: Any, line: int) -> None:
            """Numba splices in code from other files, whose lines must not pass for this one's."""
            if os.path.abspath(self.lowering.loc.filename) == self.filepath:
                self.line = self.lowering.loc.line
            elif self.home:
                self.line = self.home.line
            builder.debug_metadata = self._add_location(self.line)

        def _di_subroutine_type(self, *arguments: Any) -> Any:
            return self.module.add_debug_info("DISubroutineType", {"types": self.module.add_metadata([])})

    return Lines


@contextlib.contextmanager
def recording_lines() -> Iterator[None]:
    """Numba's debug=True changes the code, so lines are written without it. Its own library gets none, and so takes
    the line of the statement that it is inlined in."""
    from unittest.mock import patch

    import numba
    from numba.core.codegen import CPUCodeLibrary
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.lowering import BaseLower

    lower, add_module, lines_type = BaseLower.lower, CPUCodeLibrary.add_ir_module, _line_writer()
    active: list[Any] = []  # The functions that are being lowered, outermost first.

    def is_users(path: str) -> bool:
        return not path.startswith((os.path.dirname(numba.__file__) + os.sep, "<string>"))

    def place() -> Any:
        return next(
            (at for at in (outer.loc for outer in reversed(active)) if at != -1 and is_users(at.filename)), None
        )

    def lower_with_lines(lowering: Any) -> None:
        name = lowering.fndesc.qualname
        home = place() if name.startswith("__numba_parfor") else None
        path = (home or lowering.func_ir.loc).filename
        if is_users(path) and not (name.startswith("__numba_array_expr") or lowering.context.enable_debuginfo):
            lowering.debuginfo = lines_type(lowering.module, path, lowering.context, False)
            lowering.debuginfo.lowering, lowering.debuginfo.home = lowering, home
        active.append(lowering)
        try:
            lower(lowering)
        finally:
            active.pop()

    def add_with_lines(library: Any, module: Any) -> None:
        """LLVM writes no lines for code that is inlined in a function with none, as a parallel loop is."""
        for function in module.functions:
            if function.name.startswith(_PARALLEL) and function.blocks and (home := place()):
                lines = lines_type(module, home.filename, active[-1].context, False)
                lines.mark_subprogram(function, function.name, (), (), home.line)
                for instruction in (i for block in function.blocks for i in block.instructions):
                    instruction.set_metadata("dbg", lines._add_location(0))
                lines.finalize()
        add_module(library, module)

    lowered, added = (
        patch.object(BaseLower, "lower", lower_with_lines),
        patch.object(CPUCodeLibrary, "add_ir_module", add_with_lines),
    )
    with global_compiler_lock, lowered, added:
        yield


def dispatcher_of(value: Any) -> Any:
    """What holds the compiled versions of a function under @njit, @vectorize or @guvectorize. None for all else."""
    from numba.core.dispatcher import Dispatcher
    from numba.np.ufunc.dufunc import DUFunc
    from numba.np.ufunc.gufunc import GUFunc

    if isinstance(value, DUFunc):
        return value._dispatcher
    if isinstance(value, GUFunc):
        return value.gufunc_builder.nb_func
    return value if isinstance(value, Dispatcher) else None


def is_elementwise(value: Any) -> bool:
    return type(value).__name__ == "DUFunc"


def signatures_in(text: str) -> list[tuple[Any, ...]]:
    from numba.core import sigutils

    found = []
    for part in (part.strip() for part in text.split(";")):
        try:
            parsed = sigutils._parse_signature_string(part or "()")
            is_whole = isinstance(parsed, tuple) or type(parsed).__name__ == "Signature"
            found.append(tuple(sigutils.normalize_signature(parsed if is_whole else (parsed,))[0]))
        except Exception as error:
            raise ValueError(
                f"'{part}' is no Numba signature ({error}). Write it as in 'float32[::1], int64'."
            ) from None
    return found


def compile_for(value: Any, types: tuple[Any, ...]) -> Any:
    """As a call with such arguments would. None if it takes another number of them."""
    import inspect

    from numba.core.types import Omitted

    dispatcher = dispatcher_of(value)
    parameters = list(inspect.signature(dispatcher.py_func).parameters.values())
    if len(types) > len(parameters) or any(p.default is p.empty for p in parameters[len(types) :]):
        return None
    if is_elementwise(value):  # It is compiled for the elements of the arrays.
        return dispatcher.compile(tuple(getattr(kind, "dtype", kind) for kind in types))
    types += tuple(Omitted(parameter.default) for parameter in parameters[len(types) :])
    made = dispatcher.compile(types)
    return made if hasattr(made, "library") else dispatcher.overloads[types]


def emitted(value: Any, result: Any) -> Compiled:
    name, library, body = dispatcher_of(value).py_func.__name__, result.library, result.fndesc.llvm_func_name
    if result.objectmode:
        raise ValueError(f"{name} is compiled in object mode, where the interpreter does the work")
    if is_elementwise(value):  # Its loop is in the wrapper that NumPy calls.
        from numba.np.ufunc.wrappers import build_ufunc_wrapper

        wrapper = build_ufunc_wrapper(library, result.target_context, body, result.signature, False, result)
        library, body = wrapper.library, wrapper.name
        library._ensure_finalized()
    module = library._final_module
    text = str(module.get_function(body))
    defined = [function.name for function in module.functions if not function.is_declaration]
    moved = sorted((n for n in defined if n.startswith(_PARALLEL) and n in text), key=text.index)
    types = ", ".join(map(_spelt, result.signature.args))
    return Compiled(name, types, library.codegen._tm.emit_object(module), [body, *moved])


def _spelt(kind: Any) -> str:
    """As in a signature."""
    if type(kind).__name__ != "Array" or not kind.ndim:
        return str(kind)
    dense = {"C": kind.ndim - 1, "F": 0}.get(kind.layout)
    axes = ", ".join("::1" if axis == dense else ":" for axis in range(kind.ndim))
    return f"{'readonly ' * (not kind.mutable)}{'unaligned ' * (not kind.aligned)}{kind.dtype}[{axes}]"


def _imported(source: str) -> Any:
    import importlib
    import importlib.util

    folder, packages = os.path.dirname(source), list[str]()
    while os.path.basename(folder) and os.path.isfile(os.path.join(folder, "__init__.py")):
        folder, packages = os.path.dirname(folder), [os.path.basename(folder), *packages]
    sys.path.insert(0, folder)
    stem = os.path.splitext(os.path.basename(source))[0]
    if packages:
        name = ".".join(packages if stem == "__init__" else [*packages, stem])
        try:
            return importlib.import_module(name)
        except ImportError:  # The packages around it may need much that the file itself does not.
            for depth in range(1, name.count(".") + 1):
                package = sys.modules[".".join(packages[:depth])] = ModuleType(".".join(packages[:depth]))
                package.__path__ = [os.path.join(folder, *packages[:depth])]
            return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location("module_under_test" if stem in sys.modules else stem, source)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def results_for(value: Any, signatures: list[tuple[Any, ...]]) -> list[Any]:
    """A function with signatures in its decorator is never compiled for others."""
    dispatcher = dispatcher_of(value)
    is_closed = not getattr(dispatcher, "_can_compile", True) or getattr(value, "_frozen", False)
    if is_closed or not signatures:
        return list(dispatcher.overloads.values())
    return list(filter(None, (compile_for(value, types) for types in signatures)))


def _reason(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip() and not line.startswith("Failed in")]
    return " ".join(lines[:3])[:300]


def main(source: str, folder: str, *flags: str) -> None:
    import argparse
    import json

    with contextlib.suppress(ImportError, ValueError, OSError):  # Not every system has such limits.
        import resource

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY if hard < 0 else min(_MAX_MEMORY, hard), hard))
    parser = argparse.ArgumentParser("subfloor FILE.py --")
    parser.add_argument("--signature", required=True)
    parser.add_argument("--function", action="append")
    arguments = parser.parse_args(flags)
    try:
        import numba
    except ImportError:
        sys.exit(f"{sys.executable} has no Numba. Run pip install numba, or name another Python with --cc.")
    signatures = [] if arguments.signature == DECLARED else signatures_in(arguments.signature)
    found, skipped = list[Compiled](), dict[str, str]()
    with recording_lines():
        module = _imported(source)
        values = {id(value): value for value in vars(module).values() if dispatcher_of(value)}
        for value in values.values():
            function = dispatcher_of(value).py_func
            name = next(key for key, other in vars(module).items() if other is value)
            if function.__module__ != module.__name__ or name not in (arguments.function or [name]):
                continue
            try:
                results = results_for(value, signatures)
                found += [emitted(value, result)._replace(name=name) for result in results]
                skipped |= {} if results else {name: "" if signatures else "It declares no signature."}
            except Exception as error:
                skipped[name] = _reason(error)
    for number, compiled in enumerate(found):
        with open(os.path.join(folder, f"object{number}"), "wb") as file:
            file.write(compiled.data)
    functions = [[compiled.name, compiled.types, compiled.symbols] for compiled in found]
    with open(os.path.join(folder, "out"), "w") as about:
        json.dump({"version": numba.__version__, "cpu": cpu_name(), "functions": functions, "skipped": skipped}, about)


def cpu_name() -> str:
    from numba.core.registry import cpu_target

    return str(cpu_target.target_context.codegen().magic_tuple()[1])


if __name__ == "__main__":
    del sys.path[0]  # This folder's modules must not hide the user's.
    sys.dont_write_bytecode = True
    try:
        main(*sys.argv[1:])
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
