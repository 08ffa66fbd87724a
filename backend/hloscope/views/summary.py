"""A compilation's totals, and the few things in it that cost most."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from hloscope import labels
from hloscope.memo import memoized
from hloscope.passes.copies import CopyRecord
from hloscope.sessions.answers import Blocker, KernelRow, Provenance, total
from hloscope.sessions.collectives import estimated_seconds
from hloscope.sessions.session import Session
from hloscope.sessions.variants import LayoutChoice
from hloscope.views.collectives import MeshInfo, collective_bytes, mesh_info
from hloscope.views.copies import copy_records, described
from hloscope.views.measured import with_waits
from hloscope.views.memory import Memory, largest_temporary, memory
from hloscope.views.source.peak import parts_by_size

_FINDINGS = 4
_COUNTED_ONCE = "A loop whose trip count is unknown is counted once."
_ALL_BRANCHES = "Bytes and estimates count every branch of a conditional, though a run takes one."


@dataclass(frozen=True)
class Totals:
    devices: int | None  # that run the program; all other figures are for one of them
    allocated_bytes: int | None  # arguments + results - aliased + temporaries
    kernels: int
    copies: int
    bytes_moved: int | None
    peak_bytes: int | None
    seconds: float | None  # an estimate
    unknown_trips: bool  # whether a loop was counted once for want of its trip count
    hidden_copies: bool  # whether there may be more, which a dump shows only as transposes
    caveats: list[str]  # what else a reader of a dump's figures must know
    collective_bytes: int | None  # the results of all collectives in one run
    measured_seconds: float | None  # of all kernels, as the mean for one run
    measured_runs: int | None  # over all devices: what a kernel's `measured_seconds` is the sum of
    notes: list[str]  # all that must be said beside these figures: the caveats, and how they count


@dataclass(frozen=True)
class Hotspot:
    title: str
    cost: str
    detail: str
    view: Literal["passes", "kernels", "memory", "collectives"]
    id: int | None = None
    step: int = 0


@dataclass(frozen=True)
class Summary:
    hardware: str
    provenance: Provenance
    totals: Totals
    memory: list[Hotspot]
    findings: list[Hotspot]  # ranked by one measure
    obstacles: list[Blocker]
    row_major_results: list[LayoutChoice]  # what JAX would ask for, where its text says otherwise
    refusals: list[Hotspot]  # the fusions that were refused for the largest arrays
    gaps: list[str]  # what a dump lacks, and how to get it
    mesh: MeshInfo | None  # None for a program on one device


@memoized
def summary(session: Session) -> Summary:
    whole = totals(session)
    return Summary(
        session.hardware,
        session.provenance,
        whole,
        _memory(session),
        _costliest(session, whole),
        session.obstacles(),
        session.row_major_results(),
        [
            Hotspot(
                labels.at(session.source(each.id), each.name),
                labels.size(each.bytes),
                each.why,
                "passes",
                each.id,
                each.step,
            )
            for each in session.refusals()[:_FINDINGS]
        ],
        list(session.gaps().others),
        mesh_info(session),
    )


def totals(session: Session) -> Totals:
    rows, copies = session.kernels(), copy_records(session)
    gaps = session.gaps()  # after the copies, whose tracing finds the files that do not parse
    occupancy, measurement = session.occupancy(), session.measurement()
    has_unknown_trips = any(row.calls is None for row in rows)
    counting = [_COUNTED_ONCE] * has_unknown_trips + [_ALL_BRANCHES] * _has_branches(session)
    return Totals(
        session.devices(),
        occupancy.allocated_bytes if occupancy else None,
        len(rows),
        len(copies),
        total(row.moved for row in rows),
        memory(session).peak_bytes if occupancy else None,
        _seconds(session),
        has_unknown_trips,
        gaps.hides_copies,
        list(gaps.caveats),
        collective_bytes(session),
        measurement.per_run(measurement.seconds) if measurement and measurement.runs else None,
        measurement.runs if measurement else None,
        [*gaps.caveats, *counting],
    )


def _seconds(session: Session) -> float | None:
    """A collective counts in full, though other kernels may run meanwhile."""
    if not session.exchanges():
        return session.estimated_seconds()
    estimates = _estimates(session)
    times = ((estimates.get(row.id), row.counted_calls) for row in session.kernels())
    return total(each and each * calls for each, calls in times)


def _has_branches(session: Session) -> bool:
    bodies = session.final.module.computations.values()
    return any(each.opcode == "conditional" for body in bodies for each in body.callers)


def _costliest(session: Session, whole: Totals) -> list[Hotspot]:
    """The kernels that take most time, measured or else estimated, or else move most bytes.

    Kernels of one kind count together, since a model repeats its layers. A collective counts as
    its kernel, and the gravest accident is listed wherever it ranks.
    """

    measurement, estimates = session.measurement(), _estimates(session)
    is_timed = bool(measurement or estimates)

    def cost(rows: list[KernelRow]) -> float:
        if measurement:
            return measurement.per_run(sum(row.elapsed_seconds or 0 for row in rows))
        if estimates:
            return sum((estimates[row.id] or 0) * row.counted_calls for row in rows)
        return sum(row.moved or 0 for row in rows)

    copies = _copies_by_kernel(session)
    exchanged = session.collectives_by_kernel()
    accidents = {id: each for each in reversed(session.accidents()) for id in each.collectives}
    collectives: dict[object, list[KernelRow]] = {}
    kinds: dict[object, list[KernelRow]] = {}
    for row in session.kernels():
        if it := exchanged.get(row.id):
            key: object = it.source, it.kind, it.over, it.bytes, it.id in accidents
            collectives.setdefault(key, []).append(row)
        else:
            rule = copies[row.id].rule if row.id in copies else ""
            kinds.setdefault((row.plan, row.contents, is_timed or row.shape, rule), []).append(row)
    groups = [*collectives.values(), *_costliest_lines(session, kinds.values(), cost)]
    places = {row.id: place for place, row in enumerate(session.kernels())}
    ranked = sorted(filter(cost, groups), key=lambda rows: (-cost(rows), places[rows[0].id]))
    everything = cost(session.kernels())
    known = "known " * (whole.bytes_moved is None)
    time, about = ("measured time", "") if measurement else ("estimated time", "≈ ")
    time = f"known {time}" if None in estimates.values() and not measurement else time
    measure = time if is_timed else f"{known}bytes moved"
    gravest = {id for each in session.accidents()[:1] for id in each.collectives}
    flagged = (
        rank
        for rank, (row, *_) in enumerate(ranked)
        if row.id in exchanged and exchanged[row.id].id in gravest
    )
    last = next(flagged, 0)
    found = []
    for rows in (rows for rank, rows in enumerate(ranked) if rank < _FINDINGS or rank == last):
        row, others = rows[0], f" and {len(rows) - 1:,} like it" * (len(rows) > 1)
        title = labels.at(session.source(row.id), f"{row.name}{others}")
        share = f"{cost(rows) / everything:.0%} of the {measure}"
        figure = about + labels.duration(cost(rows)) if is_timed else labels.size(cost(rows))
        if row.share_of_limit:
            share += f", at {row.share_of_limit:.0%} of the device's limit"
        if it := exchanged.get(row.id):
            title = labels.at(it.source, f"{it.kind} over {it.over or 'no axis'}{others}")
            flag = f"Probably an accident: {accidents[it.id].title}. " if it.id in accidents else ""
            found.append(Hotspot(title, figure, f"{share}. {flag}{it.why}", "collectives", it.id))
        elif row.id in copies:
            copy = described(session, copies[row.id].id)
            why = copy.lead or f"{copy.why.rstrip('.')}."
            detail = f"{share}. {copy.kind.title()} copy: {why} {copy.fate}"
            found.append(Hotspot(title, figure, detail, "passes", copy.id, copy.step))
        else:
            found.append(Hotspot(title, figure, f"{share}: {row.plan}", "kernels", row.id))
    return found


def _costliest_lines(
    session: Session, kinds: Iterable[list[KernelRow]], cost: Callable[[list[KernelRow]], float]
) -> list[list[KernelRow]]:
    """Kinds of kernel, split by the user's line, as far as a part may be among the findings.

    Finding a kernel's line takes far longer than anything else that is done with it here.
    """
    found: list[list[KernelRow]] = []
    highest: list[float] = []
    for rows in sorted(kinds, key=cost, reverse=True):
        if len(highest) == _FINDINGS and cost(rows) < highest[-1]:
            break
        by_line: dict[str | None, list[KernelRow]] = {}
        for row in rows:
            by_line.setdefault(session.source(row.id), []).append(row)
        found += by_line.values()
        highest = heapq.nlargest(_FINDINGS, [*highest, *map(cost, by_line.values())])
    return found


def _estimates(session: Session) -> dict[int, float | None]:
    """By kernel, the time of one call: for a collective, on its link. Empty if too few have one."""
    kernels = {row.id: row.seconds for row in session.kernels()}
    if not session.exchanges():
        return kernels if session.estimated_seconds() else {}
    links: dict[int, float | None] = {}
    for each in session.exchanges():
        links[each.kernel] = total([links.get(each.kernel, 0), estimated_seconds(session, each)])
    return {} if None in links.values() else kernels | links


def _copies_by_kernel(session: Session) -> dict[int, CopyRecord]:
    """The largest copy in each kernel that makes one."""
    added = session.copies()
    return {
        kernel: record
        for record in reversed(copy_records(session))
        for id in added[record.id].descendants
        for kernel in with_waits(session, [session.kernel_of(id)])
    }


def _memory(session: Session) -> list[Hotspot]:
    """What is allocated, and what fills it at the peak."""
    if not (occupancy := session.occupancy()):
        return []
    whole = memory(session)
    found = []
    if whole.allocated_bytes is not None:
        found.append(
            Hotspot("Allocated", labels.size(whole.allocated_bytes), _parts(whole), "memory")
        )
    largest = largest_temporary(session)
    held = next(each for each in whole.samples if each.moment == whole.peak_moment).temporaries
    notes = [f"At {occupancy.schedule[whole.peak_moment]}."]
    if largest:
        which = f"from {largest.source}" if largest.source else largest.name
        notes.append(f"Temporaries are {labels.size(held)} of it; the largest is {which}.")
    if whole.allocated_bytes is not None and held > whole.allocated.get("temp", 0):
        notes.append("Some lie where a result will be.")
    if whole.padding_bytes:
        notes.append(f"Padding to whole tiles takes {labels.size(whole.padding_bytes)}.")
    if notes[1:]:
        found.append(Hotspot("Peak live", labels.size(whole.peak_bytes), " ".join(notes), "memory"))
    for part in islice(parts_by_size(session), 1):
        if part.sources:
            detail = f"The largest part of the peak. Most is from {part.main_sources}."
            found.append(Hotspot(part.title, labels.size(part.bytes), detail, "memory"))
    return found


def _parts(whole: Memory) -> str:
    given, results, temporaries = (
        whole.allocated.get(kind, 0) for kind in ("parameter", "result", "temp")
    )
    parts = [
        f"Arguments {labels.size(given)}, results {labels.size(results)}, "
        f"temporaries {labels.size(temporaries)}."
    ]
    if whole.donated_bytes:
        parts.append(
            f"Donated arguments hold another {labels.size(whole.donated_bytes)} of results."
        )
    if whole.host_bytes:
        parts.append(f"Another {labels.size(whole.host_bytes)} is on the host.")
    return " ".join(parts)
