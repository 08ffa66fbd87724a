"""The machines that kernels are planned for."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from hloscope.cards import CARDS

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
MEMORY_LIMIT = "HLOSCOPE_MEMORY_LIMIT"  # in GiB; the server sets it for its workers


@dataclass(frozen=True)
class Hardware:
    """What passes, plans and the cost model need to know of a device."""

    name: str
    is_gpu: bool
    cores: int  # streaming multiprocessors, or CPU cores
    bandwidth: float  # bytes a second to and from main memory
    cache_bytes: int  # last-level cache
    op_rate: float  # scalar operations a second, over all cores
    launch_seconds: float
    shared_bytes: int  # on-chip scratch memory that one block may use
    capability: int = 0  # 90 for sm_90
    has_cudnn: bool = False
    vector_bytes: int = 0  # of one register of a CPU
    vector_registers: int = 0
    least_own_product: int = 1 << 22  # multiplications in one run that repay compiling a kernel


H100 = Hardware(
    name="NVIDIA H100",
    is_gpu=True,
    cores=132,
    bandwidth=3.0e12,
    cache_bytes=50 << 20,
    op_rate=2.8e13,
    launch_seconds=2e-6,
    shared_bytes=227 << 10,
    capability=90,
    has_cudnn=True,
)


def card(name: str) -> Hardware:
    """One of the `CARDS`, taken to reach the same share of its published rates as an H100 does."""
    this, h100 = CARDS[name], CARDS["h100"]
    return replace(
        H100,
        name=f"NVIDIA {name.upper()}",
        cores=this.cores,
        bandwidth=H100.bandwidth * (this.bandwidth / h100.bandwidth),
        cache_bytes=this.cache_bytes,
        op_rate=H100.op_rate * (this.op_rate / h100.op_rate),
        shared_bytes=this.shared_bytes_per_block,
        capability=this.capability,
    )


def host() -> Hardware:
    """This machine's processor. Rates are typical ones: only their ratios steer decisions."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    vector_bytes, vector_registers = _register_file()
    return Hardware(
        name="CPU",
        is_gpu=False,
        cores=cores,
        bandwidth=min(cores, 8) * 1.2e10,
        cache_bytes=16 << 20,
        op_rate=cores * 5e10,
        launch_seconds=2e-6,
        shared_bytes=256 << 10,
        vector_bytes=vector_bytes,
        vector_registers=vector_registers,
    )


@cache
def _register_file() -> tuple[int, int]:
    """The size and the number of this processor's vector registers."""
    import llvmlite.binding as llvm  # here, so that `hloscope --help` does not wait for it

    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return 64, 32
    if features.get("avx"):
        return 32, 16
    return 16, 16 if features.get("sse2") else 32


def memory_bytes() -> int:
    """The memory that this process may use. Linux would grant more, and then kill the process."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError, ValueError):
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    with suppress(KeyError, ValueError, OverflowError):
        limits.append(int(float(os.environ[MEMORY_LIMIT]) * (1 << 30)))
    return min(limits)
