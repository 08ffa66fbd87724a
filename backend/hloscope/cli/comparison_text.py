"""A comparison for a terminal."""

from collections.abc import Callable
from itertools import pairwise

from hloscope import labels
from hloscope.cli.printing import print_table, say
from hloscope.cli.times import print_time_changes
from hloscope.views.comparison.collectives import CollectiveTally
from hloscope.views.comparison.costs import Costs, Tally
from hloscope.views.comparison.differences import Difference, Hunk
from hloscope.views.comparison.edits import Edit
from hloscope.views.comparison.report import Orders, Report
from hloscope.views.comparison.timelines import Timelines

_SHOWN_DIGITS = 16
_MAX_HUNKS, _MAX_EDITS, _MAX_PLACES, _MAX_TALLIES, _MAX_ORDERS = 12, 40, 3, 10, 10
_MAX_FIELDS, _MAX_QUIET_ROWS = 5, 20
_UNREMARKABLE = (("devices", 1, 1), ("collective_bytes", 0, 0))


def print_report(report: Report) -> None:
    _print_diff(report.diff)
    if report.orders:
        _print_orders(report.orders)
    if report.timelines:
        _print_timelines(report.timelines)
    if report.costs:
        _print_costs(report.costs)
    say()
    say(report.diff.summary, "bold")
    for each in report.diff.notes:
        say(f"  {each}")
    if cause := report.diff.cause:
        say(f"  Why the fingerprints differ: {cause.sentence}")
    if passes := report.timelines:
        say(passes.verdict, "bold")
        if passes.cause and passes.cause != cause:
            say(f"  {passes.cause.sentence}")
        if passes.flags:
            say()
            print_table(
                ["flag", "left", "right"],
                ((it.name, it.left or "default", it.right or "default") for it in passes.flags),
            )


def _print_diff(diff: Difference) -> None:
    for field in diff.fields:
        say(f"\n{field.name}", "bold")
        say(f"- {field.left or 'none'}", "red")
        say(f"+ {field.right or 'none'}", "green")
    alike: dict[int, list[Hunk]] = {}
    for number, hunk in enumerate(diff.hunks):
        alike.setdefault(number if hunk.like is None else hunk.like, []).append(hunk)
    groups = list(alike.values())
    for first, *others in groups[:_MAX_HUNKS]:
        say(f"\n{first.place}", "bold")
        causes = [edit for edit in first.edits if not edit.follows]
        shown = (causes or first.edits[:1])[:_MAX_EDITS]
        for edit in shown:
            _print_edit(edit)
        if rest := first.size - len(shown):
            why = ", which follow from these" * (len(shown) >= len(causes))
            say(f"  and {rest:,} more{why}", "dim")
        if others:
            places = list(dict.fromkeys(each.place for each in others))
            listed = ", ".join(places[:_MAX_PLACES] + ["…"] * (len(places) > _MAX_PLACES))
            say(f"  The same in {labels.counted(len(others), 'more place')}: {listed}", "dim")
    _print_rest(sum(map(len, groups[_MAX_HUNKS:])), "more place")


def _print_edit(edit: Edit) -> None:
    if edit.left and edit.right:
        say(f"~ {edit.left.text}", "yellow")
        for field in edit.fields[:_MAX_FIELDS]:
            say(f"    {field.name}: {field.left or 'none'} -> {field.right or 'none'}")
        if len(edit.fields) > _MAX_FIELDS:
            say(f"    and {labels.counted(len(edit.fields) - _MAX_FIELDS, 'more field')}", "dim")
    elif edit.left:
        say(f"- {edit.left.text}", "red")
    elif edit.right:
        say(f"+ {edit.right.text}", "green")


def _print_orders(orders: Orders) -> None:
    for order in orders.first[:_MAX_ORDERS]:
        say(f"\n{order.what}", "bold")
        say(f"- {order.before}", "red")
        say(f"+ {order.after}", "green")
    _print_rest(orders.count - _MAX_ORDERS, "more order", listed=False)


