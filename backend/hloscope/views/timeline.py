"""The passes of a compilation, and the single decisions inside each."""

from collections.abc import Iterator
from dataclasses import dataclass

from hloscope.ir import Module
from hloscope.passes.pipeline import PASSES
from hloscope.views.graph.framing import frame
from hloscope.views.graph.model import Viewpoint
from hloscope.views.lineage import touched
from hloscope.views.session import Session, memoized


@dataclass(frozen=True)
class StepRow:
    number: int
    name: str
    summary: str
    seconds: float
    instructions: int  # a fusion counts as one
    applied: int
    declined: int
    optional: bool


@dataclass(frozen=True)
class DecisionRow:
    number: int
    rule: str
    why: str
    declined: bool
    subject: str


@dataclass(frozen=True)
class DecisionPage:
    total: int
    rows: list[DecisionRow]


def step_rows(session: Session) -> Iterator[StepRow]:
    """Each as soon as its pass is done."""
    for number, _ in enumerate(session.steps()):
        yield _step_row(session, number)


def prepared_step_rows(session: Session) -> Iterator[StepRow]:
    """Frames each step's first graph on the way, which fills the indexes that stepping needs."""
    for row in step_rows(session):
        yield row
        if row.number and row.applied:
            frame(session, row.number, Viewpoint())


def decision_page(session: Session, step: int, start: int, count: int) -> DecisionPage:
    decisions = session.step(step).decisions
    numbers = range(len(decisions))[start : start + count]
    return DecisionPage(len(decisions), [decision_row(session, step, n) for n in numbers])


def decision_row(session: Session, step: int, number: int) -> DecisionRow:
    decision, snapshot = session.step(step).decisions[number], session.snapshot(step)
    assert snapshot.before
    known = (
        snapshot.before.records.get(id) or snapshot.records.get(id)
        for id in decision.subjects or touched(decision)
    )
    subject = next((each.name for each in known if each), "")
    return DecisionRow(number, decision.rule, decision.why, decision.declined, subject)


@memoized
def _step_row(session: Session, number: int) -> StepRow:
    step = session.step(number)
    declined = sum(decision.declined for decision in step.decisions)
    return StepRow(
        number,
        step.name,
        step.summary,
        step.seconds,
        _unfused_instructions(step.module),
        len(step.decisions) - declined,
        declined,
        optional=any(each.optional and each.name == step.name for each in PASSES),
    )


def _unfused_instructions(module: Module) -> int:
    computations = module.computations.values()
    fused = {
        each.attrs.get("calls")
        for body in computations
        for each in body.instructions
        if each.opcode == "fusion"
    }
    return sum(len(body) for body in computations if body.name not in fused)
