"""How many cycles a trip of a CPU loop takes, estimated from its code alone."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from subfloor.analysis.body import Body
from subfloor.analysis.loops import chains, costs
from subfloor.analysis.loops.chains import Bound, Bounds
from subfloor.analysis.loops.reductions import chain_cause
from subfloor.facts.evidence import cite
from subfloor.facts.finding import Finding
from subfloor.facts.scope import Scope
from subfloor.model.costs import ATOMIC, DIVIDER
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Instruction, Work, show_address
from subfloor.model.semantics import Label
from subfloor.model.wording import listed

_MAX_SIMULATED = 1000  # Instructions in all loops together. Simulating takes far longer than reading.


class Simulation(NamedTuple):
    version: str
    cpu: str
    cycles: float
    throughput: float


class Timing(NamedTuple):
    """Cycles for each trip, with every load in the cache and every branch foreseen."""

    cycles: float | None  # None when the cost of an instruction is unknown.
    bound: Bound | None
    latency: float  # With an unknown instruction, this and `throughput` are lower limits.
    throughput: float
    busiest: str
    chain: tuple[str, ...]  # The addresses of what each trip hands to the next.
    through: str | None
    unknown: tuple[str, ...]
    llvm_mca: Simulation | None = None
    is_blocked: bool = False  # A load cannot be forwarded from the stores before it, whatever bounds the loop.
    basis: Literal["estimated"] = "estimated"


def _figure(cycles: float) -> str:
    return f"{round(cycles, 1):g}"


def cycles_text(cycles: float) -> str:
    return f"{_figure(cycles)} cycle{'s' * (_figure(cycles) != '1')}"


def _in_att_syntax(body: Body) -> list[Instruction]:
    return body.unit.decode(body.function, "att")


class Trip:
    """The longest way round a main loop that makes no call."""

    def __init__(self, scope: Scope, bounds: Bounds) -> None:
        self.scope, self.code = scope, scope.body.code
        self.simulation: Simulation | None = None
        self.bounds, self.bound = bounds, bounds.bound

    def timing(self) -> Timing:
        bounds, chain = self.bounds, self.bounds.chain
        return Timing(
            None if bounds.unknown else round(bounds.cycles, 2),
            self.bound,
            round(bounds.latency, 2),
            round(bounds.throughput, 2),
            bounds.busiest,
            tuple(show_address(self.code[index].address) for index in (chain.indices if chain else ())),
            chain.through if chain else None,
            tuple(show_address(self.code[index].address) for index in bounds.unknown),
            self.simulation,
            bool(bounds.blocked),
        )

    def finding(self) -> Finding:
        bounds, chain, bound = self.bounds, self.bounds.chain, self.bound
        if bound is None:
            names = listed((f"`{self.code[index].mnemonic}`" for index in bounds.unknown), 3)
            return Finding("speed", "note", f"No total, since the cost of {names} is not known.", basis="estimated")
        loop = self.scope.main
        left_out = set(loop.indices).difference(bounds.path) if loop else ()
        has_forks = any(self.code[index].form.work is not Work.PADDING for index in left_out)
        steps = [self.code[index] for index in chain.indices] if chain else []
        names = listed((i.mnemonic for i in steps if i.form.work is not Work.MOVE or i.accesses), 4)
        message = (
            f"About {cycles_text(bounds.cycles)} a trip{' on its longest path' * bool(has_forks)}, bound by "
            f"{'the ' * (bound == 'scheduler')}{bound}. Latency {_figure(bounds.latency)}"
            f"{f' ({names})' * bool(names)}, throughput {_figure(bounds.throughput)} ({bounds.busiest})."
        )
        if seen := self.simulation:
            message += f" llvm-mca gives {_figure(seen.cycles)} on {seen.cpu}."
        advice, cited = "", list[int]()
        obstacle = chains.obstacle(self.code, bounds)
        if obstacle == "store forwarding":
            advice = "A load takes only a part of its bytes from a store just before it, and has to wait."
            cited = [bounds.blocked[0].store, bounds.blocked[0].load]
        elif obstacle == "latency" and chain:
            advice = chain_cause(self.code, chain)
        elif obstacle == "scheduler":
            advice = "One trip is a chain too long for the CPU to reach the next trip's work meanwhile."
        evidence = cite(self.scope.body, self.scope.at(cited))
        return Finding("speed", "warning" if advice else "note", message, advice, evidence, "estimated")

    @property
    def suits_llvm_mca(self) -> bool:
        """It overrates chains of loads and divisions, and sees no dependency through memory."""
        bounds = self.bounds
        arch = self.scope.function.target.arch
        units = {cost.unit for index in bounds.path if (cost := costs.cost_of(arch, self.code[index]))}
        is_plain = not bounds.chain or bounds.chain.through == "registers"
        return is_plain and not (bounds.unknown or bounds.blocked or units & {DIVIDER, ATOMIC})

    def assembly(self) -> list[str]:
        code, lines = self.scope.body.noted(_in_att_syntax), []
        for instruction in (code[index] for index in self.bounds.path):
            text = instruction.text
            # An address would be out of reach for some forms, and where a branch goes does not matter to the model.
            is_relative = instruction.targets or any(isinstance(part, Label) for part in instruction.operands)
            lines.append(text.rpartition(" ")[0] + " elsewhere" if is_relative else text)
        return lines


def trip_of(scope: Scope) -> Trip | None:
    """None unless the scope's main loop is an innermost one on a CPU."""
    loop = scope.main
    if not loop or loop.children or scope.function.target.is_gpu or len(loop.indices) > chains.MAX_INSTRUCTIONS:
        return None
    try:
        values = scope.body.sure_control.values
        path = chains.likeliest_trip(values, loop)
        if not path:
            return None
        links = chains.links(values, loop, path)
        return Trip(scope, chains.bounds(scope.function.target.arch, scope.body.code, path, links))
    except Unknown:
        return None


def lack_of_costs(scope: Scope) -> list[Finding]:
    target = scope.function.target
    if not scope.main or scope.main.children or target.is_gpu or target.arch.costs:
        return []
    return [Finding("speed", "note", f"No estimate, since there is no cost model for {target.arch.title}.")]


def _cpu(scope: Scope) -> str:
    """The CPU that the code was built or tuned for, or else a typical one."""
    target, flags = scope.function.target, scope.build.flags if scope.build else ()
    named = [
        flag.partition("=")[2] for kind in ("-mtune=", "-mcpu=", "-march=") for flag in flags[::-1] if kind in flag
    ]
    cpus = target.arch.cpus()
    for name in (word.partition("+")[0] for word in (*named, target.name)):
        if name == "native" or (name in cpus.table and not cpus.is_level(name)):
            return name
    return cpus.typical


def simulate(trips: Sequence[Trip]) -> None:
    """Add llvm-mca's figures, if a recent one is installed."""
    groups: dict[tuple[str, str], list[Trip]] = {}
    room = _MAX_SIMULATED
    for trip in (trip for trip in trips if trip.suits_llvm_mca):
        if len(trip.bounds.path) <= room:
            room -= len(trip.bounds.path)
            groups.setdefault((trip.scope.function.target.arch.machine, _cpu(trip.scope)), []).append(trip)
    if not groups:
        return
    from subfloor.host.drivers import llvm_mca

    if mca := llvm_mca.find():
        for (machine, cpu), group in groups.items():
            results = llvm_mca.simulate(mca, machine, cpu, [trip.assembly() for trip in group])
            for trip, result in zip(group, results, strict=True):
                if result:
                    trip.simulation = Simulation(mca.version, cpu, round(result.cycles, 2), round(result.throughput, 2))
