"""Whether each total is within its bound."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hloscope.dumps.gaps import ENDS_EARLY
from hloscope.errors import InputError
from hloscope.gate.bounds import TotalBound
from hloscope.gate.growth import LINE_FIGURES, GrownLine, Record, grown_lines

Outcome = Literal["within", "exceeded", "unknown"]

_PER_RUN = ("bytes_moved", "seconds")  # these count a loop's every iteration


@dataclass(frozen=True)
class CheckedTotal:
    field: str
    bound: str
    baseline: float | None
    value: float | None
    limit: float | None
    outcome: Outcome
    lines: list[GrownLine]  # where the bound is exceeded
    why: str  # it is unknown, or no line is named


@dataclass(frozen=True)
class GateReport:
    module: str
    outcome: Outcome  # one unknown total makes the whole unknown
    totals: list[CheckedTotal]
    notes: list[str]


def judged(new: Record, old: Record | None, bounds: Sequence[TotalBound]) -> GateReport:
    if mismatch := _why_not_comparable(new, old) if old else "":
        totals = [_without_baseline(bound, new) for bound in bounds]
    else:
        totals = [_checked(bound, new, old) for bound in bounds]
    worst_first: list[Outcome] = ["unknown", "exceeded", "within"]
    outcome = min((each.outcome for each in totals), key=worst_first.index)
    return GateReport(
        new["module"], outcome, totals, [*filter(None, [mismatch]), *_notes(new, old)]
    )


def saved_record(data: bytes, name: str) -> Record | None:
    """What `explain --json` printed; None if `data` is something else, such as a module."""
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(record, dict) and "totals" in record):
        return None
    if not _is_whole(record):
        raise InputError(f"{name} has `totals`, but is not what `hloscope explain --json` prints")
    return record


def _is_whole(record: Record) -> bool:
    def is_list_of(kind: type, items: Any) -> bool:
        return isinstance(items, list) and all(isinstance(each, kind) for each in items)

    lines, copies = record.get("lines", []), record.get("copies", [])
    kernels = record.get("kernels", [])
    return (
        isinstance(record.get("module"), str)
        and isinstance(record["totals"], dict)
        and is_list_of(str, record["totals"].get("caveats", []))
        and isinstance(record["totals"].get("measured_runs"), int | None)
        and is_list_of(str, record.get("gaps", []))
        and is_list_of(dict, copies)
        and is_list_of(dict, kernels)
        and is_list_of(dict, lines)
        and all(isinstance(each.get("source"), str | None) for each in copies + kernels)
        and all(
            isinstance(each.get("file"), str)
            and isinstance(each.get("line"), int)
            and isinstance(each.get("function"), str | None)
            and all(isinstance(each.get(it), int | float | None) for it in LINE_FIGURES.values())
            for each in lines
        )
    )


def _checked(bound: TotalBound, new: Record, old: Record | None) -> CheckedTotal:
    field = bound.field
    value, baseline = _total(new, field), _total(old, field) if old else None
    if value is None or (old and baseline is None):
        side, record = ("", new) if value is None or not old else (" in the baseline", old)
        why = f"{field} is unknown{side}. {_why_unknown(record, field)}".strip()
        return CheckedTotal(field, bound.text, baseline, value, None, "unknown", [], why)
    limit = bound.limit(baseline or 0)
    # Estimates are sums of floats, whose last bits follow the order of the kernels.
    if value <= limit or (isinstance(value, float) and math.isclose(value, limit, rel_tol=1e-12)):
        return CheckedTotal(field, bound.text, baseline, value, float(limit), "within", [], "")
    lines = grown_lines(field, old or {"lines": []}, new)
    why = "" if lines or field not in LINE_FIGURES else _why_no_line(new, old)
    return CheckedTotal(field, bound.text, baseline, value, float(limit), "exceeded", lines, why)


def _without_baseline(bound: TotalBound, new: Record) -> CheckedTotal:
    if bound.kind == "ceiling":
        return _checked(bound, new, None)
    value = _total(new, bound.field)
    return CheckedTotal(bound.field, bound.text, None, value, None, "unknown", [], "")


def _total(record: Record, field: str) -> float | None:
    value = record["totals"].get(field)
    is_number = type(value) is int or (type(value) is float and math.isfinite(value))
    return value if is_number and not _why_partial(record, field) else None


def _why_partial(record: Record, field: str) -> str:
    """Why the record's figure is not that of the whole compiled program. Empty if it is."""
    totals = record["totals"]
    if field == "copies" and totals.get("hidden_copies"):
        return "Some may have become transposes: dump every pass, with --xla_dump_hlo_pass_re=.*"
    if field in _PER_RUN and totals.get("unknown_trips"):
        return "It depends on a loop whose trip count is unknown."
    return next((each for each in totals.get("caveats", ()) if each.startswith(ENDS_EARLY)), "")


def _why_unknown(record: Record, field: str) -> str:
    if field not in record["totals"]:
        return "The saved record lacks it: save it again."
    if why := _why_partial(record, field):
        return why
    if field.startswith("measured"):
        return "It takes a profile, in the dump's folder."
    if field == "seconds" and record.get("compiler") == "xla":
        return "XLA's kernels have estimates only on a known GPU, without collectives or callbacks."
    return " ".join([*record["totals"].get("caveats", ()), *record.get("gaps", ())])


def _why_no_line(new: Record, old: Record | None) -> str:
    if old and "lines" not in old:
        return "The saved baseline has no source lines: save it again."
    if not new.get("lines"):
        return 'The module names no source lines. From JAX, use as_text("hlo", debug_info=True).'
    return "No line grew: the growth is in the arguments, or in what has no source line."


def _notes(new: Record, old: Record | None) -> Iterator[str]:
    if old and old["module"] != new["module"]:
        yield f"The baseline is {old['module']}, but this one {new['module']}."


def _why_not_comparable(new: Record, old: Record) -> str:
    if _maker(old) == _maker(new):
        return ""
    return (
        f"The baseline was compiled {_maker(old)}, but this one {_maker(new)}, so growth is "
        "unknown. Make both with the same --compiler and --target."
    )


def _maker(record: Record) -> str:
    hardware = record.get("hardware") or "an unknown target"
    return f"by {'XLA' if record.get('compiler') == 'xla' else 'hloscope'} for {hardware}"
