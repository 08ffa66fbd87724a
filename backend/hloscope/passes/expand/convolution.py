"""Convolutions as matrix products, with the features minor."""

import math
from functools import reduce

import numpy as np

from hloscope.ir import Instruction, PadDim, WindowDim
from hloscope.ops.builder import Builder
from hloscope.ops.contraction import Convolution
from hloscope.ops.windows import base_padding, taps
from hloscope.passes.expand.patches import patches
from hloscope.passes.expand.rules import Expansion, Site, rule

_MOST_UNROLLED_TAPS = 27


@rule("convolution")
def expand_convolution(b: Builder, site: Site) -> Expansion:
    conv, (lhs, rhs) = site.op(Convolution), site.operands
    if not (lhs.shape.size and rhs.shape.size):
        return Expansion(b.zeros(conv.shape), "sums nothing", "empty_convolution")
    axes = conv.axes()
    image = b.transpose(lhs, axes.lhs)
    mirrored = [axis for axis, each in enumerate(conv.window) if each.reversed]
    kernel = b.reverse(b.transpose(rhs, axes.rhs), mirrored)
    *sizes, inputs, _ = kernel.shape.dims
    dims = [conv.shape.dims[axis] for axis in axes.out]
    is_depthwise = inputs == 1 and conv.feature_group_count > 1
    if is_depthwise and math.prod(sizes) <= _MOST_UNROLLED_TAPS:
        result = _sum_of_shifts(b, conv, image, kernel, dims)
        name = "depthwise_convolution"
        why = f"mixes no features, so it is a weighted sum of {math.prod(sizes)} shifted slice(s)"
    else:
        result = _matrix_product(b, conv, image, kernel, dims)
        name = "convolution_to_dot"
        why = f"is a dot of its kernel with a row of {math.prod(sizes) * inputs} for each window"
    return Expansion(b.transpose(result, np.argsort(axes.out)), why, name)


def _sum_of_shifts(
    b: Builder, conv: Convolution, image: Instruction, kernel: Instruction, dims: list[int]
) -> Instruction:
    batch, *counts, outputs = dims
    features, rank = image.shape.dims[-1], len(dims)
    image = b.pad(image, 0, [PadDim(), *base_padding(conv.window), PadDim()])
    image, kernel = (b.convert(x, conv.accumulator()) for x in (image, kernel))
    terms = []
    for tap, ranges in taps(conv.window, counts):
        shifted = b.slice(image, [(0, batch), *ranges, (0, features)])
        if outputs > features:
            repeated = b.broadcast(shifted, [*shifted.shape.dims, outputs // features], range(rank))
            shifted = b.reshape(repeated, dims)
        weights = b.slice(kernel, [*((i, i + 1) for i in tap), (0, 1), (0, outputs)])
        terms.append(
            b.multiply(shifted, b.broadcast(b.reshape(weights, [outputs]), dims, [rank - 1]))
        )
    return b.convert(reduce(b.add, terms), conv.shape.dtype)


def _matrix_product(
    b: Builder, conv: Convolution, image: Instruction, kernel: Instruction, dims: list[int]
) -> Instruction:
    groups, rows = conv.feature_group_count * conv.batch_group_count, math.prod(dims[:-1])
    *sizes, inputs, outputs = kernel.shape.dims
    size = math.prod(sizes)
    windows = patches(b, image, 0, [WindowDim(1), *conv.window, WindowDim(1)])
    windows = b.move_axis(windows, len(dims) - 1, -1)
    attrs = {k: v for k, v in conv.attrs.items() if k in ("operand_precision", "algorithm")}
    if groups == 1:
        lhs, rhs = (
            b.reshape(windows, [rows, size * inputs]),
            b.reshape(kernel, [size * inputs, outputs]),
        )
        return b.reshape(b.dot(lhs, rhs, ([1], [0]), dtype=conv.shape.dtype, **attrs), dims)
    if conv.feature_group_count > 1:
        windows = b.move_axis(b.reshape(windows, [rows, size, groups, inputs]), 2, 0)
    lhs = b.reshape(windows, [groups, rows, size * inputs])
    rhs = b.reshape(kernel, [size * inputs, groups, outputs // groups])
    product = b.dot(lhs, rhs, ([2], [0]), ([0], [1]), conv.shape.dtype, **attrs)
    return b.reshape(b.move_axis(product, 0, 1), dims)
