"""A card gets the lowering that JAX would give it."""

import jax
import jax.numpy as jnp
import pytest

import hloscope
from support.real_dumps import array, need_gpu_compiler

X, KEY = array("f32", 256, 256), array("u32", 2)


def dropout(key, x):
    return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x, 0)


def on_an_h100(*subject):
    need_gpu_compiler()
    return hloscope.explain(*subject, xla=True, target="h100")


def test_a_function_is_lowered_for_cuda_and_a_cpus_lowering_is_said_to_be_one():
    traced = jax.jit(dropout).trace(KEY, X)
    ours = on_an_h100(dropout, KEY, X)["totals"]
    for_cuda, for_cpu = (
        on_an_h100(traced.lower(lowering_platforms=(each,)))["totals"] for each in ("cuda", "cpu")
    )
    assert ours == for_cuda
    assert for_cpu["bytes_moved"] > 5 * ours["bytes_moved"]
    (caveat,) = set(for_cpu["caveats"]) - set(ours["caveats"])
    assert "lowering_platforms" in caveat


def test_lapack_is_refused_with_the_way_around_it():
    assert on_an_h100(jnp.linalg.cholesky, X)["kernels"]
    lowered = jax.jit(jnp.linalg.cholesky).trace(X).lower(lowering_platforms=("cpu",))
    with pytest.raises(hloscope.UnsupportedHlo, match="lowering_platforms"):
        on_an_h100(lowered)


def test_a_ragged_dot_compiles():
    args = array("f32", 64, 32), array("f32", 4, 32, 16), array("s32", 4)
    totals = on_an_h100(jax.lax.ragged_dot, *args)["totals"]
    assert totals["allocated_bytes"] >= 4 * (64 * 32 + 4 * 32 * 16 + 64 * 16)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU's JAX can lower it")
def test_a_callback_is_named_as_the_cause():
    with pytest.raises(hloscope.UnsupportedHlo, match="A callback"):
        on_an_h100(lambda x: jax.debug.print("{}", x), X)
