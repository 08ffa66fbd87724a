"""Buffer assignment: an allocation and an offset for every array."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple

from hloscope.analysis.aliasing import Aliasing
from hloscope.analysis.liveness import Buffer, Liveness, Moment
from hloscope.errors import CompilerBug
from hloscope.ir import DType, Instruction, Module, Shape, ShapeIndex, array_shape
from hloscope.passes.buffers.arena import pack
from hloscope.passes.context import Context
from hloscope.passes.rewriter import Rewriter

Kind = Literal["parameter", "constant", "result", "temp"]


class Allocation(NamedTuple):
    kind: Kind
    size: int
    parameter: int | None = None  # its number among the flattened inputs
    constant: Instruction | None = None
    donated: bool = False  # a parameter that a result overwrites
    is_per_device: bool = False  # whether each virtual device of a run has its own


class BufferSlice(NamedTuple):
    allocation: int  # a position in `BufferAssignment.allocations`
    offset: int
    size: int


class LiveRange(NamedTuple):
    """When a slice holds one buffer. Moments count along `BufferAssignment.schedule`."""

    kind: Kind
    start: int
    end: int  # included
    slice: BufferSlice
    instructions: tuple[int, ...]  # ids of all that define a value in it, the first one first
    shape_index: ShapeIndex = ()  # which of the first one's arrays it is


def live_bytes(ranges: list[LiveRange], moments: int) -> list[int]:
    """For each moment of the schedule."""
    changes = [0] * (moments + 1)
    for each in ranges:
        changes[each.start] += each.slice.size
        changes[each.end + 1] -= each.slice.size
    return list(accumulate(changes[:-1]))


class Occupancy(NamedTuple):
    """What is in memory at each moment of the schedule, for either compiler."""

    schedule: list[str]  # the names of instructions
    allocations: list[Allocation]
    ranges: list[LiveRange]
    shapes: dict[LiveRange, Shape]  # where the first instruction's shape does not tell it
    has_places: bool = True  # False if nothing tells how temporaries share memory
    is_from_report: bool = False  # whether XLA's own report gave the ranges
    host_bytes: int = 0  # allocated in the host's memory, of which the rest tells nothing
    workspaces: frozenset[LiveRange] = frozenset()  # of hloscope's kernels

    def with_workspaces(self, sizes: Mapping[int, tuple[int, int]]) -> "Occupancy":
        """By moment, a kernel's id and its bytes. All kernels use one allocation."""
        number, shapes = len(self.allocations), {}
        for moment, (id, size) in sizes.items():
            live = LiveRange("temp", moment, moment, BufferSlice(number, 0, size), (id,))
            shapes[live] = array_shape(DType.U8, [size])
        largest = [Allocation("temp", max(size for _, size in sizes.values()))] if sizes else []
        return self._replace(
            allocations=[*self.allocations, *largest],
            ranges=[*self.ranges, *shapes],
            shapes=self.shapes | shapes,
            workspaces=frozenset(shapes),
        )

    @property
    def allocated_bytes(self) -> int | None:
        """Arguments + results - aliased + temporaries, as in JAX's `memory_analysis()`."""
        sizes = (each.size for each in self.allocations if each.kind != "constant")
        return sum(sizes) if self.has_places else None


class Peak(NamedTuple):
    moment: int
    bytes: int
    live: tuple[LiveRange, ...]  # largest first


