"""Where to cut a reduction, and into how many parts."""

import math
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from hloscope.ir import Computation, Instruction, Shape
from hloscope.ops.reduction import reduced_axes
from hloscope.passes.fusion.graph import is_fusible
from hloscope.planning.heuristics import Heuristics
from hloscope.planning.patterns import SECTOR, ReductionSpace, space_of
from hloscope.planning.plans import ceil_div

_TILE_BYTES = 128  # of the adjacent columns that one block reduces
_ROW_MULTIPLE = 256  # elements that a part of a row is a multiple of
_VECTOR = 8  # elements
_MIN_ROW, _MAX_ROW = 64, 8192  # elements in rows that can carry a column reduction
_MAX_SEARCHED = 64


class Cut(NamedTuple):
    """How to view a reduction's operand. An axis is (is it reduced, extent), in memory order."""

    merged: list[tuple[bool, int]]
    axis: int  # of `merged`: it is padded, and becomes two of `split`
    padding: int
    split: list[tuple[bool, int]]
    pieces: int
    why: str


def choose_cut(computation: Computation, op: Instruction, heuristics: Heuristics) -> Cut | None:
    x, partials = computation[op.operands[0]].shape, _partial_columns(computation, op, heuristics)
    return _cut(x, op.attrs["dimensions"], space_of(op, x), partials, heuristics)


@lru_cache(maxsize=1 << 10)
def _cut(
    x: Shape,
    dimensions: tuple[int, ...],
    space: ReductionSpace | None,
    partials: int,
    heuristics: Heuristics,
) -> Cut | None:
    # Merge the axes that are adjacent in memory and both kept, or both reduced.
    reduced = reduced_axes(dimensions, x)[1]
    axes = [axis for axis in x.layout.major_to_minor if x.dims[axis] > 1]
    merged = [
        (is_reduced, math.prod(x.dims[axis] for axis in run))
        for is_reduced, run in groupby(axes, reduced.__contains__)
    ]
    by_rows, run = merged[-1] if len(merged) > 2 else (False, 0)
    if by_rows and run * x.dtype.itemsize < SECTOR and x.size >> 16:
        why = f"runs of {run} elements are too short to read by rows"
        return Cut(merged, len(merged) - 1, 0, [*merged[:-1], (False, run)], run, why)
    pieces, why = _pieces(space, x, heuristics) if space else (1, "")
    if partials:
        pieces, why = partials, "the kernel that reduces its rows can make partial results"
    if pieces < 2:
        return None
    # The longest reduced axis is cut, unless it is the row and too short to give enough parts.
    multiples = [*[1] * (len(merged) - 1), _ROW_MULTIPLE]
    cut = max(
        (axis for axis, (is_reduced, _) in enumerate(merged) if is_reduced),
        key=lambda axis: (2 * merged[axis][1] >= pieces * multiples[axis], merged[axis][1]),
    )
    extent = merged[cut][1]
    # If the parts take rows in turn, several short rows together make whole vectors.
    inner = merged[-1][1] if heuristics.aligns_vectors and cut == len(merged) - 2 else 0
    ragged = inner % _VECTOR != 0 and inner * x.dtype.itemsize >= _TILE_BYTES
    if partials or (ragged and extent >= 4 * (pieces + _VECTOR)):
        pieces = partials or ceil_div(pieces, _VECTOR) * _VECTOR
        length = ceil_div(extent, pieces)
        halves = (True, length), (False, pieces)
    else:
        length = _piece_length(extent, min(pieces, extent), multiples[cut])
        pieces = ceil_div(extent, length)
        halves = (False, pieces), (True, length)
    if length >= extent:
        return None
    split = [*merged[:cut], *halves, *merged[cut + 1 :]]
    return Cut(merged, cut, pieces * length - extent, split, pieces, why)


def _pieces(space: ReductionSpace, x: Shape, heuristics: Heuristics) -> tuple[int, str]:
    """Into how many parts the reduced elements should be cut, and why."""
    kept, reduced, inner = space[:3]
    tile = min(inner, ceil_div(_TILE_BYTES, x.dtype.itemsize))
    blocks, block_bytes = kept // max(tile, 1), reduced * tile * x.dtype.itemsize
    rows = heuristics.max_column_length(inner * x.dtype.itemsize)
    if inner > tile and reduced > 4 * rows and x.nbytes >> 20:
        return reduced // int(rows), "a core streams only so many rows at a time"
    if 0 < blocks < heuristics.blocks_to_fill(by_rows=inner == 1) and block_bytes >> 18:
        cores = heuristics.hardware.cores
        pieces = min(ceil_div(8 * cores, blocks), block_bytes >> 15)
        return pieces, f"{blocks:,} block{'s' * (blocks > 1)} cannot fill {cores} cores"
    return 1, ""


def _partial_columns(computation: Computation, op: Instruction, heuristics: Heuristics) -> int:
    """The partial results for each column, if the same array is also reduced by rows; else 0."""
    x = computation[op.operands[0]]
    space = space_of(op, x.shape)
    if not space or op.shape.is_tuple or not _MIN_ROW <= space.inner == space.kept <= _MAX_ROW:
        return 0
    partials = heuristics.partial_count(space.kept)
    if space.reduced < 8 * partials or x.shape.nbytes < heuristics.hardware.cache_bytes // 2:
        return 0
    queue, seen = [x], {x.id}
    for each in queue:
        for other in (*computation.operands(each), *computation.users(each)):
            reduces_it = other.opcode == "reduce" and other.operands[0] == each.id
            rows = reduces_it and space_of(other, each.shape)
            if rows and rows[:3] == (space.reduced, space.kept, 1):
                return partials
            joins = is_fusible(computation, each) or is_fusible(computation, other)
            alike = other.shape.is_array and other.shape.size == x.shape.size
            if joins and alike and other.id not in seen and len(seen) < _MAX_SEARCHED:
                seen.add(other.id)
                queue.append(other)
    return 0


def _piece_length(extent: int, pieces: int, multiple: int) -> int:
    """Near `extent / pieces`, and a divisor of `extent` if there is one: that needs no padding."""
    ideal = ceil_div(ceil_div(extent, pieces), multiple) * multiple
    nearby = range(max(2, pieces * 2 // 3), pieces * 3 // 2 + 1)
    divisors = [extent // n for n in nearby if extent % (n * min(multiple, 8)) == 0]
    return min(divisors, key=lambda length: abs(length - ideal), default=ideal)
