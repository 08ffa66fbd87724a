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
