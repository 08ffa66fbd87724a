from unittest.mock import Mock

import pytest

import hloscope
from hloscope.hardware import H100
from hloscope.passes.context import Context, Options
from hloscope.passes.fusion import plan_cache
from hloscope.passes.fusion.graph import MAX_MEMBERS
from hloscope.passes.fusion.verdicts import FusionVerdict
from hloscope.planning.planner import plan_fusion
from hloscope.sessions.compiler import CompilerSession
from support.devices import check_everywhere, emitters, module_of

CHAIN = """
    x = f32[64,64] parameter(0)
    a = f32[64,64] exponential(x)
    b = f32[64,64] negate(a)
    ROOT c = f32[64,64] tanh(b)
"""
COLUMNS_THEN_ROWS = """
    x = f32[200,300] parameter(0)
    columns = f32[300] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add_f32
    scale = f32[200,300] broadcast(columns), dimensions={1}
    wide = f32[200,300] multiply(x, scale)
    ROOT rows = f32[200] reduce(wide, f32[] constant(0)), dimensions={1}, to_apply=add_f32
"""


def refusals(text, options=None):
    compilation = hloscope.compile(module_of(text), "simulator", options).compilation
    return [each for each in compilation.records(FusionVerdict) if not each.fused]


def test_a_fusion_that_would_recompute_is_refused_with_both_times():
    (verdict,) = refusals(COLUMNS_THEN_ROWS)
    assert (verdict.producer, verdict.rule) == ("columns", "slower")
    assert verdict.fused_seconds > verdict.separate_seconds
    assert "times the arithmetic" in verdict.reason


def test_a_refused_fusion_can_be_forced():
    (verdict,) = refusals(COLUMNS_THEN_ROWS)
    forced = Options(forced_fusions=frozenset({(verdict.producer, verdict.consumer)}))
    assert len(check_everywhere(module_of(COLUMNS_THEN_ROWS), options=forced)) == 1


def test_a_fusion_can_be_forbidden():
    forbidden = Options(forbidden_fusions=frozenset({("a", "b")}))
    assert len(check_everywhere(module_of(CHAIN))) == 1
    assert len(check_everywhere(module_of(CHAIN), options=forbidden)) == 2
    assert [each.rule for each in refusals(CHAIN, forbidden)] == ["forbidden"]


def test_with_fusion_off_each_op_is_a_kernel():
    off = Options(disabled_passes=frozenset({"fusion"}))
    assert emitters(check_everywhere(module_of(CHAIN), options=off)) == ["loop"] * 3


def test_kernels_with_a_library_call_between_them_stay_apart():
    text = """
        x = f32[200,200] parameter(0)
        a = f32[200,200] tanh(x)
        d = f32[200,200] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT b = f32[200,200] add(d, a)
    """
    rules = {(each.producer, each.consumer): each.rule for each in refusals(text)}
    assert rules == {("a", "d"): "not_fusible", ("d", "b"): "not_fusible", ("a", "b"): "cycle"}


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    lines = [f"v{n + 1} = s32[16] add(v{n}, v0)" for n in range(3 * MAX_MEMBERS)]
    assert len(check_everywhere(module_of("\n".join(["v0 = s32[16] parameter(0)", *lines])))) == 3


@pytest.mark.parametrize("kind", ["shifts", "shuffles"])
def test_code_stays_small_where_naive_fusion_would_be_exponential(kind):
    lines = ["v0 = s32[6,35] parameter(0)"]
    for n in range(40):
        if kind == "shifts":
            lines.append(f"m{n} = s32[6,35] pad(v{n}, s32[] constant(1)), padding=0_0x{n}_{-n}")
        else:
            split = f"s32[{'10,21' if n % 2 else '14,15'}] reshape(v{n})"
            lines.append(f"t{n} = transpose({split}), dimensions={{1,0}}")
            lines.append(f"m{n} = s32[6,35] reshape(t{n})")
        lines.append(f"v{n + 1} = s32[6,35] add(v{n}, m{n})")
    kernels = check_everywhere(module_of("\n".join(lines)))
    assert sum(each.llvm_ir().count("\n") for each in kernels) < 30_000


def test_small_independent_kernels_share_a_launch():
    (kernel,) = check_everywhere(
        module_of("""
            a = f32[1003] negate(f32[1003] parameter(0))
            b = s8[7,9] abs(s8[7,9] parameter(1))
            c = bf16[] tanh(bf16[] parameter(2))
            ROOT all = tuple(a, b, c)
        """)
    )
    assert len(kernel.plan.parts) == 3


def test_an_update_of_given_state_stays_in_place():
    text = """
        cache = f32[64,64] parameter(0)
        i = s32[] parameter(1)
        new = f32[64,64] dynamic-update-slice(cache, f32[1,64] parameter(2), i, i)
        sums = f32[64] reduce(new, f32[] constant(0)), dimensions={1}, to_apply=add_f32
        ROOT both = tuple(new, sums)
    """
    assert [each.rule for each in refusals(text)] == ["in_place"]


