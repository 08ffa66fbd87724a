"""NVIDIA's assembler, which tells what a kernel's PTX costs in registers. It needs no GPU."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from hloscope.errors import CompilerBug, DeviceError


class Resources(NamedTuple):
    registers: int  # of one thread
    spilled_bytes: int


def find_ptxas() -> str | None:
    """The one from the nvidia-cuda-nvcc wheel, or else the toolkit's."""
    wheels = [str(Path(folder, "nvidia", "cu13", "bin")) for folder in sys.path if folder]
    return shutil.which("ptxas", path=os.pathsep.join([*wheels, *os.get_exec_path()]))


def assemble(ptx: str, capability: int = 90) -> Resources:
    ptxas = find_ptxas()
    if ptxas is None:
        raise DeviceError("Counting registers needs ptxas: `pip install nvidia-cuda-nvcc`.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, f"-arch=sm_{capability}", "--verbose", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise CompilerBug(f"ptxas refuses the kernel: {done.stderr.strip()}")
    return Resources(
        max(map(int, re.findall(r"Used (\d+) registers", done.stderr))),
        sum(map(int, re.findall(r"(\d+) bytes spill stores", done.stderr))),
    )
