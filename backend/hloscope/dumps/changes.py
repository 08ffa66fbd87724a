"""What a step did, as far as the modules before and after it show: in words, and for a diff."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from hloscope.dumps.matching import Match, settings
from hloscope.ir import Computation, Instruction, Module
from hloscope.ir.index import ModuleIndex
from hloscope.passes.editing import listed
from hloscope.passes.lineage import StepLineage
from hloscope.passes.trace import Decision

REMOVE = "remove"  # the only rule whose subjects are old instructions


def differences(old: ModuleIndex, new: ModuleIndex, match: Match, each: Instruction) -> list[str]:
    """How an instruction that has an origin differs from it, its metadata aside."""
    earlier = old.records[match.origins[each.id]]
    found = []
    if earlier.name != each.name and each.opcode != "get-tuple-element":
        found.append(f"was named {earlier.name}")
    if earlier.shape != each.shape:
        found.append(f"was {earlier.shape}" if not earlier.shape.is_tuple else "held other arrays")
    if earlier.attrs != each.attrs:
        was, now = settings(earlier), settings(each)
        if keys := [key for key in was | now if was.get(key) != now.get(key)]:
            found.append(f"has another {listed(keys)}")
    if earlier.operands != tuple(map(match.origins.get, each.operands)):
        found += _other_operands(old, new, match, earlier, each)
    if new.home(each.id).has_control_edges(each):
        known = {other.id for other in old.home(earlier.id).control_predecessors(earlier)}
        waits = new.home(each.id).control_predecessors(each)
        if fresh := [other for other in waits if match.origins.get(other.id) not in known]:
            found.append(f"must wait for {listed(fresh)}")
    return found


def _other_operands(
    old: ModuleIndex, new: ModuleIndex, match: Match, earlier: Instruction, each: Instruction
) -> Iterator[str]:
    """How its operands changed. To read the same array through a parameter is no change."""
    if len(earlier.operands) != len(each.operands):
        yield f"had {len(earlier.operands)} operands, and has {len(each.operands)}"
    elif each.opcode != "fusion":
        pairs = zip(map(old.maker, earlier.operands), map(new.maker, each.operands), strict=True)
        for was, now in pairs:
            if match.origins.get(now.id) != was.id and was.opcode != "tuple":
                yield f"reads {new.title(now.id)} in place of {old.title(was.id)}"
                break


def decisions_between(old: ModuleIndex, new: ModuleIndex, match: Match) -> list[Decision]:
    """What is new or changed, operands first, and then what is gone."""
    decisions = []
    newcomers: dict[int, list[Instruction]] = defaultdict(list)  # to each fusion
    for each in match.affected:
        is_untouched = each.id in match.untouched and each.id not in newcomers
        if (is_untouched and not new.home(each.id).has_control_edges(each)) or _is_plumbing(
            new, each
        ):
            continue
        origin = match.origins.get(each.id)
        fusion = new.fusion_around(each.id)
        if origin is None and each.opcode != "fusion":
            decisions.append(_made(old, match, each))
        elif origin is not None and fusion and not _was_in(old, match, origin, fusion):
            newcomers[fusion.id].append(each)
        elif each.opcode == "fusion" and (origin is None or each.id in newcomers):
            decisions.append(_fused(old, match, each, newcomers[each.id]))
        elif each.opcode == "get-tuple-element":
            continue  # its tuple tells
        elif origin is not None and match.first_clones[origin] != each.id:
            why = f"{each} is a clone of {old.records[origin]}"
            decisions.append(_decision("clone", why, {each.id: "cloned it"}))
        elif found := differences(old, new, match, each):
            is_renamed = found[0].startswith("was named") and (len(found) == 1 or each.callees)
            rule, verb = ("rename", "renamed it") if is_renamed else ("change", "changed it")
            decisions.append(_decision(rule, f"{each} {', '.join(found)}", {each.id: verb}))
    return decisions + [_removed(new, match, x) for x in match.removed if not _is_plumbing(old, x)]


def _is_plumbing(hlo: ModuleIndex, each: Instruction) -> bool:
    """Whether it only hands an array on, into a fusion or a call, or out of one."""
    return each.opcode in ("parameter", "get-tuple-element", "tuple") and (
        hlo.maker(each.id) is not each or hlo.fusion_around(each.id) is not None
    )


def _was_in(old: ModuleIndex, match: Match, origin: int, fusion: Instruction) -> bool:
    before = old.fusion_around(origin)
    return before is not None and match.origins.get(fusion.id) == before.id


def _made(old: ModuleIndex, match: Match, each: Instruction) -> Decision:
    why = f"{each} is a new {each.opcode}"
    if each.id not in match.sources:
        return _decision("add", why, {each.id: "made it"})
    gone = old.records[match.sources[each.id]]
    return _decision("rewrite", f"{why}, from the {gone.opcode} {gone}", {each.id: "made it"})


def _fused(
    old: ModuleIndex, match: Match, fusion: Instruction, members: list[Instruction]
) -> Decision:
    names = [old.records[match.origins[each.id]] for each in reversed(members)]
    why = f"{fusion} takes in {listed(names)}" if names else f"{fusion} is a new fusion"
    verbs = {fusion.id: "changed it" if fusion.id in match.origins else "made it"}
    return _decision("fuse", why, verbs | {each.id: "fused it" for each in members})


def _removed(new: ModuleIndex, match: Match, each: Instruction) -> Decision:
    verbs = {each.id: "removed it"}
    if each.id not in match.replacements:
        return _decision(REMOVE, f"The {each.opcode} {each} is gone", verbs)
    id = match.replacements[each.id]
    replacement = new.records[id] if each.opcode == "fusion" else new.title(id)
    return _decision(REMOVE, f"The {each.opcode} {each} gives way to {replacement}", verbs)


def _decision(rule: str, why: str, verbs: dict[int, str]) -> Decision:
    return Decision(rule, why, tuple(verbs), verbs=tuple(verbs.values()))


def aligned(old: Module, new: Mapping[int, Instruction], lineage: StepLineage) -> Module:
    """`old` with the ids that its instructions have in `new`, so that the two can be diffed.

    Metadata, and the names that the parser makes up for tuple elements, do not count as changes.
    """

    def new_id(id: int) -> int:
        return clones[0] if (clones := lineage.clones(id)) else id

    def moved(each: Instruction) -> Instruction:
        id, operands = new_id(each.id), tuple(map(new_id, each.operands))
        now = new.get(id, each)
        name = now.name if each.opcode == "get-tuple-element" else each.name
        is_same = each.attrs == now.attrs or settings(each) == settings(now)
        attrs = now.attrs if is_same else each.attrs
        return Instruction(
            id, name, each.opcode, each.shape, operands, attrs, now.metadata, now.span
        )

    computations = {}
    for name, was in old.computations.items():
        body = computations[name] = Computation(name, was.thread)
        body.attrs, body.root_id = was.attrs, new_id(was.root_id)
        for each in was.instructions:
            body.put(moved(each))
            for before in was.control_predecessors(each):
                body.add_control_edge(new_id(before.id), new_id(each.id))
    return replace(old, computations=computations)
