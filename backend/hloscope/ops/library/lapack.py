"""The LAPACK and cuSOLVER routines behind JAX's cholesky, solve, inv and det."""

from hloscope.ir import DType, Instruction
from hloscope.ops.builder import Builder
from hloscope.ops.library.targets import Call, target


def _routine(name: str) -> list[str]:
    return [f"lapack_{letter}{name}_ffi" for letter in "sdcz"]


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
    *_, height, width = a.shape.dims
    batch, steps = call.results[2].size, min(height, width)
    dims = (batch, height, width)

    def eliminate(b: Builder, k: Instruction, *state: Instruction) -> list[Instruction]:
        a, swaps, info = state

        def past(axis: int, extents: tuple[int, ...], direction: str = "GT") -> Instruction:
            return b.compare(b.iota(DType.S32, extents, axis), direction, b.broadcast(k, extents))

        def column_of(a: Instruction) -> Instruction:
            return b.reshape(b.read_at(a, 2, k), dims[:2])

        column = column_of(a)
        size = b.add(*(b.op("abs", b.op(part, column)) for part in ("real", "imag")))
        size = b.select(past(1, dims[:2], "GE"), size, -1)
        largest = b.broadcast(b.reduce(size, [1], "maximum", -1), dims[:2], [0])
        is_best = b.op("and", past(1, dims[:2], "GE"), b.op("not", b.compare(size, "LT", largest)))
        best = _first_marked(b, is_best)
        a = _swapped(b, a, k, best)

        column = column_of(a)
        pivot = b.reshape(b.read_at(column, 1, k), [batch])
        is_zero = b.compare(pivot, "EQ", 0)
        ratios = b.divide(column, b.broadcast(b.select(is_zero, 1, pivot), dims[:2], [0]))
        row = b.broadcast(b.reshape(b.read_at(a, 1, k), [batch, width]), dims, [0, 2])
        reduced = b.subtract(a, b.multiply(b.broadcast(ratios, dims, [0, 1]), row))
        a = b.select(b.op("and", past(1, dims), past(2, dims)), reduced, a)
        a = b.write_at(
            a, 2, k, b.reshape(b.select(past(1, dims[:2]), ratios, column), (*dims[:2], 1))
        )

        is_first_zero = b.op("and", is_zero, b.compare(info, "EQ", 0))
        info = b.select(is_first_zero, b.broadcast(b.add(k, 1), [batch]), info)
        return [a, b.write_at(swaps, 1, k, b.reshape(b.add(best, 1), [batch, 1])), info]

    state = [
        b.reshape(a, dims),
        b.full(0, DType.S32, [batch, steps]),
        b.full(0, DType.S32, [batch]),
    ]
    state = b.loop("lu", steps, state, eliminate)
    return [b.reshape(x, shape.dims) for x, shape in zip(state, call.results, strict=True)]


@target("cu_lu_pivots_to_permutation", meaning="applies a list of row swaps to an iota")
def permutation(b: Builder, call: Call, swaps: Instruction) -> list[Instruction]:
    shape, steps = call.results[0], swaps.shape.dims[-1]
    batch = shape.size // shape.dims[-1]

    def swap(b: Builder, k: Instruction, *state: Instruction) -> list[Instruction]:
        order, swaps = state
        return [_swapped(b, order, k, b.reshape(b.read_at(swaps, 1, k), [batch])), swaps]

    state = [b.iota(DType.S32, [batch, shape.dims[-1], 1], 1), b.reshape(swaps, [batch, steps])]
    return [b.reshape(b.loop("permute", steps, state, swap)[0], shape.dims)]
