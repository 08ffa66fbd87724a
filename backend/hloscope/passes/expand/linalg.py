"""Cholesky factors and triangular solves, as loops that finish one row in each step."""

import math

from hloscope.ir import Instruction
from hloscope.ops.builder import HIGHEST, Builder
from hloscope.ops.linalg import Cholesky, TriangularSolve
from hloscope.ops.numerics import working_type
from hloscope.passes.expand.rules import Expansion, Site, rule


def _matrices(b: Builder, x: Instruction, transposed: bool) -> Instruction:
    """`x` as [batch, rows, columns], in a type that is worth accumulating in."""
    *batch, rows, columns = x.shape.dims
    x = b.reshape(b.convert(x, working_type(x.shape.dtype)), [math.prod(batch), rows, columns])
    return b.move_axis(x, 1, 2) if transposed else x


def _restored(b: Builder, x: Instruction, transposed: bool, site: Site) -> Instruction:
    shape = site.instruction.shape
    return b.convert(b.reshape(b.move_axis(x, 1, 2) if transposed else x, shape.dims), shape.dtype)


def _spread(b: Builder, entry: Instruction, like: Instruction) -> Instruction:
    """One number for each matrix, over all of that matrix's part of `like`."""
    return b.broadcast(b.reshape(entry, like.shape.dims[:1]), like.shape.dims, [0])


def _minus_product(
    b: Builder, row: Instruction, weights: Instruction, x: Instruction
) -> Instruction:
    product = b.dot(weights, x, ([2], [1]), ([0], [0]), operand_precision=HIGHEST)
    return b.subtract(row, product)


@rule("cholesky")
def expand_cholesky(b: Builder, site: Site) -> Expansion:
    lower = site.op(Cholesky).lower

    def step(b: Builder, i: Instruction, a: Instruction, upper: Instruction) -> list[Instruction]:
        # The rows of the factor that are still to come are zero, so the sum needs no mask.
        above = b.conjugate(b.move_axis(b.read_at(upper, 2, i), 1, 2))
        row = _minus_product(b, b.read_at(a, 1, i), above, upper)
        diagonal = b.convert(b.op("sqrt", b.op("real", b.read_at(row, 2, i))), row.shape.dtype)
        row = b.select(b.index_is(row, 2, "GE", i), b.divide(row, _spread(b, diagonal, row)), 0)
        return [a, b.write_at(upper, 1, i, row)]

    a = _matrices(b, site.operands[0], lower)
    size = a.shape.dims[1]
    _, upper = b.loop("cholesky", size, [a, b.zeros(a.shape)], step)
    # A pivot that is not positive leaves a NaN, which reaches the last entry.
    last = b.slice_axis(b.slice_axis(upper, 1, size - 1, size), 2, size - 1, size)
    upper = b.select(_spread(b, b.compare(last, "EQ", last), upper), upper, math.nan)
    return Expansion(_restored(b, upper, lower, site), f"becomes a loop over its {size} rows")


@rule("triangular-solve")
def expand_triangular_solve(b: Builder, site: Site) -> Expansion:
    solve = site.op(TriangularSolve)
    a = _matrices(b, site.operands[0], solve.transposes)
    a = b.conjugate(a) if solve.transpose_a == "ADJOINT" else a
    sides = _matrices(b, site.operands[1], not solve.left_side)
    size, forward = a.shape.dims[1], solve.lower != solve.transposes

    def step(b: Builder, count: Instruction, *state: Instruction) -> list[Instruction]:
        a, sides, x = state
        i = count if forward else b.subtract(size - 1, count)
        coefficients = b.read_at(a, 1, i)
        known = b.select(b.index_is(coefficients, 2, "LT" if forward else "GT", i), coefficients, 0)
        row = _minus_product(b, b.read_at(sides, 1, i), known, x)
        if not solve.unit_diagonal:
            row = b.divide(row, _spread(b, b.read_at(coefficients, 2, i), row))
        return [a, sides, b.write_at(x, 1, i, row)]

    *_, x = b.loop("substitute", size, [a, sides, b.zeros(sides.shape)], step)
    why = f"becomes {'forward' if forward else 'back'} substitution, a loop over {size} rows"
    return Expansion(_restored(b, x, not solve.left_side, site), why)
