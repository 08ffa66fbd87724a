import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hloscope
from hloscope import hardware
from hloscope.runtime.devices import open_device
from support.devices import DEVICES, module_of

STEP = """
    x = f32[40,30]{0,1} parameter(0)
    n = s32[] parameter(1)
    sums = f32[30] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add_f32
    total = f32[] reduce(sums, f32[] constant(-inf)), dimensions={0}, to_apply=max_f32
    totals = f32[40,30] broadcast(total), dimensions={}
    y = f32[40,30]{0,1} add(x, totals)
    ROOT next = (f32[40,30]{0,1}, s32[]) tuple(y, s32[] add(n, s32[] constant(1)))
"""
X = np.arange(1200, dtype=np.float32).reshape(40, 30) % 7


def step(x):
    return x + x.sum(0).max()


@pytest.fixture(params=DEVICES)
def executable(request):
    return hloscope.compile(module_of(STEP), request.param)


def live_bytes(executable):
    gc.collect()
    return executable.device.allocator.live_bytes


def test_results_feed_the_next_run_and_inputs_stay_usable(executable):
    start = executable.to_device([X, np.int32(0)])
    once = executable.launch(start)
    twice = executable.launch(once[0], once[1])
    np.testing.assert_array_equal(twice.to_host()[0], step(step(X)))
    assert twice.to_host()[1] == 2
    np.testing.assert_array_equal(once.to_host()[0], step(X))
    np.testing.assert_array_equal(start.to_host()[0], X)


def test_a_replayed_run_sees_new_inputs(executable):
    for scale in range(6):
        np.testing.assert_array_equal(executable.run([X * scale, np.int32(0)])[0], step(X * scale))


def test_runs_from_several_threads_do_not_mix(executable):
    results = {}

    def work(scale):
        results[scale] = [executable.run([X * scale, np.int32(0)])[0] for _ in range(20)]

    threads = [threading.Thread(target=work, args=(scale,)) for scale in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for scale in range(4):
        np.testing.assert_array_equal(results[scale], [step(X * scale)] * 20)


def test_threads_that_start_together_load_a_program_once(monkeypatch):
    """A second upload of its constants would free the first under a run."""
    executable = hloscope.compile(module_of(STEP), "cpu")
    load, loads, together = executable.device.load, [], threading.Barrier(4)
    monkeypatch.setattr(executable.device, "load", lambda works: loads.append(1) or load(works))
    inputs = executable.to_device([X, np.int32(0)])
    assert executable._program  # all threads share it

    def work(_):
        together.wait()
        return executable.launch(inputs).to_host()[0]

    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(work, range(4))), [step(X)] * 4)
    assert len(loads) == 1


def test_a_thousand_runs_with_failures_among_them_leave_no_memory(executable):
    def fail_at_the_last_kernel(run, kernel, launch):
        if kernel is executable.kernels[-1]:
            raise hloscope.DeviceError("broken")
        launch()

    before = live_bytes(executable)
    for number in range(1000):
        if number % 10 == 3:
            with pytest.raises(hloscope.DeviceError, match="broken"):
                executable.observe([X, np.int32(0)], fail_at_the_last_kernel)
        elif number % 10 == 7:
            with pytest.raises(hloscope.InputError):
                executable.run([X[1:], np.int32(0)])
        else:
            executable.run([X, np.int32(0)])
        assert executable.device.allocator.live_bytes == before


def test_only_the_results_outlive_a_launch(executable):
    inputs = executable.to_device([X, np.int32(0)])
    before = live_bytes(executable)
    result = executable.launch(inputs)
    assert live_bytes(executable) - before == 4864 + 256
    del result
    assert live_bytes(executable) == before


def test_launch_returns_while_the_stream_is_busy(executable):
    inputs, gate = executable.to_device([X, np.int32(0)]), threading.Event()
    executable.launch(inputs).wait()
    executable.device.stream.submit(gate.wait)
    result = executable.launch(inputs)
    assert not result.ready.done()
    gate.set()
    np.testing.assert_array_equal(result.to_host()[0], step(X))


