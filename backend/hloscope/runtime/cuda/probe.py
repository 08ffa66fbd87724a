"""Whether a GPU can be used, and if not, what is missing."""

import ctypes
import importlib.util

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_INSTALL = (
    'In hloscope\'s folder, run `pip install ".[gpu]"`; pycuda needs the CUDA toolkit to build.'
)
_INSTEAD = "The simulator device runs the same kernels on the CPU."


def _load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def what_is_missing() -> str | None:
    try:
        driver = _load_driver()
    except OSError:
        return (
            "no NVIDIA driver is installed (libcuda.so.1 was not found). Get one from"
            f" https://www.nvidia.com/drivers, or start Docker with `--gpus all`. {_INSTEAD}"
        )
    status = driver.cuInit(0)
    if status == _NO_DEVICE:
        return (
            "the NVIDIA driver finds no card. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
            f" {_INSTEAD}"
        )
    if status:
        return f"the NVIDIA driver fails with CUDA error {status}. Check `nvidia-smi`. {_INSTEAD}"
    for module, package in (
        ("pycuda", "pycuda"),
        ("nvmath", "nvmath-python"),
        ("cuda", "cuda-bindings"),
    ):
        if importlib.util.find_spec(module) is None:
            return f"there is a card, but {package} is not installed. {_INSTALL}"
    return None
