"""The two devices that run in this process's own memory."""

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hloscope.codegen import llvm
from hloscope.codegen.emitters.library import ROUTINES
from hloscope.codegen.kernels import Work, object_files
from hloscope.hardware import Hardware, host, memory_bytes
from hloscope.ir import Array
from hloscope.planning.plans import GemmPlan, round_up
from hloscope.runtime.allocator import ALIGNMENT, Block
from hloscope.runtime.device import Device, Launcher
from hloscope.runtime.pool import Command, Pool, placeholders
from hloscope.runtime.recordings import Launches, Recording

# Waking other cores for less than this costs more than it gains.
_LEAST_SHARED_SECONDS = 4e-6
_PIECES_PER_CORE = 8


class HostDevice(Device):
    """Memory, copies and timing, which the CPU and the simulator share."""

    patience_seconds = 2e-3

    def __init__(self, hardware: Hardware, description: str) -> None:
        super().__init__(hardware, description, memory_bytes())

    def make_room(self, size: int) -> None:
        if self.allocator.live_bytes + self.allocator.pooled_bytes + size > self.allocator.capacity:
            self.allocator.make_room(size)

    def _reserve(self, size: int) -> Block | None:
        try:
            held = [np.empty(size + ALIGNMENT, np.uint8)]
        except MemoryError:
            return None
        return Block(-(-held[0].ctypes.data // ALIGNMENT) * ALIGNMENT, held.clear)

    def upload(self, address: int, array: Array) -> None:
        self.copy(address, array.ctypes.data, array.nbytes)

    def download(self, array: Array, address: int) -> None:
        self.copy(array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def timed(self, launch: Callable[[], None]) -> float:
        began = time.perf_counter()
        launch()
        return time.perf_counter() - began


class CpuDevice(HostDevice):
    name = "cpu"

    def __init__(self) -> None:
        hardware = host()
        super().__init__(hardware, describe_cpu())
        self._pool = Pool(hardware.cores - 1)
        self._recorded: list[Command] | None = None

    def load(self, works: Sequence[Work]) -> list[Launcher]:
        if any(isinstance(work.plan, GemmPlan) for work in works):
            _link_blas()
        library = llvm.HostLibrary(object_files(works))
        # Kernels run one after another, so they can all use one workspace.
        size = max((work.native.total_workspace(self._pool.threads) for work in works), default=0)
        self.allocator.require(size)
        loaded = library, np.empty(size + ALIGNMENT, np.uint8)
        return [partial(self._launch, loaded, library.address(w.symbol), w) for w in works]

    def _launch(
        self,
        loaded: tuple[llvm.HostLibrary, Array],
        function: int,
        work: Work,
        addresses: Sequence[int],
    ) -> None:
        """The library is given only to keep `function` loaded."""
        plan, hardware = work.plan, self.hardware
        workspace = round_up(loaded[1].ctypes.data, ALIGNMENT)
        worth = int((work.cost.seconds - hardware.launch_seconds) / _LEAST_SHARED_SECONDS)
        pieces = max(1, min(plan.blocks, hardware.cores * _PIECES_PER_CORE, worth))
        commands = [
            Command(function, (*addresses, *scalars, workspace), plan.blocks, pieces)
            for scalars in plan.launches
        ]
        if self._recorded is None:
            self._pool.prepare(commands)((), 1)
        else:
            self._recorded += commands

    def record(self, launches: Launches, allocations: int) -> Recording:
        self._recorded = []
        try:
            launches(placeholders(allocations))
            return self._pool.prepare(self._recorded)
        finally:
            self._recorded = None


def describe_cpu() -> str:
    cores = host().cores
    return f"CPU, {cores} core{'s' * (cores != 1)}"


def _link_blas() -> None:
    import scipy_openblas32

    blas = scipy_openblas32.dll
    # The pool shares a product out. A second set of threads would only fight it for the cores.
    blas.scipy_openblas_set_num_threads(1)
    for name in ROUTINES.values():
        llvm.define_symbol(name, ctypes.cast(getattr(blas, name), ctypes.c_void_p).value or 0)
