"""One element of any elementwise op, and scalar computations made of them."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes

from hloscope.codegen.builder import KernelBuilder
from hloscope.codegen.scalar import complexes, conversions, floats, integers
from hloscope.codegen.scalar.storage import (
    Complex,
    narrow,
    pack,
    storage_type,
    stored_constant,
    unpack,
    widen,
)
from hloscope.codegen.values import Value
from hloscope.errors import UnsupportedHlo
from hloscope.ir import Computation, DType, Instruction, Kind, Module
from hloscope.ops.elementwise import comparison_order
from hloscope.ops.numerics import working_type
from hloscope.ops.traits import ELEMENTWISE

_ORDERINGS = {"LT": "lt", "LE": "le", "GT": "gt", "GE": "ge"}
_PASSES_NANS_ON = ("add", "subtract", "multiply", "divide", "maximum", "minimum", "negate", "abs")
_PRED_ARITHMETIC = {"add": "or", "multiply": "and"}


def elementwise(
    k: KernelBuilder, computation: Computation, op: Instruction, operands: Sequence[Value]
) -> Value:
    """`op`, an instruction of `computation`, on stored values."""
    dtype, x = computation[op.operands[0]].shape.dtype, operands[0]
    match op.opcode:
        case "copy":
            return x
        case "bitcast-convert":
            return x.bitcast(storage_type(op.shape.dtype))
        case "select":
            return x.resize("i1").select(operands[1], operands[2])
        case "convert":
            return conversions.convert(k, x, dtype, op.shape.dtype)
        case "reduce-precision":
            bits = op.attrs["exponent_bits"], op.attrs["mantissa_bits"]
            return conversions.reduce_precision(k, x, dtype, *bits)
        case "complex":
            return pack(Complex(*operands))
        case "compare":
            return _compare(k, op, dtype, *operands).resize("i8")
        case "clamp":
            raised = _arithmetic(k, "maximum", dtype, dtype, operands[:2])
            return _arithmetic(k, "minimum", dtype, dtype, [raised, operands[2]])
        case "multiply" if x.is_float and computation.user_count(op) == 1:
            # Only a product with one user may become part of an FMA, so that all see one value.
            return x.binary("fmul contract", operands[1])
    return _arithmetic(k, op.opcode, dtype, op.shape.dtype, operands, _precision(computation, op))


def _precision(computation: Computation, op: Instruction) -> int:
    """The bits of a float result that matter: fewer where it is only ever converted."""
    users = computation.users(op)
    converted = op.id != computation.root_id and all(
        user.opcode == "convert" and user.shape.dtype.is_float for user in users
    )
    kept = [user.shape.dtype for user in users] if converted and users else [op.shape.dtype]
    return min(_significant_bits(op.shape.dtype), max(map(_significant_bits, kept)))


@cache
def _significant_bits(dtype: DType) -> int:
    return int(ml_dtypes.finfo(dtype.numpy).nmant) + 1 if dtype.is_float else 0


def _arithmetic(
    k: KernelBuilder,
    opcode: str,
    dtype: DType,
    result: DType,
    operands: Sequence[Value],
    precision: int = 0,
) -> Value:
    if dtype.is_complex:
        z = complexes.compute(k, opcode, [unpack(each, dtype) for each in operands])
        return pack(z) if isinstance(z, Complex) else z
    working = [widen(k, each, dtype) for each in operands]
    if dtype.is_float:
        computed = floats.compute(k, opcode, working, precision)
        return narrow(k, computed, result, short_nans=opcode in _PASSES_NANS_ON)
    if dtype is DType.PRED:
        opcode = _PRED_ARITHMETIC.get(opcode, opcode)
    return narrow(k, integers.compute(k, opcode, working, dtype.kind is Kind.SIGNED), result)


def _compare(k: KernelBuilder, op: Instruction, dtype: DType, x: Value, y: Value) -> Value:
    direction = op.attrs["direction"]
    if dtype.is_complex:
        a, b = unpack(x, dtype), unpack(y, dtype)
        equal = a.real.eq(b.real) & a.imag.eq(b.imag)
        if direction not in _ORDERINGS:
            return equal if direction == "EQ" else ~equal
        strictly = complexes.precedes(*((a, b) if direction[0] == "L" else (b, a)))
        return strictly if direction[1] == "T" else strictly | equal
    float_order = comparison_order(op.attrs) if dtype.is_float else ""
    if float_order == "WEAK":
        x, y, order = _weak_order_key(k, x, dtype), _weak_order_key(k, y, dtype), "s"
    elif float_order == "TOTAL" and dtype is DType.F8E8M0FNU:
        order = "u"  # it has no sign, and NaN is its last code
    elif float_order == "TOTAL":
        x, y, order = _total_order_key(x, dtype), _total_order_key(y, dtype), "s"
    else:
        x, y = widen(k, x, dtype), widen(k, y, dtype)
        order = "o" if dtype.is_float else "s" if dtype.kind is Kind.SIGNED else "u"
    if direction in _ORDERINGS:
        return x.compare(order + _ORDERINGS[direction], y)
    return x.eq(y) if direction == "EQ" else x.ne(y)


def _total_order_key(stored: Value, dtype: DType) -> Value:
    """Sign and magnitude as two's complement, so that -NaN < -inf < -0 < +0 < inf < NaN."""
    bits = stored.as_bits().resize(f"i{dtype.bits}")
    return bits ^ (bits.binary("ashr", dtype.bits - 1) >> 1)


def _weak_order_key(k: KernelBuilder, stored: Value, dtype: DType) -> Value:
    x = widen(k, stored, dtype)
    canonical = x.eq(x).select(x.eq(0).select(0, x), math.nan)
    return _total_order_key(canonical, working_type(dtype))


def scalar_constant(k: KernelBuilder, constant: Instruction) -> Value:
    arrays = constant.attrs["value"].arrays
    if arrays is None:
        raise UnsupportedHlo(f"the data of {constant} was left out of the text", constant.span)
    return stored_constant(k, arrays[0], constant.shape.dtype)


def apply(
    k: KernelBuilder, module: Module, computation: Computation, arguments: Sequence[Any]
) -> list[Value]:
    """The results of a computation that works element by element. A tuple is a list."""
    values: dict[int, Any] = {}
    for op in computation.instructions:
        operands = [values[id] for id in op.operands]
        match op.opcode:
            case "parameter":
                values[op.id] = arguments[op.attrs["number"]]
            case "constant" if op.shape.is_array and op.shape.size == 1:
                values[op.id] = scalar_constant(k, op)
            case "tuple":
                values[op.id] = operands
            case "get-tuple-element":
                values[op.id] = operands[0][op.attrs["index"]]
            case "fusion":
                results = apply(k, module, module.computations[op.attrs["calls"]], operands)
                values[op.id] = results if op.shape.is_tuple else results[0]
            case "broadcast" | "reshape" if computation[op.operands[0]].shape.size == 1:
                values[op.id] = operands[0]
            case opcode if opcode in ELEMENTWISE or opcode == "copy":
                values[op.id] = elementwise(k, computation, op, operands)
            case _:
                message = f"{computation.name} is applied to scalars, and cannot hold {op.opcode}"
                raise UnsupportedHlo(message, op.span)
    result = values[computation.root_id]
    return result if isinstance(result, list) else [result]
