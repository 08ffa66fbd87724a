"""Proves in constant time that one instruction depends on another, in most cases where it does."""

import math

from hloscope.ir import Instruction


class CriticalPath:
    """Where each instruction meets the longest path through its computation.

    `a` reaches `b` if `joins[a] <= leaves[b]`. In a model that path follows the residual stream,
    forward and back, so this settles the far pairs for which a search would be long.
    """

    def __init__(self, order: list[Instruction]) -> None:
        depth = _highest_before(order, {}, step=1)
        operands = {op.id: op.operands for op in order}
        path, candidates = {}, tuple(depth)
        while candidates:
            id = max(candidates, key=depth.__getitem__)
            path[id], candidates = depth[id], operands[id]

        self.leaves = _highest_before(order, path, step=0)  # the last place that it depends on
        joins = self.joins = dict.fromkeys(depth, math.inf) | path  # the first that depends on it
        for id, before in reversed(operands.items()):
            own = joins[id]
            for each in before:
                if own < joins[each]:
                    joins[each] = own


def _highest_before(order: list[Instruction], given: dict[int, int], step: int) -> dict[int, int]:
    """For each instruction that is not `given`, its operands' highest number plus `step`."""
    numbers = given.copy()
    for op in order:
        highest = 0
        for id in op.operands:
            if numbers[id] > highest:
                highest = numbers[id]
        numbers.setdefault(op.id, highest + step)
    return numbers
