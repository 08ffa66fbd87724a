"""What would lower the peak. Each estimate edits the live ranges, and finds their peak again."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hloscope import labels
from hloscope.analysis.donations import donations
from hloscope.analysis.operations import count_operations
from hloscope.inputs.arguments import arguments_holding, donating_lines
from hloscope.ir.dtypes import DType
from hloscope.passes.buffers import LiveRange, Occupancy, live_bytes
from hloscope.sessions.origins.frames import is_backward
from hloscope.sessions.session import Session
from hloscope.views.source.checkpoints import checkpoints, resized
from hloscope.views.source.roles import role_of, shape_of

_WORTH_SAYING = 0.05  # of the peak
_CHECKPOINTS = 2


@dataclass(frozen=True)
class PeakRemedy:
    """Its figures are estimates, for this change alone."""

    kind: Literal["donate", "checkpoint", "narrow"]
    title: str
    jax: str  # the lines that apply it
    caveat: str
    source: str | None  # a line that it is about
    saved_peak_bytes: int
    saved_allocated_bytes: int | None
    saving: str  # the same in words


def remedies(session: Session) -> list[PeakRemedy]:
    """Those that save most come first."""
    found = session.occupancy()
    assert found
    least = max(1, _WORTH_SAYING * _peak(found, found.ranges))
    tried = [*_donation(session, found), *_checkpoints(session, found), *_narrowing(session, found)]
    return sorted((each for each in tried if _saving(each) >= least), key=_saving, reverse=True)


def _saving(remedy: PeakRemedy) -> int:
    return max(remedy.saved_peak_bytes, remedy.saved_allocated_bytes or 0)


def _peak(found: Occupancy, ranges: list[LiveRange]) -> int:
    return max(live_bytes(ranges, len(found.schedule)))


def _savings(
    found: Occupancy, ranges: list[LiveRange], freed: int | None = None
) -> tuple[int, int | None, str]:
    """Of the peak and of the allocation. That falls by `freed`, or else as the peak does."""
    after = _peak(found, ranges)
    saved = _peak(found, found.ranges) - after
    words = f"about {labels.size(saved)} less at the peak"
    if found.allocated_bytes is None:
        return saved, None, words
    # XLA lends the results' memory to temporaries, so part of it may be needed still.
    constants = sum(each.size for each in found.allocations if each.kind == "constant")
    fixed = sum(each.size for each in found.allocations if each.kind in ("parameter", "result"))
    floor = max(after - constants, fixed - (freed or 0))
    allocated = max(0, min(saved if freed is None else freed, found.allocated_bytes - floor))
    if allocated > saved:
        words = f"about {labels.size(allocated)} less allocated"
    return saved, allocated, words


def _donation(session: Session, found: Occupancy) -> Iterator[PeakRemedy]:
    module = session.final.module
    parameters = module.signature.parameters
    if any(shape.is_tuple for shape in parameters) or not (numbers := donations(module)):
        return
    offered = Counter((parameters[n].dtype, parameters[n].size) for n in numbers)
    freed = {}
    for live in found.ranges:
        shape = shape_of(session, live)
        is_own = found.allocations[live.slice.allocation].kind == "result"
        if live.kind == "result" and is_own and offered[shape.dtype, shape.size] > 0:
            offered[shape.dtype, shape.size] -= 1
            freed[live.slice] = live

    def is_needless(live: LiveRange) -> bool:
        """A result, or the copy of an argument that is then updated in the result's memory."""
        result = freed.get(live.slice)
        return result is not None and (live is result or bool(session.contents(live).argument))

    kept = [live for live in found.ranges if not is_needless(live)]
    names = [each.name for each in arguments_holding(module, numbers)]
    yield PeakRemedy(
        "donate",
        f"Donate {labels.clip(', '.join(names), 60)}",
        "\n".join(donating_lines(module, numbers)),
        "The caller can no longer use a donated array after the call.",
        None,
        *_savings(found, kept, sum(each.size for each in freed)),
    )


def _checkpoints(session: Session, found: Occupancy) -> list[PeakRemedy]:
    """The best, and the best of those that recompute other arrays."""
    priced = [(_savings(found, each.ranges), each) for each in checkpoints(session, found)]
    chosen: list[PeakRemedy] = []
    taken: set[LiveRange] = set()
    for savings, each in sorted(priced, key=lambda pair: -pair[0][0]):
        if taken.isdisjoint(each.dropped):
            taken.update(each.dropped)
            caveat = (
                "The backward pass then computes this function again. "
                "An argument that Python branches on needs `static_argnums`."
            )
            chosen.append(
                PeakRemedy("checkpoint", each.title, each.jax, caveat, each.source, *savings)
            )
    return chosen[:_CHECKPOINTS]


def _narrowing(session: Session, found: Occupancy) -> Iterator[PeakRemedy]:
    if session.compiler == "xla" and session.hardware == "CPU":
        return  # it computes bf16 in f32, and often keeps the f32
    # Gradients of a narrow product may be wide: those of JAX's attention are.
    forward = (it.id for it in session.kernels() if not is_backward(session.origin(it.id)))
    counts = (count_operations(session.final, session.final.records[id]) for id in forward)
    products = [each for each in counts if each and each.in_products]
    wide = sum(each.in_products for each in products if each.product_bits >= 32)
    if wide < sum(each.in_products for each in products) / 2:
        return  # the model is narrow already, and what is left in f32 is so on purpose
    ranges = []
    for live in found.ranges:
        is_wide = shape_of(session, live).dtype == DType.F32
        is_computed = is_wide and live.kind == "temp" and role_of(session, live) != "scratch"
        ranges.append(resized(live, live.slice.size // 2) if is_computed else live)
        origin = session.contents(live).origin if is_wide and live.kind == "parameter" else None
        if origin and origin.phase == "forward":  # its narrow copy lasts to the backward pass
            ranges.append(resized(live, live.slice.size // 2))
    yield PeakRemedy(
        "narrow",
        "Compute in bfloat16",
        "# First in the model, for its floating-point weights and inputs:\n"
        "params, x = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (params, x))",
        "It changes the results. Sums and softmaxes that stay in f32 save nothing.",
        None,
        *_savings(found, ranges),
    )
