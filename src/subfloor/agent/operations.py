"""The operations as tools. A tool's schema comes from its request, and its description from its docstring."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_type_hints

from subfloor.agent.requests import Builder, request_schema
from subfloor.agent.tool import Context, Tool
from subfloor.commands import COMMANDS, function
from subfloor.operations.schemas import record
from subfloor.views.text import plain

OPERATIONS = {name: command.effect for name, command in COMMANDS.items() if command.effect}
_STATUSES = {1: "something fails", 3: "something is unknown, which is no pass"}


class Overrides(NamedTuple):
    """How a command differs for a model."""

    fixed: Mapping[str, Any] = {}  # Fields that bound the work.
    statuses: Mapping[int, str] = {}
    of_operation: Mapping[str, Any] = {}  # More arguments for it.
    of_view: Mapping[str, Any] = {}


_OVERRIDES = {
    "survey": Overrides({"top": 20}),
    "inspect": Overrides({"detail_limit": 40, "lists_all": False}),
    "check": Overrides({"cite_limit": 20}, {0: "all holds"}, of_view={"limit": 20}),
    "diff": Overrides(
        {"listing_limit": 12, "facts_limit": 400_000},
        {0: "the code is the same", 1: "the code differs"},
        of_view={"everything": False},
    ),
    "fix": Overrides(statuses={0: "it holds, already or with the patch", 1: "no patch passed"}),
    "audit": Overrides(of_view={"is_full": True}),
    "trace": Overrides(of_operation={"limit": 1000}),
    "profile": Overrides(of_view={"limit": 5}),
    "superopt": Overrides(of_view={"written": None}),
}


def _with_sets(request: Any) -> tuple[Any, bool]:
    """Of `call` or `bench`, and whether it has a set or a range."""
    from subfloor.features.lab.calls.inputs import has_several, spread

    named = {name: spread(name, value) for name, value in request.named.items()}
    return request._replace(named=named), has_several(named.values())


def _text(name: str, view: str, overrides: Overrides, report: Any) -> str:
    parts = [plain(function("views", view)(report, **overrides.of_view))]
    # On the command line a program's output passes straight through, so its view leaves it out.
    for field in ("stdout", "stderr", "assembly", "patch") if name != "call" else ():
        if content := getattr(report, field, None):
            parts.append(f"{field}:\n{content}")
    # The verdict comes first, since the rest may be on later pages.
    meaning = {**_STATUSES, **overrides.statuses}.get(report.status)
    return "\n".join([f"Status {report.status}: {meaning}."] * bool(meaning) + parts)


def operation_tool(name: str) -> Tool:
    effect, overrides = OPERATIONS[name], _OVERRIDES.get(name, Overrides())
    operation = function("operations", COMMANDS[name].operation)
    request = get_type_hints(operation).get("request")

    def act(arguments: dict[str, Any], context: Context) -> str:
        builder = Builder(context)
        given = [builder.request(request, arguments)._replace(**overrides.fixed)] if request else []
        if context.narrow:
            context.narrow(builder.guard)
        if name in ("call", "bench"):
            given[0], is_several = _with_sets(given[0])
            if is_several and name == "call":
                return _text(name, "call.rows_of_each", overrides, function("operations", "call.call_each")(*given))
        return _text(name, COMMANDS[name].view, overrides, operation(*given, **overrides.of_operation))

    description = " ".join((operation.__doc__ or "").split()) + " This runs the code." * (effect == "runs code")
    schema = request_schema(request) if request else record({})
    return Tool(name, description, schema, effect, act)
