"""A bitonic sort. It permutes its input whatever the comparator answers, NaNs included.

Every comparison puts the lesser element first, since each merge starts by comparing a run with
its mirror image. So the positions that pad a row to a power of two can just be skipped.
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
from hloscope.planning.plans import SortPlan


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
        self.tiles = [k.shared(buffer.type, plan.tile) for buffer, _ in self.inputs]

    def emit(self) -> None:
        k, plan = self.k, self.plan
        run, distance = k.scalars
        within_tile = distance < plan.tile.bit_length() - 1
        with k.when(within_tile):
            self._sort_tile(run, distance)
        if plan.padded > plan.tile:
            with k.when(~within_tile):
                self._step(run, distance, k.block * (plan.tile // 2), self._in_outputs)

    def _sort_tile(self, first_run: Value, first_distance: Value) -> None:
        k, plan = self.k, self.plan
        starting = first_run.eq(1)
        for sources, condition in (self.inputs, starting), (self.outputs, ~starting):
            with k.when(condition):
                for slot in k.share(ZERO, plan.tile, plan.tile):
                    position = k.block * plan.tile + slot
                    for tile, (buffer, shape) in zip(self.tiles, sources, strict=True):
                        store(k, tile, slot, load(k, buffer, self._address(position, shape)))
        k.barrier()
        last_run = starting.select(min(plan.padded, plan.tile).bit_length() - 1, first_run)
        with k.count(first_run, last_run + 1) as run:
            widest = starting.select(run - 1, first_distance)
            with k.count(widest, -1, -1) as distance:
                self._step(run, distance, ZERO, self._in_tiles)
                k.barrier()
        for slot in k.share(ZERO, plan.tile, plan.tile):
            position = k.block * plan.tile + slot
            for tile, (buffer, shape) in zip(self.tiles, self.outputs, strict=True):
                at = self._address(position, shape)
                store(k, buffer, at, load(k, tile, slot), self._exists(position))

    def _step(
        self,
        run: Value,
        distance: Value,
        first_pair: Expr,
        locate: Callable[[Value], tuple[Expr, list[tuple[Buffer, Expr]]]],
    ) -> None:
        """Order the block's pairs that lie `2**distance` apart, in runs of `2**run`."""
        k, pairs = self.k, self.plan.tile // 2
        for number in k.share(ZERO, pairs, pairs):
            pair = k.index(first_pair + number, "i64" if first_pair.high >> 29 else "i32")
            gap = 1 << distance.resize(pair.type)
            low = pair + (pair & -gap)
            high = low ^ distance.eq(run - 1).select(gap * 2 - 1, gap)
            (_, firsts), (position, seconds) = locate(low), locate(high)
            with k.when(k.holds(self._exists(position))):
                a, b = ([load(k, *place) for place in places] for places in (firsts, seconds))
                arguments = [value for values in zip(b, a, strict=True) for value in values]
                swap = self.precedes(arguments)[0].resize("i1")
                for first, second, x, y in zip(firsts, seconds, a, b, strict=True):
                    store(k, *first, swap.select(y, x))
                    store(k, *second, swap.select(x, y))

    def _in_tiles(self, value: Value) -> tuple[Expr, list[tuple[Buffer, Expr]]]:
        slot = self.k.bind(value, self.plan.tile)
        return self.k.block * self.plan.tile + slot, [(tile, slot) for tile in self.tiles]

    def _in_outputs(self, value: Value) -> tuple[Expr, list[tuple[Buffer, Expr]]]:
        position = self.k.bind(value, self.plan.blocks * self.plan.tile)
        return position, [(x, self._address(position, shape)) for x, shape in self.outputs]

    def _exists(self, position: Expr) -> list[Bound]:
        row, column = divmod(position, self.plan.padded)
        return [Bound(row, self.plan.rows), Bound(column, self.plan.length)]

    def _address(self, position: Expr, shape: Shape) -> Expr:
        row, column = divmod(position, self.plan.padded)
        others = [axis for axis in self.outputs[0][1].layout.major_to_minor if axis != self.axis]
        coordinates = spread(row, others, shape.dims) | {self.axis: column}
        return address(tuple(coordinates[axis] for axis in range(shape.rank)), shape)
