"""Which line of the user's an instruction stands for."""

import jax
import jax.numpy as jnp
import pytest

from hloscope.ingest import find_modules
from hloscope.sessions.opening import open_session
from hloscope.sessions.origins.frames import is_library, phase_of
from hloscope.sessions.variants import Variant
from hloscope.views.explanation import explanation
from hloscope.views.source.lines import line_table
from support.real_dumps import Program, array, real_dumps


def at(line, file="model.py", name="op"):
    return f'metadata={{op_name="jit(f)/{name}" source_file="{file}" source_line={line}}}'


def opened(text):
    return open_session(find_modules(text.encode())[0], Variant())


def sources(text):
    return {row["name"]: row["source"] for row in explanation(opened(text))["kernels"]}


def test_a_fusion_has_the_line_of_its_dominant_op_and_not_of_its_root():
    assert sources(f"""HloModule m, is_scheduled=true
    product {{
      a = f32[64,64] parameter(0)
      d = f32[64,64] dot(a, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {at(1)}
      ROOT t = f32[64,64] tanh(d), {at(2)}
    }}
    loop {{
      b = f32[64,64] parameter(0)
      e = f32[64,64] exponential(b), {at(3)}
      ROOT n = f32[64,64] negate(e), {at(4)}
    }}
    ENTRY main {{
      x = f32[64,64] parameter(0)
      one = f32[64,64] fusion(x), kind=kCustom, calls=product, {at(2)}
      ROOT two = f32[64,64] fusion(one), kind=kLoop, calls=loop, {at(4)}
    }}""") == {"one": "model.py:1", "two": "model.py:3"}


def test_a_line_without_a_kernel_says_whose_it_is_fused_into():
    session = opened(f"""HloModule m
    ENTRY main {{
      x = f32[64] parameter(0)
      e = f32[64] exponential(x), {at(3)}
      ROOT n = f32[64] negate(e), {at(4)}
    }}""")
    assert line_table(session).fused_into == {"model.py:4": "model.py:3"}


def test_without_a_line_a_copy_has_its_operands_and_another_op_its_readers():
    found = sources(f"""HloModule m, is_scheduled=true
    ENTRY main {{
      x = f32[8,8] parameter(0)
      given = f32[8,8]{{0,1}} copy(x)
      a = f32[8,8] exponential(given), {at(1)}
      made = f32[8,8]{{0,1}} copy(a)
      wide = f64[8,8] convert(made)
      ROOT b = f64[8,8] log(wide), {at(2)}
    }}""")
    assert [found[name][-1] for name in ("given", "made", "wide")] == ["1", "1", "2"]


def test_two_files_of_one_base_name_stay_apart():
    report = explanation(
        opened(f"""HloModule m, is_scheduled=true
    ENTRY main {{
      x = f32[8] parameter(0)
      a = f32[8] exponential(x), {at(7, "/src/vision/layers.py")}
      b = f32[8] log(a), {at(7, "/src/text/layers.py")}
      ROOT c = f32[8] sine(b), {at(7, "/src/text/train.py")}
    }}""")
    )
    names = ["vision/layers.py", "text/layers.py", "train.py"]
    assert [row["source"] for row in report["kernels"]] == [f"{name}:7" for name in names]
    assert [(row["file"], row["kernels"], row["bytes"]) for row in report["lines"]] == [
        (name, 1, 64) for name in names
    ]


@pytest.mark.parametrize(
    ("caller", "expected"),
    [("/home/me/train.py", "train.py:5"), ("/env/site-packages/mine/train.py", "train.py:5")],
)
def test_library_frames_fold_into_the_line_that_called_them(caller, expected):
    assert sources(f"""HloModule m, is_scheduled=true

FileNames
1 "{caller}"
2 "/env/site-packages/optax/_src/transform.py"

FunctionNames
1 "f"

FileLocations
1 {{file_name_id=1 function_name_id=1 line=5}}
2 {{file_name_id=2 function_name_id=1 line=300}}

StackFrames
1 {{file_location_id=1 parent_frame_id=1}}
2 {{file_location_id=2 parent_frame_id=2}}

ENTRY main {{
  x = f32[8] parameter(0)
  ROOT a = f32[8] sqrt(x), metadata={{op_name="jit(f)/sqrt" stack_frame_id=2}}
}}""") == {"a": expected}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/usr/lib/python3/dist-packages/einops/einops.py", True),
        (r"C:\env\Lib\site-packages\torch\nn\modules\linear.py", True),
        ("/src/flax/flax/linen/linear.py", True),
        ("third_party/py/jax/_src/numpy/ufuncs.py", True),
        ("/usr/lib/python3.11/functools.py", True),
        ("<frozen runpy>", True),
        ("/home/me/jax/train.py", False),
        ("/home/me/torch/model.py", False),
        ("/tmp/ipykernel_12/345.py", False),
    ],
)
def test_which_files_are_libraries(path, expected):
    assert is_library(path) == expected