def test_a_result_of_hundreds_of_arrays():
    lines = [f"v{n + 1} = s32[3] add(v{n}, v0)" for n in range(300)]
    results = ", ".join(f"v{n}" for n in range(300, 0, -1))
    text = "\n".join(["v0 = s32[3] parameter(0)", *lines, f"ROOT all = tuple({results})"])
    assert len(check_everywhere(module_of(text))) <= 8


@pytest.mark.parametrize("device", ["simulator", "cpu"])
def test_a_total_is_not_summed_again_by_every_thread_that_needs_it(device):
    module = module_of("""
        x = f32[50000] parameter(0)
        total = f32[] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add_f32
        ROOT y = f32[300,200] broadcast(total), dimensions={}
    """)
    assert emitters(hloscope.compile(module, device).kernels) == ["row-reduction", "loop"]


def test_thin_columns_stay_split_over_the_cores():
    module = module_of("""
        x = f32[1000000,3] parameter(0)
        ROOT sums = f32[3] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add_f32
    """)
    first, _ = hloscope.compile(module, "simulator").kernels
    assert first.plan.blocks > 132
    assert first.cost.bytes_read < 1.1 * module.signature.parameters[0].nbytes


def test_a_slice_with_two_readers_is_read_in_place_by_both():
    kernels = check_everywhere(
        module_of("""
            x = f32[300,200] parameter(0)
            window = f32[298,198] slice(x), slice={[1:299],[2:200]}
            zero = f32[] constant(0)
            rows = f32[298] reduce(window, zero), dimensions={1}, to_apply=add_f32
            columns = f32[198] reduce(window, zero), dimensions={0}, to_apply=add_f32
            ROOT both = tuple(rows, columns)
        """)
    )
    assert sum(each.cost.bytes_written for each in kernels) == 4 * (298 + 198)


@pytest.mark.parametrize("size", [4_000_000, 3_000_001])
def test_kernels_that_share_no_array_can_be_forced_together(size):
    module = module_of(f"""
        a = s8[4000000] negate(s8[4000000] parameter(0))
        b = f64[{size}] abs(f64[{size}] parameter(1))
        ROOT both = tuple(a, b)
    """)
    assert len(hloscope.compile(module, "simulator").kernels) == 2
    forced = Options(forced_fusions=frozenset({("b", "a")}))
    assert len(check_everywhere(module, options=forced)) == 1


def test_a_forced_pair_that_cannot_fuse_says_why_before_and_after():
    module = module_of("""
        t = f32[40,50] parameter(0)
        u = f32[40,3] parameter(1)
        i = s32[] parameter(2)
        y = f32[7] parameter(3)
        d = f32[40,50] dynamic-update-slice(t, u, i, i)
        n = f32[7] negate(y)
        ROOT r = tuple(d, n)
    """)
    ids = {each.name: each.id for each in module.entry.instructions}
    for options in Options(), Options(forced_fusions=frozenset([("d", "n")])):
        answer = CompilerSession(module, Context(H100, options)).fusion(ids["d"], ids["n"])
        assert "could no longer overwrite its operand" in answer.why
        assert answer.pair is None


def test_more_equal_layers_take_no_more_plans(monkeypatch):
    def plans(layers):
        lines = ["v0 = f32[256,256] parameter(0)"]
        for n in range(layers):
            lines += [
                f"d{n} = dot(v{n}, v{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
                f"e{n} = exponential(d{n})",
                f"s{n} = reduce(e{n}, f32[] constant(0)), dimensions={{1}}, to_apply=add_f32",
                f"b{n} = f32[256,256] broadcast(s{n}), dimensions={{0}}",
                f"v{n + 1} = divide(e{n}, b{n})",
            ]
        monkeypatch.setattr(plan_cache, "_in_use", {})  # or live compilations lend their plans
        monkeypatch.setattr(plan_cache, "plan_fusion", planner := Mock(wraps=plan_fusion))
        kernels = hloscope.compile(module_of("\n".join(lines)), "simulator").kernels
        assert emitters(kernels).count("row-reduction") == layers
        return planner.call_count

    assert plans(12) == plans(3) > 0


def test_small_kernels_on_a_cpu_share_a_launch_in_few_enough_ways_to_repeat():
    lines = [f"x{n} = f32[{64 + n % 2}] parameter({n})\ny{n} = tanh(x{n})" for n in range(96)]
    module = module_of(
        "\n".join([*lines, f"ROOT all = tuple({', '.join(f'y{n}' for n in range(96))})"])
    )
    kernels = hloscope.compile(module, "cpu").kernels
    assert [len(each.slices) for each in kernels] == [32] * 6
    assert len({each.key for each in kernels}) == 1
    assert len(hloscope.compile(module, "simulator").kernels) == 2