@dataclass(frozen=True)
class BufferAssignment:
    allocations: list[Allocation]
    results: list[BufferSlice]
    _liveness: Liveness
    _slices: dict[Buffer, BufferSlice]

    def slice(self, instruction_id: int, shape_index: ShapeIndex = ()) -> BufferSlice:
        """Where an array lies, for any instruction outside fusions and reducers."""
        return self._slices[self.buffer(instruction_id, shape_index)]

    def slices(self, ids: Iterable[int]) -> list[BufferSlice]:
        """Of all arrays of each instruction in turn."""
        slices, buffer_of = self._slices, self._liveness.buffer_of
        return [slices[buffer_of[value]] for value in self._liveness.aliasing.arrays_of(ids)]

    def buffer(self, instruction_id: int, shape_index: ShapeIndex = ()) -> Buffer:
        return self._liveness.buffer_of[self._liveness.aliasing.at(instruction_id, shape_index)]

    def with_per_device(self, varying: Set[Buffer]) -> "BufferAssignment":
        """For virtual devices that share all other buffers. Each kind has its own temporaries."""
        *allocations, _ = self.allocations
        slices = {x: at for x, at in self._slices.items() if at.allocation < len(allocations)}
        for number in {at.allocation for x, at in slices.items() if x in varying}:
            allocations[number] = allocations[number]._replace(is_per_device=True)
        temps = [buffer for buffer in self._slices if buffer not in slices]
        for is_own in (False, True):
            arena = [buffer for buffer in temps if (buffer in varying) == is_own]
            allocations.append(
                _arena(arena, len(allocations), slices)._replace(is_per_device=is_own)
            )
        return BufferAssignment(allocations, self.results, self._liveness, slices)

    @property
    def schedule(self) -> list[Moment]:
        return self._liveness.schedule

    @property
    def total_bytes(self) -> int:
        """What a run allocates: above the peak by the arena's gaps and by results not yet made."""
        return sum(allocation.size for allocation in self.allocations)

    @cached_property
    def live_ranges(self) -> list[LiveRange]:
        """Parameters and constants are there throughout, and results to the end."""
        ranges, last = [], len(self.schedule) - 1
        kinds = [each.kind for each in self.allocations]
        for buffer in self._liveness.buffers:
            place = self._slices[buffer]
            kind = kinds[place.allocation]
            start = buffer.start if kind in ("temp", "result") else 0
            first, values = buffer.values[0], buffer.values
            ids: tuple[int, ...] = (first.instruction,)
            if len(values) > 1:
                ids = tuple({each.instruction: None for each in values})
            end = buffer.end if kind == "temp" else last
            ranges.append(LiveRange(kind, start, end, place, ids, first.shape_index))
        return ranges

    @cached_property
    def peak(self) -> Peak:
        sizes = live_bytes(self.live_ranges, len(self.schedule))
        moment = sizes.index(max(sizes))
        live = [each for each in self.live_ranges if each.start <= moment <= each.end]
        live.sort(key=lambda each: -each.slice.size)
        return Peak(moment, sizes[moment], tuple(live))


def run(rewriter: Rewriter, context: Context) -> None:
    assignment = assign_buffers(rewriter.module)
    peak = assignment.peak
    at = assignment.schedule[peak.moment].instruction
    why = (
        f"{len(assignment.live_ranges):,} buffers take {assignment.total_bytes:,} bytes; "
        f"the most that are live at once, {peak.bytes:,}, are so at {at}"
    )
    rewriter.record("assign_buffers", why, at, details=assignment)


def assign_buffers(module: Module) -> BufferAssignment:
    """For a scheduled module that has been through copy insertion."""
    aliasing = Aliasing(module)
    liveness = Liveness(aliasing)
    allocations: list[Allocation] = []
    slices: dict[Buffer, BufferSlice] = {}

    def allocate(buffer: Buffer, allocation: Allocation) -> BufferSlice:
        if buffer in slices and buffer.size:
            culprit = liveness.schedule[buffer.start].instruction
            raise CompilerBug(f"a {allocation.kind} shares the memory of {culprit}")
        allocations.append(allocation)
        place = BufferSlice(len(allocations) - 1, 0, buffer.size)
        slices.setdefault(buffer, place)
        return place

    donations = aliasing.donations()
    donated = set(donations.values())
    inputs = [value for each in module.entry.parameters for _, value in aliasing.values(each.id)]
    for number, value in enumerate(inputs):
        given = Allocation("parameter", value.size, number, donated=value in donated)
        allocate(liveness.buffer_of[value], given)
    for _, each in liveness.schedule:
        if each.opcode == "constant":
            buffer = liveness.buffer_of[aliasing.at(each.id)]
            allocate(buffer, Allocation("constant", buffer.size, constant=each))
    results = [
        slices[liveness.buffer_of[donations[index]]]
        if index in donations
        else allocate(liveness.buffer_of[value], Allocation("result", value.size))
        for index, value in aliasing.values(module.entry.root_id)
    ]

    temps = [buffer for buffer in liveness.buffers if buffer not in slices]
    allocations.append(_arena(temps, len(allocations), slices))
    return BufferAssignment(allocations, results, liveness, slices)


def _arena(temps: list[Buffer], number: int, slices: dict[Buffer, BufferSlice]) -> Allocation:
    """Packs `temps` into the allocation `number`, and adds their places to `slices`."""
    offsets, size = pack(temps)
    for buffer, offset in zip(temps, offsets, strict=True):
        slices[buffer] = BufferSlice(number, offset, buffer.size)
    return Allocation("temp", size)
