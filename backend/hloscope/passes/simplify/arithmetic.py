"""Rules for elementwise ops. Those that would be wrong for some float say so and decline."""

import math
from collections.abc import Collection

import ml_dtypes

from hloscope.ir import Array, DType, Instruction, Kind, Shape
from hloscope.ops import OPS
from hloscope.ops.elementwise import identity_of
from hloscope.ops.traits import COMMUTATIVE
from hloscope.passes.rules import Decline, Outcome, Replace, Site, simplification


def _may_read_splat(shape: Shape, operands: Collection[str]) -> bool:
    return "constant" in operands or "broadcast" in operands


def _constant_sides(each: Instruction, site: Site) -> list[tuple[Instruction, Array]]:
    """Each way to read a binary op as an array on the left and a known scalar on the right."""
    left, right = site.operands
    orders = [(left, right), (right, left)] if each.opcode in COMMUTATIVE else [(left, right)]
    return [(x, value) for x, other in orders if (value := site.splat(other)) is not None]


@simplification(
    *(opcode for opcode in OPS if identity_of(opcode, DType.S32) is not None), when=_may_read_splat
)
def neutral_operand(each: Instruction, site: Site) -> Outcome:
    dtype = each.shape.dtype
    if dtype.is_complex:  # (inf + 0i) * (1 + 0i) has a NaN in it
        return None
    for x, value in _constant_sides(each, site):
        number = value.item()
        if number != identity_of(each.opcode, dtype):
            continue
        is_negative = math.copysign(1, number) < 0
        if dtype.is_float and number == 0 and is_negative != (each.opcode == "add"):
            return Decline(f"{each} turns -0 into +0, so it is not just {x}")
        return Replace(x, f"{each.opcode} with {number} leaves {x} as it is")
    return None


@simplification("multiply", "and", "or", when=_may_read_splat)
def absorbing_operand(each: Instruction, site: Site) -> Outcome:
    dtype = each.shape.dtype
    absorbing = 0 if each.opcode != "or" else 1 if dtype is DType.PRED else None
    for x, value in _constant_sides(each, site):
        if value.item() != absorbing:
            continue
        if dtype.is_float or dtype.is_complex:
            return Decline(f"{each} is NaN, not 0, where {x} is infinite or NaN")
        other = site.operands[site.operands[0].id == x.id]
        return Replace(other, f"{each.opcode} with {value.item()} does not depend on {x}")
    return None


@simplification("divide", when=_may_read_splat)
def divide_by_power_of_two(each: Instruction, site: Site) -> Outcome:
    (x, divisor), dtype = site.operands, each.shape.dtype
    value = site.splat(divisor)
    if value is None or not dtype.is_float:
        return None
    number = float(value)
    is_power = abs(math.frexp(number)[0]) == 0.5
    if not (is_power and _is_normal(1 / number, dtype)):
        return Decline(f"1/{number:g} is not exact, so a product would round otherwise than {each}")
    return Replace(
        site.build.multiply(x, 1 / number), f"dividing by {number:g} is a multiplication"
    )


def _is_normal(number: float, dtype: DType) -> bool:
    limits = ml_dtypes.finfo(dtype.numpy)
    return float(limits.smallest_normal) <= abs(number) <= float(limits.max)


@simplification("power")
def square(each: Instruction, site: Site) -> Outcome:
    x, exponent = site.operands
    value = site.splat(exponent)
    if value is None or each.shape.dtype.is_complex or value.item() != 2:
        return None
    return Replace(site.build.multiply(x, x), f"{each} is {x} times itself")


@simplification("negate", "not", of=["negate", "not"])
def cancel_twice(each: Instruction, site: Site) -> Outcome:
    (inner,) = site.operands
    if inner.opcode != each.opcode or each.shape.dtype is DType.F8E8M0FNU:  # it has no sign
        return None
    return Replace(site.source(inner), f"{each} undoes {inner}")


@simplification("select")
def settled_select(each: Instruction, site: Site) -> Outcome:
    condition, on_true, on_false = site.operands
    if on_true.id == on_false.id:
        return Replace(on_true, f"both choices of {each} are {on_true}")
    if (value := site.splat(condition)) is None:
        return None
    return Replace(on_true if value else on_false, f"{condition} is always {str(value).lower()}")


@simplification("convert", "bitcast-convert")
def convert_to_same_type(each: Instruction, site: Site) -> Outcome:
    (x,) = site.operands
    if x.shape.dtype is not each.shape.dtype:
        return None
    return Replace(x, f"{x} is {x.shape.dtype} already")


@simplification("convert", of=["convert"])
def convert_and_back(each: Instruction, site: Site) -> Outcome:
    (inner,) = site.operands
    if (x := site.source(inner)).shape.dtype is not each.shape.dtype:
        return None
    own, other = x.shape.dtype, inner.shape.dtype
    if not _holds_all(other, own):
        return Decline(f"{other} cannot hold every {own}, so {inner} may change {x}")
    return Replace(x, f"{other} holds every {own}, so {each} gives {x} back")


def _holds_all(wide: DType, narrow: DType) -> bool:
    if narrow.kind is Kind.PRED:
        return wide.is_integer and wide.bits > 1
    if narrow.is_integer and wide.is_integer:
        return wide.bits >= narrow.bits  # narrowing drops whatever widening added
    return narrow.is_float and wide in (DType.F32, DType.F64) and wide.bits > narrow.bits
