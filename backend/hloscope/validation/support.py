"""What in a verified module cannot run, and why. Such a module still opens and steps."""

from collections import Counter
from collections.abc import Hashable
from functools import cache, partial
from typing import NamedTuple

from hloscope.errors import UnsupportedHlo
from hloscope.ir import Computation, DType, Instruction, Module, Shape, array_shape, tuple_shape
from hloscope.ir.devices import declared_devices
from hloscope.ir.groups import written_pairs
from hloscope.ir.shapes import MAX_RANK
from hloscope.ir.spmd import VirtualDevices, is_shard_map_boundary, named_devices, virtual_devices
from hloscope.ops import OPS, CannotRun, opcode_suggestion
from hloscope.ops.communication import (
    WITH_THE_HOST,
    Collective,
    DeviceId,
    PointToPoint,
    Wait,
)
from hloscope.ops.conversion import is_tiled, repacks
from hloscope.ops.decomposition import decomposed
from hloscope.ops.library.xla import CALLBACKS
from hloscope.ops.shard_map import boundary_placements
from hloscope.ops.traits import CALLS, FUSIBLE, NO_WORK
from hloscope.validation.unknowns import unknown_attributes, unknown_in_header
from hloscope.validation.verifier import computes_on_dynamic

_SELF_CONTAINED = FUSIBLE | NO_WORK | {"dot"}
_LISTED = 8
_TOKEN = array_shape(DType.TOKEN)
_LARGEST_ARRAY = 1 << 48  # bytes; more than any address space gives a process


class Obstacle(NamedTuple):
    instruction: Instruction
    reason: str
    computation: str

    def __str__(self) -> str:
        return f"{self.instruction} ({self.instruction.opcode}): {self.reason}"


def obstacles(module: Module) -> list[Obstacle]:
    computations = module.reachable()
    repeated = _repeated(computations)
    found, devices = [], cache(partial(virtual_devices, module))

    def reason_for(computation: Computation, each: Instruction) -> str:
        if each.opcode == "rng" and computation.name in repeated:
            return "it would repeat its numbers each time it runs; use rng-bit-generator"
        reason = why_not(module, computation, each)
        if not reason and is_shard_map_boundary(each):
            reason = _why_not_placed(module, computation, each, devices())
        if not reason and (names := unknown_attributes(each)):
            reason = _unknown("it has", names)
        return reason

    can_run: set[Hashable] = set()  # of the ops for which nothing around them matters
    for computation in computations:
        suspects = set()
        for use, each in computation.distinct_uses.items():
            if use in can_run:
                continue
            if each.opcode in _SELF_CONTAINED and not reason_for(computation, each):
                can_run.add(use)
            else:
                suspects.add(each.opcode)
        for each in computation.with_opcode(suspects) if suspects else ():
            if reason := reason_for(computation, each):
                found.append(Obstacle(each, reason, computation.name))
    if names := unknown_in_header(module):
        found.append(
            Obstacle(module.entry.root, _unknown("its module has", names), module.entry_name)
        )
    return found


def _unknown(subject: str, names: list[str]) -> str:
    return f"{subject} {', '.join(names)}, which hloscope does not know, and may change the result"


def skipped(module: Module) -> list[str]:
    """A note on what a run leaves out, if anything."""
    instructions = (each for body in module.reachable() for each in body.instructions)
    count = sum(x.attrs.get("custom_call_target") in CALLBACKS for x in instructions)
    note = f"{count} Python callback(s) with no result, such as jax.debug.print, are skipped."
    return [note] if count else []


def unknown_ops(module: Module) -> list[Instruction]:
    bodies = module.computations.values()
    return [
        each for body in bodies for each in body.with_opcode(body.possible_opcodes - OPS.keys())
    ]


def require_runnable(module: Module) -> None:
    if not (found := obstacles(module)):
        return
    first, *others = found
    lines = [f"  {each}" for each in others[:_LISTED]]
    if others:
        lines.insert(0, "Nor can these:")
    if others[_LISTED:]:
        lines.append(f"  and {len(others) - _LISTED} more")
    raise UnsupportedHlo(
        f"{first.instruction} ({first.instruction.opcode}) cannot run: {first.reason}",
        first.instruction.span,
        "\n".join([*lines, "The module's passes can still be explored."]),
        module.source,
    )


