"""Whether an answer to a lesson's exercise is right. It runs the answer, in a child process, and times nothing."""

import json
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from subfloor import toolchains
from subfloor.facts import Verdict
from subfloor.features.confinement.guard import Confinement
from subfloor.features.lab.calls.caller import Caller
from subfloor.features.lab.calls.image import Subject
from subfloor.features.lab.calls.inputs import Domain
from subfloor.features.lab.calls.probes import checked
from subfloor.features.lab.calls.testing import Tolerance, trial
from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.features.lab.prototypes.values import bind, by_name, plain
from subfloor.features.lessons.catalogue import FOLDER, SUFFIXES, Lesson, lesson_named
from subfloor.host.files import scratch_folder, write_atomically
from subfloor.model.bits import signed
from subfloor.model.errors import SubfloorError
from subfloor.model.limits import Limits
from subfloor.model.program import Diagnostic, Input
from subfloor.model.wording import listed, plural
from subfloor.operations.check import CheckRequest, check
from subfloor.operations.inspect import FunctionReport, InspectRequest, inspect
from subfloor.operations.run import RunReport, RunRequest, run, trace
from subfloor.toolchains.job import CompileError

_LIMITS = Limits(seconds=3, memory=512 << 20, output=1 << 16, has_flag=False)
_CASES, _LONGEST, _SHOWN = 150, 300, 160
_LANES = {"cuda": 32, "hip": 64}
_MOST_IN_TAIL = 0.25  # Of the array. An unrolled body, or one that aligns first, leaves more than one vector's worth.
_MOST_STEPS_A_BYTE = 3  # A loop over single bytes needs more.
# Code that lacks its `ret` would run on into what is supplied, and return from there.
_FENCE = "section .text\n    ud2                 ; supplied: the answer ran past its last line\n"
_NO_RETURN = "It ran past its last line. A function has to end with `ret`."
_GPU_HEADER = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<(hip/|cuda|mma\.h).*", re.MULTILINE)

_Check = Mapping[str, Any]


class Answer(NamedTuple):
    lesson: str
    source: str


class Steppable(NamedTuple):
    """A whole program to step through."""

    source: str
    language: str
    stdin: str = ""
    flags: tuple[str, ...] = ()


class Mark(NamedTuple):
    verdict: Verdict
    message: str
    program: Steppable | None = None  # The case that failed.
    title: str = ""


class Marks(NamedTuple):
    passed: bool
    marks: list[Mark]
    function: FunctionReport | None  # With its listing, where the lesson is about that.
    warnings: Sequence[Diagnostic] = ()  # On the answer's own lines.


def _joined(lesson: Lesson, source: str, *supplied: str) -> str:
    fence = _FENCE * (lesson.language == "nasm" and any(supplied))
    return "\n".join(part.rstrip("\n") + "\n" for part in (source, fence, *supplied) if part)


def _fence_line(source: str) -> int:
    return source.rstrip("\n").count("\n") + 2 + _FENCE.count("\n")


class _Exercise(NamedTuple):
    lesson: Lesson
    source: str
    folder: str

    def saved(self, source: str, name: str = "answer", harness: str = "") -> Input:
        """Lines keep their numbers, since all that is added comes after them."""
        lesson, is_moved = self.lesson, self.lesson.is_for_gpu and bool(harness)
        text = _joined(lesson, _GPU_HEADER.sub("", source) if is_moved else source, lesson.support, harness)
        path = os.path.join(self.folder, name + (".cpp" if is_moved else SUFFIXES[lesson.language]))
        write_atomically(path, text.encode(errors="replace"))
        safe = Confinement(self.folder).input(Input(path, target=None if is_moved else lesson.target))
        on_cpu = ("-include", os.path.join(FOLDER, "on_cpu.h"), "-w", "-fno-strict-aliasing", "-fno-exceptions")
        return safe._replace(flags=(*on_cpu, f"-DLANES={_LANES[lesson.language]}") if is_moved else lesson.flags)


