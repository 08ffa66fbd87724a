"""What each op asks of layouts."""

import math
from collections.abc import Callable
from functools import lru_cache

from hloscope.analysis.control_flow import has_dynamic_shapes
from hloscope.ir import Computation, Instruction, Shape, ShapeIndex, row_major
from hloscope.ir.shape_tree import Tree, leaf_at, leaves, subtree, tree_of
from hloscope.libraries.gemm import dot_axes
from hloscope.ops.traits import (
    ALIASES,
    COLLECTIVE,
    CONTROL_FLOW,
    KEEPS_AXES,
    MOVES_DATA,
)
from hloscope.passes.copies import describe_leaf
from hloscope.passes.layout.graph import Demand, Node
from hloscope.passes.layout.orders import Order, long_axes, order_of, reshape_groups
from hloscope.passes.layout.pins import is_pin
from hloscope.passes.layout.problem import LayoutProblem, Rule
from hloscope.passes.layout.relations import (
    MatrixOperand,
    Reshaped,
    SharedAxes,
    as_matrices,
    shared_axes,
)

_LONG_REDUCTION = 32  # from here on, the lanes of a warp can share one row

_RULES: dict[str, Rule] = {}
_STRUCTURE = (ALIASES | CONTROL_FLOW | {"parameter"}) - {"bitcast"}


def _rule(*opcodes: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(opcodes, rule))
        return rule

    return register


def rule_for(computation: Computation, each: Instruction) -> Rule:
    # Ops on dynamic shapes are not verified, so nothing about them can be relied on.
    if each.opcode not in _STRUCTURE and has_dynamic_shapes(computation, each):
        return _opaque
    return _rule_of(each.opcode)


@lru_cache(maxsize=1 << 10)
def _rule_of(opcode: str) -> Rule:
    if rule := _RULES.get(opcode):
        return rule
    if opcode in KEEPS_AXES:
        return _same_dimensions
    if opcode in COLLECTIVE and not opcode.endswith("-start"):
        return _collective
    # An index map reads from any layout.
    return LayoutProblem.fresh if opcode in MOVES_DATA else _opaque


def stays_row_major(computation: Computation) -> bool:
    """Whether all its arrays are row-major, and none of its ops could ask for another order."""
    passing = {_parameter, _tuple, _tuple_element, _barrier, _while, _conditional, _source}
    computing = {_same_dimensions, _scatter, _reshape, _broadcast, _reduce, LayoutProblem.fresh}
    others = [x for x in computation.possible_opcodes if _rule_of(x) not in passing | computing]
    if computation.with_opcode(others):
        return False
    for each in computation.with_opcode(("broadcast", "reduce")):
        axes = list(each.attrs.get("dimensions", ()))
        rank = computation[each.operands[0]].shape.rank
        in_order = sorted(axes) if each.opcode == "broadcast" else range(rank - len(axes), rank)
        if axes != list(in_order):
            return False
    return all(map(is_row_major, {each.shape for each in computation.records.values()}))


def is_row_major(shape: Shape) -> bool:
    if shape.is_tuple:
        return all(map(is_row_major, set(shape.elements)))
    return not shape.is_dynamic and shape.layout == row_major(shape.rank)


# Structure


