"""Making a merge, and those of small kernels."""

from collections import defaultdict, deque
from collections.abc import Container, Hashable

from hloscope.passes.fusion.cost_model import CostModel, Outcome
from hloscope.passes.fusion.graph import FusionGraph
from hloscope.passes.fusion.group import Group
from hloscope.passes.fusion.history import Merge, Merged, Pair
from hloscope.planning.loop import is_short
from hloscope.planning.planner import heuristics_for
from hloscope.planning.plans import ReducePlan

_NEAR = 32  # kernels between two reductions that share a launch: their arrays live that much longer
_RECENT = 3  # how many earlier small kernels each one tries to share a launch with


def apply(
    graph: FusionGraph, merge: Merge, outcome: Outcome, forced: Pair | None = None
) -> list[Group] | Group | None:
    """Gives the groups that are gone or, with nothing changed, what `between` has against it."""
    first, second, old, new = merge.first, merge.second, outcome.old, outcome.new
    if second:
        if not isinstance(displaced := graph.between(first, second), list):
            return displaced
        position = graph.position[new[0].family] = graph.position[second.family]
        if displaced:
            graph.move_behind(displaced, position)
    else:
        graph.recomputed.update(first.outputs)
    gone = graph.unread_after(old, new) + old
    graph.history.append(Merged(merge, gone, new, forced))
    for group in gone:
        graph.remove(group)
    for group in new:
        graph.add(group)
    return gone


def join_small_kernels(graph: FusionGraph, settled: Container[Group]) -> None:
    """Horizontal fusion: kernels whose time is mostly launch overhead share one launch.

    Two that are `settled` have been through this before.
    """
    costs, hardware = CostModel(graph, horizontal=True), graph.context.hardware
    recent = defaultdict[Hashable, deque[Group]](lambda: deque(maxlen=_RECENT))
    last: dict[Hashable, int] = {}
    most = heuristics_for(hardware).max_joined_buffers

    def kind_of(group: Group) -> Hashable:
        """Loops go with any loops, and reductions with those of the same extents."""
        planned = graph.plan(group)
        if isinstance(plan := planned.plan, ReducePlan) and is_short(planned, hardware):
            return plan.emitter, plan.kept, plan.reduced
        return "loop" if costs.is_small(group) else None

    for number, group in enumerate(each for each in graph.groups() if each.can_merge):
        if group not in graph or (kind := kind_of(group)) is None:
            continue
        if kind != "loop" and number - last.get(kind, number) > _NEAR:
            recent[kind].clear()
        last[kind] = number
        for other in reversed(recent[kind]):
            if other not in graph or (group in settled and other in settled):
                continue
            if _buffers(other) + _buffers(group) > most:
                continue
            first, second = graph.in_order(other, group)
            if graph.surely_between(first, second):
                continue
            outcome = costs.outcome(merge := Merge(first, second))
            pays = costs.saving(outcome) > 0 and kind_of(outcome.new[0]) == kind
            if pays and isinstance(apply(graph, merge, outcome), list):
                group = outcome.new[0]
                recent[kind].remove(other)
                break
        recent[kind].append(group)


def _buffers(group: Group) -> int:
    return len(group.inputs) + len(group.outputs)
