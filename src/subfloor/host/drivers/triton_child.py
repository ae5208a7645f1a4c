"""Compiles one Triton kernel, as a child process: triton_child.py SOURCE FOLDER ARCHITECTURE FLAG...

It may run under another Python than subfloor's, so it imports nothing from subfloor.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_MAX_MEMORY, _MAX_FILE = 16 << 30, 1 << 30
_SHOWN_OPTIONS = ("num_warps", "num_stages", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_OLDEST = (3, 3)  # Before it, hints about arguments were given in another way.


class _Variant(NamedTuple):
    """One way to compile a kernel."""

    constants: dict[str, Any]  # What its decorators give.
    options: dict[str, Any]

    def __str__(self) -> str:
        shown = {key: value for key, value in self.options.items() if key in _SHOWN_OPTIONS}
        return ", ".join(f"{key}={value}" for key, value in {**self.constants, **shown}.items())


class _Kernel(NamedTuple):
    function: Any
    decorators: list[Any]  # The outermost first.

    @property
    def supplied(self) -> set[str]:
        """The arguments that a caller leaves out."""
        tuned = (config.kwargs for each in self.decorators for config in getattr(each, "configs", ()))
        derived = (getattr(each, "values", ()) for each in self.decorators)
        return {name for names in (*tuned, *derived) for name in names}


def _kernels(module: Any) -> dict[str, _Kernel]:
    from triton.runtime.autotuner import Autotuner, Heuristics
    from triton.runtime.jit import JITFunction

    found = {}
    for name, value in vars(module).items():
        decorators = []
        while isinstance(value, (Autotuner, Heuristics)):
            decorators.append(value)
            value = value.fn
        if isinstance(value, JITFunction):
            found[name] = _Kernel(value, decorators)
    return found


def _bind(kernel: Any, words: list[str], supplied: set[str]) -> dict[str, str] | None:
    """The type or value of each argument but those supplied, if the signature fits this kernel."""
    named = {word.partition("=")[0].strip(): word.partition("=")[2].strip() for word in words if "=" in word}
    rest = [name for name in kernel.arg_names if name not in named and name not in supplied]
    given = dict(zip(rest, (word for word in words if "=" not in word)), **named)  # noqa: B905
    defaults = (p for p in kernel.params if p.has_default and p.is_constexpr and p.name not in supplied)
    bound = {p.name: repr(p.default) for p in defaults} | given
    names = set(kernel.arg_names)
    return bound if len(given) == len(words) and names - supplied <= set(bound) <= names else None


def _constants(kernel: Any, bound: dict[str, str]) -> dict[str, Any]:
    import ast

    import triton.language

    constants = {}
    for parameter in (p for p in kernel.params if p.name in bound):
        word = bound[parameter.name]
        try:
            constants[parameter.name] = ast.literal_eval(word)
        except (ValueError, SyntaxError):
            if parameter.is_constexpr:
                if not word.startswith("tl."):
                    sys.exit(f"{parameter.name} is a constant, so it needs a value, not {word}.")
                constants[parameter.name] = getattr(triton.language, word[3:])
    return constants


def _derived(name: str, rule: Any, known: dict[str, Any], bound: dict[str, str]) -> list[Any]:
    """What a heuristic may give. A truth that depends on a number of the caller's may be either."""
    numbers = [key for key, word in bound.items() if key not in known and not word.startswith("*")]
    pointers = {key: object() for key in bound if key not in known and key not in numbers}
    with suppress(Exception):
        return [rule(_Strict(pointers | known))]
    with suppress(Exception):
        if isinstance(rule(pointers | known | dict.fromkeys(numbers, 4096)), bool):
            return [True, False]
    sys.exit(f"Its heuristic for {name} depends on the arguments. Give {name}=VALUE in the signature.")


class _Strict(dict):  # type: ignore[type-arg]
    """An argument that is not known must not pass for one that was not given."""

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key]


