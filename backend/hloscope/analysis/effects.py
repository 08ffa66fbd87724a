"""Which instructions a pass must not drop, merge or rewrite."""

from hloscope.analysis.verifier import is_dynamic
from hloscope.ir import Computation, Instruction, Module
from hloscope.ir.traversal import post_order
from hloscope.ops import has_side_effects


def is_effectful(module: Module, instruction: Instruction) -> bool:
    """Whether it, or anything that it calls, has a side effect."""
    if has_side_effects(instruction):
        return True
    callees = instruction.callees
    return bool(callees) and any(
        any(map(has_side_effects, module.computations[name].instructions))
        for name in post_order(callees, module.callees)
    )


def has_dynamic_shapes(computation: Computation, instruction: Instruction) -> bool:
    """Of a tuple's element, only the element counts: the rest of the tuple may be very long."""
    operands = () if instruction.opcode == "get-tuple-element" else instruction.operands
    return is_dynamic(instruction.shape) or any(
        is_dynamic(computation[id].shape) for id in operands
    )


def must_stay(module: Module, instruction: Instruction) -> bool:
    """Whether it stays in its computation even when nothing reads it."""
    return instruction.opcode == "parameter" or is_effectful(module, instruction)
