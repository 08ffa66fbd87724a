"""Random graphs: the reference against XLA, and expansions and devices against the reference.

HLOSCOPE_LONG=N runs N more seeds of each test. A failure prints its module.
"""

import os

import pytest

import hloscope
from support.oracle import assert_reference_matches_xla
from support.passes import after
from support.random_graphs import KINDS, random_graph
from support.results import assert_agree

LONG = int(os.environ.get("HLOSCOPE_LONG", "0"))


@pytest.mark.parametrize("seed", range(1 + LONG // len(KINDS)))
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "bitcast"])
def test_reference_matches_xla(kind, seed):
    module, inputs = random_graph(seed, steps=[kind])
    if has_mixed_precision(module):
        pytest.skip("XLA refuses a variadic op on floats of several widths")
    windows = [w for each in module.entry.instructions for w in each.attrs.get("window", ())]
    if any(w.size > 1100 for w in windows):
        pytest.skip("XLA can need memory for the square of a window's size")
    assert_reference_matches_xla(module, inputs)


def has_mixed_precision(module):
    return any(
        len({x.shape.dtype for x in module.entry.operands(each) if x.shape.dtype.is_float}) > 1
        for each in module.entry.instructions
        if each.opcode in ("reduce", "reduce-window", "scatter")
    )


@pytest.mark.parametrize(
    "kind",
    [
        "cholesky",
        "convolution",
        "fft",
        "random_bits",
        "running_total",
        "scatter",
        "select_and_scatter",
        "sort",
        "topk",
        "triangular_solve",
    ],
)
def test_expansion_keeps_results(kind):
    for seed in range(20 + LONG // 10):
        module, inputs = random_graph(seed, steps=[kind])
        expanded = after(["inline", "expand"], module)
        assert_agree(module, hloscope.evaluate(expanded, inputs), hloscope.evaluate(module, inputs))


@pytest.mark.parametrize("seed", range(20 + LONG))
@pytest.mark.parametrize("device", ["cpu", "simulator"])
def test_device_matches_reference(device, seed):
    module, inputs = random_graph(2 * seed + (device == "cpu"), scale=1 if seed % 5 else 12)
    actual = hloscope.compile(module, device=device).run(inputs)
    assert_agree(module, actual, hloscope.evaluate(module, inputs))
