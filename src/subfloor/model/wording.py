"""Small pieces of English."""

from collections.abc import Iterable


def plural(count: int, noun: str, many: str = "") -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def listed(items: Iterable[str], limit: int = 6) -> str:
    """'a, b and c', cut short past the limit."""
    words = list(dict.fromkeys(items))
    if len(words) > limit:
        words = [*words[:limit], f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
