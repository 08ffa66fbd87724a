import pytest

from hloscope import MalformedHlo
from hloscope.ingest import find_modules
from support.hlo_samples import SMALL


@pytest.mark.parametrize(
    ("text", "what", "way_out"),
    [
        (" \n", "empty", "as_text"),
        ("{ lambda ; a:f32[3]. let b:f32[3] = sin a in (b,) }", "jaxpr", 'as_text("hlo")'),
        ("IR {\n  %1 = f32[4]{0} aten::tanh(%0), ROOT=0\n}", "lazy IR", "XLA_SAVE_TENSORS_FMT=hlo"),
        ("sin = torch.ops.aten.sin.default(x)", "FX", "XLA_SAVE_TENSORS_FILE"),
        (
            "BufferAssignment:\nallocation 0: size 4\n from instruction: %p = f32[] parameter(0)",
            "buffer assignment",
            "before_optimizations.txt",
        ),
        ("HloLiveRange (max 4):\n  InstructionSequence:", "live ranges", "dump folder"),
        ("Total bytes used: 372 (372B)\n", "memory usage", "dump folder"),
        ("001: kKernel [source]\n", "thunk sequence", "dump folder"),
        ("; ModuleID = 'kernel'\n", "LLVM IR", "dump folder"),
        ("// Generated\n.version 8.4\n", "PTX", "dump folder"),
        ('<html>`digraph G {\n1 [tooltip="x\\n%a = f32[] add(%b, %c)"]', "Graphviz", "as_text"),
        ("<!DOCTYPE html>\n<script>\n  f = () => {};", "web page", "--xla_dump_hlo_as_text"),
        ("digraph G {\nrankdir = TB;\n}", "Graphviz", "--xla_dump_hlo_as_text"),
        ('name: "m"\nentry_computation_name: "main"\n', "text proto", "--xla_dump_hlo_as_text"),
        ('node {\n  name: "x"\n}', "TensorFlow graph", "experimental_get_compiler_ir"),
        ("<jax._src.stages.Lowered object at 0x7f>", "Python object", "as_text"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS", "git lfs pull"),
        (SMALL.encode("utf-16"), "UTF-16", "UTF-8"),
        (b"\x28\xb5\x2f\xfd\x04", "zstd", "zip or tar"),
        (b"\x93NUMPY\x01\x00", "NumPy array", "inputs"),
        (b"\x7fELF\x02\x01\x01\x00", "binary", "--xla_dump_to"),
        ("My HloModule is slow.\nAny ideas about this HloModule\n", "no HLO", "--xla_dump_to"),
    ],
)
def test_what_is_not_hlo_is_named_with_a_way_out(text, what, way_out):
    with pytest.raises(MalformedHlo) as caught:
        find_modules(text if isinstance(text, bytes) else text.encode(), "upload")
    assert what in caught.value.message
    assert way_out in caught.value.hint


def test_a_module_wins_over_the_report_beside_it():
    assert find_modules(f"BufferAssignment:\n{SMALL}".encode())[0].name == "jit_norm"
    headerless = SMALL.partition("\n")[2]
    assert len(find_modules(f"Total bytes: 4\n{headerless}".encode())[0].load().entry) == 4


def test_any_other_file_of_a_dump_points_to_the_module():
    with pytest.raises(MalformedHlo, match="reports in an XLA dump"):
        find_modules(b"version: 3", "module_0001.jit_f.autotune_results.pbtxt")
