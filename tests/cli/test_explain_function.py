import json

import jax
import numpy as np
import pytest

import hloscope
from support.serving import NEGATE

X = np.zeros((64, 32), np.float32)


def gram(x):
    return jax.nn.softmax(x @ x.T) @ x


def test_every_subject_gives_the_record_that_the_command_prints(cli, tmp_path):
    (path := tmp_path / "m.hlo").write_text(NEGATE)
    printed = json.loads(cli("explain", path, "--json").out)
    for subject in (NEGATE, hloscope.parse(NEGATE), path, str(path), tmp_path):
        assert hloscope.explain(subject) == printed


def test_xla_allocates_what_jax_reports():
    compiled = jax.jit(gram).lower(X).compile()
    stats = compiled.memory_analysis()
    allocated = stats.argument_size_in_bytes + stats.output_size_in_bytes + stats.temp_size_in_bytes
    record = hloscope.explain(gram, X, xla=True)
    assert (record["compiler"], record["totals"]["allocated_bytes"]) == ("xla", allocated)
    known = getattr(stats, "serialized_buffer_assignment_proto", None)
    assert hloscope.explain(compiled)["totals"]["allocated_bytes"] == (allocated if known else None)
    assert hloscope.explain(gram, X, target="b200")["hardware"] == "NVIDIA B200"


def test_bad_choices_are_named():
    with pytest.raises(hloscope.InputError, match="no module 'other'"):
        hloscope.explain(NEGATE, module="other")
    with pytest.raises(hloscope.InputError, match="needs xla=True"):
        hloscope.explain(NEGATE, xla_flags=["a=1"])
    with pytest.raises(TypeError, match="a function"):
        hloscope.explain(3)


def test_the_commands_say_that_a_loop_of_unknown_length_is_counted_once(cli, tmp_path):
    def repeated(x, times):
        return jax.lax.fori_loop(0, times, lambda _, x: jax.lax.sin(x), x)

    (path := tmp_path / "m.hlo").write_text(jax.jit(repeated).lower(X, 5).as_text("hlo"))
    (other := tmp_path / "other.hlo").write_text(NEGATE)
    assert "is counted once" in cli("explain", path).out
    assert "Left: A loop whose trip count is unknown" in cli("compare", path, other).out
    assert "counted once" not in cli("explain", other).out
