import weakref

import numpy as np
import pytest

import hloscope
from hloscope.reference.evaluator import Evaluator
from support.devices import check_everywhere, module_of


def result_of(body, callees=""):
    module = module_of(body, callees)
    check_everywhere(module, [])
    return [x.tolist() for x in hloscope.evaluate(module, [])]


def test_init_value_counts_once():
    assert result_of("""
        x = f32[300] iota(), iota_dimension=0
        init = f32[] constant(1000)
        all = f32[] reduce(x, init), dimensions={0}, to_apply=add_f32
        few = f32[3] slice(x), slice={[1:4]}
        padded = f32[3] reduce-window(few, init), window={size=3 pad=1_1}, to_apply=add_f32
        ROOT both = (f32[], f32[3]) tuple(all, padded)
    """) == [45850, [1003, 1006, 1005]]


def test_narrow_sums_accumulate_wide():
    assert result_of("""
        one = bf16[] constant(1)
        zero = bf16[] constant(0)
        x = bf16[4096] broadcast(one), dimensions={}
        ROOT sum = bf16[] reduce(x, zero), dimensions={0}, to_apply=add_bf16
    """) == [4096]


def test_bitcast_follows_layouts():
    assert result_of("""
        x = s32[2,3]{0,1} constant({{1, 2, 3}, {4, 5, 6}})
        ROOT y = s32[6]{0} bitcast(x)
    """) == [[1, 4, 2, 5, 3, 6]]


def test_gather_clamps_and_scatter_drops_whole_windows():
    assert result_of("""
        x = s32[4] constant({10, 20, 30, 40})
        at = s32[3] constant({-5, 1, 3})
        got = s32[3,2] gather(x, at), offset_dims={1}, collapsed_slice_dims={},
            start_index_map={0}, index_vector_dim=1, slice_sizes={2}
        put = s32[4] scatter(x, at, got), update_window_dims={1}, inserted_window_dims={},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add_s32
        ROOT both = (s32[3,2], s32[4]) tuple(got, put)
    """) == [[[10, 20], [20, 30], [30, 40]], [10, 40, 60, 40]]


def test_scan_op_carries_and_stacks():
    step = """step {
        x = f32[] parameter(0)  carry = f32[] parameter(1)  sum = f32[] add(x, carry)
        ROOT both = (f32[], f32[]) tuple(sum, sum) }"""
    body = """
        x = f32[3] constant({1, 2, 3})
        init = f32[] constant(10)
        ROOT y = (f32[3], f32[]) scan(x, init), dimensions={0}, num_carries=1, is_reverse=true,
            to_apply=step"""
    assert result_of(body, step) == [[16, 15, 13], 16]


def test_cholesky_of_an_indefinite_matrix_is_nan():
    ((good, bad),) = result_of("""
        a = f32[2,2,2] constant({{{4, 99}, {2, 10}}, {{1, 0}, {2, 1}}})
        ROOT l = f32[2,2,2] cholesky(a), lower=true
    """)
    assert good == [[2, 0], [1, 3]]
    assert np.isnan(bad).all()


@pytest.mark.parametrize(
    ("dtype", "distribution", "mean", "deviation"),
    [("f32", "normal", 2, 6), ("bf16", "uniform", 4, 1.15), ("s32", "uniform", 3.5, 1.12)],
)
def test_rng_has_its_distribution(dtype, distribution, mean, deviation):
    (values,) = result_of(f"""
        a = {dtype}[] constant(2)
        b = {dtype}[] constant(6)
        ROOT r = {dtype}[20000] rng(a, b), distribution=rng_{distribution}
    """)
    assert (np.mean(values), np.std(values)) == pytest.approx((mean, deviation), rel=0.06)
    assert distribution == "normal" or 2 <= min(values) <= max(values) < 6


def test_observer_sees_each_iteration():
    loop = """
        test { n = s32[] parameter(0)  end = s32[] constant(3)
               ROOT go = pred[] compare(n, end), direction=LT }
        body { m = s32[] parameter(0)  one = s32[] constant(1)  ROOT next = s32[] add(m, one) }"""
    module = module_of("z = s32[] constant(0)  w = s32[] while(z), condition=test, body=body", loop)
    seen = []
    hloscope.evaluate(module, [], lambda each, x, at: seen.append((each.name, int(x), at)))
    assert [each for each in seen if each[0] in ("next", "w")] == [
        ("next", 1, (0,)),
        ("next", 2, (1,)),
        ("next", 3, (2,)),
        ("w", 3, ()),
    ]


def test_a_long_chain_holds_few_values():
    chain = "\n".join(f"x{n + 1} = f32[4] negate(x{n})" for n in range(3000))
    alive, counts = weakref.WeakValueDictionary(), []

    def observe(instruction, value, _):
        alive[instruction.id] = value
        counts.append(len(alive))

    hloscope.evaluate(module_of(f"x0 = f32[4] parameter(0)\n{chain}"), [np.ones(4, "f4")], observe)
    assert max(counts) <= 3


def test_results_do_not_share_memory_with_inputs():
    x = np.ones(4, np.float32)
    (result,) = hloscope.evaluate(module_of("x = f32[4] parameter(0)"), [x])
    assert not np.shares_memory(result, x)


def test_a_comparator_with_broadcasts_of_scalars_is_applied_to_whole_arrays():
    """XLA's comparison-expander leaves these. Element by element, a sort would take minutes."""
    less = """less { a = f32[] parameter(0)  b = f32[] parameter(1)
        c = f32[] broadcast(a), dimensions={}  d = f32[] reshape(b)
        ROOT lt = pred[] compare(c, d), direction=LT }"""
    sort = "x = f32[5] parameter(0)  s = f32[5] sort(x), dimensions={0}, to_apply=less"
    module = module_of(sort, less)
    x = np.float32([3, 1, 4, 0, 2])
    assert Evaluator(module)._function("less").runs_on_arrays
    assert hloscope.evaluate(module, [x])[0].tolist() == sorted(x)
