"""One module's dump, whose files are parsed when asked for, and what each step changed."""

import re
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import filterfalse
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from hloscope.collector import collector_paused
from hloscope.dumps.steps import DumpedStep, lacks_entry, steps_of, whole_stages
from hloscope.dumps.tracing import trace
from hloscope.dumps.transitions import ParsedStep, Transition, first_id, step_of, transition_between
from hloscope.errors import HloError, MalformedHlo, Source
from hloscope.ingest.files import File, decoded
from hloscope.ingest.forms import Dumped, load_first
from hloscope.ir import Module
from hloscope.ir.index import ModuleIndex
from hloscope.ir.tiling import tile_of
from hloscope.passes.lineage import UNCHANGED, Lineage, StepLineage
from hloscope.text.lines import LineReader
from hloscope.text.modules import ModuleReader
from hloscope.text.revisions import RevisionReader

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_KEPT_MODULES = 6
_KEPT_SIDES = 3
_CARD = re.compile(r'^ *(?:name|device_description_str): "([^"\n]{1,80})"', re.MULTILINE)


class Dump:
    """The steps of one module. A file that equals the one before shares its module and ids."""

    def __init__(self, dumped: Dumped | None, load_input: Callable[[], Module]) -> None:
        """For an optimised module that came alone, `dumped` is None and there is one step."""
        dumped = dumped or Dumped((), {})
        self.others, self.is_mixed = dumped.others, dumped.is_mixed
        whole = whole_stages(dumped.stages)
        self.stages = dumped.stages[whole.start : whole.stop]
        self._dropped = [each.file for n, each in enumerate(dumped.stages) if n not in whole]
        given = DumpedStep("input", "The optimised module, as given")
        self.steps = steps_of(self.stages) or [given]
        self._load_input = partial(load_first, self.stages[0].file) if whole.start else load_input
        self._lines = LineReader()
        self.contents = _Once(self._read, 2)
        self.is_cut_off = _Once(self._is_cut_off, None)
        self._changed = _Once(self._differs, None)
        self._indexes = _Once(self._parse, _KEPT_MODULES)
        self._parsed: WeakValueDictionary[int, ModuleIndex] = WeakValueDictionary()
        self._revisions = RevisionReader(self._lines)
        self._sides = _Once(self._read_for_matching, _KEPT_SIDES)
        self._transitions = _Once(self._transition, None)
        self._traced: dict[tuple[int, int], Transition] = {}  # ahead of need, by their two steps
        self._tracing, self._has_traced = threading.Lock(), False
        self._unreadable: set[int] = set()
        self.lineage = Lineage(step_of, self._lineage_at)

    @property
    def last(self) -> int:
        return len(self.steps) - 1

    def is_changed(self, step: int) -> bool:
        return step == 0 or self._changed(step)

    def first_alike(self, step: int) -> int:
        """The step that made the module which `step` has."""
        while not self.is_changed(step):
            step -= 1
        return step

    def index(self, step: int) -> ModuleIndex:
        try:
            return self._indexes(step := self.first_alike(step))
        except HloError:
            self._unreadable.add(step)
            raise

    def transition(self, step: int) -> Transition | None:
        """None if the step changed nothing, or it or all before it cannot be read."""
        return self._transitions(step) if step and self.is_changed(step) else None

    def trace_ahead(self) -> None:
        """For a caller that will ask for most transitions."""
        with self._tracing:
            if not self._has_traced:
                changed = filter(self.is_changed, range(1, len(self.stages)))
                steps = filterfalse(self._transitions.was_asked_for, changed)
                texts = (n for n in steps if not (self.stages[n].is_proto or self.is_cut_off(n)))
                trace({n: self.stages[n].file for n in texts}, into=self._traced)
                self._has_traced = True

    def index_before(self, step: int) -> ModuleIndex | None:
        """The module before a step. Unreadable files, as after a crash, are passed over."""
        for earlier in reversed(range(step)):
            if self.is_changed(earlier) and (hlo := self.readable(earlier)):
                return hlo
        return None

    def unreadable_files(self) -> list[File]:
        """All that are cut off, and those that have failed to parse so far."""
        changed = filter(self.is_changed, range(len(self.stages)))
        steps = {*filter(self.is_cut_off, changed), *self._unreadable}
        return [self.stages[step].file for step in sorted(steps)] + self._dropped

    @cached_property
    def device(self) -> str:
        """What XLA compiled for, in words; empty if the dump does not say."""
        if card := _CARD.search(self.side_text("gpu_target_config.pbtxt")):
            return card[1]
        if named := next((each.device for each in self.stages if each.device), ""):
            return named.replace("_gpu", " gpu").replace("gpu", "GPU").replace("cpu", "CPU")
        is_tpu = self.side_files("tpu_comp_env.txt") or (
            not self.stages and any(tile_of(each.shape) for each in self.index(0).records.values())
        )
        return "TPU" if is_tpu else ""

    def side_files(self, suffix: str) -> list[File]:
        return [file for name, file in self.others.items() if name.endswith(suffix)]

    def side_text(self, suffix: str) -> str:
        """The text of the first file whose name ends in `suffix`; empty if there is none."""
        return next((file.text() for file in self.side_files(suffix)), "")

    def _lineage_at(self, step: int) -> StepLineage:
        return found.lineage if (found := self.transition(step)) else UNCHANGED

    def _read(self, step: int) -> bytes:
        return self.stages[step].file.read()

    def _differs(self, step: int) -> bool:
        before, after = self.stages[step - 1].file, self.stages[step].file
        return before.size != after.size or self.contents(step - 1) != self.contents(step)

    def _is_cut_off(self, step: int) -> bool:
        """The first and the last are not. A proto is only found out by parsing it."""
        is_text = 0 < step < self.last and not self.stages[step].is_proto
        return is_text and lacks_entry(decoded(self.contents(step)))

    def _source(self, step: int) -> Source:
        stage = self.stages[step]
        if self.is_cut_off(step):
            raise MalformedHlo(f"{stage.file.name} is truncated: it ends before its ENTRY does")
        text = str(load_first(stage.file)) if stage.is_proto else decoded(self.contents(step))
        return Source(stage.file.name, text)

    @collector_paused()
    def _parse(self, step: int) -> ModuleIndex:
        if step == 0:
            return ModuleIndex(self._load_input())
        source = self._source(step)
        reader = ModuleReader(source.text, source, lines=self._lines)
        reader.module.next_id = first_id(step)
        self._parsed[step] = hlo = ModuleIndex(reader.read())
        return hlo

    def readable(self, step: int) -> ModuleIndex | None:
        if step not in self._unreadable:
            with suppress(HloError):
                return self.index(step)
        return None

    def _read_for_matching(self, step: int) -> ParsedStep | None:
        if step and step not in self._parsed:
            with suppress(HloError):
                return ParsedStep.of_revision(step, self._revisions.read(self._source(step)))
        return ParsedStep.of_index(step, hlo) if (hlo := self.readable(step)) else None

    @collector_paused()
    def _transition(self, step: int) -> Transition | None:
        if found := self._traced.pop((self.first_alike(step - 1), step), None):
            return found
        changed = filter(self.is_changed, reversed(range(step)))
        old, new = next(filter(None, map(self._sides, changed)), None), self._sides(step)
        if not (old and new):
            return None
        if not self._unreadable.isdisjoint(range(old.step, step)):
            self.steps[step] = self.steps[step]._replace(author="", is_exact=False)
        return transition_between(old, new)


class _Once(Generic[Key, Value]):
    """A cache in which threads that want the same thing wait for one of them to make it."""

    def __init__(self, make: Callable[[Key], Value], kept: int | None) -> None:
        self._cached = lru_cache(kept)(make)
        self._locks: dict[Key, threading.Lock] = {}

    def was_asked_for(self, key: Key) -> bool:
        return key in self._locks

    def __call__(self, key: Key) -> Value:
        with self._locks.setdefault(key, threading.Lock()):
            return self._cached(key)
