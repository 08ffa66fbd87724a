"""The LAPACK and cuSOLVER routines behind JAX's cholesky, solve, inv, det and qr."""

import math

from hloscope.ir import DType, Instruction
from hloscope.ops.builder import HIGHEST, Builder
from hloscope.ops.library.targets import Call, target


def _routine(name: str) -> list[str]:
    return [f"lapack_{letter}{name}_ffi" for letter in "sdcz"]


def _batched(b: Builder, x: Instruction, rank: int) -> Instruction:
    """`x` with exactly one dimension before its last `rank`."""
    return b.reshape(x, [math.prod(x.shape.dims[:-rank]), *x.shape.dims[-rank:]])


def _unbatched(b: Builder, call: Call, values: list[Instruction]) -> list[Instruction]:
    return [b.reshape(x, shape.dims) for x, shape in zip(values, call.results, strict=True)]


def _column(b: Builder, x: Instruction, k: Instruction) -> Instruction:
    """x[..., k]"""
    return b.reshape(b.read_at(x, -1, k), x.shape.dims[:-1])


def _put_column(b: Builder, x: Instruction, k: Instruction, new: Instruction) -> Instruction:
    return b.write_at(x, -1, k, b.reshape(new, [*new.shape.dims, 1]))


def _first_marked(b: Builder, marks: Instruction) -> Instruction:
    """The first true position along the last dimension, or its length."""
    dims = marks.shape.dims
    positions = b.select(marks, b.iota(DType.S32, dims, len(dims) - 1), dims[-1])
    return b.reduce(positions, [len(dims) - 1], "minimum", dims[-1])


@target(
    *_routine("potrf"),
    "cusolver_potrf_ffi",
    "__cusolver$cholesky",
    meaning="is a cholesky that leaves the other triangle as it was, and reports failure",
)
def cholesky(b: Builder, call: Call, a: Instruction) -> list[Instruction]:
    lower = bool(call.config.get("lower") or call.config.get("uplo") == ord("L"))
    factor, dims = b.op("cholesky", a, lower=lower), a.shape.dims
    matrix = (len(dims) - 2, len(dims) - 1)
    rows, columns = (b.iota(DType.S32, dims, axis) for axis in matrix)
    written = b.select(b.compare(rows, "GE" if lower else "LE", columns), factor, a)
    failed = b.reduce(b.compare(factor, "NE", factor), matrix, "or")
    return [written, *map(b.zeros, call.results[1:-1]), b.convert(failed, DType.S32)]


