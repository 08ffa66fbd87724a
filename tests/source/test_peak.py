"""The peak in the user's terms, and each remedy's estimate against really applying it in JAX."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax.experimental.ode import odeint

import hloscope
from hloscope.views.explanation import explanation
from support.real_dumps import Program, array, need_gpu_compiler, real_dumps
from support.training_step import ARGS, CHECKPOINTED, SAVED_BYTES, STEP, layer, source, step_dump


def stepping(narrow=False, checkpoint=False):
    """A Python loop over layers, with more activations than weights."""

    def loss(params, x):
        if narrow:
            params, x = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (params, x))
        for w in params:
            x = (jax.checkpoint(layer) if checkpoint else layer)(x, w)
        return jnp.mean(x**2)

    def train(params, x):
        return jax.tree.map(lambda p, g: p - 0.1 * g, params, jax.grad(loss)(params, x))

    return train


LAYER = {"up": array("f32", 256, 2048), "down": array("f32", 2048, 256)}
CHANNELS_LAST = "NHWC", "HWIO", "NHWC"
CUBLAS = {"xla_gpu_enable_triton_gemm": False}  # which compiles sooner
UNROLLED = Program(stepping(), [[LAYER] * 6, array("f32", 4096, 256)], "h100", flags=CUBLAS)
ON_CPU = {"checkpoint": CHECKPOINTED}
ON_GPU = {
    "checkpoint": replace(UNROLLED, function=stepping(checkpoint=True)),
    "narrow": replace(UNROLLED, function=stepping(narrow=True)),
    "donate": replace(UNROLLED, donate=[0]),
}
recomputes_on_a_cpu = pytest.mark.skipif(
    jax.__version_info__ < (0, 12), reason="an older XLA merges the recomputation away"
)


def parts_of(report):
    return {part["name"]: part for part in report["peak"]["parts"]}


def leaf_bytes(tree):
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def test_the_parts_add_up_and_name_the_arguments_and_the_saved_activations():
    report = explanation(step_dump().session())
    parts = parts_of(report)
    assert sum(part["bytes"] for part in parts.values()) == report["totals"]["peak_bytes"]
    assert [parts[name]["bytes"] for name in ("params", "opt_state", "x")] == [
        *map(leaf_bytes, ARGS)
    ]
    assert next(iter(parts)) == "saved activations"
    line, size = next(iter(parts["saved activations"]["sources"].items()))
    assert line == source("large")
    assert size >= SAVED_BYTES


@pytest.mark.parametrize(
    ("base", "applied", "kind"),
    [(STEP, ON_CPU, "checkpoint"), *((UNROLLED, ON_GPU, kind) for kind in ON_GPU)],
    ids=["scan", *ON_GPU],
)
def test_an_estimate_is_near_what_xla_saves(base, applied, kind):
    before, *_ = real_dumps([base, *applied.values()])
    (after,) = real_dumps([applied[kind]])
    remedies = explanation(before.session())["peak"]["remedies"]
    remedy = next(each for each in remedies if each["kind"] == kind)
    saved = before.memory.allocated - after.memory.allocated
    assert remedy["saved_allocated_bytes"] == pytest.approx(saved, rel=0.1 if base is STEP else 0.3)
    if kind == "checkpoint":
        assert remedy["jax"] == "layer = jax.checkpoint(layer)"
    assert remedy["title"] not in [
        it["title"] for it in explanation(after.session())["peak"]["remedies"]
    ]


@pytest.mark.parametrize("xla", [False, True])
def test_a_checkpoint_is_not_proposed_where_recomputing_takes_as_much_as_the_forward_pass(xla):
    def loss(filters, x):
        for w in filters:
            x = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, CHANNELS_LAST)
            x = jnp.tanh((x - x.mean((0, 1, 2))) * jax.lax.rsqrt(x.var((0, 1, 2)) + 1e-3))
        return jnp.mean(x**2)

    args = [array("f32", 3, 3, 9, 9)] * 4, array("f32", 8, 33, 35, 9)
    before, after = (
        hloscope.explain(jax.value_and_grad(each), *args, xla=xla)
        for each in (loss, jax.checkpoint(loss))
    )
    assert after["totals"]["peak_bytes"] > 0.99 * before["totals"]["peak_bytes"]
    assert "checkpoint" not in [each["kind"] for each in before["peak"]["remedies"]]


def test_a_checkpoint_is_not_proposed_for_a_function_whose_result_its_caller_saves():
    def convolve(x, w):
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, CHANNELS_LAST)

    def report(layer):
        def loss(filters, x):
            for w in filters:
                x = jax.nn.silu(layer(x, w))
            return jnp.mean(x**2)

        args = [array("f32", 3, 3, 16, 16)] * 6, array("f32", 8, 32, 32, 16)
        return hloscope.explain(jax.grad(loss), *args, xla=True, target="h100")

    need_gpu_compiler()
    before, after = report(convolve), report(jax.checkpoint(convolve))
    assert after["totals"]["peak_bytes"] > 0.99 * before["totals"]["peak_bytes"]
    assert "Checkpoint convolve" not in [each["title"] for each in before["peak"]["remedies"]]


def test_a_checkpoint_is_not_proposed_for_what_a_backward_loop_reads_from_its_start():
    def loss(w, y):
        return (
            odeint(lambda y, t, w: jnp.tanh(y @ w) - y, y, jnp.linspace(0, 1, 5), w) ** 2
        ).mean()

    args = array("f32", 16, 16), array("f32", 32, 16)
    before, after = (
        hloscope.explain(jax.value_and_grad(each), *args) for each in (loss, jax.checkpoint(loss))
    )
    assert after["totals"]["peak_bytes"] >= before["totals"]["peak_bytes"]
    assert "checkpoint" not in [each["kind"] for each in before["peak"]["remedies"]]


@pytest.mark.parametrize(("dtype", "is_proposed"), [("f32", True), ("bf16", False)])
def test_bfloat16_is_not_proposed_for_attention_that_has_it(dtype, is_proposed):
    def loss(w, x):
        q, k, v = jnp.split((x @ w).reshape(2, 512, 4, -1), 3, -1)
        return (jax.nn.dot_product_attention(q, k, v).astype("f4") @ jnp.eye(32, 2)).sum()

    report = hloscope.explain(jax.grad(loss), array(dtype, 128, 384), array(dtype, 2, 512, 128))
    assert ("narrow" in [each["kind"] for each in report["peak"]["remedies"]]) == is_proposed


def test_the_layer_is_proposed_and_not_the_loss_that_holds_it():
    def loss(params, embedding, x, labels):
        for w in params:
            x = layer(x, w)
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ embedding), labels, 1).mean()

    args = [LAYER] * 3, array("f32", 256, 16384), array("f32", 2048, 256), array("s32", 2048, 1)
    before, after = (
        hloscope.explain(jax.grad(each), *args, xla=True) for each in (loss, jax.checkpoint(loss))
    )
    assert after["totals"]["peak_bytes"] > 0.99 * before["totals"]["peak_bytes"]
    titles = [each["title"] for each in before["peak"]["remedies"] if each["kind"] == "checkpoint"]
    assert titles == ["Checkpoint layer"]


def swaps(u, previous):
    return jax.lax.fori_loop(0, 9, lambda _, c: (jnp.roll(c[0], 1, 0) - c[1], c[0]), (u, previous))


def updates_in_a_branch(cache, row):
    return jax.lax.cond(row[0] > 0, lambda it: it.at[0].set(row), lambda it: it, cache)


def moves_towards(target, params):
    return params - 0.1 * (params - target)


def follows_a_target(target, x, params):
    return params - jnp.tanh(x @ target).mean(0)


@pytest.mark.parametrize(
    ("function", "rows", "donated"),
    [
        (swaps, [(256,), (256,)], ("u", "previous")),
        (updates_in_a_branch, [(256,), ()], ("cache",)),
        (moves_towards, [(256,), (256,)], ("params",)),
        (follows_a_target, [(256,), (8,), (256,)], ("params",)),
    ],
)
def test_what_a_function_updates_is_donated_and_saves_what_is_estimated(function, rows, donated):
    args = [array("f32", *each, 256) for each in rows]
    before, after = (
        hloscope.explain(jax.jit(function, donate_argnames=names), *args, xla=True)
        for names in ((), donated)
    )
    (remedy,) = (each for each in before["peak"]["remedies"] if each["kind"] == "donate")
    assert f"donate_argnames={donated}" in remedy["jax"]
    saved = before["totals"]["allocated_bytes"] - after["totals"]["allocated_bytes"]
    assert remedy["saved_allocated_bytes"] == pytest.approx(saved, rel=0.01)


def test_what_one_branch_saves_is_of_its_line_and_not_of_the_others_zeros():
    def heavy(x):
        return jnp.tanh(x @ x.T) @ x

    def loss(x, flag):
        return jnp.sin(jax.lax.cond(flag, heavy, lambda x: x * 2, x)).sum()

    need_gpu_compiler()
    args = array("f32", 1024, 64), array("pred")
    report = hloscope.explain(jax.grad(loss), *args, xla=True, target="h100")
    squares = [each for each in report["buffers"] if each["shape"].startswith("f32[1024,1024]")]
    line = heavy.__code__.co_firstlineno + 1
    assert {each["source"] for each in squares} == {f"test_peak.py:{line}"}
    assert any("every branch" in note for note in report["totals"]["notes"])


@recomputes_on_a_cpu
def test_a_branch_that_one_call_takes_does_not_make_a_layer_seem_to_be_called_once():
    def block(x, w, is_first):
        hidden = jnp.tanh(x @ w["up"])
        return jnp.sin(hidden @ w["down"] + (x @ w["down"][:256] if is_first else x))

    def report(block):
        def model(params, x):
            for number, w in enumerate(params):
                x = block(x, w, number == 0)
            return x

        def loss(params, x):
            return model(params, x).var()

        return hloscope.explain(jax.grad(loss), *UNROLLED.args, xla=True)

    before, after = report(block), report(jax.checkpoint(block, static_argnums=2))
    (remedy,) = (each for each in before["peak"]["remedies"] if each["kind"] == "checkpoint")
    saved = before["totals"]["peak_bytes"] - after["totals"]["peak_bytes"]
    assert remedy["title"] == "Checkpoint block"
    assert remedy["saved_peak_bytes"] == pytest.approx(saved, rel=0.3)


@recomputes_on_a_cpu
def test_a_checkpoint_is_proposed_where_gradients_are_accumulated_in_a_loop():
    def report(layer):
        def loss(params, x):
            for w in params:
                x = layer(x, w)
            return jnp.mean(x**2)

        def accumulate(params, batches):
            def add(total, x):
                return jax.tree.map(jnp.add, total, jax.grad(loss)(params, x)), None

            return jax.lax.scan(add, params, batches)[0]

        return hloscope.explain(accumulate, [LAYER] * 6, array("f32", 3, 4096, 256), xla=True)

    before, after = report(layer), report(jax.checkpoint(layer))
    (remedy,) = (each for each in before["peak"]["remedies"] if each["kind"] == "checkpoint")
    saved = before["totals"]["peak_bytes"] - after["totals"]["peak_bytes"]
    assert remedy["saved_peak_bytes"] == pytest.approx(saved, rel=0.3)


def test_a_cpus_executable_is_not_told_to_compute_in_bfloat16():
    compiled = jax.jit(stepping()).lower(*UNROLLED.args).compile()
    remedies = hloscope.explain(compiled)["peak"]["remedies"]
    assert "narrow" not in [each["kind"] for each in remedies] != []


def test_a_jitted_layer_is_proposed_too():
    def loss(params, x):
        for w in params:
            x = jax.jit(layer)(x, w)
        return jnp.mean(x**2)

    report = hloscope.explain(jax.grad(loss), *UNROLLED.args)
    assert "Checkpoint layer" in [each["title"] for each in report["peak"]["remedies"]]


def test_gradients_and_scratch_are_told_apart():
    report = explanation(real_dumps([UNROLLED, *ON_GPU.values()])[0].session())
    for buffer in report["buffers"]:
        assert (buffer["role"] == "scratch") == buffer["name"].endswith("scratch memory")
    assert parts_of(report)["gradients"]["bytes"] >= 4096 * 256 * 4


def test_one_argument_that_holds_the_whole_state_is_split():
    def update(state, x):
        return jax.tree.map(lambda leaf: leaf * x, state)

    leaf = array("f32", 64)
    state = {"params": {"a": leaf, "b": leaf}, "opt_state": [leaf], "step": leaf}
    parts = parts_of(hloscope.explain(update, state, leaf))
    given = {name: part["bytes"] for name, part in parts.items() if part["role"] == "arguments"}
    assert given == {"state['params']": 512, "state['opt_state']": 256, "state": 256, "x": 256}


def test_padding_and_collective_buffers():
    parts = parts_of(
        hloscope.explain("""HloModule m, is_scheduled=true, replica_count=2
    ENTRY main {
      x = f32[8,100]{1,0:T(8,128)} parameter(0)
      ROOT all = f32[16,100]{1,0:T(8,128)} all-gather(x), dimensions={0}, replica_groups={{0,1}}
    }""")
    )
    sizes = {name: part["bytes"] for name, part in parts.items()}
    assert sizes == {"collective buffers": 6400, "x": 3200, "padding": 24 * 28 * 4}


def test_bfloat16_is_not_proposed_where_only_the_loss_is_wide():
    def loss(w, x):
        return jax.nn.log_softmax((x @ w).astype(jnp.float32)).cumsum(0)

    def kinds(dtype):
        report = hloscope.explain(loss, array(dtype, 64, 1024), array(dtype, 1024, 64))
        return [each["kind"] for each in report["peak"]["remedies"]]

    assert "narrow" in kinds("f32")
    assert "narrow" not in kinds("bf16")


def test_a_donation_says_what_to_write_for_starred_arguments():
    def update(*arrays):
        return arrays[0] + arrays[1]

    remedies = hloscope.explain(update, array("f32", 1024), array("f32", 1024))["peak"]["remedies"]
    assert "donate_argnums=(0, 1)" in remedies[0]["jax"]


def test_an_input_belongs_to_its_reader_in_a_loop_and_not_to_one_after_it():
    def looping(x, ws):
        x, _ = jax.lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, ws)
        return jnp.sin(x)

    report = hloscope.explain(looping, array("f32", 8, 8), array("f32", 4, 8, 8), xla=True)
    (source,) = parts_of(report)["x"]["sources"]
    assert source == f"test_peak.py:{looping.__code__.co_firstlineno + 1}"


@jax.custom_vjp
def outer_sum(x):
    return x


def _saves_a_cube(x):
    return x, jnp.sort(x[:, :, None] * x[:, None, :])


outer_sum.defvjp(_saves_a_cube, lambda cube, g: (jnp.einsum("bij,bj->bi", cube, g),))


def _calls_the_rule(x):
    return jnp.sin(outer_sum(x)).sum()


@pytest.mark.parametrize("is_nested", [False, True])
def test_what_a_custom_vjp_saves_has_the_innermost_line_that_jax_records(is_nested):
    loss = jax.jit(_calls_the_rule) if is_nested else _calls_the_rule
    text = jax.jit(jax.grad(loss)).lower(array("f32", 32, 32)).as_text("hlo", debug_info=True)
    assert ("_saves_a_cube" in text) != is_nested
    largest = max(hloscope.explain(text)["lines"], key=lambda line: line["bytes_at_peak"])
    assert largest["function"] == ("_calls_the_rule" if is_nested else "_saves_a_cube")


def test_parameters_that_xla_numbered_are_not_one_argument():
    text = """ENTRY main {
      param = f32[8] parameter(0)
      param.1 = f32[8] parameter(1)
      ROOT sum = f32[8] add(param, param.1)
    }"""
    parts = parts_of(hloscope.explain(text))
    assert (parts["param"]["bytes"], parts["param.1"]["bytes"]) == (32, 32)
