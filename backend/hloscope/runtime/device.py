"""What the runtime needs of a device. Thunks, buffers and control flow above it are shared."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, TypeVar

from hloscope.codegen.kernels import Work
from hloscope.hardware import Hardware
from hloscope.ir import Array
from hloscope.runtime.allocator import Allocator, Block

Result = TypeVar("Result")

Launcher = Callable[[Sequence[int]], None]
"""Starts a kernel on the addresses of its operands and results."""

Recording = Callable[[int], None]
"""Does recorded launches again, the given number of times, with no Python between them."""

DONE: Future[None] = Future()
DONE.set_result(None)


class Device(ABC):
    """One stream of work. The abstract methods are for use inside `submit` and `call`."""

    name: ClassVar[str]
    # Work that is estimated to take longer is handed to the stream's thread.
    patience_seconds: ClassVar[float]
    # The fewest launches that are quicker to replay than to make.
    worth_recording: ClassVar[int] = 1

    def __init__(self, hardware: Hardware, description: str, capacity: int) -> None:
        self.hardware, self.description = hardware, description
        self.allocator = Allocator(self._reserve, lambda: self.call(self.synchronize), capacity)
        self._thread = ThreadPoolExecutor(1, f"hloscope-{self.name}")
        self._last = DONE
        self._turn = threading.RLock()

    def submit(self, work: Callable[[], None], seconds: float = 0.0) -> Future[None]:
        """Queue `work` behind all earlier work. Where that is done and this is short, do it now."""
        with self._turn:
            if seconds > self.patience_seconds or not self._last.done():
                self._last = self._thread.submit(self._perform, work)
                return self._last
            try:
                self._perform(work)
            except Exception as error:
                failed: Future[None] = Future()
                failed.set_exception(error)
                return failed
            return DONE

    def call(self, work: Callable[[], Result]) -> Result:
        """Do `work` on this thread, after all earlier work."""
        with self._turn:
            self._last.exception()  # waits; a failure is for its own result to report
            return self._perform(work)

    def _perform(self, work: Callable[[], Result]) -> Result:
        with self.current():
            return work()

    def current(self) -> AbstractContextManager[None]:
        return nullcontext()

    @abstractmethod
    def _reserve(self, size: int) -> Block | None:
        """New memory, or None where there is not enough."""

    @abstractmethod
    def upload(self, address: int, array: Array) -> None: ...

    @abstractmethod
    def download(self, array: Array, address: int) -> None:
        """Waits for the kernels before it."""

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def load(self, works: Sequence[Work]) -> list[Launcher]:
        """Compile kernels. This alone may be called from outside the stream."""

    @abstractmethod
    def timed(self, launch: Callable[[], None]) -> float:
        """Seconds that the device spends on what `launch` starts."""

    def record(self, launches: Callable[[], None]) -> Recording | None:
        """Take down what `launches` starts instead of running it, if this device can."""
        return None

    def synchronize(self) -> None:  # noqa: B027  (the host has nothing to wait for)
        """Wait for all kernels that have been started."""

    def prepare(self, address: int, size: int) -> None:  # noqa: B027  (only the simulator does)
        """Called on the memory of results and temporaries before each run."""
