"""Which ops of an optimised module overwrite an array."""

from collections.abc import Iterator

from hloscope.analysis.dataflow import Position, aliases, downstream
from hloscope.ir import Instruction
from hloscope.ir.backend_config import backend_config
from hloscope.ir.index import ModuleIndex
from hloscope.ops.traits import IN_PLACE


def overwriters(hlo: ModuleIndex, array: Instruction) -> Iterator[Instruction]:
    """Those of its users that write into its memory."""
    for user in hlo.homes[array.id].users(array):
        if any(hlo.operand(user, at) is array for at in _overwritten_operands(hlo, user)):
            yield user


def first_overwriter(hlo: ModuleIndex, start: Position) -> Instruction | None:
    """The loop or the op that writes into an array's memory, however far it is passed on first."""
    fusion = None
    for place in aliases(hlo, start, downstream):
        if (each := hlo.records[place.id]).opcode == "while":
            return each
        for writer in () if place.at else overwriters(hlo, each):
            if writer.opcode != "fusion":
                return writer
            fusion = writer  # the update itself may follow, inside it
    return fusion


def _overwritten_operands(hlo: ModuleIndex, op: Instruction) -> list[int]:
    """The positions of those that XLA's dataflow analysis ties to the result."""
    count = len(op.operands)
    if op.opcode in IN_PLACE:
        targets = count // 2 if op.opcode == "scatter" else 1
        return [*range(targets)] if _is_written_out(hlo, op) else []
    # After copy insertion, a GPU makes an all-reduce-start that nothing overlaps synchronous.
    was_start = op.opcode == "all-reduce" and "collective_backend_config" in backend_config(op)
    if op.opcode == "all-reduce-start" or (was_start and not hlo.fusion_around(op.id)):
        return [*range(count)]
    is_permute_into = op.opcode.startswith("collective-permute") and count == 4
    if op.opcode == "ragged-all-to-all" or is_permute_into:
        return [1]
    return [alias.operand for alias in op.attrs.get("output_to_operand_aliasing", ())]


def _is_written_out(hlo: ModuleIndex, update: Instruction) -> bool:
    """False for an update in the middle of a fusion, which is computed and overwrites nothing."""
    fusion, home = hlo.fusion_around(update.id), hlo.homes[update.id]
    return (
        fusion is None
        or any(place.id == fusion.id for place in aliases(hlo, Position(update.id), downstream))
        or any(user.opcode in IN_PLACE for user in home.users(update))
    )