@pytest.mark.parametrize("xla", [False, True])
def test_the_slices_of_a_second_scan_are_of_its_own_line(xla):
    def twice(w, x, rows):
        x = jax.lax.scan(lambda x, w: (x @ w, None), x, w)[0]
        x = jax.lax.scan(lambda x, w: (jnp.sin(x @ w), None), x, w * 2)[0]

        def add_row(n, x):
            return x + jax.lax.dynamic_index_in_dim(rows, n)

        return jax.lax.fori_loop(0, 5, add_row, x)

    args = array("f32", 7, 96, 96), array("f32", 64, 96), array("f32", 5, 96)
    lowered = jax.jit(twice).lower(*args)
    text = lowered.compile().as_text() if xla else lowered.as_text("hlo", debug_info=True)
    session = opened(text)
    hlo = session.final if xla else session.index(1)
    slices = [session.source(each.id) for each in hlo.order if each.opcode == "dynamic-slice"]
    assert slices == [f"test_origins.py:{twice.__code__.co_firstlineno + n}" for n in (1, 2, 5)]


def test_a_function_called_transpose_is_not_the_backward_pass():
    assert phase_of(("jit(f)", "jvp(jit(transpose))")) == "forward"
    assert phase_of(("jit(f)", "transpose(jvp(block))")) == "backward"


def test_a_module_without_lines_has_none():
    report = explanation(opened("ENTRY e { x = f32[8] parameter(0)\n ROOT y = f32[8] sine(x) }"))
    assert report["lines"] == []
    assert {row["source"] for row in report["kernels"] + report["buffers"]} == {None}


def test_inlining_keeps_the_line_of_each_call_of_a_library_function():
    library = at(9, "/env/site-packages/lib/ops.py", "sin")
    session = opened(f"""HloModule m
    library {{
      p = f32[8] parameter(0)
      ROOT s = f32[8] sine(p), {library}
    }}
    ENTRY main {{
      x = f32[8] parameter(0)
      a = f32[8] call(x), to_apply=library, {at(1)}
      b = f32[8] negate(a), {at(2)}
      ROOT c = f32[8] call(b), to_apply=library, {at(3)}
    }}""")
    sines = [each.id for each in session.final.order if each.opcode == "sine"]
    assert [*map(session.source, sines)] == ["model.py:1", "model.py:3"]


def test_a_copy_is_explained_by_argument_and_line():
    report = explanation(
        opened(f"""HloModule m
    ENTRY main {{
      x = f32[256,512,8] parameter(0), metadata={{op_name="params['q']"}}
      y = f32[8,512,256] parameter(1), metadata={{op_name="k"}}
      ROOT d = f32[8,256,256] dot(x, y), lhs_batch_dims={{2}}, rhs_batch_dims={{0}},
        lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}, {at(38, name="tdh,hds->hts/dot")}
    }}""")
    )
    (copy,) = report["copies"]
    assert copy["source"] == "model.py:38"
    assert copy["lead"].startswith("The argument params['q'], f32[256,512,8], lies as {2,1,0}, ")
    assert "but the einsum tdh,hds->hts at model.py:38 needs" in copy["lead"]


def test_a_collective_is_charged_to_its_line():
    report = explanation(
        opened(f"""HloModule m, is_scheduled=true, replica_count=2
    ENTRY main {{
      x = f32[8] parameter(0)
      a = f32[8] sine(x), {at(1)}
      ROOT all = f32[16] all-gather(a), dimensions={{0}}, replica_groups={{{{0,1}}}}, {at(2)}
    }}""")
    )
    assert {row["line"]: row["collective_bytes"] for row in report["lines"]} == {1: 0, 2: 64}


def test_of_two_products_in_a_fusion_the_one_with_more_arithmetic_gives_the_line():
    dims = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    assert sources(f"""HloModule m, is_scheduled=true
    both {{
      a = f32[64,32] parameter(0)
      b = f32[32,256] parameter(1)
      c = f32[256,8] parameter(2)
      wide = f32[64,256] dot(a, b), {dims}, {at(1)}
      ROOT narrow = f32[64,8] dot(wide, c), {dims}, {at(2)}
    }}
    ENTRY main {{
      x = f32[64,32] parameter(0)
      y = f32[32,256] parameter(1)
      z = f32[256,8] parameter(2)
      ROOT one = f32[64,8] fusion(x, y, z), kind=kCustom, calls=both, {at(2)}
    }}""") == {"one": "model.py:1"}


def test_a_long_chain_outweighs_a_small_product_and_a_sum_in_its_fusion():
    assert sources(f"""HloModule m, is_scheduled=true
    add {{ p = f32[] parameter(0)  q = f32[] parameter(1)  ROOT r = f32[] add(p, q) }}
    all {{
      a = f32[8,8] parameter(0)
      d = f32[8,8] dot(a, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {at(1)}
      b = f32[8,8,64] broadcast(d), dimensions={{0,1}}, {at(2)}
      e = f32[8,8,64] exponential(b), {at(2)}
      zero = f32[] constant(0)
      ROOT s = f32[8,8] reduce(e, zero), dimensions={{2}}, to_apply=add, {at(3)}
    }}
    ENTRY main {{
      x = f32[8,8] parameter(0)
      ROOT one = f32[8,8] fusion(x), kind=kCustom, calls=all, {at(3)}
    }}""") == {"one": "model.py:2"}


def test_the_kernels_of_a_cumsum_have_its_line_though_xla_drops_their_metadata():
    def running(x):
        y = jnp.tanh(x)
        return jnp.cumsum(y, 0), y

    x = array("f32", 512, 512)
    for dump in real_dumps([Program(running, [x]), Program(running, [x], passes=".*")]):
        kernels = explanation(dump.session())["kernels"]
        found = {
            row["source"].split(":")[1] for row in kernels if "reduce-window" in row["contents"]
        }
        assert found == {str(running.__code__.co_firstlineno + 2)}
