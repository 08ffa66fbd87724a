"""Fusions, copies, kernels and memory, as XLA decided them."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hloscope
from hloscope.ingest import find_modules
from hloscope.ir.tiling import padding_bytes, stored_bytes
from hloscope.sessions.opening import open_session
from hloscope.sessions.variants import Variant
from hloscope.views.copies import copies
from hloscope.views.kernels import kernel_code
from hloscope.views.memory import live_at, memory
from hloscope.views.summary import summary
from support.dump_walk import walk_dump
from support.dumps import GPU_DUMP, TPU_DUMP, TPU_MODULE, dump_session, jax_dump, without

RECORDED, INFERRED = "recorded by XLA", "inferred from XLA's dump"


def asked(session, *names):
    ids = {each.name: each.id for each in session.module.entry.instructions}
    return session.fusion(*map(ids.get, names))


def lone(text):
    return open_session(find_modules(text.encode())[0], Variant())


def scheduled(entry, others="", header=""):
    return lone(f"HloModule m, is_scheduled=true{header}\n{others}\nENTRY main {{\n{entry}\n}}")


def test_a_fusion_has_the_logs_last_times_and_our_sum_apart_from_them(gpu):
    found = asked(gpu, "neg.3", "exp.1")
    assert (found.fused, found.provenance) == (True, RECORDED)
    assert (found.unfused_seconds, found.fused_seconds) == pytest.approx((1e-6, 1.25e-6))
    assert "0.75" not in found.why
    assert "The last 2 entries add up to a saving of 0.75 µs" in found.inference


def test_an_unprofitable_fusion_has_times_and_an_ineligible_one_xlas_words(gpu):
    loss = asked(gpu, "cos.6", "sin.5")
    assert (loss.producer.name, loss.fused, loss.provenance) == ("sin.5", False, RECORDED)
    assert (loss.unfused_seconds, loss.fused_seconds) == pytest.approx((2e-6, 2.75e-6))
    refused = asked(gpu, "neg.3", "gemm.4")
    assert '“the "consumer" is not fusible”' in refused.why
    assert (refused.fused_seconds, refused.pair) == (None, None)
    assert [each.name for each in gpu.refusals()] == ["sin.5.0", "fusion.1"]


def test_what_a_pass_removes_is_in_no_kernel(gpu):
    assert asked(gpu, "sin.5", "dead.7").why == "dead.7 is in no kernel, as dce removes it."


def test_an_edge_into_or_out_of_a_call_is_answered_for_the_op_inside(tmp_path):
    def f(x):
        return jnp.where(x > 1, jax.nn.relu(jnp.sin(x)), 2.0) * 3, jax.nn.relu(jax.nn.relu(x @ x))

    session = dump_session(jax_dump(tmp_path, f, np.ones((64, 64), "f4")))
    entry = session.module.entry
    answers = [
        (operand.opcode, each.opcode, session.fusion(operand.id, each.id).fused)
        for each in entry.instructions
        for operand in entry.operands(each)
        if {operand.opcode, each.opcode} <= {"sine", "call", "multiply", "dot"}
    ]
    assert answers == [
        ("sine", "call", True),
        ("call", "call", True),
        ("call", "multiply", True),
        ("dot", "call", False),
        ("call", "call", True),
    ]


def test_a_call_is_not_said_to_be_fused_because_another_call_of_its_function_is(tmp_path):
    def f(x):
        first = jax.jit(jnp.exp)(x)
        return first, jax.jit(jnp.exp)(first @ x + first)

    session = dump_session(jax_dump(tmp_path, f, np.ones((64, 64), "f4")))
    entry = session.module.entry
    (add,), (first, second) = (entry.with_opcode({each}) for each in ("add", "call"))
    assert session.fusion(first.id, add.id).fused is False
    assert session.fusion(add.id, second.id).fused is True


def test_a_call_that_is_a_kernel_is_not_looked_into():
    body = "small { p = f32[8] parameter(0)\n ROOT n = f32[8] negate(p) }"
    session = scheduled(
        """x = f32[8] parameter(0)
        s = f32[8] sine(x)
        ROOT c = f32[8] call(s), to_apply=small, frontend_attributes={xla_cpu_small_call="true"}""",
        body,
    )
    assert asked(session, "s", "c").why == "c is a call, which XLA runs by itself."


def test_a_copy_of_another_rank_is_explained_all_the_same():
    at = 'metadata={op_name="jit(f)/sin" source_file="model.py" source_line=1}'
    session = scheduled(f"""p = f32[2,4,4]{{2,1,0}} parameter(0), metadata={{op_name="x"}}
        c = f32[4,8]{{0,1}} copy(p)
        ROOT s = f32[4,8]{{0,1}} sine(c), {at}""")
    assert copies(session)[0].lead.startswith("The argument x")


def test_without_a_log_the_answer_is_inferred_and_has_no_times():
    session = dump_session(without(GPU_DUMP, "fusion_dump"))
    together, apart = asked(session, "exp.1", "neg.3"), asked(session, "sin.5", "cos.6")
    assert together.why == "Both are in input_negate_fusion, by the work of priority-fusion."
    assert (together.fused, apart.fused) == (True, False)
    assert {(each.provenance, each.fused_seconds) for each in (together, apart)} == {
        (INFERRED, None)
    }


def test_copies_are_classed_by_their_pass_and_their_layouts_traced(gpu):
    layout, aliasing = copies(gpu)
    assert (layout.name, layout.kind, layout.author) == ("copy", "layout", "layout-assignment")
    assert (layout.have.kind, layout.have.layout) == ("parameter", "{0,1}")
    assert [each.name for each in layout.have.chain] == ["x", "exp.1", "flip.2"]
    assert (layout.want.kind, layout.want.layout) == ("custom-call", "{1,0}")
    assert [each.name for each in layout.want.chain] == ["gemm.4", "neg.3", "copy"]
    assert layout.fate.startswith("It became the transpose transpose.9.2. It shares the kernel")
    assert (aliasing.name, aliasing.kind, aliasing.author) == (
        "copy.1",
        "aliasing",
        "copy-insertion",
    )
    assert "element 1 of the result" in aliasing.why
    assert "donate_argnums" in aliasing.remedy


def test_a_real_loops_copies_have_both_kinds_and_its_trip_count(cpu):
    found = copies(cpu)
    assert {(each.kind, each.author) for each in found} == {
        ("layout", "layout-assignment"),
        ("aliasing", "copy-insertion"),
    }
    assert {each.trips for each in found} == {1, 5}
    assert all(each.have.layout != each.want.layout for each in found if each.kind == "layout")


def test_a_lone_module_has_the_dumps_tables(cpu, cpu_folder):
    alone = lone(next(cpu_folder.glob("*cpu_after_optimizations.txt")).read_text())

    def tables(session):
        moved = [(row.name, row.moved) for row in session.kernels()]
        return moved, sorted((each.name, each.kind, each.trips) for each in copies(session))

    assert tables(alone) == tables(cpu)
    assert {each.provenance for each in copies(alone)} == {"inferred from the optimised module"}
    walk_dump(alone)


LOOP = """
body {
  state = (f32[8,8]{1,0}) parameter(0)
  old = f32[8,8]{1,0} get-tuple-element(state), index=0
  flipped = f32[8,8]{0,1} transpose(old), dimensions={1,0}
  turn = f32[8,8]{1,0} copy(flipped)
  ROOT next = (f32[8,8]{1,0}) tuple(turn)
}
forever {
  any = (f32[8,8]{1,0}) parameter(0)
  ROOT yes = pred[] constant(true)
}"""


def test_a_loop_that_transposes_its_state_clashes_with_itself():
    turn, start = copies(
        scheduled(
            """x = f32[8,8]{1,0} parameter(0)
            start = f32[8,8]{1,0} copy(x)
            first = (f32[8,8]{1,0}) tuple(start)
            ROOT loop = (f32[8,8]{1,0}) while(first), condition=forever, body=body""",
            LOOP,
        )
    )
    assert (turn.kind, turn.want.kind, turn.trips) == ("layout", "cycle", None)
    assert start.why.startswith("The loop overwrites element 0 of the state of loop, but x is a")


def test_an_update_in_place_costs_its_window_and_a_copy_of_a_parameter():
    session = scheduled(
        """cache = f32[1000] parameter(0)
        new = f32[10] parameter(1)
        at = s32[] parameter(2)
        own = f32[1000] copy(cache)
        ROOT write = f32[1000] fusion(own, new, at), kind=kLoop, calls=update""",
        """update {
          a = f32[1000] parameter(0)
          b = f32[10] parameter(1)
          i = s32[] parameter(2)
          ROOT u = f32[1000] dynamic-update-slice(a, b, i)
        }""",
    )
    assert copies(session)[0].why.startswith("write overwrites its operand, but cache is")
    assert [(row.bytes_read, row.bytes_written) for row in session.kernels()] == [
        (4000, 4000),
        (44, 40),
    ]
    assert memory(session).peak_bytes == 2 * 4000 + 44


def test_a_donated_parameter_is_not_said_to_be_the_callers():
    found = copies(
        scheduled(
            """a = f32[8] parameter(0)
            b = f32[8] parameter(1)
            saved = f32[8] copy(a)
            first = f32[8] copy(b)
            second = f32[8] copy(saved)
            ROOT swap = (f32[8], f32[8]) tuple(first, second)""",
            header=", input_output_alias={ {0}: (0, {}, may-alias), {1}: (1, {}, may-alias) }",
        )
    )
    assert [each.why for each in found] == [
        "a is donated to element 0 of the result, which overwrites it before its last use",
        "a is donated to element 0 of the result, but b lies elsewhere",
        "b is donated to element 1 of the result, but saved lies elsewhere",
    ]
    assert not any("donate_argnums" in each.remedy for each in found)


@pytest.mark.parametrize(
    ("other", "but"),
    [
        ("x", ". Why that cannot be the memory of e is unknown"),
        ("e", ", but e is still needed elsewhere"),
    ],
)
def test_an_array_is_needed_elsewhere_only_if_something_else_uses_it(other, but):
    (copy,) = copies(
        scheduled(
            f"""x = f32[8] parameter(0)
            i = s32[] parameter(1)
            e = f32[8] exponential(x)
            own = f32[8] copy(e)
            write = f32[8] dynamic-update-slice(own, x, i)
            ROOT sum = f32[8] add(write, {other})"""
        )
    )
    assert copy.why == f"write overwrites its operand{but}"


def test_a_free_transpose_is_no_other_work_in_a_copys_kernel():
    session = scheduled(
        """x = f32[4,8]{1,0} parameter(0)
        ROOT flip = f32[8,4]{1,0} fusion(x), kind=kLoop, calls=flipping""",
        """flipping {
          p = f32[4,8]{1,0} parameter(0)
          free = f32[8,4]{0,1} transpose(p), dimensions={1,0}
          ROOT move = f32[8,4]{1,0} copy(free)
        }""",
    )
    assert copies(session)[0].fate == "It takes a kernel of its own."
    assert not summary(session).totals.hidden_copies


def test_a_logged_fusion_is_about_the_clone_that_its_consumer_reads():
    before = """HloModule m
    ENTRY main {
      x = f32[4] parameter(0)
      e = f32[4] exponential(x)
      s = f32[4] sine(e)
      c = f32[4] cosine(e)
      ROOT sum = f32[4] add(s, c)
    }"""
    after = """HloModule m
    body {
      p = f32[4] parameter(0)
      e.1 = f32[4] exponential(p)
      s.1 = f32[4] sine(e.1)
      e.2 = f32[4] exponential(p)
      c.1 = f32[4] cosine(e.2)
      ROOT sum.1 = f32[4] add(s.1, c.1)
    }
    ENTRY main {
      x = f32[4] parameter(0)
      ROOT f = f32[4] fusion(x), kind=kLoop, calls=body
    }"""
    entry = 'fusion_steps {{\n fusion {{ producer_name: "e" consumer_name: "{}" fusion_name: "{}"\n'
    log = entry.format("s", "f.1") + entry.format("c", "f.2")
    files = {
        "before_optimizations.txt": before,
        "0000.fusion.after_priority-fusion.before_cse.txt": after,
        "priority_fusion_dump.txt": log + "gpu_device_info {\n",
    }
    session = dump_session({f"module_0001.m.{name}": text for name, text in files.items()})
    subjects = [[session.record(id).name for id in it.subjects] for it in session.decisions(1)[:2]]
    assert subjects == [["e.1", "s.1"], ["e.2", "c.1"]]


def test_a_cpus_kernels_have_their_llvm_ir(cpu):
    row = next(row for row in cpu.kernels() if "tanh" in row.contents)
    assert f"@{row.name}(" in kernel_code(cpu, row.id, "optimized")


def test_an_asynchronous_op_holds_its_operand_and_its_result_once():
    session = scheduled(
        """x = f32[100] parameter(0)
        start = (f32[100], f32[400]) all-gather-start(x), dimensions={0}
        ROOT done = f32[400] all-gather-done(start)"""
    )
    assert memory(session).peak_bytes == 2000
    assert [(row.name, row.moved) for row in session.kernels()] == [("start", 2000)]


@pytest.mark.parametrize(
    ("shape", "stored"),
    [
        ("f32[100,3]{1,0}", 1200),
        ("f32[100,3]{1,0:T(8,128)}", 104 * 128 * 4),
        ("f32[100,3]{0,1:T(4,128)}", 4 * 128 * 4),
        ("bf16[5,9,130]{2,1,0:T(8,128)(2,1)}", 5 * 16 * 256 * 2),
        ("s32[]{:T(128)}", 512),
        ("f32[3]{0:T(2,128)}", 2 * 128 * 4),
        ("s4[8,128]{1,0:T(8,128)(8,1)E(4)}", 512),
        ("f32[3,5,7]{2,1,0:T(*,4,2)}", 16 * 8 * 4),
        ("(f32[1]{0:T(128)}, f32[0]{0:T(128)}, token[])", 512),
    ],
)
def test_tiles_pad_an_array(shape, stored):
    parsed = hloscope.parse(f"ENTRY e {{ x = {shape} parameter(0) }}").entry.root.shape
    assert stored_bytes(parsed) == stored
    assert (padding_bytes(parsed) > 0) == (":T" in shape and "E(4)" not in shape)


@pytest.mark.parametrize("open", [lambda: dump_session(TPU_DUMP), lambda: lone(TPU_MODULE)])
def test_a_tpus_peak_counts_padding_but_not_vmem(open):
    session = open()
    used = memory(session)
    assert used.peak_bytes == 2 * 53248 + 2048
    assert used.padding_bytes == used.peak_bytes - 3 * 1200
    assert used.provenance != RECORDED
    assert live_at(session, used.peak_moment).largest[0].padding_bytes == 53248 - 1200
    assert "Padding to whole tiles takes 102 KiB" in summary(session).memory[-1].detail
    prefetch, layout = copies(session)
    assert "main memory to the device's memory space 1" in prefetch.why
    assert (layout.kind, layout.have.kind, layout.want.kind) == ("layout", "parameter", "result")


def test_explain_takes_a_dump(cpu, cpu_folder):
    def explain(*options):
        command = [sys.executable, "-m", "hloscope", "explain", cpu_folder, *options]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    told = json.loads(explain("--json"))
    assert (told["compiler"], told["hardware"]) == ("xla", "CPU")
    assert [each["name"] for each in told["copies"]] == [each.name for each in copies(cpu)]
    assert len(told["kernels"]) == told["totals"]["kernels"] > 0
    assert "compiled by XLA for CPU" in (text := explain())
    assert "hloscope" not in text
    assert "compiled by hloscope" in explain("--recompile")
