"""Merging kernels, the greatest saving of estimated time first.

A move is queued under a quick upper bound on its saving, and planned only when it reaches the
front. So most moves are planned once, and those between kernels that change first, never.
"""

import heapq
import math
from collections import deque
from collections.abc import Hashable
from itertools import count
from typing import NamedTuple

from hloscope.ir import Instruction
from hloscope.passes.editing import listed
from hloscope.passes.fusion.graph import MAX_BUFFERS, MAX_MEMBERS, Graph, Group
from hloscope.passes.fusion.verdicts import FusionVerdict, duration
from hloscope.passes.rewriter import Rewriter
from hloscope.planning.cost import Cost
from hloscope.planning.horizontal import is_small
from hloscope.planning.region import Unplannable

_SIBLINGS = 3  # of the other readers of an array, how many of the nearest are tried
_NEAR_ENOUGH = 0.8  # of the best bound in the queue: a move that saves as much need not wait
# A move between large kernels that has lost is not planned again until they have grown this much.
_LARGE, _REGROWN = 48, 1.25
_LEAST_SHARED = 256  # bytes

_NEVER_FUSED = {
    "dot": "is a call to the matrix library, which reads and writes whole arrays",
    "sort": "is a sort, which needs each row whole",
    "while": "is a loop, whose state lies in memory",
    "conditional": "is a conditional, whose operands and results lie in memory",
}
_NO_WORK = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


class Move(NamedTuple):
    """Make one kernel of two or, with no `second`, recompute `first` in each of its readers."""

    first: Group
    second: Group | None = None


class Outcome(NamedTuple):
    """The groups that a move replaces, and those it makes; or the rule and reason against it."""

    old: list[Group]
    new: list[Group]
    refusal: tuple[str, str] | None = None


