import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hloscope.indexing.expr import constant, lane, variable
from hloscope.indexing.linear import flatten, unflatten
from hloscope.indexing.numeric import values_of

EXTENTS = {"a": 12, "b": 5, "c": 8}
GRID = dict(zip(EXTENTS, np.indices(EXTENTS.values()), strict=True))
NUMBERS = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 40, 60])
seeded = settings(max_examples=400, derandomize=True, deadline=None, database=None)


def _combine(parts):
    """Each example is an expression and its values, worked out without it."""
    return st.one_of(
        st.builds(lambda x, y: (x[0] + y[0], x[1] + y[1]), parts, parts),
        st.builds(lambda x, y: (x[0] - y[0], x[1] - y[1]), parts, parts),
        st.builds(lambda x, n: (x[0] * n, x[1] * n), parts, NUMBERS),
        st.builds(lambda x, n: (x[0] // n, x[1] // n), parts, NUMBERS),
        st.builds(lambda x, n: (x[0] % n, x[1] % n), parts, NUMBERS),
    )


LEAVES = st.sampled_from([(variable(name, n), GRID[name]) for name, n in EXTENTS.items()])
CONSTANTS = st.integers(-20, 20).map(lambda n: (constant(n), np.int64(n)))
EXPRESSIONS = st.recursive(LEAVES | CONSTANTS, _combine, max_leaves=10)


@seeded
@given(EXPRESSIONS)
def test_simplifying_keeps_values_within_the_stated_range(example):
    expr, expected = example
    assert np.all(values_of(expr, GRID) == expected)
    assert expr.low <= np.min(expected) <= np.max(expected) <= expr.high
    assert not expr.alignment or not np.any(expected % expr.alignment)


@seeded
@given(EXPRESSIONS, EXPRESSIONS)
def test_substituting_is_evaluating_in_two_steps(outer, inner):
    value = inner[0] % 12
    expected = values_of(outer[0], GRID | {"a": values_of(value, GRID)})
    assert np.all(values_of(outer[0].substitute({"a": value}), GRID) == expected)


@seeded
@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_flattening_undoes_unflattening(dims):
    position = variable("i", math.prod(dims))
    assert flatten(unflatten(position, dims), dims) is position


def test_lanes_stay_out_of_divisions_by_multiples_of_the_width():
    vector = variable("v", 1000)
    row, column = divmod(vector * 8 + lane(8), 64)
    assert row is vector // 8
    assert column is vector % 8 * 8 + lane(8)


def test_negative_values_round_down():
    shifted = variable("i", 10) - 3
    assert values_of(shifted // 4, {"i": np.arange(10)}).tolist() == [
        -1,
        -1,
        -1,
        0,
        0,
        0,
        0,
        1,
        1,
        1,
    ]
