"""A dot as the strided, batched matrix product that BLAS computes."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from hloscope.ir import DType, Instruction, Shape


class Matrix(NamedTuple):
    """Strides count elements. One of the first two is 1, and the other a leading dimension."""

    rows: int
    columns: int
    row_stride: int
    column_stride: int
    batch_stride: int


class Gemm(NamedTuple):
    """`batch` times out[m,n] = lhs[m,k] rhs[k,n]."""

    batch: int
    lhs: Matrix
    rhs: Matrix
    out: Matrix


class DotAxes(NamedTuple):
    """The roles of one operand's dimensions. The result's are batch, lhs free, rhs free."""

    batch: tuple[int, ...]
    free: tuple[int, ...]
    contracting: tuple[int, ...]


def dot_axes(dot: Instruction, side: str, rank: int) -> DotAxes:
    """`side` is "lhs" or "rhs"."""
    attrs = dot.attrs
    return _axes(
        attrs.get(f"{side}_batch_dims", ()), attrs.get(f"{side}_contracting_dims", ()), rank
    )


@lru_cache(maxsize=1 << 10)
def _axes(batch: tuple[int, ...], contracting: tuple[int, ...], rank: int) -> DotAxes:
    free = tuple(axis for axis in range(rank) if axis not in batch and axis not in contracting)
    return DotAxes(batch, free, contracting)


def as_gemm(dot: Instruction, lhs_shape: Shape, rhs_shape: Shape) -> Gemm | None:
    """None where the three layouts are not those of matrices."""
    left, right = dot_axes(dot, "lhs", lhs_shape.rank), dot_axes(dot, "rhs", rhs_shape.rank)
    return _gemm(left, right, lhs_shape, rhs_shape, dot.shape)


@lru_cache(maxsize=1 << 10)
def _gemm(
    left: DotAxes, right: DotAxes, lhs_shape: Shape, rhs_shape: Shape, out: Shape
) -> Gemm | None:
    axes, split = range(out.rank), len(left.batch) + len(left.free)
    batch = _merge(
        (lhs_shape, left.batch), (rhs_shape, right.batch), (out, axes[: len(left.batch)])
    )
    m = _merge((lhs_shape, left.free), (out, axes[len(left.batch) : split]))
    n = _merge((rhs_shape, right.free), (out, axes[split:]))
    k = _merge((lhs_shape, left.contracting), (rhs_shape, right.contracting))
    if not (batch and m and n and k):
        return None
    lhs = _matrix(m.extent, k.extent, m.strides[0], k.strides[0], batch.strides[0])
    rhs = _matrix(k.extent, n.extent, k.strides[1], n.strides[0], batch.strides[1])
    result = _matrix(m.extent, n.extent, m.strides[1], n.strides[1], batch.strides[2])
    return Gemm(batch.extent, lhs, rhs, result) if lhs and rhs and result else None


class _Merged(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # in each array; 0 where the extent is 1


def _merge(*sides: tuple[Shape, Sequence[int]]) -> _Merged | None:
    """Dimensions that several arrays share as one, if all hold them together and in one order."""
    first, first_axes = sides[0]
    extents = [first.dims[axis] for axis in first_axes]
    steps = zip(*([shape.strides[axis] for axis in axes] for shape, axes in sides), strict=True)
    minor_first = sorted(pair for pair in zip(steps, extents, strict=True) if pair[1] != 1)
    base = minor_first[0][0] if minor_first else (0,) * len(sides)
    covered = 1
    for strides, extent in minor_first:
        if strides != tuple(step * covered for step in base):
            return None
        covered *= extent
    return _Merged(math.prod(extents), base)


def _matrix(rows: int, columns: int, row: int, column: int, batch: int) -> Matrix | None:
    # A dimension of extent 1 is never stepped along, so it takes whatever stride BLAS asks for.
    if rows == 1 and columns == 1:
        row, column = 1, 1
    elif rows == 1:
        row = columns if column == 1 else 1
    elif columns == 1:
        column = rows if row == 1 else 1
    return Matrix(rows, columns, row, column, batch) if 1 in (row, column) else None


def common_type(x: DType, y: DType) -> DType | None:
    """The one of them, or else the half type, that holds every value of both operands."""
    # A half type holds every value of 8 bits but those of f8e8m0fnu, which need bf16's range.
    wider = {dtype for dtype in (x, y) if dtype.bits > 8 or dtype is DType.F8E8M0FNU}
    return wider.pop() if len(wider) == 1 else None if wider else DType.BF16
