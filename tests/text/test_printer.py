import numpy as np
import pytest

from hloscope.ir import DType, Kind, Literal, array_shape
from hloscope.ir.literal_text import literal_text
from hloscope.ir.printer import module_lines, print_instruction, print_module
from hloscope.text import parse
from support.hlo_samples import ARRAY_TYPES, SMALL


def values_of(dtype):
    """Every bit pattern of a narrow type, and random ones of a wide type."""
    if dtype.kind is Kind.PRED or dtype.bits == 1:
        return np.array([0, -1 if dtype is DType.S1 else 1], dtype.numpy)
    if dtype.bits <= 16:
        return np.arange(1 << dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)
    return np.frombuffer(np.random.default_rng(0).bytes(4000 * dtype.itemsize), dtype.numpy)


@pytest.mark.parametrize("dtype", ARRAY_TYPES, ids=str)
def test_constants_read_back_bit_for_bit(dtype):
    values = values_of(dtype)
    shape = array_shape(dtype, values.shape)
    text = literal_text(Literal.of(values), shape)
    (again,) = parse(f"c = {shape} constant({text})").entry.root.attrs["value"].arrays
    assert again.dtype == dtype.numpy
    assert again.tobytes() == values.tobytes()


def test_numbers_are_short():
    text = "c = (f32[4]{0}, bf16[]) constant(({0.1, 2, -0.0, 1e-07}, 0.5))"
    assert text in str(parse(text))


def test_one_instruction():
    module = parse(SMALL)
    line = print_instruction(module.entry, module.entry.root)
    assert line == "norm = f32[4]{0} reduce(square, zero), dimensions={1}, to_apply=sum"


def test_lines_come_with_their_instructions():
    shown = {each.name: line for line, each in module_lines(parse(SMALL)) if each}
    assert list(shown) == ["a", "b", "c", "x", "square", "zero", "norm"]
    assert shown["zero"] == "  zero = f32[] constant(0)"


def test_metadata_and_large_constants_can_be_left_out():
    module = parse(
        'e { a = s8[3] constant({1, 2, 3}), metadata={op_name="a"} b = s8[] constant(4) }'
    )
    text = print_module(module, metadata=False, max_elements=2)
    assert "  a = s8[3]{0} constant({...})\n  ROOT b = s8[] constant(4)\n" in text


def test_names_and_orders_that_a_pass_left_behind_still_parse():
    module = parse(SMALL)
    entry = module.entry
    for each, name in zip(entry.instructions, ["true", "a$b", "a$b", "a_b.2"], strict=True):
        entry.put(each._replace(name=name))
    entry.reorder([each.id for each in reversed(entry.instructions)])
    module.computations = dict(reversed(module.computations.items()))
    again = parse(str(module))
    assert again.fingerprint() == parse(SMALL).fingerprint()
    assert list(again.computations) == ["sum", "main"]
