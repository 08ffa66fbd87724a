"""The pass: undo an earlier run, solve, and write layouts, bitcasts and copies into the module."""

from itertools import groupby

from hloscope.analysis.control_flow import regions
from hloscope.analysis.loops import executions
from hloscope.analysis.trees import leaf_at
from hloscope.ir import Computation, Instruction, Layout, Shape, ShapeIndex, Signature, tuple_shape
from hloscope.passes import editing
from hloscope.passes.bitcasts import lift_bitcasts
from hloscope.passes.context import Context
from hloscope.passes.copies import CopyRecord
from hloscope.passes.layout.check import check_layouts
from hloscope.passes.layout.constraints import Problem
from hloscope.passes.layout.explain import Narrator, Story
from hloscope.passes.layout.graph import Node, Use
from hloscope.passes.layout.orders import layout_of, order_of
from hloscope.passes.layout.relations import SAME
from hloscope.passes.layout.solver import Solver
from hloscope.passes.rewriter import Rewriter

# The register of added copies lives in the module, so it survives printing and cloning.
_REGISTERED = {"frontend_attributes": '{added_by="layout-assignment"}'}


def run(rewriter: Rewriter, context: Context) -> None:
    module = rewriter.module
    signature = Signature(
        tuple(map(_without_suffixes, module.signature.parameters)),
        _without_suffixes(module.signature.result),
    )
    if module.attrs.get("entry_computation_layout") != signature:
        rewriter.set_header("entry_computation_layout", signature)
        rewriter.record("bind_entry_layouts", "the entry's orders bind, without tiles or packing")
    old_names: list[str] = []
    for region in regions(module):
        old_names += _remove_registered(rewriter, region.computation)
        lift_bitcasts(rewriter, region.computation)
        if region.computation.instructions != (order := region.computation.post_order()):
            rewriter.reorder(region.computation, order)
            rewriter.record("reorder", "the new instructions go before their users")

    found = regions(module)
    problem = Problem(module, found)
    solver = Solver(problem.nodes, problem.uses)
    solver.solve()
    writer = _Writer(rewriter, problem, solver, executions(module, found), old_names)
    for region in found:
        writer.write(region.computation)
    check_layouts(module)


def _without_suffixes(shape: Shape) -> Shape:
    return shape.map_leaves(lambda _, array: array.with_layout(Layout(array.layout.minor_to_major)))


def _remove_registered(rewriter: Rewriter, computation: Computation) -> list[str]:
    added = [
        each
        for each in computation.instructions
        if each.attrs == _REGISTERED and each.opcode in ("copy", "bitcast")
    ]
    for each in added:
        editing.move_control_edges(rewriter, computation, each, None)
        rewriter.replace_uses(computation, each, computation.operands(computation[each.id])[0])
        rewriter.remove(computation, each)
        rewriter.record("remove_earlier_copy", f"an earlier run of this pass added {each}", each)
    return [each.name for each in added]


