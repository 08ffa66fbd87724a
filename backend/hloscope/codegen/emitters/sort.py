"""A bitonic sort. It permutes its input whatever the comparator answers, NaNs included.

Every comparison puts the lesser element first, since each merge starts by comparing a run with
its mirror image. So the positions that pad a row to a power of two can just be skipped.
A thread takes eight elements into registers, and does three levels of the network on them.
"""

from collections.abc import Callable, Sequence
from functools import partial

from hloscope.codegen.builder import Buffer, KernelBuilder
from hloscope.codegen.memory import load, store
from hloscope.codegen.scalar.elemental import apply
from hloscope.codegen.values import Value
from hloscope.indexing.expr import ZERO, Expr
from hloscope.indexing.linear import address, spread
from hloscope.indexing.maps import Bound
from hloscope.ir import Instruction, Module, Shape
from hloscope.planning.plans import SORT_LEVELS, SortPlan

Place = tuple[Expr, list[tuple[Buffer, Expr]]]
"""A position, and where each array keeps its element."""


def _merge(levels: int, mirrored: bool) -> list[int]:
    """The masks that pair a thread's elements, level by level."""
    distances = [1 << level for level in reversed(range(levels))]
    return [2 * distances[0] - 1 if mirrored else distances[0], *distances[1:]]


class Sorter:
    """Positions count through all rows, each padded. `shapes` go with `k.buffers`."""

    def __init__(
        self,
        plan: SortPlan,
        k: KernelBuilder,
        module: Module,
        sort: Instruction,
        shapes: Sequence[Shape],
    ) -> None:
        self.plan, self.k, (self.axis,) = plan, k, sort.attrs["dimensions"]
        self.precedes = partial(apply, k, module, module.computations[sort.attrs["to_apply"]])
        arrays = list(zip(k.buffers, shapes, strict=True))
        self.inputs, self.outputs = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
        self.tiles = [k.shared(buffer.type, plan.slot_count) for buffer, _ in self.inputs]

    def emit(self) -> None:
        k, plan = self.k, self.plan
        run, distance = k.scalars
        within_tile = distance < plan.tile.bit_length() - 1
        with k.when(within_tile):
            self._sort_tile(run, distance)
        if plan.padded > plan.tile:
            with k.when(~within_tile):
                self._round(1, run, distance, k.block * (plan.tile // 2), self._in_outputs)

    def _sort_tile(self, first_run: Value, first_distance: Value) -> None:
        k, plan = self.k, self.plan
        starting = first_run.eq(0)
        for sources, condition in (self.inputs, starting), (self.outputs, ~starting):
            with k.when(condition):
                for number in k.share(ZERO, plan.tile, plan.tile):
                    position, slots = self._in_tiles(number)
                    for slot, (buffer, shape) in zip(slots, sources, strict=True):
                        store(k, *slot, load(k, buffer, self._address(position, shape)))
        k.barrier()
        with k.when(starting):
            whole = [mask for n in range(SORT_LEVELS) for mask in _merge(n + 1, mirrored=True)]
            count = 1 << SORT_LEVELS
            for group in k.share(ZERO, plan.tile // count, plan.tile // count):
                self._order([self._in_tiles(group * count + n) for n in range(count)], whole)
            k.barrier()
        last_run = starting.select(min(plan.padded, plan.tile).bit_length() - 1, first_run)
        with k.count(starting.select(SORT_LEVELS + 1, first_run), last_run + 1) as run:
            widest = starting.select(run - 1, first_distance)
            with k.count(widest, -1, -SORT_LEVELS) as distance:
                # The last round may do a level over again, which changes nothing.
                top = distance.intrinsic("smax", SORT_LEVELS - 1)
                self._round(SORT_LEVELS, run, top, ZERO, self._in_tiles)
                k.barrier()
        for number in k.share(ZERO, plan.tile, plan.tile):
            position, slots = self._in_tiles(number)
            for slot, (buffer, shape) in zip(slots, self.outputs, strict=True):
                at = self._address(position, shape)
                store(k, buffer, at, load(k, *slot), self._exists(position))

    def _round(
        self, levels: int, run: Value, distance: Value, first: Expr, locate: Callable[[Expr], Place]
    ) -> None:
        """`levels` of the merge of runs of `2**run`, from pairs `2**distance` apart downwards."""
        k, count, groups = self.k, 1 << levels, self.plan.tile >> levels
        extent = (first.high + groups) * count
        for number in k.share(ZERO, groups, groups):
            group = k.index(first + number, "i64" if extent >> 30 else "i32")
            gap = 1 << (distance - (levels - 1)).resize(group.type)
            base = group + (group & -gap) * (count - 1)
            for mirrored in True, False:
                with k.when(distance.eq(run - 1) ^ (not mirrored)):
                    positions = [base + gap * n for n in range(count)]
                    if mirrored:
                        positions[count // 2 :] = [x ^ (gap - 1) for x in positions[count // 2 :]]
                    places = [locate(k.bind(each, extent)) for each in positions]
                    self._order(places, _merge(levels, mirrored))

    def _order(self, places: Sequence[Place], masks: Sequence[int]) -> None:
        k = self.k
        rows = [[load(k, *slot) for slot in slots] for _, slots in places]
        exists = [k.holds(self._exists(position)) for position, _ in places]
        for mask in masks:
            for low, high in [(n, n ^ mask) for n in range(len(rows)) if n < n ^ mask]:
                pairs = list(zip(rows[high], rows[low], strict=True))
                swap = self.precedes([value for pair in pairs for value in pair])[0].resize("i1")
                swap = swap & there if (there := exists[high]) else swap
                rows[low] = [swap.select(later, earlier) for later, earlier in pairs]
                rows[high] = [swap.select(earlier, later) for later, earlier in pairs]
        for (position, slots), row in zip(places, rows, strict=True):
            for (buffer, at), value in zip(slots, row, strict=True):
                store(k, buffer, at, value, [] if buffer.shared else self._exists(position))

    def _in_tiles(self, number: Expr) -> Place:
        # A spare slot after every group puts the groups of neighbouring threads in other banks.
        slot = number + number // (1 << SORT_LEVELS)
        return self.k.block * self.plan.tile + number, [(tile, slot) for tile in self.tiles]

    def _in_outputs(self, position: Expr) -> Place:
        return position, [(x, self._address(position, shape)) for x, shape in self.outputs]

    def _exists(self, position: Expr) -> list[Bound]:
        row, column = divmod(position, self.plan.padded)
        return [Bound(row, self.plan.rows), Bound(column, self.plan.length)]

    def _address(self, position: Expr, shape: Shape) -> Expr:
        row, column = divmod(position, self.plan.padded)
        others = [axis for axis in self.outputs[0][1].layout.major_to_minor if axis != self.axis]
        coordinates = spread(row, others, shape.dims) | {self.axis: column}
        return address(tuple(coordinates[axis] for axis in range(shape.rank)), shape)
