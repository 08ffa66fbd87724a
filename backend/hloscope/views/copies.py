"""Why each copy is there, and what became of it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from hloscope import labels
from hloscope.ir import Computation, Instruction
from hloscope.ir.index import ModuleIndex, reorders
from hloscope.ir.tiling import stored_bytes
from hloscope.ir.traversal import post_order
from hloscope.labels import Ref
from hloscope.memo import memoized
from hloscope.passes.copies import Constraint, CopyKind, CopyRecord, EntryLayout
from hloscope.sessions.answers import Provenance
from hloscope.sessions.session import Session
from hloscope.sessions.variants import LayoutChoice
from hloscope.views.measured import measured_seconds
from hloscope.views.source.wording import copy_lead

_PACKING = ("tuple", "get-tuple-element")


@dataclass(frozen=True)
class LayoutDemand:
    """One of the two layout constraints that a copy reconciles, and how it reached the copy."""

    kind: str
    why: str
    layout: str
    chain: list[Ref]
    path: list[int]  # the chain, the copy, and the tuples that join them


@dataclass(frozen=True)
class Copy:
    id: int
    name: str
    kind: CopyKind
    bytes: int | None
    computation: str
    shape: str
    trips: int | None
    step: int
    author: str  # the pass that added it; empty if it is in the input
    why: str
    remedy: str
    fate: str
    have: LayoutDemand | None
    want: LayoutDemand | None
    suggestion: list[LayoutChoice]
    provenance: Provenance
    source: str | None
    lead: str  # what is copied for what, in the user's terms; empty if the module names no line
    measured_seconds: float | None  # of the kernels that make it, and of the waits for them


def copies(session: Session) -> list[Copy]:
    """Every copy that a pass added, largest first. Of a dump, those that last to the end."""
    return [described(session, each.id) for each in copy_records(session)]


def copy_records(session: Session) -> list[CopyRecord]:
    session.index(session.last)  # waits for all passes
    found = (each.record for each in session.copies().values())
    return sorted(found, key=lambda record: -stored_bytes(record.shape))


def copies_among(session: Session, instructions: Iterable[Instruction]) -> list[Copy]:
    """The copies that these instructions are, or were made from."""
    ids = dict.fromkeys(map(session.original_copy, instructions))
    return [described(session, id) for id in ids if id is not None]


def described(session: Session, id: int) -> Copy:
    step, record, descendants = session.copies()[id]
    return Copy(
        record.id,
        record.name,
        record.kind,
        None if record.shape.is_unbounded else stored_bytes(record.shape),
        record.computation,
        str(record.shape),
        record.trips,
        step,
        session.author(step) if step else "",
        record.why,
        record.remedy,
        _fate(session, id, descendants),
        *_demands(session, session.reached).get(id, (None, None)),
        [
            LayoutChoice(
                each.parameter,
                each.shape_index,
                each.layout.minor_to_major,
                _removed_by(session, session.reached)[record.suggestion],
            )
            for each in record.suggestion
        ],
        session.provenance,
        session.source(descendants[0] if descendants else id),
        _leads(session, session.reached)[id] if session.is_on_disk else copy_lead(session, record),
        measured_seconds(session, map(session.kernel_of, descendants)),
    )


@memoized
def _removed_by(session: Session, reached: int) -> dict[tuple[EntryLayout, ...], tuple[str, ...]]:
    """For each suggestion, the names of all the copies that it is made for."""
    names = defaultdict(list)
    for _, record, _ in session.copies().values():
        names[record.suggestion].append(record.name)
    return {suggestion: tuple(each) for suggestion, each in names.items()}


@memoized
def _demands(
    session: Session, reached: int
) -> dict[int, tuple[LayoutDemand | None, LayoutDemand | None]]:
    """The two demands of every layout copy at once, since a dump keeps only a few steps parsed."""
    found = {}
    for id, (step, record, _) in session.copies().items():
        if record.have or record.want:
            index = session.index(step)
            found[id] = _demand(index, record.have, id), _demand(index, record.want, id)
    return found


@memoized
def _leads(session: Session, reached: int) -> dict[int, str]:
    """All at once and step by step, for the same reason."""
    added = sorted(session.copies().values(), key=lambda each: each.step)
    return {each.record.id: copy_lead(session, each.record) for each in added}


def _fate(session: Session, id: int, descendants: list[int]) -> str:
    """What became of a copy, in words. Empty if it is gone, or fusion is still to come."""
    latest = session.index(session.reached - 1)
    if not descendants:
        return ""
    copy = latest.records[descendants[0]]
    became = f"It became the transpose {copy}. " * (copy.opcode == "transpose" and copy.id != id)
    fusion = latest.outermost_fusion(copy.id)
    work = _work_in(latest, fusion) if fusion else []
    if len(descendants) > 1:
        return f"{became}It is done over in {len(descendants):,} places."
    if fusion and any(each is not copy for each in work):
        return f"{became}It shares the kernel {fusion.name} with other work."
    if (call := _call_around(session, latest, copy)) is not None:
        return f"{became}It is a part of the kernel {call}, which runs a whole loop."
    if copy.opcode == "copy-start":
        return "It runs asynchronously, beside the kernels."
    is_settled = fusion or session.is_on_disk or latest.module.attrs.get("is_scheduled")
    return f"{became}It takes a kernel of its own." if is_settled else became.strip()


def _call_around(session: Session, latest: ModuleIndex, copy: Instruction) -> Instruction | None:
    """The kernel that it is in, if that is one of XLA's and holds a loop."""
    id = session.kernel_of(copy.id) if session.is_on_disk else None
    return latest.records[id] if id is not None and latest.records[id].opcode == "call" else None


def _work_in(index: ModuleIndex, fusion: Instruction) -> list[Instruction]:
    """What computes or moves data in it, and in the fusions that it holds."""
    fusions, work = [fusion], []
    for body in filter(None, map(index.body, fusions)):  # grows as it goes
        for each in body.instructions:
            if each.opcode == "fusion":
                fusions += [each] * (each not in fusions)
            elif _is_work(body, each):
                work.append(each)
    return work


def _is_work(body: Computation, each: Instruction) -> bool:
    if each.opcode == "transpose":
        return reorders(body, each)
    return each.opcode not in ("bitcast", *_PACKING) and labels.category(each.opcode) != "value"


def _demand(index: ModuleIndex, constraint: Constraint | None, copy: int) -> LayoutDemand | None:
    if constraint is None:
        return None
    chain = [labels.ref(index.records[id]) for id in constraint.chain if id in index.records]
    path = [*(each.id for each in chain), copy]
    for one, other in pairwise(path.copy()):
        path += _tuples_between(index, one, other) or _tuples_between(index, other, one)
    return LayoutDemand(constraint.kind, constraint.why, str(constraint.layout), chain, path)


def _tuples_between(index: ModuleIndex, producer: int, consumer: int) -> list[int]:
    """The tuples and get-tuple-elements that carry an array from `producer` to `consumer`."""
    records = index.records

    def packing(id: int) -> list[int]:
        return [each for each in records[id].operands if records[each].opcode in _PACKING]

    reached = [producer]
    for id in post_order(packing(consumer), packing):
        if id != producer and any(each in records[id].operands for each in reached):
            reached.append(id)
    return reached[1:]