def _short(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    text = text.strip('"') if value in ("nan", "inf", "-inf") else text
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "…"


def _with_given(source: str, starts: list[str], values: list[str]) -> str:
    for start, value in zip(starts, values, strict=True):
        words = r"[ \t]*".join(map(re.escape, re.findall(r"\w+|\S", start)))
        line = re.search(rf"^[ \t]*{words}[ \t]*([^;\n]*[^;\s])", source, re.MULTILINE | re.IGNORECASE)
        if not line:
            raise SubfloorError(f"Keep the given line that starts with `{start}`. The check puts its own values there.")
        source = source[: line.start(1)] + value + source[line.end(1) :]
    return source


def _fault(case: _Check, report: RunReport) -> str | None:
    ending = report.ending
    if ending.kind == "time":
        return ending.message
    if ending.kind not in ("exit", "end"):
        return f"It stopped{f' on line {ending.place.line}' if ending.place else ''}. {ending.message}"
    if ending.kind == "exit" and "status" not in case:
        return "It exited. Here, let it run off the end of its code, so that its results can be read."
    for name, wanted in case.get("registers", {}).items():
        if name not in report.registers:
            return "It ended outside its own code, so its registers could not be read."
        if (got := signed(int(report.registers[name], 16))) != wanted:
            return f"`{name}` ended as {got}, and should be {wanted}."
    for name, wanted in case.get("data", {}).items():
        variable = next((variable for variable in report.data if variable.name == name), None)
        if not variable or variable.after != wanted:
            how = "is missing" if not variable else f"ended as {variable.after}" if variable.after else "did not change"
            return f"`{name}` {how}, and should be {wanted}."
    if report.stdout != case.get("stdout", report.stdout):
        return " ".join([f"It printed `{_short(report.stdout)}`, not `{_short(case['stdout'])}`.", *report.notes])
    if "status" in case and ending.kind != "exit":
        return " ".join([ending.message, *report.notes])
    if report.exit_code != case.get("status", report.exit_code):
        return f"It exited with status {report.exit_code}, not {case['status']}."
    return None


def _run(exercise: _Exercise, wanted: _Check) -> Mark:
    starts = wanted.get("given", [])
    for case in wanted["cases"]:
        values, stdin = case.get("given", []), case.get("stdin", "")
        source = _with_given(exercise.source, starts, values)
        if fault := _fault(case, run(RunRequest((exercise.saved(source),), stdin=stdin.encode(), limits=_LIMITS))):
            given = listed(f"`{start} {value}`" for start, value in zip(starts, values, strict=True)) if starts else ""
            setting = given or f"the input `{_short(stdin)}`"
            return Mark("fails", f"With {setting}: {fault}", Steppable(source, exercise.lesson.language, stdin))
    return Mark("holds", f"Right in {plural(len(wanted['cases']), 'case')}.")


def _failed_call(arguments: Mapping[str, Any], reason: str) -> Mark:
    shown = {name: _short(value) for name, value in arguments.items()}
    given = ", ".join(f"`{name} = {text}`" for name, text in shown.items() if len(text) <= _SHOWN)
    return Mark("fails", f"With {given or 'random inputs'}: {reason}")


def _example(exercise: _Exercise, caller: Caller, example: _Check) -> Mark | None:
    prototype = caller.prototype
    given = by_name(prototype, example["arguments"], {})
    outcome = checked(caller, bind(prototype, given))
    own_lines = exercise.source.count("\n") + 1
    if exercise.lesson.support and any(
        p.site and p.site.line == _fence_line(exercise.source) for p in outcome.problems
    ):
        return _failed_call(given, _NO_RETURN)
    if exercise.lesson.pitfall and any(p.site and (p.site.line or 0) > own_lines for p in outcome.problems):
        return _failed_call(given, exercise.lesson.pitfall)
    if outcome.problems:
        return _failed_call(given, " ".join(map(str, outcome.problems)))
    # As text, since the two zeros are equal as numbers.
    if "result" in example and repr(got := plain(prototype.result, outcome.result)) != repr(example["result"]):
        return _failed_call(given, f"It returned {_short(got)}, not {_short(example['result'])}.")
    for p in prototype.parameters:
        wanted = example.get("changed", {}).get(p.name)
        if wanted is not None and (got := plain(p, outcome.arrays[p.name])) != wanted:
            return _failed_call(given, f"It left {p.name} as {_short(got)}, not {_short(wanted)}.")
    return None


def _fault_of_lanes(exercise: _Exercise, caller: Caller, arguments: Mapping[str, Any]) -> Mark | None:
    """A kernel's launch on the CPU returns what its threads did wrong together."""
    said = exercise.lesson.is_for_gpu and caller.call(bind(caller.prototype, dict(arguments))).result
    if not (said and isinstance(said, str)):
        return None
    return Mark("unknown", said[1:]) if said.startswith("?") else Mark("fails", said)


def _call(exercise: _Exercise, wanted: _Check) -> Mark:
    """The worked examples first, since they are easy to follow; then against the solution, on many inputs."""
    prototype, harness = parse_prototype(wanted["prototype"]), wanted.get("harness", "")
    sources = {"answer": exercise.source, "solution": exercise.lesson.solution}
    subjects = [Subject(exercise.saved(source, name, harness)) for name, source in sources.items()]
    try:
        ours, theirs = (Caller([subject], prototype, _LIMITS) for subject in subjects)
    except CompileError as error:
        if not exercise.lesson.is_for_gpu:
            raise
        cause = next(iter(re.findall(r"error: (.*)", str(error))), str(error))
        raise SubfloorError(f"It uses something that the test on the CPU does not model: {cause}") from None
    ranges = {name: (low, high) for name, (low, high) in wanted.get("ranges", {}).items()}
    domains, cases, tolerance = [Domain(ranges=ranges)], wanted.get("cases", _CASES), Tolerance()
    if "every" in wanted:
        domains = [Domain({prototype.parameters[0].name: value}) for value in range(wanted["every"])]
        cases, tolerance = 1, Tolerance(0, 0)
    try:
        for example in wanted.get("examples", ()):
            if mark := _example(exercise, ours, example):
                return mark
        for domain in domains:
            if found := trial(ours, theirs.call, domain, tolerance, cases=cases, longest=_LONGEST).counterexample:
                return _fault_of_lanes(exercise, ours, found.arguments) or _failed_call(found.arguments, found.reason)
    finally:
        ours.close()
        theirs.close()
    return Mark("holds", f"Right on {f'all {len(domains)}' if 'every' in wanted else f'{cases} random'} inputs.")


def _facts(exercise: _Exercise, wanted: _Check) -> Mark:
    results = check(CheckRequest(exercise.saved(exercise.source), (wanted["expect"],), (wanted["function"],))).results
    result = next((result for result in results if result.verdict != "holds"), results[0])
    if result.verdict == "holds":
        return Mark("holds", f"`{result.expectation}` holds.")
    sentences = []
    for evidence in result.evidence:
        sentences.append(evidence.summary)
        # A count has no culprit, and a broken convention names its own lines.
        if evidence.instructions and evidence.fact not in ("instructions", "abi_ok"):
            first = evidence.instructions[0]
            sentences.append(f"See `{first.text}`{f' on line {first.line}' * bool(first.line)}.")
    return Mark(result.verdict, " ".join(dict.fromkeys(sentences)))


def _widths(exercise: _Exercise, wanted: _Check) -> Mark:
    """By what ran on an array in which every byte has to change. Code that is there but idle counts for nothing."""
    width, length = wanted["bytes"], wanted["length"]
    program = exercise.saved(exercise.source, harness=wanted["driver"])
    report = trace(RunRequest((program,), limits=_LIMITS), length * _MOST_STEPS_A_BYTE)
    if report.ending.kind != "exit":
        return Mark("fails", f"It did not come back from {length} bytes.")
    steps, array = report.steps or [], wanted["array"]
    stores = (write for step in steps for write in step.memory if write.place.partition("+")[0] == array)
    counts = [sum(map(operator.ne, bytes.fromhex(write.before), bytes.fromhex(write.after))) for write in stores]
    wide = sum(count for count in counts if count >= width)
    told = f"In {len(steps)} instructions, {wide} of {length} bytes were changed {width} or more at a time."
    if wide >= length * (1 - _MOST_IN_TAIL) and not report.truncated:
        return Mark("holds", told)
    usual = max(set(counts), key=lambda count: count * counts.count(count), default=0)
    narrow = f" Most were changed {usual} at a time." * (0 < usual < width)
    return Mark("fails", told + narrow + " It had not finished by then." * report.truncated)


def _stalls(exercise: _Exercise, wanted: _Check) -> Mark:
    function = inspect(InspectRequest(exercise.saved(exercise.source), (wanted["function"],))).functions[0]
    timings = [loop.timing for loop in function.loops if loop.timing]
    if not timings or any(timing.cycles is None for timing in timings):
        return Mark("unknown", "No loop's cost could be worked out. Keep a plain loop, with no calls in it.")
    for timing in timings:
        faults = ["A load needs bytes from more than one store, and has to wait."] * timing.is_blocked
        if timing.through not in (None, "registers"):
            faults.append(f"Each trip waits about {timing.latency:g} cycles for the last, through {timing.through}.")
        if faults:
            return Mark("fails", " ".join([*faults, f"A trip takes about {timing.cycles:g} cycles, by estimate."]))
    return Mark("holds", f"A trip takes about {timings[0].cycles:g} cycles, by estimate.")


def _prove(exercise: _Exercise, wanted: _Check) -> Mark:
    from subfloor.operations.prove import ProveRequest, prove

    sides = exercise.saved(exercise.source), exercise.saved(exercise.lesson.start, "original")
    name = wanted["function"]
    report = prove(ProveRequest(*sides, name, name, wanted["prototype"], seconds=20))
    if example := report.counterexample:
        given, ours, theirs = (", ".join(f"`{key} = {value}`" for key, value in side.items()) for side in example)
        return Mark("fails", f"With {given}: It leaves {ours}, where the original leaves {theirs}.")
    if report.verdict == "equal":
        return Mark("holds", "Proved.")
    return Mark("unknown", f"It agrees on {report.tested_on:,} random inputs, but the solver found no proof.")


_KINDS: dict[str, Callable[[_Exercise, _Check], Mark]] = {
    "run": _run,
    "call": _call,
    "facts": _facts,
    "widths": _widths,
    "stalls": _stalls,
    "prove": _prove,
}


def mark(answer: Answer) -> Marks:
    """Build an answer, and put it through its lesson's checks. One that does not build is an error."""
    lesson, marks, function = lesson_named(answer.lesson), list[Mark](), None
    with scratch_folder() as folder:
        exercise = _Exercise(lesson, answer.source, folder)
        try:
            given = exercise.saved(answer.source)
            if lesson.listed:
                report = inspect(InspectRequest(given, (lesson.listed,), syntax="intel", explain=True))
                function, said = report.functions[0], report.build.warnings if report.build else ()
            else:
                said = toolchains.build(given, None).build.warnings
            for wanted in lesson.checks:
                try:
                    found = _KINDS[wanted["kind"]](exercise, wanted)
                except SubfloorError as error:
                    if not (marks or function):
                        raise
                    found = Mark("unknown", str(error).replace(folder + os.sep, ""))
                marks.append(found._replace(title=wanted["title"]))
        except SubfloorError as error:
            raise type(error)(str(error).replace(folder + os.sep, "")) from None
    name = os.path.basename(given.path)
    own = [found._replace(file=name) for found in said if os.path.basename(found.file) == name]
    return Marks(all(found.verdict == "holds" for found in marks), marks, function, own)


def steppable(answer: Answer) -> Steppable:
    """The answer, with a caller after it if it is a function."""
    lesson = lesson_named(answer.lesson)
    if lesson.is_for_gpu:
        raise SubfloorError("GPU code cannot be stepped through. Check it, and read its listing.")
    return Steppable(
        _joined(lesson, answer.source, lesson.support, lesson.driver), lesson.language, lesson.stdin, lesson.flags
    )
