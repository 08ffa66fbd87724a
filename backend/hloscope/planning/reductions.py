"""Plans for kernels in which threads reduce rows or columns together.

The largest reduce sets the kernel's space: a kept position `k` and a reduced position `r`. Each
output has one element for every `k`, or one for every pair. A reduce that is wanted at an index
which follows from `k` alone is worked out by the team, once, and then serves every `r`. That is how
a softmax or a norm becomes one kernel.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from hloscope.hardware import Hardware
from hloscope.indexing.expr import Expr, variable, variables_of
from hloscope.indexing.linear import address, spread
from hloscope.indexing.maps import reduced_axes, reduction_input
from hloscope.ir import Instruction, Shape
from hloscope.ir.traversal import post_order
from hloscope.planning.cost import TRANSCENDENTAL, Planned, Sweep, estimate, weight
from hloscope.planning.loops import streamed_itemsizes, vector_width
from hloscope.planning.plans import (
    WARP,
    ColumnPlan,
    ReducePlan,
    RowPlan,
    ceil_div,
    power_of_two_above,
)
from hloscope.planning.region import Element, Region, Unplannable, Walk

SHORT = 16  # a thread reduces this many elements faster alone
MAX_REDUCTIONS = 16
_REGISTER_FILE = 65536


class Space(NamedTuple):
    """A reduce's operand, seen in memory order. Where `inner` is 1, rows are reduced."""

    kept: int
    reduced: int
    inner: int  # how many kept elements lie side by side

    @property
    def k(self) -> Expr:
        return variable("k", self.kept)

    @property
    def r(self) -> Expr:
        return variable("r", self.reduced)


def space_of(reduce: Instruction, x: Shape) -> Space:
    kept, reduced = reduced_axes(reduce, x)
    inner = 1
    for axis in x.layout.minor_to_major:
        if axis in reduced and x.dims[axis] > 1:
            break
        inner *= x.dims[axis]
    return Space(math.prod(x.dims[a] for a in kept), math.prod(x.dims[a] for a in reduced), inner)


@lru_cache(maxsize=1024)
def _full_position(x: Shape, kept: tuple[int, ...], reduced: tuple[int, ...], space: Space) -> Expr:
    """Where in an array laid out like `x` the pair (k, r) lies."""
    coordinates = spread(space.k, kept, x.dims) | spread(space.r, reduced, x.dims)
    return address(tuple(coordinates[axis] for axis in range(x.rank)), x)


def plan_reduction(region: Region, hardware: Hardware) -> Planned | None:
    """A plan around the region's largest reduce, or None where threads do better alone."""
    spaces = {
        each.id: space_of(each, region[each.operands[0]].shape)
        for each in region.instructions
        if each.opcode == "reduce" and region.accesses.init_can_repeat(each)
    }
    sizes = {root.shape.size for root in region.roots}
    fitting = [
        (space.kept * space.reduced, space, region[region[id].operands[0]].shape.dims, id)
        for id, space in spaces.items()
        if space.reduced > 1 and space.kept and sizes <= {space.kept, space.kept * space.reduced}
    ]
    if not fitting:
        return None
    hero = region[max(fitting)[-1]]
    space, x = spaces[hero.id], region[hero.operands[0]].shape
    if space.reduced <= SHORT and sizes == {space.kept}:
        return None

    kept, reduced = reduced_axes(hero, x)
    full = _full_position(x, tuple(kept), tuple(reduced), space)
    outputs = tuple(
        region.accesses.element_at(root, space.k if root.shape.size == space.kept else full)
        for root in region.roots
    )
    by_team = {id for id, each in spaces.items() if each.reduced == space.reduced}
    stages, sweeps = _stages(region, outputs, by_team, space)
    if not stages:
        return None
    walk = _joined(sweeps)

    written = [root.shape.dtype.itemsize for root in region.roots if root.shape.size > space.kept]
    streams = streamed_itemsizes(region, walk, x.size)
    shape = _Shape(
        space, vector_width(streams + written or [4], hardware), streams, stages, outputs
    )
    carried = _carried(region, sweeps, hardware)
    plan = (_rows if space.inner == 1 else _columns)(shape, bool(carried), hardware)
    plan, rereads = replace(plan, shared_bytes=_exchange_bytes(region, plan)), 0
    if plan.shared_bytes > hardware.shared_bytes:
        raise Unplannable("its partial results would not fit in shared memory")
    if carried and plan.unroll < plan.steps:
        plan, rereads = _stash(region, plan, carried, hardware)

    fastest = space.r if space.inner == 1 else space.k
    extents = {"k": 1, "r": ceil_div(space.reduced, plan.team)}
    sweep = Sweep(fastest, extents, space.kept * plan.team)
    moved = sum(root.shape.nbytes for root in region.roots)
    cost = estimate(region, walk, sweep, plan, moved + rereads, hardware)
    return Planned(plan, cost._replace(bytes_read=cost.bytes_read + rereads, bytes_written=moved))


