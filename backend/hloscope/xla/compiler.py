"""Compiling and running a module with XLA. Dumps are cached by all that they depend on."""

import hashlib
import os
import platform
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from hloscope import __version__
from hloscope.cards import CARDS
from hloscope.errors import InputError, UnsupportedHlo
from hloscope.ir import Array, Instruction, Module
from hloscope.ir.spmd import virtual_devices
from hloscope.xla import child, flags, process
from hloscope.xla.child import XlaRun
from hloscope.xla.job import XlaJob
from hloscope.xla.targets import LOWER_FOR_A_GPU

_KEPT_DUMPS = 32
_KEPT_BYTES = 4 << 30  # beside the newest
_IN_USE_SECONDS = 600  # a session may still be reading a dump that was used so recently
_ABANDONED_SECONDS = 24 * 3600
_MAX_REASON = 600
_DROPPED = ".dropped_flags"
_UNKNOWN_FLAG = re.compile(r"No such compile option: '(\w+)'")
_BAD_VALUE = re.compile(r"While setting option '?(\w+)")
_PASS = re.compile(r"\.\d{4,}\.[^.]*\.after_(.*)\.before_")
_WITHOUT_TRITON = ("xla_gpu_enable_triton_gemm", "false")


def xla_version() -> str:
    """The version of jaxlib, which contains XLA; empty if it is not installed."""
    return _version_of("jaxlib")


@cache
def _version_of(package: str) -> str:
    with suppress(PackageNotFoundError):
        return version(package)
    return ""


def dumped(module: Module, job: XlaJob, passes: str, cache: Path) -> Generator[str, None, Path]:
    """A folder in `cache` with XLA's dump of `job`. Until then it yields how far XLA is."""
    folder = cache / _key(job, passes)
    if not folder.exists():
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=cache.absolute(), prefix=".") as scratch,
            _blamed_on(module),
        ):
            partial = Path(scratch, "dump")
            dropped: list[str] = []
            for _ in _compile(job, partial, passes, dropped):
                yield _progress(partial)
            if dropped:
                (partial / _DROPPED).write_text(" ".join(dropped))
            with suppress(OSError):  # another process has just made the same
                partial.rename(folder)
        _prune(cache, folder)
    os.utime(folder)
    return folder


def dropped_flags(folder: Path) -> list[str]:
    """Those of an earlier dump's flags that XLA refused, when it made this one."""
    return (folder / _DROPPED).read_text().split() if (folder / _DROPPED).exists() else []


def run(module: Module, job: XlaJob, inputs: Sequence[Array]) -> process.Waiting[XlaRun]:
    if job.target not in ("cpu", "gpu"):
        raise InputError(f"XLA runs on this machine's cpu or gpu, not on the {job.target}")
    for each in _instructions(module):
        if "callback" in each.attrs.get("custom_call_target", ""):
            message = (
                f"{each} calls back into Python, so XLA can run it only in the JAX that made it"
            )
            raise UnsupportedHlo(message, each.span, source=module.source)
    devices = virtual_devices(module)
    if devices.is_stacked and devices.running != job.devices:
        raise UnsupportedHlo(
            f"XLA would run the module on {job.devices} device(s), but its arrays are for "
            f"{devices.running}",
            hint="State replica_count or num_partitions in its header, and give it no shardings.",
        )
    dropped: list[str] = []
    with _blamed_on(module):
        ran = yield from _call(child.run, job, dropped, inputs, devices.is_stacked)
    return ran._replace(dropped_flags=dropped)


def _key(job: XlaJob, passes: str) -> str:
    if not all(flags.is_confined(*each) for each in job.flags):
        return secrets.token_hex(16)  # a file that a flag names may have changed, or be an output
    if job.target in CARDS:
        device = CARDS[job.target].target_config()
    else:
        device = f"{platform.node()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    packages = "jax", "jaxlib", "jax-cuda12-pjrt", "jax-cuda13-pjrt"
    facts = job, passes, device, __version__, [*map(_version_of, packages)]
    return hashlib.blake2b(repr(facts).encode(), digest_size=16).hexdigest()


