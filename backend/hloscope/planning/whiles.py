"""Counted loops in which no element depends on another: each thread can run the whole loop."""

from hloscope.analysis.loops import trip_count
from hloscope.hardware import Hardware
from hloscope.ir import Computation, Instruction, Module, Shape
from hloscope.ops import ELEMENTWISE
from hloscope.planning.cost import Planned, timed, weight
from hloscope.planning.loops import GPU_THREADS
from hloscope.planning.plans import WhilePlan, ceil_div

_PLUMBING = ("parameter", "tuple", "get-tuple-element", "copy", "fusion")
_MOST_INSTRUCTIONS = 400
_MOST_STATE = 32
_CPU_LANES = 32  # several registers' worth: one iteration must wait for the last


def plan_while(
    module: Module, computation: Computation, loop: Instruction, hardware: Hardware
) -> Planned | None:
    """One kernel for the loop, where it can have one."""
    state, body = loop.shape.elements, module.computations[loop.attrs["body"]]
    if not 0 < len(state) <= _MOST_STATE or not all(x.is_array and x.size for x in state):
        return None
    array = max(state, key=lambda shape: shape.size)
    fused = [
        module.computations[x.attrs["calls"]] for x in body.instructions if x.opcode == "fusion"
    ]
    ops = [(each, op) for each in (body, *fused) for op in each.instructions]
    if len(ops) > _MOST_INSTRUCTIONS or not all(_is_pointwise(*each, array) for each in ops):
        return None
    if not (trips := trip_count(module, computation, loop)):
        return None
    size = array.size
    width, threads = (1, GPU_THREADS) if hardware.is_gpu else (min(size, _CPU_LANES), 1)
    plan = WhilePlan(
        blocks=ceil_div(size // width, threads),
        threads=threads,
        width=width,
        rows=1,
        columns=size,
        span=threads,
        trips=trips,
    )
    work = sum(weight(op) for _, op in ops if op.opcode not in _PLUMBING)
    moved = loop.shape.nbytes
    return Planned(plan, timed(moved, moved, trips * size * work, plan, hardware))


def _is_pointwise(computation: Computation, op: Instruction, array: Shape) -> bool:
    """Whether `op` makes scalars from scalars, or arrays like `array` element by element."""
    for _, leaf in op.shape.leaves():
        if leaf.size != 1 and (leaf.dims, leaf.layout) != (array.dims, array.layout):
            return False
    if op.opcode == "constant":
        return op.shape.size == 1
    operands = [each.shape for each in computation.operands(op)]
    if op.opcode == "broadcast":
        return operands[0].size == 1
    same_size = op.opcode != "bitcast-convert" or operands[0].size == op.shape.size
    return op.opcode in _PLUMBING or (op.opcode in ELEMENTWISE and same_size)