def test_wrong_buffers_are_refused_with_the_cause(executable):
    inputs = executable.to_device([X, np.int32(0)])
    with pytest.raises(hloscope.InputError, match=r"input 0 is s32\[\], but the module takes f32"):
        executable.launch(inputs[1], inputs[0])
    with pytest.raises(hloscope.InputError, match="takes 2 arrays, but 1"):
        executable.launch(inputs[0])
    with pytest.raises(hloscope.InputError, match="buffers from to_device"):
        executable.launch([X, np.int32(0)])
    inputs.release()
    with pytest.raises(hloscope.InputError, match="released"):
        executable.launch(inputs)


def test_each_kernel_is_profiled(executable):
    results, times = executable.profile([X, np.int32(0)])
    np.testing.assert_array_equal(results[0], step(X))
    assert [each.name for each in times] == [each.instruction.name for each in executable.kernels]
    assert all(each.calls == 1 and each.seconds > 0 for each in times)


@pytest.mark.parametrize("device", DEVICES)
def test_a_module_too_large_for_the_device_is_refused_before_allocating(device):
    module = module_of("ROOT y = f32[1048576,1048576] broadcast(f32[] parameter(0)), dimensions={}")
    with pytest.raises(
        hloscope.DeviceError, match=r"out of device memory: 4,398,046,511,1\d\d more"
    ):
        hloscope.compile(module, device).run([np.float32(1)])


def test_a_launch_that_runs_out_of_memory_halfway_keeps_none(executable, monkeypatch):
    inputs, allocator = executable.to_device([X, np.int32(0)]), executable.device.allocator
    executable.launch(inputs).wait()
    before = live_bytes(executable)
    allocator.trim()
    monkeypatch.setattr(allocator, "capacity", before + 4864)
    with pytest.raises(hloscope.DeviceError, match="out of device memory") as failure:
        executable.launch(inputs)
    assert failure.traceback
    assert allocator.live_bytes == before


def test_the_host_needs_room_for_the_copy_of_a_result(monkeypatch):
    executable = hloscope.compile(module_of("ROOT y = s32[65536] iota(), iota_dimension=0"), "cpu")
    monkeypatch.setattr(executable.device.allocator, "capacity", live_bytes(executable) + 400_000)
    result = executable.launch()
    with pytest.raises(hloscope.DeviceError, match="262,144 more bytes"):
        result.to_host()


def test_a_container_limits_the_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "_CONTAINER_LIMIT", limit := tmp_path / "memory.max")
    physical = hardware.memory_bytes()
    for text, expected in ("max\n", physical), ("1048576\n", 1 << 20):
        limit.write_text(text)
        assert hardware.memory_bytes() == expected


@pytest.mark.parametrize("device", DEVICES)
def test_a_donated_input_is_left_as_it_was(device):
    executable = hloscope.compile(
        hloscope.parse("""HloModule m, input_output_alias={ {}: (0, {}, must-alias) }
            ENTRY main { x = f32[40,30] parameter(0)\n ROOT y = f32[40,30] negate(x) }"""),
        device,
    )
    inputs = executable.to_device([X])
    np.testing.assert_array_equal(executable.launch(inputs).to_host()[0], -X)
    np.testing.assert_array_equal(inputs.to_host()[0], X)


@pytest.mark.parametrize("device", DEVICES)
def test_packed_and_tiled_types_are_plain_on_the_device(device):
    module = module_of(
        "x = s4[3,5]{0,1:T(8,128)E(4)} parameter(0)\nROOT y = s4[3,5]{1,0:E(4)} negate(x)"
    )
    executable = hloscope.compile(module, device)
    x = (np.arange(15).reshape(3, 5) - 7).astype(module.signature.result.dtype.numpy)
    result = executable.launch(executable.to_device([x]))
    assert (str(result.host_shape), str(result.device_shape)) == (
        "s4[3,5]{1,0:E(4)}",
        "s4[3,5]{1,0}",
    )
    np.testing.assert_array_equal(result.to_host()[0], -x)


def test_trimming_frees_the_pool():
    allocator = open_device("cpu").allocator
    allocator.allocate(1 << 20).release()
    assert allocator.pooled_bytes >= 1 << 20
    allocator.trim()
    assert allocator.pooled_bytes == 0


def test_compiling_leaves_the_module_as_it_was():
    module = module_of(STEP)
    before = str(module)
    hloscope.compile(module, "cpu")
    assert str(module) == before