def _call(
    function: Callable[..., process.Result], job: XlaJob, dropped: list[str], *arguments: Any
) -> process.Waiting[process.Result]:
    """A dump from another version of XLA may set flags that this one lacks: see `dropped`."""
    while True:
        job = replace(job, flags=tuple(each for each in job.flags if each[0] not in dropped))
        try:
            return (yield from process.call(job.target, job.devices, function, job, *arguments))
        except UnsupportedHlo as error:
            refused = _UNKNOWN_FLAG.search(error.message) or _BAD_VALUE.search(error.message)
            if not refused or not isinstance(dict(job.flags).get(refused[1]), flags.Inherited):
                raise
            dropped.append(refused[1])


def _compile(job: XlaJob, folder: Path, passes: str, dropped: list[str]) -> process.Waiting[float]:
    try:
        return (yield from _call(child.dump, job, dropped, folder, passes))
    except UnsupportedHlo as error:
        # Without a card to try them on, XLA finds no tiles for some products.
        is_triton = re.search("triton|autotun|tiling", error.message, re.IGNORECASE)
        if not is_triton or job.target in ("cpu", "gpu") or _WITHOUT_TRITON[0] in dict(job.flags):
            raise
    shutil.rmtree(folder, ignore_errors=True)
    job = replace(job, flags=(*job.flags, _WITHOUT_TRITON))
    return (yield from _compile(job, folder, passes, dropped))


def _progress(folder: Path) -> str:
    steps = sorted(each.name for each in folder.glob("*.after_*.before_*"))
    last = _PASS.search(steps[-1]) if steps else None
    return f"XLA is compiling: {last[1]} is done" if last else "XLA is compiling"


@contextmanager
def _blamed_on(module: Module) -> Iterator[None]:
    """Gives XLA's complaint the place of the first instruction that it names."""
    try:
        yield
    except UnsupportedHlo as error:
        if unknown := _UNKNOWN_FLAG.search(error.message):
            message = (
                f"XLA {xla_version()} has no flag {unknown[1]}. {flags.suggestion(unknown[1])}"
            )
            raise InputError(message.strip()) from None
        if _BAD_VALUE.search(error.message):
            raise InputError(error.message.partition(": ")[2]) from None
        culprit = _culprit(module, error.message)
        reason = re.sub(r"^[A-Z_]+: ", "", error.message).strip()[:_MAX_REASON]
        prefix = "" if reason.startswith("XLA crashed") else "XLA refuses the module: "
        hint = f"JAX lowered this for a CPU. {LOWER_FOR_A_GPU}" * ("for lapack_" in reason)
        span = culprit.span if culprit else None
        raise UnsupportedHlo(prefix + reason, span, hint, module.source) from None


def _culprit(module: Module, message: str) -> Instruction | None:
    """XLA's parser quotes the instruction. Its passes give the op_name or custom_call_target."""
    known: dict[str, Instruction] = {}
    for each in _instructions(module):
        op_name = re.search(r'op_name="([^"]+)"', each.metadata)
        for name in (
            each.name,
            op_name[1] if op_name else "",
            each.attrs.get("custom_call_target", ""),
        ):
            known.setdefault(name, each)
    named = re.findall(
        r'%?([\w.-]+) = |loc\("([^"]+)"|op_name="([^"]+)"|(?:to|for) "?([\w$.]+)', message
    )
    return next((known[name] for names in named for name in names if name and name in known), None)


def _instructions(module: Module) -> Iterator[Instruction]:
    return (each for computation in module.reachable() for each in computation.instructions)


def _prune(cache: Path, newest: Path) -> None:
    """Remove all but the most recently used dumps, and what a killed process left."""
    with suppress(OSError):  # another process may be doing the same
        total, folders = 0, sorted(cache.iterdir(), key=lambda each: -each.stat().st_mtime)
        for count, folder in enumerate(each for each in folders if each != newest):
            is_partial, age = folder.name.startswith("."), time.time() - folder.stat().st_mtime
            if is_partial and age < _ABANDONED_SECONDS:
                continue
            total += sum(each.stat().st_size for each in folder.iterdir())
            is_surplus = count >= _KEPT_DUMPS or total > _KEPT_BYTES
            if is_partial or (is_surplus and age > _IN_USE_SECONDS):
                shutil.rmtree(folder, ignore_errors=True)
