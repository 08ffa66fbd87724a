import numpy as np
import pytest

import hloscope
from hloscope.hardware import H100, host
from hloscope.inputs.arrays import make_inputs
from hloscope.passes.context import Context, Options
from hloscope.passes.pipeline import optimize
from hloscope.sessions.compiler import CompilerSession
from hloscope.views.attention import attention_picture
from hloscope.views.memory import buffers_at_peak, memory
from hloscope.views.summary import summary
from support.attention import causal_attention
from support.devices import emitters
from support.results import assert_agree


def decisions(text):
    steps = optimize(hloscope.parse(text), Context(host())).steps
    return next(step for step in steps if step.name == "fuse-attention").decisions


def test_temporary_memory_grows_linearly_with_the_sequence():
    def temporary(length):
        executable = hloscope.compile(hloscope.parse(causal_attention(length)), "cpu")
        (kernel,) = executable.kernels
        allocations = executable.compilation.buffers.allocations
        return kernel.work.native.shared_bytes + sum(
            x.size for x in allocations if x.kind == "temp"
        )

    assert temporary(16384) < 4.1 * temporary(4096)


@pytest.mark.parametrize(
    "context", [Context(host()), Context(H100, Options(tensor_core_fusion=True))]
)
def test_the_memory_view_counts_the_workspace(context):
    session = CompilerSession(hloscope.parse(causal_attention(8192)), context)
    (kernel,) = session.plans().values()
    code, workers = kernel.work.native, 0 if context.hardware.is_gpu else context.hardware.cores
    workspace = code.workspace_bytes + workers * code.shared_bytes
    whole, arrays = memory(session), 4 * 2 * 8192 * 16 * 4
    assert whole.allocated_bytes - arrays == whole.allocated["temp"] == workspace > 0
    assert whole.peak_bytes == whole.allocated_bytes
    (scratch,) = [each for each in buffers_at_peak(session) if each.role == "scratch"]
    assert (scratch.name, scratch.bytes) == (
        f"{kernel.instruction.name}'s scratch memory",
        workspace,
    )


@pytest.mark.parametrize("depth", [1, 2, 3, 5, 8])
def test_heads_shallower_than_a_vector(depth):
    module = hloscope.parse(causal_attention(70, depth=depth))
    executable, inputs = hloscope.compile(module, "cpu"), make_inputs(module)
    assert "attention" in emitters(executable.kernels)
    assert_agree(module, executable.run(inputs), hloscope.evaluate(module, inputs))


@pytest.mark.parametrize(("low", "shift"), [("-inf", 0), ("-inf", -40), ("-1e30", -40), ("-3", 0)])
def test_skipping_keys_changes_no_result(low, shift):
    """A negative shift masks whole rows, and -3 leaves masked keys a weight."""
    module = hloscope.parse(causal_attention(150, low=low, shift=shift))
    executable = hloscope.compile(module, "cpu")
    assert executable.kernels[0].plan.mask
    for operand, value in (0, 1), (0, np.inf), (1, np.nan), (1, -np.inf), (2, np.nan), (2, np.inf):
        inputs = [each.copy() for each in make_inputs(module)]
        inputs[operand][0, 140, 3] = value
        assert_agree(module, executable.run(inputs), hloscope.evaluate(module, inputs))


@pytest.mark.parametrize(
    ("root", "reason"),
    [
        ("ROOT both = tuple(result, weights)", "the weights are also returned"),
        ("ROOT both = tuple(result, masked)", "the scores are also returned"),
        (
            "mean = reduce(weights, zero), dimensions={0}, to_apply=add_f32\n"
            "ROOT both = tuple(result, mean)",
            "mean also reads the scores",
        ),
    ],
)
def test_a_near_miss_says_why(root, reason):
    text, why = causal_attention(64, root), f"is not fused, because {reason}"
    (decision,) = decisions(text)
    assert decision.declined
    assert why in decision.why

    session = CompilerSession(hloscope.parse(text), Context(host()))
    (finding,) = summary(session).refusals
    assert (finding.title, finding.cost, finding.detail) == ("scores", "32 KiB", decision.why)
    ids = {each.name: each.id for each in session.module.entry.instructions}
    assert why in session.fusion(ids["weights"], ids["result"]).why


def test_the_totals_may_be_returned():
    module = hloscope.parse(causal_attention(50, "ROOT all = tuple(result, total, most)"))
    executable, inputs = hloscope.compile(module, "cpu"), make_inputs(module)
    assert emitters(executable.kernels) == ["attention"]
    assert_agree(module, executable.run(inputs), hloscope.evaluate(module, inputs))


@pytest.mark.parametrize("off", ["fuse-attention", "fusion"])
def test_it_can_be_turned_off(off):
    options = Options(disabled_passes=frozenset([off]))
    executable = hloscope.compile(hloscope.parse(causal_attention(64)), "cpu", options)
    assert emitters(executable.kernels).count("gemm") == 2


@pytest.mark.parametrize(("hardware", "reasons"), [(H100, []), (host(), ["it is for a GPU"])])
def test_the_switch_is_idle_only_on_the_cpu(hardware, reasons):
    context = Context(hardware, Options(tensor_core_fusion=True))
    session = CompilerSession(hloscope.parse(causal_attention(64)), context)
    assert [each.why for each in session.idle_choices()] == reasons


def test_a_choice_within_the_kernel_says_that_it_comes_too_late():
    options = Options(forbidden_fusions=frozenset({("shifted", "powers")}))
    session = CompilerSession(hloscope.parse(causal_attention(64)), Context(host(), options))
    (idle,) = session.idle_choices()
    assert f"is already in {session.kernels()[0].name}" in idle.why


def test_a_gpu_has_no_such_pass_by_default():
    steps = optimize(hloscope.parse(causal_attention(64)), Context(H100)).steps
    assert {"fuse-attention", "fuse-products"}.isdisjoint(step.name for step in steps)


def test_the_picture_ends_each_tile_at_its_last_query():
    session = CompilerSession(hloscope.parse(causal_attention(200)), Context(host()))
    (kernel,) = session.kernels()
    picture = attention_picture(session, kernel.id)
    assert picture.skipping == "drawn"
    assert [(x.first_key, x.end_key) for x in picture.tiles] == [
        (0, x.end_query) for x in picture.tiles
    ]
    assert picture.tiles[-1].end_query == 200
    assert picture.whole_bytes == 2 * 200 * 200 * 4

    ids = {each.name: each.id for each in session.module.entry.instructions}
    assert session.fusion(ids["scores"], ids["result"]).fused
    assert not session.fusion(ids["q"], ids["scores"]).fused
