"""A module that hloscope hands to XLA compiles as it does when JAX hands it over."""

import os
import time
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

from hloscope import hardware
from hloscope.errors import InputError, MalformedHlo, UnsupportedHlo
from hloscope.examples import example
from hloscope.ingest import find_modules, find_modules_at
from hloscope.ir.donors import donated_arrays
from hloscope.runs.running import RunRequest
from hloscope.runs.xla import run_with_xla
from hloscope.sessions import xla
from hloscope.sessions.opening import open_session
from hloscope.sessions.variants import LayoutChoice, Variant
from hloscope.views.summary import totals
from hloscope.xla import compiler, process
from hloscope.xla.flags import is_confined, known_flags
from support.jax_programs import GPU_PROGRAMS, generated_program
from support.real_dumps import Program, array, need_gpu_compiler, real_dumps

ON_CPU = Variant(compiler="xla", target="cpu")
CPU_PROGRAMS = [generated_program(seed) for seed in (0, 1, 2, 5, 6, 10)]
ADD = """
ENTRY main {
  x = f32[64,32]{1,0} parameter(0)
  y = f32[64,32]{1,0} parameter(1)
  ROOT sum = f32[64,32]{1,0} add(x, y)
}
"""


def found_in(text):
    return find_modules(text.encode())[0]


def kernels_of(session):
    kernels = (session.kernel(each.id) for each in session.kernels())
    return sorted((each.opcode, str(each.shape)) for each in kernels)


@pytest.mark.parametrize("programs", [CPU_PROGRAMS, GPU_PROGRAMS[:4]], ids=["cpu", "gpu"])
def test_a_dumps_input_compiles_to_the_dumps_result(programs):
    for dump in real_dumps(programs):
        found = find_modules_at(dump.folder)[0]
        again, first = open_session(found, Variant(compiler="xla", target="own")), dump.session()
        assert totals(again).allocated_bytes == dump.memory.allocated, dump.program
        assert (again.hardware, again.devices()) == (first.hardware, first.devices())
        assert again.final.module.signature == first.final.module.signature
        assert kernels_of(again) == kernels_of(first)
        assert str(again.module) == str(first.module)


@pytest.mark.parametrize("card", ["a100", "h100", "b200"])
def test_both_compilers_take_each_card_and_xla_says_that_it_had_none(card):
    need_gpu_compiler()
    theirs = open_session(found_in(ADD), Variant(compiler="xla", target=card))
    ours = open_session(found_in(ADD), Variant(target=card))
    assert card.upper() in theirs.hardware
    assert card.upper() in ours.hardware
    assert totals(ours).allocated_bytes == totals(theirs).allocated_bytes == 3 * 64 * 32 * 4
    assert any("without a card" in each for each in theirs.gaps().caveats)


def test_the_h100_of_the_table_is_the_one_that_plans_were_tuned_for():
    assert hardware.card("h100") == hardware.H100


def test_an_entry_layout_reaches_xla():
    layout = LayoutChoice(1, (), (0, 1))
    session = open_session(found_in(ADD), replace(ON_CPU, layouts=(layout,)))
    orders = [each.layout.minor_to_major for each in session.final.module.signature.parameters]
    assert orders == [(1, 0), (0, 1)]


def test_a_lowerings_transposed_results_compile_as_jax_compiles_them():
    program = Program(lambda x: (*jnp.linalg.qr(x), jnp.sin(x).T), [array("f32", 16, 8)])
    (dump,) = real_dumps([program])
    text = jax.jit(program.function).lower(*program.args).as_text("hlo")
    session = open_session(found_in(text), ON_CPU)
    assert totals(session).allocated_bytes == dump.memory.allocated
    assert session.final.module.signature == dump.session().final.module.signature
    assert any("row-major" in each for each in session.gaps().caveats)


@pytest.mark.parametrize(
    ("header", "root", "chosen"),
    [
        ("turned", "{0,1}", ()),
        ("jit_f, allow_spmd_sharding_propagation_to_output={true}", "{0,1}", ()),
        ("jit_f, entry_computation_layout={(f32[4,8]{1,0})->f32[8,4]{0,1}}", "{1,0}", ()),
        ("jit_f", "{0,1}", (LayoutChoice(None, (), (0, 1)),)),
    ],
)
def test_a_column_major_result_that_is_meant_is_kept(header, root, chosen):
    text = f"""HloModule {header}
    ENTRY main {{
      x = f32[4,8] parameter(0)
      ROOT t = f32[8,4]{root} transpose(x), dimensions={{1,0}}
    }}"""
    _, job = xla.module_and_job(found_in(text), replace(ON_CPU, layouts=chosen))
    assert [each.layout for each in job.results] == ["{0,1}"]