def swept_inputs(region: Region, reduce: Element, r: Expr) -> list[Element]:
    """The elements that a team folds into the element `reduce`, at reduced position `r`."""
    op = region[reduce[0]]
    inputs = op.operands[: len(op.operands) // 2]
    index = reduction_input(op, region[inputs[0]].shape, reduce[1], r)
    return [(id, index) for id in inputs]


def _stages(
    region: Region, outputs: tuple[Element, ...], by_team: set[int], space: Space
) -> tuple[tuple[tuple[Element, ...], ...], list[Walk]]:
    """The team's reductions, each as early as it can run, and the walk of every sweep."""

    def is_teams(element: Element) -> bool:
        return element[0] in by_team and variables_of(element[1]) <= {"k"}

    walks: dict[Element | None, Walk] = {None: region.walk(outputs, stop=is_teams)}
    pending = list(walks[None].stopped)
    while pending:
        if (reduce := pending.pop()) not in walks:
            walks[reduce] = region.walk(swept_inputs(region, reduce, space.r), stop=is_teams)
            pending += walks[reduce].stopped
            if len(walks) > MAX_REDUCTIONS + 1:
                raise Unplannable(f"it would hold more than {MAX_REDUCTIONS} reductions")

    def needed(reduce: Element) -> tuple[Element, ...]:
        return walks[reduce].stopped

    levels: dict[Element, int] = {}
    for reduce in post_order(walks[None].stopped, needed):
        levels[reduce] = max((levels[each] + 1 for each in needed(reduce)), default=0)
    stages = tuple(
        tuple(reduce for reduce in levels if levels[reduce] == level)
        for level in range(max(levels.values(), default=-1) + 1)
    )
    sweeps = [_joined([walks[reduce] for reduce in stage]) for stage in stages]
    return stages, [*sweeps, walks[None]]


def _joined(walks: list[Walk]) -> Walk:
    computed = dict.fromkeys(element for walk in walks for element in walk.computed)
    loaded = dict.fromkeys(element for walk in walks for element in walk.loaded)
    return Walk(list(computed), list(loaded))


def _carried(region: Region, sweeps: list[Walk], hardware: Hardware) -> dict[Element, list[int]]:
    """What several sweeps need at every `r` and is dear to get again, with those sweeps' numbers.

    On a GPU that is the arrays streamed from memory. A CPU finds those in its cache, and gains only
    by keeping the results of transcendental functions.
    """
    uses: dict[Element, list[int]] = {}
    for number, sweep in enumerate(sweeps):
        if hardware.is_gpu:
            dear = [e for e in sweep.loaded if region.accesses.address(e).variables >= {"k", "r"}]
        else:
            dear = [e for e in sweep.computed if weight(region[e[0]]) == TRANSCENDENTAL]
        for element in dict.fromkeys(dear):
            if {"r"} <= variables_of(element[1]) <= {"k", "r"}:
                uses.setdefault(element, []).append(number)
    return {element: numbers for element, numbers in uses.items() if len(numbers) > 1}


def _stash(
    region: Region, plan: ReducePlan, carried: dict[Element, list[int]], hardware: Hardware
) -> tuple[ReducePlan, int]:
    """The plan with `carried` kept in shared memory, or else the bytes that it reads again."""
    sizes = {element: region[element[0]].shape.dtype.itemsize for element in carried}
    needed = plan.shared_bytes + plan.steps * plan.threads * plan.width * sum(sizes.values())
    if needed <= hardware.shared_bytes:
        stashed = tuple((element, sweeps[0]) for element, sweeps in carried.items())
        return replace(plan, stashed=stashed, shared_bytes=needed), 0
    again = sum(sizes[element] * (len(sweeps) - 1) for element, sweeps in carried.items())
    return plan, plan.kept * plan.reduced * again * hardware.is_gpu


def _exchange_bytes(region: Region, plan: ReducePlan) -> int:
    """Shared memory for the warps of a team to pass their results to each other."""
    columns = isinstance(plan, ColumnPlan)
    in_warp = min(plan.team, max(1, WARP // plan.teams) if columns else WARP)
    if in_warp == plan.team:
        return 0
    slots = plan.threads // in_warp * (plan.width if columns else 1)
    results = (x for stage in plan.stages for id, _ in stage for _, x in region[id].shape.leaves())
    return sum(ceil_div(slots * max(4, x.dtype.itemsize), 16) * 16 for x in results)


class _Shape(NamedTuple):
    """What rows and columns are both planned from."""

    space: Space
    width: int
    streams: list[int]
    stages: tuple[tuple[Element, ...], ...]
    outputs: tuple[Element, ...]

    def unroll(self, plan: ReducePlan, carries: bool) -> int:
        """All steps, where registers can hold them from sweep to sweep; else enough to keep
        memory busy."""
        words = plan.width * sum(ceil_div(itemsize, 4) for itemsize in self.streams or [4])
        registers = min(160, _REGISTER_FILE // plan.threads)
        if carries and plan.steps * words <= registers // 2:
            return plan.steps
        return max(1, min(8 if plan.width == 1 else 4, registers // 2 // words))


def _rows(shape: _Shape, carries: bool, hardware: Hardware) -> ReducePlan:
    (kept, reduced, _), width = shape.space, shape.width
    plan = RowPlan(
        blocks=kept,
        width=min(16, power_of_two_above(reduced + 1) // 2),
        kept=kept,
        reduced=reduced,
        team=1,
        unroll=1,
        stages=shape.stages,
        outputs=shape.outputs,
    )
    if not hardware.is_gpu:
        return plan
    realigned = reduced % width != 0 and reduced >= 32 * width
    width = width if realigned else math.gcd(width, reduced)
    vectors = ceil_div(reduced + realigned * (width - 1), width)
    # A few vectors for each thread, and fewer where there are too few rows to fill the device.
    each = 4 if len(shape.streams) < 2 or not carries else 2
    each = max(1, min(each, kept * vectors // (hardware.cores * 512)))
    team = ceil_div(vectors, each)
    team = power_of_two_above(team) if team < WARP else ceil_div(team, WARP) * WARP
    team = min(team, 1024 if carries or kept < 4 * hardware.cores else 256)
    teams = max(1, 128 // team)
    plan = replace(plan, width=width, realigned=realigned, team=team, threads=team * teams)
    return replace(plan, blocks=ceil_div(kept, teams), unroll=shape.unroll(plan, carries))


def _columns(shape: _Shape, carries: bool, hardware: Hardware) -> ReducePlan:
    kept, reduced, inner = shape.space
    if hardware.is_gpu:
        width = math.gcd(shape.width, inner)
        across = min(WARP, power_of_two_above(inner // width))
        # Narrower strips, down to 128 bytes, make more blocks and leave each thread less to hold.
        least = 128 // (width * max(shape.streams or [4]))
        while across > max(least, 1) and (carries or kept < 4 * hardware.cores * across * width):
            across //= 2
        most = 512 if carries or kept < 4 * hardware.cores * across * width else 256
        team = min(most // across, power_of_two_above(ceil_div(reduced, 4)))
        team = max(team, WARP // across)
        if team * across < 128:
            across = min(128 // team, power_of_two_above(inner // width))
    else:
        width, across, team = min(32, power_of_two_above(inner)), 1, 1
    plan = ColumnPlan(
        blocks=kept // inner * ceil_div(inner, across * width),
        threads=across * team,
        width=width,
        kept=kept,
        reduced=reduced,
        inner=inner,
        team=team,
        unroll=1,
        stages=shape.stages,
        outputs=shape.outputs,
    )
    return replace(plan, unroll=shape.unroll(plan, carries)) if hardware.is_gpu else plan
