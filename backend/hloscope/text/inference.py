"""The shapes of instructions that are written without one."""

from collections.abc import Sequence

from hloscope.errors import HloError, MalformedHlo, Span, UnsupportedHlo
from hloscope.ir import Attrs, Instruction, Module, Shape
from hloscope.text.limits import MAX_INFERRED_TUPLE, MAX_NESTING, too_deep


def is_known(opcode: str) -> bool:
    return opcode != "collective-permute"


def inferred_shape(
    module: Module, opcode: str, operands: Sequence[Instruction], attrs: Attrs, span: Span
) -> Shape:
    from hloscope.ops import infer_shape

    callees = Instruction(-1, "", opcode, Shape, (), attrs).callees
    signatures = [module.computations[name].signature for name in callees]
    return infer_shape(opcode, [operand.shape for operand in operands], attrs, signatures)
