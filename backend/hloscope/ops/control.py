"""Ops that run other computations: calls, fusions, loops, branches and their async forms."""

from hloscope.ir import Array, DType, Shape, array_shape, tuple_shape
from hloscope.ops.checks import require_signature
from hloscope.ops.structure import Structural, zeros
from hloscope.ops.table import ShapeError, Value, word


class Call(Structural, opcode="call"):
    callee_count = 1
    to_apply = word()

    def infer(self, *arguments: Shape) -> Shape:
        require_signature("computation", self.signatures[0], arguments)
        return self.signatures[0].result

    def evaluate(self, *arguments: Value) -> Value:
        return self.functions[0](*arguments)


class Fusion(Structural, opcode="fusion"):
    callee_count = 1
    calls = word()
    infer = Call.infer
    evaluate = Call.evaluate


class While(Structural, opcode="while"):
    callee_count = 2
    condition = word()
    body = word()

    def infer(self, state: Shape) -> Shape:
        condition, body = self.signatures
        require_signature("condition", condition, [state], array_shape(DType.PRED))
        require_signature("body", body, [state], state)
        return state

    def evaluate(self, state: Value) -> Value:
        condition, body = self.functions
        iteration = 0
        while condition(state, iteration=iteration):
            state = body(state, iteration=iteration)
            iteration += 1
        return state


class Conditional(Structural, opcode="conditional"):
    """A pred picks the first branch when true; an index out of range picks the last."""

    callee_count = None

    def infer(self, selector: Shape, first: Shape, *rest: Shape) -> Shape:
        count = 1 + len(rest)
        if selector.dims or selector.dtype not in (DType.PRED, DType.S32):
            raise ShapeError("needs pred[] or s32[] to pick a branch", 0)
        if len(self.signatures) != count or (selector.dtype is DType.PRED and count != 2):
            raise ShapeError(
                f"has {len(self.signatures)} branch(es) and {count} operand(s) for them",
                hint="Each branch takes one operand, and a pred picks between two branches.",
            )
        result = self.signatures[0].result
        for number, branch in enumerate(self.signatures):
            require_signature(f"branch {number}", branch, [self.operands[number + 1]], result)
        return result

    def evaluate(self, selector: Array, *arguments: Value) -> Value:
        branch = int(not selector if selector.dtype == bool else selector)
        if not 0 <= branch < len(arguments):
            branch = len(arguments) - 1
        return self.functions[branch](arguments[branch])


class AsyncStart(Structural, opcode="async-start"):
    """Gives the operands, the wrapped computation's result and any context."""

    callee_count = 1
    is_opaque = True
    calls = word()

    def infer(self, *arguments: Shape) -> Shape:
        require_signature("computation", self.signatures[0], arguments)
        if len(self.shape.elements) < 2:
            raise ShapeError("gives a tuple of its operands, its result and any context")
        context = self.shape.elements[2:]
        return tuple_shape([tuple_shape(arguments), self.signatures[0].result, *context])

    def evaluate(self, *arguments: Value) -> Value:
        return arguments, self.functions[0](*arguments), *map(zeros, self.shape.elements[2:])


class AsyncUpdate(Structural, opcode="async-update"):
    callee_count = None
    is_opaque = True

    def infer(self, started: Shape) -> Shape:
        return started

    def evaluate(self, started: Value) -> Value:
        return started


class AsyncDone(Structural, opcode="async-done"):
    callee_count = None
    is_opaque = True

    def infer(self, started: Shape) -> Shape:
        if len(started.elements) < 2:
            raise ShapeError("takes the result of an async-start", 0)
        return started.elements[1]

    def evaluate(self, started: Value) -> Value:
        return started[1]
