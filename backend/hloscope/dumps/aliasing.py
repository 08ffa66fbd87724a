"""Why a copy that changes no layout is needed, going by where its array comes from and goes."""

from functools import lru_cache
from typing import NamedTuple

from hloscope.analysis.dataflow import Position, aliases, downstream, upstream
from hloscope.analysis.in_place import overwriters
from hloscope.ir import Instruction, Module, Shape, ShapeIndex
from hloscope.ir.donors import is_donor
from hloscope.ir.index import ModuleIndex
from hloscope.ir.tiling import memory_space
from hloscope.ops.traits import ALIASES, CALLS
from hloscope.passes.copies import describe_leaf

_DONATE = "Donate the parameter (`donate_argnums` in JAX), if the caller does not need it again."
_KEEP = "A donated parameter is free to reuse only once nothing needs its old value."
_BOTH = "Only a program that does not need both values can do without."


class _Reason(NamedTuple):
    rule: str
    why: str
    remedy: str = ""


def reason_for(hlo: ModuleIndex, copy: Instruction) -> _Reason:
    start = _origin(hlo, copy)
    source = hlo.outermost_fusion(start.id) or hlo.records[start.id]
    held, remedy = _why_kept(hlo, start, source, copy)
    but = f", but {held}" if held else f". Why that cannot be the memory of {source} is unknown"
    donations = _donations(hlo.module)

    for end in aliases(hlo, _result_of(hlo, copy), downstream):
        each = hlo.records[end.id]
        caller = hlo.caller(each.id) if each.id == hlo.homes[each.id].root_id else None
        if each.opcode == "while":
            state = describe_leaf(f"the state of {each}", end.at)
            return _Reason("loop_start", f"The loop overwrites {state}{but}", remedy)
        if caller and caller.opcode == "while":
            return _of_next_state(hlo, caller, end, source, copy)
        if caller and caller.opcode == "conditional":
            why = f"All branches of {caller} leave their result in one place"
            if source.opcode == "parameter":
                return _Reason("branch", f"{why}, but this one hands on an operand")
            return _Reason("branch", why + but, remedy)
        if writer := next(overwriters(hlo, each), None):
            writer = hlo.outermost_fusion(writer.id) or writer
            return _Reason("in_place", f"{writer} overwrites its operand{but}", remedy)
        if each.id == hlo.module.entry.root_id:
            result = describe_leaf("the result", end.at)
            if donor := next((it for it, to in donations.items() if to == end.at), None):
                why = f"{_title(hlo, donor)} is donated to {result}, but {source} lies elsewhere"
                return _Reason("donation", why, _KEEP)
            return _Reason("result", f"The caller gets {result} in memory of its own{but}", remedy)
    if start in donations:
        return _Reason("donation", f"{held} before its last use", remedy)
    if source.opcode == "parameter" and (loop := hlo.caller(source.id)) and loop.opcode == "while":
        state = describe_leaf(f"the state of {loop}", start.at)
        why = f"The old value of {state} is still read after the new one has taken its memory"
        return _Reason("old_state", why, "Read the old value before the new one is made.")
    name = hlo.title(copy.operands[0])
    return _Reason("unknown", f"Its cause is unknown: nothing here is seen to overwrite {name}")


def _origin(hlo: ModuleIndex, copy: Instruction) -> Position:
    """Where the copied array is made, before any move between a TPU's memories."""
    while True:
        start = aliases(hlo, Position(copy.operands[0]), upstream)[-1]
        move = hlo.records[start.id]
        if move.opcode == "copy-done":
            move = hlo.operand(move, 0) or move
        if not (move.opcode in ("copy", "copy-start") and move.operands):
            return start
        if memory_space(hlo.records[move.operands[0]].shape) == memory_space(
            hlo.records[start.id].shape
        ):
            return start
        copy = move


def _result_of(hlo: ModuleIndex, copy: Instruction) -> Position:
    dones = hlo.homes[copy.id].users(copy) if copy.opcode == "copy-start" else []
    return Position(dones[0].id if dones else copy.id)