def _variants(kernel: _Kernel, bound: dict[str, str], options: dict[str, Any]) -> list[_Variant]:
    """What the user gave overrides the decorators."""
    given, names = _constants(kernel.function, bound), set(kernel.function.arg_names)

    def extended(variant: _Variant, values: dict[str, Any]) -> _Variant:
        constants = {key: value for key, value in values.items() if key in names and key not in bound}
        settings = {key: value for key, value in values.items() if key not in names and value is not None}
        return _Variant(variant.constants | constants, variant.options | settings | options)

    variants = [_Variant({}, options)]
    for decorator in kernel.decorators:
        configs = getattr(decorator, "configs", ())
        tuned = {name for config in configs for name in config.kwargs} & names
        if configs and not (tuned and tuned <= set(bound)):
            variants = [extended(variant, config.all_kwargs()) for variant in variants for config in configs]
        for name, rule in getattr(decorator, "values", {}).items():
            if name not in bound and name not in options:
                variants = [
                    extended(variant, {name: value})
                    for variant in variants
                    for value in _derived(name, rule, given | variant.constants | variant.options, bound)
                ]
    return list({repr(variant): variant for variant in variants}.values())


def _source(kernel: Any, bound: dict[str, str], variant: _Variant) -> Any:
    import triton

    defaults = {p.name: p.default for p in kernel.params if p.has_default and p.name not in bound}
    types, constants, hints = {}, defaults | _constants(kernel, bound) | variant.constants, {}
    for number, parameter in enumerate(kernel.params):
        kind, _, multiple = bound.get(parameter.name, "").partition(":")
        types[parameter.name] = "constexpr" if parameter.name in constants else kind
        if multiple and parameter.name not in constants:
            hints[(number,)] = [["tt.divisibility", int(multiple)]]
    return triton.compiler.ASTSource(kernel, types, constants, hints)


def _imported(source: str) -> Any:
    """A package's own `__init__` often needs a GPU or a framework, so it runs only if the file cannot do without."""
    import importlib.util
    import re
    from types import ModuleType

    with open(source, "rb") as file:
        depth = max(map(len, re.findall(rb"(?m)^\s*from\s+(\.+)", file.read())), default=0)
    root, packages = os.path.dirname(source), list[str]()
    while os.path.basename(root) and (len(packages) < depth or os.path.isfile(os.path.join(root, "__init__.py"))):
        root, package = os.path.split(root)
        packages.insert(0, package.replace(".", "_"))
    sys.path[:0] = [root] if depth else [os.path.dirname(source), root]
    name = ".".join([*packages, "kernels_under_test"])

    def run() -> Any:
        spec = importlib.util.spec_from_file_location(name, source)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    if not packages or packages[0] in sys.modules:
        return run()
    folder = os.path.dirname(source)
    for count in range(len(packages), 0, -1):
        empty = sys.modules[".".join(packages[:count])] = ModuleType(".".join(packages[:count]))
        empty.__path__, folder = [folder], os.path.dirname(folder)
    try:
        return run()
    except (ImportError, AttributeError):
        for loaded in [key for key in sys.modules if key.partition(".")[0] == packages[0]]:
            del sys.modules[loaded]
        importlib.import_module(".".join(packages))
        return run()


def saved(compiled: Any, folder: str, number: int, is_amd: bool) -> dict[str, Any]:
    parts = {
        "code": compiled.asm["hsaco" if is_amd else "cubin"],
        "ptx": b"" if is_amd else compiled.asm["ptx"].encode(),
        "ttir": compiled.asm.get("ttir", "").encode(),
    }
    for part, content in parts.items():
        with open(os.path.join(folder, f"{part}{number}"), "wb") as file:
            file.write(content)
    metadata = compiled.metadata
    launch = {"threads": metadata.num_warps * metadata.target.warp_size, "shared": metadata.shared}
    return {part: f"{part}{number}" for part in parts} | launch


