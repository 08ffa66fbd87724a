"""`hloscope explain`."""

import re
from collections.abc import Sequence

from hloscope import labels
from hloscope.advice.trials import Advice, advice_for
from hloscope.cli.collectives import print_collectives
from hloscope.cli.modules import print_recompilations
from hloscope.cli.overlap import print_overlap
from hloscope.cli.printing import print_json, print_table, say
from hloscope.cli.progress import progress
from hloscope.cli.source import print_lines, print_peak
from hloscope.cli.times import print_slowest_kernels
from hloscope.ingest import Found
from hloscope.sessions.answers import KernelRow
from hloscope.sessions.recompilations import Recompilation
from hloscope.sessions.session import Session
from hloscope.sessions.variants import Variant
from hloscope.views.copies import Copy, copies
from hloscope.views.explanation import explanation
from hloscope.views.kernels import kernel_rows
from hloscope.views.summary import Summary, summary
from hloscope.xla.process import finished

_CHAIN_END = 4  # names shown at each end of a long chain
_LISTED = 10  # kernels, and refusals; JSON has all


def tried_advice(found: Found, variant: Variant) -> Advice:
    with progress("Trying donations and other layouts") as announce:
        return finished(advice_for(found, variant), announce)


def print_explanation(
    session: Session,
    as_json: bool,
    advice: Advice | None = None,
    repeated: Sequence[Recompilation] = (),
) -> None:
    if as_json:
        tried = {"advice": advice} if advice else {}
        return print_json(explanation(session, recompilations=repeated, **tried))
    found, whole = copies(session), summary(session)
    say(_headline(session, whole), "bold")
    for note in whole.totals.notes:
        say(note, "yellow")
    for finding in whole.memory:
        say(f"{finding.title}: {finding.cost}. {finding.detail}")
    print_lines(session)
    print_peak(session)
    print_collectives(session)
    print_overlap(session)
    if session.compiler == "xla" and found:
        say(f"\nCopies, {session.provenance}", "bold")
    _print_copies(found)
    if session.compiler == "xla":
        if measurement := session.measurement():
            print_slowest_kernels(session, measurement)
        else:
            _print_kernels(kernel_rows(session), session)
    _print_refusals(session)
    print_recompilations(list(repeated))
    if advice:
        _print_advice(advice)
    for gap in whole.gaps:
        say(f"\n{gap}", "dim")
    return None


def _headline(session: Session, whole: Summary) -> str:
    totals = whole.totals
    maker = {
        "hloscope's compiler": "compiled by hloscope",
        "inferred from XLA's dump": "compiled by XLA",
    }.get(session.provenance, "optimised already")
    allocated = totals.allocated_bytes
    figures = [
        "allocation unknown" if allocated is None else f"{labels.size(allocated)} allocated",
        labels.counted(totals.kernels, "kernel"),
        f"{totals.copies:,} or more copies"
        if totals.hidden_copies
        else labels.counted(totals.copies, "copy", "copies"),
        f"{labels.size(totals.bytes_moved)}{' bytes' * (totals.bytes_moved is None)} moved",
    ]
    if totals.peak_bytes is not None:
        figures.append(f"{labels.size(totals.peak_bytes)} at the peak")
    if totals.measured_seconds is not None:
        figures.append(f"{labels.duration(totals.measured_seconds)} measured")
    elif totals.seconds is not None and session.compiler == "xla":
        figures.append(f"≈ {labels.duration(totals.seconds)} estimated")
    hardware = f" for {whole.hardware}" if whole.hardware else ""
    each = {None: ", on each device", 1: ""}.get(
        totals.devices, f", on each of {totals.devices} devices"
    )
    return f"{session.module.name}, {maker}{hardware}{each}: {', '.join(figures)}"


def _print_advice(advice: Advice) -> None:
    say("\nAdvice, tried with XLA", "bold")
    if not advice.remedies:
        say(advice.obstacle or f"No saving in {labels.counted(advice.tried, 'candidate')}.")
    for remedy in advice.remedies:
        say(f"\n{remedy.title}", "bold")
        print_table(
            ["", ">Allocated", ">Moved", ">Kernels", ">Copies"],
            [
                [
                    title,
                    labels.size(each.allocated_bytes),
                    labels.size(each.bytes_moved),
                    f"{each.kernels:,}",
                    f"{each.copies:,}{' or more' * each.hidden_copies}",
                ]
                for title, each in (("Before", remedy.before), ("After", remedy.after))
            ],
        )
        if remedy.worse:
            say(f"It costs more {' and '.join(remedy.worse)}.", "yellow")
        say(remedy.jax)
        say(remedy.caveat, "dim")


def _print_copies(found: list[Copy]) -> None:
    """Each layer of a model repeats its copies, so those of one line and cause are given once."""
    kinds: dict[object, list[Copy]] = {}
    for each in found:
        key = each.source, each.shape, each.trips, re.sub(r"\d+", "", each.lead), each.remedy
        kinds.setdefault(key if each.lead else each.id, []).append(each)
    for first, *others in kinds.values():
        _print_copy(first, len(others))


def _print_copy(copy: Copy, others: int) -> None:
    times = {None: " in each iteration", 1: ""}.get(copy.trips, f", {copy.trips} times")
    cost = f"{labels.size(copy.bytes)}{' each' * bool(others)}{times}"
    title = labels.at(copy.source, copy.name + f" and {others:,} like it" * bool(others))
    say(f"\n{title}  {copy.kind}  {cost}  {copy.shape} in {copy.computation}", "bold")
    if copy.lead:
        say(f"  {copy.lead}")
    say(f"  {copy.why}", "dim" if copy.lead else None)
    for title, demand in (("has", copy.have), ("wanted", copy.want)):
        if demand:
            names = [each.name for each in demand.chain]
            names[_CHAIN_END:-_CHAIN_END] = ["..."] * (len(names) > 2 * _CHAIN_END)
            say(f"  {title} {demand.layout}: {' -> '.join(names)}", "dim")
    say(f"  {copy.fate} {copy.remedy}".rstrip())


def _print_kernels(kernels: list[KernelRow], session: Session) -> None:
    if not kernels:
        return
    say(f"\nThe kernels that move most, {session.provenance}", "bold")
    print_table(
        ["Kernel", "Emitter", ">Calls", ">Moves", "Does"],
        [
            [
                labels.at(row.source, row.name),
                row.emitter,
                f"{row.calls or '?'}",
                labels.size(row.moved),
                row.contents,
            ]
            for row in sorted(kernels, key=lambda row: -(row.moved or 0))[:_LISTED]
        ],
    )


def _print_refusals(session: Session) -> None:
    if refused := session.refusals():
        is_xla = session.compiler == "xla"
        what = "arrays that were not fused, recorded by XLA" if is_xla else "scores left in memory"
        say(f"\nThe largest {what}", "bold")
    for each in refused[:_LISTED]:
        say(f"{labels.size(each.bytes):>9}  {labels.at(session.source(each.id), each.why)}")
