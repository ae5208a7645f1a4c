"""An operation's typed request as a JSON schema, and a model's arguments as that request."""

import os
import re
from collections.abc import Mapping
from typing import Any, get_origin, get_type_hints

from subfloor.agent.tool import Context
from subfloor.features.confinement.allowed_flags import COMPILERS
from subfloor.features.confinement.guard import Confinement
from subfloor.features.confinement.sources_only import Guard
from subfloor.features.lab.calls.image import Subject
from subfloor.host.environment import toolchain_paths
from subfloor.host.files import save
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import parse_launch
from subfloor.model.limits import Limits
from subfloor.model.program import Input
from subfloor.operations.fields import Field, fields_of, without_none
from subfloor.operations.options import BuildOptions, KernelOptions
from subfloor.operations.schemas import Schema, described, from_json, record

_ENDINGS = {
    "c": ".c", "c++": ".cpp", "rust": ".rs", "cuda": ".cu", "hip": ".hip", "ptx": ".ptx", "nasm": ".asm", "gas": ".s",
    "triton": ".py",
}  # fmt: skip
_FLAT = ("input", "subject")


def _offered(record: Any) -> dict[str, Field]:
    fields = (field._replace(hint=without_none(field.hint)) for field in fields_of(record))
    return {field.name: field for field in fields if field.option and field.option.offered}


_CODE: dict[str, Schema] = {
    "path": {"type": "string", "description": "source or a built file in the working folder"},
    "source": {"type": "string", "description": "source text, in place of path"},
    "language": {"type": "string", "enum": list(_ENDINGS), "description": "needed with source"},
    **{name: described(field) for name, field in _offered(BuildOptions).items()},
    "cc": {"type": "string", "enum": list(COMPILERS), "description": "default: the system's compiler"},
}
_LAUNCH = {name: described(field) for name, field in _offered(KernelOptions).items()}
_LAUNCH["dynamic_shared"] |= {"type": "integer"}
_NAMING: dict[str, Schema] = {
    "function": {"type": "string", "description": "default: the prototype's name"},
    "label": {"type": "string"},
}
_RECORDS = {Input: record(_CODE | _LAUNCH), Subject: record(_CODE | _NAMING)}


def request_schema(request: Any) -> Schema:
    properties, offered = dict[str, Schema](), _offered(request)
    for field in fields_of(request):
        properties |= _RECORDS[without_none(field.hint)]["properties"] if field.name in _FLAT else {}
    for name, field in offered.items():
        is_needed_list = field.is_required and get_origin(field.hint) is tuple
        properties[name] = described(field, _RECORDS) | ({"minItems": 1} if is_needed_list else {})
    return record(properties, *(name for name, field in offered.items() if field.is_required))


class Builder:
    """Every path and input goes through the guard."""

    def __init__(self, context: Context) -> None:
        self._context = context
        confinement = Confinement(context.rules.folder, context.rules.allow_run, context.scratch)
        self.guard = Guard(confinement, [*context.rules.readable, *toolchain_paths()])
        self._saved: dict[tuple[str, str], str] = {}

    def _save(self, source: str, language: str) -> str:
        if not source.strip():
            raise SubfloorError("source is empty. Give the code itself.")
        if (source, language) not in self._saved:
            name = f"source{len(self._saved) + 1 if self._saved else ''}{_ENDINGS[language]}"
            self._saved[source, language] = save(self._context.scratch, name, source + "\n")
        return self._saved[source, language]

    def _input(self, given: Mapping[str, Any]) -> Input:
        if ("path" in given) == ("source" in given):
            raise SubfloorError("Give either path, for a file, or source and language, for text.")
        path, flags = given.get("path", ""), tuple(given.get("flags", ()))
        if "source" in given:
            if "language" not in given:
                raise SubfloorError(f"Say what language the source is in: {', '.join(_ENDINGS)}.")
            path = self._save(given["source"], given["language"])
            flags += ("-I.",) * bool(re.search(r'#\s*include\s*"', given["source"]) and given["language"] != "rust")
        launch = parse_launch(given.get("block"), given.get("dynamic_shared"))
        safe = self.guard.input(Input(path, given.get("cc"), given.get("target"), flags, launch=launch))
        return safe._replace(path=self._shown(safe.path))

    def _shown(self, path: str) -> str:
        """The worker runs in the working folder. A bare name must not look like an option."""
        short = os.path.relpath(path)
        return path if short.startswith(("..", "-", "@")) else short

    def _subject(self, given: Mapping[str, Any]) -> Subject:
        return Subject(self._input(given), given.get("function", ""), given.get("label", ""))

    def request(self, request: Any, arguments: Mapping[str, Any]) -> Any:
        given, hints = dict(arguments), get_type_hints(request)
        if "right" in given and not given["right"].keys() & {"path", "source"}:
            code = {key: value for key, value in given["left"].items() if key in ("path", "source", "language")}
            given["right"] = code | given["right"]
        elif "right" in given and "language" in given["left"]:
            given["right"] = {"language": given["left"]["language"]} | given["right"]
        builders = {Input: self._input, Subject: self._subject}
        fields = {
            field: from_json(hint, given if field in _FLAT else given[field], builders)
            for field, hint in hints.items()
            if field in _FLAT or (field in _offered(request) and field in given)
        }
        seconds = self._context.rules.seconds
        if "path" in fields:
            fields["path"] = self._shown(self.guard.built(fields["path"]))
        if "command" in fields:
            fields["command"] = (self.guard.path(fields["command"][0]), *fields["command"][1:])
        if "configuration" in hints:
            # Otherwise the nearest subfloor.toml is read, which can name any compiler and flags.
            fields["configuration"] = save(self._context.scratch, "empty.toml", "")
        if "limits" in hints:
            # The operation's own limit comes first, since it can say where the code was.
            usual: Limits = request._field_defaults["limits"]
            fields["limits"] = usual._replace(seconds=min(usual.seconds, seconds / 2), output=1 << 20, has_flag=False)
        if fields.get("seconds", 0) > seconds / 2:
            raise SubfloorError(f"seconds must be at most {seconds / 2:g}, half of the time that a call may take.")
        if "seconds" not in fields and request._field_defaults.get("seconds"):
            fields["seconds"] = min(request._field_defaults["seconds"], seconds / 4)
        return request(**fields)
