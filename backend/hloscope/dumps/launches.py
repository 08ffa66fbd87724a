"""What an optimised module launches, in order, and the bytes that each launch must move."""

from collections.abc import Collection
from contextlib import suppress

from hloscope.analysis.loops import SEQUENTIAL_CALLS, trip_count
from hloscope.ir import Computation, Instruction, Module, ShapeIndex
from hloscope.ir.backend_config import backend_config
from hloscope.ir.index import ModuleIndex
from hloscope.ir.tiling import stored_bytes
from hloscope.ops.custom_call import cost_estimate_of, scratch_of, target_of
from hloscope.ops.traits import NO_WORK, READS_PART

_FREE_TARGETS = ("AllocateBuffer", "Pin", "Unpin", "CreateBuffer", "__nop", "nop")
_SMALL_CALL = 'xla_cpu_small_call="true"'
_UPDATES = {"dynamic-update-slice": 1, "scatter": 2}  # these write only this operand's worth


def launches(hlo: ModuleIndex, kernels: Collection[int] = ()) -> list[Instruction]:
    """The instructions that do work. A loop whose id is among `kernels` runs as one kernel."""
    found, seen = [], set()
    pending = hlo.module.entry.instructions[::-1]
    while pending:
        each = pending.pop()
        if each.id in kernels or _is_small_call(each) or not _is_free(each):
            found.append(each)
        elif each.opcode in SEQUENTIAL_CALLS:
            for body in reversed(hlo.callees(each)):
                if body.name not in seen:
                    seen.add(body.name)
                    pending += body.instructions[::-1]
    return found


def _is_small_call(each: Instruction) -> bool:
    """A CPU compiles a `call` that it has put around a small loop as one kernel."""
    return each.opcode == "call" and _SMALL_CALL in each.attrs.get("frontend_attributes", "")


def _is_free(each: Instruction) -> bool:
    return (
        each.opcode in NO_WORK
        or each.opcode in SEQUENTIAL_CALLS
        or each.opcode.endswith(("-done", "-update"))
        or target_of(each) in _FREE_TARGETS
    )


def dumped_trip_count(module: Module, home: Computation, loop: Instruction) -> int | None:
    """XLA's own count where it states one, for `executions`."""
    # Nothing has verified a dump, and it may lack the loop's computations.
    with suppress(LookupError, ValueError, TypeError):
        known = backend_config(loop).get("known_trip_count")
        return trip_count(module, home, loop) if known is None else int(known.get("n", 0))
    return None


def result_index(instruction: Instruction) -> ShapeIndex:
    """Where its real result is. An asynchronous start also gives its operands and a context."""
    opcode = instruction.opcode
    if (
        not (opcode.endswith("-start") and instruction.shape.elements[1:])
        or opcode == "all-reduce-start"
    ):
        return ()
    return (0,) if opcode == "copy-start" else (1,)


def fused_body(hlo: ModuleIndex, launch: Instruction) -> Computation | None:
    """The computation of a fusion, asynchronous or not."""
    is_fusion = launch.opcode in ("fusion", "fusion-start")
    return next(iter(hlo.callees(launch)), None) if is_fusion else None


def past_bitcasts(home: Computation, each: Instruction) -> Instruction:
    while each.opcode == "bitcast" and each.operands:
        each = home[each.operands[0]]
    return each


def traffic(hlo: ModuleIndex, launch: Instruction) -> tuple[int | None, int | None]:
    """The bytes read and written, if each is touched once. None where an extent is not known."""
    if _is_free(launch) and launch.opcode not in SEQUENTIAL_CALLS:
        return 0, 0
    operands = [hlo.records[id] for id in dict.fromkeys(launch.operands)]
    if body := fused_body(hlo, launch):
        read = sum(_read(hlo, each, body.users(each)) for each in body.parameters)
        written = sum(_written(hlo, each) for each in body.results)
    else:
        read, written = sum(_read(hlo, each, [launch]) for each in operands), _written(hlo, launch)
    if (estimate := cost_estimate_of(launch)) and (accessed := estimate.bytes_accessed):
        # It is one figure, of which the results must be a part.
        return max(0, accessed - written), min(accessed, written)
    return (
        None if any(each.shape.is_unbounded for each in operands) else read,
        None if launch.shape.is_unbounded else written,
    )


def _read(hlo: ModuleIndex, array: Instruction, users: list[Instruction]) -> int:
    whole, parts = stored_bytes(array.shape), 0
    readings = [(user, array) for user in users]
    for user, read in readings:  # grows as it goes
        is_first = user.operands.count(read.id) == 1 and user.operands[0] == read.id
        if user.opcode == "bitcast":
            readings += [(each, user) for each in hlo.homes[user.id].users(user)]
        elif is_first and user.opcode in READS_PART:
            parts += stored_bytes(user.shape)
        elif is_first and user.opcode in _UPDATES:
            parts += _written(hlo, user) * (user.opcode == "scatter")
        else:
            return whole
    return min(whole, parts)


def _written(hlo: ModuleIndex, root: Instruction) -> int:
    maker = past_bitcasts(hlo.home(root.id), root)
    if not maker.shape.is_tuple and (update := hlo.operand(maker, _UPDATES.get(maker.opcode, -1))):
        return min(stored_bytes(update.shape), stored_bytes(root.shape))
    if _is_scratch(hlo, maker):
        return 0
    scratch = scratch_of(root)
    whole = stored_bytes(root.shape.at(result_index(root)))
    return whole if scratch is None else whole - stored_bytes(scratch)


def _is_scratch(hlo: ModuleIndex, root: Instruction) -> bool:
    """Whether a fusion gives it only so that XLA allocates working memory for a library inside."""
    call = hlo.operand(root, 0) if root.opcode == "get-tuple-element" else None
    if call and scratch_of(call):
        return root.attrs.get("index") == len(call.shape.elements) - 1
    return target_of(root) in _FREE_TARGETS
