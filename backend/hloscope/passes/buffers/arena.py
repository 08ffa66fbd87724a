"""Packing temporaries into one arena, where those that are never live together may overlap."""

import operator
from bisect import bisect_left, insort
from collections.abc import Sequence

import numpy as np

from hloscope.analysis.liveness import Buffer

ALIGNMENT = 256

# Placing by size compares each buffer with all earlier ones.
_MOST_PLACED_BY_SIZE = 2_000


def pack(buffers: Sequence[Buffer]) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size: the better of two best-fit orders."""
    sizes = [-(-buffer.size // ALIGNMENT) * ALIGNMENT for buffer in buffers]

    def extent(offsets: list[int]) -> int:
        return max(map(operator.add, offsets, sizes), default=0)

    candidates = [_in_time_order(buffers, sizes)]
    if len(buffers) <= _MOST_PLACED_BY_SIZE and sum(sizes) < 1 << 63:
        candidates.append(_largest_first(buffers, sizes))
    return min(((offsets, extent(offsets)) for offsets in candidates), key=lambda pair: pair[1])


def _largest_first(buffers: Sequence[Buffer], sizes: list[int]) -> list[int]:
    starts = np.array([buffer.start for buffer in buffers])
    ends = np.array([buffer.end for buffer in buffers])
    lows, highs = np.zeros((2, len(buffers)), np.int64)
    for number in sorted(range(len(buffers)), key=lambda number: -sizes[number]):
        rivals = np.flatnonzero((highs > 0) & (starts <= ends[number]) & (ends >= starts[number]))
        rivals = rivals[np.argsort(lows[rivals], kind="stable")]
        floors = np.maximum.accumulate(np.concatenate(([0], highs[rivals])))
        gaps = lows[rivals] - floors[:-1]
        roomy = np.flatnonzero(gaps >= sizes[number])
        lows[number] = floors[roomy[gaps[roomy].argmin()] if roomy.size else -1]
        highs[number] = lows[number] + sizes[number]
    return [int(low) for low in lows]


def _in_time_order(buffers: Sequence[Buffer], sizes: list[int]) -> list[int]:
    # An event is a buffer's start or, from `count` on, its end.
    count, moments = len(buffers), [each.start for each in buffers] + [each.end for each in buffers]
    heap, offsets = _Heap(), [0] * count
    for event in sorted(range(2 * count), key=moments.__getitem__):
        is_end, number = divmod(event, count)
        if not sizes[number]:
            continue
        if is_end:
            heap.free(offsets[number], sizes[number])
        else:
            offsets[number] = heap.allocate(sizes[number])
    return offsets


class _Heap:
    """A best-fit allocator that joins neighbouring gaps and grows at its top."""

    def __init__(self) -> None:
        self._top = 0
        self._gaps: list[tuple[int, int]] = []  # (size, start), sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        best = bisect_left(self._gaps, (size, 0))
        if best == len(self._gaps):
            self._top += size
            return self._top - size
        start = self._gaps[best][1]
        end = self._close(start)
        if start + size < end:
            self._open(start + size, end)
        return start

    def free(self, start: int, size: int) -> None:
        end = start + size
        if end in self._end_of:
            end = self._close(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._close(start)
        if end == self._top:
            self._top = start
        else:
            self._open(start, end)

    def _open(self, start: int, end: int) -> None:
        self._end_of[start], self._start_of[end] = end, start
        insort(self._gaps, (end - start, start))

    def _close(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end]
        del self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end
