"""Warm worker processes. LLVM, Graphviz and CUDA can hang or crash, so they run only there."""

import asyncio
import itertools
import pickle
import sys
import zlib
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

from hloscope.hardware import host
from hloscope.server.worker import HEADER, End, Request, framed
from hloscope.views.problems import Problem, Refusal

_MAX_VIEWERS = 4
_VIEWER_THREADS = 32  # most of them only wait for a pass to end


class Worker:
    """One process, which is replaced when it dies or overruns its time."""

    def __init__(self, threads: int, seconds: float) -> None:
        self._threads = threads
        self._seconds = seconds
        self._tickets = itertools.count()
        self._starting = asyncio.Lock()
        self._process: Process | None = None
        self._inboxes: dict[int, asyncio.Queue[Any]] = {}
        self._readers: set[asyncio.Task[None]] = set()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def start(self) -> Process:
        async with self._starting:
            if self._process is None:
                # Not multiprocessing, which would run the script that called `explore` again.
                code = "from hloscope.server.worker import main; main()"
                self._process = await asyncio.create_subprocess_exec(
                    sys.executable, "-P", "-c", code, str(self._threads), stdin=PIPE, stdout=PIPE
                )
                self._inboxes = {}
                reader = asyncio.create_task(self._read(self._process, self._inboxes))
                self._readers.add(reader)
                reader.add_done_callback(self._readers.discard)
            return self._process

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()

    async def close(self) -> None:
        self.kill()
        await asyncio.gather(*self._readers)

    async def stream(self, job: Callable[..., Any], *arguments: Any) -> AsyncGenerator[Any]:
        """What `job` returns or, one by one, yields. A generator that is given up stops."""
        process = await self.start()
        assert process.stdin
        ticket, inboxes = next(self._tickets), self._inboxes
        inbox = inboxes[ticket] = asyncio.Queue()
        process.stdin.write(framed(Request(ticket, job, arguments)))
        deadline = asyncio.get_running_loop().time() + self._seconds
        try:
            while True:
                async with asyncio.timeout_at(deadline):
                    item = await inbox.get()
                if isinstance(item, End):
                    break
                yield item
        except TimeoutError:
            if self._process is process:
                self.kill()
            message = f"Stopped at the time limit of {self._seconds:g} s."
            hint = "Is there a loop that never ends? `hloscope serve --time-limit` sets the limit."
            raise Refusal(Problem("timeout", message, hint)) from None
        finally:
            del inboxes[ticket]
            if self._process is process:
                process.stdin.write(framed(ticket))
        if item.problem:
            raise Refusal(item.problem)

    async def call(self, job: Callable[..., Any], *arguments: Any) -> Any:
        (result,) = [item async for item in self.stream(job, *arguments)]
        return result

    async def _read(self, process: Process, inboxes: dict[int, asyncio.Queue[Any]]) -> None:
        assert process.stdout
        with suppress(asyncio.IncompleteReadError):
            while True:
                (size,) = HEADER.unpack(await process.stdout.readexactly(HEADER.size))
                ticket, item = pickle.loads(await process.stdout.readexactly(size))
                if ticket in inboxes:
                    inboxes[ticket].put_nowait(item)
        if self._process is process:
            self._process = None
        message = f"The worker process stopped with status {await process.wait()}."
        hint = "It may have run out of memory. It has been replaced, so you can try again."
        for inbox in inboxes.values():
            inbox.put_nowait(End(Problem("device", message, hint)))


class Workers:
    """Viewers, which keep modules and their passes in memory, and the one that runs modules."""

    def __init__(self, seconds: float) -> None:
        count = min(host().cores, _MAX_VIEWERS)
        self._viewers = [Worker(_VIEWER_THREADS, seconds) for _ in range(count)]
        self.runner = Worker(1, seconds)
        self._turn = asyncio.Lock()

    def viewer(self, key: str) -> Worker:
        """The same worker for the same key, so that it finds its own work again."""
        return self._viewers[zlib.crc32(key.encode()) % len(self._viewers)]

    async def run(self, job: Callable[..., Any], *arguments: Any) -> AsyncGenerator[Any]:
        """Runs queue, so that timings do not disturb each other. Giving one up stops it."""
        async with self._turn:
            try:
                async with aclosing(self.runner.stream(job, *arguments)) as items:
                    async for item in items:
                        yield item
            except Refusal as refusal:
                # A fault poisons a CUDA context for the life of its process.
                if refusal.problem.kind in ("device", "bug"):
                    self.runner.kill()
                raise
            except (asyncio.CancelledError, GeneratorExit):
                self.runner.kill()
                raise

    async def start(self) -> None:
        for worker in self._viewers:
            await worker.start()

    async def close(self) -> None:
        for worker in (*self._viewers, self.runner):
            await worker.close()
