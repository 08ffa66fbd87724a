import json

import jax
import jax.numpy as jnp
import pytest

from hloscope.gate.bounds import FIELDS, figure, parse_bound
from hloscope.gate.growth import grown_lines


def negate(size, name="m"):
    return (
        f"HloModule {name}\nENTRY main {{\n  x = f32[{size}] parameter(0)\n"
        f"  ROOT y = f32[{size}] negate(x)\n}}\n"
    )


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return save


def record(lines=(), module="m", **totals):
    rows = [{"file": "model.py", "line": n, "kernels": 1, "bytes": size} for n, size in lines]
    return {"module": module, "totals": totals, "lines": rows}


@pytest.mark.parametrize(
    ("size", "bound", "status"),
    [
        (1280, "+0", 0),
        (640, "+0%", 0),  # shrinkage
        (1408, "+10%", 0),  # just at the bound
        (1408, "+9.9%", 1),
        (1408, "10%", 0),
        (1408, "+1KiB", 0),
        (1408, "+1kB", 1),
        (1408, "+1023", 1),
        (1408, "11KiB", 0),
        (1408, "0.01MB", 1),
    ],
)
def test_only_growth_past_the_bound_fails(cli, saved, size, bound, status):
    new, old = saved(negate(size)), saved(negate(1280))
    assert (
        cli("check", new, "--baseline", old, "--max", f"allocated_bytes={bound}").status == status
    )


def test_a_saved_record_stands_for_its_module_in_every_total(cli, saved):
    module = saved(negate(64))
    text = cli("explain", module, "--json").out
    known = [name for name in FIELDS if json.loads(text)["totals"][name] is not None]
    assert {"allocated_bytes", "kernels", "copies", "seconds", "devices"} <= {*known}
    bounds = [f"--max={name}=+0" for name in known]
    assert cli("check", module, "--baseline", saved(text), *bounds).status == 0
    assert cli("check", module, "--baseline", "-", *bounds, stdin=text).status == 0
    grown = cli("check", saved(negate(128)), "--baseline", saved(text), *bounds, "--json")
    outcomes = {each["field"]: each["outcome"] for each in json.loads(grown.out)["totals"]}
    assert (grown.status, outcomes["bytes_moved"], outcomes["kernels"]) == (1, "exceeded", "within")


@pytest.mark.parametrize("unknown", [{"copies": None}, {}, {"copies": 1, "hidden_copies": True}])
@pytest.mark.parametrize("bound", ["+50%", "100"])
def test_a_total_that_is_unknown_on_either_side_is_an_error(cli, saved, unknown, bound):
    known, vague = saved(record(copies=1)), saved(record(**unknown))
    for new, old, words in (vague, known, "unknown."), (known, vague, "unknown in the baseline."):
        done = cli("check", new, "--baseline", old, "--max", f"copies={bound}")
        assert (done.status, f"copies is {words}" in done.out) == (4, True)


@pytest.mark.parametrize("other", [("--compiler", "xla", "--target", "cpu"), ("--target", "a100")])
def test_growth_from_another_compiler_or_target_is_an_error(cli, saved, other):
    module = saved(negate(64))
    arguments = "check", module, "--baseline", saved(cli("explain", module, *other, "--json").out)
    for bound in "+0", "+900%":
        done = cli(*arguments, "--max", f"kernels={bound}")
        assert (done.status, "the same --compiler and --target" in done.out) == (4, True)
    assert [cli(*arguments, "--max", f"kernels={n}").status for n in (0, 1)] == [1, 0]
    assert cli(*arguments, *other, "--max", "kernels=+0").status == 0


def test_a_slight_growth_shows_in_the_figures(cli, saved):
    old, new = (saved(record([(3, n)], bytes_moved=n)) for n in (196_608, 196_612))
    text = cli("check", new, "--baseline", old, "--max", "bytes_moved=+0", "--markdown").out
    assert "| 192 KiB | 192.004 KiB | +4 B (+<0.1%) |" in text
    assert "| `model.py:3` | 192 KiB | 192.004 KiB |" in text


def test_figures_at_a_units_end_have_no_exponent():
    assert [figure("bytes", n) for n in (999, 1_023_700)] == ["999 B", "0.976 MiB"]
    assert [figure("seconds", n) for n in (999.7e-6, 1234)] == ["1 ms", "1230 s"]


def test_a_loop_of_unknown_length_is_no_shrinkage(cli, saved):
    new = saved(record(bytes_moved=8, kernels=2, unknown_trips=True))
    arguments = "check", new, "--baseline", saved(record(bytes_moved=800, kernels=2))
    done = cli(*arguments, "--max", "bytes_moved=+0")
    assert (done.status, "trip count is unknown" in done.out) == (4, True)
    assert cli(*arguments, "--max", "kernels=+0").status == 0


def test_a_dump_of_a_compilation_that_crashed_does_not_pass(cli, tmp_path):
    for stage in "before_optimizations", "0000.simplify.after_algsimp.before_dce":
        (tmp_path / f"module_0000.m.{stage}.txt").write_text(negate(8))
    done = cli("check", tmp_path, "--max", "kernels=100")
    assert (done.status, "ends before XLA's result" in done.out) == (4, True)