class Fuser:
    def __init__(self, graph: Graph, rewriter: Rewriter) -> None:
        self.graph, self.rewriter = graph, rewriter
        self._hardware, self._options = graph.context.hardware, graph.context.options
        self._queue: list[tuple[float, int, Move]] = []
        self._queued: set[Move] = set()
        self._lost: dict[tuple[int, ...], int] = {}
        self._tickets = count()
        self._side_by_side = False
        self._unions: dict[Hashable, Group | tuple[str, str]] = {}

    def run(self) -> None:
        for group in self.graph.groups():
            self._propose(group)
        while self._queue:
            move = heapq.heappop(self._queue)[2]
            self._queued.remove(move)
            if not move.first.alive or (move.second and not move.second.alive):
                continue
            groups = [move.first, move.second] if move.second else [move.first]
            lines, size = tuple(each.line for each in groups), sum(len(g.members) for g in groups)
            if _LARGE < size < _REGROWN * self._lost.get(lines, 0) and not self._is_forced(move):
                continue
            outcome = self._try(move)
            saving = -math.inf if outcome.refusal else self._saving(move, outcome)
            if saving <= 0:
                self._lost[lines] = size
            if saving > 0 and self._queue and saving < _NEAR_ENOUGH * -self._queue[0][0]:
                self._push(move, saving)
            elif saving > 0 and self._apply(move, outcome):
                for group in outcome.new:
                    self._propose(group)
        self._join_small_kernels()
        self._explain_the_rest()

    def _join_small_kernels(self) -> None:
        """Last, kernels that are mostly launch share one, whether or not they share data."""
        graph, recent = self.graph, deque[Group](maxlen=_SIBLINGS)
        self._side_by_side = True
        for group in graph.groups():
            if not (group.alive and group.can_merge and self._is_small(group)):
                continue
            for other in reversed(recent):
                move = Move(*sorted((other, group), key=lambda each: each.position))
                if other.alive and not (outcome := self._try(move)).refusal:
                    small = self._is_small(outcome.new[0])
                    if small and self._saving(move, outcome) > 0 and self._apply(move, outcome):
                        group = outcome.new[0]
                        recent.remove(other)
                        break
            recent.append(group)

    # The queue

    def _push(self, move: Move, saving: float) -> None:
        if move not in self._queued:
            self._queued.add(move)
            heapq.heappush(self._queue, (-saving, next(self._tickets), move))

    def _propose(self, group: Group) -> None:
        if not group.can_merge:
            return
        graph = self.graph
        for producer in graph.producers(group):
            self._propose_edge(producer, group)
        for consumer in graph.consumers(group):
            self._propose_edge(group, consumer)
        for id in group.inputs:
            readers = graph.readers[id]
            if 1 < len(readers) <= MAX_BUFFERS and self._bytes([id]) >= _LEAST_SHARED:
                others = [each for each in readers if each.can_merge and each is not group]
                others.sort(key=lambda each: abs(each.position[0] - group.position[0]))
                for other in others[:_SIBLINGS]:
                    self._propose_pair(*sorted((group, other), key=lambda each: each.position))

    def _propose_edge(self, producer: Group, consumer: Group) -> None:
        if not (producer.can_merge and consumer.can_merge):
            return
        self._propose_pair(producer, consumer)
        readers = len(self.graph.readers[producer.outputs[0]])
        if len(producer.outputs) == 1 and self.graph.is_read(producer.outputs[0], (consumer,)):
            self._push(Move(producer), self._at_most((readers + 1) * self._bytes(producer.outputs)))

    def _propose_pair(self, first: Group, second: Group) -> None:
        passed = [id for id in first.outputs if id in second.inputs]
        shared = [id for id in first.inputs if id in second.inputs]
        saving = self._at_most(2 * self._bytes(passed) + self._bytes(shared))
        move = Move(first, second)
        self._push(move, math.inf if self._is_forced(move) else saving)

    def _bytes(self, ids: list[int] | tuple[int, ...]) -> int:
        return sum([self.graph.nbytes[id] for id in ids])

    def _at_most(self, bytes_saved: int) -> float:
        return self._hardware.launch_seconds + 1.05 * bytes_saved / self._hardware.bandwidth

    # Weighing a move

    def _try(self, move: Move) -> Outcome:
        graph, (first, second) = self.graph, move
        if second:
            both = first, second
            outputs = [id for each in both for id in each.outputs if graph.is_read(id, both)]
            merged = self._union(first, second, tuple(outputs) or second.outputs)
            return (
                Outcome([*both], [merged]) if isinstance(merged, Group) else Outcome([], [], merged)
            )
        old, new = [], []
        for consumer in [each for each in graph.consumers(first) if each.can_merge]:
            merged = self._union(first, consumer, consumer.outputs)
            if isinstance(merged, Group):
                old.append(consumer)
                new.append(merged)
        if graph.is_read(first.outputs[0], tuple(old)):
            # The producer stays, so each consumer must gain by itself.
            gains = [
                (a, b) for a, b in zip(old, new, strict=True) if self._cost([b]) < self._cost([a])
            ]
            return Outcome([a for a, _ in gains], [b for _, b in gains])
        return Outcome([first, *old], new)

    def _union(
        self, first: Group, second: Group, outputs: tuple[int, ...]
    ) -> Group | tuple[str, str]:
        # Any small kernels can run side by side. That waits, lest it get in the way of better.
        side_by_side = self._side_by_side and self._is_small(first) and self._is_small(second)
        key = first, second, outputs, side_by_side
        if key not in self._unions:
            members = second.members | first.members
            inputs = {id: None for id in second.inputs | first.inputs if id not in members}
            line = max(second, first, key=lambda each: len(each.members)).line
            merged = Group(members, outputs, second.position, line, inputs=inputs)
            self._unions[key] = self._objection(merged, side_by_side) or merged
        return self._unions[key]

    def _is_small(self, group: Group) -> bool:
        return is_small(self.graph.plan(group), self._hardware)

    def _objection(self, merged: Group, side_by_side: bool) -> tuple[str, str] | None:
        if len(merged.members) > MAX_MEMBERS:
            return "budget", f"one kernel would hold more than {MAX_MEMBERS} instructions"
        if len(merged.inputs) + len(merged.outputs) > MAX_BUFFERS:
            return "budget", f"one kernel would have more than {MAX_BUFFERS} operands and results"
        for id in sorted(self.graph.stays_in_place.intersection(merged.members)):
            update = self.graph.computation[id]
            if update.shape.is_array and merged.outputs != (id,):
                return (
                    "in_place",
                    f"{update} can overwrite its operand only as a kernel's one result",
                )
        if self._options.forbidden_fusions:
            names = {self.graph.computation[id].name for id in merged.members}
            for pair in sorted(self._options.forbidden_fusions):
                if names.issuperset(pair):
                    return "forbidden", f"you have forbidden fusing {pair[0]} with {pair[1]}"
        try:
            self.graph.plan(merged, side_by_side)
        except Unplannable as why:
            return "no_emitter", f"no kernel can do both: {why}"
        return None

    def _cost(self, groups: list[Group]) -> float:
        return sum(self.graph.plan(group).cost.seconds for group in groups)

    def _saving(self, move: Move, outcome: Outcome) -> float:
        if self._is_forced(move):
            return math.inf
        return self._cost(outcome.old) - self._cost(outcome.new)

    def _is_forced(self, move: Move) -> bool:
        if not (self._options.forced_fusions and move.second):
            return False
        first, second = (
            {self.graph.computation[id].name for id in group.members}
            for group in (move.first, move.second)
        )
        return any(
            a in first and b in second and not (a in second or b in first)
            for pair in self._options.forced_fusions
            for a, b in (pair, pair[::-1])
        )

    # Making a move

    def _apply(self, move: Move, outcome: Outcome) -> bool:
        """False, with nothing changed, where another kernel must run between the two."""
        graph, (first, second) = self.graph, move
        if second:
            early, late = sorted((first, second), key=lambda group: group.position)
            displaced = graph.between(early, late)
            if not isinstance(displaced, list):
                return False
            outcome.new[0].position = late.position
            graph.move_behind(displaced, late.position)
        else:
            for old, new in zip(outcome.old[-len(outcome.new) :], outcome.new, strict=True):
                new.position = old.position
        self._record(move, outcome)
        producers = [each for group in outcome.old for each in graph.producers(group)]
        for group in outcome.old:
            graph.remove(group)
        for group in outcome.new:
            graph.add(group)
        # What a merged kernel now computes for itself may have no reader left.
        while producers:
            group = producers.pop()
            if group.alive and group.can_merge and not any(map(graph.is_read, group.outputs)):
                producers += graph.producers(group)
                graph.remove(group)
        return True

    def _meeting(self, first: Group, second: Group) -> tuple[Instruction, Instruction]:
        """An edge from one group to the other or, where there is none, their last results."""
        computation = self.graph.computation
        for id in first.outputs:
            if id in second.inputs:
                members = map(computation.__getitem__, second.members)
                return computation[id], next(each for each in members if id in each.operands)
        return self.graph.name(first), self.graph.name(second)

    def _record(self, move: Move, outcome: Outcome) -> None:
        graph, (first, second) = self.graph, move
        producer, consumer = self._meeting(first, second or outcome.old[-1])
        if second is None:
            rule, readers = "duplicate_producer", listed(map(graph.name, outcome.new))
            what = f"{producer} is computed anew in the kernels of {readers}"
        elif producer.id not in second.inputs and first.inputs.keys().isdisjoint(second.inputs):
            rule, what = "fuse_horizontally", f"{producer} and {consumer} share a launch"
        elif producer.id not in second.inputs:
            rule, what = "fuse_siblings", f"{producer} and {consumer} share their reads"
        elif producer.id in outcome.new[0].outputs:
            rule, what = "fuse_and_export", f"{producer} joins {consumer}, and is still written out"
        else:
            rule, what = "fuse_producer", f"{producer} joins {consumer}, and never reaches memory"
        before, after = self._cost(outcome.old), self._cost(outcome.new)
        forced = ", as you asked" * self._is_forced(move)
        why = f"{what}{forced}: {duration(after)} instead of {duration(before)}"
        verdict = FusionVerdict(producer.name, consumer.name, True, rule, why, before, after)
        self.rewriter.record(rule, why, producer, consumer, details=verdict)

    # The edges that are left

    def _explain_the_rest(self) -> None:
        graph = self.graph
        for consumer in graph.groups():
            for producer in graph.producers(consumer):
                ends = [
                    graph.name(each).opcode for each in (producer, consumer) if not each.is_kernel
                ]
                if len(ends) < 2 and not any(opcode in _NO_WORK for opcode in ends):
                    verdict = self.refusal(producer, consumer)
                    pair = self._meeting(producer, consumer)
                    self.rewriter.decline(verdict.rule, verdict.reason, *pair, details=verdict)

    def refusal(self, first: Group, second: Group) -> FusionVerdict:
        """Why two groups, the first of which stands earlier, are not one."""
        producer, consumer = self._meeting(first, second)

        def because(rule: str, reason: str, *times: float) -> FusionVerdict:
            why = f"{producer} and {consumer} stay apart: {reason}"
            return FusionVerdict(producer.name, consumer.name, False, rule, why, *times)

        for group in first, second:
            op = self.graph.name(group)
            if not group.is_kernel:
                return because("not_fusible", f"{op} {_NEVER_FUSED.get(op.opcode, 'is opaque')}")
            if group.is_sealed:
                return because("control_edge", f"{op} is ordered by a control edge")
        outcome = self._try(Move(first, second))
        if outcome.refusal:
            return because(*outcome.refusal)
        path = self.graph.between(first, second)
        if isinstance(path, Group):
            return because("cycle", f"{self.graph.name(path)} must run between them")
        if path is None:
            return because("too_far", "too many kernels lie between them")
        before, after = self._cost(outcome.old), self._cost(outcome.new)
        times = f"one kernel would take {duration(after)}, and the two take {duration(before)}"
        if after < before:
            return because(
                "not_tried",
                f"{times}, but the search, to stay quick, left this pair out",
                before,
                after,
            )
        costs = [self.graph.plan(group).cost for group in (first, second, *outcome.new)]
        return because("slower", f"{times}. {_cause(*costs)}", before, after)


def _cause(first: Cost, second: Cost, merged: Cost) -> str:
    """What grows most in the merged kernel."""
    work = merged.operations / max(1, first.operations + second.operations)
    traffic = merged.bytes_read / max(1, first.bytes_read + second.bytes_read)
    if max(work, traffic) < 1.1:
        return "It would keep less of the device busy."
    if work > traffic:
        return f"It would do {work:,.1f} times the arithmetic, computing the same values again."
    return f"It would read {traffic:,.1f} times the bytes, in an order that wastes most of them."
