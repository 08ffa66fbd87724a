import random
import re

import hloscope
from hloscope.codegen.kernels import _alias_marks
from hloscope.passes.buffers import BufferSlice
from support.devices import REDUCERS, check_everywhere, module_of


def marks(kernel):
    header = re.search(r"define ptx_kernel .*", kernel.llvm_ir())[0]
    return re.findall(r"ptr addrspace\(1\) ([a-z ]*)%buffer", header)


def test_separate_buffers_are_noalias_and_inputs_invariant():
    module = module_of(
        "x = f32[512] parameter(0)\ny = f32[512] parameter(1)\nROOT z = f32[512] add(x, y)"
    )
    (kernel,) = check_everywhere(module)
    assert marks(kernel) == ["noalias readonly ", "noalias readonly ", "noalias "]
    assert kernel.llvm_ir().count("!invariant.load") == 2


def test_a_buffer_that_is_overwritten_is_neither():
    module = hloscope.parse(f"""HloModule m, input_output_alias={{ {{}}: (0, {{}}, must-alias) }}
        {REDUCERS}
        ENTRY main {{
          x = f32[512] parameter(0)
          y = f32[512] parameter(1)
          ROOT z = f32[512] add(x, y)
        }}""")
    (kernel,) = check_everywhere(module)
    assert marks(kernel) == ["", "noalias readonly ", ""]
    assert kernel.llvm_ir().count("!invariant.load") == 1
    assert len(re.findall(r"ld\.global\.nc", kernel.ptx())) == 1


def test_the_marks_follow_from_which_bytes_two_arrays_share():
    rng = random.Random(0)
    for _ in range(500):
        slices = [BufferSlice(*map(rng.randint, (0, 0, 1), (1, 12, 5))) for _ in range(6)]
        held = [{(at, byte) for byte in range(start, start + size)} for at, start, size in slices]
        met = [[n for n, other in enumerate(held) if own & other] for own in held]
        assert _alias_marks(slices, inputs=4) == tuple((len(x) == 1, max(x) < 4) for x in met)


def test_a_tile_is_never_invariant():
    module = module_of(
        "x = f32[64,64] parameter(0)\nROOT t = f32[64,64] transpose(x), dimensions={1,0}"
    )
    (kernel,) = check_everywhere(module)
    shared_loads = re.findall(r"load .*addrspace\(3\).*", kernel.llvm_ir())
    assert shared_loads
    assert not any("invariant" in load for load in shared_loads)


def test_equal_kernels_are_compiled_once():
    executable = hloscope.compile(
        module_of("""
            x = f32[300,300] parameter(0)
            first = f32[300,300] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            a = f32[300,300] tanh(first)
            second = f32[300,300] dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            ROOT b = f32[300,300] tanh(second)
        """),
        "simulator",
    )
    assert (len(executable.kernels), len(executable.ptx)) == (4, 1)
