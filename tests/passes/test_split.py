import numpy as np
import pytest

import hloscope
from hloscope.hardware import H100
from hloscope.ir import DType
from hloscope.passes.context import Options
from support.devices import check_everywhere, emitters, module_of


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8e4m3fn"])
def test_partial_sums_of_narrow_floats_neither_round_nor_overflow(dtype):
    module = module_of(
        f"""x = {dtype}[2,600000] parameter(0)
        ROOT y = {dtype}[2] reduce(x, {dtype}[] constant(0)), dimensions={{1}}, to_apply=sum""",
        f"sum {{ ROOT c = {dtype}[] add({dtype}[] parameter(0), {dtype}[] parameter(1)) }}",
    )
    x = np.tile(np.repeat([16, -16], 300_000), (2, 1)).astype(DType(dtype).numpy)
    x[:, 0] = 18
    assert hloscope.evaluate(module, [x])[0].tolist() == [2, 2]
    assert len(check_everywhere(module, [x], tolerance=0)) == 2


def test_short_rows_are_split_along_an_outer_axis():
    module = module_of("""x = s32[1001,3,1003] parameter(0)
        ROOT y = s32[3] reduce(x, s32[] constant(0)), dimensions={0,2}, to_apply=add_s32""")
    assert check_everywhere(module)[0].plan.blocks > H100.cores


def test_splitting_an_unused_reduction_may_remove_another():
    text = """
        x = f32[2,200000] parameter(0)
        rows = f32[2] reduce(x, f32[] constant(0)), dimensions={1}, to_apply=add_f32
        wide = f32[2,200000] broadcast(rows), dimensions={0}
        unused = f32[] reduce(wide, f32[] constant(0)), dimensions={0,1}, to_apply=add_f32
        ROOT y = f32[2,200000] negate(x)
    """
    off = Options(disabled_passes=frozenset({"simplify", "dce"}))
    assert emitters(check_everywhere(module_of(text), options=off)) == ["loop"]
