"""What jax.profiler really records, alone and beside a dump."""

import shutil

import pytest

from hloscope.errors import UnsupportedHlo
from hloscope.ingest import find_modules_at
from hloscope.ingest.choosing import matching
from support.profiles import DEVICES, RUNS, TRIPS, measured, recording, session_of

pytestmark = pytest.mark.filterwarnings("ignore:builtin type event_stats")


@pytest.fixture(scope="module")
def alone():
    return session_of(recording().profile, "jit_step")


def beside_the_dump(folder, file):
    shutil.copytree(recording().dump, folder, dirs_exist_ok=True)
    shutil.copy(file, folder)
    return session_of(folder)


def test_each_kernel_has_the_time_of_its_events_and_a_loop_has_none(alone):
    seconds = recording().seconds_by_jax()
    enclosing = {each.name for each in alone.final.order if each.opcode in ("while", "conditional")}
    assert len(enclosing & seconds.keys()) >= 2
    expected = {name: time for name, time in seconds.items() if name not in enclosing}
    assert measured(alone) == pytest.approx(expected)
    pending = sum(row.pending_seconds or 0 for row in alone.kernels())
    assert alone.measurement().seconds == pytest.approx(sum(expected.values()) + pending)


def test_a_dump_has_the_same_kernels_without_its_profile(tmp_path):
    timed = beside_the_dump(tmp_path, recording().file("*.xplane.pb")).kernels()
    untimed = session_of(recording().dump).kernels()
    assert any(row.emitter == "call" and row.measured_seconds for row in timed)
    assert [(row.name, row.moved) for row in untimed] == [(row.name, row.moved) for row in timed]


def test_runs_and_calls_are_counted_over_all_devices(alone):
    assert (alone.measurement().devices, alone.measurement().runs) == (DEVICES, RUNS * DEVICES)
    ran = [row for row in alone.kernels() if row.measured_seconds]
    assert {row.calls for row in ran} >= {1, TRIPS}
    assert all(row.measured_calls == row.calls * RUNS * DEVICES for row in ran)


def test_a_convolution_has_the_time_of_its_work_on_the_thread_pool():
    row = max(session_of(recording().convolution).kernels(), key=lambda row: row.operations or 0)
    assert "convolution" in row.contents
    assert row.operations / row.elapsed_seconds < 3e12  # beyond any CPU, but not its event alone


def test_a_zipped_folder_lists_its_modules_by_name_and_program_id(tmp_path):
    found = find_modules_at(shutil.make_archive(tmp_path / "profile", "zip", recording().profile))
    (step,) = matching(found, "jit_step")
    assert matching(found, str(step.program.id)) == [step]
    assert {each.name for each in found[:2]} == {"jit_step", "jit_sin"}


@pytest.mark.parametrize("pattern", ["*.xplane.pb", "*.trace.json.gz", "perfetto_trace.json.gz"])
def test_a_profile_joins_the_dump_beside_it(alone, tmp_path, pattern):
    joined = beside_the_dump(tmp_path, recording().file(pattern))
    assert joined.has_input
    assert measured(joined) == pytest.approx(measured(alone))


def test_a_profile_of_other_shapes_gives_no_times_but_the_reason(tmp_path):
    joined = beside_the_dump(tmp_path, *recording().wider.rglob("*.xplane.pb"))
    assert joined.measurement() is None
    (caveat,) = joined.gaps().caveats
    assert "another compilation of jit_step" in caveat
    assert "f32[1024,64]{1,0} parameter, not f32[64,64]{1,0}" in caveat


def test_a_json_trace_alone_asks_for_its_modules():
    with pytest.raises(UnsupportedHlo, match=r"the times of jit_s.* but no modules"):
        find_modules_at(recording().file("*.trace.json.gz"))
