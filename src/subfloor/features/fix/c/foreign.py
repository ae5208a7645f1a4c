"""What a harness around one function cannot see of someone else's patch."""

import re

from subfloor.analysis.source.c.parser import File
from subfloor.analysis.source.c.tree import Function, Kind, Node, Span, Storage
from subfloor.analysis.source.c.variables import assigned_in
from subfloor.features.fix.c.harness.regions import Region, callees_of
from subfloor.features.fix.draft import Edit, edited
from subfloor.model.errors import Unknown

_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_SYSTEM_HEADER = re.compile(r"^\s*#\s*include\s*<[^>\n]*>", re.MULTILINE)
_DIRECTIVE = re.compile(r"^\s*#\s*(?:define|undef)\s+(\w+)(?:\\\n|[^\n])*", re.MULTILINE)


def _rest(file: File, own: Function, known: set[str]) -> list[str]:
    """The words of a file, less the function and what the original knows nothing of."""
    apart = (d for d in file.definitions if d.extent.holds(own.body.extent) or d.name not in known)
    text = _COMMENT.sub(lambda found: found[1] or " ", edited(file.text, (Edit(*d.extent, "") for d in apart)))
    inside = _DIRECTIVE.finditer(file.text[slice(*own.extent)])
    text = _DIRECTIVE.sub(lambda found: found[0] * (found[1] in known), text + "".join(f"\n{d[0]}" for d in inside))
    return re.findall(r"\w+|\S", _SYSTEM_HEADER.sub("", text))


def unseen(before: File, after: File, old: Function, new: Function) -> str:
    """Why running the function would not show all that the patch does."""
    if [one.type.canonical for one in old.parameters] != [one.type.canonical for one in new.parameters]:
        return f"it changes the parameters of `{old.name}`"
    if old.result.canonical != new.result.canonical:
        return f"it changes the result type of `{old.name}`"
    known = set(re.findall(r"\w+", before.text))
    if _rest(before, old, known) != _rest(after, new, known):
        return f"it changes code outside `{old.name}`"
    return ""


def _reach(statements: list[Node]) -> tuple[set[str], set[str]]:
    """The globals that they name, and the variables from outside that they set."""
    roots = [*statements, *(callee.body for callee in callees_of(statements))]
    named = (node.variable for root in roots for node in root.walk() if node.variable)
    shared = {v.name for v in named if v.storage in (Storage.GLOBAL, Storage.STATIC) and not v.type.element.is_const}
    own = {node.variable for statement in statements for node in statement.find(Kind.DECLARE)}
    taken = (node.parts[0].variable for statement in statements for node in statement.find(Kind.ADDRESS))
    return shared, {one.name for one in (*assigned_in(statements), *taken) if one and one not in own}


def require_same_reach(region: Region, patched: Function, span: Span) -> None:
    """The harness watches only what the original can change."""
    inside = [node for node in patched.body.walk() if span.holds(node.extent) and node.extent.start < node.extent.end]
    statements = [node for node in inside if not node.parent or not span.holds(node.parent.extent)]
    (old_shared, old_set), (new_shared, new_set) = _reach(region.statements), _reach(statements)
    if more := (new_shared - old_shared) | (set() if region.is_whole else new_set - old_set):
        raise Unknown(f"it reaches `{min(more)}`, which the original leaves alone")
