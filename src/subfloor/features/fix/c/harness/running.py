"""Building the harness for a region, and reading what it finds."""

import os
import sys
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from subfloor.analysis.source.c.tree import Function, Node, Sort
from subfloor.arch import native
from subfloor.features.fix.c.harness.layout import Home, Layout
from subfloor.features.fix.c.harness.lifting import Lifter, Version
from subfloor.features.fix.c.harness.plan import Data, Plan, Scenario, Setting
from subfloor.features.fix.c.harness.regions import Region
from subfloor.features.fix.draft import Assumption
from subfloor.features.fix.mender import Comparison, EarlyExit
from subfloor.features.fix.trial import SLOWER, SLOWER_AT_ONCE
from subfloor.features.fix.workshop import Workshop
from subfloor.host import cache, process
from subfloor.host.files import save
from subfloor.host.tools import identity, on_path
from subfloor.model.errors import Unknown
from subfloor.model.program import Build
from subfloor.toolchains import bundled_clang
from subfloor.toolchains.mirror import redirected

_CHECKS = "-fsanitize=bounds,signed-integer-overflow,shift-exponent,integer-divide-by-zero,float-cast-overflow"
_TRAPPING = ("-O1", _CHECKS, "-fsanitize-undefined-trap-on-error")
_SEPARABLE = ("-g0", "-w", "-ffunction-sections", "-fdata-sections")
_SHARED = ("-fPIC", "-fvisibility=hidden", "-fno-semantic-interposition")
_FEWEST_CALLS = 3
_SECONDS = 120
_CLEARLY = 1.15  # Nearer to no change than this, timing is repeated.
_DATA = {Data.SPECIAL: ", with NaN, zeros and extreme values", Data.ZERO: ", on zeros"}


def _linker() -> list[str]:
    if sys.platform != "linux":
        raise Unknown("the harness runs on Linux")
    if found := on_path("gcc") or on_path("clang") or on_path("cc"):
        return [found]
    if zig := bundled_clang.find():
        return [zig, "cc", "-fno-sanitize=undefined"]
    raise Unknown("there is no linker")


def _tool(command: Sequence[str], folder: str, what: str) -> None:
    done = process.run(command, folder=folder, seconds=_SECONDS)
    if done.status:
        said = next((line for line in done.errors.split("\n") if "error" in line), done.errors.strip())
        raise Unknown(f"{what} ({said.rpartition('error: ')[2][:160]})")


def _driver(folder: str) -> str:
    linker, source, path = (
        _linker(),
        files(__package__).joinpath("driver.c").read_bytes(),
        os.path.join(folder, "driver"),
    )

    def built() -> bytes:
        command = [*linker, "-O2", "-fno-strict-aliasing", "-rdynamic", save(folder, "driver.c", source), "-o", path]
        _tool([*command, "-ldl", "-lm"], folder, "the harness does not build")
        with open(path, "rb") as file:
            return file.read()

    save(folder, "driver", cache.remembered(cache.key("fix", identity(linker[0]), native().name, source), built))
    os.chmod(path, 0o700)
    return path


class Line(NamedTuple):
    scenario: Scenario
    word: str
    numbers: list[float]


