"""A file's text with an entry added that runs one region of it."""

import re
from typing import NamedTuple

from subfloor.analysis.source.c.loop import leaves
from subfloor.analysis.source.c.tree import Function, Kind, Node, Sort, Span, Storage, Variable
from subfloor.features.fix.c.harness.layout import Layout
from subfloor.features.fix.c.harness.regions import Region
from subfloor.features.fix.c.text import statement_span
from subfloor.features.fix.draft import Edit, edited

_ATTRIBUTE = re.compile(r"__attribute__\s*\(\(\s*(?:flatten|(?:optimize|target)\s*\([^()]*\))\s*\)\)")
_EXPORTED = '__attribute__((visibility("default"), used))'


class Version(NamedTuple):
    """The function, and the region in it, in the original or in a draft."""

    function: Function
    span: Span
    counted: Node | None = None  # The loop whose trips are counted.


class Lifted(NamedTuple):
    text: str  # Of the function's own file.
    head: str  # These two go around the file that is compiled.
    tail: str


def _on_inclusion(number: int, text: str) -> str:
    """A header may be included several times."""
    arms = (f"#{'el' * bool(n)}if !defined SUBFLOOR_{n}\n#define SUBFLOOR_{n}\n" for n in range(number + 1))
    return f"\n{''.join(arms)}{text}#endif\n"


class Lifter:
    def __init__(self, original: Function, region: Region, layout: Layout, is_cpp: bool) -> None:
        self._original, self._region, self._layout, self._is_cpp = original, region, layout, is_cpp
        self._linkage = 'extern "C" ' * is_cpp

    def _type(self, variable: Variable) -> str:
        return f"__typeof__({variable.type.canonical if self._is_cpp else variable.type.spelling})"

    def _slot(self, variable: Variable) -> str:
        is_untyped = variable.type.sort is Sort.POINTER and not self._is_cpp
        return f"*({'void *' if is_untyped else self._type(variable)} *)subfloor_slots[{self._layout.slots[variable]}]"

    def _declaration(self, variable: Variable) -> str:
        name, own, slot = variable.name, self._type(variable), self._layout.slots[variable]
        if variable in self._layout.constants:
            return f"const {own} {name} = {self._layout.constants[variable]!r};"
        if variable.is_reference or (self._is_cpp and not variable.type.is_scalar):
            return f"{own} &{name} = {self._slot(variable)};"
        if variable.type.is_scalar:
            return f"{own} {'__restrict ' * variable.type.is_restrict}{name} = {self._slot(variable)};"
        return f"{own} {name}; __builtin_memcpy((void *)&{name}, subfloor_slots[{slot}], sizeof {name});"

    def _lifted(self, version: Version, edits: list[Edit]) -> str:
        function, layout, last = version.function, self._layout, self._region.statements[-1]
        text, returns = function.text, layout.returned is not None
        parameters = text[slice(*function.parameter_list)] if function.parameter_list else "void"
        labels = dict.fromkeys(jump.name for jump in last.find(Kind.GOTO) if leaves(jump, last))
        ending = f"*(char *)subfloor_slots[{layout.ending}]"
        lines = [
            *_ATTRIBUTE.findall(text, function.extent.start, function.body.extent.start),
            f"{'' if function.this else 'static '}__attribute__((noinline))",
            f"{f'__typeof__({function.result.spelling})' if returns else 'void'} subfloor_loop({parameters}) {{",
            *map(self._declaration, layout.locals),
            edited(text, edits, *version.span),
            *(f"{ending} += 1; {label}:;" for label in labels),
            f"{ending} += 1;",
        ]
        for variable in layout.results:
            place, name = f"subfloor_slots[{layout.slots[variable]}]", variable.name
            if variable.type.is_scalar:
                lines.append(f"*({self._type(variable)} *){place} = {name};")
            elif not self._is_cpp:
                lines.append(f"__builtin_memcpy({place}, (void *)&{name}, sizeof {name});")
        lines.append("return 0; }" if returns else "}")
        if function.this and function.this.type.target:
            lines = [f"struct subfloor_object : {function.this.type.target.canonical} {{", *lines, "};"]
        return "\n".join(lines)

    def _entry(self) -> str:
        function, layout = self._original, self._layout
        name = function.instance or function.scoped_name if self._region.is_whole else "subfloor_loop"
        lines = [f"{self._linkage}{_EXPORTED} void subfloor_run(void **slots) {{", "subfloor_slots = slots;"]
        if function.this:
            owner = self._slot(function.this)
            name = f"({owner})->{name}" if self._region.is_whole else f"((subfloor_object *){owner})->{name}"
        elif not self._is_cpp:  # So that it is compiled for any caller, as the user's is.
            lines.append(f"__typeof__({name}) *volatile subfloor_call = {name};")
            name = "subfloor_call"
        call = f"{name}({', '.join(map(self._slot, function.parameters))})"
        if layout.returned is not None:
            own = function.result.canonical if self._is_cpp else function.result.spelling
            call = f"*(__typeof__({own}) *)subfloor_slots[{layout.returned}] = {call}"
        lines += [f"{call};", "}", f"{self._linkage}{_EXPORTED} void subfloor_globals(void **subfloor_at) {{"]
        shared = {v: slot for v, slot in layout.slots.items() if v.storage is Storage.GLOBAL}
        return "\n".join([*lines, *(f"subfloor_at[{n}] = (void *)&{v.scoped_name};" for v, n in shared.items()), "}"])

    def source(self, version: Version) -> Lifted:
        function, edits = version.function, []
        text = function.text
        if version.counted:
            body = statement_span(text, version.counted.body)
            edits = [Edit(body.start, body.start, "{ subfloor_trips++; "), Edit(body.end, body.end, " }")]
        added = "\n".join(["", *([] if self._region.is_whole else [self._lifted(version, edits)]), self._entry(), ""])
        end, tail = function.extent.end, ""
        if function.this or function.instance:
            scopes = [*function.namespaces, "subfloor_instance"]
            opened = "".join(f"namespace {scope} {{ " for scope in scopes)
            tail = "\n".join(["\n", opened, *function.bindings, added, "}" * len(scopes), ""])
        entry = [] if tail else [Edit(end, end, _on_inclusion(function.inclusion, added))]
        head = f"static void **subfloor_slots; {_EXPORTED} unsigned long subfloor_trips;\n"
        return Lifted(edited(text, [*edits * self._region.is_whole, *entry]), head, tail)

    def missing_globals(self) -> str:
        """C that defines what another file would."""
        elsewhere = (variable for variable in self._layout.slots if variable.symbol)
        return "".join(
            f'char subfloor_{n}[{v.type.size}] __asm__("{v.symbol}") __attribute__((aligned(64)));\n'
            for n, v in enumerate(elsewhere)
        )