def test_another_function_does_not_stand_in_for_the_baseline(cli, saved):
    arguments = saved(negate(8)), "--baseline", saved(negate(64, "a") + negate(64, "b"))
    done = cli("check", *arguments, "--max", "allocated_bytes=+0")
    assert (done.status, "--baseline-module" in done.err) == (2, True)


def test_an_array_without_a_bound_has_no_size_to_check(cli, saved):
    assert cli("check", saved(negate("?")), "--max", "bytes_moved=1GiB").status == 4


def test_any_growth_from_nothing_exceeds_a_share(cli, saved):
    new, old = saved(record(copies=1)), saved(record(copies=0))
    assert cli("check", new, "--baseline", old, "--max", "copies=+500%").status == 1


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("memory=+5%", "choose from devices, allocated_bytes"),
        ("unknown_trips=1", "no total"),
        ("kernels", "kernels=+5%"),
        ("kernels=-1", "kernels=+5%"),
        ("kernels=nan", "kernels=+5%"),
        ("kernels=+1MiB", "no unit of kernels"),
        ("kernels=+1", "needs a --baseline"),
    ],
)
def test_a_bad_bound_is_refused_before_anything_is_read(cli, option, words):
    done = cli("check", "absent.hlo", "--max", option)
    assert (done.status, words in done.err) == (2, True)


def test_times_take_units():
    assert parse_bound("seconds=+2.5ms").limit(1) * 10_000 == 10_025


def test_a_damaged_record_is_bad_input(cli, saved):
    damaged = saved(record(kernels=1) | {"lines": [{"line": "x"}]})
    assert cli("check", damaged, "--max", "kernels=1").status == 2


def test_lines_that_only_moved_have_not_grown():
    old = record([(10, 100), (11, 200), (12, 300), (20, 400)])
    new = record([(10, 100), (11, 50), (14, 200), (15, 900), (23, 400)])
    found = [
        (each.source, each.before, each.after) for each in grown_lines("bytes_moved", old, new)
    ]
    assert found == [("model.py:15", 300, 900), ("model.py:11", 0, 50)]


def test_a_line_that_is_inserted_is_told_from_its_neighbour_by_its_ops():
    def with_ops(lines, *contents):
        kernels = [{"source": f"model.py:{n}", "contents": ops} for n, ops in contents]
        return record(lines) | {"kernels": kernels}

    softmax, cap = "exponential, reduce", "tanh, multiply"
    old = with_ops([(9, 96), (10, 112), (11, 104)], (10, softmax))
    for inserted, other in (10, 11), (11, 10):
        new = with_ops([(9, 96), (10, 64), (11, 64), (12, 104)], (inserted, cap), (other, softmax))
        (grown,) = grown_lines("bytes_moved", old, new)
        assert (grown.source, grown.before) == (f"model.py:{inserted}", 0)


def test_measured_lines_are_compared_for_one_run():
    old, new = record([(1, 8), (2, 8)], measured_runs=1), record([(1, 8), (2, 8)], measured_runs=4)
    for line, seconds in zip([*old["lines"], *new["lines"]], [1, 1, 4, 8], strict=True):
        line["measured_seconds"] = seconds
    (grown,) = grown_lines("measured_seconds", old, new)
    assert (grown.source, grown.after) == ("model.py:2", 2)


def test_in_markdown_names_stay_text(cli, saved):
    new = record([(3, 9)], module="`@all`\n# <b>", bytes_moved=9)
    new["lines"][0]["file"] = "a|[b](c).py"
    arguments = "--baseline", saved(record(bytes_moved=0)), "--max", "bytes_moved=+1"
    lines = cli("check", saved(new), *arguments, "--markdown").out.splitlines()
    assert lines[0] == "### `` `@all` # <b> ``: 1 bound is exceeded"
    assert "| `bytes_moved` | 0 B | 9 B | +9 B | +1 | exceeded |" in lines
    assert lines[-3] == "| `a¦[b](c).py:3` | 0 B | 9 B |"
    assert lines[-2:] == ["", "    The baseline is m, but this one `@all` # <b>."]  # a code block


def test_the_line_of_a_jax_program_that_grew_is_named(cli, saved):
    def lowered(width):
        def f(x):
            wide = jnp.sort(jnp.tile(x, width))
            return -x, wide

        text = jax.jit(f).lower(jnp.ones(64)).as_text("hlo", debug_info=True)
        return saved(text), f"test_check.py:{f.__code__.co_firstlineno + 1}"

    (old, line), (new, _) = lowered(2), lowered(64)
    bounds = "--max", "allocated_bytes=+5%", "--max", "bytes_moved=+5%"
    done = cli("check", new, "--baseline", old, *bounds, "--json")
    for total in json.loads(done.out)["totals"]:
        assert [each["source"] for each in total["lines"]][:1] == [line]
    assert line in cli("check", new, "--baseline", old, *bounds).out
    assert cli("check", old, "--baseline", new, *bounds).status == 0
