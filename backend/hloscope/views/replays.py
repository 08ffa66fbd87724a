"""The module between the decisions of a pass, quick to step through in either direction."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from hloscope.ir import Module
from hloscope.passes.trace import Decision, SetHeader, replay
from hloscope.views.snapshot import Index, Snapshot

_KEPT = 6
_RUN_UP = 500  # after a jump, how many decisions one can step back without starting over


class Replays:
    def __init__(self, start: Module, decisions: Sequence[Decision]) -> None:
        self._start, self._decisions = Index(start), decisions
        self._kept: dict[int, Index] = {}  # by the number of decisions made, last used last
        self._replaying = threading.Lock()

    def after(self, decision: int) -> Snapshot:
        with self._replaying:
            before = Snapshot(self._state(decision))
            return Snapshot(self._state(decision + 1), before)

    def _state(self, count: int) -> Index:
        done = max((each for each in self._kept if each <= count), default=0)
        index = self._kept[done] = self._kept.pop(done, self._start)
        for stop in (count - _RUN_UP, count):
            if stop > done:
                index = self._kept[stop] = _advanced(index, self._decisions[done:stop])
                done = stop
        for old in list(self._kept)[:-_KEPT]:
            del self._kept[old]
        return index


def _advanced(index: Index, decisions: Sequence[Decision]) -> Index:
    """Shares the computations that `decisions` leave alone: after fusion there are thousands."""
    edits = [edit for decision in decisions for edit in decision.edits]
    if not edits:
        return index
    edited = {edit.computation for edit in edits if not isinstance(edit, SetHeader)}
    old = index.module.computations
    part = {name: body for name, body in old.items() if name in edited}
    module = replay(replace(index.module, computations=part), decisions)
    new = module.computations
    module.computations = {name: old[name] for name in old if name in new or name not in part} | new
    return Index(module)