def _print_timelines(timelines: Timelines) -> None:
    rows = timelines.rows
    if len(rows) > _MAX_QUIET_ROWS:  # a dump's: keep its ends, and where the outcome turns
        turns = [
            row
            for before, row in pairwise(rows)
            if row.outcome not in (before.outcome, "skipped", "one-sided")
        ]
        rows = [
            row
            for row in rows
            if row in (rows[0], *turns) or row.steps in (timelines.steps, rows[-1].steps)
        ]
    say()
    print_table(
        ["after", "left", "right", "outcome"],
        (
            (row.name, row.left[:_SHOWN_DIGITS], row.right[:_SHOWN_DIGITS], row.outcome)
            for row in rows
        ),
    )
    _print_rest(len(timelines.rows) - len(rows), "more step")


def _print_costs(costs: Costs) -> None:
    measures: list[tuple[str, str, Callable[..., str]]] = [
        ("allocated", "allocated_bytes", labels.size),
        ("devices", "devices", "{:,}".format),
        ("kernels", "kernels", "{:,}".format),
        ("copies", "copies", "{:,}".format),
        ("bytes moved", "bytes_moved", labels.size),
        ("collective bytes", "collective_bytes", labels.size),
        ("peak memory", "peak_bytes", labels.size),
        ("estimated time", "seconds", labels.duration),
        ("measured time", "measured_seconds", labels.duration),
    ]
    bills = costs.left, costs.right
    rows = [["from", *(each.provenance for each in bills), ""]]
    if any(each.hardware for each in bills):
        rows.append(["for", *(each.hardware or "unknown" for each in bills), ""])
    for title, name, text in measures:
        left, right = values = [getattr(each.totals, name) for each in bills]
        bounds = [" or more" * (name == "copies" and each.totals.hidden_copies) for each in bills]
        change = ""
        if None not in values and left != right and not any(bounds):
            change = "+-"[right < left] + text(abs(right - left))
        if values != [None, None] and (name, *values) not in _UNREMARKABLE:
            cells = ["unknown" if each is None else text(each) for each in values]
            if change and cells[0] == cells[1]:
                cells = [*labels.told_apart(text, left, right)]
            rows.append([title, *map(str.__add__, cells, bounds), change])
    say()
    print_table(["", ">left", ">right", ">change"], rows)
    for side, bill in zip(("Left", "Right"), bills, strict=True):
        for note in bill.totals.notes:
            say(f"{side}: {note}", "yellow")
    if costs.times:
        print_time_changes(costs.times)
    _print_collectives(costs.collectives)
    _print_tallies("kernels", costs.kernels)
    _print_tallies("copies", costs.copies)


def _print_collectives(tallies: list[CollectiveTally]) -> None:
    for each in tallies[:_MAX_TALLIES]:
        runs = f"runs {each.left:,} times on the left and {each.right:,} on the right"
        place = f"{each.source}  " * bool(each.source)
        say(f"\n{place}{each.what}, {labels.size(each.bytes)}: {runs}", "bold")
        say(f"  {each.why}")
    _print_rest(len(tallies) - _MAX_TALLIES, "more collective")


def _print_tallies(title: str, tallies: list[Tally]) -> None:
    if tallies:
        say()
        print_table(
            [title, "shape", ">bytes each", ">left", ">right", "such as"],
            (
                (
                    each.what,
                    each.shape,
                    labels.size(each.bytes),
                    str(each.left),
                    str(each.right),
                    each.name,
                )
                for each in tallies[:_MAX_TALLIES]
            ),
        )
        _print_rest(len(tallies) - _MAX_TALLIES, "more kind")


def _print_rest(count: int, noun: str, listed: bool = True) -> None:
    if count > 0:
        say(f"and {labels.counted(count, noun)}{', which --json lists' * listed}", "dim")
