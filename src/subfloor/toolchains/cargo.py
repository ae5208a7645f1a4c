"""A Cargo package or workspace, as Cargo builds it. That runs its build scripts and procedural macros."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from subfloor.host import process
from subfloor.host.tools import on_path
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build
from subfloor.toolchains import rust
from subfloor.toolchains.job import (
    Built,
    CompileError,
    Job,
    kept_folder,
    require_cpu,
    require_utf8,
    version_number,
    version_of,
)

_MANIFEST, _PASSING_TARGET = "Cargo.toml", "subfloor-target-of-a-stand-in"
_LINKED = frozenset({"bin", "cdylib", "dylib", "staticlib"})
_SECONDS, _FOLDERS_KEPT, _MAX_MESSAGE_LINES = 3600, 3, 40
_FOR_RUSTC = re.compile(r"-[CZ].*|--cfg(=.*)?|--codegen(=.*)?")
_TAKES_VALUE = ("-C", "-Z", "--cfg", "--codegen")
_CHOOSES_TARGETS = re.compile(r"--(lib|bins?|examples?|tests?|bench(es)?|all-targets)(=.*)?")
_CHOOSES_PACKAGES = re.compile(r"-p.*|--(package|workspace|all)(=.*)?")


def split_flags(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Cargo's own, and rustc's."""
    own, rustc, words = list[str](), list[str](), iter(flags)
    for word in words:
        if _FOR_RUSTC.fullmatch(word):
            rustc += [word, next(words, "")] if word in _TAKES_VALUE else [word]
        else:
            own.append(word)
    return own, rustc


def _run(job: Job, cargo: str, *words: str) -> str:
    # Cargo finds .cargo/config.toml and the toolchain file from where it runs.
    command = [cargo, *words, "--manifest-path", job.source, "--color=never", "--quiet"]
    folder, variables = os.path.dirname(job.source), {"RUSTC_BOOTSTRAP": "1"}
    finished = process.run(command, folder=folder, variables=variables, meanwhile=job.meanwhile, seconds=_SECONDS)
    if finished.status:
        lines = finished.errors.splitlines()
        first = next((number for number, line in enumerate(lines) if line.startswith("error")), 0)
        raise CompileError("\n".join([f"{_MANIFEST} does not build. cargo said:", *lines[first:][:_MAX_MESSAGE_LINES]]))
    return finished.output


def _profile(flags: Sequence[str]) -> str | None:
    found = re.search(r"(?:^| )--profile[= ](\S+)", " ".join(flags))
    return found[1] if found else "release" if {"--release", "-r"} & set(flags) else None


def _settings(libraries: Sequence[str], rustc_flags: Sequence[str], lines_only: bool) -> Iterator[str]:
    """`libraries` are packages that nothing links, and whose code is read as it stands."""
    yield 'debug="line-tables-only"' if lines_only else "debug=2"
    yield from ("strip=false", 'split-debuginfo="off"', f"rustflags={json.dumps(list(rustc_flags))}")
    if libraries:
        yield "lto=false"  # It would leave no code to read.
    # Otherwise a small public function gets no code until some other crate calls it.
    for name in libraries:
        yield f"package.{name}.rustflags={json.dumps([*rustc_flags, rust.KEEP_SMALL_FUNCTIONS])}"


def _artifacts(messages: str, members: Sequence[str]) -> Iterator[str]:
    for line in messages.splitlines():
        message: dict[str, Any] = json.loads(line) if line.startswith("{") else {}
        is_own = message.get("reason") == "compiler-artifact" and message["package_id"] in members
        if is_own and {"custom-build", "proc-macro"}.isdisjoint(message["target"]["kind"]):
            yield from (path for path in message["filenames"] if not path.endswith((".rmeta", ".dSYM", ".pdb")))


def build(job: Job) -> Built:
    require_cpu(job, "A Cargo package")
    if job.cc and os.path.basename(job.cc) != "cargo":
        raise SubfloorError(f"{job.cc} cannot build a Cargo package. Leave out --cc, or give the path of cargo.")
    cargo = on_path(job.cc or "cargo") or (None if job.cc else on_path(os.path.expanduser("~/.cargo/bin/cargo")))
    if not cargo:
        raise SubfloorError(f"{job.cc or 'cargo'} was not found. To get it: {rust.INSTALL}.")
    require_utf8(job, "cargo")
    own, for_rustc = split_flags(job.flags)
    cross, for_target = split_flags(rust.target_flags(job.target))
    workspace = json.loads(_run(job._replace(meanwhile=None), cargo, "metadata", "--no-deps", "--format-version=1"))
    packages = workspace["packages"]
    links = any(_LINKED.intersection(target["kind"]) for package in packages for target in package["targets"])
    links = (links and "--lib" not in own) or any(_CHOOSES_TARGETS.fullmatch(flag) for flag in own if flag != "--lib")
    is_root = os.path.samefile(workspace["workspace_root"], os.path.dirname(job.source))
    shown = [*([] if _profile(own) else ["--release"]), *cross, *own]
    shown += ["--workspace"] * (is_root and len(packages) > 1 and not any(map(_CHOOSES_PACKAGES.fullmatch, own)))
    # A stand-in lies in a scratch folder, and must not push a real package out of the cache.
    passing = os.path.join(os.path.dirname(job.source), _PASSING_TARGET)
    profile, folder = (
        _profile(shown) or "",
        passing if job.is_passing else kept_folder("cargo", job.source, _FOLDERS_KEPT),
    )

    plumbing = ["--target-dir", folder, "--message-format=json-render-diagnostics", "-Zprofile-rustflags"]
    if os.path.exists(os.path.join(workspace["workspace_root"], "Cargo.lock")):
        plumbing += ["--locked"]
    else:  # Nothing is written beside the input.
        os.makedirs(folder, exist_ok=True)
        lock = json.dumps(os.path.join(folder, "Cargo.lock"), ensure_ascii=False)
        plumbing += ["-Zlockfile-path", "--config", f"resolver.lockfile-path={lock}"]
    libraries = [] if links else [package["name"] for package in packages]
    for setting in _settings(libraries, [*for_target, *for_rustc], job.lines_only):
        plumbing += ["--config", f"profile.{profile}.{setting}"]
    version = cache(lambda: version_number(version_of([cargo])))
    building = job._replace(meanwhile=lambda: (version(), job.meanwhile and job.meanwhile()))
    paths = list(_artifacts(_run(building, cargo, "build", *shown, *plumbing), workspace["workspace_members"]))
    if not paths:
        raise SubfloorError(f"{job.source} builds no library or program. Name a package that does.")
    files = []
    for path in dict.fromkeys(paths):
        with open(path, "rb") as file:
            files.append(file.read())
    notes = ("Cargo ran the build scripts and procedural macros, if there are any.",)
    described = Build(job.source, "cargo", version(), (*shown, *for_target, *for_rustc), notes, is_package=True)
    return Built(files[0], described, job.target, others=tuple(files[1:]))
