"""What the attention kernels of all devices do with scores: fold them, and test their masks."""

import math
from collections.abc import Mapping

from hloscope.codegen.builder import KernelBuilder
from hloscope.codegen.emitters.contraction import as_element
from hloscope.codegen.fused import FusedEmitter
from hloscope.codegen.scalar.reducer import Accumulator
from hloscope.codegen.scalar.storage import storage_type, widen
from hloscope.codegen.values import Value
from hloscope.indexing.expr import ZERO, Expr
from hloscope.indexing.point import Point
from hloscope.ir import DType
from hloscope.planning.attention import Attention
from hloscope.planning.contraction import COLUMN, ROW
from hloscope.planning.masks import Mask
from hloscope.planning.subgraph import Element


def accumulator_of(fused: FusedEmitter, reduction: Element, lanes: int) -> Accumulator:
    op = fused.subgraph[reduction[0]]
    reducer, initial = fused.reducer(op), fused.value((op.operands[1], ()), Point())
    return Accumulator(fused.k, reducer, reducer.enter([initial]), lanes)


class Magnitude:
    """The largest of some floats, as its bits: so magnitudes keep their order, and NaN wins."""

    def __init__(self, k: KernelBuilder, dtype: DType, lanes: int) -> None:
        self._k, self._largest = k, k.cell(k.constant(f"i{dtype.bits}", 0, lanes))

    def add(self, value: Value) -> None:
        self._largest.set(self._largest.get().intrinsic("umax", abs(value).as_bits()))

    def bits(self) -> Value:
        return self._largest.get().across_lanes("umax")


def is_seen(fused: FusedEmitter, mask: Mask, point: Point) -> Value:
    value = fused.value(mask.predicate, point).resize("i1")
    return ~value if mask.hides else value


def masked_keys_add_nothing(
    fused: FusedEmitter,
    plan: Attention,
    at: Mapping[str, Expr],
    totals: Mapping[Element, Value],
    magnitudes: Mapping[Element, Value],
) -> Value:
    """For each query `at`. `planning.masks` says why one key can stand for all."""
    k, mask, point = fused.k, plan.mask, Point({**at, COLUMN: ZERO})
    assert mask
    holds = k.cell(k.constant("i1", True, at[ROW].lanes))
    for each in plan.sums:
        holds.set(holds.get() & (magnitudes[each.values.element] < math.inf))
    with k.loop(2) as end:
        # With room for rounding.
        sign = k.index(end).eq(0).select(k.constant(storage_type(plan.dtype), -2), 2)
        known = {**totals, mask.predicate: k.constant("i8", mask.hides)}
        for score in plan.scores:
            x, y = (magnitudes[each.element] for each in (score.queries, score.keys))
            known[score.dot] = as_element(fused, score.dot, x * y * score.depth * sign, plan.dtype)
        fused = fused.knowing(known)
        for zero in mask.zeros:
            holds.set(holds.get() & _widened(fused, zero, point).eq(0))
        for pair in mask.maxima:
            maximum, masked = (_widened(fused, each, point) for each in pair)
            holds.set(holds.get() & (masked <= maximum))
    return holds.get()


def _widened(fused: FusedEmitter, element: Element, point: Point) -> Value:
    return widen(fused.k, fused.value(element, point), fused.subgraph[element[0]].shape.dtype)
