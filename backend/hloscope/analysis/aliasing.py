"""Which array each instruction points to, and which arrays must or may share memory."""

from collections.abc import Iterable
from typing import NamedTuple

from hloscope.analysis.control_flow import regions
from hloscope.errors import MalformedHlo
from hloscope.ir import Computation, Instruction, Module, Shape, ShapeIndex
from hloscope.ir.computation import per_computation
from hloscope.ir.shape_tree import Tree, flattened, leaf_at, leaves, subtree, tree_of
from hloscope.ops import is_elementwise
from hloscope.ops.traits import ALIASES, CONTROL_FLOW, IN_PLACE

_STRUCTURE = ALIASES | CONTROL_FLOW | {"parameter"}


class HloValue(NamedTuple):
    """An array with its one definition: a kernel, a loop, a branch, a parameter or a constant."""

    instruction: int
    shape_index: ShapeIndex
    size: int  # in bytes


class Tie(NamedTuple):
    """An array of the result that overwrites an array of an operand."""

    output: ShapeIndex
    operand: int
    operand_index: ShapeIndex


class Aliasing:
    """Points-to analysis within each region, whose parameter defines values of its own.

    What a loop or a conditional only hands through stays the value that it was given.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.regions = regions(module)
        self._trees: dict[int, Tree[HloValue]] = {}
        self._parameters: dict[str, int] = {}
        for region in reversed(self.regions):
            self.update(region.computation)

    def at(self, id: int, index: ShapeIndex = ()) -> HloValue:
        return leaf_at(self._trees[id], index)

    def values(self, id: int, index: ShapeIndex = ()) -> Iterable[tuple[ShapeIndex, HloValue]]:
        tree = self._trees[id]
        return leaves(subtree(tree, index)) if isinstance(tree, list) else (((), tree),)

    def arrays(self, id: int) -> list[HloValue]:
        """`values`, without their places."""
        tree = self._trees[id]
        return flattened(tree) if isinstance(tree, list) else [tree]

    def arrays_of(self, ids: Iterable[int]) -> list[HloValue]:
        """The `arrays` of each in turn."""
        found: list[HloValue] = []
        trees = self._trees
        for id in ids:
            if isinstance(tree := trees[id], list):
                found += flattened(tree)
            else:
                found.append(tree)
        return found

    def parameter(self, name: str) -> int:
        """The id of the one parameter of a loop's or a conditional's computation."""
        return self._parameters[name]

    def update(self, computation: Computation) -> None:
        """Analyse a region, or do so again after edits that have changed no shape."""
        trees = self._trees
        for each in computation.post_order():
            if each.opcode not in _STRUCTURE:
                if each.id not in trees:
                    trees[each.id] = _own_values(each.id, each.shape)
            elif each.opcode == "tuple":
                trees[each.id] = [trees[id] for id in each.operands]
            elif each.opcode == "get-tuple-element":
                trees[each.id] = subtree(trees[each.operands[0]], (each.attrs["index"],))
            elif each.opcode in ALIASES:
                trees[each.id] = trees[each.operands[0]]
            else:
                trees[each.id] = self._defined_by(each)
                if each.opcode == "parameter":
                    self._parameters[computation.name] = each.id

    def ties(self, instruction: Instruction) -> list[Tie]:
        """The updates in place that `instruction` cannot do without."""
        if instruction.opcode == "while":
            state = self.values(instruction.id)
            own = [index for index, value in state if value.instruction == instruction.id]
            return [Tie(index, 0, index) for index in own]
        if instruction.opcode in IN_PLACE:
            results = enumerate(instruction.shape.leaves())
            return [Tie(index, position, ()) for position, (index, _) in results]
        if "output_to_operand_aliasing" not in instruction.attrs:
            return []
        return [
            Tie((*alias.output, *index), alias.operand, (*alias.operand_index, *index))
            for alias in instruction.attrs["output_to_operand_aliasing"]
            for index, _ in instruction.shape.at(alias.output).leaves()
        ]

    def donations(self) -> dict[ShapeIndex, HloValue]:
        """For arrays of the module's result, the parameter that `input_output_alias` gives them."""
        entry, parameters = self.module.entry, self.module.entry.parameters
        pairs = [
            ((*alias.output, *index), value)
            for alias in self.module.attrs.get("input_output_alias", ())
            for index, value in self.values(parameters[alias.operand].id, alias.operand_index)
        ]
        results, found = dict(self.values(entry.root_id)), dict(pairs)
        fit = all(index in results and results[index].size == value.size for index, value in pairs)
        if not fit or len(set(found.values())) < len(pairs):
            raise MalformedHlo(
                "input_output_alias must pair each array with one other, of its own size",
                entry.root.span,
                "Name each result and each parameter in at most one entry.",
            )
        return found

    def _defined_by(self, each: Instruction) -> "Tree[HloValue]":
        def leaf(index: ShapeIndex, array: Shape) -> HloValue:
            return self._handed_through(each, index) or HloValue(each.id, index, array.nbytes)

        if each.opcode == "parameter":
            return _own_values(each.id, each.shape)
        return tree_of(each.shape, leaf)

    def _handed_through(self, each: Instruction, index: ShapeIndex) -> HloValue | None:
        if each.opcode == "while":
            source = self._source(each.attrs["body"], index)
            return self.at(each.operands[0], index) if source == index else None
        given = set()
        for name, operand in zip(each.callees, each.operands[1:], strict=True):
            source = self._source(name, index)
            given.add(None if source is None else self.at(operand, source))
        return given.pop() if len(given) == 1 else None

    def _source(self, name: str, index: ShapeIndex) -> ShapeIndex | None:
        """Where an array of a computation's result stands in its parameter, if it is unchanged."""
        value = self.at(self.module.computations[name].root_id, index)
        return value.shape_index if value.instruction == self._parameters[name] else None


