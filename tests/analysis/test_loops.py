"""Trip counts are exact or absent."""

import operator
from itertools import product

import pytest

from hloscope.analysis.loops import trip_count
from hloscope.hardware import H100
from hloscope.passes.context import Context
from hloscope.passes.pipeline import optimize
from hloscope.text import parse


def loop(start="constant(0)", step=1, limit=5, direction="LT", op="add", dtype="s32"):
    state = f"({dtype}[], {dtype}[], f32[4])"
    return parse(f"""
        condition {{
          s = {state} parameter(0)
          n = {dtype}[] get-tuple-element(s), index=0
          bound = {dtype}[] get-tuple-element(s), index=1
          ROOT more = pred[] compare(n, bound), direction={direction}
        }}
        body {{
          t = {state} parameter(0)
          i = {dtype}[] get-tuple-element(t), index=0
          same = {dtype}[] get-tuple-element(t), index=1
          value = f32[4] get-tuple-element(t), index=2
          step = {dtype}[] constant({step})
          next = {dtype}[] {op}(i, step)
          turned = f32[4] reverse(value), dimensions={{0}}
          ROOT u = {state} tuple(next, same, turned)
        }}
        ENTRY main {{
          x = f32[4] parameter(0)
          first = {dtype}[] {start}
          limit = {dtype}[] constant({limit})
          start = {state} tuple(first, limit, x)
          ROOT loop = {state} while(start), condition=condition, body=body
        }}""")


def trips(module):
    (found,) = [each for each in module.entry.instructions if each.opcode == "while"]
    return trip_count(module, module.entry, found)


@pytest.mark.parametrize("direction", ["LT", "LE", "GT", "GE", "NE"])
def test_against_counting(direction):
    holds = getattr(operator, direction.lower())
    for start, step, limit in product((-128, 0, 7, 120), (-7, -1, 0, 1, 7), (-128, 0, 21, 127)):
        count, value = 0, start
        while count is not None and holds(value, limit):
            value += step
            count = count + 1 if step and -128 <= value <= 127 else None
        module = loop(f"constant({start})", step, limit, direction, dtype="s8")
        assert trips(module) == count, (start, step, limit)


def test_counting_down_by_subtraction():
    assert trips(loop("constant(9)", 2, 0, "GT", "subtract")) == 5


@pytest.mark.parametrize(
    "unknown",
    [
        {"start": "parameter(1)"},
        {"start": "constant(1)", "op": "multiply", "step": 2},
        {"dtype": "f32"},
        {"start": "constant(3)", "op": "subtract", "limit": 0, "direction": "GE", "dtype": "u32"},
    ],
)
def test_only_a_run_can_tell(unknown):
    assert trips(loop(**unknown)) is None


def test_known_after_every_pass():
    steps = optimize(loop(step=2, limit=9), Context(H100)).steps
    assert [trips(step.module) for step in steps] == [5] * len(steps)
