"""Thunks that involve other virtual devices, and the walk that keeps diverging devices in lockstep.

All virtual devices lie in one memory. So an exchange is a few small modules, compiled like any
other, whose kernels read the operands of a whole group where they lie.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hloscope.ir import Computation, DType, Instruction, Module, Shape, Signature
from hloscope.ir.spmd import VirtualDevices
from hloscope.ops import OPS
from hloscope.ops.builder import build_module
from hloscope.ops.communication import DeviceId, PointToPoint
from hloscope.ops.exchanges import RANK, BoundExchange, peers
from hloscope.passes.buffers import BufferAssignment, BufferSlice
from hloscope.reference.rendezvous import Arrival, Rendezvous, Steps
from hloscope.runtime.allocator import ALIGNMENT, DeviceBuffer
from hloscope.runtime.device import Device
from hloscope.runtime.shaped_buffer import download, on_device, upload
from hloscope.runtime.thunks import Run, Thunk

_LAUNCH_SECONDS = 2e-6
_BANDWIDTH = 2e10  # bytes a second; only to judge how long a run cannot be interrupted


class Routine(Protocol):
    """A compiled module with one result."""

    def call(self, parameters: Sequence[int], result: int) -> None: ...


class _Array(NamedTuple):
    shape: Shape
    slice: BufferSlice


class _Call(NamedTuple):
    routine: Routine
    rank: int | None  # the first parameter, if it has one
    sources: list[tuple[int, BufferSlice]]  # each with its device
    target: tuple[int, BufferSlice]


class Communicator:
    """Makes the thunks of one executable, and holds the routines that they share."""

    def __init__(
        self,
        device: Device,
        devices: VirtualDevices,
        module: Module,
        buffers: BufferAssignment,
        exchanges: Mapping[int, BoundExchange],
        compile: Callable[[Module], Routine],
    ) -> None:
        self.devices, self.buffers = devices, buffers
        self._device, self._module, self._exchanges = device, module, exchanges
        self._compile = compile
        self._routines: dict[str, Routine] = {}
        self._numbers: DeviceBuffer | None = None

    def thunk(self, home: Computation, op: Instruction) -> Thunk | None:
        row = OPS[op.opcode]
        if op.id in self._exchanges:
            operands, results = self._arrays(home.operands(op)), self._arrays([op])
            return ExchangeThunk(self, self._exchanges[op.id], operands, results)
        if issubclass(row, DeviceId):
            return DeviceIdThunk(self, row, self._arrays([op])[0])
        if issubclass(row, PointToPoint):
            first, linked = (
                self._arrays(home.operands(op)[:1]),
                peers(self._module, op, self.devices),
            )
            return PointToPointThunk(op, linked, first, self._arrays([op]))
        return None

    def _arrays(self, instructions: Sequence[Instruction]) -> list[_Array]:
        return [
            _Array(on_device(leaf), self.buffers.slice(each.id, index))
            for each in instructions
            for index, leaf in each.shape.leaves()
        ]

    def routine(self, module: Module, result: Shape) -> Routine:
        """`module`, with its parameters' layouts as written and its result laid out as `result`."""
        signature = Signature(module.entry.signature.parameters, result)
        module.attrs["entry_computation_layout"] = signature
        self._numbers = self._numbers or self._upload_numbers()
        if (key := module.fingerprint()) not in self._routines:
            self._routines[key] = self._compile(module)
        return self._routines[key]

    def _upload_numbers(self) -> DeviceBuffer:
        """Every rank and id as a scalar of its own, so that one kernel serves all devices."""
        table = np.zeros((self.devices.running, ALIGNMENT // 4), np.int32)
        table[:, 0] = range(len(table))
        buffer = self._device.allocator.allocate(table.nbytes)
        self._device.call(lambda: self._device.upload(buffer.address, table))
        return buffer

    def perform(self, run: Run, calls: Sequence[_Call]) -> None:
        for routine, rank, sources, (device, target) in calls:
            assert self._numbers
            parameters = [] if rank is None else [self._numbers.address + rank * ALIGNMENT]
            parameters += (run.address_on(*each) for each in sources)
            routine.call(parameters, run.address_on(device, target))


class ExchangeThunk(Thunk):
    communicates = True

    def __init__(
        self,
        communicator: Communicator,
        exchange: BoundExchange,
        operands: list[_Array],
        results: list[_Array],
    ) -> None:
        self.exchange, self._communicator = exchange, communicator
        self._operands, self._results = operands, results
        self._routines: dict[tuple[int, tuple[Shape, ...], Shape], Routine] = {}
        self._calls = {
            group[0]: list(self._planned(dict.fromkeys(group, self))) for group in exchange.groups
        }
        calls = [call for each in self._calls.values() for call in each]
        moved = sum(call.target[1].size for call in calls)
        self.launches, self.seconds = len(calls), len(calls) * _LAUNCH_SECONDS + moved / _BANDWIDTH

    def run(self, run: Run) -> None:
        """For all groups, where all devices are here."""
        for calls in self._calls.values():
            self._communicator.perform(run, calls)

    def join(self, run: Run, rendezvous: Rendezvous) -> Steps[None]:
        def perform(arrivals: Mapping[int, Arrival]) -> dict[int, None]:
            thunks = {device: each.operands for device, each in arrivals.items()}
            is_here = all(each is self for each in thunks.values())
            calls = self._calls[next(iter(thunks))] if is_here else list(self._planned(thunks))
            self._communicator.perform(run, calls)
            return {}

        at, arrival = self.exchange.instruction, Arrival(self.exchange, self)
        yield from rendezvous.join(run.virtual[0], at, arrival, perform)

    def _planned(self, thunks: Mapping[int, "ExchangeThunk"]) -> Iterator[_Call]:
        """For one group, whose devices may stand at equal collectives in different branches."""
        allocations = self._communicator.buffers.allocations
        for result, sources, rank, devices in self.exchange.deliveries[next(iter(thunks))]:
            parts = [thunks[device]._operands[operand] for device, operand in sources]
            first, *others = devices
            made = thunks[first]._results[result]
            if not made.shape.nbytes:
                continue
            routine = self._routine(result, tuple(x.shape for x in parts), made.shape)
            placed = [(x.device, part.slice) for x, part in zip(sources, parts, strict=True)]
            yield _Call(routine, rank, placed, (first, made.slice))
            for device in others if allocations[made.slice.allocation].is_per_device else ():
                copy = thunks[device]._results[result]
                routine = self._routine(-1, (made.shape,), copy.shape)
                yield _Call(routine, None, [(first, made.slice)], (device, copy.slice))

    def _routine(self, result: int, parts: tuple[Shape, ...], shape: Shape) -> Routine:
        """The exchange's for that result or, for -1, a plain copy."""
        if (key := (result, parts, shape)) not in self._routines:
            module = self.exchange.program(result, parts) if result >= 0 else _copy(parts[0])
            self._routines[key] = self._communicator.routine(module, shape)
        return self._routines[key]


def _copy(shape: Shape) -> Module:
    return build_module(Module("copy"), [shape], lambda b, x: x)


class DeviceIdThunk(Thunk):
    def __init__(self, communicator: Communicator, op: type[DeviceId], result: _Array) -> None:
        routine = communicator.routine(_copy(RANK.with_dtype(DType.U32)), result.shape)
        devices, self._communicator = communicator.devices, communicator
        self._calls = [
            _Call(routine, op.of(device, devices), [], (device, result.slice))
            for device in range(devices.running)
        ]
        self.launches, self.seconds = devices.running, devices.running * _LAUNCH_SECONDS

    def run(self, run: Run) -> None:
        self._communicator.perform(run, [self._calls[device] for device in run.virtual])


class PointToPointThunk(Thunk):
    """Messages wait on the host, since nothing bounds how many may be under way."""

    communicates = True
    launches = seconds = math.inf

    def __init__(
        self,
        op: Instruction,
        peers: Mapping[int, int],
        operand: list[_Array],
        results: list[_Array],
    ) -> None:
        self._op, self._peers, self._operand, self._results = op, peers, operand, results

    def run(self, run: Run) -> None:
        raise NotImplementedError("a program with a send or a recv runs in lockstep")

    def join(self, run: Run, rendezvous: Rendezvous) -> Steps[None]:
        (device,) = run.virtual
        given = [download(run.device, shape, run.address(at)) for shape, at in self._operand]
        peer = self._peers.get(device)
        arrays = yield from rendezvous.point_to_point(device, self._op, peer, given)
        for (shape, at), array in zip(self._results, arrays, strict=True):
            upload(run.device, shape, run.address(at), array)


def run_in_lockstep(thunk: Thunk, run: Run) -> None:
    """Each device follows its own loops and branches, and waits at each collective."""
    walk = _Walk(run)
    walk.rendezvous.run([walk.through(thunk, each) for each in run.each_device()])


class _Walk:
    def __init__(self, everyone: Run) -> None:
        self.rendezvous, self._everyone = Rendezvous(), everyone
        self._before: dict[Thunk, set[range]] = defaultdict(set)  # the devices about to run each

    def through(self, thunk: Thunk, run: Run) -> Steps[None]:
        is_static = not thunk.communicates or thunk.launches < math.inf
        if is_static and not run.observer and (yield from self._together(thunk, run)):
            return
        if isinstance(thunk, ExchangeThunk | PointToPointThunk):
            run.device.stream.checkpoint()
            yield from thunk.join(run, self.rendezvous)
        elif thunk.communicates:
            for part, inside in thunk.parts(run):
                yield from self.through(part, inside)
        else:
            thunk.run(run)

    def _together(self, thunk: Thunk, run: Run) -> Steps[bool]:
        """Runs it for all devices at once if all reach it in the same round.

        That is the usual case, and lets its launches be recorded and replayed.
        """
        waiting = self._before[thunk]
        waiting.add(run.virtual)
        if len(waiting) == len(self._everyone.virtual):
            thunk.run(self._everyone)
            del self._before[thunk]
        yield True
        if waiting is not self._before.get(thunk):
            return True
        waiting.remove(run.virtual)
        return False
