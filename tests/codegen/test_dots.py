from itertools import product

import pytest

from support.devices import check_everywhere, emitters, module_of


@pytest.mark.parametrize(("lhs", "rhs", "out"), list(product(["{2,1,0}", "{1,2,0}"], repeat=3)))
def test_the_library_takes_either_orientation_of_each_matrix(lhs, rhs, out):
    module = module_of(f"""
        x = f32[3,130,120]{lhs} parameter(0)
        y = f32[3,120,150]{rhs} parameter(1)
        ROOT z = f32[3,130,150]{out} dot(x, y), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
            lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}},
            operand_precision={{highest,highest}}
    """)
    kernels = check_everywhere(module)
    assert emitters(kernels) == ["gemm"]
    assert not kernels[0].plan.tf32


@pytest.mark.parametrize(
    ("given", "result"),
    [("bf16", "bf16"), ("f16", "f32"), ("f64", "f64"), ("c64", "c64"), ("c128", "c128")],
)
def test_types_of_the_library(given, result):
    module = module_of(f"""
        x = {given}[171,160] parameter(0)
        y = {given}[160,203] parameter(1)
        ROOT z = {result}[171,203] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    """)
    assert emitters(check_everywhere(module)) == ["gemm"]
