"""What a reducer or a scatter's combiner is known to do."""

import numpy as np

from hloscope.analysis.evaluator import Evaluator
from hloscope.ir import Computation, Instruction, Module


def combining_op(combiner: Computation) -> str | None:
    """The opcode of a combiner that is one op on its two parameters; "" if it keeps the second."""
    root, parameters = combiner.root, [each.id for each in combiner.parameters]
    if len(parameters) != 2:
        return None
    if root.id == parameters[1]:
        return ""
    return root.opcode if sorted(root.operands) == sorted(parameters) else None


def init_can_repeat(module: Module, computation: Computation, reduce: Instruction) -> bool:
    """Whether folding the initial value in many times gives what folding it in once does.

    Then every thread can start from it. That holds where combining it with itself gives it back.
    """
    reducer = module.computations[reduce.attrs["to_apply"]]
    if combining_op(reducer) in ("maximum", "minimum", "and", "or"):
        return True
    inits = computation.operands(reduce)[len(reduce.operands) // 2 :]
    if any(init.opcode != "constant" or init.attrs["value"].arrays is None for init in inits):
        return False
    values = [init.attrs["value"].arrays[0] for init in inits]
    if combining_op(reducer) == "add":
        return not values[0]
    results = Evaluator(module).computation(reducer.name, values + values)
    results = results if reduce.shape.is_tuple else [results]
    return all(np.asarray(a).tobytes() == b.tobytes() for a, b in zip(results, values, strict=True))
