"""What a reduction is known to do: its reducer's algebra, and whether it is a running total."""

from typing import NamedTuple

import numpy as np

from hloscope.ir import Computation, Instruction, Module, Shape, WindowDim
from hloscope.ir.computation import per_computation
from hloscope.ops.traits import IDEMPOTENT
from hloscope.reference.evaluator import Evaluator


@per_computation
def combining_op(combiner: Computation) -> str | None:
    """The opcode of a combiner that is one op on its two parameters; "" if it keeps the second."""
    root, parameters = combiner.root, [each.id for each in combiner.parameters]
    if len(parameters) != 2:
        return None
    if root.id == parameters[1]:
        return ""
    return root.opcode if sorted(root.operands) == sorted(parameters) else None


def left_nan_test(reducer: Computation) -> Instruction | None:
    """In JAX's reducer for argmax and argmin, the `a != a` by which a NaN on the left wins."""
    # The bound keeps the formulas short, which can double with each instruction.
    if not 4 < len(reducer) <= 20 or len(parameters := reducer.parameters) != 4:
        return None
    formulas = {each.id: name for each, name in zip(parameters, "aibj", strict=True)}
    for op in reducer.post_order():
        operands = [formulas[id] for id in op.operands]
        if op.opcode == "convert" and op.shape.dtype.is_float:
            formulas[op.id] = operands[0]  # XLA carries narrow floats in wider ones
        elif op.opcode != "parameter":
            name = op.attrs.get("direction", op.opcode) + op.attrs.get("order", "")
            formulas[op.id] = f"{name}({','.join(operands)})"
    for wins in "or(GT(a,b),NE(a,a))", "or(LT(a,b),NE(a,a))":
        argmax = f"tuple(select({wins},a,b),select(or({wins},and(EQ(a,b),LT(i,j))),i,j))"
        if formulas[reducer.root_id] == argmax and parameters[0].shape.dtype.is_float:
            return next(reducer[id] for id, text in formulas.items() if text == "NE(a,a)")
    return None


def init_can_repeat(module: Module, computation: Computation, reduce: Instruction) -> bool:
    """Whether folding the initial value in many times gives what folding it in once does.

    Then every thread can start from it. That holds where combining it with itself gives it back.
    """
    reducer = module.computations[reduce.attrs["to_apply"]]
    if (opcode := combining_op(reducer)) in IDEMPOTENT:
        return True
    inits = computation.operands(reduce)[len(reduce.operands) // 2 :]
    if any(init.opcode != "constant" or init.attrs["value"].arrays is None for init in inits):
        return False
    values = [init.attrs["value"].arrays[0] for init in inits]
    if opcode == "add":
        return not values[0]
    results = Evaluator(module).computation(reducer.name, values + values)
    results = results if reduce.shape.is_tuple else [results]
    return all(np.asarray(a).tobytes() == b.tobytes() for a, b in zip(results, values, strict=True))


class RunningTotal(NamedTuple):
    """JAX writes cumsum as a reduce-window as long as its axis."""

    axis: int
    reverse: bool


def running_window(length: int, reverse: bool) -> WindowDim:
    return WindowDim(length, high=length - 1) if reverse else WindowDim(length, low=length - 1)


def scan_of(op: Instruction, operand: Shape) -> RunningTotal | None:
    window = op.attrs.get("window", ())
    axes = [axis for axis, each in enumerate(window) if each != WindowDim(1)]
    if op.opcode != "reduce-window" or len(axes) != 1:
        return None
    scan = RunningTotal(axes[0], window[axes[0]].high > 0)
    return (
        scan if window[scan.axis] == running_window(operand.dims[scan.axis], scan.reverse) else None
    )
