import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from llvmlite.binding import ffi

import hloscope
from hloscope.codegen import cache, llvm
from hloscope.errors import CompilerBug
from hloscope.hardware import host
from support.devices import module_of


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOSCOPE_HOME", str(tmp_path))
    return tmp_path / "cache" / "kernels"


def plus(constant):
    module = module_of(f"ROOT y = f32[] add(f32[] parameter(0), f32[] constant({constant}))")
    return hloscope.compile(module, "cpu").run([np.float32(1)])[0]


def test_a_kernel_is_compiled_once_for_all_processes(folder, monkeypatch):
    assert plus(2) == 3
    monkeypatch.delattr(llvm.Machine, "emit")
    assert plus(2) == 3
    assert folder.stat().st_mode & 0o777 == 0o700


def test_kernels_that_differ_in_a_constant_do_not_meet(folder):
    assert (plus(2), plus(2.5)) == (3, 3.5)


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-9] + b"x" * 9])
def test_a_damaged_file_is_made_again(folder, damage):
    plus(2)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert plus(2) == 3
    assert path.read_bytes() == whole


def test_a_home_that_cannot_be_written_only_costs_time(folder):
    folder.parent.write_text("a file in the folder's place")
    assert plus(2) == 3


def test_old_files_make_room(folder, monkeypatch):
    for constant in range(2, 8):
        plus(constant)
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * next(folder.iterdir()).stat().st_size)
    cache._room.clear()
    for constant in range(9, 14):
        plus(constant)
        assert len(list(folder.iterdir())) == 3


def test_threads_compile_to_the_same_bytes(folder, monkeypatch):
    monkeypatch.setattr(cache, "host", lambda: replace(host(), cores=4))
    body = "ROOT y = f32[70,9000] reverse(f32[70,9000] parameter(0)), dimensions={0}"
    for device in "simulator", "cpu":
        (kernel,) = hloscope.compile(module_of(body), device).kernels
        texts = [f"{kernel.llvm_ir()}; {number}" for number in range(8)]
        assert len(set(cache.compile_all(texts, kernel.work.machine))) == 1


def test_the_long_calls_do_not_take_llvmlites_lock():
    """If a new llvmlite locks in another way, kernels would be compiled on one core."""
    assert ffi.lib.LLVMPY_ParseAssembly._lock is ffi.lib._lock
    for name in "LLVMPY_RunNewModulePassManager", "LLVMPY_TargetMachineEmitToMemory":
        assert getattr(ffi.lib, name)._lock is llvm._concurrent


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("texts", [["", "no IR"], ["no IR", ""]])
def test_an_error_in_any_thread_is_raised_here(texts):
    before = sys.getswitchinterval()
    with pytest.raises(CompilerBug, match="LLVM rejects a kernel"):
        cache.compile_all(texts, llvm.host_machine(0))
    assert sys.getswitchinterval() == before


def test_a_rejected_kernel_that_is_kept_in_a_cycle_does_not_end_the_process():
    script = r"""
import gc
from hloscope.codegen import llvm
def reject():
    try:
        llvm.cpu_machine().parse("define i32 @f() { %a = add i32 %a, 1  ret i32 %a }")
    except Exception as error:
        kept = error
        print(type(kept).__name__)
for _ in range(5):
    reject()
    gc.collect()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "CompilerBug\n" * 5)
