"""Building graphs with inferred shapes."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from hloscope.errors import CompilerBug
from hloscope.ir import (
    Array,
    Attrs,
    Computation,
    DType,
    Instruction,
    Literal,
    Module,
    PadDim,
    Shape,
    Signature,
    SliceDim,
    array_shape,
)
from hloscope.ir.attributes import CALLEE_ATTRIBUTES, CALLEE_KEYS
from hloscope.ops.numerics import round_to
from hloscope.ops.table import OPS, ShapeError, checked_shape

Add = Callable[[str, Shape, Sequence[Instruction], Attrs], Instruction]
"""Adds an instruction, given its opcode, shape, operands and attributes."""

Define = Callable[[str, Callable[["Builder"], Instruction]], str]
"""Adds a computation, given a name and a function that builds it; returns the name it got."""

Operand = Instruction | complex
"""A number stands for a constant of the type and dimensions of the instruction beside it."""

HIGHEST = ("highest", "highest")
"""The `operand_precision` of a dot that must not use TF32."""


class BadGraph(CompilerBug):
    """The builder was asked for an instruction that breaks its shape rule."""


class Callee(NamedTuple):
    """What the builder takes for an attribute such as `to_apply`."""

    name: str
    signature: Signature


Combiners = dict[tuple[str, DType], Callee]
"""The reducers made so far, which builders for one module may share."""


class Builder:
    """Adds instructions through `add` and, for reducers and loops, computations through `define`.

    Methods that would change nothing, such as a reshape to the same dimensions, add nothing.
    """

    def __init__(
        self,
        add: Add,
        define: Define | None = None,
        combiners: Combiners | None = None,
        skip_names: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._add = add
        self._define = define
        self._combiners = {} if combiners is None else combiners
        self._skip_names = skip_names

    def op(
        self, opcode: str, *operands: Instruction, shape: Shape | None = None, **attrs: Any
    ) -> Instruction:
        """Any op, checked against its shape rule. `shape` is for what the rule cannot infer."""
        callees: list[Callee] = []
        if not CALLEE_KEYS.isdisjoint(attrs):
            callees = [x for x in map(attrs.get, CALLEE_ATTRIBUTES) if isinstance(x, Callee)]
            attrs = {key: x.name if isinstance(x, Callee) else x for key, x in attrs.items()}
        row = OPS.get(opcode)
        # Callees given by name alone leave nothing to check against.
        if shape is None or (row and row.callee_count == len(callees)):
            inferred = _checked(opcode, operands, attrs, shape, callees)
            shape = inferred if shape is None else shape
        return self._add(opcode, shape, operands, attrs)

    def computation(
        self, name: str, parameters: Sequence[Shape], body: Callable[..., Instruction]
    ) -> Callee:
        """A new computation; `body` takes a builder for it, then its parameters."""
        if self._define is None:
            raise CompilerBug("this builder cannot add computations")
        roots = []

        def build(inner: Builder) -> Instruction:
            given = [inner.op("parameter", shape=s, number=n) for n, s in enumerate(parameters)]
            roots.append(body(inner, *given))
            return roots[0]

        name = self._define(name, build)
        return Callee(name, Signature(tuple(parameters), roots[0].shape))

    def loop(
        self,
        name: str,
        count: int,
        state: Sequence[Instruction],
        step: Callable[..., Sequence[Instruction]],
        only_while: int | None = None,
    ) -> list[Instruction]:
        """A counted while loop; `step` takes a builder, the s32 counter and the state.

        It ends early once the pred at position `only_while` of the state is false.
        """

        def condition(b: Builder, carried: Instruction) -> Instruction:
            has_more = b.compare(b.element(carried, 0), "LT", count)
            if only_while is None:
                return has_more
            return b.op("and", has_more, b.element(carried, only_while + 1))

        def body(b: Builder, carried: Instruction) -> Instruction:
            counter, *values = b.unpack(carried)
            return b.pack(b.add(counter, 1), *step(b, counter, *values))

        start = self.pack(self.constant(0, DType.S32), *state)
        loop = self.op(
            "while",
            start,
            condition=self.computation(f"{name}_condition", [start.shape], condition),
            body=self.computation(f"{name}_body", [start.shape], body),
        )
        return [self.element(loop, index + 1) for index in range(len(state))]

    # Sources

    def constant(self, value: Array | Sequence[complex] | complex, dtype: DType) -> Instruction:
        if isinstance(value, int | float):
            shape, attrs = _number(repr(value), value, dtype)
        else:
            shape, attrs = _constant(value, dtype)
        return self._add("constant", shape, (), attrs)

    def full(self, value: complex, dtype: DType, dims: Iterable[int] = ()) -> Instruction:
        return self.broadcast(self.constant(value, dtype), dims)

    def full_like(self, value: complex, like: Instruction) -> Instruction:
        return self.full(value, like.shape.dtype, like.shape.dims)

    def zeros(self, shape: Shape) -> Instruction:
        if shape.is_tuple:
            return self.pack(*map(self.zeros, shape.elements))
        return self.full(0, shape.dtype, shape.dims) if shape.is_array else self.op("after-all")

    def iota(self, dtype: DType, dims: Iterable[int], axis: int = 0) -> Instruction:
        return self.op("iota", shape=array_shape(dtype, dims), iota_dimension=axis)

    # Elementwise

    def elementwise(self, opcode: str, *operands: Operand, **attrs: Any) -> Instruction:
        return self.op(opcode, *self._arrays(operands), **attrs)

    def add(self, x: Operand, y: Operand) -> Instruction:
        return self.elementwise("add", x, y)

    def subtract(self, x: Operand, y: Operand) -> Instruction:
        return self.elementwise("subtract", x, y)

    def multiply(self, x: Operand, y: Operand) -> Instruction:
        return self.elementwise("multiply", x, y)

    def divide(self, x: Operand, y: Operand) -> Instruction:
        return self.elementwise("divide", x, y)

    def compare(self, x: Operand, direction: str, y: Operand, **attrs: Any) -> Instruction:
        return self.elementwise("compare", x, y, direction=direction, **attrs)

    def index_is(
        self, like: Instruction, axis: int, direction: str, at: Instruction
    ) -> Instruction:
        """Compare each position of `like` along `axis` with the scalar `at`."""
        dims = like.shape.dims
        return self.compare(
            self.iota(at.shape.dtype, dims, axis), direction, self.broadcast(at, dims)
        )

    def select(self, condition: Instruction, on_true: Operand, on_false: Operand) -> Instruction:
        return self.op("select", condition, *self._arrays((on_true, on_false)))

    def convert(self, x: Instruction, dtype: DType) -> Instruction:
        if x.shape.dtype is dtype:
            return x
        return self.op("convert", x, shape=x.shape.with_dtype(dtype))

    def bitcast_convert(self, x: Instruction, dtype: DType) -> Instruction:
        """Between types of one width."""
        if x.shape.dtype is dtype:
            return x
        return self.op("bitcast-convert", x, shape=x.shape.with_dtype(dtype))

    def conjugate(self, x: Instruction) -> Instruction:
        if not x.shape.dtype.is_complex:
            return x
        return self.op("complex", self.op("real", x), self.op("negate", self.op("imag", x)))

    def _arrays(self, operands: Sequence[Operand]) -> list[Instruction]:
        like = next(x for x in operands if isinstance(x, Instruction))
        return [x if isinstance(x, Instruction) else self.full_like(x, like) for x in operands]

    # Movement

    def broadcast(
        self, x: Instruction, dims: Iterable[int], axes: Iterable[int] = ()
    ) -> Instruction:
        """`axes` are the places of `x`'s dimensions in the result."""
        shape, axes = array_shape(x.shape.dtype, dims), tuple(axes)
        if axes == tuple(range(shape.rank)):
            return x
        return self.op("broadcast", x, shape=shape, dimensions=axes)

    def reshape(self, x: Instruction, dims: Iterable[int]) -> Instruction:
        shape = array_shape(x.shape.dtype, dims)
        return x if shape.dims == x.shape.dims else self.op("reshape", x, shape=shape)

    def transpose(self, x: Instruction, order: Iterable[int]) -> Instruction:
        order = tuple(map(int, order))
        return x if list(order) == sorted(order) else self.op("transpose", x, dimensions=order)

    def move_axis(self, x: Instruction, source: int, target: int) -> Instruction:
        order = list(range(x.shape.rank))
        order.insert(target % len(order), order.pop(source))
        return self.transpose(x, order)

    def reverse(self, x: Instruction, axes: Iterable[int]) -> Instruction:
        axes = tuple(axes)
        return self.op("reverse", x, dimensions=axes) if axes else x

    def slice(self, x: Instruction, ranges: Iterable[Sequence[int]]) -> Instruction:
        """Each range is (start, limit) or (start, limit, stride)."""
        ranges = tuple(SliceDim(*each) for each in ranges)
        if ranges == tuple(SliceDim(0, extent) for extent in x.shape.dims):
            return x
        return self.op("slice", x, slice=ranges)

    def slice_axis(
        self, x: Instruction, axis: int, start: int, limit: int, stride: int = 1
    ) -> Instruction:
        ranges = [SliceDim(0, extent) for extent in x.shape.dims]
        ranges[axis] = SliceDim(start, limit, stride)
        return self.slice(x, ranges)

    def pad(self, x: Instruction, filler: Operand, padding: Iterable[Sequence[int]]) -> Instruction:
        """Each entry is (low, high) or (low, high, interior)."""
        padding = tuple(PadDim(*each) for each in padding)
        if not any(map(any, padding)):
            return x
        if not isinstance(filler, Instruction):
            filler = self.constant(filler, x.shape.dtype)
        return self.op("pad", x, filler, padding=padding)

    def pad_axis(self, x: Instruction, filler: Operand, axis: int, *amounts: int) -> Instruction:
        padding = [PadDim()] * x.shape.rank
        padding[axis] = PadDim(*amounts)
        return self.pad(x, filler, padding)

    def read_at(self, x: Instruction, axis: int, at: Instruction, size: int = 1) -> Instruction:
        """A dynamic slice along one axis."""
        sizes = list(x.shape.dims)
        sizes[axis] = size
        starts = self._starts(x, axis, at)
        return self.op("dynamic-slice", x, *starts, dynamic_slice_sizes=tuple(sizes))

    def write_at(self, x: Instruction, axis: int, at: Instruction, new: Instruction) -> Instruction:
        return self.op("dynamic-update-slice", x, new, *self._starts(x, axis, at))

    def _starts(self, x: Instruction, axis: int, at: Instruction) -> list[Instruction]:
        starts = [self.full_like(0, at) if x.shape.rank > 1 else at] * x.shape.rank
        starts[axis] = at
        return starts

    def concatenate(self, parts: Sequence[Instruction], axis: int) -> Instruction:
        if len(parts) == 1:
            return parts[0]
        return self.op("concatenate", *parts, dimensions=(axis % parts[0].shape.rank,))

    # Tuples

    def pack(self, *elements: Instruction) -> Instruction:
        return self.op("tuple", *elements)

    def element(self, x: Instruction, index: int) -> Instruction:
        return self.op("get-tuple-element", x, index=index)

    def unpack(self, x: Instruction) -> list[Instruction]:
        """The results of a variadic op: a tuple's elements, or the one array."""
        if not x.shape.is_tuple:
            return [x]
        return [self.element(x, index) for index in range(len(x.shape.elements))]

    def one_or_pack(self, results: Sequence[Instruction]) -> Instruction:
        return results[0] if len(results) == 1 else self.pack(*results)

    # Contraction

    def combiner(self, opcode: str, dtype: DType) -> Callee:
        """The computation that applies a binary op to two scalars."""
        if (opcode, dtype) in self._combiners:
            self._skip_names(4)  # its own, its parameters' and its root's
        else:
            scalars = [array_shape(dtype)] * 2
            made = self.computation(opcode, scalars, lambda b, x, y: b.op(opcode, x, y))
            self._combiners[opcode, dtype] = made
        return self._combiners[opcode, dtype]

    def reduce(
        self, x: Instruction, axes: Iterable[int], opcode: str = "add", init: complex = 0
    ) -> Instruction:
        dtype = x.shape.dtype
        start, reducer = self.constant(init, dtype), self.combiner(opcode, dtype)
        return self.op("reduce", x, start, dimensions=tuple(axes), to_apply=reducer)

    def dot(
        self,
        x: Instruction,
        y: Instruction,
        contracting: tuple[Iterable[int], Iterable[int]],
        batch: tuple[Iterable[int], Iterable[int]] = ((), ()),
        dtype: DType | None = None,
        **attrs: Any,
    ) -> Instruction:
        for role, sides in (("batch", batch), ("contracting", contracting)):
            lhs, rhs = map(tuple, sides)
            if lhs or role == "contracting":
                attrs |= {f"lhs_{role}_dims": lhs, f"rhs_{role}_dims": rhs}
        shape = _checked("dot", [x, y], attrs)
        return self.op("dot", x, y, shape=shape.with_dtype(dtype or shape.dtype), **attrs)


