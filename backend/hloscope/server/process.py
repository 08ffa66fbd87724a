"""One worker process, with all that it starts, held to its limits of time and memory."""

import asyncio
import fcntl
import itertools
import os
import pickle
import signal
import time
from asyncio import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from hloscope import labels
from hloscope.hardware import MEMORY_LIMIT, memory_bytes
from hloscope.processes import HEADER, command, framed
from hloscope.server.problems import Problem, problem_of
from hloscope.server.worker import End, Request, main

_TICK_SECONDS = 0.1
_CENSUS_SECONDS = 1  # finding a process's children means reading about every other process


def _default_memory_bytes() -> int:
    return memory_bytes() if MEMORY_LIMIT in os.environ else memory_bytes() // 2


@dataclass(frozen=True)
class Limits:
    seconds: float = 300  # for one job
    memory_bytes: int = field(default_factory=_default_memory_bytes)  # for one worker
    idle_seconds: float = 300  # for which the runner keeps its hold on a GPU that others share


@dataclass(eq=False)
class Job:
    """One attempt at `function(*arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    inbox: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)  # its items, then an End
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    problem: Problem | None = None
    may_be_blameless: bool = False  # it was killed for a limit that another job may have broken

    def end(self, problem: Problem | None, may_be_blameless: bool = False) -> None:
        self.problem, self.may_be_blameless = problem, may_be_blameless
        self.inbox.put_nowait(End())
        self.ended.set()


class Process:
    """The limits are watched from outside: native code may never give the worker a turn."""

    def __init__(
        self,
        child: subprocess.Process,
        lifeline: int,
        scratch: TemporaryDirectory[str],
        limits: Limits,
    ) -> None:
        assert child.stdin
        self.pid, self.is_alive = child.pid, True
        self._child, self._requests, self._lifeline = child, child.stdin, lifeline
        self._scratch, self._limits = scratch, limits
        self._tickets = itertools.count()
        self._jobs: dict[int, tuple[Job, float]] = {}  # with their deadlines, given up or not
        self._busy = asyncio.Event()
        self._watching = asyncio.create_task(self._watch())
        self._reading = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, limits: Limits) -> "Process":
        # Workers end by being killed, so they cannot remove their own temporary files.
        scratch = TemporaryDirectory(prefix="hloscope-worker-", ignore_cleanup_errors=True)
        settings = {MEMORY_LIMIT: str(limits.memory_bytes / (1 << 30)), "TMPDIR": scratch.name}
        theirs, ours = os.pipe()
        try:
            child = await asyncio.create_subprocess_exec(
                *command(main),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | settings,
                pass_fds=[theirs],
                start_new_session=True,
                limit=1 << 24,
            )
            # However the server ends, this pipe closes, and SIGIO then ends the whole group.
            fcntl.fcntl(theirs, fcntl.F_SETOWN, -child.pid)
            fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
        except BaseException:
            os.close(ours)
            scratch.cleanup()
            raise
        finally:
            os.close(theirs)
        return cls(child, ours, scratch, limits)

    def submit(self, job: Job) -> int:
        """A ticket for `give_up`."""
        ticket = next(self._tickets)
        self._requests.write(framed(Request(ticket, job.function, job.arguments)))
        self._jobs[ticket] = job, time.monotonic() + self._limits.seconds
        self._busy.set()
        return ticket

    def give_up(self, ticket: int) -> None:
        """A generator stops at its next item. Until then, the limits still hold for it."""
        if ticket in self._jobs:
            self._requests.write(framed(ticket))

    def kill(self, problem: Problem | None = None, may_be_blameless: bool = False) -> None:
        """Its jobs end with `problem`, or else with the way that the process ended."""
        if self.is_alive:
            self.is_alive = False
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            os.close(self._lifeline)
            self._watching.cancel()
        while problem and self._jobs:
            job, _ = self._jobs.pop(next(iter(self._jobs)))
            job.end(problem, may_be_blameless)

    async def gone(self) -> None:
        """Waits until it has ended, and so has given back its memory."""
        await asyncio.shield(self._reading)

    async def _read(self) -> None:
        replies = self._child.stdout
        assert replies
        try:
            while True:
                (size,) = HEADER.unpack(await replies.readexactly(HEADER.size))
                self._deliver(*pickle.loads(await replies.readexactly(size)))
        except asyncio.IncompleteReadError:
            self.kill()
        except Exception as error:  # as when hloscope is upgraded under a running server
            self.kill(problem_of(error))
            await replies.read()
        self.kill(_crash(await self._child.wait()))
        self._scratch.cleanup()

    def _deliver(self, ticket: int, item: object) -> None:
        if ticket not in self._jobs:
            return
        if isinstance(item, End):
            self._jobs.pop(ticket)[0].end(item.problem)
        else:
            self._jobs[ticket][0].inbox.put_nowait(item)

    async def _watch(self) -> None:
        """Resident memory, and not an address-space limit: CUDA reserves far more than it uses."""
        with suppress(psutil.NoSuchProcess):
            itself, counted = psutil.Process(self.pid), time.monotonic()
            children: list[psutil.Process] = []
            while await self._busy.wait():
                if _resident_bytes([itself, *children]) > self._limits.memory_bytes:
                    return self.kill(_out_of_memory(self._limits), may_be_blameless=True)
                if any(deadline < time.monotonic() for _, deadline in self._jobs.values()):
                    return self._time_out()
                await asyncio.sleep(_TICK_SECONDS)
                if not self._jobs:
                    self._busy.clear()
                elif time.monotonic() > counted + _CENSUS_SECONDS:
                    children = await asyncio.to_thread(itself.children, recursive=True)
                    counted = time.monotonic()
        return None

    def _time_out(self) -> None:
        seconds = self._limits.seconds
        problem = Problem(
            "timeout",
            f"Stopped at the time limit of {seconds:g} s.",
            "Is there a loop that never ends? `hloscope serve --time-limit` sets the limit.",
        )
        # Requests for one module come in bursts, so jobs of about that age are likely stuck too.
        for ticket, (job, deadline) in list(self._jobs.items()):
            if deadline < time.monotonic() + seconds / 2:
                del self._jobs[ticket]
                job.end(problem)
        bystander = replace(problem, message="Another request ran into the time limit.", hint="")
        self.kill(bystander, may_be_blameless=True)


def _resident_bytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _out_of_memory(limits: Limits) -> Problem:
    message = f"Stopped at the memory limit of {labels.size(limits.memory_bytes)}."
    return Problem("device", message, "`hloscope serve --memory-limit` sets the limit.")


def _crash(status: int) -> Problem:
    how = f"on signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"with {status}"
    cause = "The machine may have run out of memory. " * (status == -signal.SIGKILL)
    hint = f"{cause}It has been replaced, so you can try again."
    return Problem("device", f"The worker process stopped {how}.", hint)
