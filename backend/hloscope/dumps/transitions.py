"""What is kept of matching one step of a dump with the one before."""

from typing import NamedTuple

import numpy as np

from hloscope.dumps.changes import REMOVE, decisions_between
from hloscope.dumps.matching import Match, match
from hloscope.ir import Instruction
from hloscope.ir.index import ModuleIndex, reorders
from hloscope.ir.metadata import Located
from hloscope.passes.lineage import IdMap, StepLineage, id_array
from hloscope.passes.trace import Decision
from hloscope.text.revisions import Revision

MOVES = ("copy", "copy-start", "transpose")

_STEP_BITS = 24  # an instruction's id is its step's number, and then its number in that step


def step_of(id: int) -> int:
    return id >> _STEP_BITS


def first_id(step: int) -> int:
    return step << _STEP_BITS


class DumpedMove(NamedTuple):
    """What tells whether a later copy or transpose still does the work of this one."""

    opcode: str
    size: int
    reorders: bool

    @staticmethod
    def of(hlo: ModuleIndex, each: Instruction) -> "DumpedMove":
        size = sum(hlo.records[id].shape.size for id in each.operands)
        return DumpedMove(each.opcode, size, reorders(hlo.home(each.id), each))


class Transition(NamedTuple):
    """It holds neither module, so that neither need stay parsed."""

    lineage: StepLineage
    decisions: list[Decision]
    moves: dict[int, DumpedMove]  # the old instructions that are among MOVES
    lost_metadata: dict[int, Located]  # by new id: the old instruction, if only that has an op_name


class ParsedStep(NamedTuple):
    """A step's module as it is matched: unchanged lines share their records with other steps."""

    step: int
    hlo: ModuleIndex
    ids: IdMap  # the id that each instruction has in `Dump.index`

    @staticmethod
    def of_revision(step: int, revision: Revision) -> "ParsedStep":
        numbers = np.arange(len(revision.ids)) + first_id(step)
        ids = IdMap(id_array(revision.ids), numbers)
        return ParsedStep(step, ModuleIndex(revision.module), ids)

    @staticmethod
    def of_index(step: int, hlo: ModuleIndex) -> "ParsedStep":
        ids = id_array(hlo.records)
        return ParsedStep(step, hlo, IdMap(ids, ids))

    def renumbered(self, each: Instruction) -> Instruction:
        operands = tuple([self.ids[id] for id in each.operands])
        return each._replace(id=self.ids[each.id], operands=operands, span=None)


def transition_between(old: ParsedStep, new: ParsedStep) -> Transition:
    found = match(old.hlo, new.hlo)
    lineage = StepLineage(
        (new.ids.get_all(found.origins), old.ids.get_all(found.origins.values())),
        {new.ids[made]: old.ids[source] for made, source in found.sources.items()},
        {old.ids[gone]: new.ids[other] for gone, other in found.replacements.items()},
        range(first_id(new.step)),  # every module has ids of its own, so all earlier are gone
    )
    moves = [each for opcode in MOVES for each in old.hlo.with_opcode(opcode)]
    return Transition(
        lineage,
        [
            _with_ids(each, old if each.rule == REMOVE else new)
            for each in decisions_between(old.hlo, new.hlo, found)
        ],
        {old.ids[each.id]: DumpedMove.of(old.hlo, each) for each in moves},
        _lost_metadata(old, new, found),
    )


def _with_ids(decision: Decision, side: ParsedStep) -> Decision:
    subjects = tuple([side.ids[id] for id in decision.subjects])
    return Decision(decision.rule, decision.why, subjects, verbs=decision.verbs)


def _lost_metadata(old: ParsedStep, new: ParsedStep, found: Match) -> dict[int, Located]:
    lost = {}
    for each in found.rewritten:
        earlier = found.origins.get(each.id, found.sources.get(each.id))
        if earlier is not None and "op_name" not in each.metadata:
            before = old.hlo.records[earlier]
            if "op_name" in before.metadata:
                lost[new.ids[each.id]] = old.renumbered(before), old.hlo.module.stack_frames
    return lost
