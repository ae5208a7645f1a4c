import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli.call import values_of
from subfloor.cli.options import Answer, LimitOptions
from subfloor.features.lab.calls.image import Subject, defined_in
from subfloor.features.lab.prototypes.reader import is_name, parse_prototype
from subfloor.host.shell_words import split_words
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.operations.bench import DEFAULT_SIZE, BenchRequest, bench
from subfloor.operations.fields import Option
from subfloor.operations.options import BuildOptions
from subfloor.toolchains import language_of
from subfloor.views.bench import rows

USAGE = "subfloor bench FILE... 'PROTOTYPE' [ARG...] [-f NAME]... [--flags FLAGS]... [options]"


class Options(NamedTuple):
    words: Annotated[
        tuple[str, ...],
        Option("FILE PROTOTYPE ARG", "as for `call`; arguments that are left out are random", is_verbatim=True),
    ]
    build: BuildOptions
    limits: LimitOptions
    functions: Annotated[tuple[str, ...], Option("-f --function NAME", "in place of the prototype's")] = ()
    variants: Annotated[tuple[str, ...], Option("--flags FLAGS", "one build to time", is_verbatim=True)] = ()
    lengths: Annotated[
        str, Option("--sizes --size N", f"array lengths: 100,1000 or a sweep, 16..1M (default: {DEFAULT_SIZE})")
    ] = ""


def _sizes(text: str) -> tuple[int, ...]:
    sizes: list[int] = []
    for part in text.split(","):
        ends = [re.fullmatch(r"(\d{1,12})([kKM]?)", end.strip()) for end in part.split("..")]
        numbers = [int(end[1]) << {"": 0, "M": 20}.get(end[2], 10) for end in ends if end]
        if len(numbers) != len(ends) or len(ends) > 2 or (len(ends) == 2 and not 0 < numbers[0] <= numbers[1]):
            raise SubfloorError(f"Cannot read the sizes '{text}'. Write 1000, or 100,1000, or a sweep: 16..1M.")
        size, last = numbers[0], numbers[-1]
        while size < last:
            sizes.append(size)
            size *= 4 if last > 256 * numbers[0] else 2
        sizes.append(last)
    return tuple(sorted(set(sizes)))


def _subjects(options: Options, paths: Sequence[str], prototype: str) -> tuple[Subject, ...]:
    """Each name in each file that has it, and for compiled source under each set of flags."""
    variants = {text: split_words(text, "--flags") for text in options.variants}
    compiled = [p for p in paths if not is_built(p) and not (language_of(p) or "").startswith(("nasm", "assembler"))]
    found, used = [], set[str]()
    builds = []
    for path in paths:
        shared, takes_flags = options.build.input(path), path in (compiled or paths)
        shared = shared if takes_flags else shared._replace(cc=None, flags=())
        for text, flags in variants.items() if variants and takes_flags else [("", ())]:
            builds.append((shared._replace(flags=(*shared.flags, *flags)), text))
    for name in options.functions or [parse_prototype(prototype, [code for code, _ in builds]).name]:
        holders = [(code, text) for code, text in builds if len(paths) == 1 or defined_in(code, name)]
        if not holders:
            raise SubfloorError(f"None of these files has a function {name}. Name each function with -f.")
        holding = {code.path for code, _ in holders}
        used, is_ambiguous = used | holding, len(holding) > 1
        found += [
            Subject(code, name, f"{f'{code.path}:' * is_ambiguous}{name} {text}".strip()) for code, text in holders
        ]
    if unused := [path for path in paths if path not in used]:
        raise SubfloorError(f"{unused[0]} has none of the functions. Name its function with -f, or give it to --link.")
    return tuple(found)


def answer(asked: partial[BenchRequest], options: Options) -> Answer:
    words = options.words
    at = next((n for n, word in enumerate(words) if n and re.search(r"\)[\s;]*$", word)), None)
    if at is None:
        at = next((n for n, word in enumerate(words) if n and is_name(word) and not os.path.exists(word)), None)
    if at is None:
        raise SubfloorError(
            "Give files and then a prototype: subfloor bench sum.c 'float sum(const float a[n], int n)'."
        )
    subjects, (positional, named) = _subjects(options, words[:at], words[at]), values_of(words[at + 1 :])
    sizes = _sizes(options.lengths) if options.lengths else ()
    report = bench(asked(subjects, words[at], positional, named, sizes, limits=options.limits.limits))
    return Answer(report, rows(report))
