"""Compiling LLVM IR through a cache on disk, and on all cores.

Any cached file may be lost or damaged: it is then made again.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from hloscope.codegen.llvm import LlvmModule, Machine
from hloscope.codegen.targets import libdevice
from hloscope.hardware import host
from hloscope.home import cache_home, prune

MAX_BYTES = 256 << 20
_CHECKSUM_BYTES = 16
_SWITCH_SECONDS = 2**-13

_room: dict[Path, float] = {}  # the bytes that this process may write before it prunes again


def optimized(text: str, machine: Machine) -> LlvmModule:
    module = machine.parse(text)
    libdevice.link(module)
    return machine.optimize(module)


def compile_all(texts: Iterable[str], machine: Machine) -> list[bytes]:
    """Other cores compile each text while the next is being written. Then this one joins them."""
    given: list[str] = []
    jobs: dict[str, Future[bytes]] = {}
    threads = ThreadPoolExecutor(max(1, host().cores - 1), "hloscope-llvm")
    try:
        with _switching_often():
            for text in texts:
                given.append(text)
                if text not in jobs:
                    with suppress(RuntimeError):  # while Python shuts down, this thread does all
                        jobs[text] = threads.submit(_compile, text, machine)
        done = {
            text: _compile(text, machine)
            for text in sorted(dict.fromkeys(given), key=len, reverse=True)
            if text not in jobs or jobs[text].cancel()
        }
        return [done.get(text) or jobs[text].result() for text in given]
    finally:
        threads.shutdown(cancel_futures=True)


@contextmanager
def _switching_often() -> Iterator[None]:
    """A thread needs the GIL after each call of LLVM, and would wait 5 ms for it each time."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(min(before, _SWITCH_SECONDS))
    try:
        yield
    finally:
        if before > _SWITCH_SECONDS:  # or else another thread's call is under way, and restores it
            sys.setswitchinterval(before)


def _compile(text: str, machine: Machine) -> bytes:
    key = _key(text, machine)
    if not (code := _find(key)):
        _keep(key, code := machine.emit(optimized(text, machine)))
    return code


def _key(text: str, machine: Machine) -> str:
    """Covers the IR itself, so that no change to an emitter can meet a stale kernel."""
    parts = text, machine.identity, libdevice.PREFIX in text and libdevice.identity()
    return hashlib.blake2b(repr(parts).encode(), digest_size=20).hexdigest()


def _find(key: str) -> bytes | None:
    path = cache_home() / "kernels" / key
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM_BYTES] == _checksum(key, stored[_CHECKSUM_BYTES:]):
            os.utime(path)
            return stored[_CHECKSUM_BYTES:]
    return None


def _keep(key: str, data: bytes) -> None:
    folder = cache_home() / "kernels"
    with suppress(OSError):
        # What is here gets loaded as code, so only its owner may write it.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _room.get(folder, 0) <= 0:
            prune(folder, MAX_BYTES)
            _room[folder] = MAX_BYTES / 16
        _room[folder] -= len(data)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(_checksum(key, data) + data)
        os.replace(file.name, folder / key)


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + data, digest_size=_CHECKSUM_BYTES).digest()
