"""Work that hangs or dies never takes the server with it."""

import asyncio
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hloscope.server.workers import Worker
from hloscope.server.workspace import Workspace
from hloscope.views.problems import Refusal
from hloscope.views.variants import Variant
from support.serving import ENDLESS, NEGATE


def run_until_it_loops(client, module):
    stream = client.stream("POST", f"{module}/runs/stream", json={"device": "cpu"})
    lines = map(json.loads, stream.__enter__().iter_lines())
    assert any("running on" in line["phase"] for line in lines)
    return stream, lines


def test_an_endless_loop_is_cancelled_by_hanging_up(client, upload):
    stream, _ = run_until_it_loops(client, upload(ENDLESS))
    assert client.get(f"{upload(NEGATE)}/steps").status_code == 200
    stream.__exit__(None, None, None)
    assert client.post(f"{upload(NEGATE)}/runs", json={}).json()["check"]["agrees"]


def test_a_worker_that_dies_is_reported(client, upload, server):
    stream, lines = run_until_it_loops(client, upload(ENDLESS))
    os.kill(server.app.state.service.workers.runner.pid, signal.SIGTERM)
    assert "worker process stopped" in next(lines)["problem"]["message"]
    stream.__exit__(None, None, None)


def test_a_worker_is_replaced_at_the_time_limit():
    async def overrun():
        worker = Worker(threads=1, seconds=0.05)
        first = await worker.start()
        with pytest.raises(Refusal, match="time limit"):
            await worker.call(time.sleep, 1000)
        second = await worker.start()
        assert await first.wait() != 0
        await worker.close()
        assert second is not first
        assert second.returncode is not None

    asyncio.run(overrun())


def test_many_clients_get_their_own_answers(client, upload):
    def ask(size):
        module = upload(NEGATE.replace("2,3", str(size)))
        return client.get(f"{module}/summary").json()["totals"]["bytes_moved"]

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(ask, range(1, 21))) == [8 * size for size in range(1, 21)]


def test_links_survive_a_restart_and_an_unfinished_upload_does_not(tmp_path):
    async def chunks(data):
        yield data

    workspace = Workspace(tmp_path)
    kept, unfinished = (asyncio.run(workspace.receive("m", chunks(x))) for x in (b"1", b"2"))
    workspace.publish(kept)
    variant = kept._replace(variant=Variant(target="cpu"))
    id = workspace.add_variant(variant)

    reopened = Workspace(tmp_path)
    assert reopened.find(id) == variant
    assert [each.id for each in reopened.uploads()] == [kept.upload]
    with pytest.raises(Refusal):
        reopened.find(unfinished.upload)
