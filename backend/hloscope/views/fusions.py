"""Whether two instructions share a kernel, and why, as the fusion pass recorded it."""

from collections import defaultdict
from dataclasses import dataclass

from hloscope.ir import Instruction
from hloscope.passes.fusion.verdicts import FusionVerdict
from hloscope.passes.trace import Decision, Put
from hloscope.views import labels
from hloscope.views.labels import Ref
from hloscope.views.lineage import follow, last_record
from hloscope.views.problems import not_found
from hloscope.views.session import Session, memoized

Members = frozenset[int]
"""The instructions of one kernel, by their ids before fusion."""


@dataclass(frozen=True)
class FusionAnswer:
    producer: Ref
    consumer: Ref
    fused: bool
    why: str
    unfused_seconds: float | None = None
    fused_seconds: float | None = None
    pair: tuple[str, str] | None = None  # to force or forbid, where that can be done


class _Fusing:
    """The fusion pass's trace, indexed by instruction."""

    def __init__(self, session: Session) -> None:
        self._session = session
        number = session.step_number("fusion")
        self.before = session.snapshot(number - 1)
        self._first_later_id = session.step(number).module.next_id
        self._kernels: dict[int, list[Members]] = defaultdict(list)
        self._made: dict[int, Members] = {}  # fusions and all else that outlining adds
        self._decisions: dict[int, list[Decision]] = defaultdict(list)
        for decision in session.step(number).decisions:
            if decision.rule != "make_kernel":
                for id in decision.subjects:
                    self._decisions[id].append(decision)
                continue
            members = frozenset(id for id in decision.subjects if id in self.before.records)
            for id in members:
                self._kernels[id].append(members)
            puts = (edit for edit in decision.edits if isinstance(edit, Put) and not edit.old)
            self._made |= {put.new.id: members for put in puts if put.new.id not in members}

    def locate(self, id: int) -> tuple[Instruction, list[Members]]:
        """An instruction of any step as the pass met it, and the kernels that compute it.

        There are none for an instruction that the pass never met.
        """
        met = follow(self._session, id, self.before) if id < self._first_later_id else None
        if members := self._made.get(id):
            member = met if met is not None and met in members else max(members)
            return self.before.records[member], [members]
        if met is not None:
            return self.before.records[met], self._kernels.get(met) or [frozenset([met])]
        if record := last_record(self._session, id):
            return record, []
        raise not_found(f"There is no instruction {id}.")

    def between(self, ones: Members, others: Members, declined: bool) -> list[Decision]:
        """The decisions that are about one of each."""
        return [
            decision
            for id in sorted(ones)
            for decision in self._decisions.get(id, ())
            if decision.declined == declined and others.intersection(decision.subjects) - {id}
        ]


@memoized
def _fusing(session: Session) -> _Fusing:
    return _Fusing(session)


def why(session: Session, one: int, other: int) -> FusionAnswer:
    fusing = _fusing(session)
    (a, of_a), (b, of_b) = fusing.locate(one), fusing.locate(other)
    if b.id in a.operands:
        a, b, of_a, of_b = b, a, of_b, of_a
    ends = labels.ref(a), labels.ref(b)
    if not (of_a and of_b):
        absent = b if of_a else a
        return FusionAnswer(*ends, False, f"{absent} is not in the module when fusion runs.")
    if shared := [members for members in of_a if members in of_b]:
        merges = fusing.between(frozenset([a.id]), frozenset([b.id]), declined=False)
        pair = (a.name, b.name) if a.id in b.operands and a.opcode != "constant" else None
        if not merges:
            reason = f"Both are among the {len(shared[0])} instructions of one kernel."
            return FusionAnswer(*ends, True, reason, pair=pair)
        if not isinstance(verdict := merges[0].details, FusionVerdict):
            return FusionAnswer(*ends, True, merges[0].why, pair=pair)
        times = verdict.separate_seconds, verdict.fused_seconds
        return FusionAnswer(
            *ends, True, verdict.reason, *times, (verdict.producer, verdict.consumer)
        )

    refusals = fusing.between(frozenset().union(*of_a), frozenset().union(*of_b), declined=True)
    refusals.sort(key=lambda decision: {a.id, b.id} != set(decision.subjects))
    if refusals and isinstance(verdict := refusals[0].details, FusionVerdict):
        producer, consumer = (labels.ref(fusing.before.records[id]) for id in refusals[0].subjects)
        forcible = verdict.can_force or verdict.rule == "forbidden"
        return FusionAnswer(
            producer,
            consumer,
            False,
            verdict.reason,
            verdict.separate_seconds,
            verdict.fused_seconds,
            (verdict.producer, verdict.consumer) if forcible else None,
        )
    return FusionAnswer(*ends, False, _never_weighed(session, fusing, a, b))


def _never_weighed(session: Session, fusing: _Fusing, a: Instruction, b: Instruction) -> str:
    if "fusion" in session.context.options.disabled_passes:
        return "The fusion pass is turned off."
    if fusing.before.home(a.id) is not fusing.before.home(b.id):
        return f"{a} and {b} are in different computations."
    for each in (a, b):
        if labels.category(each) == "value":
            return f"{each} is a {each.opcode}: it names memory, and is no work to share."
    return (
        f"The kernels of {a} and {b} pass no array to each other, and the fusion pass recorded "
        "no saving from merging them."
    )
