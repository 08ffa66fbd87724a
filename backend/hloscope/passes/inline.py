"""Inlining: afterwards only loops, branches and reducers are computations of their own."""

import re
from collections.abc import Callable
from functools import lru_cache

from hloscope.errors import UnsupportedHlo
from hloscope.ir import Computation, Instruction, Literal, Module, Shape
from hloscope.ir.attribute_text import legal_name, quoted
from hloscope.ir.attributes import CALLEE_ATTRIBUTES
from hloscope.ir.devices import declared_devices, replicas
from hloscope.ir.spmd import WHOLE_ARRAYS, flagged, has_flag, virtual_devices
from hloscope.ops.shard_map import with_manual_axes
from hloscope.ops.traits import ASYNC_DONE, ASYNC_START, ASYNC_UPDATE, CALLS, CONTROL_FLOW
from hloscope.passes import editing
from hloscope.passes.context import Context
from hloscope.passes.layout.bitcasts import convert_packed_bitcasts, lift_bitcasts
from hloscope.passes.layout.pins import pin_layouts
from hloscope.passes.rewriter import Rewriter
from hloscope.validation.unknowns import IGNORED, unknown_attributes, unknown_in_header

MAX_INSTRUCTIONS = 2_000_000
"""Of the flattened module. A few nested calls can multiply a small one past any memory."""

_WAITS = ASYNC_UPDATE | ASYNC_DONE
_CALLS = ASYNC_START | CALLS
_FLATTENED = _CALLS | CONTROL_FLOW
_OP_NAME = re.compile(r'\bop_name="((?:[^"\\]++|\\.)++)"')
_PLACE = re.compile(r'\b(?:stack_frame_id|source_\w+)=(?:"(?:[^"\\]++|\\.)*+"|\d+)')


def run(rewriter: Rewriter, context: Context) -> None:
    module = rewriter.module
    reachable = module.reachable()
    _require_bounded_size(module, reachable)
    if "entry_computation_layout" not in module.attrs:
        rewriter.set_header("entry_computation_layout", module.signature)
        rewriter.record("bind_entry_layouts", "the layouts of the entry's parameters and root bind")
    _bind_devices(rewriter)
    _note_unknown_attributes(rewriter, reachable)
    for computation in reachable:
        convert_packed_bitcasts(rewriter, computation)
        lift_bitcasts(rewriter, computation)
        pin_layouts(rewriter, computation)
        _split_tuple_constants(rewriter, computation)

    # A reducer may be shared, but buffer assignment needs one caller for each loop body or branch.
    taken = {
        name
        for computation in reachable
        for each in computation.callers
        if each.opcode not in _FLATTENED
        for name in each.callees
    }
    pending, seen = [module.entry], {module.entry_name}
    for computation in pending:
        _inline_all(rewriter, computation)
        for each in computation.callers:
            if each.opcode in CONTROL_FLOW:
                each = _own_callees(rewriter, computation, each, taken)
            for name in each.callees:
                if name not in seen:
                    seen.add(name)
                    pending.append(module.computations[name])
    editing.remove_unreachable(rewriter)


def _bind_devices(rewriter: Rewriter) -> None:
    """Put in the header what only shardings and groups say, since later passes may drop those."""
    module = rewriter.module
    devices, header = virtual_devices(module), dict[str, str]()
    if devices.replicas != replicas(module):
        header["replica_count"] = str(devices.replicas)
    if devices.partitions != declared_devices(module) // replicas(module):
        header["num_partitions"] = str(devices.partitions)
    if devices.is_whole and not has_flag(module, WHOLE_ARRAYS):
        header["frontend_attributes"] = flagged(module, WHOLE_ARRAYS)
    for key, value in header.items():
        rewriter.set_header(key, value)
    if header:
        count = devices.replicas * devices.partitions
        where = f"{count} virtual devices" if count > 1 else "one device, with whole arrays"
        rewriter.record("bind_devices", f"the module runs on {where}")
    for computation in module.reachable() if devices.is_whole else ():
        for each in computation.instructions:
            if (bound := with_manual_axes(computation, each)) is not each:
                rewriter.put(computation, bound)
                rewriter.record("bind_devices", f"{each} keeps the manual axes of its call", each)


def _note_unknown_attributes(rewriter: Rewriter, computations: list[Computation]) -> None:
    """List unknown attributes in the header, so that they stop a run even if a pass drops them."""
    found = {
        name: each
        for computation in computations
        for each in computation.distinct_uses.values()
        if each.attrs
        for name in unknown_attributes(each)
    }
    if found:
        names = dict.fromkeys([*unknown_in_header(rewriter.module), *map(legal_name, found)])
        rewriter.set_header(IGNORED, quoted(" ".join(names)))
        why = f"the passes ignore {editing.listed(found)}, which hloscope does not know"
        rewriter.record("unknown_attributes", why, *found.values())


def _require_bounded_size(module: Module, callees_first: list[Computation]) -> None:
    sizes: dict[str, int] = {}
    for computation in callees_first:
        size = len(computation)
        for each in computation.callers:
            if each.opcode in _FLATTENED:
                size += sum(sizes[name] for name in each.callees)
                if size > MAX_INSTRUCTIONS:
                    raise UnsupportedHlo(
                        f"inlining {each} gives more than {MAX_INSTRUCTIONS:,} instructions",
                        each.span,
                        hint="Use a loop where one computation is called very many times.",
                    )
        sizes[computation.name] = size


