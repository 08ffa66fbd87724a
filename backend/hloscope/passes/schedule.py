"""Scheduling: of a few orders of each region, the one that keeps the fewest bytes live."""

import heapq
from collections.abc import Sequence

from hloscope.analysis.aliasing import Aliasing, HloValue
from hloscope.analysis.control_flow import Effects
from hloscope.ir import Computation
from hloscope.ir.traversal import post_order
from hloscope.ops.traits import NO_WORK
from hloscope.passes.context import Context
from hloscope.passes.rewriter import Rewriter


def run(rewriter: Rewriter, context: Context) -> None:
    module = rewriter.module
    aliasing, effects = Aliasing(module), Effects(module)
    for region in aliasing.regions:
        computation = region.computation
        needs, given = _Needs(effects, aliasing, computation), computation.instructions
        orders = {
            "the order as it stood": list(range(len(given))),
            "a depth-first order": needs.depth_first(),
            "a greedy order": needs.greedy(),
        }
        peaks = {name: needs.peak(order) for name, order in orders.items()}
        best, *others = sorted(peaks, key=peaks.__getitem__)
        if orders[best] != orders["the order as it stood"]:
            rewriter.reorder(computation, [given[place] for place in orders[best]])
        rivals = " and ".join(f"{peaks[name]:,} with {name}" for name in others)
        why = (
            f"{computation.name} takes {best}: {peaks[best]:,} bytes at its peak, against {rivals}"
        )
        rewriter.record("order", why, computation.root)
    rewriter.set_header("is_scheduled", True)
    rewriter.record("is_scheduled", "the order of the text is now the order of execution")


class _Needs:
    """By place: what each instruction waits for, the temporaries it reads and those it writes.

    Temporaries are numbered in the order of their writers.
    """

    def __init__(self, effects: Effects, aliasing: Aliasing, computation: Computation) -> None:
        places = {id: place for place, id in enumerate(computation.records)}
        self.root = places[computation.root_id]
        self.before = [[places[x] for x in each.operands] for each in computation.records.values()]
        for id in computation.ordered_ids:
            self.before[places[id]] = [places[x] for x in computation.dependencies(id)]
        self.reads: list[Sequence[int]] = [()] * len(places)
        self.writes: list[Sequence[int]] = [()] * len(places)
        self.written = [0] * len(places)  # bytes
        self.readers: list[list[int]] = []
        numbers: dict[HloValue, int] = {}
        last_effect: list[int] = []
        for place, each in enumerate(computation.records.values()):
            if each.opcode in NO_WORK:
                continue
            if effects.of(each):  # side effects keep their order
                self.before[place] += last_effect
                last_effect = [place]
            read = aliasing.arrays_of(each.operands)
            self.reads[place] = [*{numbers[value]: None for value in read if value in numbers}]
            for number in self.reads[place]:
                self.readers[number].append(place)
            first = len(numbers)
            for value in aliasing.arrays(each.id):
                if value.instruction == each.id:
                    numbers[value] = len(numbers)
                    self.readers.append([])
                    self.written[place] += value.size
            self.writes[place] = range(first, len(numbers))
        kept = set(aliasing.arrays(computation.root_id))
        self.freed = [0 if value in kept else value.size for value in numbers]  # at its last use

    def peak(self, order: list[int]) -> int:
        unread, freed, reads = list(map(len, self.readers)), self.freed, self.reads
        live = peak = 0
        for place in order:
            if written := self.written[place]:
                live += written
                if live > peak:
                    peak = live
                for number in self.writes[place]:
                    if not unread[number]:
                        live -= freed[number]
            for number in reads[place]:
                unread[number] -= 1
                if not unread[number]:
                    live -= freed[number]
        return peak

    def depth_first(self) -> list[int]:
        """Deepest operands first, so that the results of shallow ones do not wait for them."""
        depth: list[int] = []
        deepest_first = []
        for before in self.before:
            if len(before) > 1:
                before = sorted(before, key=depth.__getitem__, reverse=True)
            deepest_first.append(before)
            depth.append(depth[before[0]] + 1 if before else 1)
        return post_order([self.root, *range(len(depth))], deepest_first.__getitem__)

    def greedy(self) -> list[int]:
        """Keeps the given order, but runs early whatever frees as much as it allocates."""
        count, freed = len(self.before), self.freed
        waiting = list(map(len, self.before))
        after: list[list[int]] = [[] for _ in range(count)]
        for place, before in enumerate(self.before):
            for other in before:
                after[other].append(place)
        # Once one reader is left, the sum of the places of those that are left is its place.
        unread, left = list(map(len, self.readers)), list(map(sum, self.readers))
        growth = self.written.copy()
        for number, readers in enumerate(self.readers):
            if len(readers) == 1:
                growth[readers[0]] -= freed[number]

        def rank(place: int) -> int:
            return place + count if growth[place] > 0 else place

        ready = sorted(rank(place) for place in range(count) if not waiting[place])
        order: dict[int, None] = {}
        while ready:
            if (place := heapq.heappop(ready) % count) in order:
                continue
            order[place] = None
            for number in self.reads[place]:
                unread[number] -= 1
                left[number] -= place
                if unread[number] == 1:
                    growth[last := left[number]] -= freed[number]
                    if not waiting[last]:
                        heapq.heappush(ready, rank(last))
            for other in after[place]:
                waiting[other] -= 1
                if not waiting[other]:
                    heapq.heappush(ready, rank(other))
        return list(order)