def _constant(value: Any, dtype: DType) -> tuple[Shape, Attrs]:
    array = round_to(value, dtype)
    return array_shape(dtype, array.shape), {"value": Literal.of(array)}


@lru_cache(maxsize=1 << 10)
def _number(text: str, value: float, dtype: DType) -> tuple[Shape, Attrs]:
    """Equal numbers may differ in their type or in the sign of a zero, and then in their `text`."""
    shape, attrs = _constant(value, dtype)
    attrs["value"].arrays[0].setflags(write=False)  # all modules share it
    return shape, attrs


def _checked(
    opcode: str,
    operands: Sequence[Instruction],
    attrs: Attrs,
    written: Shape | None = None,
    callees: Sequence[Callee] = (),
) -> Shape:
    shapes, signatures = [x.shape for x in operands], [each.signature for each in callees]
    try:
        return checked_shape(opcode, shapes, attrs, written, signatures)
    except ShapeError as error:
        raise BadGraph(f"{opcode} of {shapes} {error.message}") from error


def direct_builder(module: Module, computation: Computation) -> Builder:
    """A builder for a module that no pass is working on, so that nothing is traced."""

    def add(
        opcode: str, shape: Shape, operands: Sequence[Instruction], attrs: Attrs
    ) -> Instruction:
        ids = tuple(operand.id for operand in operands)
        new = Instruction(module.fresh_id(), module.fresh_name(opcode), opcode, shape, ids, attrs)
        computation.put(new)
        return new

    def define(name: str, build: Callable[[Builder], Instruction]) -> str:
        new = Computation(module.fresh_name(name))
        new.root_id = build(direct_builder(module, new)).id
        module.computations[new.name] = new
        return new.name

    return Builder(add, define)


def build_module(
    module: Module, parameters: Sequence[Shape], body: Callable[..., Instruction]
) -> Module:
    """Give `module` the entry that `body` builds from a builder and the parameters."""
    entry = direct_builder(module, Computation("")).computation("main", parameters, body)
    module.entry_name = entry.name
    return module
