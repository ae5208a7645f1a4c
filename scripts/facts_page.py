"""Write docs/facts.md from the definitions of the facts."""

from pathlib import Path

from subfloor.operations.vocabulary import vocabulary

PAGE = Path(__file__).parent.parent / "docs" / "facts.md"
INTRODUCTION = """\
# Facts

<!-- Written by scripts/facts_page.py from the definitions. -->

A fact is about a function or, with `--line`, about a source loop. `subfloor facts` prints this list.

A source loop may become several machine loops (a vector body, a remainder, a fallback for overlapping arrays) or none.
Its **main loop** is the one that does the bulk of the work on a long input with no overlap. With `--line`, counts cover
the main loop alone, with the loops inside it; if no machine loop is left, they cover the code from the loop's lines.

A function includes its `.cold` part, and a kernel the routines placed in its section. A symbol without a size reaches
to the next global or function symbol. Counts are of instructions in the listing, not of executions. A fact of the other
kind of processor is unknown.
"""


def page() -> str:
    parts = [INTRODUCTION]
    for processor in (None, "CPU", "GPU"):
        rows = (f"| `{f.usage}` | {f.type} | {f.meaning} |\n" for f in vocabulary().facts if f.processor == processor)
        heading = f"## {processor or 'Any processor'}\n\n| Fact | Type | Meaning |\n| --- | --- | --- |\n"
        parts.append(heading + "".join(rows))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
