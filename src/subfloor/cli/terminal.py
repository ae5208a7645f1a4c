"""Drawing rows and progress on a terminal."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from subfloor.host.progress import Stage, stages
from subfloor.views.text import Row, Span, harmless, no_command, unstyled

_COLOURS = {
    "title": "1", "good": "32", "bad": "1;31", "warning": "33", "unknown": "35", "faint": "2", "source": "36",
    "label": "34", "flow": "35", "packed": "32",
}  # fmt: skip
_MAX_WIDTH = 120
_BAR = 24
_PATIENCE, _REDRAW = 0.8, 0.2  # Seconds.


def wants_colour(choice: str, stream: TextIO) -> bool:
    if choice != "auto":
        return choice == "always"
    return not os.environ.get("NO_COLOR") and stream.isatty() and os.environ.get("TERM") != "dumb"


def _wrapped(line: Row, width: int) -> Iterator[list[Span]]:
    current, used = list[Span](), 0
    for span in line.spans:
        for word in re.findall(r"\s*\S+\s*|\s+", span.text):
            if used + len(word.rstrip()) > width and used > (line.hanging or 0) + 20:
                yield current
                current, used = [Span(" " * (line.hanging or 0))], line.hanging or 0
            if current and current[-1].style == span.style:
                current[-1] = Span(current[-1].text + word, span.style)
            else:
                current.append(Span(word, span.style))
            used += len(word)
    yield current


def _coloured(spans: Iterable[Span]) -> str:
    texts = ((harmless(text), _COLOURS[style] if style and text else "") for text, style in spans)
    return "".join(f"\x1b[{code}m{text}\x1b[0m" if code else text for text, code in texts)


def draw(rows: Iterable[Row], colour: bool, stream: TextIO) -> None:
    """Prose wraps on a terminal only, so that it can be searched in a log."""
    width = min(os.get_terminal_size(stream.fileno()).columns or _MAX_WIDTH, _MAX_WIDTH) if stream.isatty() else None
    lines = []
    for line in rows:
        for spans in _wrapped(line, width - 1) if width and line.hanging is not None else [line.spans]:
            lines.append((_coloured(spans) if colour else unstyled(spans)).rstrip())
    print("\n".join(map(no_command, lines)), file=stream)


def _progress_line(open_stages: Sequence[Stage]) -> str:
    """Of the outermost stage that knows how far it is, with what is being done within it."""
    counted = next((stage for stage in open_stages if stage.share is not None), None)
    what = harmless(open_stages[-1].what)
    if not counted or counted.share is None:
        return f"{time.monotonic() - open_stages[0].started:.0f} s  {what}"
    filled, left = round(_BAR * counted.share), counted.seconds_left
    rest = "" if left is None else f", {left:.0f} s left" if left < 100 else f", {left / 60:.0f} min left"
    return f"[{'#' * filled}{'.' * (_BAR - filled)}] {counted.share:.0%}{rest}  {what}"


def _draw_progress(terminal: int, ended: threading.Event) -> None:
    """It writes past Python's buffer, whose lock a fork could inherit."""
    is_shown, wait = False, _PATIENCE
    with suppress(OSError):
        while not ended.wait(wait):
            line = _progress_line(now) if (now := stages()) else ""
            if line or is_shown:
                width = os.get_terminal_size(terminal).columns or _MAX_WIDTH
                os.write(terminal, f"\r{line[: width - 1]}\x1b[K".encode(errors="replace"))
            is_shown, wait = bool(line), _REDRAW
        if is_shown:
            os.write(terminal, b"\r\x1b[K")


@contextmanager
def showing_progress() -> Iterator[None]:
    """On a terminal, once the work has taken a noticeable time."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    ended = threading.Event()
    drawer = threading.Thread(target=_draw_progress, args=(sys.stderr.fileno(), ended), daemon=True)
    drawer.start()
    try:
        yield
    finally:
        ended.set()
        drawer.join()
