"""What a merge of kernels would make, and how much time it would save."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from hloscope.ir import Instruction
from hloscope.ops.traits import IN_PLACE
from hloscope.passes.fusion.estimates import added_by_recomputing, saved_by_joining
from hloscope.passes.fusion.graph import MAX_BUFFERS, MAX_MEMBERS, FusionGraph
from hloscope.passes.fusion.group import Group
from hloscope.passes.fusion.history import Merge, Pair
from hloscope.planning.loop import is_small
from hloscope.planning.plans import Plan, UpdatePlan
from hloscope.planning.subgraph import Unplannable

Refusal = tuple[str, str]
"""A rule, and the reason."""


@dataclass(slots=True)
class Outcome:
    """The groups that a merge replaces, and those that it makes; or what stands against it."""

    old: list[Group]
    new: list[Group]
    refusal: Refusal | None = None


@dataclass(slots=True)
class _Added:
    """What it adds to a kernel's time to recompute a producer: an estimate, until it is planned."""

    seconds: float
    is_planned: bool = False
    group: Group | None = None


class CostModel:
    """Weighs merges. It changes nothing in the graph."""

    def __init__(self, graph: FusionGraph, horizontal: bool = False) -> None:
        self.graph = graph
        self.horizontal = horizontal  # whether small kernels of different sizes may share a launch
        self._hardware = graph.context.hardware
        self._recomputing = defaultdict[Group, dict[Group, _Added]](dict)  # by consumer, producer

    def outcome(self, merge: Merge, any_sizes: bool = False) -> Outcome:
        """With `any_sizes`, even large kernels of different sizes may share a launch."""
        graph, first, second = self.graph, merge.first, merge.second
        if second:
            both = {first, second}
            outputs = [id for id in first.outputs + second.outputs if graph.is_read(id, both)]
            family = (first if len(first.members) > len(second.members) else second).family
            merged = self._union(first, second, tuple(outputs) or second.outputs, family, any_sizes)
            if isinstance(merged, Group):
                return Outcome([first, second], [merged])
            return Outcome([], [], merged)
        return self._recomputed(first)

    def _recomputed(self, producer: Group) -> Outcome:
        """It goes into all its consumers or, if that is not worth it, into those that gain."""
        graph, (id,) = self.graph, producer.outputs
        consumers = [each for each in graph.readers[id] if each.can_merge]
        spare = -inf if self._is_still_read(id, consumers) else graph.cost(producer).seconds
        tried = []
        for consumer in consumers:
            if spare > 0 or self._added(producer, consumer).seconds < 0:
                tried.append((consumer, added := self._added(producer, consumer, planned=True)))
                if added.seconds > 0:
                    spare -= added.seconds
        old, new = [producer] if spare > 0 else [], []
        for consumer, added in tried:
            if added.group and (spare > 0 or added.seconds < 0):
                old.append(consumer)
                new.append(added.group)
        return Outcome(old, new)

    def _is_still_read(self, id: int, consumers: list[Group]) -> bool:
        """Once all `consumers` compute it for themselves."""
        graph = self.graph
        return id == graph.computation.root_id or len(graph.readers[id]) > len(consumers)

    def _added(self, producer: Group, consumer: Group, planned: bool = False) -> _Added:
        graph, known = self.graph, self._recomputing[consumer]
        added = known.get(producer)
        if planned and not (added and added.is_planned):
            merged = self._union(producer, consumer, consumer.outputs, consumer.family)
            added = known[producer] = (
                _Added(graph.cost(merged).seconds - graph.cost(consumer).seconds, True, merged)
                if isinstance(merged, Group)
                else _Added(inf, True)
            )
        elif added is None:
            added = known[producer] = _Added(added_by_recomputing(graph, producer, consumer))
        return added

    def estimated_saving(self, merge: Merge) -> float:
        """It makes no plan, and errs on the high side."""
        graph, first, second = self.graph, merge.first, merge.second
        if second:
            return saved_by_joining(graph, first, second)
        (id,), known = first.outputs, self._recomputing
        consumers = [each for each in graph.readers[id] if each.can_merge]
        added = [(known[x].get(first) or self._added(first, x)).seconds for x in consumers]
        gains = -sum([each for each in added if each < 0])
        if self._is_still_read(id, consumers):
            return gains
        return max(gains, graph.cost(first).seconds - sum(added))

    def forget(self, group: Group) -> None:
        self._recomputing.pop(group, None)

    def _union(
        self,
        first: Group,
        second: Group,
        outputs: tuple[int, ...],
        family: int,
        any_sizes: bool = False,
    ) -> Group | Refusal:
        # Any small kernels can fuse horizontally. That comes last, as it could block better merges.
        horizontal = any_sizes or (self.horizontal and all(map(self.is_small, (first, second))))
        merged = self.graph.plans.union(first, second, outputs, family)
        return self._refusal(merged, horizontal) or merged

    def is_small(self, group: Group) -> bool:
        return is_small(self.graph.plan(group), self._hardware)

    def _refusal(self, merged: Group, horizontal: bool) -> Refusal | None:
        """The rule and the reason by which `merged` cannot be a kernel."""
        if len(merged.members) > MAX_MEMBERS:
            return "budget", f"one kernel would hold more than {MAX_MEMBERS} instructions"
        if len(merged.inputs) + len(merged.outputs) > MAX_BUFFERS:
            return "budget", f"one kernel would have more than {MAX_BUFFERS} operands and results"
        if self.graph.forbidden and (pair := self.forbidden_pair(merged.members)):
            return "forbidden", f"you have forbidden fusing {pair[0]} with {pair[1]}"
        try:
            plan = self.graph.plan(merged, horizontal).plan
        except Unplannable as why:
            return "no_emitter", f"no kernel can do both: {why}"
        if merged.members.keys().isdisjoint(self.graph.updates):
            return None
        in_place = [merged.outputs[each.number] for each in plan.in_place]
        for id in sorted(self.graph.stays_in_place.intersection(merged.members)):
            update = self.graph.computation[id]
            if update.shape.is_array and merged.outputs != (id,) and id not in in_place:
                return "in_place", f"{update} could no longer overwrite its operand"
        if stale := self._needing_a_copy(merged, plan):
            return "in_place", f"{stale} would read memory that it overwrites, which takes a copy"
        return None

    def _needing_a_copy(self, group: Group, plan: Plan) -> Instruction | None:
        """An update in place whose kernel also reads its operand's memory at other positions.

        The whole operand would be copied first, in a loop on every iteration.
        """
        computation, memory_of = self.graph.computation, self.graph.memory_of
        for id in group.outputs:
            update = computation[id]
            if not (update.opcode in IN_PLACE and id in memory_of):
                continue
            views = [each for each in group.inputs if memory_of.get(each) == memory_of[id]]
            reads_elsewhere = isinstance(plan, UpdatePlan) and not plan.reads_only_overwritten
            if update.operands[0] in views and (views[1:] or reads_elsewhere):
                return update
        return None

    def seconds(self, groups: list[Group]) -> float:
        seconds = 0.0
        for group in groups:
            seconds += self.graph.cost(group).seconds
        return seconds

    def saving(self, outcome: Outcome) -> float:
        return self.seconds(outcome.old) - self.seconds(outcome.new)

    def forbidden_pair(self, members: Mapping[int, int]) -> Pair | None:
        for pair, ids in self.graph.forbidden.items():
            if members.keys() >= ids:
                return pair
        return None