def test_a_disabled_pass_does_not_run():
    found, every_pass = found_in(example("simplify").text), replace(ON_CPU, all_passes=True)
    plain = open_session(found, every_pass)
    without = open_session(found, replace(every_pass, disabled_passes=("cse",)))
    assert "cse" in {row.name for row in plain.rows() if row.changed}
    assert "cse" not in {row.name for row in without.rows() if row.changed}


def test_a_second_compilation_is_read_from_the_cache(tmp_path):
    first = process.finished(xla.compiled(found_in(ADD), ON_CPU, tmp_path))
    files = {each.name: each.stat().st_ino for each in first.folder.iterdir()}
    second = process.finished(xla.compiled(found_in(ADD), ON_CPU, tmp_path))
    assert {each.name: each.stat().st_ino for each in second.folder.iterdir()} == files
    fast = replace(ON_CPU, xla_flags=("xla_cpu_enable_fast_math=true",))
    assert process.finished(xla.compiled(found_in(ADD), fast, tmp_path)).folder != first.folder


def test_xlas_refusal_is_shown_at_its_line():
    text = ADD.replace("add(x, y)", 'custom-call(x, y), custom_call_target="nowhere"')
    module, job = xla.module_and_job(found_in(text), ON_CPU)
    with pytest.raises(UnsupportedHlo, match="nowhere") as refusal:
        process.finished(compiler.run(module, job, [np.ones((64, 32), np.float32)] * 2))
    assert refusal.value.span.line == 5


def test_a_wrong_shape_is_shown_at_its_line():
    with pytest.raises(MalformedHlo) as refusal:
        open_session(found_in(ADD.replace("sum = f32[64,32]", "sum = f32[64,16]")), ON_CPU)
    assert refusal.value.span.line == 5


def test_a_crash_of_xla_is_an_error_and_the_next_compilation_works():
    with pytest.raises(UnsupportedHlo, match="XLA crashed: Abort"):
        process.finished(process.call("cpu", 1, os.abort))
    assert open_session(found_in(ADD.replace("add(", "subtract(")), ON_CPU).kernels()


def test_a_folder_for_the_dump_is_refused_since_it_would_be_ignored():
    with pytest.raises(InputError, match="compile --dump"):
        open_session(found_in(ADD), replace(ON_CPU, xla_flags=("xla_dump_to=out",)))


def test_a_run_with_xla_keeps_the_donations_of_a_variant_of_ours(monkeypatch):
    ran, run = [], compiler.run
    monkeypatch.setattr(compiler, "run", lambda *given: ran.append(given[0]) or run(*given))
    request = RunRequest(device="cpu", compiler="xla")
    *_, report = run_with_xla(found_in(ADD), Variant(donated=(1,)), request, [], None)
    assert report.check.agrees
    assert donated_arrays(ran[0]) == [(1, ())]


def test_a_misspelt_flag_gets_a_suggestion():
    need_gpu_compiler()
    with pytest.raises(InputError, match="Did you mean xla_cpu_enable_fast_math"):
        open_session(found_in(ADD), replace(ON_CPU, xla_flags=("xla_cpu_enable_fast_mth=true",)))
    assert len(known_flags()) > 100


@pytest.mark.parametrize(
    "flag",
    [
        "xla_dump_to=out",
        "xla_gpu_cuda_data_dir=cuda",
        "xla_gpu_ptx_file=a.ptx",
        "xla_gpu_load_autotune_results_from=results",
        "xla_gpu_dump_autotune_results_to=results",
        "xla_gpu_kernel_cache_file=kernels",
        "xla_gpu_pgle_profile_file_or_directory_path=profile",
        "xla_backend_extra_options=load",
        "xla_gpu_asm_extra_flags=-o",
        "xla_gpu_kernel_cache_file=true",
        "xla_gpu_ptx_compiler_extra_flags=true",
        "xla_not_yet_invented=/etc",
        "xla_not_yet_invented=..",
    ],
)
def test_flags_that_reach_outside_the_compiler_are_told_apart(flag):
    assert not is_confined(*flag.split("="))


def dump_with_options(tmp_path, options):
    (dump,) = real_dumps(CPU_PROGRAMS[:1])
    for name, data in dump.files().items():
        if not name.endswith("debug_options"):
            (tmp_path / name).write_bytes(data)
    (input,) = tmp_path.glob("*.before_optimizations.txt")
    (tmp_path / input.name.replace("before_optimizations.txt", "debug_options")).write_text(options)
    return find_modules_at(tmp_path)[0]


