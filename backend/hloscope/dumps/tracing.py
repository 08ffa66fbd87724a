"""Matches the steps of a large dump on several cores, since each needs only the one before."""

import subprocess
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import pairwise
from typing import cast

from hloscope.collector import collect_rarely
from hloscope.dumps.transitions import ParsedStep, Transition, transition_between
from hloscope.errors import HloError, Source
from hloscope.hardware import host, memory_bytes
from hloscope.ingest.files import File, decoded
from hloscope.processes import claim_stdout, command, framed, received, requests
from hloscope.text.lines import LineReader
from hloscope.text.revisions import RevisionReader

_BYTES_PER_RUN = 48 << 20  # less takes no longer to match than processes take to start
_MAX_RUNS = 2  # each has two children
_MEMORY_PER_BYTE = 32  # of the largest step: what a child takes

Steps = tuple[int, int]


def trace(files: Mapping[int, File], into: dict[Steps, Transition]) -> None:
    """Match each step's text with the one before, and put that `into` under the two steps.

    It leaves to the caller what is not worth a process, and what a child cannot read or dies of.
    """

    def work(pending: deque[Steps], backward: bool) -> None:
        with suppress(Exception):  # the caller will meet the same fault, or else do without a child
            into.update(_matched_by_a_child(pending, backward, files))

    # Nothing tells how long a step takes, so two children start at a run's ends and meet.
    runs = _runs(files)
    with ThreadPoolExecutor(2 * _MAX_RUNS) as threads:
        try:
            wait([threads.submit(work, run, way) for run in runs for way in (False, True)])
        finally:  # as after Ctrl-C
            for run in runs:
                run.clear()


def _runs(files: Mapping[int, File]) -> list[deque[Steps]]:
    pairs, sizes = [*pairwise(files)], [file.size for file in files.values()]
    room = memory_bytes() // 2 // (2 * _MEMORY_PER_BYTE * max(sizes, default=0) + 1)
    count = min(host().cores // 2, _MAX_RUNS, room, sum(sizes) // _BYTES_PER_RUN, len(pairs))
    cuts = [len(pairs) * number // count for number in range(count + 1)] if count else []
    return [deque(pairs[first:end]) for first, end in pairwise(cuts)]


def _matched_by_a_child(
    pending: deque[Steps], backward: bool, files: Mapping[int, File]
) -> Iterator[tuple[Steps, Transition]]:
    pipe, silent = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command(_serve), stdin=pipe, stdout=pipe, stderr=silent) as child:

        def matched(step: int) -> Transition | None:
            """With the step that the child was given before."""
            assert child.stdin
            assert child.stdout
            child.stdin.write(framed((step, files[step].read())))
            child.stdin.flush()
            return cast(Transition | None, received(child.stdout))

        for number, steps in enumerate(_taken(pending.pop if backward else pending.popleft)):
            given, following = reversed(steps) if backward else steps
            if not number:
                matched(given)
            if found := matched(following):
                yield steps, found


def _taken(take: Callable[[], Steps]) -> Iterator[Steps]:
    with suppress(IndexError):
        while True:
            yield take()


def _serve() -> None:
    collect_rarely()
    replies, revisions, last = claim_stdout(), RevisionReader(LineReader()), None
    for step, data in requests():
        side = None
        with suppress(HloError):
            side = ParsedStep.of_revision(step, revisions.read(Source("", decoded(data))))
        both = sorted(filter(None, (last, side)), key=lambda each: each.step)
        replies.write(framed(transition_between(*both) if both[1:] else None))
        replies.flush()
        last = side
