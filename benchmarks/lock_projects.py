"""lz4 and zlib-ng at any commit, one hot file at a time, for the benchmarks of the lock."""

import contextlib
import hashlib
import io
import os
import shutil
import subprocess
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from harness import DOWNLOADS

from subfloor.cli.main import main


class Project(NamedTuple):
    name: str
    hot: tuple[str, ...]  # Globs.
    templates: Mapping[str, str]  # A header with hot code, and the file that holds it.
    made: Mapping[str, str]  # Headers that its configuration would make, and from what.
    flags: tuple[str, ...]


LZ4 = Project("lz4", ("lib/lz4.c", "lib/lz4hc.c"), {}, {}, ("-O2",))
ZLIB_NG = Project(
    "zlib-ng",
    (
        *("deflate*.c", "inflate.c", "inftrees.c", "trees.c", "insert_string*.c", "adler32.c", "crc32_braid.c"),
        *("chunkset.c", "compare256.c", "slide_hash.c", "arch/generic/*.c"),
    ),
    {
        "match_tpl.h": "*compare256*.c",
        "inffast_tpl.h": "*chunkset*.c",
        "chunkset_tpl.h": "*chunkset*.c",
        "insert_string_tpl.h": "insert_string.c",
        "deflate_p.h": "deflate_fast.c",
        "inflate_p.h": "inflate.c",
        "trees_emit.h": "trees.c",
    },
    {"zlib.h": "zlib.h.in", "zconf.h": "zconf.h.in", "zlib_name_mangling.h": "zlib_name_mangling.h.empty"},
    (
        *("-O2", "-I.", "-DZLIB_COMPAT", "-DNDEBUG", "-DHAVE_BUILTIN_CTZ", "-DHAVE_BUILTIN_CTZLL"),
        *("-DHAVE_ATTRIBUTE_ALIGNED", "-DHAVE_POSIX_MEMALIGN", "-DDISABLE_RUNTIME_CPU_DETECTION"),
    ),
)
PROJECTS = {project.name: project for project in (LZ4, ZLIB_NG)}


class Outcome(NamedTuple):
    status: int
    out: str


class Checkout:
    """A tree of its own, so that the repository is only read."""

    def __init__(self, project: Project, repository: str, purpose: str) -> None:
        self.project, self._repository = project, os.path.abspath(repository)
        self.home = DOWNLOADS / "lock" / purpose / project.name
        self.tree = self.home / "tree"
        self.tree.mkdir(parents=True, exist_ok=True)
        self._locks: dict[Path, str] = {}

    def git(self, *words: str) -> str:
        environment = {**os.environ, "GIT_INDEX_FILE": str(self.home / "index")}
        command = ["git", "-C", self._repository, f"--work-tree={self.tree}", *words]
        return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout

    def move_to(self, commit: str) -> None:
        self.git("read-tree", "-u", "--reset", commit)
        for name, pattern in self.project.made.items():
            if (self.tree / pattern).exists():
                (self.tree / name).write_text((self.tree / pattern).read_text().replace("@ZLIB_SYMBOL_PREFIX@", ""))

    def touched(self, commit: str) -> list[str]:
        names = self.git("diff-tree", "-r", "--name-only", "--diff-filter=M", f"{commit}^", commit).split()
        wanted = [self.project.templates.get(name, name) for name in names]
        every = self.git("ls-tree", "-r", "--name-only", commit).split()
        hot = [name for name in every if any(fnmatch(name, glob) for glob in self.project.hot)]
        return [name for name in hot if any(fnmatch(name, glob) for glob in wanted)]

    def built(self, name: str, *flags: str) -> Path | None:
        """Each text is compiled once. None if it does not compile with these flags."""
        command = ["gcc", "-g", "-w", *self.project.flags, *flags, name]
        text = subprocess.run([*command, "-E"], cwd=self.tree, capture_output=True, timeout=300)
        path = self.home / f"{hashlib.sha256(text.stdout + repr(command).encode()).hexdigest()[:16]}.o"
        if not path.exists() and not text.returncode:
            part = path.with_suffix(".part")
            if not subprocess.run([*command, "-c", "-o", part], cwd=self.tree, capture_output=True).returncode:
                part.rename(path)
        return path if path.exists() else None

    def _run(self, built: Path, *words: str) -> Outcome:
        """In this process, since starting one takes as long as a small check."""
        shutil.copy(built, self.tree / "hot.o")
        out = io.StringIO()
        with contextlib.chdir(self.tree), contextlib.redirect_stdout(out), contextlib.redirect_stderr(out):
            status = main([*words, "--lockfile", "subfloor.lock", "-j", "1"])
        return Outcome(status, out.getvalue())

    def locked(self, built: Path) -> str:
        """The text of its lock; empty if it has no code. The tree must hold its source."""
        if built not in self._locks:
            lock = self.tree / "subfloor.lock"
            lock.unlink(missing_ok=True)
            self._locks[built] = "" if self._run(built, "lock", "hot.o").status else lock.read_text()
        return self._locks[built]

    def checked(self, lock: str, built: Path, *words: str) -> Outcome:
        (self.tree / "subfloor.lock").write_text(lock)
        return self._run(built, "check", "--locked", *words)
