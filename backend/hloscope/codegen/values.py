"""LLVM values with Python's operators. Scalars, vectors and plain numbers mix freely.

These write IR text for llvmlite to parse, since llvmlite's own builder has no bfloat, token or
coroutine, and takes several times longer.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_MANGLED = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}


def bits_of(type: str) -> int:
    return _FLOAT_BITS.get(type) or int(type[1:])


def vector_type(type: str, lanes: int) -> str:
    return f"<{lanes} x {type}>" if lanes > 1 else type


def mangled(type: str, lanes: int) -> str:
    """A type as it stands in the name of an overloaded intrinsic."""
    return f"v{lanes}" * (lanes > 1) + _MANGLED.get(type, type)


def literal(type: str, number: float) -> str:
    if type not in _FLOAT_BITS:
        return str(int(number) % (1 << bits_of(type)))
    if type == "float":
        (number,) = struct.unpack("f", struct.pack("f", number))
    return "0x" + struct.pack(">d", number).hex().upper()


class InstructionWriter:
    """Appends LLVM instructions to a function's body, and names their results."""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def emit(self, type: str, lanes: int, text: str) -> Value:
        self._count += 1
        self._lines.append(f"  %v{self._count} = {text}")
        return Value(self, type, lanes, f"%v{self._count}")

    def do(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def label(self, name: str) -> None:
        self._lines.append(f"{name}:")

    def named(self, type: str, ref: str) -> Value:
        """An argument, a global or a keyword such as `null`."""
        return Value(self, type, 1, ref)

    def constant(self, type: str, number: float, lanes: int = 1) -> Value:
        return Value(self, type, 1, literal(type, number)).splat(lanes)

    def vector(self, type: str, numbers: Sequence[float]) -> Value:
        items = ", ".join([f"{type} {literal(type, number)}" for number in numbers])
        return Value(self, type, len(numbers), f"<{items}>")

    def call(
        self, callee: str, result: str, *operands: Value, lanes: int = 1, flags: str = ""
    ) -> Value:
        """Call a function outside this module, which is declared on the way."""
        types = ", ".join([vector_type(each.type, each.lanes) for each in operands])
        self.declarations[f"declare {vector_type(result, lanes)} @{callee}({types})"] = None
        return self.invoke(f"@{callee}", result, *operands, lanes=lanes, flags=flags)

    def invoke(
        self, callee: str, result: str, *operands: Value, lanes: int = 1, flags: str = ""
    ) -> Value:
        """Call a pointer, or a function of this module."""
        words = filter(None, ["call", flags, vector_type(result, lanes)])
        text = f"{' '.join(words)} {callee}({', '.join(map(str, operands))})"
        if result != "void":
            return self.emit(result, lanes, text)
        self.do(text)
        return self.named("void", "")


class Value:
    """`lanes` elements of `type`. Integers have no sign: the operation says how to read them."""

    __slots__ = ("function", "lanes", "ref", "type")

    def __init__(self, function: InstructionWriter, type: str, lanes: int, ref: str) -> None:
        self.function, self.type, self.lanes, self.ref = function, type, lanes, ref

    def __bool__(self) -> bool:
        """Always true, to tell a value from None. Its contents are known only at run time."""
        return True

    def __str__(self) -> str:
        return f"{vector_type(self.type, self.lanes)} {self.ref}"

    @property
    def is_float(self) -> bool:
        return self.type in _FLOAT_BITS

    @property
    def bits(self) -> int:
        return bits_of(self.type)

    def like(self, other: Operand) -> Value:
        """`other`, or a constant of this type where it is a number."""
        if isinstance(other, Value):
            return other
        return self.function.constant(self.type, other, self.lanes)

    def binary(self, op: str, other: Operand, result: str = "") -> Value:
        a, b = widen_alike(self, self.like(other))
        return self.function.emit(result or a.type, a.lanes, f"{op} {a}, {b.ref}")

    def __add__(self, other: Operand) -> Value:
        # `contract` lets a sum fuse with a product, but only with one that is marked as well.
        return self.binary("fadd contract" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.binary("fsub contract" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.binary("fdiv", other)

    def __floordiv__(self, other: Operand) -> Value:
        return self.binary("udiv", other)

    def __mod__(self, other: Operand) -> Value:
        return self.binary("urem", other)

    def __and__(self, other: Operand) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.binary("xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.binary("lshr", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __rlshift__(self, other: int) -> Value:
        return self.like(other) << self

    def __neg__(self) -> Value:
        if self.is_float:
            return self.function.emit(self.type, self.lanes, f"fneg {self}")
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def compare(self, predicate: str, other: Operand) -> Value:
        return self.binary(f"{'f' if self.is_float else 'i'}cmp {predicate}", other, "i1")

    def __lt__(self, other: Operand) -> Value:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> Value:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Value:
        return self.compare("oge" if self.is_float else "sge", other)

    def eq(self, other: Operand) -> Value:
        return self.compare("oeq" if self.is_float else "eq", other)

    def ne(self, other: Operand) -> Value:
        return self.compare("une" if self.is_float else "ne", other)

    def below(self, other: Operand) -> Value:
        """`0 <= self < other`, as one unsigned comparison."""
        return self.compare("ult", other)

    def is_nan(self) -> Value:
        return self.compare("uno", self)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        a, b = model.like(if_true), model.like(if_false)
        _, a, b = widen_alike(self, a, b) if self.lanes > 1 else (self, *widen_alike(a, b))
        return self.function.emit(a.type, a.lanes, f"select {self}, {a}, {b}")

    def cast(self, op: str, type: str, lanes: int = 0) -> Value:
        lanes = lanes or self.lanes
        if (type, lanes) == (self.type, self.lanes):
            return self
        return self.function.emit(type, lanes, f"{op} {self} to {vector_type(type, lanes)}")

    def bitcast(self, type: str, lanes: int = 0) -> Value:
        return self.cast("bitcast", type, lanes)

    def as_bits(self) -> Value:
        return self.bitcast(f"i{self.bits}")

    def resize(self, type: str, signed: bool = False) -> Value:
        """An integer truncated or extended to `type`."""
        extend = "sext" if signed else "zext"
        return self.cast("trunc" if bits_of(type) < self.bits else extend, type)

    def intrinsic(self, name: str, *others: Operand, flags: str = "") -> Value:
        """An LLVM intrinsic whose operands and result all have this type."""
        operands = widen_alike(self, *map(self.like, others))
        lanes = operands[0].lanes
        callee = f"llvm.{name}.{mangled(self.type, lanes)}"
        return self.function.call(callee, self.type, *operands, lanes=lanes, flags=flags)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        return self.intrinsic("fmuladd", factor, addend)

    def all(self) -> Value:
        return self.across_lanes("and")

    def any(self) -> Value:
        return self.across_lanes("or")

    def across_lanes(self, op: str) -> Value:
        if self.lanes == 1:
            return self
        return self.function.call(
            f"llvm.vector.reduce.{op}.{mangled(self.type, self.lanes)}", self.type, self
        )

    def __getitem__(self, lane: int) -> Value:
        if self.lanes == 1:
            return self
        return self.function.emit(self.type, 1, f"extractelement {self}, i32 {lane}")

    def splat(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        if not self.ref.startswith("%"):
            return Value(self.function, self.type, lanes, f"splat ({self})")
        text = f"insertelement {vector_type(self.type, lanes)} poison, {self}, i32 0"
        return self.function.emit(self.type, lanes, text).pick([0] * lanes)

    def pick(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """The given lanes of this vector and, counting on from its last, of `other`."""
        if self.lanes == 1:
            return (
                self.splat(len(lanes)) if other is None else join([[self, other][i] for i in lanes])
            )
        if other is None and len(lanes) == 1:
            return self[lanes[0]]
        if other is None and list(lanes) == list(range(self.lanes)):
            return self
        mask = ", ".join([f"i32 {lane}" for lane in lanes])
        text = f"shufflevector {self}, {other or self}, <{len(lanes)} x i32> <{mask}>"
        return self.function.emit(self.type, len(lanes), text)


Operand = Value | float


def widen_alike(*values: Value) -> list[Value]:
    lanes = max([value.lanes for value in values])
    return [value.splat(lanes) for value in values]


def join(parts: Sequence[Value]) -> Value:
    """One vector of all `parts`, which are scalars, or a power of two of equal vectors."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if first.lanes > 1:
        low, high = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
        return low.pick(range(2 * low.lanes), high)
    vector = Value(first.function, first.type, len(parts), "poison")
    for lane, part in enumerate(parts):
        text = f"insertelement {vector}, {part}, i32 {lane}"
        vector = first.function.emit(first.type, len(parts), text)
    return vector
