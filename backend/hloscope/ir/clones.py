"""Other ways to clone than `Module.clone`, which keeps every order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hloscope.ir.computation import Computation
from hloscope.ir.instruction import Instruction
from hloscope.ir.module import Module
from hloscope.ir.traversal import post_order


def clone_with_replacements(
    computation: Computation,
    replacements: Mapping[int, Instruction | None],
    added: Sequence[Instruction] = (),
) -> Computation:
    """A clone in which, by id, each replaced instruction is another record or, with None, gone.

    A replacement takes the id and the place of the old record. Of `added`, parameters follow the
    last old parameter and the rest come at the end, unless something earlier reads them.
    """
    clone = computation.clone()
    for each in added:
        clone.put(each)
    for id, new in replacements.items():
        if new is not None:
            clone.put(new._replace(id=id))
    for each in reversed(clone.post_order()):
        if each.id in replacements and replacements[each.id] is None:
            if clone.user_count(each) or each.id == clone.root_id:
                raise ValueError(f"{each} is dropped from the clone while in use")
            clone.remove(each.id)
    old = [each for each in clone.instructions if each.id in computation]
    cut = max((n + 1 for n, each in enumerate(old) if each.opcode == "parameter"), default=0)
    parameters = [each for each in added if each.opcode == "parameter"]
    others = [each for each in added if each.opcode != "parameter"]
    order = [each.id for each in (*old[:cut], *parameters, *old[cut:], *others)]
    clone.reorder(post_order(order, clone.dependencies))
    return clone


def plain_clone(module: Module) -> Module:
    """A naive clone: each graph is rebuilt, operands before their users.

    Users, control edges and ids then follow the order of creation. A schedule is kept.
    """
    clone = replace(module, attrs=module.attrs.copy(), computations={}, next_id=0)
    for name in post_order([module.entry_name, *module.computations], module.callees):
        old = module.computations[name]
        new = clone.computations[name] = Computation(name, old.thread)
        new.attrs = old.attrs
        starts = [each.id for each in old.instructions]
        if not module.attrs.get("is_scheduled"):
            starts.insert(0, old.root_id)
        ids = {id: clone.fresh_id() for id in post_order(starts, old.dependencies)}
        for id, fresh in ids.items():
            operands = tuple(ids[operand] for operand in old[id].operands)
            new.put(old[id]._replace(id=fresh, operands=operands))
            for before in sorted(ids[each.id] for each in old.control_predecessors(old[id])):
                new.add_control_edge(before, fresh)
        new.root_id = ids[old.root_id]
    return clone


class OrderChange(NamedTuple):
    """One list that holds the same names in two modules, in different orders."""

    kind: str  # "computations", "instructions", "users", "control predecessors" or "... successors"
    computation: str  # empty for the order of computations
    instruction: str  # empty for the order of instructions
    before: tuple[str, ...]
    after: tuple[str, ...]


_NEIGHBOURS: dict[str, Callable[[Computation, Instruction], list[Instruction]]] = {
    "users": Computation.users,
    "control predecessors": Computation.control_predecessors,
    "control successors": Computation.control_successors,
}


def changed_orders(module: Module, clone: Module) -> list[OrderChange]:
    """Every order that a pass could observe and that `clone` does not keep."""
    lists = [OrderChange("computations", "", "", (*module.computations,), (*clone.computations,))]
    for name, old in module.computations.items():
        new = clone.computations[name]
        before, after = _names(old.instructions), _names(new.instructions)
        lists.append(OrderChange("instructions", name, "", before, after))
        by_name = dict(zip(after, new.instructions, strict=True))
        for each in old.instructions:
            for kind, of in _NEIGHBOURS.items():
                before, after = _names(of(old, each)), _names(of(new, by_name[each.name]))
                lists.append(OrderChange(kind, name, each.name, before, after))
    return [each for each in lists if each.before != each.after]


def _names(instructions: list[Instruction]) -> tuple[str, ...]:
    return tuple([each.name for each in instructions])
