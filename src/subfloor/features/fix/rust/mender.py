"""Loops in Rust."""

import os
import re
from collections.abc import Iterator

from subfloor.features.fix.draft import Change, Draft
from subfloor.features.fix.mender import Comparison, Mender
from subfloor.features.fix.rust import running, slicing, zipping
from subfloor.features.fix.rust.loops import Loop, loop_at, walk, written
from subfloor.features.fix.workshop import Judgement
from subfloor.model.errors import Unknown
from subfloor.model.program import Build
from subfloor.model.wording import listed

_REMEDIES = (slicing, zipping)
_NAMES_A_FILE = re.compile(r"\bmod\s+[\w#]+\s*;|\binclude\w*!")


class RustMender(Mender):
    @staticmethod
    def other_files(build: Build) -> Iterator[str]:
        yield from build.read
        for folder, inner, names in os.walk(os.path.dirname(os.path.abspath(build.source))) if build.is_package else ():
            # Cargo marks its own output, which holds generated source.
            inner[:] = [] if "CACHEDIR.TAG" in names else sorted(name for name in inner if not name.startswith("."))
            yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(".rs"))

    @staticmethod
    def needs_overlay(build: Build, text: str) -> bool:
        return build.is_package or bool(_NAMES_A_FILE.search(text))

    @property
    def _loop(self) -> Loop | None:
        return loop_at(self.start.text, self.start.marks[0]) if self.start.marks else None

    def cause(self, judgement: Judgement) -> str:
        loop = self._loop
        found = loop.subscripts if loop else []
        open_ = [one for one in found if loop and (one.offset or written(loop.end) != f"{one.sequence}.len()")]
        if not (loop and open_ and "bounds_checks" in self.goal.expectation.text):
            return judgement.advice
        names = listed(f"`{one.sequence}`" for one in open_)
        return f"The range `{written(loop.range)}` is not tied to the length of {names}."

    def changes(self, draft: Draft, judgement: Judgement) -> Iterator[Change]:
        if not draft.changes and (loop := self._loop):
            yield from (change for remedy in _REMEDIES for change in remedy.changes(draft.text, loop))

    def is_touched_by(self, change: Change) -> bool:
        start, end = loop.span(loop.function) if (loop := self._loop) else (0, -1)
        return any(edit.start <= end and start <= edit.end for edit in change.edits)

    def adopted(self, draft: Draft) -> Draft:
        """Each line of the function may now hold the loop, as a `for` or as a chain of adaptors."""
        if not (loop := self._loop):
            return draft
        if sum(node.type == "for_expression" for node in walk(loop.function)) == 1:
            start, end = loop.span(loop.function)
        else:
            start, end = loop.span(loop.node)
        start, end = draft.moved(start), draft.moved(end, is_end=True)
        return draft._replace(marks=(start, *(at + 1 for at in range(start, end) if draft.text[at] == "\n")))

    def compare(self, draft: Draft, is_foreign: bool) -> Comparison:
        try:
            if not (loop := self._loop) or not self.goal.runs_here:
                raise Unknown("it is built for another kind of processor" if loop else "no `for` was found there")
            start, end = loop.span(loop.function.child_by_field_name("body") or loop.function)
            if is_foreign and not all(start < edit.start and edit.end < end for edit in draft.changes[0].edits):
                raise Unknown("it changes code outside the function's body")
            texts = self.start.text, draft.text
            if self.shop.overlay:  # The rest of its file needs the rest of its crate.
                head = re.sub(r"^pub\s*\([^()]*\)", "", self.start.text[loop.span(loop.function)[0] : start])
                body = draft.text[draft.moved(start) : draft.moved(end, is_end=True)]
                texts = head + self.start.text[start:end], head + body
            return running.compare(self.shop, self.build, loop, texts, draft.flags)
        except Unknown as reason:
            return Comparison(note=str(reason))
