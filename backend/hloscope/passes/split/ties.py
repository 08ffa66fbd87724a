"""Stores each value that the program compares with itself.

The gradient of a maximum finds the winner by `x == max(x)`. Fusion may compute `x` once for each
side, and the two can differ in the last bit: a sum is taken in another order, or a product is
contracted into an FMA in only one of them. Then nothing wins. A barrier makes both read one array.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial, reduce
from operator import or_

from hloscope.ir import Computation, DType, Instruction, Module, Shape
from hloscope.ir.traversal import post_order
from hloscope.ops import OPS, traits
from hloscope.passes.rewriter import Rewriter

# Each element of their result is one of an operand, perhaps with another sign or type.
_SELECTING = {"select", "clamp", "sort", "abs", "negate", "convert", "bitcast"}.union(
    traits.MOVES_DATA, traits.IDEMPOTENT, traits.FORWARDS, traits.ALIASES, traits.CONTROL_FLOW
)
# An FMA can form across these.
_FREE = traits.MOVES_DATA | {"negate", "bitcast", "copy"}


def store_tied_values(rewriter: Rewriter, computation: Computation) -> None:
    comparing = computation.with_opcode(traits.CONTROL_FLOW | {"compare", "sign"})
    compared = [dict.fromkeys(_compared(computation, each)) for each in comparing]
    starts = [id for ids in compared if len(ids) > 1 for id in ids]
    sources = _context_dependent(rewriter.module, computation, starts)
    tied: dict[int, Instruction] = {}
    sides = [[id for id in ids if id in sources] for ids in compared]
    for each, common in zip(comparing, _common_sources(sides, sources), strict=True):
        for id in common:
            tied.setdefault(_behind(computation, id, {"broadcast"}).id, each)
    taken = {each.name for each in computation.records.values()} if tied else set()
    for id, user in tied.items():
        value = computation[id]
        # It takes no number, since stored fusion choices hold those that later instructions get.
        name = f"stored_{value.name}"
        while name in taken:
            name = f"stored_{name}"
        taken.add(name)
        barrier = value._replace(
            id=rewriter.module.fresh_id(), name=name, opcode="opt-barrier", operands=(id,), attrs={}
        )
        rewriter.note_source(rewriter.put(computation, barrier), value)
        rewriter.replace_uses(computation, value, barrier)
        why = f"{user} may compare {value} with itself, so it is stored, and rounded only once"
        rewriter.record("store_tied_value", why, value, user)


def _compared(computation: Computation, each: Instruction) -> Iterator[int]:
    """The values that `each` may compare with each other."""
    if each.opcode in traits.CONTROL_FLOW:  # any two that it is given
        for x in computation.operands(each):
            yield from x.operands if x.opcode == "tuple" else [x.id]
    else:
        for x in computation.operands(each):
            yield x.id
            if x.opcode in ("subtract", "divide"):  # `a - b > 0` compares a with b
                yield from x.operands


def _behind(computation: Computation, id: int, opcodes: Collection[str]) -> Instruction:
    """Follows first operands from `id` for as long as the op is one of `opcodes`."""
    while computation[id].opcode in opcodes:
        id = computation[id].operands[0]
    return computation[id]


def _context_dependent(
    module: Module, computation: Computation, starts: list[int]
) -> dict[int, list[int]]:
    """The values that two kernels could round differently, and the ones that each selects from.

    Only `starts` and what leads to them are looked at.
    """
    sources: dict[int, list[int]] = {}
    for each in computation.get_all(post_order(starts, lambda id: computation[id].operands)):
        opcode, given = each.opcode, [id for id in each.operands if id in sources]
        if opcode in traits.FOLDS or opcode == "scatter":  # it selects, as max does, or it rounds
            reducer = module.computations[each.attrs["to_apply"]]
            opcodes = {x.opcode for x in reducer.instructions} - {"parameter", "compare"}
            opcode = "select" if opcodes <= _SELECTING else opcode
        if opcode in _SELECTING and opcode != "opt-barrier":
            if given and each.shape.dtype is not DType.PRED:
                sources[each.id] = given
        elif (
            opcode in traits.FUSIBLE
            and _is_inexact(each.shape)
            and (given or _rounds_by_context(computation, each))
        ):
            sources[each.id] = []
    return sources


def _is_inexact(shape: Shape) -> bool:
    if shape.is_tuple:
        return any(map(_is_inexact, shape.elements))
    return shape.dtype.is_float or shape.dtype.is_complex


def _rounds_by_context(computation: Computation, each: Instruction) -> bool:
    if each.opcode in ("add", "subtract"):
        return any(_behind(computation, id, _FREE).opcode == "multiply" for id in each.operands)
    # A function whose result is only narrowed gets a quicker form, with fewer right bits.
    is_function = OPS[each.opcode].cost >= traits.CostClass.DIVISION
    return each.opcode in traits.FOLDS or (
        is_function and any(user.opcode == "convert" for user in computation.users(each))
    )


def _common_sources(
    compared: Sequence[Collection[int]], sources: dict[int, list[int]]
) -> Iterator[list[int]]:
    """For each set of sides, the nearest values that two of them select from.

    One that an earlier set gave may be left out. A chain of selects is not walked again and again:
    each value has a bit mask of the forks, where two ways meet, that it selects from.
    """
    all_sides = dict.fromkeys(id for sides in compared for id in sides)
    order = post_order(all_sides, sources.__getitem__)
    ways = Counter([*all_sides, *(source for id in order for source in sources[id])])
    bits = {id: number for number, id in enumerate(id for id in order if ways[id] > 1)}
    forks: dict[int, int] = {}
    for id in order:
        own = 1 << bits[id] if id in bits else 0
        forks[id] = reduce(or_, [forks[each] for each in sources[id]], own)

    def is_among(mask: int, id: int) -> bool:
        return id in bits and bool(mask >> bits[id] & 1)

    def beyond(mask: int, id: int) -> list[int]:
        return sources[id] if forks[id] & mask and not is_among(mask, id) else []

    seen = defaultdict[int, set[int]](set)
    for sides in compared:
        once = twice = 0
        for id in sides:
            once, twice = once | forks[id], twice | once & forks[id]
        nearest = post_order(sides, partial(beyond, twice), seen[twice])
        yield [id for id in nearest if is_among(twice, id)]