class _Writer:
    def __init__(
        self,
        rewriter: Rewriter,
        problem: Problem,
        solver: Solver,
        trips: dict[str, int],
        old_names: list[str],
    ) -> None:
        self.rewriter, self.problem, self.trips = rewriter, problem, trips
        self.old_names = old_names[::-1]
        narrator = Narrator(solver)
        self.stories: dict[Use, Story] = {}
        for clash in solver.clashes():
            if not clash[0].is_soft:
                self.stories.update(dict.fromkeys(clash, narrator.story(clash)))
        self.uses: dict[int | str, list[Use]] = {}  # by user or, for a root, by computation
        settled: set[Node] = set()
        for use in problem.uses:
            if use.is_soft:
                continue
            self.uses.setdefault(use.user.id if use.user else use.computation, []).append(use)
            if use.source.is_free and use.source not in settled:
                settled.add(use.source)
                use.source.order = use.want()
                use.source.cause = "it is free in any layout, and its first reader wants this one"
        self.variants: dict[tuple[Node, ShapeIndex, int, str, Layout], Instruction] = {}

    def write(self, computation: Computation) -> None:
        for each in computation.instructions:
            if each.id in self.uses:
                self._meet(computation, self.uses[each.id])
            self._set_layout(computation, computation[each.id])
        self._meet(computation, self.uses.get(computation.name, []))

    def _set_layout(self, computation: Computation, each: Instruction) -> None:
        tree = self.problem.trees[each.id]
        if each.opcode == "tuple":
            shape = tuple_shape(operand.shape for operand in computation.operands(each))
        elif each.opcode == "get-tuple-element":
            shape = computation[each.operands[0]].shape.elements[each.attrs["index"]]
        elif isinstance(tree, Node):
            shape = each.shape.with_layout(tree.layout)
        else:
            shape = each.shape.map_leaves(lambda at, x: x.with_layout(self._node(each, at).layout))
        if (
            each.opcode in ("transpose", "reshape")
            and isinstance(tree, Node)
            and not _is_opaque(tree)
        ):
            attrs = {key: value for key, value in each.attrs.items() if key in _KEPT_BY_BITCASTS}
            self.rewriter.put(
                computation, each._replace(opcode="bitcast", shape=shape, attrs=attrs)
            )
            why = f"as {shape}, the {each.opcode} {each} moves no element"
            self.rewriter.record("make_bitcast", why, each)
        elif shape != each.shape:
            self.rewriter.put(computation, each._replace(shape=shape))
            if isinstance(tree, Node):
                why = f"{each} takes the layout {shape.layout}, as {tree.cause}"
            else:
                why = f"{each} takes the layouts of its elements"
            self.rewriter.record("assign_layout", why, each)

    def _node(self, each: Instruction, index: ShapeIndex) -> Node:
        return leaf_at(self.problem.trees[each.id], index)

    def _meet(self, computation: Computation, uses: list[Use]) -> None:
        """Give one instruction, or the root, each operand in the layout that it wants."""
        for position, group in groupby(uses, lambda use: use.position):
            wrong = [(use, want) for use in group if (want := _layout(use)) != use.source.layout]
            if not wrong:
                continue
            user = wrong[0][0].user
            whole = computation[user.operands[position]] if user else computation.root
            new = {
                use.shape_index: self._variant(computation, whole, use, want) for use, want in wrong
            }
            editing.replace_elements(self.rewriter, computation, user, position, new)
            reader = user or f"the root of {computation.name}"
            why = f"{reader} reads {editing.listed(new.values())} in the layout that it wants"
            self.rewriter.record("use_copy", why, *new.values())

    def _variant(
        self, computation: Computation, whole: Instruction, use: Use, layout: Layout
    ) -> Instruction:
        """The array that `use` reads, in another layout. It is made once."""
        rewriter = self.rewriter
        key = (
            use.source,
            *_identity(computation, whole, use.shape_index),
            computation.name,
            layout,
        )
        if key in self.variants:
            return self.variants[key]
        x = editing.element(rewriter, computation, whole, use.shape_index)
        shape = x.shape.with_layout(layout)
        if use.source.is_free:
            made = computation[use.source.instruction.id]
            operands = computation.operands(made)
            new = rewriter.add(computation, made.opcode, shape, operands, made.attrs, like=made)
            rewriter.record("make_again", f"{made} is made again as {shape}, and not copied", made)
        elif order_of(shape) == order_of(x.shape):
            new = self._add_registered(computation, "bitcast", shape, x, x)
            why = f"{x.shape} and {shape} differ only in where unit dimensions stand"
            rewriter.record("move_unit_dimensions", why, x)
        else:
            new = self._add_registered(computation, "copy", shape, x, x if x.metadata else use.user)
            story, trips = self.stories[use], self.trips.get(computation.name)
            record = CopyRecord(
                new.id, new.name, "layout", computation.name, shape, trips, "layout_copy", *story
            )
            rewriter.record("layout_copy", story.why, x, details=record)
        self.variants[key] = new
        return new

    def _add_registered(
        self,
        computation: Computation,
        opcode: str,
        shape: Shape,
        x: Instruction,
        like: Instruction | None,
    ) -> Instruction:
        like = like or x
        if not self.old_names:
            return self.rewriter.add(computation, opcode, shape, [x], _REGISTERED, like=like)
        id, name = self.rewriter.module.fresh_id(), self.old_names.pop()
        new = Instruction(id, name, opcode, shape, (x.id,), _REGISTERED, like.metadata, like.span)
        return self.rewriter.put(computation, new)


_KEPT_BY_BITCASTS = ("sharding", "frontend_attributes")


def _is_opaque(node: Node) -> bool:
    return node.demand is not None and node.demand.kind == "opaque"


def _layout(use: Use) -> Layout:
    """The exact layout that a use needs: only equal dimensions care where the unit ones stand."""
    if use.relation is SAME:
        return use.target.layout
    wanted, source = use.want(), use.source
    return source.layout if wanted == source.order else layout_of(len(source.dims), wanted)


def _identity(
    computation: Computation, whole: Instruction, index: ShapeIndex
) -> tuple[ShapeIndex, int]:
    """Which array an element is, seen through tuples. One node can stand for several."""
    while whole.opcode == "get-tuple-element" or (whole.opcode == "tuple" and index):
        if whole.opcode == "tuple":
            whole, index = computation[whole.operands[index[0]]], index[1:]
        else:
            whole, index = computation[whole.operands[0]], (whole.attrs["index"], *index)
    return index, whole.id
