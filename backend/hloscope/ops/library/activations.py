"""The functions that cuBLASLt and cuDNN can apply to a result."""

import math

from hloscope.ir import Instruction
from hloscope.ops.builder import Builder
from hloscope.ops.table import CannotRun


def scaled(b: Builder, x: Instruction, factor: complex) -> Instruction:
    return x if factor == 1 else b.multiply(x, factor)


def activate(b: Builder, name: str, x: Instruction, slope: float = 0) -> Instruction:
    match name:
        case "" | "none" | "default":
            return x
        case "relu":
            return b.elementwise("maximum", x, 0)
        case "relu6":
            return b.elementwise("clamp", 0, x, 6)
        case "leakyrelu":
            return b.select(b.compare(x, "GT", 0), x, b.multiply(x, slope))
        case "elu":
            return b.select(b.compare(x, "GT", 0), x, b.op("exponential-minus-one", x))
        case "tanh":
            return b.op("tanh", x)
        case "sigmoid":
            return b.op("logistic", x)
        case "silu":
            return b.multiply(x, b.op("logistic", x))
        case "gelu":  # the tanh approximation
            inner = b.add(x, b.multiply(b.multiply(b.multiply(x, x), x), 0.044715))
            gate = b.add(b.op("tanh", b.multiply(inner, math.sqrt(2 / math.pi))), 1)
            return b.multiply(b.multiply(x, 0.5), gate)
    raise CannotRun(f"it applies the unknown activation {name}")
