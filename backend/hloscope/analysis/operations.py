"""Counts arithmetic as XLA's HloCostAnalysis does: its flops, plus its transcendentals."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from hloscope.ir import Instruction, Shape, WindowDim
from hloscope.ir.backend_config import backend_config
from hloscope.ir.index import ModuleIndex
from hloscope.ops import OPS
from hloscope.ops.custom_call import cost_estimate_of, target_of
from hloscope.ops.traits import ELEMENTWISE, FORWARDS, MOVES_DATA, NO_WORK

_MAX_TAPS = 1 << 20
_FREE = NO_WORK | MOVES_DATA | FORWARDS | {"iota", "partition-id", "replica-id"}
# The forward convolution's input, kernel and output, among the two operands and the result.
_CONVOLUTIONS = {
    "__cudnn$convForward": (0, 1, 2),
    "__cudnn$convBiasActivationForward": (0, 1, 2),
    "__cudnn$convBackwardInput": (2, 1, 0),
    "__cudnn$convBackwardFilter": (0, 2, 1),
}
_GEMMS = ("__cublas$gemm", "__cublas$lt$matmul")


class Operations(NamedTuple):
    total: int  # a multiply-add is two
    in_products: int = 0  # those of `total` that are in dots and convolutions
    product_bits: int = 0  # of the widest operand of those, or of a complex one's parts

    def repeated(self, times: int) -> "Operations":
        return Operations(self.total * times, self.in_products * times, self.product_bits)


_NONE = Operations(0)


def count_operations(hlo: ModuleIndex, each: Instruction) -> Operations | None:
    """For one execution. None where it depends on values, or on code that HLO does not show."""
    if Operations not in hlo.memo:
        hlo.memo[Operations] = counts = dict[int, Operations | None]()
        for other in hlo.order:  # each after what it calls
            try:
                counts[other.id] = _count(hlo, other, counts)
            except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError):
                counts[other.id] = None  # nothing has verified a dump
    found: Operations | None = hlo.memo[Operations].get(each.id)
    return found


def _count(
    hlo: ModuleIndex, each: Instruction, counts: dict[int, Operations | None]
) -> Operations | None:
    opcode, records = each.opcode, hlo.records
    operands = [records[id].shape for id in each.operands]
    for shape in (each.shape, *operands):
        if shape.is_unbounded:
            return None
    if opcode in _FREE:
        return _NONE

    def callee(number: int = 0) -> Operations | None:
        return _sum(counts[it.id] for it in hlo.callees(each)[number].instructions)

    def calls(times: int, number: int = 0) -> Operations | None:
        return once.repeated(max(times, 0)) if (once := callee(number)) else None

    result = each.shape.elements[0] if each.shape.is_tuple else each.shape
    match opcode:
        case "fusion" | "call":
            return callee()
        case "dot":
            return _dot(operands, result, each.attrs.get("lhs_contracting_dims", ()))
        case "convolution":
            return _convolution(each, operands[0], operands[1], result)
        case "custom-call":
            return _custom_call(each, operands, result)
        case "map":
            return calls(result.size)
        case "reduce":
            return calls(operands[0].size - result.size)
        case "reduce-window":
            return calls(result.size * (_window_size(each) - 1))
        case "select-and-scatter":
            sources = operands[1].size
            names = [body.name for body in hlo.callees(each)]
            select, scatter = (names.index(each.attrs[role]) for role in ("select", "scatter"))
            return _sum(
                [calls(sources * (_window_size(each) - 1), select), calls(sources, scatter)]
            )
        case "scatter":
            return calls(operands[-1].size)
        case "sort":
            return Operations(result.size * (result.size - 1).bit_length())
        case "fft":
            logarithms = (length.bit_length() - 1 for length in each.attrs["fft_length"])
            return Operations(8 * operands[0].size * math.prod(logarithms))
    if opcode in ELEMENTWISE:
        return Operations(result.size)
    return _NONE if OPS[opcode].category in ("movement", "copy") else None


def _sum(parts: Iterable[Operations | None]) -> Operations | None:
    count = in_products = bits = 0
    for part in parts:
        if part is None:
            return None
        count, in_products = count + part.total, in_products + part.in_products
        bits = max(bits, part.product_bits)
    return Operations(count, in_products, bits)


def _window_size(each: Instruction) -> int:
    return math.prod(dim.size for dim in each.attrs.get("window", ()))


def _product(multiply_adds: int, *operands: Shape) -> Operations:
    bits = max(each.dtype.real.bits for each in operands)
    return Operations(2 * multiply_adds, 2 * multiply_adds, bits)


def _dot(operands: list[Shape], result: Shape, contracted: Iterable[int | str]) -> Operations:
    depth = math.prod(operands[0].dims[int(axis)] for axis in contracted)
    return _product(result.size * depth, *operands[:2])


def _convolution(each: Instruction, x: Shape, kernel: Shape, output: Shape) -> Operations:
    lhs, rhs, out = each.attrs["dim_labels"]
    taps = math.prod(
        _taps(dim, x.dims[lhs.index(str(axis))], output.dims[out.index(str(axis))])
        for axis, dim in enumerate(each.attrs.get("window", ()))
    )
    outputs = output.dims[out.index("b")] * output.dims[out.index("f")]
    return _product(outputs * kernel.dims[rhs.index("i")] * taps, x, kernel)


def _taps(dim: WindowDim, inputs: int, outputs: int) -> int:
    """The pairs of an output and a kernel element that meet an input, and no padding or hole."""
    if dim.size * dim.base_dilation > _MAX_TAPS:
        raise ValueError("the window is too large to count")
    count, period = 0, dim.base_dilation
    for tap in range(dim.size):
        offset = tap * dim.window_dilation - dim.low
        first = max(0, -(offset // dim.stride))
        end = min(outputs, ((inputs - 1) * period - offset) // dim.stride + 1)
        starts = range(first, min(end, first + period))
        count += sum(
            len(range(o, end, period)) for o in starts if (o * dim.stride + offset) % period == 0
        )
    return count


def _custom_call(each: Instruction, operands: list[Shape], result: Shape) -> Operations | None:
    target = target_of(each)
    if estimate := cost_estimate_of(each):
        # Which units it uses is unknown, so all count at the fastest rate.
        return Operations(estimate.operations, estimate.operations, 16)
    if target.startswith(_GEMMS):
        config = backend_config(each)
        numbers = config.get("gemm_backend_config", config)["dot_dimension_numbers"]
        return _dot(operands, result, numbers.get("lhs_contracting_dimensions", ()))
    if target in _CONVOLUTIONS:
        shapes = *operands[:2], result
        return _convolution(each, *(shapes[place] for place in _CONVOLUTIONS[target]))
    return None
