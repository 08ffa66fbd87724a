"""Compiles each candidate with XLA, and keeps those that save something."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hloscope.advice import candidates, wording
from hloscope.advice.wording import Wording
from hloscope.analysis.donations import donations
from hloscope.errors import DeviceError, HloError, InputError
from hloscope.ingest import Found
from hloscope.ir import Module
from hloscope.sessions import xla
from hloscope.sessions.opening import is_compiled
from hloscope.sessions.variants import LayoutChoice, Variant
from hloscope.views.summary import Totals, totals

_NOT_XLA = "Advice is tried with XLA, so it needs XLA as the compiler."


@dataclass(frozen=True)
class Remedy:
    title: str
    caveat: str  # what the figures do not show
    jax: str  # the lines that apply it
    variant: Variant
    before: Totals
    after: Totals
    worse: list[str]  # the figures that it raises


@dataclass(frozen=True)
class Advice:
    remedies: list[Remedy]  # each on its own; the one that saves most bytes is first
    tried: int = 0
    obstacle: str = ""  # why nothing could be tried


def advice_for(
    found: Found, variant: Variant, cache: Path | None = None
) -> Generator[str, None, Advice]:
    """Until it has the advice, it yields how far XLA is. Closing it stops XLA."""
    if variant == Variant(variant.choice) and is_compiled(found):
        variant = replace(variant, compiler="xla", target="own")
    if variant.compiler != "xla":
        return Advice([], obstacle=_NOT_XLA)
    # A dump is compiled again too, so that each remedy is all that differs from the baseline.
    variant = replace(variant, all_passes=False)
    try:
        baseline = yield from xla.compiled(found, variant, cache)
    except HloError as error:
        return Advice([], obstacle=error.message)
    except (DeviceError, InputError) as error:  # no JAX, or no compiler for the dump's device
        return Advice([], obstacle=str(error))
    module, before = baseline.module, totals(baseline)
    proposed = [candidates.layouts_against_transposes(module)]
    proposed += yield from _xla_layouts(found, variant, cache, module)
    trials, remedies = dict(_trials(module, variant, proposed)), list[Remedy]()
    for trial, words in trials.items():
        try:
            after = totals((yield from xla.compiled(found, trial, cache)))
        except HloError:
            continue  # what XLA refuses is no remedy
        savings = _savings(before, after)
        if max(savings.values()) > 0:
            worse = [figure for figure, saved in savings.items() if saved < 0]
            remedies.append(Remedy(*words, trial, before, after, worse))
    best: dict[str, Remedy] = {}
    for remedy in sorted(remedies, key=_bytes_saved, reverse=True):
        best.setdefault(remedy.title, remedy)
    return Advice(list(best.values()), len(trials))


def _xla_layouts(
    found: Found, variant: Variant, cache: Path | None, module: Module
) -> Generator[str, None, list[list[LayoutChoice]]]:
    """What XLA chooses when it is free to: for the arguments, and then for the results."""
    free, chosen = candidates.free_arrays(module), []
    for is_result in False, True:
        if places := [place for place in free if (place[0] is None) == is_result]:
            try:
                session = yield from xla.compiled(found, variant, cache, automatic=places)
            except HloError:
                continue
            chosen.append(candidates.layouts_taken_from(module, session.final.module))
    return chosen


def _trials(
    module: Module, base: Variant, proposed: list[list[LayoutChoice]]
) -> Iterator[tuple[Variant, Wording]]:
    if numbers := donations(module):
        yield replace(base, donated=base.donated + numbers), wording.of_donation(module, numbers)
    for layouts in proposed:
        for worded, some in (
            (wording.of_argument_layouts, [x for x in layouts if x.parameter is not None]),
            (wording.of_result_layouts, [x for x in layouts if x.parameter is None]),
        ):
            if some:
                yield replace(base, layouts=(*base.layouts, *some)), worded(module, some)


def _savings(before: Totals, after: Totals) -> dict[str, int]:
    """Of the figures that are known on both sides."""
    pairs = {
        "allocated bytes": (before.allocated_bytes, after.allocated_bytes),
        "bytes moved": (before.bytes_moved, after.bytes_moved),
        "kernels": (before.kernels, after.kernels),
    }
    if not (before.hidden_copies or after.hidden_copies):
        pairs["copies"] = before.copies, after.copies
    return {name: a - b for name, (a, b) in pairs.items() if a is not None and b is not None}


def _bytes_saved(remedy: Remedy) -> int:
    savings = _savings(remedy.before, remedy.after)
    return savings.get("allocated bytes", 0) + savings.get("bytes moved", 0)
