"""The pass: undo an earlier run, solve, and write layouts, bitcasts and copies into the module."""

from itertools import groupby

from hloscope.analysis.control_flow import regions
from hloscope.analysis.loops import executions
from hloscope.ir import Computation, Instruction, Layout, Shape, ShapeIndex, Signature, tuple_shape
from hloscope.ir.instruction import NO_ATTRS
from hloscope.ir.shape_tree import leaf_at
from hloscope.passes import editing
from hloscope.passes.context import Context
from hloscope.passes.copies import CopyRecord
from hloscope.passes.layout.bitcasts import lift_bitcasts
from hloscope.passes.layout.check import check_layouts
from hloscope.passes.layout.constraints import is_row_major, rule_for, stays_row_major
from hloscope.passes.layout.explain import Narrator, Story
from hloscope.passes.layout.graph import Demand, Node, Use
from hloscope.passes.layout.orders import layout_of, order_of
from hloscope.passes.layout.problem import LayoutProblem
from hloscope.passes.layout.relations import SAME
from hloscope.passes.layout.solver import Solver
from hloscope.passes.rewriter import Rewriter

# Added copies are marked by an attribute, so that the mark survives printing and cloning.
_REGISTERED = {"frontend_attributes": '{added_by="layout-assignment"}'}
_KEPT_BY_BITCASTS = ("sharding", "frontend_attributes")
_REWRITTEN = {"get-tuple-element", "transpose", "reshape"}  # even if their layout stays

Identity = tuple[int, ShapeIndex]
"""An array, as the instruction that makes it and its place in that one's result."""

Earlier = dict[tuple[Identity, Shape], Instruction]
"""The copies of an earlier run, by source and shape. One that is needed again returns as it was."""


def run(rewriter: Rewriter, context: Context) -> None:
    module = rewriter.module
    parameters, result = module.signature
    signature = Signature(tuple(map(_without_suffixes, parameters)), _without_suffixes(result))
    if module.attrs.get("entry_computation_layout") != signature:
        rewriter.set_header("entry_computation_layout", signature)
        rewriter.record("bind_entry_layouts", "the entry's orders bind, without tiles or packing")
    earlier: Earlier = {}
    orders: dict[str, list[int]] = {}
    for computation, *_ in regions(module):
        orders[computation.name] = list(computation.records)
        lift_bitcasts(rewriter, computation)  # first: it needs the layouts that the copies give
        earlier |= _remove_registered(rewriter, computation)

    found = regions(module)
    is_plain = is_row_major(tuple_shape([*signature.parameters, signature.result])) and not earlier
    if is_plain and all(stays_row_major(region.computation) for region in found):
        for computation, *_ in found:  # as in an optimiser's update: there is nothing to solve
            for each in computation.with_opcode({"reshape"}):
                _make_bitcast(rewriter, computation, each, each.shape)
        return
    problem = LayoutProblem(module, found, rule_for)
    solver = Solver(problem.nodes, problem.uses)
    solver.solve()
    writer = _Writer(rewriter, problem, solver, executions(module), earlier.copy())
    for computation, *_ in found:
        writer.write(computation)
        if earlier:
            ids = [*orders[computation.name], *computation.records]
            rewriter.reorder(computation, [computation[id] for id in ids if id in computation])
            rewriter.record("restore_order", "copies that are needed again go back to their places")
    for node in problem.nodes:
        node.uses.clear()  # without its cycles, the graph is freed at once
    check_layouts(module)


def _without_suffixes(shape: Shape) -> Shape:
    if is_row_major(shape):
        return shape
    return shape.map_leaves(lambda _, array: _laid(array, Layout(array.layout.minor_to_major)))


def _laid(leaf: Shape, layout: Layout) -> Shape:
    """Tokens and buffers have no layout to choose."""
    return leaf.with_layout(layout) if leaf.is_array else leaf


def _remove_registered(rewriter: Rewriter, computation: Computation) -> Earlier:
    removed: Earlier = {}
    for stale in computation.with_opcode({"copy", "reshape"}):
        if stale.attrs == _REGISTERED:
            each = computation[stale.id]
            (x,) = computation.operands(each)
            removed[_identity(computation, x, ()), each.shape] = each
            editing.move_control_edges(rewriter, computation, each, None)
            rewriter.replace_uses(computation, each, x)
            rewriter.remove(computation, each)
            rewriter.record(
                "remove_earlier_copy", f"an earlier run of this pass added {each}", each
            )
    return removed


