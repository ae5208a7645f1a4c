"""Any report as JSON."""

import json

from subfloor.model.target import Target
from subfloor.views.text import harmless_json

SCHEMA_VERSION = 1
"""Fields are only ever added under one version."""


_SCALARS = frozenset({str, int, float, bool, type(None)})


def _plain(value: object) -> object:
    if isinstance(value, Target):
        return value.name
    if isinstance(value, tuple | list):
        items = [item if type(item) in _SCALARS else _plain(item) for item in value]
        fields = getattr(value, "_fields", None)
        return dict(zip(fields, items, strict=True)) if fields else items
    if isinstance(value, dict):
        return {key: item if type(item) in _SCALARS else _plain(item) for key, item in value.items()}
    return value


def as_json(report: object) -> str:
    fields = _plain(report)
    assert isinstance(fields, dict)
    return harmless_json(json.dumps({"schema_version": SCHEMA_VERSION, **fields}))
