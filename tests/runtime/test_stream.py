"""Runs that never end, and processes that are interrupted, fork or exit while they go on."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import hloscope
from support.devices import DEVICES

LOOP = """
    more {{ s = (s64[], f32[8]) parameter(0)
        i = s64[] get-tuple-element(s), index=0
        ROOT p = pred[] compare(i, s64[] constant({limit})), direction=NE }}
    turn {{ s = (s64[], f32[8]) parameter(0)
        i = s64[] get-tuple-element(s), index=0
        x = f32[8] get-tuple-element(s), index=1
        r = f32[8] reverse(x), dimensions={{0}}
        ROOT t = (s64[], f32[8]) tuple(s64[] add(i, s64[] constant(1)), r) }}
    ENTRY main {{ x = f32[8] parameter(0)
        t = (s64[], f32[8]) tuple(s64[] constant(0), x)
        ROOT w = (s64[], f32[8]) while(t), condition=more, body=turn }}
"""
X = np.arange(8, dtype=np.float32)
ENDLESS, VERY_LONG = -1, 10**15


def loop(limit, device):
    return hloscope.compile(hloscope.parse(LOOP.format(limit=limit)), device)


def ctrl_c_soon():
    main = threading.main_thread().ident
    threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()


@pytest.mark.parametrize("limit", [ENDLESS, VERY_LONG])
@pytest.mark.parametrize("device", DEVICES)
def test_ctrl_c_stops_a_run_and_those_behind_it_and_frees_the_device(device, limit):
    long, short = loop(limit, device), loop(1001, device)
    short.run([X])
    inputs = long.to_device([X])
    long.launch(inputs).release()
    behind = short.launch(inputs)
    ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        behind.wait()
    with pytest.raises(hloscope.DeviceError, match="interrupted"):
        behind.to_host()
    trips, result = short.launch(inputs).to_host()
    assert (trips, result.tolist()) == (1001, X[::-1].tolist())


def test_launch_returns_while_another_thread_waits_for_the_device():
    executable, gate = loop(3, "cpu"), threading.Event()
    inputs = executable.to_device([X])
    executable.launch(inputs).wait()
    executable.device.stream.submit(gate.wait)
    waiting = threading.Thread(target=inputs.to_host)
    waiting.start()
    waiting.join(0.05)
    result = executable.launch(inputs)
    gate.set()
    assert result.to_host()[0] == 3


def test_a_queued_run_outlives_its_executable_and_inputs():
    text = "ROOT y = f32[8] add(f32[8] parameter(0), f32[8] constant({1,2,3,4,5,6,7,8}))"
    executable = hloscope.compile(hloscope.parse(f"ENTRY main {{ {text} }}"), "cpu")
    inputs, gate, device = executable.to_device([X]), threading.Event(), executable.device
    executable.launch(inputs).wait()
    device.stream.submit(gate.wait)
    result = executable.launch(inputs)
    del executable, inputs
    threading.Timer(0.05, gate.set).start()
    loop(3, "cpu").run([X * 0])  # takes over their memory
    np.testing.assert_array_equal(result.to_host()[0], 2 * X + 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_run():
    executable = loop(1001, "cpu")
    executable.run([X])
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(0 if executable.run([X])[0] == 1001 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_process_exits_while_a_run_goes_on():
    script = f"""if True:
        import hloscope, numpy
        executable = hloscope.compile(hloscope.parse({LOOP.format(limit=ENDLESS)!r}), "cpu")
        result = executable.launch(executable.to_device([numpy.zeros(8, "float32")]))
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")
