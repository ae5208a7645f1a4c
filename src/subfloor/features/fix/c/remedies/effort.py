"""Flags that make the compiler try harder, or the same for one function by gcc's attribute. They change no meaning."""

from collections.abc import Iterator

from subfloor.analysis.source.c.dependence import Doubt
from subfloor.analysis.source.c.settings import Settings
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import Change

_USUAL_TESTS = 10
_COST_MODEL = "-fvect-cost-model=dynamic"
ATTRIBUTES = {_COST_MODEL: "vect-cost-model=dynamic", "-O3": "O3", "-ftree-vectorize": "tree-vectorize"}


def _flag(flag: str, why: str, *more: str) -> Change:
    return Change(flag, f"Build with {flag}, {why}", flags=(flag, *more), is_hint=True)


def _keeping_meaning(settings: Settings) -> list[str]:
    """What a higher level would turn on, and code that works at a low one may not survive."""
    is_low = settings.level == "-O0" if settings.is_clang else settings.level in ("-O0", "-O1", "-Og")
    is_typed = settings.last("-fstrict-aliasing", "-fno-strict-aliasing")
    return ["-fno-strict-aliasing"] * (is_low and not is_typed) + ["-ffp-contract=off"] * (
        is_low and not settings.is_clang
    )


def flags_alone(settings: Settings) -> Iterator[Change]:
    if settings.vectorizer_switch.startswith("-fno-"):
        yield _flag(settings.vectorizer_switch.replace("-fno-", "-f"), "which turns the vectorizer back on")
    elif settings.level not in ("-O2", "-O3", "-Ofast"):
        if settings.level == "-O1" and not settings.vectorizer_switch:
            yield _flag("-ftree-vectorize", "which turns the vectorizer on")
        kept = _keeping_meaning(settings)
        why = "at which the compiler vectorizes" + f", and keep the meaning of {settings.level}" * bool(kept)
        yield _flag("-O2" if settings.is_clang else "-O3", why, *kept)
    elif settings.is_thrifty:
        yield _flag(_COST_MODEL, "which allows a remainder loop and a test for overlap")
    if settings.level == "-O2" and not settings.is_clang and settings.last(_COST_MODEL):
        yield _flag("-O3", "at which gcc also unrolls and unswitches loops")


def changes(site: Site) -> Iterator[Change]:
    if site.is_hopeless:
        return
    for change in flags_alone(site.settings):
        yield change
        option = ATTRIBUTES.get(change.remedy) if len(change.flags) == 1 else None
        if option and (edits := site.option(option)):
            summary = f"Build `{site.function.name}` alone as with {change.remedy}"
            yield Change(option, summary, edits, is_hint=True, is_general=True, is_second_choice=True)
    pairs = sum(dependence.doubt is Doubt.OVERLAP for dependence in site.loop.carried)
    if pairs > _USUAL_TESTS and not site.settings.is_clang and not site.settings.last("--param=vect-max-version"):
        yield _flag(
            f"--param=vect-max-version-for-alias-checks={min(pairs, 100)}", "to test that many pairs for overlap"
        )