def _of_next_state(
    hlo: ModuleIndex, loop: Instruction, end: Position, source: Instruction, copy: Instruction
) -> _Reason:
    """For a copy into the result of a loop's body."""
    state = describe_leaf(f"the state of {loop}", end.at)
    why = f"Every iteration must leave {state} in the same memory"
    if source.opcode == "constant":
        return _Reason("loop_state", f"{why}, but {source} is a constant")
    if source.opcode == "parameter" or _is_saved_state(hlo, source):
        why = f"The next value of {state} is one that lies elsewhere, as in a swap"
        return _Reason("loop_state", why, "Keep each array in its own position of the state.")
    for place in aliases(hlo, Position(source.id), downstream):
        if place.id == end.id and place.at != end.at and not source.shape.is_tuple:
            other = describe_leaf("the state", place.at)
            return _Reason("loop_state", f"{why}, but {source} is {other} already")
    old = [Position(each.id, end.at) for each in hlo.homes[end.id].parameters]
    if old and _has_other_use(hlo, old[0], copy):
        why += f", but {source} cannot be written there: the old value is still being read"
        return _Reason("loop_state", why, "Make the new value from the old one element by element.")
    return _Reason("loop_state", f"{why}. Why {source} is not written there is unknown")


def _is_saved_state(hlo: ModuleIndex, source: Instruction) -> bool:
    """Whether it is a copy of an array of the loop's state."""
    saved = hlo.first_result(source)
    if saved.opcode != "copy" or not saved.operands:
        return False
    return (
        hlo.records[aliases(hlo, Position(saved.operands[0]), upstream)[-1].id].opcode
        == "parameter"
    )


def _why_kept(
    hlo: ModuleIndex, start: Position, source: Instruction, copy: Instruction
) -> tuple[str, str]:
    """Why the copy's source cannot be overwritten, and a remedy. Both are empty if unknown."""
    if (output := _donations(hlo.module).get(start)) is not None:
        result = describe_leaf("the result", output)
        return f"{_title(hlo, start)} is donated to {result}, which overwrites it", _KEEP
    if source.opcode == "parameter" and source.id in hlo.module.entry:
        if is_donor(hlo.module, source, start.at):
            return f"{source} is donated in vain, since XLA has given it to no result", ""
        why = f"{source} is a parameter, whose memory belongs to the caller"
        if not _has_free_result(hlo.module, source.shape.at(start.at)):
            return why, "Donating it does not help, since no result of its size is left to take it."
        if _has_other_use(hlo, start, copy):
            return why, f"{_DONATE} It is read elsewhere too, so that may not be enough."
        return why, _DONATE
    if source.opcode == "constant":
        return f"{source} is a constant, which must stay as it is", ""
    if _has_other_use(hlo, start, copy):
        return f"{source} is still needed elsewhere", _BOTH
    return "", ""


def _has_free_result(module: Module, array: Shape) -> bool:
    """Whether a donated array could become a result. XLA reuses it in no other way."""
    taken = set(_donations(module).values())
    results = module.entry.root.shape.leaves()
    return any(at not in taken and each.nbytes == array.nbytes for at, each in results)


@lru_cache(maxsize=1)
def _donations(module: Module) -> dict[Position, ShapeIndex]:
    """For each donated array of a parameter, the array of the result that overwrites it."""
    ids = {each.attrs["number"]: each.id for each in module.entry.parameters}
    return {
        Position(ids[alias.operand], alias.operand_index): alias.output
        for alias in module.attrs.get("input_output_alias", ())
        if alias.operand in ids
    }


def _title(hlo: ModuleIndex, place: Position) -> str:
    return describe_leaf(hlo.records[place.id].name, place.at)


def _has_other_use(hlo: ModuleIndex, start: Position, copy: Instruction) -> bool:
    for place in aliases(hlo, start, downstream):
        each, home = hlo.records[place.id], hlo.homes[place.id]
        is_result = each.id == home.root_id and not hlo.fusion_around(each.id)
        if is_result or any(
            it is not copy and it.opcode not in ALIASES | CALLS for it in home.users(each)
        ):
            return True
    return False
