"""A run from start to finish: inputs, results, the check against the reference and kernel times."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from hloscope.analysis import agreement
from hloscope.analysis.evaluator import evaluate
from hloscope.analysis.inputs import (
    InputKind,
    fill_elided_constants,
    load_inputs,
    make_inputs,
    module_inputs,
    save_arrays,
)
from hloscope.analysis.support import is_elided, require_runnable
from hloscope.hardware import Hardware
from hloscope.ir import Array, Module
from hloscope.passes.context import Options
from hloscope.runtime import diagnose
from hloscope.runtime.devices import default_device_name, device_status, open_device
from hloscope.runtime.executable import Executable, ThunkTime, compile
from hloscope.views.arrays import ArrayView, array_view, finite_or_none
from hloscope.views.origins import innermost_lines
from hloscope.views.session import Session
from hloscope.views.summary import Blocker, blockers

DeviceName = Literal["gpu", "simulator", "cpu"]

_TIMING = {
    "gpu": "measured on the GPU",
    "cpu": "measured on the CPU",
    "simulator": "measured in the simulator, which says nothing of a GPU's speed",
}


@dataclass(frozen=True)
class Device:
    name: str
    available: bool
    description: str
    is_default: bool
    hardware: Hardware | None


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: str


@dataclass(frozen=True)
class Interface:
    parameters: list[Parameter]
    obstacles: list[Blocker]
    has_elided_constants: bool


@dataclass(frozen=True)
class RunRequest:
    device: DeviceName | None = None  # by default the GPU where one works, else the CPU
    inputs: InputKind = "random"
    seed: int = 0
    files: tuple[str, ...] = ()  # ids of uploaded .npy and .npz files, in place of `inputs`
    check: bool = True
    find_nonfinite: bool = False
    invent_constants: bool = False


@dataclass(frozen=True)
class Phase:
    phase: str


@dataclass(frozen=True)
class Check:
    agrees: bool
    largest_error: float | None  # absolute; None where a NaN or an infinity differs
    tolerance: float
    message: str


@dataclass(frozen=True)
class Culprit:
    """Where a run first goes wrong."""

    id: int | None  # None where nothing was found
    message: str


@dataclass(frozen=True)
class KernelTime:
    """Over all calls."""

    id: int
    name: str
    kind: str
    calls: int
    seconds: float
    bytes: int
    operations: int


@dataclass(frozen=True)
class RunReport:
    id: str  # of the results' file
    device: str
    description: str
    timing: str  # what kind of figures the times are
    notes: list[str]
    compile_seconds: float  # passes and plans
    results: list[ArrayView]
    check: Check | None
    culprit: Culprit | None
    times: list[KernelTime]
    hardware: Hardware


def devices() -> list[Device]:
    default = default_device_name()
    return [
        Device(
            name,
            available,
            description,
            name == default,
            open_device(name).hardware if available else None,
        )
        for name, available, description in device_status()
    ]


def interface(session: Session) -> Interface:
    session.step(1)  # verifies
    module = session.module
    return Interface(
        [Parameter(name, shape.text(layouts=False)) for name, shape in module_inputs(module)],
        blockers(module),
        _has_elided_constants(module),
    )


def run(
    module: Module,
    options: Options,
    request: RunRequest,
    files: Sequence[Path | IO[bytes]],
    output: Path | None,
) -> Iterator[Phase | RunReport]:
    """Announces each phase, and ends with the report."""
    yield Phase("Running the passes")
    notes = []
    if request.invent_constants and _has_elided_constants(module):
        module = fill_elided_constants(module)
        notes.append("Elided constants hold made-up values, so only the times mean anything.")
    began = time.perf_counter()
    executable = compile(module, request.device, options)
    compile_seconds = time.perf_counter() - began
    require_runnable(module)
    device = executable.device
    device.allocator.require(executable.compilation.buffers.total_bytes)

    yield Phase("Preparing inputs")
    inputs = (
        load_inputs(module, files) if files else make_inputs(module, request.inputs, request.seed)
    )
    yield Phase(f"Generating code and running on the {device.name}")
    results, times = executable.profile(inputs)
    if output:
        with output.open("wb") as file:
            save_arrays(file, results)

    check = culprit = None
    if request.check:
        yield Phase("Evaluating the reference")
        check = _check(module, executable, results, evaluate(module, inputs))
    if check and not check.agrees:
        yield Phase("Looking for the first kernel that differs")
        culprit = _culprit(
            module,
            diagnose.first_mismatch(executable, inputs),
            "No kernel differs from the reference.",
        )
    elif request.find_nonfinite:
        yield Phase("Looking for the first NaN or infinity")
        culprit = _culprit(
            module, diagnose.first_nonfinite(executable, inputs), "No NaN or infinity appears."
        )

    shapes = [leaf for _, leaf in module.signature.result.leaves()]
    yield RunReport(
        output.name if output else "",
        device.name,
        device.description,
        _TIMING[device.name],
        notes + executable.notes,
        compile_seconds,
        [array_view(*pair) for pair in zip(results, shapes, strict=True)],
        check,
        culprit,
        _kernel_times(executable, times),
        device.hardware,
    )


def _has_elided_constants(module: Module) -> bool:
    return any(is_elided(each) for body in module.reachable() for each in body.instructions)


def _check(
    module: Module, executable: Executable, results: list[Array], expected: list[Array]
) -> Check:
    tolerance = agreement.tolerance(module, executable.uses_tf32)
    found = agreement.compare_all(results, expected, tolerance)
    largest = max((each.largest_error for each in found), default=0.0)
    wrong = [(number, each) for number, each in enumerate(found) if not each.agrees]
    if wrong:
        number, first = wrong[0]
        message = (
            f"Differs from the reference in {len(wrong)} of {len(found)} results. In result "
            f"{number} the error is up to {first.largest_error:.3g}, worst at "
            f"{list(first.worst_index)}."
        )
    elif largest:
        message = f"Agrees with the reference: the largest error is {largest:.3g}."
    else:
        message = "Agrees with the reference exactly."
    return Check(not wrong, finite_or_none(largest), tolerance, message)


def _culprit(module: Module, finding: diagnose.Finding | None, otherwise: str) -> Culprit:
    if finding is None:
        return Culprit(None, otherwise)
    kernel, instruction, iterations, what = finding
    places = [f"in {kernel}"] if kernel and kernel.id != instruction.id else []
    places += [f"in iteration {'.'.join(map(str, iterations))}"] * bool(iterations)
    places += [f"from {line}" for line in innermost_lines(module, [instruction])]
    places += [f"line {instruction.span.line} of the HLO"] if instruction.span else []
    return Culprit(instruction.id, f"Where it starts: {', '.join([what, *places])}.")


def _kernel_times(executable: Executable, times: list[ThunkTime]) -> list[KernelTime]:
    costs = {each.instruction.id: each.cost for each in executable.kernels}
    return [
        KernelTime(
            id,
            name,
            kind,
            calls,
            seconds,
            calls * (costs[id].bytes_read + costs[id].bytes_written),
            calls * costs[id].operations,
        )
        for name, id, kind, calls, seconds in times
    ]