def test_a_dump_cannot_set_flags_that_reach_outside_or_need_a_card(tmp_path):
    options = 'xla_gpu_asm_extra_flags: "-o"\nxla_cpu_enable_fast_math: true\n'
    found = dump_with_options(tmp_path, options + "xla_gpu_autotune_level: 3\n")
    _, job = xla.module_and_job(found, Variant(compiler="xla", target="h100"))
    assert dict(job.flags) == {"xla_cpu_enable_fast_math": "true"}


def test_flags_of_another_version_are_dropped_from_a_dump_but_refused_from_the_user(tmp_path):
    options = "xla_gone: true\nxla_cpu_enable_fast_math: true\nxla_step_marker_location: GONE\n"
    found = dump_with_options(tmp_path, options + 'xla_gpu_asm_extra_flags: "-o"\n')
    for _ in "compiled", "cached":
        session = open_session(found, ON_CPU)
        assert session.flags()["debug_options"]["xla_cpu_enable_fast_math"] == "true"
        lacking, withheld = session.gaps().caveats
        assert lacking.endswith("their values: xla_gone, xla_step_marker_location.")
        assert withheld.endswith("sets them: xla_gpu_asm_extra_flags.")
    with pytest.raises(InputError, match="has no flag xla_gone"):
        open_session(found, replace(ON_CPU, xla_flags=("xla_gone=true",)))


def test_a_dump_of_the_installed_xla_loses_no_flag():
    (dump,) = real_dumps(CPU_PROGRAMS[:1])
    assert open_session(find_modules_at(dump.folder)[0], ON_CPU).gaps().caveats == []


def test_a_flags_file_is_the_users_and_is_not_cached(tmp_path):
    variant = replace(ON_CPU, xla_flags=("xla_gpu_kernel_cache_file=kernels",))
    first, second = (open_session(found_in(ADD), variant, cache=tmp_path) for _ in range(2))
    assert dict(first.job.flags) == {"xla_gpu_kernel_cache_file": os.path.abspath("kernels")}
    assert first.folder != second.folder


def test_a_dump_that_was_just_used_is_not_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_KEPT_DUMPS", 0)
    for name in "recent", "old":
        (tmp_path / name).mkdir()
    os.utime(tmp_path / "old", (0, 0))
    session = open_session(found_in(ADD), ON_CPU, cache=tmp_path)
    assert set(tmp_path.iterdir()) == {session.folder, tmp_path / "recent"}


@pytest.mark.parametrize("program", [CPU_PROGRAMS[0], CPU_PROGRAMS[2]], ids=["plain", "sharded"])
def test_a_run_with_xla_agrees_with_the_reference(program):
    (dump,) = real_dumps([program])
    request = RunRequest("cpu", inputs="model", compiler="xla")
    *_, report = run_with_xla(find_modules_at(dump.folder)[0], Variant(), request, [], None)
    assert report.check.agrees
    assert [each.compiler for each in report.compilers] == ["xla", "hloscope"]
    assert all(each.seconds > 0 for each in report.compilers)


def test_xlas_results_are_saved_and_shown_in_their_own_types(tmp_path):
    text = """ENTRY main {
      i = s32[] constant(16777217)
      z = c64[] constant((1, 2))
      h = bf16[] constant(1)
      ROOT all = (s32[], c64[], bf16[]) tuple(i, z, h)
    }"""
    request, output = RunRequest("cpu", compiler="xla"), tmp_path / "results.npz"
    *_, report = run_with_xla(found_in(text), Variant(), request, [], output)
    with np.load(output) as saved:
        assert [each.item() for each in saved.values()] == [16777217, 1 + 2j, b"\x80\x3f"]
    assert "16777217" in str(report.results[0])


def test_a_run_of_replicas_with_xla_is_checked():
    text = """HloModule swap, replica_count=2
    ENTRY main {
      x = f32[4] parameter(0)
      ROOT y = f32[4] collective-permute(x), source_target_pairs={{0,1},{1,0}}
    }"""
    request = RunRequest("cpu", compiler="xla")
    *_, report = run_with_xla(found_in(text), Variant(), request, [], None)
    assert report.check.agrees
    assert report.results[0].shape == "f32[2,4]"


def test_giving_up_stops_xla():
    pid = process.finished(process.call("cpu", 1, os.getpid))
    work = process.call("cpu", 1, time.sleep, 600)
    next(work)
    work.close()
    assert not psutil.pid_exists(pid)


def test_every_pass_and_the_ptx_are_dumped_for_a_card():
    need_gpu_compiler()
    variant = Variant(compiler="xla", all_passes=True)
    session = open_session(found_in(example("transformer_block").text), variant)
    assert "priority-fusion" in {row.name for row in session.rows()}
    assert any(".entry" in session.code(each.id, "ptx") for each in session.kernels())
