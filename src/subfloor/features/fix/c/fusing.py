"""Which products gcc fuses with sums. Flags and hints change that in other loops too, and with it their rounding."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from subfloor.features.fix.workshop import Version
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Work


class Product(NamedTuple):
    line: str  # By its text, since a patch moves lines.
    is_fused: bool


def _products(version: Version, apart: range) -> Iterator[Product]:
    selector, sources = version.selector, version.selector.sources
    for function in selector.program.functions:
        with suppress(Unknown):
            body = selector.scope(function).body
            for index, instruction in enumerate(body.code):
                form = instruction.form
                frames = body.frames(index) if form.floating and form.work in (Work.MULTIPLY, Work.MULTIPLY_ADD) else ()
                if frames and not any(f.line in apart and sources.real(f.file) == version.path for f in frames):
                    line = sources.line(frames[0].file, frames[0].line) or ""
                    yield Product(line.strip(), form.work is Work.MULTIPLY_ADD)


def fused_otherwise(before: Version, old: range, after: Version, new: range) -> str:
    """A line whose products are fused in one version alone. `old` and `new` are the lines that are left out."""
    were, are = set(_products(before, old)), set(_products(after, new))
    if not any(product.is_fused for product in were | are):
        return ""
    shared = {product.line for product in were} & {product.line for product in are}
    changed = sorted(were ^ are, key=lambda product: (product.line not in shared, product))
    return next((product.line for product in changed if product.line), "")
