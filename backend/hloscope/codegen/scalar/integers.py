"""Elementwise ops on integers and predicates, with XLA's answers where LLVM has none."""

from collections.abc import Callable

from hloscope.codegen.builder import KernelBuilder
from hloscope.codegen.values import Value, mangled, widen_alike

_SIGNLESS: dict[str, Callable[..., Value]] = {
    "add": Value.__add__,
    "subtract": Value.__sub__,
    "multiply": Value.__mul__,
    "negate": Value.__neg__,
    "and": Value.__and__,
    "or": Value.__or__,
    "xor": Value.__xor__,
    "not": Value.__invert__,
    "popcnt": lambda x: x.intrinsic("ctpop"),
    "shift-left": lambda x, n: n.compare("ule", x.bits - 1).select(x << n, 0),
    "shift-right-logical": lambda x, n: n.compare("ule", x.bits - 1).select(x >> n, 0),
    "shift-right-arithmetic": lambda x, n: x.binary("ashr", n.intrinsic("umin", x.bits - 1)),
}


def compute(k: KernelBuilder, opcode: str, operands: list[Value], signed: bool) -> Value:
    x, y = operands[0], operands[-1]
    if opcode in _SIGNLESS:
        return _SIGNLESS[opcode](*operands)
    match opcode:
        case "maximum" | "minimum":
            return x.intrinsic(("s" if signed else "u") + opcode[:3], y)
        case "abs":
            return abs(x) if signed else x
        case "sign":
            positive = x.ne(0).resize(x.type)
            return (x < 0).select(-1, positive) if signed else positive
        case "count-leading-zeros":
            callee = f"llvm.ctlz.{mangled(x.type, x.lanes)}"
            return k.call(callee, x.type, x, k.constant("i1", False), lanes=x.lanes)
        case "mulhi":
            x2, y2 = (each.resize(f"i{2 * x.bits}", signed) for each in (x, y))
            return ((x2 * y2) >> x.bits).resize(x.type)
        case "divide":
            return y.eq(0).select(-1, x.binary("sdiv" if signed else "udiv", _safe(x, y, signed)))
        case "remainder":
            return y.eq(0).select(x, x.binary("srem" if signed else "urem", _safe(x, y, signed)))
    assert opcode == "power", opcode
    x, y = widen_alike(x, y)
    return _power(k, x, y, signed)


def _safe(x: Value, y: Value, signed: bool) -> Value:
    """The divisor, or 1 where the division would trap: that also gives INT_MIN / -1 its value."""
    traps = y.eq(0)
    if signed:
        traps |= x.eq(1 << x.bits - 1) & y.eq(-1)
    return traps.select(1, y)


def _power(k: KernelBuilder, x: Value, y: Value, signed: bool) -> Value:
    base, exponent, result = k.cell(x), k.cell(y), k.cell(x.like(1))
    with k.repeat() as again:
        square, bits = base.get(), exponent.get()
        result.set(result.get() * (bits & 1).ne(0).select(square, 1))
        base.set(square * square)
        exponent.set(bits >> 1)
        again.set(exponent.get().ne(0).any())
    # Only 1 and -1 have an integer reciprocal.
    return ((y < 0) & abs(x).ne(1)).select(0, result.get()) if signed else result.get()
