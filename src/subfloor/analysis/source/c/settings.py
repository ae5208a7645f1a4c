"""What the flags of gcc and clang say about a program's meaning, and about how hard to try."""

from collections.abc import Sequence
from typing import NamedTuple

from subfloor.analysis.source.c.dependence import Rules
from subfloor.model.program import Build

_FAST = ("-Ofast", "-ffast-math")
_UNSAFE = (*_FAST, "-funsafe-math-optimizations")


class Settings(NamedTuple):
    flags: Sequence[str]
    is_clang: bool
    version: int = 0  # The compiler's first number.

    def last(self, *names: str) -> str:
        """Of the flags that start with one of these."""
        return next((flag for flag in reversed(self.flags) if flag.startswith(names)), "")

    def _is_on(self, name: str, default: bool, opposites: Sequence[str] = ()) -> bool:
        said = self.last(f"-f{name}", f"-fno-{name}", *opposites)
        return said == f"-f{name}" if said else default

    @property
    def level(self) -> str:
        return {"": "-O0", "-O": "-O1"}.get(level := self.last("-O"), level)

    @property
    def sets_errno(self) -> bool:
        return self._is_on("math-errno", True, _FAST)

    @property
    def may_trap(self) -> bool:
        return self._is_on("trapping-math", not self.is_clang, _UNSAFE)

    @property
    def allows_interposition(self) -> bool:
        """Whether a call of an exported function may reach another library's."""
        is_shared = self.last("-fPIC", "-fpic", "-fPIE", "-fpie", "-fno-pic", "-fno-PIC").lower() == "-fpic"
        return is_shared and self._is_on("semantic-interposition", True)

    @property
    def reorders(self) -> bool:
        return self.last("-fassociative-math", "-fno-associative-math", "-fno-fast-math", *_UNSAFE) in (
            "-fassociative-math",
            *_UNSAFE,
        )

    @property
    def fuses_freely(self) -> bool:
        """Whether the optimiser chooses which products to fuse with sums. Else the text of an expression does."""
        said = self.last("-ffp-contract=", *_FAST)
        return said not in ("-ffp-contract=off", "-ffp-contract=on") if said else not self.is_clang

    @property
    def has_simd_pragmas(self) -> bool:
        return bool(self.last("-fopenmp"))

    @property
    def vectorizer_switch(self) -> str:
        return self.last(*(f"-f{no}{name}vectorize" for no in ("", "no-") for name in ("", "tree-", "tree-loop-")))

    @property
    def is_thrifty(self) -> bool:
        """Whether it is gcc with the cost model of -O2."""
        model = self.last("-fvect-cost-model")
        is_default = self.level == "-O2" and not self.vectorizer_switch
        return not self.is_clang and (model.endswith("very-cheap") if model else is_default)

    @property
    def rules(self) -> Rules:
        return Rules(
            self._is_on("strict-aliasing", True),
            self._is_on("wrapv", False, ()) or "-fno-strict-overflow" in self.flags,
        )


def settings_of(build: Build, added: Sequence[str] = ()) -> Settings:
    major = build.version.partition(".")[0]
    return Settings(
        (*build.flags, *added), "-Qunused-arguments" in build.command, int(major) if major.isdecimal() else 0
    )
