"""A function of the user's as a tool."""

import re
from typing import Any

from subfloor.agent.tool import Context, Native, Tool
from subfloor.features.lab.calls.image import Subject, defined_in
from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.features.lab.prototypes.values import json_schema
from subfloor.model.errors import SubfloorError
from subfloor.model.limits import Limits
from subfloor.operations.call import CallRequest, call
from subfloor.views.call import problem_rows
from subfloor.views.text import plain


def require(native: Native) -> None:
    """A fault in the user's file is for the user to hear about, before any model is asked."""
    name = parse_prototype(native.prototype, [native.code]).name
    if not defined_in(native.code, name):
        raise SubfloorError(f"{native.code.path} has no function {name}. Give the prototype the function's own name.")


def native_tool(native: Native) -> Tool:
    prototype = parse_prototype(native.prototype, [native.code])

    def act(arguments: dict[str, Any], context: Context) -> Any:
        limits = Limits(seconds=context.rules.seconds / 2, output=1 << 20, has_flag=False)
        report = call(CallRequest(Subject(native.code), native.prototype, (), arguments, limits, once=True))
        problems = plain(problem_rows(report.problems))
        if not report.returned:
            raise SubfloorError(f"{prototype.name} did not return.\n{problems}")
        more = {"arrays": report.changed, "stdout": report.stdout, "stderr": report.stderr, "problems": problems}
        more = {key: value for key, value in more.items() if value}
        return {"result": report.result, **more} if more else report.result

    name = re.sub(r"[^\w-]+", "_", prototype.name, flags=re.ASCII)[:64]
    return Tool(name, f"Call the native function {prototype}.", json_schema(prototype), "runs code", act)
