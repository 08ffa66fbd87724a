"""The shapes that the text leaves out."""

from collections.abc import Sequence

from hloscope.errors import MalformedHlo, Span, UnsupportedHlo
from hloscope.ir import Attrs, Instruction, Module, Shape, tuple_shape
from hloscope.ops import ELEMENTWISE, OPS, ShapeError, infer_shape
from hloscope.text.limits import MAX_INFERRED_TUPLE, MAX_NESTING, too_deep

# Elementwise ops whose result does not tell the type of every operand.
_CHANGE_TYPE = frozenset(
    "abs bitcast-convert clamp compare complex convert imag is-finite real select "
    "stochastic-convert".split()
)


def has_typed_attributes(opcode: str) -> bool:
    return opcode in OPS and not OPS[opcode].is_opaque


def inferred_shape(
    module: Module, opcode: str, operands: Sequence[Instruction], attrs: Attrs, span: Span
) -> Shape:
    hint = f"Write the shape before the opcode, as in `x = f32[2,3] {opcode}(...)`."
    callees = Instruction(-1, "", opcode, tuple_shape(()), (), attrs).callees
    if missing := [name for name in callees if name not in module.computations]:
        raise MalformedHlo(f"the computation `{missing[0]}` is not defined yet", span, hint)
    signatures = [module.computations[name].signature for name in callees]
    try:
        shape = infer_shape(opcode, [operand.shape for operand in operands], attrs, signatures)
    except ShapeError as error:
        raise MalformedHlo(error.message, span) from None
    if shape is None:
        raise MalformedHlo(f"the shape of {opcode} cannot be inferred", span, hint)
    _check_tuple(shape, span)
    return shape


def operand_shape_of(instruction: Instruction) -> Shape | None:
    """The shape of all its operands, where its own implies that."""
    implied = instruction.opcode in ELEMENTWISE and instruction.opcode not in _CHANGE_TYPE
    return instruction.shape if implied else None


def _check_tuple(shape: Shape, span: Span) -> None:
    """A few lines of `tuple(t, t)` describe a shape that nothing could print."""
    level, count = shape.elements, 0
    for _ in range(MAX_NESTING):
        count += len(level)
        if count > MAX_INFERRED_TUPLE:
            limit = f"the limit of {MAX_INFERRED_TUPLE:,} elements"
            raise UnsupportedHlo(f"this inferred tuple is over {limit}", span)
        level = tuple([inner for outer in level for inner in outer.elements])
        if not level:
            return
    raise too_deep("tuples", span)
