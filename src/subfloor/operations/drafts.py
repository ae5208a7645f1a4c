"""Source as a page holds it, perhaps unsaved, turned into an input that is safe to load."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.features.confinement.allowed_flags import allowed_compiler, allowed_flags
from subfloor.features.confinement.guard import Confinement, is_within
from subfloor.host import landlock, system
from subfloor.host.files import MAX_TEXT_BYTES, read_text, save
from subfloor.host.shell_words import split_words
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import parse_launch
from subfloor.model.program import Input
from subfloor.toolchains import dialect, language_of
from subfloor.toolchains.job import without
from subfloor.toolchains.project import NAME, Command, find_command

SUFFIXES = {
    "c": ".c", "c++": ".cpp", "rust": ".rs", "cuda": ".cu", "hip": ".hip", "triton": ".py", "ptx": ".ptx",
    "nasm": ".asm", "assembler": ".s", "assembler-with-cpp": ".S", "fortran": ".f90", "go": ".go", "cython": ".pyx",
    "numba": ".py",
}  # fmt: skip
_USUAL = re.compile(
    r"-O([0-3sgz]|fast)?|-g|-W(all|extra)|-(march|mtune|mcpu|std)=[\w+.-]+|-m(no-)?(avx|sse|fma|bmi)[\w.]*"
    r"|-f(no-)?(fast-math|unroll-loops|tree-vectorize|vectorize|openmp-simd|inline)|--use_fast_math|-Copt-level=\w"
)
_RISKS = {
    "triton": "Triton compiles a kernel by importing its file, which runs that file.",
    "numba": "Numba compiles a function by importing its file, which runs that file.",
    "cython": "Cython evaluates constants while it compiles, and reads the files that the source names.",
    "go": "Go runs cgo's compilers on whatever the source names.",
    "cargo": "Cargo runs the package's build scripts and procedural macros.",
    "fortran": "gfortran reads whatever files the source names, and this system cannot keep it to the folder.",
}
_KEPT_COPIES = 64


class NeedsClick(SubfloorError):
    """A link may not ask for this. A person has to."""


class Draft(NamedTuple):
    text: str | None = None  # None takes the file as it is saved.
    path: str | None = None  # The file in the folder that it is, or is an edit of.
    language: str = "c"  # A key of SUFFIXES. With a path, the file's name decides.
    cc: str | None = None
    target: str | None = None
    flags: str = ""
    project: bool = True  # Whether compile_commands.json has a say.
    is_typed: bool = False  # A person typed these flags, and they did not come with a link.
    block: str = ""  # Of its kernels, as in "32,8".
    dynamic_shared: str = ""


def language_in(path: str) -> str | None:
    """A Python file may be for Triton or for Numba, which its name does not tell."""
    named = language_of(path)
    return dialect(named, read_text(path) or "", None) if named == "triton" else named


def risks_of(path: str) -> list[str]:
    """What a person should know before it is built."""
    language = language_in(path) or ""
    is_contained = language == "fortran" and landlock.version()  # It only reads.
    return [_RISKS[language]] if language in _RISKS and not is_contained else []


class Workspace(NamedTuple):
    folder: str  # All that may be read.
    scratch: str  # All that may be written.
    named: str | None = None  # The file that the user named when starting, within the folder.
    is_clicked: bool = False  # A person asked for this, and not a link.

    @property
    def guard(self) -> Confinement:
        return Confinement(self.folder, self.is_clicked, self.scratch)

    def file(self, path: str) -> str:
        found = Confinement(self.folder).path(path)
        if not os.path.isfile(found):
            raise SubfloorError(f"There is no file {path} in {self.folder}. Choose another.")
        return found

    @property
    def guard_for_builds(self) -> Confinement:
        """It lets any language pass, so its user has to require a click for the `risks_of` each source."""
        return self.guard._replace(runs_code=True, builds_unchecked=True)

    def require_click(self, doubts: Sequence[str]) -> None:
        """One click lifts them all, so all are told."""
        if doubts and not self.is_clicked:
            raise NeedsClick("\n".join(doubts))

    def original_of(self, path: str) -> str:
        """Where a file in or beside a draft's copy would be in the folder."""
        copy = re.match(re.escape(self.scratch) + r"[/\\]draft-[0-9a-f]{16}", path)
        return self.folder + path[copy.end() :] if copy else path

    def text(self, path: str) -> str:
        found = self.file(path)
        if not language_of(found) or os.path.getsize(found) > MAX_TEXT_BYTES or is_built(found):
            raise SubfloorError(f"{path} is not source that subfloor compiles. Open a built file in Library.")
        return read_text(found) or ""

    def input(self, draft: Draft) -> Input:
        """Text is written to the scratch folder; no file of the user's is ever changed."""
        flags = split_words(draft.flags, "The flags")
        original = self.file(draft.path) if draft.path else None
        if original and (draft.text is None or draft.text == self.text(draft.path or "")):
            path = original
        else:
            path = self._copy(draft, original)
        launch = parse_launch(draft.block.strip() or None, draft.dynamic_shared.strip() or None)
        given = self.guard_for_builds.input(Input(path, draft.cc or None, draft.target or None, flags, launch=launch))
        command = find_command(original, None) if original and draft.project and language_of(original) else None
        if command and not is_within(os.path.realpath(command.database), self.folder):
            command = None
        doubts = risks_of(path)
        if not draft.is_typed and (unusual := [flag for flag in flags if not _USUAL.fullmatch(flag)]):
            doubts.append(f"These flags are unusual, and were not typed in this tab: {shlex.join(unusual)}")
        is_named = self.named is not None and original == os.path.join(self.folder, self.named)
        if command and not is_named and not self._is_plain(command):
            words = shlex.join(command.words)
            doubts.append(f"The project compiles this file with an unusual command: {words}")
        self.require_click(doubts)
        return given._replace(project=self._database(command, path)) if command else given

    def _is_plain(self, command: Command) -> bool:
        """Whether the page could have asked for the same itself."""
        compiler = command.compiler
        name = os.path.basename(compiler)
        if os.sep in compiler and os.path.realpath(compiler) != os.path.realpath(shutil.which(name) or os.sep):
            return False
        try:
            allowed_compiler({"cc": "gcc", "c++": "g++", "gfortran": "gcc"}.get(name, name))
            allowed_flags(
                without(command.flags, r"-c|-M[MDP]*", r"-o|-M[FTQ]"),
                name if name in ("nvcc", "nasm", "gfortran") else "cc",
                lambda folder: self.guard.path(os.path.join(command.folder, folder)),
            )
        except SubfloorError:
            return False
        return True

    def _database(self, command: Command, path: str) -> str:
        """The project's own, or for a copy one that says the same about it."""
        if not is_within(path, self.scratch):
            return command.database
        entry = {"directory": command.folder, "file": path, "arguments": command.words}
        return os.path.join(self._folder_with(NAME, json.dumps([entry])), NAME)

    def _copy(self, draft: Draft, original: str | None) -> str:
        if not original and draft.language not in SUFFIXES:
            raise SubfloorError(f"There is no language '{draft.language:.40}'. Choose one of {', '.join(SUFFIXES)}.")
        name = os.path.relpath(original, self.folder) if original else "source" + SUFFIXES[draft.language]
        text = draft.text or ""
        root = self._folder_with(name, text if text.endswith("\n") else text + "\n")
        if original:
            self._link_neighbours(root, name.split(os.sep))
        return os.path.join(root, name)

    def _folder_with(self, name: str, text: str) -> str:
        """The same text gets the same path, so that undoing an edit finds its build in the cache."""
        data = text.encode(errors="replace")
        root = os.path.join(self.scratch, "draft-" + hashlib.sha256(os.fsencode(name) + b"\0" + data).hexdigest()[:16])
        if os.path.isdir(root):
            os.utime(root)
            return root
        staged = tempfile.mkdtemp(dir=self.scratch)
        os.makedirs(os.path.dirname(os.path.join(staged, name)), exist_ok=True)
        save(staged, name, data)
        with contextlib.suppress(OSError):  # Another worker may be doing the same.
            os.rename(staged, root)
            copies = [entry for entry in os.scandir(self.scratch) if entry.name.startswith("draft-")]
            if len(copies) > 2 * _KEPT_COPIES:
                for entry in sorted(copies, key=lambda entry: entry.stat().st_mtime)[:-_KEPT_COPIES]:
                    shutil.rmtree(entry.path, ignore_errors=True)
        return root

    def _link_neighbours(self, root: str, parts: Sequence[str]) -> None:
        """A copy then finds the headers and modules that the original would, `../` included."""
        for depth in range(len(parts)):
            real, mirror = (os.path.join(top, *parts[:depth]) for top in (self.folder, root))
            for name in set(os.listdir(real)) - set(os.listdir(mirror)):
                with contextlib.suppress(FileExistsError):
                    system.mirror(os.path.join(real, name), os.path.join(mirror, name))


def workspace_root(path: str) -> str:
    """The folder that goes with a file: its own, or its project's when a compile_commands.json there builds it."""
    folder = os.path.dirname(path)
    command = find_command(path, None) if language_of(path) else None
    root = os.path.commonpath([folder, os.path.realpath(command.database)]) if command else folder
    return folder if root in (os.sep, os.path.realpath(os.path.expanduser("~"))) else root
