"""Running single passes, and comparing what they leave."""

import numpy as np

from hloscope.hardware import H100
from hloscope.passes.context import Context
from hloscope.passes.pipeline import PASSES, run_pass

BY_NAME = {each.name: each for each in PASSES}
ON_GPU = Context(H100)


def after(names, module, context=ON_GPU):
    for name in names:
        module = run_pass(BY_NAME[name], module, context).module
    return module


def assert_same_bits(actual, expected):
    """But for the sign and payload of NaNs, which no device keeps."""
    for x, y in zip(actual, expected, strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        np.testing.assert_array_equal(x != x, y != y)
        assert x[x == x].tobytes() == y[y == y].tobytes()
