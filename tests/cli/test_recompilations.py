"""Real dumps, in which JAX has compiled one function again for a known cause."""

import json
import re
import subprocess
import sys

import pytest

import hloscope
from hloscope.ingest import find_modules_at
from hloscope.sessions.inventory import inventory
from hloscope.sessions.recompilations import recompilations
from hloscope.xla import targets

PROGRAM = """
import json, jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
x, one = np.ones((4, 8), "f4"), np.float32(1)
mesh = Mesh(np.array(jax.devices()), ("d",))

def shapes(x, lr): return x * lr
for n in 4, 5, 6: jax.jit(shapes)(np.ones((n, 8), "f4"), one)
jax.jit(shapes)(x, 1.0)
def dtypes(params): return params["w"] + params["b"]
for y in x, x.astype("f2"): jax.jit(dtypes)({"w": y, "b": y})
def weak(x, lr): return x * lr
for lr in 1.0, one: jax.jit(weak)(x.astype("f2"), lr)
def sharded(x): return -x
for spec in P("d"), P(None, "d"): jax.jit(sharded)(jax.device_put(x, NamedSharding(mesh, spec)))
def donated(x): return -x
for numbers in (), (0,): jax.jit(donated, donate_argnums=numbers)(x)
def static(x, k): return x * k
for k in 2.0, 3.0: jax.jit(static, static_argnums=1)(x, k)
def branch(x, train): return jax.lax.tanh(-x) if train else -x
for train in False, True: jax.jit(branch, static_argnums=1)(x, train)
def sliced(x, n): return x[:n]
for n in 1, 2: jax.jit(sliced, static_argnums=1)(x, n)
def optional(x, mask): return x if mask is None else x * mask
for mask in None, x: jax.jit(optional)(x, mask)
def flagged(x): return -x
for on in True, False: jax.jit(flagged).lower(x).compile({"xla_cpu_enable_fast_math": on})
def affine(x, a, b): return x * a + b
for a, b in (2.0, 5.0), (3.0, 7.0): jax.jit(affine, static_argnums=(1, 2))(x, a, b)
def cast(lr, dtype): return lr.astype(dtype)
for dtype in "float16", "int32": jax.jit(cast, static_argnums=1)(one, dtype)
def both(x, k): return x * k
for y, k in (x, 2.0), (x, 3.0), (x.astype("f2"), 2.0): jax.jit(both, static_argnums=1)(y, k)
jax.jit(lambda x: -x)(x)
jax.jit(lambda x: x * x)(x)
for n in 2, 3: jax.numpy.ones((n, 64, 64))
def once(x): return jax.lax.tanh(x @ x.T) @ x
stats = jax.jit(once).lower(x).compile().memory_analysis()
print(stats.argument_size_in_bytes + stats.output_size_in_bytes + stats.temp_size_in_bytes)
"""


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """The folder, and what JAX says that `once` allocates."""
    root = tmp_path_factory.mktemp("recompiled")
    (root / "train.py").write_text(PROGRAM)
    environment = dict(targets.environment(2), JAX_PLATFORMS="cpu")
    environment["XLA_FLAGS"] = "--xla_dump_to=dump --xla_force_host_platform_device_count=2"
    done = subprocess.run(
        [sys.executable, "train.py"], cwd=root, env=environment, capture_output=True, check=True
    )
    return root / "dump", int(done.stdout)


@pytest.fixture(scope="module")
def listed(dump):
    return inventory(find_modules_at(dump[0]))


@pytest.mark.parametrize(
    ("name", "causes", "words"),
    [
        (
            "shapes",
            {"shape"},
            r"4 times: x went from \[4,8\] to \[5,8\] to \[6,8\]; modules 0 and \d+ are identical",
        ),
        ("dtypes", {"dtype"}, r"2 times: params\['b'\] and 1 more went from f32 to f16"),
        ("weak", {"weak type"}, "2 times: lr is used as f16, then as f32, .*weak type changed"),
        ("sharded", {"sharding"}, r"2 times: x went from P\('d', None\) .* to P\(None, 'd'\) .*"),
        ("donated", {"donation"}, "2 times: x went from not donated to donated"),
        ("static", {"constant"}, "2 times: a constant at train.py:18 went from 2 to 3"),
        ("branch", {"operations"}, "2 times: the number of tanh .* train.py:20 went from 0 to 1"),
        ("sliced", {"operations"}, r"2 times: the slice at .* from f32\[1,8\] to f32\[2,8\]"),
        ("optional", {"arguments"}, r"2 times: mask went from absent to f32\[4,8\]"),
        ("affine", {"constant"}, r"2 times: \S+ at .* from 2 to 3; \S+ at .* from 5 to 7"),
        ("cast", {"operations"}, r"2 times: the convert at .* from f16\[\] to s32\[\]"),
        ("flagged", {"flag"}, "2 times: xla_cpu_enable_fast_math went from true to its default"),
    ],
)
def test_the_cause_is_named(listed, name, causes, words):
    (found,) = (each for each in listed.recompilations if each.name == f"jit_{name}")
    assert {change.cause for each in found.again for change in each.changes} == causes
    assert re.fullmatch(f"jit_{name}, {words}", found.summary)


def test_of_modules_with_equal_arguments_the_one_with_the_same_constants_is_most_alike(listed):
    (found,) = (each for each in listed.recompilations if each.name == "jit_both")
    second, third = found.again
    assert third.like == second.like != second.module
    assert [each.cause for each in third.changes] == ["dtype"]


def test_two_lambdas_are_no_recompilation(listed):
    assert sum("lambda" in each.name for each in listed.modules) == 2
    assert not [each for each in listed.recompilations if re.search("lambda|once", each.name)]


def test_only_operations_outside_a_jit_are_minor(listed):
    assert [it.name for it in listed.recompilations if it.is_minor] == ["jit_broadcast_in_dim"]


def test_each_module_is_listed_with_the_memory_that_jax_reports(dump, listed):
    (once,) = (each for each in listed.modules if each.name == "jit_once")
    assert once.allocated_bytes == dump[1]
    assert all(each.instructions and each.text_bytes for each in listed.modules)


def test_modules_beyond_the_budget_are_counted_but_get_no_cause(dump):
    found = recompilations(find_modules_at(dump[0]), most_bytes=0)
    assert re.match("jit_shapes, 4 times: the cause is unknown for modules", found[0].summary)


def test_the_commands_and_the_record_say_so(cli, dump, listed):
    summary = listed.recompilations[0].summary
    assert summary in cli("explain", dump[0]).out
    assert summary in cli("modules", dump[0]).out
    record = hloscope.explain(dump[0])
    assert record["recompilations"][0]["summary"] == summary
    assert record == json.loads(cli("explain", dump[0], "--json").out)


def test_each_remedy_is_given_once_with_the_functions_that_it_is_for(cli, dump):
    text = " ".join(cli("modules", dump[0]).out.split())
    (names,) = re.findall(r"((?:jit_\w+, )+jit_\w+): A static argument", text)
    assert text.count("A static argument") == 1
    assert {"jit_static", "jit_branch"} < {*names.split(", ")}
