"""What a kernel loses."""

from collections.abc import Iterator, Sequence

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.gpu.lanes.costs import Cost
from subfloor.analysis.gpu.lanes.sectors import Sectors
from subfloor.facts.finding import ask
from subfloor.facts.launch import launch_of
from subfloor.facts.scope import Scope
from subfloor.facts.traffic import judged
from subfloor.features.survey.losses import INNER_TRIPS, OUTER_TRIPS, Loss
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Work
from subfloor.model.semantics import Space
from subfloor.model.wording import plural

_LOW_OCCUPANCY = 0.25
_MAX_TRAFFIC_GAIN = 4
_DOUBLE_COST = 8  # Between the 2 of a GPU for computing and the 64 of one for graphics.
_LEAST_PRODUCTS, _PRODUCT_SHARE = 32, 0.4


def kernel_losses(scope: Scope) -> list[Loss]:
    """The largest first."""
    found = [*_spills(scope), *_occupancy(scope), *_tensor(scope), *_doubles(scope), *_traffic(scope)]
    return sorted(found, key=lambda loss: -loss.gain)


def _spills(scope: Scope) -> Iterator[Loss]:
    if not ask(scope, "spills").value:
        return
    block_of, touches = scope.body.sure_control.graph.block_of, scope.body.spills.certain
    loops = [loop for touch in touches if (loop := block_of[touch.at].loop)]
    if loops:
        gain = 1 + min(4 * max(loops.count(loop) / len(loop.indices) for loop in set(loops)), 1)
        yield Loss("spills", f"{plural(len(loops), 'spill or reload', 'spills or reloads')} in loops", round(gain, 2))
    else:
        gain = 1 + min(len(touches) / len(scope.body.code), 0.5)
        yield Loss("spills", f"{plural(len(touches), 'spill or reload', 'spills or reloads')}", round(gain, 3))


def _occupancy(scope: Scope) -> Iterator[Loss]:
    """Kernels that feed tensor cores give up warps for registers on purpose."""
    threads = launch_of(scope.function).block.threads
    share = ask(scope, "occupancy", threads).value
    if share and share <= _LOW_OCCUPANCY and ask(scope, "tensor_cores").value is False:
        yield Loss("occupancy", f"{share:.0%} occupancy at {threads} threads", 1.1)


def _trips(loop: Loop | None) -> int:
    """As the static estimate has it."""
    return INNER_TRIPS * int(OUTER_TRIPS**loop.depth) if loop else 1


def _about_waste(costs: Sequence[Cost]) -> str:
    """A stride that is known only at run time may turn out to be small."""
    if all(isinstance(cost.shown, Sectors) and cost.shown.is_strided for cost in costs):
        return f"run-time stride, {plural(len(costs), 'access', 'accesses')}"
    return plural(len(costs), "uncoalesced access", "uncoalesced accesses")


def _traffic(scope: Scope) -> Iterator[Loss]:
    """The gain is by how much all accesses to that memory grow dearer, and they are taken for half of the time."""
    block_of = scope.body.sure_control.graph.block_of
    for space in (Space.SHARED, Space.GLOBAL):
        try:
            accesses = judged(scope, space)
        except Unknown:
            return
        if accesses and (worst := accesses[0].cost.least) > 1:
            weights = [_trips(block_of[each.at].loop) for each in accesses]
            mean = sum(w * each.cost.least for w, each in zip(weights, accesses, strict=True)) / sum(weights)
            gain = round(min((1 + mean) / 2, _MAX_TRAFFIC_GAIN), 2)
            if space is Space.SHARED:
                yield Loss("bank-conflicts", f"{worst}-way bank conflicts", gain)
            else:
                yield Loss("uncoalesced", _about_waste([each.cost for each in accesses if each.cost.least > 1]), gain)


def _is_tiled_product(scope: Scope, loop: Loop) -> bool:
    code = scope.at(loop.indices)
    products = sum(i.form.work is Work.MULTIPLY_ADD and i.form.floating and i.form.element_bits <= 32 for i in code)
    reads_tiles = any(access.loads and access.space is Space.SHARED for i in code for access in i.accesses)
    return reads_tiles and products >= max(_LEAST_PRODUCTS, _PRODUCT_SHARE * len(code))


def _tensor(scope: Scope) -> Iterator[Loss]:
    target = scope.function.target
    if ask(scope, "tensor_emulated").value:
        yield Loss("tensor-emulated", "tensor work is emulated", 2)
    elif ask(scope, "tensor_serialized").value:
        yield Loss("tensor-serialized", "tensor work is serialized", 1.3)
    elif ask(scope, "tensor_cores").value is False and target.arch.gpus and target.arch.gpus.has_tensor(target.chip):
        loops = scope.body.sure_control.graph.loops
        if any(_is_tiled_product(scope, loop) for loop in loops):
            yield Loss("no-tensor", "product without tensor cores", 2)


def _doubles(scope: Scope) -> Iterator[Loss]:
    """Floats that are widened for it. The slow path of a function such as sinf starts from integers."""
    widens = (i.form.work is Work.CONVERT and i.form.floating and len(i.writes) == 2 for i in scope.instructions)
    if ask(scope, "fp64").value and any(widens):
        sizes = [access.size for i in scope.instructions for access in i.accesses if access.space is Space.GLOBAL]
        if 8 not in sizes:
            doubles = sum(i.form.floating and i.form.element_bits == 64 for i in scope.instructions)
            gain = 1 + min(_DOUBLE_COST * doubles / len(scope.instructions), 1)
            yield Loss("fp64", "fp64 on narrower data", round(gain, 3))
