"""Every memory figure of a dump, against XLA's own reports on generated programs."""

import json
import math
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import pytest
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import PartitionSpec as P

from hloscope.ingest import find_modules
from hloscope.sessions.compiler.opening import compiling
from hloscope.sessions.opening import open_session
from hloscope.sessions.variants import Variant
from hloscope.views.copies import copies
from hloscope.views.memory import live_at, memory
from hloscope.views.summary import summary, totals
from support.dumps import dump_session, without
from support.jax_programs import generated_program
from support.real_dumps import Program, array, real_dumps

WITH_PROTOS = {"xla_dump_hlo_as_proto": True, "xla_dump_hlo_as_text": True}
X, W = array("f32", 64, 128), array("f32", 128, 128)


def offloading(x, w):
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["y"],
        offload_src="device",
        offload_dst="pinned_host",
    )

    def loss(w):
        def layer(h, _):
            return jnp.sin(checkpoint_name(h * w[0], "y")), None

        return jax.lax.scan(jax.checkpoint(layer, policy=policy), x, length=4)[0].sum()

    return jax.grad(loss)(w)


def result_on_host(x, w):
    return jax.device_put(x + w[0], jax.memory.Space.Host), jnp.sin(x)


def step(x, w):
    return w - jax.grad(lambda w: jnp.tanh(jnp.tanh(x @ w) @ w).sum())(w)


def write_row(cache, row):
    return cache.at[3].set(row)


STEP = Program(step, [X, W], flags=WITH_PROTOS)
DONATING_STEP = replace(STEP, donate=[1])
SHARDED_WRITE = Program(
    write_row, [X, array("f32", 128)], donate=[0], mesh={"x": 4}, specs=[P(None, "x"), P("x")]
)
ON_CPU = [
    *(generated_program(seed, flags=WITH_PROTOS) for seed in range(13, 23)),
    *(STEP, DONATING_STEP, SHARDED_WRITE),
]
ON_GPU = [
    *(
        generated_program(seed, card, flags=WITH_PROTOS)
        for card, seeds in {"a100": (1, 2), "h100": (3, 14, 24), "b200": (25,)}.items()
        for seed in seeds
    ),
    *(Program(function, [X, W], "h100") for function in (offloading, result_on_host)),
]
every_program = pytest.mark.parametrize("program", ON_CPU + ON_GPU, ids=repr)


def dump_of(program):
    return real_dumps([program])[0]


@cache
def session_of(program):
    return dump_of(program).session()


def session_without(program, pattern):
    return dump_session(without(dump_of(program).files(), pattern))


def bytes_in_use(dump, moments):
    """For each moment, how many bytes hold a live array, straight from XLA's two reports."""
    spans = re.findall(r"^ +(\S+?)\{(.*)\}:(\d+)-(\d+)$", dump.text("live-range.txt"), re.M)
    spans = {(name, index): range(int(a), int(b) + 1) for name, index, a, b in spans}
    used = [0] * moments
    for allocation in dump.text("buffer-assignment.txt").split("\nallocation ")[1:]:
        traits = allocation.partition("\n")[0]
        if "thread-local" in traits:
            continue
        is_fixed = re.search("constant|parameter", traits) and "maybe-live-out" not in traits
        value = r"<\d+ ([\w.-]+)(?:\{(.*?)\})?.*?> \(size=(\d+),offset=(\d+)\): \w(?!.*S\(5\))"
        values = sorted(re.findall(value, allocation), key=lambda each: int(each[3]))
        for moment in range(moments):
            top = 0
            for name, index, size, offset in values:
                if is_fixed or moment in spans[name, index]:
                    start, top = max(top, int(offset)), max(top, int(offset) + int(size))
                    used[moment] += max(top - start, 0)
    return used


@every_program
def test_the_allocation_is_that_of_memory_analysis(program):
    xla, session = dump_of(program).memory, session_of(program)
    whole, used = totals(session), memory(session)
    assert whole.allocated_bytes == used.allocated_bytes == xla.allocated
    assert whole.devices == math.prod(program.mesh.values())
    assert (used.allocated["parameter"], used.donated_bytes) == (xla.argument, xla.alias)
    assert used.allocated.get("result", 0) == xla.output - xla.alias
    assert used.allocated.get("temp", 0) == xla.temp
    assert used.host_bytes == xla.host_argument + xla.host_output - xla.host_alias + xla.host_temp
    assert (used.host_bytes > 0) == (program.function in (offloading, result_on_host))
    assert not [each for each in whole.caveats if "XLA's" in each]


