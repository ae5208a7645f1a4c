"""Did the compiler do what I assumed? The names in `__all__` are the whole public Python interface."""

from typing import TYPE_CHECKING

from subfloor.version import __version__

if TYPE_CHECKING:
    from subfloor.api import Code, Program, SubfloorError, Verdict, load

__all__ = ["Code", "Program", "SubfloorError", "Verdict", "__version__", "load"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line does not pay for it.
    if name in __all__:
        from subfloor import api

        return getattr(api, name)
    raise AttributeError(f"module 'subfloor' has no attribute {name!r}")