def why_not(module: Module, computation: Computation, instruction: Instruction) -> str:
    """Why `instruction` cannot run; empty where it can."""
    row, shape = OPS.get(instruction.opcode), instruction.shape
    if row is None:
        return ". ".join(
            filter(None, ["hloscope does not know this op", opcode_suggestion(instruction.opcode)])
        )
    if row.cannot_run:
        return row.cannot_run
    operands = computation.operand_shapes(instruction)
    if computes_on_dynamic(instruction, operands):
        return "it works on a dynamic shape"
    if shape.dtype is DType.OPAQUE:
        return f"kernels have no type {shape.dtype}"
    if row.needs_zero_and_sign and DType.F8E8M0FNU in (x.dtype for x in operands):
        return "f8e8m0fnu has no zero or sign; convert it to f32 first"
    if shape.nbytes > _LARGEST_ARRAY:
        return f"it needs {shape.nbytes:,} bytes, which no device has"
    if has_too_many_dimensions(shape):
        return f"it has more than {MAX_RANK} dimensions, which is past hloscope's limit"
    if is_elided(instruction):
        return (
            "its data was left out of the text. Dump with --xla_dump_large_constants, give it "
            "by name in an .npz of inputs, or have it made up (--invent-constants)"
        )
    if instruction.opcode == "bitcast" and not _is_plain_bitcast(operands[0], shape):
        return "it depends on a layout with tiles or odd packing"
    if issubclass(row, PointToPoint):
        return _why_not_paired(computation, instruction)
    if involves_other_devices(module, computation, instruction):
        return ""  # its groups are checked when a run lists them
    start = _start_of(computation, instruction) if issubclass(row, Wait) else None
    if start and why_not(module, computation, start):
        return f"it waits for {start}"
    if row.is_composite:
        try:
            decomposed(module, instruction, operands)
        except CannotRun as error:
            return error.message
    return ""


def involves_other_devices(
    module: Module, computation: Computation, instruction: Instruction
) -> bool:
    """Whether it is more than its meaning on one device, which is its decomposition."""
    if is_shard_map_boundary(instruction):
        operands = [x.shape.dims for x in computation.operands(instruction)]
        is_cut = operands != [leaf.dims for _, leaf in instruction.shape.leaves()]
        return is_cut or declared_devices(module) > 1
    if not issubclass(OPS[instruction.opcode], Collective | DeviceId):
        return False
    return declared_devices(module) > 1 or named_devices(instruction) > 1


def _why_not_placed(
    module: Module, computation: Computation, boundary: Instruction, devices: VirtualDevices
) -> str:
    if devices.replicas > 1:
        return "it is in a shard_map, in a module of several replicas that is not yet partitioned"
    try:
        boundary_placements(module, computation, boundary, devices.partitions)
    except CannotRun as error:
        return error.message
    return ""


def _why_not_paired(computation: Computation, op: Instruction) -> str:
    if op.attrs.get("is_host_transfer") == "true":
        return WITH_THE_HOST
    if op.opcode in ("send", "recv") and not written_pairs(op):
        return "it has no _xla_send_recv_source_target_pairs to say which devices it links"
    given = next((x.shape for x in computation.operands(op)), _TOKEN)
    data = given if op.opcode == "send" else next(iter(op.shape.elements), _TOKEN)
    started, done = tuple_shape([data, array_shape(DType.U32), _TOKEN]), tuple_shape([data, _TOKEN])
    if op.opcode == "recv-done" and not given.compatible(started):
        return f"its operand is not {started.text(layouts=False)}, as a recv gives"
    wanted = {"send-done": op.shape, "recv-done": done}.get(op.opcode, started)
    return "" if op.shape.compatible(wanted) else f"it must give {wanted.text(layouts=False)}"


def has_too_many_dimensions(shape: Shape) -> bool:
    return shape.rank > MAX_RANK or any(map(has_too_many_dimensions, shape.elements))


def is_elided(instruction: Instruction) -> bool:
    return instruction.opcode == "constant" and instruction.attrs["value"].arrays is None


def _start_of(computation: Computation, stage: Instruction) -> Instruction | None:
    while stage.opcode.endswith(("-done", "-update")) and stage.operands:
        stage = computation[stage.operands[0]]
    return stage if stage.opcode.endswith("-start") else None


def _is_plain_bitcast(source: Shape, target: Shape) -> bool:
    """Whether its meaning can be kept with tiles dropped and a byte for each sub-byte element."""
    if is_tiled(source) or is_tiled(target):
        same_tiles = source.layout.suffix.split("S(")[0] == target.layout.suffix.split("S(")[0]
        same_minor = source.physical_dims[-2:] == target.physical_dims[-2:]
        if not (same_tiles and same_minor):
            return False
    if repacks(source, target):
        return True
    is_packed = "E(" in source.layout.suffix + target.layout.suffix
    return source.nbytes == target.nbytes and not (is_packed and source.size != target.size)


def _repeated(computations: list[Computation]) -> set[str]:
    """The computations, given callees first, that may run more than once."""
    calls: Counter[str] = Counter()
    for computation in reversed(computations):
        for each in computation.callers:
            calls_once = each.opcode in CALLS or each.opcode == "conditional"
            is_once = calls_once and calls[computation.name] < 2
            for callee in each.callees:
                calls[callee] += 1 if is_once else 2
    return {name for name, count in calls.items() if count > 1}
