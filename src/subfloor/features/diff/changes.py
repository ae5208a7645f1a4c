"""Which facts differ between two scopes, in plain words, worst first."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from subfloor.facts.launch import launch_of, occupancy_as_launched
from subfloor.facts.registry import Value
from subfloor.facts.scope import Scope
from subfloor.facts.vocabulary import FACTS
from subfloor.model.errors import Unknown
from subfloor.model.names import demangle, split_name, unclone
from subfloor.model.wording import listed, plural

Tone = Literal["worse", "unknown", "changed", "better"]
Facts = Mapping[str, Value | None]

_BLOCK = 256
_OCCUPANCY = f"occupancy({_BLOCK})"
_TONES = ("worse", "unknown", "changed", "better")
# By how much each one tends to cost. A fact that is not here comes before the plain counts.
_GRAVE = (
    "abi_ok", "launchable", "cost",
    "tensor_cores", "vectorized", "tensor_emulated", "tensor_serialized", "spills", "fp64", "vector_bits",
    "coalesced", "bank_conflicts", _OCCUPANCY, "occupancy",
    "spill_bytes", "load_bits", "upper_clean", "mixes_sse",
)  # fmt: skip
_COUNTS = ("calls", "registers", "vector_loads", "shared_bytes", "stack_bytes", "loops", "unroll", "branches")
_STATES = {
    "coalesced": ("no longer coalesced", "now coalesced"),
    "async_copies": ("no longer copies straight to shared memory", "now copies straight to shared memory"),
    "tma": ("no longer makes bulk copies", "now makes bulk copies"),
    "launchable": ("can no longer launch", "can now launch"),
    "vectorized": ("no longer vectorized", "now vectorized"),
    "spills": ("no longer spills", "now spills"),
    "tensor_cores": ("no longer uses tensor cores", "now uses tensor cores"),
    "tensor_emulated": ("no longer emulates a matrix operation", "now emulates a matrix operation"),
    "tensor_serialized": ("matrix instructions are no longer serialized", "matrix instructions are now serialized"),
    "fp64": ("no longer uses double precision", "now uses double precision"),
    "abi_ok": ("now breaks the calling convention", "no longer breaks the calling convention"),
    "mixes_sse": ("no longer mixes SSE with AVX", "now mixes SSE with AVX"),
    "upper_clean": ("now returns without vzeroupper", "no longer returns without vzeroupper"),
}
_AMOUNTS = {
    "bank_conflicts": "the worst bank conflict is {new}-way, was {old}-way",
    "store_bits": "the widest store is {new} bits, was {old}",
    "occupancy": "occupancy as launched is {new}, was {old}",
    "vector_bits": "vectors are {new} bits wide, were {old}",
    "spill_bytes": "spills {new} bytes, was {old}",
    "stack_bytes": "uses {new} bytes of stack, was {old}",
    "shared_bytes": "uses {new} bytes of shared memory, was {old}",
    "load_bits": "the widest load is {new} bits, was {old}",
    "unroll": "the body is there {new}x in each trip, was {old}x",
    _OCCUPANCY: f"occupancy in blocks of {_BLOCK} is {{new}}, was {{old}}",
}
_NOUNS = {"loops": ("machine loop", ""), "branches": ("branch", "branches")}
_SAID_WITH = {"occupancy": _OCCUPANCY, "vector_bits": "vectorized", "spill_bytes": "spills"}

# Code that does more work at a time is bigger, so its size is then neither better nor worse.
_SIZES = ("instructions", "branches")
_WORK_PER_TRIP = ("vectorized", "vector_bits", "unroll", "tensor_cores")


class Change(NamedTuple):
    fact: str
    tone: Tone
    message: str


def gravity(change: Change) -> tuple[int, int]:
    order = (*_GRAVE, "", *_COUNTS, "instructions")
    return _TONES.index(change.tone), order.index(change.fact if change.fact in order else "")


def facts_of(scope: Scope) -> dict[str, Value | None]:
    facts = {name: f.observe(scope).value for name, f in FACTS.items() if f.argument is None and f.applies_to(scope)}
    if scope.function.target.is_gpu and not scope.line:
        facts["occupancy"] = occupancy_as_launched(scope).value
        if launch_of(scope.function).block.threads == _BLOCK:
            facts[_OCCUPANCY] = facts["occupancy"]
    return facts


def differing(old: Facts, new: Facts) -> dict[str, tuple[Value | None, Value | None]]:
    return {name: (old[name], new[name]) for name in old if name in new and old[name] != new[name]}


def _number(value: Value) -> str:
    return (
        f"{value:.0%}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else f"{value:,}"
    )


def _message(name: str, old: Value, new: Value, before: Facts, after: Facts) -> str:
    if name in _STATES:
        amount = (after if new else before).get({"vectorized": "vector_bits", "spills": "spill_bytes"}.get(name, ""))
        size = plural(int(amount), "bit" if name == "vectorized" else "byte") if amount else ""
        tail = "" if not size else f" (was {size})" if not new else f" {size}" if name == "spills" else f" ({size})"
        return _STATES[name][bool(new)] + tail
    if name in _AMOUNTS:
        return _AMOUNTS[name].format(old=_number(old), new=_number(new))
    if type(new) is int and name.endswith("s"):
        return f"{plural(new, *_NOUNS.get(name, (name[:-1].replace('_', ' '), '')))}, was {_number(old)}"
    return f"{name} is {_number(new)}, was {_number(old)}"


def changes(before: Facts, after: Facts) -> list[Change]:
    found, different = [], differing(before, after)
    for name, (old, new) in different.items():
        if _SAID_WITH.get(name) in different or (name == "unroll" and 0 in different.get("loops", ())):
            continue
        if old is None or new is None:
            known = _number(next(value for value in (old, new) if value is not None))
            message = f"{name} is {known}, was unknown" if old is None else f"{name} is now unknown, was {known}"
            found.append(Change(name, "unknown", message))
            continue
        worse = FACTS[name.partition("(")[0]].worse
        worse = None if name in _SIZES and not different.keys().isdisjoint(_WORK_PER_TRIP) else worse
        tone: Tone = "changed" if not worse else "worse" if (new > old) == (worse == "higher") else "better"
        found.append(Change(name, tone, _message(name, old, new, before, after)))
    return sorted(found, key=gravity)


def other_changes(left: Scope, right: Scope) -> Iterator[Change]:
    """Of the facts that take an argument: whom the code calls, and which CPU features it needs."""

    def callees(scope: Scope) -> set[str]:
        return {
            split_name(demangle(unclone(call.names[0]))).untemplated
            for part in (scope, *scope.pieces)
            for call in part.body.control.calls
            if call.names and call.at in part
        }

    def features(scope: Scope) -> set[str]:
        every_cpu_has = scope.function.target.arch.cpus().baseline
        forms = (form for part in (scope, *scope.pieces) for form in part.census)
        return {feature for form in forms if not form.lenient for feature in form.features} - every_cpu_has

    is_one_family = left.function.target.arch == right.function.target.arch
    try:
        for fact, verb, find in (("calls_to", "calls", callees), ("needs", "needs", features))[: 1 + is_one_family]:
            old, new = find(left), find(right)
            for words, names in ((f"now {verb}", new - old), (f"no longer {verb}", old - new)):
                if names:
                    yield Change(fact, "changed", f"{words} {listed(sorted(names))}")
    except Unknown:
        return
