"""When each piece of memory is in use, over one flat schedule of all regions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hloscope.analysis.aliasing import Aliasing, HloValue
from hloscope.ir import Computation, Instruction
from hloscope.ops.traits import ALIASES, CONTROL_FLOW


@dataclass(eq=False, slots=True)
class Buffer:
    """Values that must lie in one place, such as all states of one loop element."""

    values: list[HloValue]  # in the order of the schedule
    size: int
    start: int
    end: int  # the last moment of use, itself included


class Moment(NamedTuple):
    """One place in the flat schedule. A loop or a conditional has one before its regions'."""

    computation: str
    instruction: Instruction


class Liveness:
    """Takes the order of each computation as its schedule."""

    def __init__(self, aliasing: Aliasing) -> None:
        self.aliasing = aliasing
        self.schedule: list[Moment] = []
        self._starts: dict[HloValue, int] = {}
        self._ends: dict[HloValue, int] = {}
        self._links: dict[HloValue, HloValue] = {}
        self._walk()
        self._join_donations()
        by_leader: dict[HloValue, Buffer] = {}
        self.buffer_of: dict[HloValue, Buffer] = {}
        links = self._links
        for value, start in self._starts.items():
            leader, end = self._leader(value) if value in links else value, self._ends[value]
            if buffer := by_leader.get(leader):
                buffer.values.append(value)
                buffer.size, buffer.end = max(buffer.size, value.size), max(buffer.end, end)
            else:
                buffer = by_leader[leader] = Buffer([value], value.size, start, end)
            self.buffer_of[value] = buffer
        self.buffers = list(by_leader.values())

    def _walk(self) -> None:
        stack = [self._run(self.aliasing.module.entry)]
        while stack:
            if (callee := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(self._run(callee))

    def _run(self, computation: Computation) -> Iterator[Computation]:
        """Schedule one region, pausing wherever the regions of a callee come in between."""
        aliasing, schedule, starts, ends = self.aliasing, self.schedule, self._starts, self._ends
        for each in computation.records.values():
            schedule.append(Moment(computation.name, each))
            if each.opcode in ALIASES:
                continue
            results, now = aliasing.arrays(each.id), len(schedule) - 1
            for value in results:
                starts.setdefault(value, now)
            if each.opcode in CONTROL_FLOW:
                yield from (aliasing.module.computations[name] for name in each.callees)
                self._join_callees(each)
                # A loop's operands and results last as long as anything inside it.
                now = len(schedule) - 1
            for tie in aliasing.ties(each):
                operand = aliasing.at(each.operands[tie.operand], tie.operand_index)
                self._join(aliasing.at(each.id, tie.output), operand)
            for value in results + aliasing.arrays_of(each.operands):
                ends[value] = now
        ends.update(dict.fromkeys(aliasing.arrays(computation.root_id), len(schedule) - 1))

    def _join_callees(self, caller: Instruction) -> None:
        aliasing, is_loop = self.aliasing, caller.opcode == "while"
        for branch, name in enumerate(caller.callees):
            operand = caller.operands[0 if is_loop else branch + 1]
            pairs = [(operand, aliasing.parameter(name))]
            if not (is_loop and branch == 0):
                pairs.append((caller.id, aliasing.module.computations[name].root_id))
            for outer, inner in pairs:
                for index, value in aliasing.values(outer):
                    self._join(value, aliasing.at(inner, index))

    def _join_donations(self) -> None:
        aliasing, entry = self.aliasing, self.aliasing.module.entry
        for index, parameter in aliasing.donations().items():
            self._join(aliasing.at(entry.root_id, index), parameter)

    def _join(self, a: HloValue, b: HloValue) -> None:
        # Copy insertion leaves empty arrays and tokens alone, so nothing keeps them apart.
        if a.size:
            self._links[self._leader(a)] = self._leader(b)

    def _leader(self, value: HloValue) -> HloValue:
        links = self._links
        while (parent := links.get(value, value)) != value:
            links[value] = links.get(parent, parent)
            value = parent
        return value
