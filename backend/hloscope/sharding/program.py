"""A module that is not yet partitioned as one flat graph of arrays, with the user's annotations.

Calls are expanded at each site, as XLA does before it propagates shardings, and tuples are gone.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from hloscope.ir import Computation, Instruction, Module, Shape
from hloscope.ir.mesh import Axes, Mesh
from hloscope.ir.metadata import op_name
from hloscope.ir.sharding import braced, read_axes, shardy_attribute, shardy_shardings
from hloscope.meshes.specs import Spec, SpecReader
from hloscope.ops.custom_call import target_of
from hloscope.ops.traits import ALIASES, CALLS, ELEMENTWISE, FORWARDS, MOVES_DATA

Role = Literal["argument", "constraint", "shard_map", "result", "border", "flow", "op"]
"""A border converts between whole arrays and a shard_map's blocks. A flow joins the arrays that
can become one element of a loop's state or of a conditional's result."""

_MAX_NODES = 1_000_000  # nested calls can expand exponentially
_ENTERING = ("xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape")
_LEAVING = ("xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape")


class TooLarge(Exception):
    pass


@dataclass(eq=False, slots=True)
class ArrayValue:
    shape: Shape
    maker: "FlatOp"
    argument: "FlatOp | None" = None  # if it is one, or a part or a conversion of one
    is_constant: bool = False  # XLA makes such an array anew for each user, in any sharding
    users: "list[FlatOp]" = field(default_factory=list)


@dataclass(eq=False, slots=True)
class FlatOp:
    instruction: Instruction
    role: Role
    call: "FlatOp | None"  # the call that it was expanded for
    operands: list[ArrayValue]
    results: list[ArrayValue] = field(default_factory=list)
    specs: Sequence[Spec | None] = ()  # what the user's annotation says of each result
    manual: Axes = ()  # a border's

    @property
    def calls(self) -> "list[FlatOp]":
        """Itself and the calls around it, outermost first."""
        chain = [self]
        while chain[0].call:
            chain.insert(0, chain[0].call)
        return chain

    @property
    def name(self) -> str:
        """Its `op_name` after inlining. Inside a call, JAX writes only the end."""
        name = ""
        for each in self.calls:
            own = op_name(each.instruction)
            name = own if own.startswith(name) else f"{name}/{own}" if own else name
        return name


_Tree: TypeAlias = "ArrayValue | list[_Tree]"
_Expansion: TypeAlias = "Generator[tuple[Computation, list[_Tree], FlatOp | None], _Tree, _Tree]"


def only_moves(instruction: Instruction) -> bool:
    """Whether its result is its first operand or a part of it, perhaps in another type."""
    opcode = instruction.opcode
    is_move = opcode in MOVES_DATA and opcode not in ("gather", "dynamic-update-slice")
    return is_move or opcode in FORWARDS or opcode in ("convert", "bitcast")


class FlatProgram:
    def __init__(self, module: Module, mesh: Mesh) -> None:
        self.module, self.mesh = module, mesh
        self.nodes: list[FlatOp] = []  # each after its operands, but for a loop's flows
        self.arguments: list[FlatOp] = []
        self._reader = SpecReader(module, mesh)
        entry = module.entry
        given = [self._argument(each) for each in entry.parameters]
        stack = [self._expand(entry, given, None)]
        result: _Tree | None = None
        while stack:
            try:
                request = next(stack[-1]) if result is None else stack[-1].send(result)
                stack.append(self._expand(*request))
                result = None
            except StopIteration as finished:
                stack.pop()
                result = finished.value
        self._results(entry, result or [])

    def _add(
        self, each: Instruction, role: Role, call: FlatOp | None, operands: list[ArrayValue]
    ) -> FlatOp:
        if len(self.nodes) > _MAX_NODES:
            raise TooLarge
        self.nodes.append(node := FlatOp(each, role, call, operands))
        for value in operands:
            value.users.append(node)
        return node

    def _argument(self, parameter: Instruction) -> _Tree:
        self.arguments.append(node := self._add(parameter, "argument", None, []))
        node.results = [ArrayValue(shape, node, node) for _, shape in parameter.shape.leaves()]
        node.specs = self._reader.of(parameter)
        return _tree(parameter.shape, iter(node.results))

    def _results(self, entry: Computation, tree: _Tree) -> None:
        values, root = _leaves(tree), entry.root
        is_annotated = root.opcode in ("tuple", "get-tuple-element")
        specs = self._reader.of(root) if is_annotated else []
        for value, spec in zip(values, specs or [None] * len(values), strict=True):
            if value.maker.role != "result":
                self._annotated(root, "result", None, value, spec)

    def _annotated(
        self,
        each: Instruction,
        role: Role,
        call: FlatOp | None,
        value: ArrayValue,
        spec: Spec | None,
    ) -> ArrayValue:
        node = self._add(each, role, call, [value])
        node.results, node.specs = [ArrayValue(value.shape, node, value.argument)], [spec]
        return node.results[0]

    def _expand(self, body: Computation, given: list[_Tree], call: FlatOp | None) -> _Expansion:
        made: dict[int, _Tree] = {}
        for each in body.instructions:
            operands = [made[id] for id in each.operands]
            callees = [self.module.computations[name] for name in each.callees]
            if each.opcode == "parameter":
                tree = given[each.attrs["number"]]
            elif each.opcode == "tuple":
                tree = operands
            elif each.opcode == "get-tuple-element":
                tree = _elements(operands[0])[each.attrs["index"]]
            elif each.opcode in FORWARDS and each.opcode in ALIASES:
                tree = operands[0]
            elif each.opcode in CALLS:
                tree = yield callees[0], operands, FlatOp(each, "op", call, [])
            elif each.opcode == "while":
                tree = yield from self._loop(each, operands[0], call)
            elif each.opcode == "conditional":
                branches = []
                for branch, operand in zip(callees, operands[1:], strict=True):
                    branches.append(_leaves((yield branch, [operand], call)))
                joined = (self._flow(each, call, [*it]) for it in zip(*branches, strict=True))
                tree = _tree(each.shape, joined)
            else:
                tree = _tree(each.shape, iter(self._op(each, call, _leaves(operands))))
            made[each.id] = tree
        return made[body.root_id]

    def _loop(self, loop: Instruction, initial: _Tree, call: FlatOp | None) -> _Expansion:
        body = self.module.computations[loop.attrs["body"]]
        kept = unchanged_elements(body)
        values = [
            value if at and at[0] in kept else self._flow(loop, call, [value])
            for (at, _), value in zip(loop.shape.leaves(), _leaves(initial), strict=True)
        ]
        state = _tree(loop.shape, iter(values))
        yield self.module.computations[loop.attrs["condition"]], [state], call
        following = _leaves((yield body, [state], call))
        for value, first, last in zip(values, _leaves(initial), following, strict=True):
            if value is not first:
                value.maker.operands.append(last)
                last.users.append(value.maker)
        return state

    def _flow(self, each: Instruction, call: FlatOp | None, values: list[ArrayValue]) -> ArrayValue:
        node = self._add(each, "flow", call, values)
        node.results = [ArrayValue(values[0].shape, node)]
        return node.results[0]

    def _op(
        self, each: Instruction, call: FlatOp | None, operands: list[ArrayValue]
    ) -> list[ArrayValue]:
        target = target_of(each)
        if target in _ENTERING or target in _LEAVING:
            return self._border(each, call, operands, target in _ENTERING)
        specs = self._reader.of(each) if each.attrs else []
        if target in ("Sharding", "xla.sdy.FuncResultSharding") and len(operands) == 1:
            role: Role = "constraint" if target == "Sharding" else "result"
            role = "shard_map" if op_name(each).endswith("shard_map") else role
            return [self._annotated(each, role, call, operands[0], next(iter(specs), None))]
        is_bare = each.opcode == "reshape" and not (each.metadata or call)
        if is_bare and specs and each.shape.dims == operands[0].shape.dims:
            # So XLA's translation of a lowering states the sharding of a result.
            return [self._annotated(each, "result", call, operands[0], specs[0])]
        node = self._add(each, "op", call, operands)
        is_cheap = each.opcode in ELEMENTWISE or only_moves(each)
        is_constant = each.opcode in ("constant", "iota") or (
            is_cheap and all(value.is_constant or not value.shape.rank for value in operands)
        )
        argument = operands[0].argument if operands and only_moves(each) else None
        node.specs = specs
        node.results = [
            ArrayValue(shape, node, argument, is_constant) for _, shape in each.shape.leaves()
        ]
        return node.results

    def _border(
        self, each: Instruction, call: FlatOp | None, operands: list[ArrayValue], is_entry: bool
    ) -> list[ArrayValue]:
        reader, found = self._reader, []
        texts = shardy_shardings(each, "in_shardings" if is_entry else "out_shardings")
        own = reader.of(each)
        named = shardy_attribute(each, "manual_axes")
        for n, (value, (_, shape)) in enumerate(zip(operands, each.shape.leaves(), strict=True)):
            spec = own[n] if own else None
            outer = reader.read(texts[n], shape.rank) if texts else None if is_entry else spec
            if is_entry and outer:
                value = self._annotated(each, "shard_map", call, value, outer)
            node = self._add(each, "border", call, [value])
            node.results = [ArrayValue(shape, node, value.argument)]
            if named:
                node.manual = read_axes("".join(braced(named)), self.mesh)
            elif is_entry:
                node.manual = spec.manual if spec else ()
            else:
                node.manual = outer.axes if outer else ()
            node.specs = [] if is_entry else [outer]
            found += node.results
        return found


def unchanged_elements(body: Computation) -> set[int]:
    """The elements of a loop's state that its body hands on as they are."""
    found = set()
    for position, each in enumerate(
        body.operands(body.root) if body.root.opcode == "tuple" else ()
    ):
        while each.opcode == "copy":
            each = body[each.operands[0]]
        is_element = each.opcode == "get-tuple-element" and each.attrs["index"] == position
        if is_element and body[each.operands[0]].opcode == "parameter":
            found.add(position)
    return found


def _elements(tree: _Tree) -> list[_Tree]:
    return tree if isinstance(tree, list) else []


def _leaves(tree: _Tree) -> list[ArrayValue]:
    return [leaf for each in tree for leaf in _leaves(each)] if isinstance(tree, list) else [tree]


def _tree(shape: Shape, values: Iterator[ArrayValue]) -> _Tree:
    return [_tree(each, values) for each in shape.elements] if shape.is_tuple else next(values)