@every_program
def test_live_bytes_are_those_of_xlas_reports_at_every_moment(program):
    dump, session = dump_of(program), session_of(program)
    used = memory(session)
    live = [each.given + each.results + each.temporaries for each in used.samples]
    assert used.provenance == "recorded by XLA"
    assert live == bytes_in_use(dump, used.moments)
    assert used.peak_bytes == max(live) <= dump.memory.allocated + used.allocated.get("constant", 0)
    # XLA's own peak counts twice what shares a place, so it names the arrays but not their sum.
    moment, listed = re.search(
        r"Live ranges at (\d+) \(peak\):((?:\n    .*)*)", dump.text("live-range.txt")
    ).groups()
    assert live[min(int(moment), used.moments - 1)] <= used.allocated.get("constant", 0) + sum(
        [*map(int, re.findall(r": (\d+) bytes \(", listed)), dump.memory.argument]
    )


@every_program
def test_only_arguments_are_listed_as_parameters_and_all_are_there_at_first(program):
    session = session_of(program)
    arguments = {each.name for each in session.final.module.entry.parameters}

    def listed(moment):
        return {each.name for each in live_at(session, moment).largest if each.kind == "parameter"}

    assert listed(0) == arguments
    assert all(listed(moment) <= arguments for moment in range(memory(session).moments))


@every_program
def test_without_live_ranges_the_allocation_stands_and_the_peak_is_close(program):
    session, recorded = session_without(program, "live-range"), totals(session_of(program))
    assert totals(session).allocated_bytes == recorded.allocated_bytes
    assert totals(session).peak_bytes == pytest.approx(recorded.peak_bytes, rel=0.1)
    assert memory(session).provenance == "inferred from XLA's dump"
    assert any("Without XLA's live ranges" in each for each in summary(session).gaps)


@pytest.mark.parametrize("program", [ON_CPU[1], ON_CPU[6], DONATING_STEP, ON_GPU[3]], ids=repr)
def test_protos_give_what_the_text_gives(program):
    session = session_without(program, r"(?<!optimizations\.hlo\.pb)$")
    whole, recorded = totals(session), totals(session_of(program))
    assert (whole.allocated_bytes, whole.devices) == (recorded.allocated_bytes, recorded.devices)
    assert whole.peak_bytes == totals(session_without(program, "live-range")).peak_bytes
    assert not [each for each in whole.caveats if "XLA's" in each or "peak" in each]


def test_a_proto_stands_in_for_the_report_and_opens_alone_under_any_name():
    dump = dump_of(DONATING_STEP)
    assert memory(session_without(DONATING_STEP, "-buffer")) == memory(session_of(DONATING_STEP))
    (proto,) = dump.folder.glob("*after_optimizations.hlo.pb")
    alone = open_session(find_modules(proto.read_bytes(), "step.pb")[0], Variant())
    assert totals(alone).allocated_bytes == dump.memory.allocated


@pytest.mark.parametrize("missing", [r"-buffer|\.pb", r"-buffer|-live|\.pb"])
def test_without_the_assignment_the_allocation_is_unknown(missing):
    session = session_without(STEP, missing)
    assert totals(session).allocated_bytes is None
    assert "temp" not in memory(session).allocated
    assert memory(session).provenance == "inferred from XLA's dump"
    assert any("what XLA allocates is unknown" in each for each in summary(session).gaps)


def test_reports_about_a_result_that_is_missing_are_not_used():
    files = without(dump_of(STEP).files(), r"after_optimizations\.|\.pb")
    name = next(name for name in files if name.endswith("before_optimizations.txt"))
    files[name.replace("before_optimizations", "0000.all.after_dce.before_cse")] = files[name]
    assert totals(dump_session(files)).allocated_bytes is None


def damaged(report):
    """Cut off after each line and inside one, with a line gone, and in an unknown format."""
    lines = report.splitlines(keepends=True)
    yield from (b"".join(lines[:count]) for count in range(len(lines)))
    yield report[: report.rindex(b"size ") + 6] if b"size " in report else report[:-5]
    yield b"".join(lines[:3] + lines[5:])
    yield report.replace(b": size ", b": bytes ").replace(b"}:", b"} from ")


