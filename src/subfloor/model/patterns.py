"""Regular expressions that most runs of their module never use, and that take long to compile."""

import re
from typing import Any, AnyStr, cast


class _Deferred:
    def __init__(self, text: str | bytes, flags: int) -> None:
        self._text, self._flags = text, flags

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(re.compile(self._text, self._flags), name))
        return found


def deferred(text: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Compiled when one of its methods is first called. The functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _Deferred(text, flags))
