"""Loose instructions, as people copy them out of the middle of a computation."""

from hloscope.ir import Computation, DType, Instruction, Shape, array_shape
from hloscope.text.inference import operand_shape_of
from hloscope.text.instructions import Body

_UNKNOWN = array_shape(DType.OPAQUE)


class Fragment(Body):
    """A body without braces. Operands from outside it become its parameters."""

    takes_outside_operands = True
    guesses_shapes = False  # whether such an operand may come without its shape

    def undefined(self, name: str, shape: Shape | None, at: int) -> Instruction:
        if not (shape or (name and self.guesses_shapes)):
            return super().undefined(name, shape, at)
        span = self.scanner.span(at, max(1, len(name)))
        parameter = self.add(name, "parameter", shape or _UNKNOWN, (), {"number": -1}, span)
        if name:
            self.ids[name] = parameter.id
        return parameter

    def finish(self) -> Computation:
        """Close the gaps in the parameters' numbers. Those that were written come first."""
        computation = self.computation
        parameters = sorted(computation.parameters, key=lambda each: each.attrs["number"] < 0)
        for number, parameter in enumerate(parameters):
            if parameter.shape is _UNKNOWN:
                implied = filter(None, map(operand_shape_of, computation.users(parameter)))
                parameter = parameter._replace(shape=next(implied, _UNKNOWN))
            computation.put(parameter.with_attrs(number=number))
        return super().finish()
