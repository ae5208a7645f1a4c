"""Which products gcc fuses with sums. A patch changes that in its loop and in others, and with it their rounding."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from subfloor.features.fix.workshop import Version
from subfloor.model.errors import Unknown
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Work


class Multiplication(NamedTuple):
    line: str  # By its text, and the column within that, since a patch moves and indents lines.
    column: int  # Of a fused one, that of its sum. All that a macro makes has one.
    is_fused: bool
    is_packed: bool
    is_own: bool  # Of the nest that is mended.


class Rounding(NamedTuple):
    """Of one line, by columns."""

    plain: frozenset[int]
    fused: frozenset[frozenset[int]]  # In its vector code and in the rest, which may differ.


Roundings = Mapping[str, Rounding]


def _multiplications(version: Version, nest: range) -> Iterator[Multiplication]:
    selector, sources = version.selector, version.selector.sources
    for function in selector.program.functions:
        with suppress(Unknown):
            body = selector.scope(function).body
            for index, form in enumerate(instruction.form for instruction in body.code):
                frames = body.frames(index) if form.floating and form.work in (Work.MULTIPLY, Work.MULTIPLY_ADD) else ()
                if frames and (line := sources.line(frames[0].file, frames[0].line) or "").strip():
                    is_own = any(frame.line in nest and sources.real(frame.file) == version.path for frame in frames)
                    column, is_fused = frames[0].column - len(line) + len(line.lstrip()), form.work is Work.MULTIPLY_ADD
                    yield Multiplication(line.strip(), max(column, 0), is_fused, bool(form.vector_bits), is_own)


def _rounding(made: Sequence[Multiplication]) -> Rounding:
    kinds = grouped((one.is_packed, one) for one in made)
    fused = {packed: frozenset(one.column for one in some if one.is_fused) for packed, some in kinds.items()}
    # Beside vector code, plain scalar products may be only those that were moved out of the loop.
    counted = frozenset(columns for packed, columns in fused.items() if packed or columns or len(kinds) == 1)
    return Rounding(frozenset(one.column for one in made if not one.is_fused), counted)


def roundings(version: Version, nest: range) -> tuple[Roundings, Roundings]:
    """Of the nest that has these lines, and of the rest."""
    lines = grouped(((one.is_own, one.line), one) for one in _multiplications(version, nest))
    own, rest = ({line: _rounding(made) for (at, line), made in lines.items() if at == side} for side in (True, False))
    return own, rest


def fused_otherwise(were: Roundings, are: Roundings, shared_only: bool = False) -> str:
    """A line whose products may round differently. With `shared_only`, not one that was rewritten."""
    fusing = {line for side in (were, are) for line, rounding in side.items() if any(rounding.fused)}
    changed = sorted(line for line in fusing if were.get(line) != are.get(line))
    return next(iter([line for line in changed if line in were and line in are] + changed * (not shared_only)), "")