@target(*_routine("trsm"), meaning="is a triangular-solve")
def triangular_solve(b: Builder, call: Call, a: Instruction, x: Instruction) -> list[Instruction]:
    letters = {name: chr(code) for name, code in call.config.items()}
    solved = b.op(
        "triangular-solve",
        a,
        x,
        left_side=letters["side"] == "L",
        lower=letters["uplo"] == "L",
        unit_diagonal=letters["diag"] == "U",
        transpose_a={"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[letters["trans_x"]],
    )
    return [solved]


def _swapped(b: Builder, x: Instruction, here: Instruction, there: Instruction) -> Instruction:
    """Swap two rows of each matrix of [batch, rows, columns]; `there` differs between them."""
    batch, _, width = dims = x.shape.dims
    found = b.op(
        "gather",
        x,
        there,
        offset_dims=(1, 2),
        start_index_map=(1,),
        operand_batching_dims=(0,),
        start_indices_batching_dims=(0,),
        index_vector_dim=1,
        slice_sizes=(1, 1, width),
    )
    displaced = b.broadcast(b.reshape(b.read_at(x, 1, here), [batch, width]), dims, [0, 2])
    is_there = b.compare(b.iota(DType.S32, dims, 1), "EQ", b.broadcast(there, dims, [0]))
    return b.write_at(b.select(is_there, displaced, x), 1, here, found)


@target(*_routine("getrf"), "cusolver_getrf_ffi", meaning="is Gaussian elimination with pivoting")
def lu(b: Builder, call: Call, a: Instruction) -> list[Instruction]:
    """Gives the factors, the rows swapped in (from 1), and the first zero pivot (from 1) or 0."""
    a = _batched(b, a, 2)
    batch, _, width = dims = a.shape.dims

    def eliminate(b: Builder, k: Instruction, *state: Instruction) -> list[Instruction]:
        a, swaps, info = state
        column = _column(b, a, k)
        is_left = b.index_is(column, 1, "GE", k)
        size = b.add(*(b.op("abs", b.op(part, column)) for part in ("real", "imag")))
        largest = b.broadcast(b.reduce(b.select(is_left, size, 0), [1], "maximum"), dims[:2], [0])
        best = _first_marked(b, b.op("and", is_left, b.op("not", b.compare(size, "LT", largest))))
        a = _swapped(b, a, k, best)

        column = _column(b, a, k)
        pivot = _column(b, column, k)
        is_zero = b.compare(pivot, "EQ", 0)
        ratios = b.divide(column, b.broadcast(b.select(is_zero, 1, pivot), dims[:2], [0]))
        row = b.broadcast(b.reshape(b.read_at(a, 1, k), [batch, width]), dims, [0, 2])
        reduced = b.subtract(a, b.multiply(b.broadcast(ratios, dims, [0, 1]), row))
        a = b.select(b.op("and", b.index_is(a, 1, "GT", k), b.index_is(a, 2, "GT", k)), reduced, a)
        a = _put_column(b, a, k, b.select(b.index_is(column, 1, "GT", k), ratios, column))

        is_first_zero = b.op("and", is_zero, b.compare(info, "EQ", 0))
        info = b.select(is_first_zero, b.broadcast(b.add(k, 1), [batch]), info)
        return [a, _put_column(b, swaps, k, b.add(best, 1)), info]

    steps = min(dims[1:])
    state = [a, b.full(0, DType.S32, [batch, steps]), b.full(0, DType.S32, [batch])]
    return _unbatched(b, call, b.loop("lu", steps, state, eliminate))


@target("cu_lu_pivots_to_permutation", meaning="applies a list of row swaps to an iota")
def permutation(b: Builder, call: Call, swaps: Instruction) -> list[Instruction]:
    def swap(b: Builder, k: Instruction, *state: Instruction) -> list[Instruction]:
        order, swaps = state
        return [_swapped(b, order, k, _column(b, swaps, k)), swaps]

    swaps = _batched(b, swaps, 1)
    batch, steps = swaps.shape.dims
    unswapped = b.iota(DType.S32, [batch, call.results[0].dims[-1], 1], 1)
    return _unbatched(b, call, b.loop("permute", steps, [unswapped, swaps], swap)[:1])


def _reflect(b: Builder, v: Instruction, tau: Instruction, x: Instruction) -> Instruction:
    """(I - tau v v*) x, for a column `v` of each matrix."""
    along = b.dot(b.conjugate(v), x, ([1], [1]), ([0], [0]), operand_precision=HIGHEST)
    along = b.multiply(along, b.broadcast(tau, along.shape.dims, [0]))
    return b.subtract(x, b.dot(v, along, ((), ()), ([0], [0])))


@target(*_routine("geqrf"), "cusolver_geqrf_ffi", meaning="is a loop of Householder reflections")
def householder(b: Builder, call: Call, a: Instruction) -> list[Instruction]:
    """Gives R above the reflections' vectors, whose leading 1 is left out, and their scales."""
    dtype = a.shape.dtype

    def step(b: Builder, k: Instruction, a: Instruction, taus: Instruction) -> list[Instruction]:
        column = _column(b, a, k)
        is_below, head = b.index_is(column, 1, "GT", k), _column(b, column, k)
        tail = b.select(is_below, column, 0)
        rest = b.reduce(b.op("real", b.multiply(tail, b.conjugate(tail))), [1])
        length = b.op("sqrt", b.add(rest, b.op("real", b.multiply(head, b.conjugate(head)))))
        # Reflecting to the far side avoids cancellation.
        is_negative = b.compare(b.op("real", head), "LT", 0, type="TOTALORDER")
        beta = b.convert(b.select(is_negative, length, b.op("negate", length)), dtype)
        is_done = b.op("and", b.compare(rest, "EQ", 0), b.compare(b.op("imag", head), "EQ", 0))
        tau = b.select(is_done, 0, b.divide(b.subtract(beta, head), beta))
        divisor = b.broadcast(b.select(is_done, 1, b.subtract(head, beta)), column.shape.dims, [0])
        v = b.select(b.index_is(column, 1, "EQ", k), 1, b.divide(tail, divisor))
        a = b.select(b.index_is(a, 2, "GE", k), _reflect(b, v, b.conjugate(tau), a), a)
        return [
            _put_column(b, a, k, b.select(is_below, v, _column(b, a, k))),
            _put_column(b, taus, k, tau),
        ]

    a = _batched(b, a, 2)
    batch, steps = a.shape.dims[0], min(a.shape.dims[1:])
    state = b.loop("householder", steps, [a, b.full(0, dtype, [batch, steps])], step)
    return _unbatched(b, call, state)


@target(
    *(f"lapack_{name}gqr_ffi" for name in ("sor", "dor", "cun", "zun")),
    "cusolver_orgqr_ffi",
    meaning="applies Householder reflections to the identity",
)
def reflections(b: Builder, call: Call, a: Instruction, taus: Instruction) -> list[Instruction]:
    steps = taus.shape.dims[-1]

    def step(b: Builder, count: Instruction, *state: Instruction) -> list[Instruction]:
        (q, a, taus), k = state, b.subtract(steps - 1, count)
        v = _column(b, a, k)
        v = b.select(b.index_is(v, 1, "EQ", k), 1, b.select(b.index_is(v, 1, "GT", k), v, 0))
        return [_reflect(b, v, _column(b, taus, k), q), a, taus]

    a = _batched(b, a, 2)
    rows, columns = (b.iota(DType.S32, a.shape.dims, axis) for axis in (1, 2))
    identity = b.convert(b.compare(rows, "EQ", columns), a.shape.dtype)
    q, *_ = b.loop("reflect", steps, [identity, a, _batched(b, taus, 1)], step)
    return _unbatched(b, call, [q])
