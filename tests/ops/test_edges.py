"""Every elementwise op on the awkward values of every type."""

import numpy as np
import pytest

import hloscope
from hloscope.ir import DType, Kind
from support.edge_values import TYPES, differences, edge_module
from support.oracle import run_with_xla

# XLA's CPU runs these only once JAX has written them in other ops.
NOT_IN_XLA = ["mulhi", "acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh"]


def left_open(dtype):
    """Ops whose XLA result is an accident at some edge. The cases below pin ours."""
    if dtype.is_complex:
        return ["atan2", "maximum", "minimum", "power", "sine"]
    if dtype.is_integer:
        return (
            ["power"]
            + ["popcnt"] * (dtype.bits < 8)
            + ["abs", "sign"] * (dtype.kind is Kind.UNSIGNED)
        )
    return []


@pytest.mark.parametrize(
    "dtype", [DType(x) for x in ("s4", "s32", "u64", "bf16", "f32", "c64")], ids=str
)
def test_reference_matches_xla(dtype):
    module, inputs, labels = edge_module(dtype, NOT_IN_XLA + left_open(dtype))
    expected = run_with_xla(module, inputs)
    assert differences(labels, inputs, hloscope.evaluate(module, inputs), expected) == {}


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_kernels_match_reference(dtype):
    # Complex atan2 is a logarithm near 1, where two right answers differ in many digits.
    module, inputs, labels = edge_module(dtype, ["atan2"] * dtype.is_complex)
    actual = hloscope.compile(module, device="cpu").run(inputs)
    assert differences(labels, inputs, actual, hloscope.evaluate(module, inputs)) == {}


@pytest.mark.parametrize(
    ("opcode", "dtype", "x", "y", "expected"),
    [
        ("divide", "s32", "-7, 7, -2147483648", "2, 0, -1", [-3, -1, -2147483648]),
        ("divide", "u8", "7, 7, 0", "2, 0, 0", [3, 255, 255]),
        ("remainder", "s32", "-7, 7, -2147483648", "2, 0, -1", [-1, 7, 0]),
        ("shift-left", "s8", "1, 1, 1", "7, 8, -1", [-128, 0, 0]),
        ("shift-right-arithmetic", "u8", "128, 128, 64", "1, 200, 200", [192, 255, 0]),
        ("power", "s32", "2, -1, 0", "-1, -3, 0", [0, -1, 1]),
        ("power", "u8", "3, 2, 0", "255, 8, 64", [171, 0, 0]),
        ("mulhi", "s8", "-128, 64, -1", "-128, 8, 1", [64, 2, -1]),
        ("add", "s4", "7, -8, 3", "1, -1, 3", [-8, 7, 6]),
        ("maximum", "f32", "nan, 1, -inf", "1, nan, 2", [np.nan, np.nan, 2]),
        ("divide", "c64", "(1, 1), (1, 2), (0, 0)", "(nan, inf), (1, 2), (2, 0)", [0, 1, 0]),
    ],
)
def test_stated_results(opcode, dtype, x, y, expected):
    module = hloscope.parse(f"""
        ENTRY main {{
          x = {dtype}[3] constant({{{x}}})
          y = {dtype}[3] constant({{{y}}})
          ROOT z = {dtype}[3] {opcode}(x, y)
        }}""")
    (actual,) = hloscope.evaluate(module, [])
    np.testing.assert_array_equal(actual.tolist(), expected)