def _own_values(id: int, shape: Shape) -> "Tree[HloValue]":
    if not shape.is_tuple:
        return HloValue(id, (), shape.nbytes)
    return tree_of(shape, lambda index, array: HloValue(id, index, array.nbytes))


def may_overwrite(
    module: Module, computation: Computation, user: Instruction, position: int, output: ShapeIndex
) -> bool:
    """Whether `output` of `user` may lie where its operand at `position` does.

    That takes a kernel that reads each element only to compute the one that replaces it.
    """
    operand, result = computation[user.operands[position]].shape, user.shape.at(output)
    if not (operand.is_array and _same_places(operand, result)):
        return False
    if operand.dtype.itemsize != result.dtype.itemsize:
        return False
    if user.opcode != "fusion":
        return user.opcode != "copy" and _keeps_places(computation, user, operand)
    fused = module.computations[user.attrs["calls"]]
    number = output[0] if fused.root.opcode == "tuple" else 0
    # An output that does not depend on the operand may be written before other threads read that.
    return bool(_read_in_place(fused, operand)[number] >> position & 1)


@per_computation
def _read_in_place(fused: Computation, operand: Shape) -> list[int]:
    """For each result, a bit mask of the parameters that it depends on.

    Left out are those that lead to any op but an elementwise one over arrays like `operand`.
    """
    masks: dict[int, int] = {}
    moved = 0
    for each in fused.post_order():
        mask = 1 << each.attrs["number"] if each.opcode == "parameter" else 0
        for id in each.operands:
            mask |= masks[id]
        masks[each.id] = mask
        is_result = each.id == fused.root_id and each.opcode == "tuple"
        if (
            each.operands
            and mask & ~moved
            and not is_result
            and not _keeps_places(fused, each, operand)
        ):
            moved |= mask
    return [masks[each.id] & ~moved for each in fused.results]


def _keeps_places(computation: Computation, each: Instruction, operand: Shape) -> bool:
    """Whether `each` is elementwise over arrays that lie as `operand` does."""
    # A scalar beside a select or a clamp cannot be the operand, unless all are scalars.
    shapes = [x.shape for x in computation.operands(each) if x.shape.dims or not operand.dims]
    stays = each.opcode == "copy" or is_elementwise(each, shapes)
    return stays and _same_places(operand, each.shape)


def _same_places(a: Shape, b: Shape) -> bool:
    if a.dims != b.dims:
        return False
    return a.layout == b.layout or all(
        extent == 1 or x == y for extent, x, y in zip(a.dims, a.strides, b.strides, strict=True)
    )
