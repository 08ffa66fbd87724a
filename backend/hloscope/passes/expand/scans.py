"""Running totals that the scan kernel cannot take, or could not spread over the device."""

from hloscope.analysis.reducers import init_can_repeat
from hloscope.analysis.scans import running_window, scan_of
from hloscope.ir import Instruction, WindowDim
from hloscope.ops.builder import Builder, Callee
from hloscope.ops.checks import other_axes
from hloscope.passes.expand.rules import Expansion, Site, rule
from hloscope.passes.expand.scalars import apply_each

# The scan kernel gives each line to one team of threads.
_ENOUGH_LINES = 512
_LONGEST_LINE = 16384
_KERNEL_BLOCK = 2048
# A variadic scan runs as a plain reduce-window, whose work is the square of its length.
_WINDOW_BLOCK = 16


@rule("reduce-window")
def blocked_scan(b: Builder, site: Site) -> Expansion | None:
    """Scan each block, scan the blocks' totals (by this rule again), and combine the two."""
    shape, count = site.operands[0].shape, len(site.operands) // 2
    if not (found := scan_of(site.instruction, shape)):
        return None
    (axis, reverse), reducer, inits = found, site.callee(), site.operands[count:]
    before, length, after = shape.dims[:axis], shape.dims[axis], shape.dims[axis + 1 :]
    if count == 1 and (length <= _LONGEST_LINE or shape.size >= _ENOUGH_LINES * length):
        return None
    block = _KERNEL_BLOCK if count == 1 else _WINDOW_BLOCK
    if length <= 2 * block or not init_can_repeat(site.module, site.computation, site.instruction):
        return None
    blocks = -(-length // block)

    def scan(arrays: list[Instruction], along: int) -> list[Instruction]:
        window = [WindowDim(1)] * arrays[0].shape.rank
        window[along] = running_window(arrays[0].shape.dims[along], reverse)
        callee = Callee(reducer.name, reducer.signature)
        return b.unpack(
            b.op("reduce-window", *arrays, *inits, window=tuple(window), to_apply=callee)
        )

    def cut(x: Instruction, init: Instruction) -> Instruction:
        return b.reshape(b.pad_axis(x, init, axis, 0, blocks * block - length), blocked)

    def earlier_total(x: Instruction, init: Instruction) -> Instruction:
        end = 0 if reverse else block - 1
        total = b.reshape(b.slice_axis(x, axis + 1, end, end + 1), [*before, blocks, *after])
        return b.pad_axis(total, init, axis, *((-1, 1) if reverse else (1, -1)))

    blocked = [*before, blocks, block, *after]
    within = scan(list(map(cut, site.operands, inits)), axis + 1)
    carried = scan(list(map(earlier_total, within, inits)), axis)
    carried = [b.broadcast(x, blocked, other_axes(len(blocked), [axis + 1])) for x in carried]
    combined = apply_each(b, reducer, *(within + carried if reverse else carried + within))
    whole = [b.reshape(x, [*before, blocks * block, *after]) for x in combined]
    new = b.one_or_pack([b.slice_axis(x, axis, 0, length) for x in whole])
    return Expansion(new, f"is a running total of {length}, taken in {blocks} blocks of {block}")
