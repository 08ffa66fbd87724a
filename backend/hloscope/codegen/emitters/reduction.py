"""Row and column reductions, and whatever is computed from them over the same rows or columns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from hloscope.codegen.builder import Buffer, KernelBuilder
from hloscope.codegen.emitters.team import Team
from hloscope.codegen.function import bytes_of
from hloscope.codegen.fused import FusedEmitter
from hloscope.codegen.memory import load, prefetch, store
from hloscope.codegen.scalar.reducer import Accumulator
from hloscope.codegen.scalar.storage import storage_type
from hloscope.codegen.values import Value
from hloscope.indexing.expr import ZERO, Expr, lane, variable
from hloscope.indexing.maps import Bound
from hloscope.indexing.point import Point
from hloscope.planning.plans import ColumnPlan, ReducePlan, RowPlan, ceil_div, power_of_two_above
from hloscope.planning.reductions import swept_inputs
from hloscope.planning.region import Element

_LONG_SWEEP = 512  # steps
_LINE_BYTES = 128
_AHEAD_BYTES = 2048


class Step(NamedTuple):
    """One vector of a sweep, and when its lanes lie within the reduced extent."""

    point: Point
    inside: list[Bound]
    number: Expr = ZERO


class Sweeper(ABC):
    """Where a thread stands among the kept elements, and how it steps through the reduced ones."""

    team: Team
    kept: tuple[dict[str, Expr], ...]  # the layers of a point that give `k`
    alive: Bound  # the last block may have teams to spare: they work along, but write nothing

    def __init__(self, plan: ReducePlan, k: KernelBuilder) -> None:
        self.plan, self.k, self.unroll = plan, k, plan.unroll

    @abstractmethod
    def _position(self, step: Expr) -> tuple[Expr, list[Bound]]:
        """`r` at a step."""

    @abstractmethod
    def _full_steps(self) -> range:
        """The steps that lie inside for every thread."""

    def sweep(self) -> Iterator[list[Step]]:
        plan, full = self.plan, self._full_steps()
        if self.unroll >= plan.steps or not full:
            parts = [(range(plan.steps), plan.steps)]
        else:
            parts = [(range(full.start), 1), (full, self.unroll), (range(full.stop, plan.steps), 2)]
        for steps, unroll in parts:
            for batch in self.k.batches(steps, unroll):
                yield [self._step(step) for step in batch]

    def _step(self, step: Expr) -> Step:
        r, inside = self._position(step)
        lanes = r.lanes if isinstance(self.plan, RowPlan) else self.plan.width
        slot = (step * self.plan.threads + self.k.thread) * self.plan.width + lane(lanes)
        return Step(Point({"r": r, "slot": slot}, *self.kept), inside, step)


class _Rows(Sweeper):
    plan: RowPlan

    def __init__(self, plan: RowPlan, k: KernelBuilder) -> None:
        super().__init__(plan, k)
        seat, member = divmod(k.thread, plan.team)
        self.team = Team(k, plan.team, member, seat, distance=1)
        self.alive = Bound(k.block * plan.teams + seat, plan.kept)
        row = k.clamp(*self.alive)
        self.kept = ({"k": row},)
        self._start = plan.start and plan.start.substitute({"k": row})
        # With the row's first vector taken last, only the last steps have lanes to mask.
        self._rotated = bool(self._start) and not plan.scans

    def _position(self, step: Expr) -> tuple[Expr, list[Bound]]:
        plan = self.plan
        vector = step * plan.team + self.team.member
        if self._rotated:
            vector = (vector + 1) % (plan.steps * plan.team)
        first = vector * plan.width
        # A thread that is alone knows where the row ends, and takes a narrower vector there.
        lanes = min(plan.width, plan.reduced - first.low) if plan.team == 1 else plan.width
        r = first + lane(lanes)
        if not self._start:
            return r, [Bound(r, plan.reduced)]
        # The same shift in two forms: one cancels out of addresses, the other knows its range.
        vectors, shift = divmod(self._start, plan.width)
        return r + vectors * plan.width - self._start, [Bound(r - shift, plan.reduced)]

    def _full_steps(self) -> range:
        plan = self.plan
        if self._rotated:
            return range((plan.reduced // plan.width - 1) // plan.team)
        return range(bool(plan.start), plan.reduced // (plan.team * plan.width))


class _Columns(Sweeper):
    def __init__(self, plan: ColumnPlan, k: KernelBuilder) -> None:
        super().__init__(plan, k)
        member, seat = divmod(k.thread, plan.teams)
        self.team = Team(k, plan.team, member, seat, distance=plan.teams)
        outer, strip = divmod(k.block, ceil_div(plan.inner, plan.teams * plan.width))
        vector = strip * plan.teams + seat
        self.alive = Bound(vector * plan.width + lane(plan.width), plan.inner)
        vector = k.clamp(vector, ceil_div(plan.inner, plan.width))
        self.kept = (
            {"k": outer * plan.inner + variable("column", plan.inner)},
            {"column": vector * plan.width + lane(plan.width)},
        )

    def _position(self, step: Expr) -> tuple[Expr, list[Bound]]:
        r = step * self.plan.team + self.team.member
        return self.k.clamp(r, self.plan.reduced), [Bound(r, self.plan.reduced)]

    def _full_steps(self) -> range:
        return range(self.plan.reduced // self.plan.team)


def emit_reduction(plan: ReducePlan, fused: FusedEmitter, outputs: Sequence[Buffer]) -> None:
    k = fused.k
    if isinstance(plan, RowPlan):
        sweeper: Sweeper = _Rows(plan, k)
    else:
        assert isinstance(plan, ColumnPlan)
        sweeper = _Columns(plan, k)
    for number, stage in enumerate(plan.stages):
        stashed = [element for element, first in plan.stashed if first == number]
        _reduce(fused, sweeper, stage, stashed)
        if stashed:
            # Later sweeps wait for no memory, and are better off with the registers.
            sweeper.unroll = min(plan.unroll, 2)
        if isinstance(plan, RowPlan) and plan.ahead:
            _prefetch(plan, fused, stashed)

    scans = [_Scan(fused, sweeper, element) for element in plan.scans]

    def write(chosen: list[tuple[Element, Buffer]], steps: list[Step], scans: list[_Scan]) -> None:
        # An output may share an input's buffer, so all reads come first.
        inputs = [[scan.input(step) for scan in scans] for step in steps]
        stores = []
        for step, values in zip(steps, inputs, strict=True):
            for scan, value in zip(scans, values, strict=True):
                scan.advance(value)
            for element, buffer in chosen:
                at = step.point(fused.region.accesses.address(element))
                stores.append((buffer, at, fused.value(element, step.point), step.inside))
        for buffer, at, value, inside in stores:
            store(k, buffer, at, value, [sweeper.alive, *inside])

    pairs = list(zip(plan.outputs, outputs, strict=True))
    if full := [pair for pair in pairs if pair[1].size != plan.kept]:
        for batch in sweeper.sweep():
            write(full, batch, scans)
    if kept := [pair for pair in pairs if pair[1].size == plan.kept]:
        with k.when(k.holds([Bound(sweeper.team.member, 1)])):
            write(kept, [Step(Point({"r": ZERO}, *sweeper.kept), [])], [])


def _prefetch(plan: RowPlan, fused: FusedEmitter, elements: Sequence[Element]) -> None:
    """While this block computes, memory brings the row of the block that will take its place."""
    k = fused.k
    for element in elements:
        buffer = fused.inputs[element[0]]
        per_line = _LINE_BYTES // bytes_of(buffer.type)
        row, lines = k.clamp(k.block + plan.ahead, plan.kept), plan.reduced // per_line
        for line in k.share(ZERO, lines, lines):
            at = Point({"k": row, "r": line * per_line})(fused.region.accesses.address(element))
            prefetch(k, buffer, at)


class _Scan:
    """A running reduction: across lanes, then across the team, then on from step to step."""

    def __init__(self, fused: FusedEmitter, sweeper: Sweeper, element: Element) -> None:
        self._fused, self._team, self._element = fused, sweeper.team, element
        self._along_lanes = isinstance(sweeper.plan, RowPlan)
        op = fused.region[element[0]]
        self._operand, init = op.operands
        self._reducer = fused.reducer(op)
        self._initial = self._reducer.enter([fused.value((init, ()), Point())])[0]
        self._carried = fused.k.cell(self._initial, 1 if self._along_lanes else sweeper.plan.width)

    def input(self, step: Step) -> Value:
        stored = self._fused.value((self._operand, self._element[1]), step.point)
        value = self._reducer.enter([stored])[0].splat(step.point["slot"].lanes)
        inside = self._fused.k.holds(step.inside)
        return inside.select(value, self._initial) if inside else value

    def advance(self, value: Value) -> None:
        def combine(a: Value, b: Value) -> Value:
            return self._reducer.combine([a], [b])[0]

        lanes, shift = value.lanes, 1
        while self._along_lanes and shift < lanes:
            shifted = [n - shift if n >= shift else lanes for n in range(lanes)]
            value = combine(value.pick(shifted, self._initial.splat(lanes)), value)
            shift *= 2
        own = value[lanes - 1] if self._along_lanes else value
        before, total = self._team.scan(combine, own, self._initial)
        carried = self._carried.get()
        self._carried.set(combine(carried, total))
        running = combine(combine(carried, before), value)
        self._fused.provide(self._element, self._reducer.leave([running])[0])


def _reduce(
    fused: FusedEmitter, sweeper: Sweeper, stage: Sequence[Element], stashed: Sequence[Element]
) -> None:
    """One sweep, after which every thread of a team holds the results of `stage`."""
    k, plan, region = fused.k, sweeper.plan, fused.region
    ops = [region[id] for id, _ in stage]
    reducers = [fused.reducer(op) for op in ops]
    inputs = [swept_inputs(region, reduce, variable("r", plan.reduced)) for reduce in stage]
    # The plan holds only reductions whose initial value may be folded in any number of times.
    initials = [
        reducer.enter([fused.value((id, ()), Point()) for id in op.operands[len(arrays) :]])
        for op, reducer, arrays in zip(ops, reducers, inputs, strict=True)
    ]

    def fresh() -> list[Accumulator]:
        return [Accumulator(k, *pair, plan.width) for pair in zip(reducers, initials, strict=True)]

    accumulators = fresh()
    # Rounding errors grow with the length of a sum, so a long one is taken in stretches.
    grand = fresh() if plan.steps >= _LONG_SWEEP else []
    stretch = power_of_two_above(math.isqrt(plan.steps))
    size = plan.steps * plan.threads * plan.width
    stashes = {e: k.shared(storage_type(region[e[0]].shape.dtype), size) for e in stashed}

    for batch in sweeper.sweep():
        folded = [[[fused.value(e, point) for e in each] for each in inputs] for point, *_ in batch]
        for (point, inside, number), values in zip(batch, folded, strict=True):
            mask, lanes = k.holds(inside), point["slot"].lanes
            if lanes < plan.width:
                padded = [min(n, lanes - 1) for n in range(plan.width)]
                values = [[value.pick(padded) for value in each] for each in values]
                mask = k.holds([Bound(lane(plan.width), lanes)])
            for accumulator, reducer, each in zip(accumulators, reducers, values, strict=True):
                accumulator.add(reducer.enter(each), mask)
            for element in plan.prefetched if stage is plan.stages[0] else ():
                buffer, at = fused.inputs[element[0]], point(region.accesses.address(element))
                prefetch(k, buffer, at + _AHEAD_BYTES // bytes_of(buffer.type))
            for element, stash in stashes.items():
                store(k, stash, point["slot"], fused.value(element, point))
            if grand:
                with k.when(k.holds([Bound(number % stretch, 1)])):
                    for whole, part, initial in zip(grand, accumulators, initials, strict=True):
                        whole.add(part.totals)
                        part.reset(initial)
    for whole, part in zip(grand, accumulators, strict=False):
        part.add(whole.totals)

    for element, stash in stashes.items():
        fused.provided[element] = partial(_unstash, k, stash)
    partials = [accumulator.totals for accumulator in accumulators]
    totals = sweeper.team.combine(reducers, partials, initials, lanes_too=isinstance(plan, RowPlan))
    for reduce, op, reducer, total in zip(stage, ops, reducers, totals, strict=True):
        results = reducer.leave(total)
        fused.provide(reduce, results if op.shape.is_tuple else results[0])


def _unstash(k: KernelBuilder, stash: Buffer, point: Point) -> Value:
    """Each thread reads back only what it wrote, so a stash needs no barrier."""
    return load(k, stash, point["slot"])
