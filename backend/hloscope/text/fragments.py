"""Loose instructions, as people copy them out of the middle of a computation."""

from hloscope.ir import Computation, DType, Instruction, Shape, array_shape
from hloscope.text.instructions import Body


class Fragment(Body):
    """A body without braces. Operands from outside it become its parameters."""

    def undefined(self, name: str, shape: Shape | None, at: int) -> Instruction:
        if not (name or shape):
            return super().undefined(name, shape, at)
        span = self.scanner.span(at, max(1, len(name)))
        unknown = array_shape(DType.OPAQUE)
        parameter = self.add(name, "parameter", shape or unknown, (), {"number": -1}, span)
        if name:
            self.ids[name] = parameter.id
        return parameter

    def finish(self) -> Computation:
        """Close the gaps in the parameters' numbers. Those that were written come first."""
        parameters = sorted(self.computation.parameters, key=lambda each: each.attrs["number"] < 0)
        for number, parameter in enumerate(parameters):
            self.computation.put(parameter.with_attrs(number=number))
        return super().finish()
