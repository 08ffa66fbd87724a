"""Stable sorts and topk, on a sort kernel that is not stable."""

from hloscope.ir import DType, Instruction
from hloscope.ops.builder import Builder
from hloscope.ops.checks import scalars
from hloscope.ops.sorting import Sort, TopK
from hloscope.passes.expand.rules import Expansion, Site, rule
from hloscope.passes.expand.scalars import apply_each

_MOST_ROUNDS = 4


@rule("sort")
def break_ties_by_position(b: Builder, site: Site) -> Expansion | None:
    sort, operands = site.op(Sort), list(site.operands)
    if not sort.is_stable:
        return None
    (axis,), count = sort.dimensions, len(operands)
    is_position = [
        x.opcode == "iota" and x.attrs["iota_dimension"] == axis and x.shape.dtype is DType.S32
        for x in operands
    ]
    if not any(is_position):
        operands.append(b.iota(DType.S32, operands[0].shape.dims, axis))
    position = [*is_position, True].index(True)

    def precedes(b: Builder, *pairs: Instruction) -> Instruction:
        given = pairs[: 2 * count]
        (before,) = apply_each(b, site.callee(), *given)
        (after,) = apply_each(b, site.callee(), *(given[i ^ 1] for i in range(len(given))))
        was_first = b.compare(pairs[2 * position], "LT", pairs[2 * position + 1])
        return b.select(b.compare(before, "EQ", after), was_first, before)

    comparator = b.computation("stable", scalars(x.shape for x in operands for _ in "xy"), precedes)
    new = b.op("sort", *operands, dimensions=(axis,), to_apply=comparator)
    if len(operands) > count:
        new = b.one_or_pack([b.element(new, index) for index in range(count)])
    return Expansion(new, "stays stable by comparing the positions of equal elements")


@rule("topk")
def expand_topk(b: Builder, site: Site) -> Expansion:
    topk, (x,) = site.op(TopK), site.operands
    dims, axis = x.shape.dims, x.shape.rank - 1
    positions = b.iota(DType.S32, dims, axis)
    order = {"type": "TOTALORDER"} if x.shape.dtype.is_float else {}

    def precedes(b: Builder, *operands: Instruction) -> Instruction:
        x, y, i, j = operands
        is_ahead = b.compare(x, "GT" if topk.largest else "LT", y, **order)
        return b.select(b.compare(x, "EQ", y, **order), b.compare(i, "LT", j), is_ahead)

    if topk.k > _MOST_ROUNDS:
        pairs = scalars([x.shape, x.shape, positions.shape, positions.shape])
        comparator = b.computation("precedes", pairs, precedes)
        ranked = b.unpack(b.op("sort", x, positions, dimensions=(axis,), to_apply=comparator))
        new = b.pack(*(b.slice_axis(each, axis, 0, topk.k) for each in ranked))
        return Expansion(new, f"is a sort that keeps its first {topk.k}", "topk_to_sort")

    def better(b: Builder, *operands: Instruction) -> Instruction:
        x, i, y, j = operands  # a negative position marks what is out of the running
        wins = b.op("and", b.compare(i, "GE", 0), precedes(b, x, y, i, j))
        wins = b.op("or", wins, b.compare(j, "LT", 0))
        return b.pack(b.select(wins, x, y), b.select(wins, i, j))

    reducer = b.computation("better", scalars([x.shape, positions.shape] * 2), better)
    inits = b.constant(0, x.shape.dtype), b.constant(-1, DType.S32)
    rounds: list[list[Instruction]] = []
    for _ in range(topk.k):
        if rounds:
            taken = b.broadcast(rounds[-1][1], dims, range(axis))
            positions = b.select(b.compare(positions, "EQ", taken), -1, positions)
        best = b.op("reduce", x, positions, *inits, dimensions=(axis,), to_apply=reducer)
        rounds.append(b.unpack(best))
    columns = ([b.reshape(r, (*dims[:-1], 1)) for r in each] for each in zip(*rounds, strict=True))
    new = b.pack(*(b.concatenate(each, axis) for each in columns))
    return Expansion(new, f"picks the best that is left, {topk.k} time(s)", "topk_to_reduces")
