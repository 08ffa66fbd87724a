"""Child processes must find what the process itself does."""

import sys
from dataclasses import replace

import pytest

from hloscope.dumps import tracing
from hloscope.hardware import MEMORY_LIMIT, host
from hloscope.views.copies import copies
from support.dumps import GPU_DUMP, dump_session


@pytest.fixture
def with_children(monkeypatch):
    monkeypatch.setattr(tracing, "_BYTES_PER_RUN", 1)
    monkeypatch.setattr(tracing, "host", lambda: replace(host(), cores=4))


def story(session):
    steps = range(session.reached)
    return (
        [session.decisions(step) for step in steps],
        [session.author(step) for step in steps],
        [[*session.lineage.ancestors(id)] for id in session.final.records],
        [session.source(id) for id in session.final.records],
        copies(session),
    )


def traced_ahead(dump):
    (session := dump_session(dump)).dump.trace_ahead()
    return session


def test_a_real_dump_has_the_same_history(cpu, cpu_folder, request):
    expected = story(cpu)
    request.getfixturevalue("with_children")
    session = traced_ahead(cpu_folder)
    changes = sum(map(session.dump.is_changed, range(1, session.reached)))
    assert len(session.dump._traced) == changes - 1  # the input is not theirs to read
    assert story(session) == expected


@pytest.mark.parametrize("damage", [lambda text: text[:200], lambda text: text.replace("=", "?")])
def test_a_damaged_step_is_passed_over_as_ever(damage, request):
    files = {name: damage(text) if ".0006." in name else text for name, text in GPU_DUMP.items()}
    expected = story(dump_session(files))
    request.getfixturevalue("with_children")
    assert story(traced_ahead(files)) == expected


@pytest.mark.parametrize("code", ["", "print('Hello from sitecustomize')"])
def test_the_work_of_a_child_that_fails_is_done_all_the_same(code, gpu, with_children, monkeypatch):
    monkeypatch.setattr(tracing, "command", lambda _: [sys.executable, "-c", code])
    session = traced_ahead(GPU_DUMP)
    assert not session.dump._traced
    assert story(session) == story(gpu)


def test_children_are_not_started_where_memory_is_short(with_children, monkeypatch):
    monkeypatch.setenv(MEMORY_LIMIT, "0.00001")
    assert not traced_ahead(GPU_DUMP).dump._traced
