"""Calls into libraries. Those whose meaning is known are composites of plain HLO."""

from hloscope.ir import Instruction, Shape
from hloscope.ops.builder import Builder
from hloscope.ops.table import CannotRun, Op, word


class CustomCall(Op, opcode="custom-call"):
    takes_arrays = False
    callee_count = None
    is_opaque = True
    custom_call_target = word()

    def infer(self, *operands: Shape) -> Shape:
        return self.shape

    def decompose(self, b: Builder, *operands: Instruction) -> Instruction:
        raise CannotRun(f'the target "{self.custom_call_target}" is unknown')
