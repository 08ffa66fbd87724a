"""Devices that XLA compiles for: this machine's, and GPUs that are not there.

XLA aborts on some modules and JAX reads its settings once, so use these in a child process that
was started with `environment()`.
"""

import os
from importlib.util import find_spec
from typing import Any

from hloscope.cards import CARDS
from hloscope.errors import DeviceError

LOWER_FOR_A_GPU = 'Lower it with `jax.jit(f).trace(*args).lower(lowering_platforms=("cuda",))`.'
GET_JAX = 'XLA comes with JAX. In hloscope\'s folder, run `pip install ".[jax]"`.'
GET_GPU_COMPILER = (
    "XLA's GPU compiler is missing. In hloscope's folder, run `pip install \".[xla-gpu]\"`."
)

# XLA would otherwise time its candidates on the card, and ask the card for CUB's scratch size.
_WITHOUT_A_CARD = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_cub_radix_sort": False}


def has_gpu_compiler() -> bool:
    return any(find_spec(f"jax_cuda{version}_plugin") for version in (13, 12))


def environment(cpu_devices: int = 1, opens_card: bool = False) -> dict[str, str]:
    """For a process that compiles. The user's own flags would make its results unrepeatable."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_FLAGS", "JAX_"))}
    without_card = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    with_card = {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return {
        **inherited,
        **(with_card if opens_card else without_card),
        "JAX_NUM_CPU_DEVICES": str(cpu_devices),
        "JAX_ENABLE_COMPILATION_CACHE": "false",  # a hit would dump nothing
    }


def devices(target: str, count: int = 1, target_config: str = "") -> list[Any]:
    """JAX's devices: this machine's "cpu" or "gpu", or one of the `CARDS`, which cannot run."""
    import jax
    from jax.experimental.topologies import get_topology_desc

    if target != "cpu" and not has_gpu_compiler():
        raise DeviceError(GET_GPU_COMPILER)
    try:
        found = jax.devices("cuda" if target == "gpu" else "cpu")  # also loads the plugins
    except RuntimeError as error:
        raise DeviceError(f"JAX finds no GPU here: {error}") from None
    if target in CARDS:
        config = target_config or CARDS[target].target_config()
        hosts = count // 8 if count % 8 == 0 else 1  # eight cards to a host, as in a DGX
        topology = f"1x{hosts}x{count // hosts}"
        found = get_topology_desc(platform="cuda", target_config=config, topology=topology).devices
    if len(found) < count:
        raise DeviceError(f"The module is for {count} devices, and this machine has {len(found)}.")
    return list(found[:count])


def compiler_options(target: str) -> dict[str, Any]:
    """The flags that compiling for `target` needs. A real card may get other products and sorts."""
    return dict(_WITHOUT_A_CARD) if target in CARDS else {}


def dumped_emitter(is_cpu: bool) -> str:
    """For xla_dump_emitter_re. Dumping a GPU's LLVM passes can deadlock XLA."""
    return "llvm" if is_cpu else "ptx"
