"""Which instructions matter beyond their value."""

from hloscope.ir import Instruction, Module
from hloscope.ir.traversal import post_order
from hloscope.ops import has_side_effects


def is_effectful(module: Module, instruction: Instruction) -> bool:
    """Whether it, or anything that it calls, has a side effect. A missing callee may have one."""
    if has_side_effects(instruction):
        return True
    callees = instruction.callees
    return bool(callees) and any(
        name not in module.computations
        or any(map(has_side_effects, module.computations[name].instructions))
        for name in post_order(callees, lambda name: _callees(module, name))
    )


def must_stay(module: Module, instruction: Instruction) -> bool:
    """Whether it stays in its computation even when nothing reads it."""
    return instruction.opcode == "parameter" or is_effectful(module, instruction)


def _callees(module: Module, name: str) -> list[str]:
    body = module.computations.get(name)
    return [callee for each in body.instructions for callee in each.callees] if body else []
