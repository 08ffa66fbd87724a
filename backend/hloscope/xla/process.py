"""The processes in which XLA works. One is kept warm, since JAX takes a second to start."""

import os
import re
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from importlib.util import find_spec
from typing import Any, TypeVar

from hloscope.errors import DeviceError, UnsupportedHlo
from hloscope.processes import claim_stdout, command, framed, received, requests
from hloscope.xla import child, targets

Result = TypeVar("Result")
Tick = TypeVar("Tick")
Waiting = Generator[None, None, Result]
"""Yields a few times a second until it has the result. Closing it stops the work."""

_TICK_SECONDS = 0.25
_IDLE_SECONDS = 600
_CPU_DEVICES = 8  # of the warm process; a module for more gets a process of its own
_FATAL = re.compile(r"^F\d{4} [^\]]*\] (.*)", re.MULTILINE)

_idle: list["_Process"] = []
_lock = threading.Lock()


class _Process:
    def __init__(self, environment: dict[str, str]) -> None:
        if not find_spec("jax"):
            raise DeviceError(targets.GET_JAX)
        # An empty working directory, so that no relative path in a flag reaches the user's files.
        self._folder = tempfile.TemporaryDirectory(prefix="hloscope-xla-")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)
        pipe = subprocess.PIPE
        self.child = subprocess.Popen(
            command(_serve), stdin=pipe, stdout=pipe, stderr=self._log, env=environment,
            cwd=self._folder.name,
        )  # fmt: skip

    def call(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Waiting[Result]:
        assert self.child.stdin
        assert self.child.stdout
        with suppress(BrokenPipeError):
            self.child.stdin.write(framed((function, arguments)))
            self.child.stdin.flush()
        while not select.select([self.child.stdout], [], [], _TICK_SECONDS)[0]:
            yield
        try:
            result: Result = received(self.child.stdout)
        except EOFError:
            raise UnsupportedHlo(f"XLA crashed: {self._last_words()}") from None
        return result

    def stop(self) -> None:
        self.child.kill()
        with suppress(BrokenPipeError):
            self.child.communicate()
        self._log.close()
        self._folder.cleanup()

    def _last_words(self) -> str:
        status = self.child.wait()
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        if fatal := _FATAL.findall(log):
            return str(fatal[-1])
        return str(signal.strsignal(-status)) if status < 0 else log.strip().rpartition("\n")[2]


def call(
    target: str, devices: int, function: Callable[..., Result], *arguments: Any
) -> Waiting[Result]:
    """`function(*arguments)`, in a process that has `devices` devices of `target`."""
    is_shared = target != "gpu" and (target != "cpu" or devices <= _CPU_DEVICES)
    process = _warm() if is_shared else _Process(targets.environment(devices, target == "gpu"))
    try:
        answer: Any = yield from process.call(function, arguments)
    except BaseException:
        process.stop()
        raise
    with _lock:
        if is_shared and not _idle:
            _idle.append(process)
        else:
            process.stop()
    if isinstance(answer, Exception):
        raise answer
    result: Result = answer
    return result


def finished(
    work: Generator[Any, None, Result], on_tick: Callable[[Any], None] = lambda tick: None
) -> Result:
    while True:
        try:
            on_tick(next(work))
        except StopIteration as stop:
            result: Result = stop.value
            return result


def with_ticks(work: Waiting[Result], tick: Tick) -> Generator[Tick, None, Result]:
    """`work`, which yields `tick` while it waits."""
    with closing(work):
        while True:
            yield tick
            try:
                next(work)
            except StopIteration as stop:
                result: Result = stop.value
                return result


def prepare() -> None:
    """Start a process now, for a compilation that may be asked for soon."""
    if find_spec("jax"):
        process = _warm()
        with _lock:
            _idle.append(process)


def _warm() -> _Process:
    with _lock:
        while _idle:
            if (process := _idle.pop()).child.poll() is None:
                return process
            process.stop()
    return _Process(targets.environment(_CPU_DEVICES))


def _serve() -> None:
    replies, parent = claim_stdout(), os.getppid()
    idle_since: float | None = None

    def watch() -> None:
        """XLA lets go of the GIL while it works, so this also ends a compilation that hangs."""
        while os.getppid() == parent and time.time() < (idle_since or time.time()) + _IDLE_SECONDS:
            time.sleep(1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    with suppress(Exception):  # the first request will meet the same fault, and report it
        child.warm_up()
    idle_since = time.time()
    for function, arguments in requests():
        idle_since = None
        try:
            answer = function(*arguments)
        except DeviceError as error:
            answer = error
        except Exception as error:  # jaxlib's own cannot be unpickled without it
            answer = UnsupportedHlo(str(error) or f"{type(error).__name__}, with no reason given")
        replies.write(framed(answer))
        replies.flush()
        idle_since = time.time()
