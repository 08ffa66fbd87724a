"""Each dot becomes one that the matrix library takes, or a multiply and a reduce that can fuse."""

import math
from itertools import takewhile
from typing import NamedTuple

from hloscope.analysis.control_flow import has_dynamic_shapes, outside_fusions
from hloscope.ir import Computation, DType, Instruction, Shape, array_shape
from hloscope.libraries.gemm import DotAxes, common_type, dot_axes
from hloscope.ops.builder import Builder
from hloscope.passes import editing
from hloscope.passes.context import Context
from hloscope.passes.layout.orders import order_of
from hloscope.passes.rewriter import Rewriter
from hloscope.planning.heuristics import Heuristics
from hloscope.planning.planner import heuristics_for

_TINY = 512  # multiplications in one matrix product, whatever the batch
_WORTH_PADDING = 1 << 30


class _Side(NamedTuple):
    x: Instruction
    axes: DotAxes

    def extents(self, axes: tuple[int, ...]) -> list[int]:
        return [self.x.shape.dims[axis] for axis in axes]


def run(rewriter: Rewriter, context: Context) -> None:
    for computation in outside_fusions(rewriter.module):
        for id in [each.id for each in computation.with_opcode({"dot"})]:
            if not has_dynamic_shapes(computation, computation[id]):
                _lower(rewriter, computation, computation[id], heuristics_for(context.hardware))


