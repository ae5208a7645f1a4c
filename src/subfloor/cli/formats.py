"""`--format`, for the commands that CI runs. It never changes the exit status."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

from subfloor.model.errors import SubfloorError
from subfloor.operations.fields import Option

if TYPE_CHECKING:
    from subfloor.views.ci import Annotation

FORMAT_HELP = "for CI: GitHub annotations, SARIF 2.1.0, or a summary for a pull request"
Format = Annotated[Literal["text", "github", "sarif", "markdown"], Option("--format", FORMAT_HELP)]


class _Chosen(Protocol):
    @property
    def json(self) -> bool: ...
    @property
    def format(self) -> str: ...


def formatted(
    options: _Chosen,
    heading: str,
    annotations: Callable[[], Sequence["Annotation"]],
    table: Callable[[], str] = str,
) -> str | None:
    """The text of an `Answer`: None when the usual report was asked for."""
    if options.format == "text":
        return None
    if options.json:
        raise SubfloorError(f"--json and --format {options.format} each take the whole output. Keep one.")
    if options.format == "csv":
        return table()
    from subfloor.views import ci

    write = {"github": ci.github, "sarif": ci.sarif, "markdown": ci.markdown}[options.format]
    return write(heading, annotations())
