"""Proves in constant time that one group depends on another, in most cases where it does."""

import math
from collections.abc import Mapping

from hloscope.passes.fusion.group import Group


class CriticalPath:
    """Where the outputs of each group meet the longest path through the computation.

    `a` reaches `b` if `joins[a] <= leaves[b]`. In a model that path follows the residual stream,
    forward and back, so this settles the far pairs for which a search would be long.
    """

    def __init__(self, order: list[Group], group_of: Mapping[int, Group]) -> None:
        depth = _highest_before(order, {}, step=1)
        path, candidates = {}, list(depth)
        while candidates:
            group = group_of[max(candidates, key=depth.__getitem__)]
            path.update({id: depth[id] for id in group.outputs})
            candidates = list(group.inputs)

        self.leaves = _highest_before(order, path, step=0)  # the last place that it depends on
        joins = self.joins = dict.fromkeys(depth, math.inf) | path  # the first that depends on it
        for group in reversed(order):
            own = joins[group.outputs[0]]
            for id in group.outputs[1:]:
                own = min(own, joins[id])
            for id in group.inputs:
                if own < joins[id]:
                    joins[id] = own


def _highest_before(order: list[Group], given: dict[int, int], step: int) -> dict[int, int]:
    """For each output that is not `given`, the highest number of its group's inputs plus `step`."""
    numbers = given.copy()
    for group in order:
        highest = 0
        for id in group.inputs:
            if numbers[id] > highest:
                highest = numbers[id]
        for id in group.outputs:
            numbers.setdefault(id, highest + step)
    return numbers