def _inline_all(rewriter: Rewriter, computation: Computation) -> None:
    """Outermost calls first, so that each instruction is copied only to where it ends up."""
    pending = [each.id for each in computation.with_opcode(_CALLS)]
    for id in pending:
        added = _inline(rewriter, computation, computation[id])
        pending += [each.id for each in added if each.opcode in _CALLS]
    if computation.with_opcode(_WAITS):
        for each in computation.post_order():
            if each.opcode in _WAITS and each.id in computation:
                _stop_waiting(rewriter, computation, computation[each.id])


def _inline(rewriter: Rewriter, computation: Computation, call: Instruction) -> list[Instruction]:
    callee, operands = rewriter.module.computations[call.callees[0]], computation.operands(call)
    given = dict(zip((each.id for each in callee.parameters), operands, strict=True))
    clones = editing.copy_into(rewriter, computation, callee, given, _scoping(call))
    result = clones[callee.root_id]
    added = [clone for id, clone in clones.items() if id not in given]
    # In a scheduled module, edges around a fusion guard the buffers of an earlier compilation.
    if not (call.opcode == "fusion" and rewriter.module.attrs.get("is_scheduled")):
        successor = None if callee.root_id in given else result
        editing.move_control_edges(rewriter, computation, call, successor)
    if call.opcode in ASYNC_START:  # it finishes at once, and needs no context
        build = editing.builder(rewriter, computation, call)
        context = map(build.zeros, call.shape.elements[2:])
        result = build.pack(build.pack(*operands), result, *context)
    rewriter.replace_uses(computation, call, result)
    rewriter.remove(computation, call)
    why = f"{call} is replaced by the {len(added)} instruction(s) of {callee.name}"
    rewriter.record("inline", why, call)
    return added


def _stop_waiting(rewriter: Rewriter, computation: Computation, each: Instruction) -> None:
    (started,) = computation.operands(each)
    if started.opcode.endswith(("-start", "-update")):
        return  # an op that stays asynchronous
    index = (1,) if each.opcode in ASYNC_DONE else ()
    result = editing.element(rewriter, computation, started, index)
    editing.move_control_edges(rewriter, computation, each, None)
    editing.replace(rewriter, computation, each, result)
    rewriter.record("inline", f"{each} has nothing to wait for", each)


def _scoping(call: Instruction) -> Callable[[str], str]:
    """Puts the scope of `call` before an op_name, since JAX writes callees' names relative.

    Ops of JAX's own library functions have no source line either, and get the call's.
    """
    if call.opcode != "call" or not (outer := _OP_NAME.search(call.metadata)):
        return str
    scope, place = outer[1], "".join(f" {field}" for field in _PLACE.findall(call.metadata))
    outermost = scope.partition("/")[0]

    def scoped(metadata: str) -> str:
        if not (parts := _around_op_name(metadata)):
            return metadata or call.metadata
        before, name, after, has_place = parts
        if name.partition("/")[0] != outermost:  # older versions write full names
            name = f"{scope}/{name}"
        return f'{before}op_name="{name}"{"" if has_place else place}{after}'

    return scoped


@lru_cache(maxsize=1 << 12)
def _around_op_name(metadata: str) -> tuple[str, str, str, bool] | None:
    """The text before the op_name, the name, the text after it, and whether it has a line."""
    if not (name := _OP_NAME.search(metadata)):
        return None
    return metadata[: name.start()], name[1], metadata[name.end() :], bool(_PLACE.search(metadata))


def _own_callees(
    rewriter: Rewriter, computation: Computation, caller: Instruction, taken: set[str]
) -> Instruction:
    """Give `caller` its own copy of each computation that has a caller already."""

    def own(name: str) -> str:
        if name not in taken:
            taken.add(name)
            return name
        source, clone = rewriter.module.computations[name], rewriter.add_computation(name)
        rewriter.set_root(clone, editing.copy_into(rewriter, clone, source, {})[source.root_id])
        return clone.name

    names = {key: caller.attrs[key] for key in CALLEE_ATTRIBUTES if key in caller.attrs}
    owned = {k: own(v) if isinstance(v, str) else tuple(map(own, v)) for k, v in names.items()}
    if owned != names:
        caller = rewriter.put(computation, caller.with_attrs(**owned))
        why = f"{caller} gets its own copy of a computation that is also called elsewhere"
        rewriter.record("flatten_call_graph", why, caller)
    return caller


def _split_tuple_constants(rewriter: Rewriter, computation: Computation) -> None:
    for each in computation.with_opcode({"constant"}):
        if each.shape.is_tuple:
            whole = _split(rewriter, computation, each)
            editing.move_control_edges(rewriter, computation, each, whole)
            editing.replace(rewriter, computation, each, whole)
            rewriter.record("split_constant", f"{each} becomes a tuple of array constants", each)


def _split(rewriter: Rewriter, computation: Computation, constant: Instruction) -> Instruction:
    build = editing.builder(rewriter, computation, constant)
    data = constant.attrs["value"].arrays
    arrays = iter(data or ())

    def part(shape: Shape) -> Instruction:
        if shape.is_tuple:
            return build.op("tuple", *map(part, shape.elements), shape=shape)
        value = Literal(None) if data is None else Literal.of(next(arrays))
        return build.op("constant", shape=shape, value=value)

    return part(constant.shape)
