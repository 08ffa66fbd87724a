"""LLVM itself: optimising IR, and turning it into PTX or into code in this process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from hloscope.errors import CompilerBug

GPU_TRIPLE = "nvptx64-nvidia-cuda"
_OPTIMIZATION = 1  # the emitters leave little for higher levels to find

LlvmModule = Any

# The search for CRC loops takes minutes on a short reduction over f8, and no kernel has one.
if llvm.llvm_version_info[0] == 22:  # an option that LLVM does not know would end the process
    llvm.set_option("", "-disable-loop-idiom-hashrecognize")


class _Concurrent(threading.local):
    """Stands in for llvmlite's lock in the two calls that take LLVM's time.

    llvmlite lets one thread at a time into LLVM, since its users share one context. LLVM itself
    only asks that threads share no context and no target machine.
    """

    is_on = False

    def __enter__(self) -> None:
        if not self.is_on:
            llvm.ffi.lib._lock.__enter__()

    def __exit__(self, *error: object) -> None:
        if not self.is_on:
            llvm.ffi.lib._lock.__exit__(*error)


_concurrent = _Concurrent()
for _name in "LLVMPY_RunNewModulePassManager", "LLVMPY_TargetMachineEmitToMemory":
    with suppress(AttributeError):  # another llvmlite may keep threads waiting, but still works
        getattr(llvm.ffi.lib, _name)._lock = _concurrent


class Machine:
    """A processor that LLVM makes code for. Threads may use it at the same time."""

    def __init__(self, triple: str, cpu: str, features: str, level: int, few_passes: bool) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self.identity = (
            llvmlite.__version__,
            _OPTIMIZATION,
            triple,
            cpu,
            features,
            level,
            few_passes,
        )
        self.is_gpu, self._few_passes = triple == GPU_TRIPLE, few_passes
        create = llvm.Target.from_triple(triple).create_target_machine
        self.new_target = partial(create, cpu, features, level, jit=not self.is_gpu)
        target = self.new_target()
        self._triple, self._data_layout = target.triple, str(target.target_data)
        self._idle = [target]

    @contextmanager
    def _target(self) -> Iterator[Any]:
        """A target machine that no other thread uses."""
        try:
            target = self._idle.pop()
        except IndexError:
            target = self.new_target()
        _concurrent.is_on = True
        try:
            yield target
        finally:
            _concurrent.is_on = False
            self._idle.append(target)

    def parse(self, text: str) -> LlvmModule:
        # A context of its own lets the module's types and constants be freed with it.
        module = None
        try:
            module = llvm.parse_assembly(text, llvm.create_context())
            module.verify()
        except RuntimeError as error:
            if module is not None:  # the cycle collector might free its context first
                module.close()
            raise CompilerBug(f"LLVM rejects a kernel: {error}") from error
        module.triple, module.data_layout = self._triple, self._data_layout
        return module

    def optimize(self, module: LlvmModule) -> LlvmModule:
        # Emitters unroll and vectorise as their plans say, so LLVM need not try.
        options = llvm.create_pipeline_tuning_options(speed_level=_OPTIMIZATION)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with self._target() as target, llvm.create_pass_builder(target, options) as builder:
            if self._few_passes:
                passes = llvm.create_new_module_pass_manager()
                passes.add_always_inliner_pass()
                passes.add_sroa_pass()
                passes.add_instruction_combine_pass()
                passes.add_aggressive_dce_pass()
                passes.add_simplify_cfg_pass()
            else:
                passes = builder.getModulePassManager()
            passes.run(module, builder)
        return module

    def emit(self, module: LlvmModule) -> bytes:
        """PTX for a GPU, and an object file for the host."""
        with self._target() as target:
            if self.is_gpu:
                return str(target.emit_assembly(module)).encode()
            return bytes(target.emit_object(module))


@cache
def gpu_machine(capability: int) -> Machine:
    # Newer cards compile sm_90's PTX; a name that LLVM does not know would give unusable text.
    known = max(each for each in (50, 60, 70, 75, 80, 86, 89, 90) if each <= max(capability, 50))
    return Machine(GPU_TRIPLE, f"sm_{known}", "+ptx81", 2, few_passes=False)


@cache
def host_machine(level: int, few_passes: bool = False) -> Machine:
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return Machine(llvm.get_process_triple(), cpu, features, level, few_passes)


def cpu_machine() -> Machine:
    """For code from a `HoistingFunction`, in which the standard pipeline finds little more."""
    return host_machine(2, few_passes=True)


def define_symbol(name: str, address: int) -> None:
    """Let host code refer to `address` by `name`."""
    llvm.add_symbol(name, address)


class HostLibrary:
    """Object files loaded into this process, for as long as this lives."""

    def __init__(self, objects: Sequence[bytes]) -> None:
        # The engine takes over its machine, so it cannot have the shared one.
        empty = llvm.parse_assembly("")
        self._engine = llvm.create_mcjit_compiler(empty, host_machine(0).new_target())
        if objects:  # without any, LLVM would crash
            self._engine.remove_module(empty)  # or it would be compiled
        for each in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(each))
        self._engine.finalize_object()

    @staticmethod
    def of(text: str) -> "HostLibrary":
        machine = host_machine(2)
        return HostLibrary([machine.emit(machine.optimize(machine.parse(text)))])

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
