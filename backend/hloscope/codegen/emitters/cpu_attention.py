"""Attention on the CPU. The scores of one tile of queries at a time exist, in a core's cache.

They lie with a row for each key, so a vector holds one key's scores for all of the tile's queries,
and a softmax needs no shuffle.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hloscope.codegen.builder import MemRef
from hloscope.codegen.emitters.contraction import as_element, value_as, write_results
from hloscope.codegen.emitters.microkernel import (
    LoopRange,
    Scratch,
    multiply,
    pack,
    row_major,
    row_tiles,
)
from hloscope.codegen.emitters.scores import (
    Magnitude,
    accumulator_of,
    is_seen,
    masked_keys_add_nothing,
)
from hloscope.codegen.function import Cell
from hloscope.codegen.fused import FusedEmitter
from hloscope.codegen.scalar.storage import storage_type
from hloscope.codegen.values import Value
from hloscope.indexing.expr import Expr, lane
from hloscope.indexing.linear import unflatten
from hloscope.indexing.maps import Bound
from hloscope.indexing.point import Point
from hloscope.planning.attention import ScoreDot, Sweep, WeightedSum
from hloscope.planning.contraction import BATCH, COLUMN, DEPTH, ROW, Factor
from hloscope.planning.cpu_attention import CpuAttentionPlan
from hloscope.planning.masks import Mask
from hloscope.planning.plans import ceil_div, power_of_two_above, round_up
from hloscope.planning.subgraph import Element


def emit_attention(plan: CpuAttentionPlan, fused: FusedEmitter, outputs: Sequence[MemRef]) -> None:
    k, block = fused.k, _Block(plan, fused, outputs)
    (launch,) = k.scalars
    with k.when(launch.eq(0)):
        block.attend()
    with k.when(launch.eq(1)):
        for each in block.partials:
            block.add_parts(each)


class _Block:
    def __init__(
        self, plan: CpuAttentionPlan, fused: FusedEmitter, outputs: Sequence[MemRef]
    ) -> None:
        self.plan, self.fused, self.k, self.outputs = plan, fused, fused.k, outputs
        batch, self.part = unflatten(self.k.block, (plan.batch, plan.parts))
        self.given, self.type = {BATCH: batch}, storage_type(plan.dtype)
        self.held_keys = plan.keys + plan.chunk  # a register tile may start at the last key
        self.arrays = [self._matrix(self.held_keys, plan.width) for _ in range(plan.arrays)]
        self.packed: dict[Element, Scratch] = {}
        self.magnitudes: dict[Element, Value] = {}  # the largest of each operand, or NaN
        self.totals: dict[Element, Value] = {}
        self.partials = {x: self._partial_sums(x) for x in plan.sums if x.over_rows}

    def attend(self) -> None:
        plan, k = self.plan, self.k
        by_keys = {each.keys: each.depth for each in plan.scores}
        by_keys |= {each.values: each.depth for each in plan.sums if not each.over_rows}
        if plan.tiles > 1:
            everything = LoopRange.whole(COLUMN, plan.keys, plan.keys + plan.tile.rows)
            self.packed = {x.element: self._pack(x, everything, n) for x, n in by_keys.items()}
        for each, partial in self.partials.items():
            self._clear(partial.moved(k.block * self.held_keys, 0), self.held_keys, each.depth)
        with k.count(k.index(self.part, "i64"), plan.tiles, plan.parts) as number:
            start = k.bind(number, plan.tiles) * plan.width
            self._tile(LoopRange(ROW, start, plan.width, plan.rows, plan.rows))

    def _tile(self, rows: LoopRange) -> None:
        plan, k = self.plan, self.k
        at = self.given | {ROW: rows.start + lane(plan.width)}
        inside = Bound(at[ROW], plan.rows)
        queries = [self._pack_queries(each, rows) for each in plan.scores]
        values = {x: self._pack(x.values, rows, x.depth) for x in self.partials}
        first, last = k.cell(k.constant("i64", 0)), k.cell(k.constant("i64", plan.keys))
        if plan.mask:
            self._narrow(plan.mask, at, first, last)

        with k.repeat() as again:
            keys = LoopRange.whole(COLUMN, plan.keys)
            if plan.mask:
                keys = keys._replace(start=k.bind(first.get(), plan.keys + 1), limit=last.get())
            for score, packed in zip(plan.scores, queries, strict=True):
                self._score(score, packed, keys)
            for sweep in plan.sweeps:
                self._sweep(sweep, at, keys)
            again.set(False)
            if plan.mask:
                with k.when(last.get() - first.get() < plan.keys):
                    fails = ~masked_keys_add_nothing(
                        self.fused, plan, at, self.totals, self.magnitudes
                    )
                    exists = k.holds([inside])
                    again.set((fails & exists if exists else fails).any())
                with k.when(again.get()):
                    first.set(0)
                    last.set(plan.keys)
        if plan.mask:
            keys = keys._replace(start=k.bind(first.get(), plan.keys + 1))

        for each in plan.sums:
            weights = self.arrays[dict(plan.sweeps[-1].writes)[each.weights]]
            if each.over_rows:
                self._sum_over_rows(each, weights, values[each], rows, keys)
            else:
                self._sum_over_keys(each, weights, rows, keys)
        results = [(element, self.outputs[number]) for number, element in plan.row_outputs]
        write_results(self.fused.knowing(self.totals), results, Point(at), inside)

    # Operands

    def _pitch(self, depth: int) -> int:
        return round_up(
            depth,
            max([self.plan.tile.lanes, *(self.plan.tile_of(x).columns for x in self.plan.sums)]),
        )

    def _matrix(self, rows: int, pitch: int) -> Scratch:
        return row_major(self.k, self.plan.dtype, round_up(rows, self.plan.tile.lanes), pitch)

    def _pack(self, factor: Factor, rows: LoopRange, depth: int) -> Scratch:
        """An operand with a row for each query or key."""
        matrix = self._matrix(rows.size + self.plan.chunk, self._pitch(depth))
        self._fill(matrix, factor, (rows, LoopRange.whole(DEPTH, depth, self._pitch(depth))))
        return matrix

    def _pack_queries(self, score: ScoreDot, rows: LoopRange) -> Scratch:
        """With a column for each query."""
        matrix, width = self._matrix(score.depth, self.plan.width), self.plan.width
        factor = score.queries._replace(width=min(score.queries.width, width))
        self._fill(matrix, factor, (LoopRange.whole(DEPTH, score.depth), rows.padded(width)))
        return matrix

    def _fill(self, matrix: Scratch, factor: Factor, spans: tuple[LoopRange, LoopRange]) -> None:
        # A vector longer than a shallow operand's depth would need a guard for each load.
        dtype, lanes = self.plan.dtype, min(self.plan.tile.lanes, power_of_two_above(spans[0].size))
        largest = Magnitude(self.k, dtype, factor.width if factor.along == spans[1].name else lanes)
        pack(self.fused, factor, self.given, spans, matrix, dtype, lanes, largest.add)
        self.magnitudes[factor.element] = largest.bits().bitcast(self.type)

    def _clear(self, matrix: Scratch, rows: int, depth: int) -> None:
        with self.k.loop(rows) as row:
            matrix.set(self.k, row, lane(self._pitch(depth)), self.k.constant(self.type, 0))

    @contextmanager
    def _chunks(self, keys: LoopRange) -> Iterator[LoopRange]:
        k, plan = self.k, self.plan
        with keys.offsets(k, plan.chunk) as offset:
            start = keys.start + offset
            start = k.bind(k.index(start, "i64"), plan.keys) if plan.mask else start
            yield keys._replace(start=start, size=plan.chunk)

    def _rows_for(self, factor: Factor, chunk: LoopRange, depth: int) -> Scratch:
        """What a single tile reads only once is packed just before it is used."""
        if packed := self.packed.get(factor.element):
            return packed.moved(chunk.start, 0)
        return self._pack(factor, chunk.padded(self.plan.tile.rows), depth)

    # Scores

    def _score(self, score: ScoreDot, queries: Scratch, keys: LoopRange) -> None:
        k, tile, depth = self.k, self.plan.tile, LoopRange.whole(DEPTH, score.depth)
        with self._chunks(keys) as chunk:
            left = self._rows_for(score.keys, chunk, score.depth)
            with chunk.offsets(k, tile.rows) as key, k.loop(self.plan.width // tile.columns) as n:
                right = queries.moved(0, n * tile.columns)
                sums = self.arrays[score.array].moved(chunk.start + key, n * tile.columns)
                multiply(k, tile, left.moved(key, 0), right.rows(k, tile), depth, sums, False)

    def _stored(self, element: Element, value: Value) -> Value:
        """A value of the type of the sums, in that of `element`."""
        return as_element(self.fused, element, value, self.plan.dtype)

    def _sweep(self, sweep: Sweep, at: dict[str, Expr], keys: LoopRange) -> None:
        k, plan, queries = self.k, self.plan, lane(self.plan.width)
        accumulators = [accumulator_of(self.fused, x, plan.width) for x, _ in sweep.reductions]
        with k.count(k.index(keys.start, "i64"), keys.limit) as counter:
            key = k.bind(counter, plan.keys)
            held = {x: self._stored(x, self.arrays[n].get(k, key, queries)) for x, n in sweep.reads}
            fused, point = self.fused.knowing(self.totals | held), Point(at | {COLUMN: key})
            for (_, x), accumulator in zip(sweep.reductions, accumulators, strict=True):
                accumulator.add(accumulator.reducer.enter([fused.value(x, point)]))
            for x, array in sweep.writes:
                self.arrays[array].set(k, key, queries, value_as(fused, x, point, plan.dtype))
        for (reduction, _), accumulator in zip(sweep.reductions, accumulators, strict=True):
            (self.totals[reduction],) = accumulator.reducer.leave(accumulator.totals)

    # Masks

    def _narrow(self, mask: Mask, at: dict[str, Expr], first: Cell, last: Cell) -> None:
        """Moves both ends of the keys inwards, up to a key that some query sees."""
        k, plan, exists = self.k, self.plan, self.k.holds([Bound(at[ROW], self.plan.rows)])
        for end, step in (last, -1), (first, 1):
            with k.when(first.get() < last.get()), k.repeat() as again:
                key = k.bind(end.get() + min(step, 0), plan.keys)
                seen = is_seen(self.fused, mask, Point(at | {COLUMN: key}))
                is_hidden = ~(seen & exists if exists else seen).any()
                end.set(is_hidden.select(end.get() + step, end.get()))
                again.set(is_hidden & (first.get() < last.get()))
        # A register tile of a sum over rows adds to all of its keys, so all need their weights.
        unit = math.lcm(*(plan.tile_of(each).rows for each in self.partials))
        count = (last.get() - first.get() + (unit - 1)) // unit * unit
        last.set((first.get() + count).intrinsic("umin", plan.keys))

    # Weighted sums

    def _sum_over_keys(
        self, each: WeightedSum, weights: Scratch, rows: LoopRange, keys: LoopRange
    ) -> None:
        k, plan, columns = self.k, self.plan, self.plan.tile_of(each).columns
        sums, height = self._matrix(plan.width, self._pitch(each.depth)), min(plan.width, plan.rows)
        self._clear(sums, height, each.depth)
        with self._chunks(keys) as chunk:
            values = self._rows_for(each.values, chunk, each.depth)
            for row, tile in row_tiles(k, LoopRange.whole(ROW, height), plan.tile_of(each)):
                left = weights.moved(chunk.start, row).transposed()
                with LoopRange.whole(DEPTH, each.depth).offsets(k, columns) as column:
                    right = values.moved(0, column).rows(k, tile)
                    multiply(k, tile, left, right, chunk, sums.moved(row, column), True)
        with rows.offsets(k) as row, self._results(each, rows.at(k, row)) as (column, total):
            total.set(sums.get(k, row, column))

    def _partial_sums(self, each: WeightedSum) -> Scratch:
        """For each block, its rows' share of a sum over rows."""
        pitch = self._pitch(each.depth)
        memory = self.k.workspace(self.type, self.plan.blocks * self.held_keys * pitch)
        return Scratch(memory, lambda row, column: row * pitch + column)

    def _sum_over_rows(
        self, each: WeightedSum, weights: Scratch, values: Scratch, rows: LoopRange, keys: LoopRange
    ) -> None:
        k, tile = self.k, self.plan.tile_of(each)
        with self._chunks(keys) as chunk, chunk.offsets(k, tile.rows) as offset:
            key = chunk.start + offset
            with LoopRange.whole(DEPTH, each.depth).offsets(k, tile.columns) as column:
                sums = self.partials[each].moved(k.block * self.held_keys + key, column)
                right = values.moved(0, column).rows(k, tile)
                multiply(k, tile, weights.moved(key, 0), right, rows, sums, True)

    def add_parts(self, each: WeightedSum) -> None:
        """In a fixed order, so that the result does not depend on which core took which block."""
        k, plan, share = self.k, self.plan, ceil_div(self.plan.keys, self.plan.parts)
        keys = LoopRange(COLUMN, self.part * share, share, plan.keys, plan.keys)
        with keys.offsets(k) as offset:
            at = keys.at(k, offset)
            with self._results(each, at) as (column, total), k.loop(plan.parts) as part:
                block = self.given[BATCH] * plan.parts + part
                row = block * self.held_keys + at[COLUMN]
                total.set(total.get() + self.partials[each].get(k, row, column))

    @contextmanager
    def _results(self, each: WeightedSum, at: dict[str, Expr]) -> Iterator[tuple[Expr, Cell]]:
        """Writes one row of a dot's results. The body gives the sums in each vector of columns."""
        k, lanes = self.k, self.plan.tile.lanes
        with LoopRange.whole(DEPTH, each.depth).offsets(k, lanes) as offset:
            column, total = offset + lane(lanes), k.cell(k.constant(self.type, 0, lanes))
            yield column, total
            fused = self.fused.knowing({each.dot: self._stored(each.dot, total.get())})
            results = [(element, self.outputs[number]) for number, element in each.outputs]
            point = Point(self.given | at | {DEPTH: column})
            write_results(fused, results, point, Bound(column, each.depth))
