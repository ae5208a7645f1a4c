"""Flags that drop one duty of floating point each, and change no result.

Without errno, a square root is one instruction. Without traps, both arms of a branch may be computed; only the status
flags of <fenv.h> could tell, so a file that uses those is left alone.
"""

import re
from collections.abc import Iterator

from subfloor.analysis.source.c.causes import trapping
from subfloor.analysis.source.c.tree import Kind, Sort
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import Change

_STATUS_FLAGS = re.compile(r"\b(c?fenv\b|fe(test|enable|get|hold)except|FENV_ACCESS|_mm_[gs]etcsr|SIGFPE)")
NO_ERRNO = Change(
    "-fno-math-errno",
    "Build with -fno-math-errno, so that maths need not call the library to set errno",
    flags=("-fno-math-errno",),
    assumes=frozenset({"no-errno"}),
    is_hint=True,
)


def reads_status_flags(site: Site) -> bool:
    return bool(_STATUS_FLAGS.search(site.text))


def changes(site: Site) -> Iterator[Change]:
    loop, settings = site.loop, site.settings
    if site.is_hopeless:
        return
    if settings.sets_errno and (loop.maths or any("rint" in call.name for call in loop.calls)):
        yield NO_ERRNO
    has_float_call = any(call.type.sort is Sort.FLOAT for call in site.node.body.find(Kind.CALL))
    is_done = not site.attribute('optimize("no-trapping-math")')
    if settings.may_trap and not is_done and (trapping(loop) or has_float_call) and not reads_status_flags(site):
        # As a flag it reaches the file's other functions, where it can change which products are fused.
        if attribute := site.option("no-trapping-math"):
            summary = f"Let `{site.function.name}` ignore floating-point traps, which only <fenv.h> could tell"
            yield Change("no-trapping-math", summary, attribute, is_hint=True, is_general=True)
        summary = "Build with -fno-trapping-math, which changes no result, only the status flags of <fenv.h>"
        yield Change("-fno-trapping-math", summary, flags=("-fno-trapping-math",), is_hint=True)
