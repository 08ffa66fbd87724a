"""LLVM itself: optimising IR, and turning it into PTX or into code in this process."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from hloscope.errors import CompilerBug

GPU_TRIPLE = "nvptx64-nvidia-cuda"

Machine = Any
LlvmModule = Any


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def gpu_machine(capability: int) -> Machine:
    _initialize()
    # Newer cards compile sm_90's PTX; a name that LLVM does not know would give unusable text.
    known = max(each for each in (50, 60, 70, 75, 80, 86, 89, 90) if each <= max(capability, 50))
    target = llvm.Target.from_triple(GPU_TRIPLE)
    return target.create_target_machine(cpu=f"sm_{known}", features="+ptx81")


def _new_host_machine(level: int) -> Machine:
    _initialize()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu, features=features, opt=level, jit=True)


host_machine = cache(_new_host_machine)


def parse(text: str, machine: Machine) -> LlvmModule:
    # A context of its own lets the module's types and constants be freed with it.
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise CompilerBug(f"LLVM rejects a kernel: {error}") from error
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


def optimize(module: LlvmModule, machine: Machine, level: int = 1) -> LlvmModule:
    # Emitters unroll and vectorise as their plans say, so LLVM need not try.
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    with llvm.create_pass_builder(machine, options) as builder:
        builder.getModulePassManager().run(module, builder)
    return module


def define_symbol(name: str, address: int) -> None:
    """Let host code refer to `address` by `name`."""
    llvm.add_symbol(name, address)


class HostLibrary:
    """Object files loaded into this process, for as long as this lives."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        # The engine takes over its machine, so it cannot have the shared one.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_host_machine(0))
        for each in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(each))
        self._engine.finalize_object()

    @staticmethod
    def of(text: str) -> "HostLibrary":
        machine = host_machine(2)
        return HostLibrary([machine.emit_object(optimize(parse(text, machine), machine))])

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
