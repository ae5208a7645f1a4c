"""Facts about instructions that the user names."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase, translate
from functools import cache

from subfloor.facts.registry import GLOB, Observed, fact
from subfloor.facts.scope import Scope
from subfloor.model.errors import suggestion
from subfloor.model.instruction import Form, Work
from subfloor.model.wording import plural


@cache
def _mnemonic_test(glob: str) -> Callable[[Form], bool]:
    match = re.compile(translate(glob.strip()), re.IGNORECASE).match
    wants_padding = "nop" in glob.lower()
    return cache(
        lambda form: (
            any(map(match, (form.mnemonic, *form.spellings))) and (wants_padding or form.work is not Work.PADDING)
        )
    )


@cache
def _never_matches(glob: str, mnemonics: frozenset[str]) -> str:
    if any(map(re.compile(translate(glob.strip()), re.IGNORECASE).match, mnemonics)):
        return ""
    return f'"{glob}" matches no instruction of this processor.{suggestion(glob, mnemonics)}'


def _mistake(scope: Scope, glob: str) -> str:
    """Why finding nothing says nothing about the code."""
    target = scope.function.target
    if len(words := glob.split()) > 1:
        return f'"{glob}" has operands, but only the mnemonic is matched. Write "{words[words[0][0] == "@"]}".'
    if target.arch.pattern_fault:
        return target.arch.pattern_fault()(glob, target.name, sorted({form.mnemonic for form in scope.census}))
    mnemonics = scope.function.unit.mnemonics()
    return _never_matches(glob, mnemonics) if mnemonics else ""


@fact(int, argument=GLOB, is_tally=True)
def count(scope: Scope, glob: str) -> Observed:
    """Instructions whose mnemonic matches, in any letter case. x86 mnemonics are Intel's, and a prefix can be
    named (`lock*`); SASS and PTX ones include
    their suffixes (`HMMA.16816.F32`)."""
    if re.match(r"(lock|rep(n?[ez])?)(\*| |$)", glob, re.IGNORECASE) and not scope.function.target.is_gpu:
        prefixed = (
            (i, i.text.split()[: i.text.split().index(i.mnemonic) + 1])
            for i in scope.instructions
            if f" {i.mnemonic} " in f"{i.text} "
        )
        found = [
            i for i, words in prefixed if any(fnmatchcase(form, glob.lower()) for form in (words[0], " ".join(words)))
        ]
        return Observed(len(found), f"{scope.subject} has {plural(len(found), 'instruction')} matching {glob}.", found)
    total, evidence = scope.having(_mnemonic_test(glob))
    if total:
        return Observed(total, f"{scope.subject} has {plural(total, 'instruction')} matching {glob}.", evidence)
    if mistake := _mistake(scope, glob.strip()):
        return Observed(None, mistake)
    return Observed(0, f"{scope.subject} has no instruction matching {glob}.")


@fact(bool, argument=GLOB, is_tally=True)
def uses(scope: Scope, glob: str) -> Observed:
    """At least one instruction's mnemonic matches, as for `count`."""
    counted = count(scope, glob)
    return counted._replace(value=None if counted.value is None else counted.value > 0)
