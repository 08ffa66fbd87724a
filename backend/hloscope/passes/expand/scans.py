"""Cumulative reduce-windows, which is how JAX writes cumsum, in near-linear work."""

from hloscope.analysis.reducers import init_can_repeat
from hloscope.ir import Instruction, WindowDim
from hloscope.ops.builder import Builder, Callee
from hloscope.ops.checks import other_axes
from hloscope.passes.expand.rules import Expansion, Site, rule
from hloscope.passes.expand.scalars import apply_each

_BLOCK = 16


def _running(length: int, backward: bool) -> WindowDim:
    return WindowDim(length, high=length - 1) if backward else WindowDim(length, low=length - 1)


@rule("reduce-window")
def blocked_scan(b: Builder, site: Site) -> Expansion | None:
    """Scan each block, scan the blocks' totals (by this rule again), and combine the two."""
    window, dims = site.instruction.attrs.get("window", ()), site.operands[0].shape.dims
    axes = [axis for axis, each in enumerate(window) if each != WindowDim(1)]
    if len(axes) != 1:
        return None
    axis, length, backward = axes[0], dims[axes[0]], window[axes[0]].high > 0
    if length <= 2 * _BLOCK or window[axis] != _running(length, backward):
        return None
    if not init_can_repeat(site.module, site.computation, site.instruction):
        return None
    count, reducer = len(site.operands) // 2, site.callee()
    inits, blocks = site.operands[count:], -(-length // _BLOCK)
    spare = blocks * _BLOCK - length
    before, after = dims[:axis], dims[axis + 1 :]

    def scan(arrays: list[Instruction], along: int) -> list[Instruction]:
        extents = arrays[0].shape.dims
        running = [WindowDim(1)] * len(extents)
        running[along] = _running(extents[along], backward)
        callee = Callee(reducer.name, reducer.signature)
        return b.unpack(
            b.op("reduce-window", *arrays, *inits, window=tuple(running), to_apply=callee)
        )

    def earlier_total(x: Instruction, init: Instruction) -> Instruction:
        end = 0 if backward else _BLOCK - 1
        total = b.reshape(b.slice_axis(x, axis + 1, end, end + 1), [*before, blocks, *after])
        return b.pad_axis(total, init, axis, *((-1, 1) if backward else (1, -1)))

    blocked = [*before, blocks, _BLOCK, *after]
    padded = [
        b.pad_axis(x, init, axis, 0, spare) for x, init in zip(site.operands, inits, strict=False)
    ]
    within = scan([b.reshape(x, blocked) for x in padded], axis + 1)
    carried = scan(list(map(earlier_total, within, inits)), axis)
    carried = [b.broadcast(x, blocked, other_axes(len(blocked), [axis + 1])) for x in carried]
    combined = apply_each(b, reducer, *(within + carried if backward else carried + within))
    whole = [b.reshape(x, [*before, blocks * _BLOCK, *after]) for x in combined]
    new = b.one_or_pack([b.slice_axis(x, axis, 0, length) for x in whole])
    return Expansion(new, f"is a running total of {length}, taken in {blocks} blocks of {_BLOCK}")
