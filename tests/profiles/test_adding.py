"""Times that come later: a profile over HTTP or on the command line, a run, and `profile=True`."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

import hloscope
from hloscope.errors import InputError
from hloscope.examples import example
from hloscope.server.serving import packed
from support.profiles import DEVICES, RUNS, recording
from support.serving import client_of, serving


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def client(home):
    with serving(home) as server, client_of(server) as client:
        yield client


def upload(client, data):
    return f"/api/modules/{client.post('/api/modules', content=data).json()['id']}"


def test_only_a_profile_of_the_module_is_kept_and_it_outlives_the_server(client, home):
    module = upload(client, packed(recording().dump)[1])
    assert client.get(f"{module}/summary").json()["totals"]["measured_seconds"] is None
    for data, reason in [
        (packed(recording().wider)[1], "another compilation of jit_step"),
        (recording().file("*.xplane.pb").read_bytes()[:-99], "truncated or damaged"),
        (b"HloModule m", "is not a profile"),
    ]:
        refusal = client.post(f"{module}/profiles", content=data)
        assert (refusal.is_client_error, reason in refusal.json()["message"]) == (True, True)
    assert not [*home.rglob("profiles/*")]

    added = client.post(f"{module}/profiles", content=packed(recording().profile)[1]).json()
    assert added["runs"] == RUNS * DEVICES
    totals = client.get(f"{module}/summary").json()["totals"]
    assert totals["measured_seconds"] == pytest.approx(added["seconds"] / added["runs"])
    assert len(client.get(f"{module}/activity").json()["devices"]) == DEVICES
    with serving(home) as server, client_of(server) as later:
        assert later.get(f"{module}/measurement").json() == added


def test_a_runs_times_go_to_the_compilation_that_ran(client):
    module = upload(client, example("softmax").text)
    report = client.post(f"{module}/runs", json={"device": "cpu", "check": False}).json()
    variant = client.post(f"{module}/variants", json={"target": "cpu"}).json()["id"]
    kernels = client.get(f"/api/modules/{variant}/kernels").json()
    times = {each["name"]: each["seconds"] for each in report["times"]}
    assert {row["name"]: row["measured_seconds"] for row in kernels} == times
    assert client.get(f"{module}/measurement").json() is None  # planned for an H100
    refusal = client.post(f"{module}/profiles", content=packed(recording().profile)[1])
    assert "these are hloscope's" in refusal.json()["message"]


def test_explain_takes_a_profile():
    command = [sys.executable, "-m", "hloscope", "explain", recording().dump, "--profile"]
    done = subprocess.run([*command, recording().profile], capture_output=True, text=True)
    assert f"over {RUNS} runs on {DEVICES} devices" in done.stdout


def test_compiling_in_order_to_record_is_no_recompilation():
    step, x = jax.jit(lambda x: jnp.cos(x) * 7), jnp.ones((3, 5))
    step(x)
    for _ in range(3):
        assert hloscope.explain(step, x, profile=True)["recompilations"] == []


def test_recording_spares_donated_arguments_and_takes_static_ones():
    step = jax.jit(lambda x, n: jnp.sin(x) * n, donate_argnums=0, static_argnums=1)
    x = jnp.ones((64, 64))
    record = hloscope.explain(step, x, 3, profile=True)
    assert [row["measured_calls"] for row in record["kernels"]] == [5]
    assert not x.is_deleted()
    with pytest.raises(InputError, match="target"):
        hloscope.explore(step, x, 3, profile=True, target="h100")


def test_recording_spares_a_ref_and_waits_for_what_is_written_to_it():
    def update(weights, x):
        weights[...] += x @ x

    weights = jax.new_ref(jnp.zeros((256, 256)))
    record = hloscope.explain(update, weights, jnp.ones((256, 256)), profile=True)
    assert record["totals"]["measured_runs"] == 5
    assert not weights[...].any()


def test_a_librarys_wrapper_around_jaxs_lowering_is_opened():
    lowered = jax.jit(jnp.sin).lower(jnp.ones(8))
    wrapper = SimpleNamespace(lowered=lowered, as_text=lowered.as_text, compile=lowered.compile)
    assert hloscope.explain(wrapper) == hloscope.explain(lowered)
