"""Traces each of the two layouts at a copy to the nearest place that fixes it.

XLA does not dump its constraints, so this follows its rules on the module that they led to.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from hloscope.analysis.dataflow import Position, downstream, upstream
from hloscope.dumps.collective_layouts import collective_of, demand_of
from hloscope.ir import Instruction, Layout
from hloscope.ir.index import ModuleIndex, reorders
from hloscope.ir.tiling import tile_of
from hloscope.ops import is_elementwise
from hloscope.ops.custom_call import target_of
from hloscope.ops.traits import ALIASES, COLLECTIVE, CONTROL_FLOW, KEEPS_AXES, MOVES_DATA
from hloscope.passes.copies import Constraint, describe_leaf
from hloscope.passes.layout.orders import reshape_is_bitcast

SHARD_FIRST_DIMENSION = "A collective along the array's first dimension needs no other layout."

_REACH = 400
_PASSING = ("parameter", "fusion", "call", "while", "conditional")
_CYCLE = "along another path the array meets itself with its dimensions in another order"

_DEMANDS = {
    "dot": "XLA fixes a matrix product's layouts, to keep its batch, row and column dimensions "
    "each together",
    "convolution": "XLA fixes a convolution's layouts",
    "custom-call": "{target} works in that order",
    **dict.fromkeys(
        ["gather", "scatter", "sort", "fft", "cholesky", "triangular-solve", "infeed", "outfeed"],
        "XLA has one order for a {opcode}",
    ),
}


class _End(NamedTuple):
    constraint: Constraint
    place: Position  # the array that it binds


def clash(hlo: ModuleIndex, copy: Instruction, is_for_cpu: bool) -> tuple[Constraint, Constraint]:
    """The two constraints behind a layout copy: on its operand, and on its result."""
    (have, one), (want, other) = (
        _nearest(hlo, Position(id), copy) for id in (copy.operands[0], copy.id)
    )
    if is_for_cpu or have.kind == "unknown":
        have = _free_transpose(hlo, copy) or have
    if is_for_cpu:
        return have, _row_major_reader(hlo, copy) or want
    if one == other and have.kind not in ("default", "unknown"):
        own = tuple(id for id in want.chain if id not in have.chain)
        want = want._replace(kind="cycle", why=_CYCLE, chain=have.chain[-1:] + own)
    return have, want


def remedy(have: Constraint, want: Constraint) -> str:
    kinds = {have.kind, want.kind}
    if want.kind == "cycle":
        return "No layout removes it: the program itself reads the array in two orders."
    if any(each.kind == "collective" and not _is_row_major(each.layout) for each in (have, want)):
        return SHARD_FIRST_DIMENSION
    if ends := " or ".join(f"the {end}" for end in ("parameter", "result") if end in kinds):
        return (
            f"Another layout for {ends} may remove it: in JAX, pass a `Format` from "
            "`jax.experimental.layout` as its sharding."
        )
    if have.kind == "transpose":
        return "Make or store the array with its dimensions in the order in which it is needed."
    if kinds & {"default", "unknown"}:
        return ""
    return "Both orders are fixed inside the program: try the dimensions in another order."


def _free_transpose(hlo: ModuleIndex, copy: Instruction) -> Constraint | None:
    """Layout assignment makes a transpose free, and leaves the moving to a copy after it."""
    op = hlo.records[copy.operands[0]]
    if op.opcode != "transpose" or not op.operands or reorders(hlo.homes[op.id], op):
        return None
    why = f"it only renames the dimensions of {hlo.title(op.operands[0])}, and moves nothing"
    return Constraint("transpose", why, op.shape.layout, (op.id,))


def _row_major_reader(hlo: ModuleIndex, copy: Instruction) -> Constraint | None:
    readers = hlo.homes[copy.id].users(copy) if _is_row_major(copy.shape.layout) else []
    for op in readers:
        if op.opcode not in ALIASES | CONTROL_FLOW:
            why = f"{op} reads it, and on the CPU XLA makes operands row-major"
            return Constraint("row-major", why, copy.shape.layout, (op.id, copy.id))
    return None


def _nearest(hlo: ModuleIndex, start: Position, copy: Instruction) -> _End:
    shape = hlo.records[start.id].shape
    came_from: dict[Position, Position | None] = {start: None}

    def end(kind: str, why: str, place: Position, *first: int) -> _End:
        chain = [*first]
        last: Position | None = place
        while last is not None:
            if hlo.records[last.id].opcode not in ("tuple", "get-tuple-element"):
                chain.append(last.id)
            last = came_from[last]
        ids = tuple(dict.fromkeys(chain or [start.id]))
        return _End(Constraint(kind, why, shape.layout, ids), place)

    def asked_by(op: Instruction, why: str, place: Position) -> _End:
        verb = "writes" if op.id == place.id else "reads"
        way = end("", "", place).constraint.chain
        others = [id for id in way if id != start.id and hlo.records[id].opcode not in _PASSING]
        what = "an array whose layout it follows" if others else "it"
        collective = collective_of(hlo, op)
        kind = "collective" if collective else op.opcode
        return end(kind, f"{collective or op} {verb} {what}, and {why}", place, op.id)

    weaker = None
    queue = deque([start])
    while queue and len(came_from) < _REACH:
        place = queue.popleft()
        each = hlo.records[place.id]
        if given := _given(hlo, place):
            return end(*given, place)
        for op in each, *(() if place.at else hlo.homes[each.id].users(each)[:_REACH]):
            if why := _demand(hlo, op):
                return asked_by(op, why, place)
            if not weaker and op is not copy and (why := _preference(hlo, op, each)):
                weaker = asked_by(op, why, place)
        for near in _tied(hlo, place):
            if near not in came_from:
                came_from[near] = place
                queue.append(near)
    if start.id == copy.id and Position(copy.operands[0]) in came_from:
        return end("cycle", _CYCLE, Position(copy.operands[0]))
    if weaker:
        return weaker
    if _is_row_major(shape.layout) and not (queue or tile_of(shape)):
        return end("default", "that is the default, and nothing asks for another order", start)
    return end("unknown", "nothing in the dump fixes it", start)


def _is_row_major(layout: Layout) -> bool:
    return list(layout.minor_to_major) == sorted(layout.minor_to_major, reverse=True)


def _given(hlo: ModuleIndex, place: Position) -> tuple[str, str] | None:
    each, entry = hlo.records[place.id], hlo.module.entry
    if each.opcode == "parameter" and each.id in entry:
        whole = describe_leaf(f"parameter {each.attrs['number']}", place.at)
        return "parameter", f"the caller passes {whole}, {each}, in a fixed layout"
    if each.id == entry.root_id:
        return (
            "result",
            f"the caller expects {describe_leaf('the result', place.at)} in a fixed layout",
        )
    return None


def _demand(hlo: ModuleIndex, op: Instruction) -> str:
    """Why `op` fixes the layouts of its operands and result; empty if it does not."""
    if collective := collective_of(hlo, op):
        return demand_of(hlo, collective)
    if op.opcode == "reshape" and _is_free(hlo, op):
        return "a reshape is free only between matching orders"
    return _DEMANDS.get(op.opcode, "").format(target=target_of(op), opcode=op.opcode)


def _is_free(hlo: ModuleIndex, reshape: Instruction) -> bool:
    shapes = [*(hlo.records[id].shape for id in reshape.operands[:1]), reshape.shape]
    is_valid = all(sorted(it.layout.minor_to_major) == [*range(it.rank)] for it in shapes)
    is_valid &= len(shapes) == 2 and shapes[0].size == shapes[1].size > 0
    return is_valid and reshape_is_bitcast(*shapes)


def _preference(hlo: ModuleIndex, op: Instruction, array: Instruction) -> str:
    """A weaker reason for the layout of `array`, which counts only where there is no demand."""
    if op.opcode == "reduce" and op is not array:
        axes = set(op.attrs.get("dimensions", ()))
        are_minor = axes == set(array.shape.layout.minor_to_major[: len(axes)])
        return "XLA likes the reduced dimensions to be minor" * are_minor
    if op.opcode == "copy" and reorders(hlo.homes[op.id], op):
        return "XLA chose to change the order there"
    return {
        "bitcast": "a bitcast is free only between matching orders",
        "constant": "its data are stored in that order",
    }.get(op.opcode, "")


def _tied(hlo: ModuleIndex, place: Position) -> Iterator[Position]:
    """The arrays whose layouts follow from this one's."""
    yield from upstream(hlo, place)
    yield from downstream(hlo, place)
    each, home = hlo.records[place.id], hlo.homes[place.id]
    if each.opcode == "while":  # all its states lie in one place
        for body in hlo.callees(each):
            yield from (Position(parameter.id, place.at) for parameter in body.parameters)
            if body.name == each.attrs.get("body"):
                yield Position(body.root_id, place.at)
    if each.opcode == "copy-done":  # it changes the memory, and not the order
        yield from (Position(id) for start in home.operands(each) for id in start.operands)
    for start in home.users(each)[:_REACH]:
        if start.opcode == "copy-start":
            yield from (Position(done.id) for done in home.users(start))
    if not place.at:
        yield from (Position(it.id) for it in home.operands(each) if _follows(hlo, each, it))
        yield from (Position(it.id) for it in home.users(each)[:_REACH] if _follows(hlo, it, each))


def _follows(hlo: ModuleIndex, user: Instruction, operand: Instruction) -> bool:
    """Whether `user` has its operand's layout, or the one that makes it free of cost."""
    if operand.shape.rank <= 1:
        return False
    if user.opcode in ("transpose", "bitcast"):
        return not reorders(hlo.homes[user.id], user)
    shapes = [hlo.records[id].shape for id in user.operands]
    keeps_axes = user.opcode in (KEEPS_AXES & MOVES_DATA) | COLLECTIVE | {"copy"}
    is_same = user.shape.layout.minor_to_major == operand.shape.layout.minor_to_major
    return is_same and (keeps_axes or is_elementwise(user, shapes))
