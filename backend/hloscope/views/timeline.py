"""The passes of a compilation, and the single decisions inside each."""

from collections.abc import Iterator
from dataclasses import dataclass

from hloscope.sessions.answers import Provenance, StepRow
from hloscope.sessions.session import Session
from hloscope.views.graph.framing import frame
from hloscope.views.graph.model import Viewpoint


@dataclass(frozen=True)
class DecisionRow:
    number: int
    rule: str
    why: str
    declined: bool
    subject: str
    provenance: Provenance


@dataclass(frozen=True)
class DecisionPage:
    total: int
    declined: int
    rows: list[DecisionRow]


def step_rows(session: Session) -> Iterator[StepRow]:
    """Each step, as soon as its pass is done."""
    yield from session.rows()


def traced_step_rows(session: Session) -> Iterator[StepRow]:
    """Like `step_rows`, but it ends only when an instruction's history waits for nothing."""
    yield from session.rows()
    session.trace()


def prepare_graphs(session: Session) -> Iterator[None]:
    """Works out, one step at a time, what stepping through them will need."""
    for row in session.rows():
        if row.number and row.changed:
            frame(session, row.number, Viewpoint())
            yield None


def decision_page(session: Session, step: int, start: int, count: int) -> DecisionPage:
    decisions = session.decisions(step)
    numbers = range(len(decisions))[start : start + count]
    declined = sum(decision.declined for decision in decisions)
    return DecisionPage(
        len(decisions), declined, [_decision_row(session, step, n) for n in numbers]
    )


def _decision_row(session: Session, step: int, number: int) -> DecisionRow:
    decision, snapshot = session.decisions(step)[number], session.snapshot(step)
    assert snapshot.before
    known = (
        snapshot.before.records.get(id) or snapshot.records.get(id)
        for id in decision.subjects or decision.touched()
    )
    subject = next((each.name for each in known if each), "")
    return DecisionRow(
        number,
        decision.rule,
        decision.why,
        decision.declined,
        subject,
        session.provenance_of(decision),
    )
