"""The copies in XLA's result, each traced back to the pass that added it."""

from itertools import groupby, pairwise
from typing import NamedTuple

from hloscope.analysis.loops import executions
from hloscope.dumps import aliasing, collective_layouts, layouts
from hloscope.dumps.dump import Dump
from hloscope.dumps.launches import dumped_trip_count, result_index
from hloscope.dumps.transitions import MOVES, DumpedMove, step_of
from hloscope.ir import Instruction, Shape
from hloscope.ir.index import ModuleIndex
from hloscope.ir.tiling import is_on_host, memory_space, tiling_of
from hloscope.passes.copies import Constraint, CopyKind, CopyRecord


class _Cause(NamedTuple):
    kind: CopyKind
    rule: str
    why: str
    remedy: str = ""
    have: Constraint | None = None
    want: Constraint | None = None


def copies_of(dump: Dump) -> list[tuple[CopyRecord, list[int]]]:
    """Each copy as it was added, and the ids that it has in the result.

    There a GPU's layout copies are transposes. Copies that are gone by the end are left out.
    """
    final = dump.index(dump.last)
    if any(map(final.with_opcode, MOVES)):
        dump.trace_ahead()
    descendants: dict[int, list[int]] = {}
    for each in final.order:
        if (
            each.opcode in MOVES
            and each.operands
            and (original := original_copy(dump, final, each)) is not None
        ):
            descendants.setdefault(original, []).append(each.id)
    counts = executions(final.module, trips_of=dumped_trip_count)
    traced = []
    for step, ids in groupby(sorted(descendants), step_of):
        hlo = dump.index(step)
        for id in ids:
            last = final.records[descendants[id][0]]
            home = final.homes[(final.outermost_fusion(last.id) or last).id].name
            record = _record(dump, hlo, hlo.records[id], final, last)
            record = record._replace(computation=home, trips=counts.get(home))
            traced.append((record, descendants[id]))
    return traced


def original_copy(dump: Dump, hlo: ModuleIndex, each: Instruction) -> int | None:
    """The earliest copy whose work `each`, a copy or a transpose of `hlo`, still does.

    A copy of the input may be a sharding constraint, so one of another size or that did not yet
    reorder does not count. Without its steps, a transpose shows as a copy only beside a collective.
    """
    now = DumpedMove.of(hlo, each)
    found = None if each.opcode == "transpose" else each.id
    if found is None and not now.reorders:
        return None
    for later, earlier in pairwise(dump.lineage.ancestors(each.id)):
        step = dump.transition(step_of(later))
        move = step.moves.get(earlier) if step else None
        if move is None or move.size != now.size:
            break
        if move.opcode != "transpose" and (move.reorders or not now.reorders):
            found = earlier
    if found is None and collective_layouts.served_by(hlo, each):
        return each.id
    return found


def _record(
    dump: Dump, hlo: ModuleIndex, copy: Instruction, final: ModuleIndex, last: Instruction
) -> CopyRecord:
    step = step_of(copy.id)
    kind, rule, why, remedy, have, want = _cause(dump, hlo, copy, final, last)
    # Tiles and memory spaces are assigned late, so the result has the truer shape.
    shown = copy if last.opcode == "transpose" else last
    if copy.opcode != "transpose" and (author := dump.steps[step].author):
        why += f". XLA's {author} added it" + f", as {copy}" * (shown.name != copy.name)
    elif dump.last and not step and dump.stages[0].title == "before_optimizations":
        why += ". It is in the input already"
    shape = shown.shape.at(result_index(shown))
    return CopyRecord(copy.id, shown.name, kind, "", shape, None, rule, why, remedy, have, want)


def _cause(
    dump: Dump, hlo: ModuleIndex, copy: Instruction, final: ModuleIndex, last: Instruction
) -> _Cause:
    if copy.opcode == "transpose":
        return _around_collective(hlo, copy)
    before, after = _shapes(hlo, copy)
    if before.layout.minor_to_major != after.layout.minor_to_major:
        return _of_layouts(hlo, copy, is_for_cpu=dump.device == "CPU")
    was_transfer = memory_space(before) != memory_space(after)
    before, after = _shapes(final, last)
    name = final.title(last.operands[0])
    is_retiled = tiling_of(before) != tiling_of(after)
    # A TPU puts arrays in its fast memories late, whatever a copy of them was added for.
    is_transfer = was_transfer and not (is_retiled and final.fusion_around(last.id))
    if is_on_host(before) != is_on_host(after) or (
        is_transfer and memory_space(before) != memory_space(after)
    ):
        return _transfer(name, before, after, is_for_tpu=bool(tiling_of(after)))
    if is_retiled:
        tilings = (tiling_of(each) or "none" for each in (before, after))
        why = f"It changes only the tiling of {name}, from {' to '.join(tilings)}"
        return _Cause("layout", "tiling", f"{why}. XLA does not record why it chose the two")
    if before.layout.minor_to_major != after.layout.minor_to_major and last.opcode == "copy":
        why = f"Its cause is unknown: it came to reorder {name} only after it was added"
        return _Cause("layout", "unknown", why)
    return _Cause("aliasing", *aliasing.reason_for(final, last))


def _shapes(hlo: ModuleIndex, copy: Instruction) -> tuple[Shape, Shape]:
    return hlo.records[copy.operands[0]].shape, copy.shape.at(result_index(copy))


def _around_collective(hlo: ModuleIndex, transpose: Instruction) -> _Cause:
    served = collective_layouts.served_by(hlo, transpose)
    assert served
    collective, is_before = served
    verb = "puts the operand of {} into" if is_before else "takes the result of {} out of"
    layout = hlo.records[collective.operands[0]].shape.layout
    demand = collective_layouts.demand_of(hlo, collective)
    why = f"It {verb.format(collective)} the layout {layout}: {demand}"
    return _Cause("layout", "collective", why, layouts.SHARD_FIRST_DIMENSION)


def _of_layouts(hlo: ModuleIndex, copy: Instruction, is_for_cpu: bool) -> _Cause:
    have, want = layouts.clash(hlo, copy, is_for_cpu)
    before, after = _shapes(hlo, copy)
    have, want = have._replace(layout=before.layout), want._replace(layout=after.layout)

    def reason(constraint: Constraint) -> str:
        is_known = constraint.kind != "unknown"
        return f"because {constraint.why}" if is_known else "for an unknown reason"

    why = (
        f"{hlo.title(copy.operands[0])} lies as {have.layout} {reason(have)}; "
        f"the copy is {want.layout} {reason(want)}"
    )
    return _Cause("layout", f"{have.kind}_{want.kind}", why, layouts.remedy(have, want), have, want)


def _transfer(name: str, before: Shape, after: Shape, is_for_tpu: bool) -> _Cause:
    if is_on_host(before) or is_on_host(after):
        way = "from the host to the device" if is_on_host(before) else "from the device to the host"
        why = f"It moves {name} {way}. S(5) is the host's memory, which the program asked for"
        remedy = (
            "It goes only if the array stays on the device: in JAX, look for the memory kind "
            "`pinned_host`, or a checkpoint policy that offloads."
        )
        return _Cause("transfer", "host_offload", why, remedy)
    source, target = (
        f"the device's memory space {space}" if space else "the device's main memory"
        for space in map(memory_space, (before, after))
    )
    remedy = "XLA places these itself, to have data near when it is needed." * is_for_tpu
    return _Cause("transfer", "memory_space", f"It moves {name} from {source} to {target}", remedy)