class _Writer:
    def __init__(
        self,
        rewriter: Rewriter,
        problem: LayoutProblem,
        solver: Solver,
        trips: dict[str, int],
        earlier: Earlier,
    ) -> None:
        self.rewriter, self.problem, self.trips = rewriter, problem, trips
        self.earlier = earlier
        narrator = Narrator(solver)
        self.stories: dict[Use, Story] = {}
        for clash in solver.clashes():
            if not clash[0].is_soft:
                self.stories.update(dict.fromkeys(clash, narrator.story(clash)))
        hard = [use for use in problem.uses if not use.is_soft]
        settled: set[Node] = set()
        for use in hard:
            if use.source.is_free and use.source not in settled:
                settled.add(use.source)
                why = "it is free in any layout, and its first reader wants this one"
                use.source.pin(_layout(use), Demand("free", why, use.source.instruction.id))
        self.unmet: dict[int | str, list[Use]] = {}  # by user or, for a root, by computation
        for use in hard:
            if _layout(use) != use.source.layout:
                self.unmet.setdefault(use.user.id if use.user else use.computation, []).append(use)
        self.variants: dict[tuple[Identity, Layout], Instruction] = {}

    def write(self, computation: Computation) -> None:
        trees, unmet = self.problem.trees, self.unmet
        for each in computation.post_order():
            if each.id in unmet:
                self._meet(computation, unmet[each.id])
                each = computation[each.id]
            tree = trees[each.id]
            if not isinstance(tree, Node) or each.opcode in _REWRITTEN:
                self._set_layout(computation, computation[each.id])
            elif tree.layout != each.shape.layout:
                self._set_layout(computation, each)
        self._meet(computation, self.unmet.get(computation.name, []))

    def _set_layout(self, computation: Computation, each: Instruction) -> None:
        tree = self.problem.trees[each.id]
        if each.opcode == "tuple":
            shape = tuple_shape(computation.operand_shapes(each))
        elif each.opcode == "get-tuple-element":
            shape = computation[each.operands[0]].shape.elements[each.attrs["index"]]
        elif isinstance(tree, Node):
            shape = _laid(each.shape, tree.layout)
        else:
            shape = each.shape.map_leaves(lambda at, x: _laid(x, self._node(each, at).layout))
        if (
            each.opcode in ("transpose", "reshape")
            and isinstance(tree, Node)
            and not _is_opaque(tree)
        ):
            _make_bitcast(self.rewriter, computation, each, shape)
        elif shape != each.shape:
            self.rewriter.put(computation, each.with_shape(shape))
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
            wrong = [(use, _layout(use)) for use in group]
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
        key = _identity(computation, whole, use.shape_index), layout
        if key in self.variants:
            return self.variants[key]
        x = editing.element(rewriter, computation, whole, use.shape_index)
        shape = x.shape.with_layout(layout)
        if use.source.is_free:
            made = computation[use.source.instruction.id]
            operands = computation.operands(made)
            new = rewriter.add(computation, made.opcode, shape, operands, made.attrs, like=made)
            rewriter.note_clone(new, made)
            rewriter.record("make_again", f"{made} is made again as {shape}, and not copied", made)
        elif order_of(shape) == order_of(x.shape):
            new = self._add_registered(computation, "bitcast", shape, x, x)
            why = f"{x.shape} and {shape} differ only in where unit dimensions stand"
            rewriter.record("move_unit_dimensions", why, x)
        else:
            new = self._add_registered(
                computation, "copy", shape, x, x if x.metadata else use.user or x
            )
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
        if old := self.earlier.pop((_identity(computation, x, ()), shape), None):
            return self.rewriter.put(computation, old._replace(opcode=opcode, operands=(x.id,)))
        new = self.rewriter.add(computation, opcode, shape, [x], _REGISTERED, like=like)
        return self.rewriter.note_source(new, x)


def _make_bitcast(
    rewriter: Rewriter, computation: Computation, each: Instruction, shape: Shape
) -> None:
    attrs = {key: value for key, value in each.attrs.items() if key in _KEPT_BY_BITCASTS}
    rewriter.put(computation, each._replace(opcode="bitcast", shape=shape, attrs=attrs or NO_ATTRS))
    rewriter.record("make_bitcast", f"as {shape}, the {each.opcode} {each} moves no element", each)


def _is_opaque(node: Node) -> bool:
    return node.demand is not None and node.demand.kind == "opaque"


def _layout(use: Use) -> Layout:
    """The exact layout that a use needs. Unit dimensions matter only between equal shapes."""
    if use.relation is SAME:
        return use.target.layout
    wanted, source = use.want(), use.source
    return source.layout if wanted == source.order else layout_of(len(source.dims), wanted)


def _identity(computation: Computation, whole: Instruction, index: ShapeIndex) -> Identity:
    """Which array an element is, seen through tuples. One node can stand for several."""
    while whole.opcode == "get-tuple-element" or (whole.opcode == "tuple" and index):
        if whole.opcode == "tuple":
            whole, index = computation[whole.operands[index[0]]], index[1:]
        else:
            whole, index = computation[whole.operands[0]], (whole.attrs["index"], *index)
    return whole.id, index