@_rule("parameter")
def _parameter(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    caller = problem.region.caller
    if caller is None:
        return problem.entry(each, each.attrs["number"])
    branch_operand = problem.region.branch + 1
    return problem.trees[caller.operands[branch_operand] if problem.region.is_branch else caller.id]


@_rule("tuple")
def _tuple(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    return [problem.trees[id] for id in each.operands]


@_rule("get-tuple-element")
def _tuple_element(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    return subtree(problem.trees[each.operands[0]], (each.attrs["index"],))


@_rule("opt-barrier")
def _barrier(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    return problem.hand_on(each.operands[0])


@_rule("while")
def _while(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    state = problem.fresh(each)
    for index, node in leaves(state):
        problem.use(each, 0, node, index=index)
    return state


@_rule("conditional")
def _conditional(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    for id in each.operands[1:]:
        problem.hand_on(id)
    return problem.fresh(each)


@_rule("copy")
def _copy(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    if is_pin(each):
        why = f"the program constrains {each} to {each.shape}"
        demand = Demand("custom-call", why, each.id)
        pinned = problem.node(each, each.shape.dims).pin(each.shape.layout, demand)
        problem.use(each, 0, pinned)
        return pinned
    result = problem.fresh(each)
    for index, node in leaves(result):
        problem.use(each, 0, node, index=index, is_soft=True)
    return result


# Kernels


@_rule("constant", "iota")
def _source(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    result = problem.fresh(each)
    if isinstance(result, Node):
        result.is_free = True
    return result


@_rule("broadcast")
def _broadcast(problem: LayoutProblem, each: Instruction) -> Node:
    node = problem.node(each, each.shape.dims)
    node.is_free = len(order_of(problem.operand(each, 0))) < 2
    if not node.is_free:
        problem.use_along(each, 0, node, enumerate(each.attrs["dimensions"]))
    return node


def _same_dimensions(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    if each.shape.is_tuple and each.opcode != "reduce-window":
        return _opaque(problem, each)
    node, result = _one_node(problem, each)
    for position, shape in enumerate(problem.computation.operand_shapes(each)):
        if shape.rank > 1 and shape.dims == node.dims:
            problem.use(each, position, node)
        elif shape.rank > 1:
            problem.use_along(each, position, node)
    return result


def _one_node(problem: LayoutProblem, each: Instruction) -> tuple[Node, "Tree[Node]"]:
    """All results of a variadic op take one layout."""
    results = each.shape.elements
    node = problem.node(each, (results[0] if results else each.shape).dims)
    return node, [node for _ in results] if results else node


@_rule("transpose")
def _transpose(problem: LayoutProblem, each: Instruction) -> Node:
    node = problem.node(each, each.shape.dims)
    pairs = [(old, new) for new, old in enumerate(each.attrs["dimensions"])]
    problem.use_along(each, 0, node, pairs)
    return node


@_rule("reshape")
def _reshape(problem: LayoutProblem, each: Instruction) -> Node:
    source = problem.operand(each, 0)
    node = problem.node(each, each.shape.dims)
    relation, needs = _reshaping(source, each.shape)
    why = f"{each.name} {needs}"
    node.demand, node.fit = Demand("reshape", why, each.id), relation.fit
    problem.use(each, 0, node, relation, demand=node.demand)
    return node


@lru_cache(maxsize=1 << 12)
def _reshaping(source: Shape, result: Shape) -> tuple[Reshaped, str]:
    return Reshaped(*reshape_groups(source.dims, result.dims)), (
        f"reshapes {source.text(layouts=False)} to {result.text(layouts=False)}, "
        "and the dimensions that it merges or splits must lie side by side, in order"
    )


@_rule("reduce")
def _reduce(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    node, result = _one_node(problem, each)
    x = problem.operand(each, 0)
    relation, length, by_rows = _reducing(x.dims, each.attrs["dimensions"], node.dims)
    for position in range(len(each.operands) // 2):
        if use := problem.use(each, position, node, relation, is_soft=True):
            # It is the writes that scatter when the two orders differ.
            use.weight //= max(1, length)
            if length >= _LONG_REDUCTION and use.source.preferred is None:
                use.source.preferred = by_rows
    return result


@lru_cache(maxsize=1 << 12)
def _reducing(
    dims: tuple[int, ...], reduced: tuple[int, ...], result: tuple[int, ...]
) -> tuple[SharedAxes, int, Order]:
    """The relation, the elements behind each result, and the order that makes those a row."""
    kept = [axis for axis in range(len(dims)) if axis not in reduced]
    relation = shared_axes(dims, result, [(old, new) for new, old in enumerate(kept)])
    length = math.prod(dims) // max(1, math.prod(result))
    return relation, length, long_axes(dims, [*kept, *sorted(reduced)])


@_rule("sort")
def _sort(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    node, result = _one_node(problem, each)
    node.minor = axis = each.attrs["dimensions"][0]
    why = f"{each} sorts along dimension {axis}, which must be the most minor"
    node.demand = Demand("sort", why, each.id)
    node.fit = lambda order: tuple(sorted(order, key=lambda other: other == axis))
    node.order = node.nearest(node.order)
    for position in range(len(each.operands)):
        problem.use(each, position, node, demand=node.demand)
    return result


@_rule("gather")
def _gather(problem: LayoutProblem, each: Instruction) -> Node:
    node = problem.node(each, each.shape.dims)
    x, sizes = problem.operand(each, 0), each.attrs["slice_sizes"]
    gone = each.attrs.get("collapsed_slice_dims", ()) + each.attrs.get("operand_batching_dims", ())
    sliced = [axis for axis in range(x.rank) if axis not in gone]
    pairs = dict(zip(sliced, each.attrs.get("offset_dims", ()), strict=True))
    # Whole rows are only read fast if they stay rows.
    if x.rank and sizes[-1] > 1 and (row := pairs.get(x.rank - 1)) in node.order:
        why = f"{each} copies whole rows, so their dimension {row} must be the most minor"
        node.demand = Demand("gather", why, each.id)
        node.fit = lambda order: tuple(sorted(order, key=lambda other: other == row))
        node.order = node.nearest(node.order)
    return node


@_rule("scatter")
def _scatter(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    node, result = _one_node(problem, each)
    for position in range(len(each.operands) // 2):
        problem.use(each, position, node)
    return result


@_rule("dot")
def _dot(problem: LayoutProblem, each: Instruction) -> Node:
    node = problem.node(each, dims := each.shape.dims)
    shapes = [problem.operand(each, position) for position in (0, 1)]
    sides = [
        dot_axes(each, side, shape.rank) for side, shape in zip(("lhs", "rhs"), shapes, strict=True)
    ]
    batch = range(len(sides[0].batch))
    rows = range(batch.stop, batch.stop + len(sides[0].free))
    columns = range(rows.stop, len(dims))

    def fit(order: Order) -> Order:
        b, m, n = (tuple([a for a in order if a in group]) for group in (batch, rows, columns))
        return as_matrices(order, b, m, n)

    why = (
        f"{each} is a matrix product, so its batch, row and column dimensions must each lie "
        "side by side, in one order on all sides, and the batch not most minor"
    )
    node.demand, node.fit = Demand("dot", why, each.id), fit
    larger = int(shapes[1].nbytes > shapes[0].nbytes)
    leader = leaf_at(problem.trees[each.operands[larger]])
    leader.is_free &= len(sides[0].contracting) < 2
    for position, (shape, axes, free) in enumerate(
        zip(shapes, sides, (rows, columns), strict=True)
    ):
        pairs = zip(sides[larger].contracting, axes.contracting, strict=True)
        relation = MatrixOperand(
            shared_axes(shape.dims, dims, zip(axes.batch, batch, strict=True)),
            shared_axes(shape.dims, dims, zip(axes.free, free, strict=True)),
            {a: b for a, b in pairs if b in long_axes(shape.dims)},
            leader,
        )
        use = problem.use(each, position, node, relation, demand=node.demand)
        if use and len(relation.contracting) > 1 and use.source is not leader:
            leader.uses.append(use)
    return node


@_rule("convolution")
def _convolution(problem: LayoutProblem, each: Instruction) -> Node:
    why = "cuDNN takes each array with its features most minor"
    for position in 0, 1:
        shape = problem.operand(each, position)
        problem.require(each, position, shape.with_layout(row_major(shape.rank)), each.opcode, why)
    demand = Demand(each.opcode, f"{each} is a convolution, and {why}", each.id)
    return problem.node(each, each.shape.dims).pin(row_major(each.shape.rank), demand)


@_rule("fusion")
def _fusion(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    """An attention kernel, which was planned for the layouts in its body."""
    body = problem.module.computations[each.attrs["calls"]]
    for position, parameter in enumerate(body.parameters):
        problem.require(each, position, parameter.shape, "dot", "its kernel was planned so")
    return _as_written(problem, each, "dot")


# Ops that hloscope does not compile


def _collective(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    """Each result has the layout of its operand, and of the other end of its channel."""
    operands = problem.computation.operands(each)
    results = each.shape.elements or (each.shape,)
    if len(results) != len(operands) or any(
        not x.shape.is_array or x.shape.rank != y.rank
        for x, y in zip(operands, results, strict=True)
    ):
        return _opaque(problem, each)
    nodes: list[Tree[Node]] = []
    for position, result in enumerate(results):
        nodes.append(node := _channel(problem, each, position, result))
        problem.use_along(each, position, node)
    return nodes if each.shape.is_tuple else nodes[0]


@_rule("send", "recv", "recv-done")
def _transfer(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    """The first element of the result is the data."""
    data = each.shape.elements[:1]
    if "channel_id" not in each.attrs or not data or not data[0].is_array:
        return _opaque(problem, each)
    result = problem.fresh(each)
    assert isinstance(result, list)
    result[0] = node = _channel(problem, each, 0, data[0])
    if each.opcode == "send" and each.operands and problem.operand(each, 0).dims == node.dims:
        problem.use(each, 0, node)
    return result


@_rule("send-done")
def _send_done(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    return problem.fresh(each)


def _channel(problem: LayoutProblem, each: Instruction, position: int, array: Shape) -> Node:
    if "channel_id" not in each.attrs:
        return problem.node(each, array.dims)
    key = each.attrs["channel_id"], position, array.dims
    if key not in problem.channels:
        problem.channels[key] = problem.node(each, array.dims)
    return problem.channels[key]


def _opaque(problem: LayoutProblem, each: Instruction) -> "Tree[Node]":
    """Results keep their written layouts. Operands are row-major by default."""
    constraints = each.attrs.get("operand_layout_constraints", ())
    aliases = each.attrs.get("output_to_operand_aliasing", ())
    updated = {alias.operand: alias.output for alias in aliases if not alias.operand_index}
    kind = each.opcode if each.opcode in ("custom-call", "bitcast") else "opaque"
    for position in range(len(each.operands)):
        shape = problem.operand(each, position)
        if position < len(constraints) and constraints[position].compatible(shape):
            problem.require(each, position, constraints[position], kind, "its constraints say so")
        elif position in updated and each.shape.at(updated[position]).compatible(shape):
            problem.require(each, position, each.shape.at(updated[position]), kind, "it updates it")
        elif problem.is_scheduled or not shape.is_array or each.opcode in ("bitcast", "fusion"):
            problem.require(each, position, shape, kind, "it was written so")
        else:
            default = shape.with_layout(row_major(shape.rank))
            problem.require(each, position, default, kind, "that is the default for such an op")
    return _as_written(problem, each, kind)


def _as_written(problem: LayoutProblem, each: Instruction, kind: str) -> "Tree[Node]":
    def leaf(index: ShapeIndex, array: Shape) -> Node:
        why = f"{describe_leaf(each.name, index)} is written as {array}"
        return problem.node(each, array.dims).pin(array.layout, Demand(kind, why, each.id))

    return tree_of(each.shape, leaf)