def _allow_any_letters() -> None:
    """Triton writes paths into PTX as they are, and ptxas takes only ASCII, with other bytes in octal."""
    from triton.backends.nvidia.compiler import CUDABackend

    add_stages = CUDABackend.add_stages

    def spelt(ptx: str) -> str:
        return "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in ptx.encode())

    def add_and_mend(backend: Any, stages: dict[str, Any], *rest: Any) -> None:
        add_stages(backend, stages, *rest)
        assemble = stages["cubin"]
        stages["cubin"] = lambda ptx, metadata: assemble(spelt(ptx), metadata)

    CUDABackend.add_stages = add_and_mend


def main(source: str, folder: str, architecture: str, *flags: str) -> None:
    import resource

    for limit, most in (
        (resource.RLIMIT_DATA, _MAX_MEMORY),
        (resource.RLIMIT_FSIZE, _MAX_FILE),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    compile_kernel(lambda: _imported(source), source, folder, architecture, flags)


def compile_kernel(
    module: Callable[[], Any], source: str, folder: str, architecture: str, flags: Sequence[str]
) -> None:
    """That one of a module which the flags fit. It serves a live kernel too, in the user's own process."""
    import argparse

    parser = argparse.ArgumentParser("subfloor FILE.py --")
    parser.add_argument("--signature", required=True)
    parser.add_argument("--kernel")
    parser.add_argument("--num-warps", type=int)
    parser.add_argument("--num-stages", type=int)
    arguments = parser.parse_args(flags)
    try:
        import triton
        from triton.backends.compiler import GPUTarget
    except ImportError:
        sys.exit(f"{sys.executable} has no Triton. Run pip install triton, or name another Python with --cc.")
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < _OLDEST:
        sys.exit(
            f"{sys.executable} has Triton {triton.__version__}, and subfloor needs 3.3 or later to compile a kernel. "
            "Name another Python with --cc, or give the folder of kernels that it has compiled (~/.triton/cache)."
        )

    kernels = _kernels(module())
    words = [word.strip() for word in arguments.signature.split(",") if word.strip()]
    fitting = {
        name: bound
        for name, kernel in kernels.items()
        if arguments.kernel in (None, name)
        and (bound := _bind(kernel.function, words, kernel.supplied) or _bind(kernel.function, words, set()))
    }
    if len(fitting) != 1:
        listed = "; ".join(f"{name}({', '.join(k.function.arg_names)})" for name, k in kernels.items()) or "none"
        sys.exit(
            f"The signature fits {len(fitting)} kernels. Give every argument, and `-- --kernel NAME`. "
            f"Kernels: {listed}."
        )
    name, bound = fitting.popitem()
    is_amd = architecture.startswith("gfx")
    if not (is_amd or source.isascii()):
        _allow_any_letters()
    wave = 64 if architecture.startswith("gfx9") else 32
    target = GPUTarget("hip" if is_amd else "cuda", architecture if is_amd else int(architecture), wave)
    options = {key: value for key in ("num_warps", "num_stages") if (value := getattr(arguments, key)) is not None}
    kernel, variants = kernels[name], _variants(kernels[name], bound, options)
    built, failures = list[Any](), {}
    for number, variant in enumerate(variants):
        try:
            compiled = triton.compile(_source(kernel.function, bound, variant), target=target, options=variant.options)
        except Exception as error:
            if not built and variant is variants[-1]:
                raise
            failures[str(variant)] = [type(error).__name__, *str(error).strip().splitlines()][-1]
        else:
            label = str(variant) if len(variants) > 1 else ""
            built.append(saved(compiled, folder, number, is_amd) | {"configuration": label})
    notes = [f"Its decorators give {variants[0]}."] if len(variants) == 1 and variants[0].constants else []
    if any(getattr(each, "early_config_prune", None) for each in kernel.decorators):
        notes.append("Every configuration was built, though at launch some may be pruned.")
    with open(os.path.join(folder, "out"), "w", encoding="utf-8") as file:
        json.dump({"version": triton.__version__, "kernels": built, "failures": failures, "notes": notes}, file)


if __name__ == "__main__":
    del sys.path[0]  # This folder's modules must not hide the user's.
    sys.dont_write_bytecode = True
    try:
        main(*sys.argv[1:])
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