@pytest.mark.parametrize("others", [r"\.pb", r"\.pb|-values|usage-report"])
def test_a_damaged_assignment_gives_unknown_and_a_note(others):
    files = without(dump_of(DONATING_STEP).files(), rf"{others}|\.(o|ll)$")
    name = next(name for name in files if name.endswith("buffer-assignment.txt"))
    for report in damaged(files[name]):
        whole = totals(dump_session({**files, name: report}))
        assert whole.allocated_bytes is None, report
        assert "buffer assignment is not used, since it" in whole.caveats[0]


def test_damaged_live_ranges_are_not_used():
    files = without(dump_of(DONATING_STEP).files(), r"\.(pb|o|ll)$")
    name = next(name for name in files if name.endswith("live-range.txt"))
    inferred = totals(session_without(DONATING_STEP, "live-range"))
    for report in damaged(files[name].partition(b"  Live ranges at")[0]):
        whole = totals(dump_session({**files, name: report}))
        assert replace(whole, caveats=[], notes=[]) == inferred, report
        assert "live ranges is not used" in whole.caveats[0]


def test_explain_and_compare_lead_with_the_allocation():
    def hloscope(*arguments):
        command = [sys.executable, "-m", "hloscope", *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout

    plain, donating = dump_of(STEP), dump_of(DONATING_STEP)
    told = json.loads(hloscope("explain", plain.folder, "--json"))["totals"]
    assert (told["allocated_bytes"], told["devices"]) == (plain.memory.allocated, 1)
    sharded = hloscope("explain", dump_of(SHARDED_WRITE).folder)
    assert re.search(r"on each of 4 devices: [\d.]+ KiB allocated", sharded)
    change = (donating.memory.allocated - plain.memory.allocated) >> 10
    row = rf"allocated .* {change:+} KiB *\n *kernels" if change else r"allocated .*\n *kernels"
    assert re.search(row, hloscope("compare", plain.folder, donating.folder))


def test_our_compiler_uses_a_buffer_donor_as_xla_does():
    theirs = session_of(SHARDED_WRITE)
    ours = compiling(theirs)
    assert "buffer_donor" in ours.module.attrs
    aliases = [each.final.module.attrs["input_output_alias"] for each in (ours, theirs)]
    assert aliases[0] == aliases[1]
    assert not copies(ours)
    whole = totals(ours)
    assert (whole.devices, whole.allocated_bytes) == (
        1,
        4 * dump_of(SHARDED_WRITE).memory.allocated,
    )
    assert "does not partition" in whole.caveats[0]


@every_program
def test_what_costs_most_is_ranked_by_one_measure(program):
    session = session_of(program)
    rows = session.kernels()
    links = {each.kernel: each.seconds for each in session.collectives()}
    # Nothing tells how long a copy to the host takes.
    is_timed = program.target != "cpu" and program.function not in (offloading, result_on_host)
    costs = [
        links.get(row.id, row.seconds) * row.counted_calls if is_timed else row.moved
        for row in rows
    ]
    measure = "estimated time" if is_timed else "bytes moved"
    details = [each.detail for each in summary(session).findings]
    shares = [int(re.match(rf"(\d+)% of the {measure}", each)[1]) for each in details]
    assert shares == sorted(shares, reverse=True)
    assert shares[0] >= 100 * max(costs) // sum(costs)


@pytest.mark.parametrize("header", ["", ", is_scheduled=true"], ids=["hloscope", "xla"])
def test_a_donor_that_fits_no_result_is_not_told_to_be_donated(header):
    text = f"""HloModule m, buffer_donor={{ (0, {{}}) }}{header}
    ENTRY main {{
      x = f32[64] parameter(0)
      i = s32[] parameter(1)
      patch = f32[2] parameter(2)
      own = f32[64] copy(x)
      y = f32[64] dynamic-update-slice({"own" if header else "x"}, patch, i)
      ROOT z = f32[128] custom-call(y), custom_call_target="doubled"
    }}"""
    (copy,) = copies(open_session(find_modules(text.encode())[0], Variant()))
    assert "is donated" in copy.why + copy.remedy
    assert "donate_argnums" not in copy.remedy


def test_memory_is_unknown_where_an_element_is_taken_from_an_array():
    text = b"""HloModule m, is_scheduled=true
        ENTRY main {
          p = f32[8] parameter(0)
          ROOT r = f32[8] get-tuple-element(p), index=0
        }"""
    session = open_session(find_modules(text, "m.hlo")[0], Variant())
    assert summary(session).totals.peak_bytes is None