class Harness:
    """For one region of the original, against any number of drafts. Whatever stops it raises Unknown."""

    def __init__(
        self, shop: Workshop, build: Build, function: Function, loop: Node, region: Region, is_cpp: bool
    ) -> None:
        self._shop, self._build, self._region, self._is_cpp = shop, build, region, is_cpp
        self._loop, self._layout = loop, Layout(function, region, loop)
        self._lifter = Lifter(function, region, self._layout, is_cpp)
        self._folder = shop.folder()
        self._driver = _driver(self._folder)
        self._checked = self._library(Version(function, region.span, loop), _TRAPPING)
        self._before = self._library(Version(function, region.span), ())

    def _library(self, version: Version, flags: Sequence[str]) -> str:
        folder, original = self._shop.folder(), os.path.abspath(self._shop.given.path)
        source, _, mirror = self._shop.copy(*self._lifter.source(version))
        code, library, command = os.path.join(folder, "loop.o"), os.path.join(folder, "loop.so"), self._build.command
        added = [*_SEPARABLE, *(() if {"-fPIC", "-fpic"} & set(command) else _SHARED), *flags]
        added += ["-fno-access-control"] * self._is_cpp
        beside = f"{'-idirafter' if mirror else '-iquote'}{os.path.dirname(original)}"
        command = tuple(redirected(command, self._build.folder, mirror)) if mirror else command
        _tool(
            [*command, *added, beside, "-c", source, "-o", code], self._build.folder, "it does not compile on its own"
        )
        missing = self._lifter.missing_globals()
        inputs = [code, *(["-fPIC", save(folder, "missing.c", missing)] if missing else [])]
        exported = save(folder, "exported", "{ global: subfloor_*; local: *; };\n")
        link = ["-shared", "-Wl,--gc-sections", f"-Wl,--version-script={exported}", "-o", library, "-lm"]
        link += ["-lstdc++"] * self._is_cpp + ["-fopenmp"] * ("-fopenmp" in command)
        _tool([*_linker(), *inputs, *link], folder, "it does not link on its own")
        return library

    def _play(self, plan: Plan, scenarios: Sequence[Scenario], after: str) -> list[Line]:
        command = [self._driver, save(self._folder, "plan", plan.text(scenarios)), self._checked, self._before, after]
        try:
            done = process.run(command, folder=self._folder, seconds=_SECONDS)
        except process.TimedOut:
            raise Unknown("it takes too long") from None
        said = [line.split() or [""] for line in done.output.split("\n")[:-1]]
        if not said and done.status:
            raise Unknown(f"it does not start on its own ({done.errors.rpartition('.so: ')[2].strip()[:160]})")
        said += [["stopped"]] * (len(said) < len(scenarios))
        try:
            return [Line(s, word, list(map(float, rest))) for s, (word, *rest) in zip(scenarios, said, strict=False)]
        except ValueError:
            raise Unknown("it prints") from None

    def _place(self, numbers: Sequence[float]) -> str:
        block = self._layout.blocks[int(numbers[0])]
        name = block.name.replace(".data()", "")
        if not block.variable and block.home is Home.LOCAL:
            return name
        is_flat = (
            block.type.is_number if block.home is Home.ARENA else block.type.target and block.type.target.is_number
        )
        is_element = is_flat and len(numbers) > 1 and (block.home is Home.ARENA or block.type.count)
        return f"`{name}[{int(numbers[1]) // block.type.element.size}]`" if is_element else f"`{name}`"

    def _difference(self, line: Line) -> str:
        scenario, blocks = line.scenario, self._layout.blocks
        when = f"at length {scenario.length}" if self._layout.has_length else "on seeded inputs"
        when += f", ending after about {scenario.exit_at} trips" if scenario.exit_at else _DATA.get(scenario.data, "")
        if scenario.overlap.arena >= 0:
            one, other = (blocks[number].name for number in scenario.overlap[:2])
            when += f", when `{one}` overlaps `{other}`, which --assume no-overlap would rule out"
        if line.word == "differs":
            return f"Its results differ: {self._place(line.numbers)}, {when}."
        if line.word == "stores":
            return f"It stores to {self._place(line.numbers)} where the original does not."
        if line.word == "errno":
            return f"It leaves another errno, {when}, which --assume no-errno would allow."
        if line.word == "crashes" and scenario.setting in (Setting.TIGHT_END, Setting.TIGHT_START):
            return f"It touches memory beyond what the original does, {when}."
        return f"It {'does not end' if line.word == 'hangs' else 'crashes'} {when}."

    def _timed(self, plan: Plan, scenarios: Sequence[Scenario], after: str) -> list[Line]:
        return [line for line in self._play(plan, scenarios, after) if line.word == "timed" and line.numbers[0]]

    def _early(self, plan: Plan, after: str) -> EarlyExit | None:
        """A loss is timed again, and counts if it comes each time."""
        found: dict[Scenario, EarlyExit] = {}
        for _ in range(3 * plan.may_end_early):
            for line in self._timed(plan, plan.early_timings(), after):
                now = EarlyExit(int(line.numbers[0]), sum(line.numbers[1:]) / 2)
                found[line.scenario] = max(now, found.get(line.scenario, now), key=lambda one: one.speedup)
            if all(one.speedup >= SLOWER_AT_ONCE for one in found.values()):
                break
        return min(found.values(), key=lambda one: one.speedup, default=None)

    def _speedup(self, plan: Plan, after: str) -> float | None:
        """On the data that suits the draft least."""
        for scenarios in plan.timings():
            ratios = []
            for _ in range(3):
                lines = self._timed(plan, scenarios, after)
                if plan.may_end_early:  # Shorter runs are for `_early`.
                    most = max((line.numbers[0] for line in lines), default=0)
                    lines = [line for line in lines if line.numbers[0] >= min(most, scenarios[0].length) / 2]
                if not lines:
                    break
                ratios.append(min(sum(line.numbers[1:]) / 2 for line in lines))
                if not SLOWER / _CLEARLY < ratios[0] < _CLEARLY:
                    break
            if ratios:
                return sorted(ratios)[len(ratios) // 2]
        return None

    def _only_rounds(self, assumes: frozenset[Assumption], after: str) -> bool:
        """A compiler fuses a product with a sum in one shape of a loop, and not in another."""
        if not any(cell.type.sort is Sort.FLOAT for cell in self._layout.cells):
            return False
        plan = Plan(self._layout, self._region, self._loop, assumes | {"reorder-floats"})
        return {line.word for line in self._play(plan, plan.comparisons(), after)} - {"invalid"} == {"same"}

    def compare(self, version: Version, flags: Sequence[str], assumes: frozenset[Assumption]) -> Comparison:
        plan, after = Plan(self._layout, self._region, self._loop, assumes), self._library(version, flags)
        lines = self._play(plan, plan.comparisons(), after)
        if any(line.word == "illegal" for line in lines):
            raise Unknown("this CPU lacks instructions of the target")
        if wrong := next((line for line in lines if line.word not in ("same", "invalid", "stopped")), None):
            if wrong.word == "differs" and "reorder-floats" not in assumes and self._only_rounds(assumes, after):
                said = "Its floats round differently, which --assume reorder-floats would allow."
                return Comparison(difference=said, excuse="reorder-floats")
            return Comparison(difference=self._difference(wrong))
        agreed = [line for line in lines if line.word == "same"]
        if lines[-1].word == "stopped" or sum(line.numbers[0] > 1 for line in agreed) < _FEWEST_CALLS:
            raise Unknown("the original does not get through its loop on made-up inputs")
        if not (speedup := self._speedup(plan, after)):
            return Comparison(len(agreed), note="no long input keeps the loop running")
        return Comparison(len(agreed), speedup, early=self._early(plan, after))
