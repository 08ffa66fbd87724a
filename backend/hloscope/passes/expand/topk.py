"""The k best of each row, without sorting long rows."""

import math
from collections.abc import Callable

from hloscope.ir import DType, Instruction
from hloscope.ops.builder import Builder
from hloscope.ops.checks import scalars
from hloscope.ops.sorting import TopK
from hloscope.passes.expand import keys
from hloscope.passes.expand.rules import Expansion, Site, rule

_LONGEST_SORTED = 512
_STREAMED_CHUNK = 128  # the pass over the whole operand reads at least this much for each result
_LEAST_CHUNK = 4


@rule("topk")
def expand_topk(b: Builder, site: Site) -> Expansion:
    topk, (x,) = site.op(TopK), site.operands
    if not keys.has_small_keys(x.shape.dtype):
        return Expansion(_by_sorting(b, topk, x), f"is a sort, of which {topk.k} are kept")
    length, dims = x.shape.dims[-1], topk.shape.elements[0].dims
    rows = b.reshape(x, [x.shape.size // length, length])

    def key_of(values: Instruction) -> Instruction:
        return keys.ascending_key(b, values, topk.largest, is_total=True)

    positions = _first(b, rows, key_of, topk.k, _STREAMED_CHUNK)
    values = keys.take_along(b, rows, positions, 1)
    why = "sorts integer keys"
    if chunk := _chunk_size(length, topk.k, _STREAMED_CHUNK):
        why = f"looks only in the {topk.k} chunks of {chunk} whose best elements are best"
    return Expansion(b.pack(b.reshape(values, dims), b.reshape(positions, dims)), why)


def _chunk_size(length: int, k: int, least: int) -> int:
    """It balances the number of chunks against the elements in k of them; 0 where none pays."""
    wanted = min(max(least, math.isqrt(length // k)), length // (4 * k))
    pays = length > _LONGEST_SORTED and wanted >= _LEAST_CHUNK
    return 1 << wanted.bit_length() - 1 if pays else 0


def _first(
    b: Builder, x: Instruction, key_of: Callable[[Instruction], Instruction], k: int, least: int = 1
) -> Instruction:
    """Where each row's k smallest keys are, smallest first, and of equal ones the earliest."""
    rows, length = x.shape.dims
    if not (chunk := _chunk_size(length, k, least)):
        return b.slice_axis(keys.argsort(b, key_of(x), 1), 1, 0, k)
    # The k first elements lie in the k chunks whose own first elements come first.
    count = -(-length // chunk)
    padded = b.pad_axis(key_of(x), keys.LAST_KEY, 1, 0, count * chunk - length)
    leaders = b.reduce(b.reshape(padded, [rows, count, chunk]), [2], "minimum", keys.LAST_KEY)
    chosen = keys.sorted_integers(b, _first(b, leaders, _itself, k), 1)
    starts = b.broadcast(b.multiply(chosen, chunk), [rows, k, chunk], [0, 1])
    positions = b.reshape(b.add(starts, b.iota(DType.S32, [rows, k, chunk], 2)), [rows, k * chunk])
    candidates = key_of(keys.take_along(b, x, positions, 1))
    if length % chunk:
        candidates = b.select(b.compare(positions, "LT", length), candidates, keys.LAST_KEY)
    return keys.take_along(b, positions, _first(b, candidates, _itself, k), 1)


def _itself(x: Instruction) -> Instruction:
    return x


def _by_sorting(b: Builder, topk: TopK, x: Instruction) -> Instruction:
    axis = x.shape.rank - 1
    positions = b.iota(DType.S32, x.shape.dims, axis)
    order = {"type": "TOTALORDER"} if x.shape.dtype.is_float else {}

    def precedes(b: Builder, x: Instruction, y: Instruction, *_: Instruction) -> Instruction:
        return b.compare(x, "GT" if topk.largest else "LT", y, **order)

    pairs = scalars([x.shape, x.shape, positions.shape, positions.shape])
    comparator = b.computation("precedes", pairs, precedes)
    ranked = b.op("sort", x, positions, dimensions=(axis,), is_stable=True, to_apply=comparator)
    return b.pack(*(b.slice_axis(each, axis, 0, topk.k) for each in b.unpack(ranked)))
