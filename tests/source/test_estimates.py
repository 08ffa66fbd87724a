"""How lines are ranked where nothing is measured."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import PartitionSpec as P

from hloscope.cards import CARDS
from hloscope.cli.source import print_lines
from hloscope.views.source.lines import lines
from support.real_dumps import Program, array, real_dumps
from support.training_step import BATCH, HIDDEN, LAYERS, WIDTH, line, step_dump


def factoring(a, x):
    factor = jnp.linalg.cholesky(a)
    return factor, jnp.sin(x)


def stacking(x):
    def body(x, _):
        y = jnp.cumsum(x, 0)
        return jnp.sin(y), (x, y)

    return jax.lax.scan(body, x, length=4)


FACTORING = Program(factoring, [array("f32", 1024, 1024), array("f32", 8)], "h100")
STACKING = Program(stacking, [array("f32", 1024, 1024)], "h100")


def test_a_line_with_a_library_call_has_a_lower_bound(capsys):
    session = real_dumps([FACTORING])[0].session()
    first, _ = lines(session)
    assert first.seconds is None
    assert first.least_seconds >= first.bytes / CARDS["h100"].bandwidth * 0.99
    print_lines(session)
    assert "≥" in capsys.readouterr().out


def test_a_stack_that_another_stream_updates_has_an_estimate():
    dump = real_dumps([STACKING])[0]
    assert "async" in dump.text("gpu_after_optimizations.txt")
    for each in lines(dump.session()):
        assert each.seconds == pytest.approx(each.least_seconds)


def test_a_devices_number_does_not_make_the_time_of_a_line_unknown():
    @jax.shard_map(in_specs=P("data"), out_specs=P("data"))
    def numbered(x):
        return x + jax.lax.axis_index("data")

    program = Program(numbered, [array("f32", 64)], "h100", mesh={"data": 2}, specs=[P("data")])
    (dump,) = real_dumps([program])
    assert "partition-id" in dump.text("gpu_after_optimizations.txt")
    assert dump.session().estimated_seconds()


def test_a_cpus_lines_have_operations(capsys):
    session = step_dump().session()
    down = next(each for each in lines(session) if each.line == line("down"))
    assert down.operations == pytest.approx(3 * 2 * LAYERS * BATCH * HIDDEN * WIDTH, rel=0.05)
    print_lines(session)
    assert f"{down.operations:,}" in capsys.readouterr().out