def _lower(
    rewriter: Rewriter, computation: Computation, dot: Instruction, heuristics: Heuristics
) -> None:
    x, y = computation.operands(dot)
    lhs = _Side(x, dot_axes(dot, "lhs", x.shape.rank))
    rhs = _Side(y, dot_axes(dot, "rhs", y.shape.rank))
    build = editing.builder(rewriter, computation, dot)
    wide = _accumulator(x.shape.dtype, y.shape.dtype, dot.shape.dtype)
    if reason := _unfit_for_library(lhs, rhs, wide, heuristics):
        rule, why = "dot_to_reduce", f"{dot} {reason}, so it is a multiply and a reduce"
        new = _multiply_and_reduce(build, lhs, rhs, wide)
    elif batched := _batched(build, dot, lhs, rhs, _fixed_shapes(rewriter, computation, dot)):
        rule, (new, why) = "batch_dot", batched
    else:
        given, taken = _library_types(x, y, dot, wide, heuristics)
        alignment = heuristics.gemm_alignment
        padded = _aligned_dims(lhs, rhs, max(1, alignment // given.itemsize))
        if padded != (x.shape.dims, y.shape.dims):
            rule = "pad_dot"
            why = f"{dot} is padded with zeros until its rows are multiples of {alignment} bytes"
        elif not (x.shape.dtype is y.shape.dtype is given and dot.shape.dtype is taken):
            rule, why = "convert_dot", f"the library computes {dot} from {given} into {taken}"
        else:
            rewriter.decline("dot_to_reduce", f"{dot} goes to the library as it is", dot)
            return
        x, y = (
            build.pad(
                build.convert(z, given),
                0,
                [(0, a - b) for a, b in zip(dims, z.shape.dims, strict=True)],
            )
            for z, dims in zip((x, y), padded, strict=True)
        )
        dims = [x.shape.dims[axis] for axis in lhs.axes.batch + lhs.axes.free]
        dims += [y.shape.dims[axis] for axis in rhs.axes.free]
        new = build.op("dot", x, y, shape=array_shape(taken, dims, dot.shape.layout), **dot.attrs)
        new = build.slice(new, [(0, extent) for extent in dot.shape.dims])
    new = build.convert(new, dot.shape.dtype)
    editing.move_control_edges(rewriter, computation, dot, new)
    editing.replace(rewriter, computation, dot, new)
    rewriter.record(rule, why, dot)
    if rule == "batch_dot":
        inner = new if new.opcode == "dot" else computation[new.operands[0]]
        _lower(rewriter, computation, inner, heuristics)


def _fixed_shapes(
    rewriter: Rewriter, computation: Computation, dot: Instruction
) -> list[Shape | None]:
    """For each operand that is an argument of the module, its shape with the caller's layout."""
    module = rewriter.module
    return [
        module.signature.parameters[x.attrs["number"]]
        if x.opcode == "parameter" and computation is module.entry
        else None
        for x in computation.operands(dot)
    ]


def _batched(
    build: Builder, dot: Instruction, lhs: _Side, rhs: _Side, fixed: list[Shape | None]
) -> tuple[Instruction, str] | None:
    """Weights that lie as [heads, depth, width] are no matrix, but they are a batch of matrices."""
    for weights, other, shape in (lhs, rhs, fixed[0]), (rhs, lhs, fixed[1]):
        order = order_of(shape) if shape and not weights.axes.batch else ()
        outer = tuple(takewhile(weights.axes.free.__contains__, order))
        if not outer or order[-1] in (*outer, *weights.axes.contracting):
            continue
        extents = weights.extents(outer)
        # At worst the result is copied too.
        if math.prod(extents) * other.x.shape.nbytes + dot.shape.nbytes >= weights.x.shape.nbytes:
            continue
        batch, places = range(len(outer)), range(len(outer), len(outer) + other.x.shape.rank)
        repeated = build.broadcast(other.x, [*extents, *other.x.shape.dims], places)
        summed = [places[axis] for axis in other.axes.contracting]
        sides = [(weights.x, weights.axes.contracting, outer), (repeated, summed, batch)]
        (x, y), contracting, batches = zip(*(sides if weights is lhs else sides[::-1]), strict=True)
        kept = {name: value for name, value in dot.attrs.items() if not name.endswith("_dims")}
        product = build.dot(x, y, contracting, batches, dot.shape.dtype, **kept)
        axes = [(side is weights, axis) for side in (lhs, rhs) for axis in side.axes.free]
        first = [(True, axis) for axis in outer]
        made = first + [each for each in axes if each not in first]
        why = (
            f"{dot} is a batch of {math.prod(extents):,} products, since repeating {other.x}"
            f" moves less than a copy of {weights.x} would"
        )
        return build.transpose(product, map(made.index, axes)), why
    return None


def _accumulator(lhs: DType, rhs: DType, result: DType) -> DType:
    dtypes = (lhs, rhs, result)
    is_double = any(dtype.real is DType.F64 for dtype in dtypes)
    if any(dtype.is_complex for dtype in dtypes):
        return DType.C128 if is_double else DType.C64
    if any(dtype.is_float for dtype in dtypes):
        return DType.F64 if is_double else DType.F32
    # Wrapping arithmetic can be done in the result's type, but a pred needs the sum unwrapped.
    return DType.S64 if result is DType.PRED and not lhs is rhs is result else result


def _unfit_for_library(lhs: _Side, rhs: _Side, accumulator: DType, heuristics: Heuristics) -> str:
    m, n = (math.prod(side.extents(side.axes.free)) for side in (lhs, rhs))
    k = math.prod(lhs.extents(lhs.axes.contracting))
    if not (lhs.x.shape.size and rhs.x.shape.size):
        return "has an empty operand"
    if not (accumulator.is_float or accumulator.is_complex):
        return f"is on {accumulator}, which the library lacks"
    if k == 1:
        return "is an outer product"
    if min(m, n) == 1:
        return "has a vector operand and is bound by memory"
    is_small = _multiplications(lhs, rhs) <= heuristics.max_fused_dot
    return f"is only {m}x{k} by {k}x{n}" if is_small or m * n * k <= _TINY else ""


def _multiplications(lhs: _Side, rhs: _Side) -> int:
    return lhs.x.shape.size * math.prod(rhs.extents(rhs.axes.free))


def _aligned_dims(lhs: _Side, rhs: _Side, multiple: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The operands' dimensions once each matrix has rows of a `multiple` of elements.

    Layouts are yet to be chosen, so the written ones say which way the rows will probably run.
    """
    left, right = list(lhs.x.shape.dims), list(rhs.x.shape.dims)
    if multiple > 1 and _multiplications(lhs, rhs) >= _WORTH_PADDING:
        lhs_minor, rhs_minor = (order_of(side.x.shape)[-1] for side in (lhs, rhs))
        if lhs_minor in lhs.axes.free:
            _round_up(left, lhs.axes.free, multiple)
        _round_up(right, rhs.axes.free, multiple)  # the result's rows
        if lhs_minor in lhs.axes.contracting or rhs_minor in rhs.axes.contracting:
            _round_up(left, lhs.axes.contracting, multiple)
            for a, b in zip(lhs.axes.contracting, rhs.axes.contracting, strict=True):
                right[b] = left[a]
    return tuple(left), tuple(right)


def _round_up(dims: list[int], group: tuple[int, ...], multiple: int) -> None:
    """Make the group's product a multiple, by growing the dimension that adds the least."""

    def grown(axis: int) -> int:
        others = math.prod(dims[other] for other in group if other != axis)
        step = multiple // math.gcd(multiple, others)
        return -(-dims[axis] // step) * step

    axis = min(group, key=lambda axis: grown(axis) / dims[axis])
    dims[axis] = grown(axis)


def _library_types(
    x: Instruction, y: Instruction, dot: Instruction, accumulator: DType, heuristics: Heuristics
) -> tuple[DType, DType]:
    """The types of both operands and of the result."""
    if accumulator is DType.F32:
        half = common_type(x.shape.dtype, y.shape.dtype)
        if half in heuristics.gemm_half_types:
            return half, half if dot.shape.dtype is half else DType.F32
    return accumulator, accumulator


def _multiply_and_reduce(build: Builder, lhs: _Side, rhs: _Side, dtype: DType) -> Instruction:
    """Over the dimensions batch, lhs free, rhs free, contracting."""
    batch, rows = lhs.extents(lhs.axes.batch), lhs.extents(lhs.axes.free)
    columns, depth = rhs.extents(rhs.axes.free), lhs.extents(lhs.axes.contracting)
    kept = [*batch, *rows, *columns]
    if 0 in kept or 0 in depth:
        return build.full(0, dtype, kept)
    if math.prod(depth) == 1:
        depth = []
    summed = range(len(kept), len(kept) + len(depth))

    def spread(side: _Side, first_free: int) -> Instruction:
        axes = side.axes
        x = build.transpose(build.convert(side.x, dtype), axes.batch + axes.free + axes.contracting)
        x = build.reshape(x, [*batch, *side.extents(axes.free), *depth])
        places = [*range(len(batch)), *range(first_free, first_free + len(axes.free)), *summed]
        return build.broadcast(x, [*kept, *depth], places)

    times, plus = ("and", "or") if dtype is DType.PRED else ("multiply", "add")
    products = build.op(times, spread(lhs, len(batch)), spread(rhs, len(batch) + len(rows)))
    return build.reduce(products, summed, plus) if depth else products
