"""Matches the steps of a large dump on several cores, since each needs only the one before."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np

from hloscope.collector import collect_rarely
from hloscope.dumps.transitions import Side, Transition, transition_between
from hloscope.errors import HloError, Source
from hloscope.hardware import host
from hloscope.ingest.files import File, decoded
from hloscope.processes import claim_stdout, command, framed, received, requests
from hloscope.text.lines import LineReader
from hloscope.text.revisions import RevisionReader

_BYTES_PER_CHILD = 24 << 20  # less takes no longer to match than a process takes to start
_MAX_CHILDREN = 4  # each holds two modules


def trace(files: Mapping[int, File], into: dict[tuple[int, int], Transition]) -> None:
    """Match each step's text with the one before, and put that `into` under the two steps.

    It leaves to the caller what is not worth a process, and what a child cannot read or dies of.
    """

    def work(steps: Sequence[int]) -> None:
        with suppress(OSError, EOFError, HloError):
            for pair, found in _matched_by_a_child(steps, files):
                into[pair] = found

    runs = _runs(files)
    with ThreadPoolExecutor(_MAX_CHILDREN) as threads:
        list(threads.map(work, runs if len(runs) > 1 else ()))


def _runs(files: Mapping[int, File]) -> list[list[int]]:
    """The steps for each child, of about equal bytes. Each run ends where the next starts."""
    steps, ends = list(files), list(accumulate(file.size for file in files.values()))
    total = max(ends, default=0)
    children = min(host().cores, _MAX_CHILDREN, total // _BYTES_PER_CHILD)
    cuts = np.unique(np.searchsorted(ends, np.linspace(0, total, children + 1)))
    return [steps[first : last + 1] for first, last in pairwise(cuts)]


def _matched_by_a_child(
    steps: Sequence[int], files: Mapping[int, File]
) -> Iterator[tuple[tuple[int, int], Transition]]:
    pipe, silent = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command(_serve), stdin=pipe, stdout=pipe, stderr=silent) as child:
        assert child.stdin
        assert child.stdout
        for before, step in pairwise([-1, *steps]):
            child.stdin.write(framed((step, files[step].read())))
            child.stdin.flush()
            if found := received(child.stdout):
                yield (before, step), found


def _serve() -> None:
    collect_rarely()
    replies, revisions, old = claim_stdout(), RevisionReader(LineReader()), None
    for step, data in requests():
        new = None
        with suppress(HloError):
            new = Side.of_revision(step, revisions.read(Source("", decoded(data))))
        replies.write(framed(old and new and transition_between(old, new)))
        replies.flush()
        old = new
