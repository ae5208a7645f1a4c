"""A survey as a map: a frame for each file, and in it a tile for each row with a finding."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from subfloor.model.grouping import grouped
from subfloor.operations.survey import SHOWN, Row, SurveyReport
from subfloor.views.treemap import Box, tiles

FAMILIES = {
    "vectors": ("scalar", "narrow", "no-tensor", "tensor-emulated", "tensor-serialized"),
    "registers": ("spills", "occupancy"),
    "work": ("call", "bounds-check", "fp64"),
    "waiting": ("chain", "bank-conflicts", "uncoalesced"),
}
_FAMILY_OF = {kind: family for family, kinds in FAMILIES.items() for kind in kinds}
_MAP = Box(0, 0, 1100, 340)
_MAX_FILES, _MAX_TILES, _LABEL = 80, 60, 16
_LEAST_AREA = 0.012  # Of each of the first rows.


class Tile(NamedTuple):
    family: str  # Or "none" for the loops without a finding, or "file" for a frame.
    box: Box  # In shares of the map.
    label: str = ""  # Where it fits.
    rank: int = 0  # Of its row, from 1.


def family_of(row: Row) -> str:
    return _FAMILY_OF[row.findings[0].kind] if row.findings else "none"


def is_timed(report: SurveyReport) -> bool:
    return any(row.share for row in report.rows)


def _shares(box: Box) -> Box:
    return Box(box.x / _MAP.width, box.y / _MAP.height, box.width / _MAP.width, box.height / _MAP.height)


def _file_tiles(rows: dict[int, Row], sizes: dict[int, float], ranks: Sequence[int], box: Box) -> Iterator[Tile]:
    """The loops without a finding make one tile."""
    shown = [rank for rank in ranks if rank in rows and rows[rank].findings][:_MAX_TILES]
    rest = sum(sizes[rank] for rank in set(ranks) - set(shown))
    parts = sorted([(sizes[rank], rank) for rank in shown] + [(rest, 0)] * (len(shown) < len(ranks)), reverse=True)
    for (_, rank), tile in zip(parts, tiles([size for size, _ in parts], box), strict=True):
        label = str(rank) * (min(tile.width / (1 + len(str(rank))) * 2, tile.height) > _LABEL)
        yield Tile(family_of(rows[rank]), _shares(tile), label, rank) if rank else Tile("none", _shares(tile))


def map_of(report: SurveyReport, most_rows: int) -> Iterator[Tile]:
    """Area is the share of the samples, or else instructions. Only the first `most_rows` get tiles of their own."""
    rows, timed = dict(enumerate(report.rows, 1)), is_timed(report)
    sizes = {rank: (row.share or 0) if timed else row.facts.get("instructions") or 1 for rank, row in rows.items()}
    if not timed:  # The loops that matter most are often the smallest.
        least = sum(sizes.values()) * _LEAST_AREA
        sizes |= {rank: max(sizes[rank], least / max(rank / SHOWN, 1) ** 2) for rank in rows if rows[rank].findings}
    files = grouped((row.file or row.library or row.target, rank) for rank, row in rows.items() if sizes[rank])
    totals = {name: sum(sizes[rank] for rank in ranks) for name, ranks in files.items()}
    names = sorted(totals, key=totals.__getitem__, reverse=True)[:_MAX_FILES]
    first = dict(enumerate(report.rows[:most_rows], 1))
    for name, box in zip(names, tiles([totals[name] for name in names], _MAP), strict=True):
        has_label = box.height > 2 * _LABEL and box.width > 3 * _LABEL
        inside = box._replace(y=box.y + _LABEL, height=box.height - _LABEL) if has_label else box
        yield from _file_tiles(first, sizes, files[name], inside)
        yield Tile("file", _shares(box), os.path.basename(name) * has_label)
