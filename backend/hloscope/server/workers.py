"""Warm workers. LLVM, Graphviz and CUDA can hang or crash, so they run only there."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hloscope.hardware import host
from hloscope.server.problems import Problem, Refusal
from hloscope.server.process import Job, Limits, Process
from hloscope.server.worker import End

_MAX_VIEWERS = 4
_STOPPING = Problem("device", "The server is stopping.")


class Worker:
    """One worker process, restarted whenever it has ended."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._starting = asyncio.Lock()
        self._is_closed = False
        self.process: Process | None = None

    async def start(self) -> Process:
        async with self._starting:
            if self._is_closed:
                raise Refusal(_STOPPING)
            if self.process and not self.process.is_alive:
                await self.process.gone()
                self.process = None
            try:
                self.process = self.process or await Process.start(self._limits)
            except OSError as error:
                raise Refusal(Problem("device", f"No worker can be started: {error}")) from None
            return self.process

    async def close(self) -> None:
        self._is_closed = True
        async with self._starting:
            if self.process:
                self.process.kill(_STOPPING)
                await self.process.gone()


class Viewer(Worker):
    """Keeps modules and their passes in memory, and answers many requests at once."""

    _give_up_background: Callable[[], None] | None = None

    async def start_in_background(self, function: Callable[..., Any], *arguments: Any) -> None:
        """A generator that only fills caches. It takes the place of the one before."""
        process = await self.start()
        if self._give_up_background:
            self._give_up_background()
        ticket = process.submit(Job(function, arguments))
        self._give_up_background = partial(process.give_up, ticket)

    async def stream(self, function: Callable[..., Any], *arguments: Any) -> AsyncGenerator[Any]:
        """What `function` returns or, one by one, yields. A generator that is cancelled stops.

        Views have no side effects, so one that another job may have got killed is tried again.
        """
        delivered = 0
        for job in Job(function, arguments), Job(function, arguments):
            process = await self.start()
            ticket, received = process.submit(job), 0
            try:
                while not isinstance(item := await job.inbox.get(), End):
                    received += 1
                    if received > delivered:
                        delivered = received
                        yield item
            finally:
                process.give_up(ticket)
            if not job.may_be_blameless:
                break
        if job.problem:
            raise Refusal(job.problem)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        (result,) = [item async for item in self.stream(function, *arguments)]
        return result


class Runner(Worker):
    """Runs one job at a time and in order, so that timings do not disturb each other."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._turn = asyncio.Lock()
        self._queue: set[asyncio.Task[None]] = set()
        self._retirement: asyncio.TimerHandle | None = None

    @property
    def queued(self) -> int:
        """The number of jobs, including the running one."""
        return len(self._queue)

    async def stream(self, function: Callable[..., Any], *arguments: Any) -> AsyncGenerator[Any]:
        """As a viewer's, but giving it up stops it at once."""
        job = Job(function, arguments)
        # In a task of its own, so that a client who stops reading does not hold up the queue.
        task = asyncio.create_task(self._run_in_turn(job))
        self._queue.add(task)
        task.add_done_callback(self._queue.discard)
        try:
            while not isinstance(item := await job.inbox.get(), End):
                yield item
        finally:
            task.cancel()
        if problem := job.problem:
            fresh = "The next run starts in a new process." if _may_poison(job) else ""
            raise Refusal(replace(problem, hint=problem.hint or fresh))

    async def _run_in_turn(self, job: Job) -> None:
        async with self._turn:
            if self._retirement:
                self._retirement.cancel()
            try:
                process = await self.start()
            except Refusal as refusal:
                return job.end(refusal.problem)
            try:
                process.submit(job)
                await job.ended.wait()
            finally:
                if not job.ended.is_set() or _may_poison(job):
                    process.kill()
                later = asyncio.get_running_loop().call_later
                self._retirement = later(self._limits.idle_seconds, process.kill)
        return None


def _may_poison(job: Job) -> bool:
    """A kernel's fault spoils a CUDA context for the life of its process."""
    return job.problem is not None and job.problem.kind in ("device", "bug")


class Workers:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.viewers = [Viewer(limits) for _ in range(min(host().cores, _MAX_VIEWERS))]
        self.runner = Runner(limits)

    def viewer(self, key: str) -> Viewer:
        """The same worker for the same key, so that it finds its own work again."""
        return self.viewers[zlib.crc32(key.encode()) % len(self.viewers)]

    def run(self, function: Callable[..., Any], *arguments: Any) -> AsyncGenerator[Any]:
        return self.runner.stream(function, *arguments)

    async def probe(self, function: Callable[[], Any]) -> Any:
        """A question about the devices, which must not wait for a long run to end."""
        runner = Runner(self._limits) if self.runner.queued else self.runner
        try:
            (answer,) = [each async for each in runner.stream(function)]
            return answer
        finally:
            if runner is not self.runner:
                await runner.close()

    async def start(self) -> None:
        for viewer in self.viewers:
            await viewer.start()

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in (*self.viewers, self.runner)))
