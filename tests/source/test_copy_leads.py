"""The sentence that tells what is copied for what, on XLA's own compilations."""

import jax
import jax.numpy as jnp
import pytest

import hloscope
from support.dumps import jax_dump
from support.real_dumps import array

HERE = "test_copy_leads.py"


def copies(function, *args, xla=True):
    return hloscope.explain(function, *args, xla=xla)["copies"]


def line(function, offset):
    return f"{HERE}:{function.__code__.co_firstlineno + offset}"


def test_an_argument_has_its_own_shape_and_storing_it_as_needed_removes_the_copy():
    def product(x, w):
        return jnp.einsum("bed,def->bf", x, w)

    def stored_as_needed(x, w):
        return jnp.einsum("bde,def->bf", x, w)

    w = array("f32", 8, 64, 128)
    (copy,) = copies(product, array("f32", 32, 64, 8), w)
    assert copy["lead"] == (
        "The argument x, f32[32,64,8], lies as {2,1,0}, "
        f"but the einsum bed,def->bf at {line(product, 1)} needs {{1,2,0}}."
    )
    assert copy["remedy"].startswith("Make or store the array with its dimensions in the order")
    assert copies(stored_as_needed, array("f32", 32, 8, 64), w) == []


def test_the_product_is_named_and_not_the_reshape_that_xla_made_for_it():
    def loss(w, x):
        h = x @ w
        return jnp.sin(h).sum()

    (copy,) = copies(jax.grad(loss), array("f32", 64, 256), array("f32", 8, 65, 64))
    assert copy["lead"] == (
        f"The result of the cos at {line(loss, 2)}, held as f32[8,65,256], lies as {{2,1,0}}, "
        f"but the dot_general at {line(loss, 1)} in the backward pass needs {{1,0,2}}."
    )


@pytest.mark.parametrize("xla", [False, True])
def test_a_copy_is_for_the_op_that_overwrites_it_and_not_for_its_first_reader(xla):
    def update(x, rows):
        picked = x[rows] * 2
        return x.at[rows].add(picked)

    (copy,) = copies(update, array("f32", 1000, 32), array("s32", 80), xla=xla)
    assert copy["source"] == line(update, 2)
    assert copy["lead"].endswith(f"is copied for the scatter-add at {line(update, 2)}.")


def test_a_copy_that_is_reshaped_and_returned_is_not_for_another_result():
    def both(x, y):
        first = jnp.sin(x)
        return first, jnp.cos(y).transpose(1, 0, 2).reshape(8, -1)

    (copy,) = copies(both, array("f32", 8), array("f32", 16, 8, 32))
    assert line(both, 1) not in copy["lead"]
    assert line(both, 2) in copy["lead"].partition(", but ")[2] or "that line" in copy["lead"]


def test_the_terminal_gives_the_copies_that_layers_repeat_once(cli, tmp_path):
    def layers(x, ws):
        return [jnp.einsum("bed,def->bf", jnp.sin(x + n), w) for n, w in enumerate(ws)]

    args = array("f32", 32, 64, 8), [array("f32", 8, 64, 128)] * 3
    text = cli("explain", jax_dump(tmp_path, layers, *args)).out
    assert (text.count("lies as {2,1,0}, but"), text.count("and 2 like it  layout")) == (1, 1)


def test_the_terminal_names_each_argument_that_one_line_copies(cli, tmp_path):
    def both(a, b, w):
        return jnp.einsum("bed,def->bf", a, w) * jnp.einsum("bed,def->bf", b, w)

    x = array("f32", 32, 64, 8)
    text = cli("explain", jax_dump(tmp_path, both, x, x, array("f32", 8, 64, 128))).out
    assert "The argument a, " in text
    assert "The argument b, " in text


def test_a_square_argument_has_its_own_layout_before_a_bitcast():
    (copy,) = copies(lambda x: x.T, array("f32", 64, 64), xla=False)
    assert copy["lead"].startswith("The argument x, f32[64,64], lies as {1,0}, but ")


def test_a_copy_is_for_the_update_and_not_for_what_is_fused_with_it():
    def write(cache, row, at):
        row = jnp.tanh(row)
        return jax.lax.dynamic_update_slice(cache, row, (at, 0))

    (copy,) = copies(write, array("f32", 512, 64), array("f32", 1, 64), array("s32"), xla=False)
    assert copy["lead"].endswith(f"for the dynamic_update_slice at {line(write, 2)}.")


def test_copies_of_zeros_that_lines_share_are_of_the_op_that_overwrites_them():
    def sums(x, rows):
        first = jax.ops.segment_sum(x, rows, 1000)
        return first, jax.ops.segment_sum(x * 2, rows[::-1], 1000)

    found = copies(sums, array("f32", 80, 32), array("s32", 80))
    assert found
    for copy in found:
        assert copy["lead"].startswith("A constant, ")
        assert copy["lead"].endswith(f"is copied for the scatter-add at {copy['source']}.")
