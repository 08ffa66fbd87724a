"""Reads many revisions of one module, such as the files of a dump, and parses only changed lines.

An instruction keeps its id from one revision to the next, for as long as it keeps its name and its
computation. So a line that is as it was gives the very record that it gave before, whose span is
then out of date.
"""

import re
import threading
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

from hloscope.errors import Source
from hloscope.ir import Computation, Instruction, Module
from hloscope.text.attributes import Reader
from hloscope.text.instructions import Body
from hloscope.text.lines import LineReader
from hloscope.text.modules import ModuleReader
from hloscope.text.scanner import NAME, Scanner

_NAME = re.compile(rf"[ \t]*+(?:ROOT )?+%?+({NAME}) = ")
_UNUSUAL = "this computation is not laid out as XLA prints it"
_NEAR = 16  # lines


class Revision(NamedTuple):
    module: Module
    ids: list[int]  # in the order in which `parse` numbers the same instructions


@dataclass
class _Listing:
    """The lines of one computation in one revision. Each holds one instruction."""

    text: str = ""  # of the whole module
    by_name: dict[str, int] = field(default_factory=dict)  # the ids
    starts: list[int] = field(default_factory=list)  # and, last, where the last line ends
    names: list[str] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    operands: list[tuple[int, ...]] = field(default_factory=list)
    records: list[Instruction] = field(default_factory=list)
    # The lines that say more than their records do, such as ROOT. They are parsed every time.
    special: list[int] = field(default_factory=list)
    callers: list[int] = field(default_factory=list)  # the lines that call a computation

    @cached_property
    def lines(self) -> dict[int, int]:
        """By id."""
        return dict(zip(self.ids, count()))

    def line(self, number: int) -> str:
        return self.text[self.starts[number] : self.starts[number + 1]]

    def equal_lines(self, first: int, text: str, at: int) -> int:
        """How many lines from `first` on stand in `text` from `at` on, by a galloping search."""
        place = bisect_left(self.special, first)
        limit = self.special[place] if place < len(self.special) else len(self.records)
        starts, shift = self.starts, at - self.starts[first]
        end, step, is_growing = first, 1, True
        while step and end < limit:
            further = min(end + step, limit)
            if text.startswith(self.text[starts[end] : starts[further]], starts[end] + shift):
                end, step = further, step * 2 if is_growing else step // 2
            else:
                step, is_growing = step // 2, False
        return end - first


class RevisionReader:
    def __init__(self, lines: LineReader) -> None:
        self._lines, self._lock = lines, threading.Lock()
        self._listings: dict[str, _Listing] = {}
        self._next_id = 0

    def read(self, source: Source) -> Revision:
        """Raises `MalformedHlo` also for some text that `parse` takes but XLA never prints."""
        with self._lock:
            reader = _Reader(source, self._lines, self._listings)
            reader.module.next_id = self._next_id
            module = reader.read()
            self._next_id, self._listings = module.next_id, reader.listings
            return Revision(module, reader.ids)


class _Reader(ModuleReader):
    def __init__(self, source: Source, lines: LineReader, earlier: dict[str, _Listing]) -> None:
        super().__init__(source.text, source, lines=lines)
        self._earlier = earlier
        self.listings: dict[str, _Listing] = {}
        self.ids: list[int] = []

    @property
    def may_be_loose(self) -> bool:
        return False

    def _read_body(self, name: str) -> Computation:
        if not name:
            raise self.scanner.error(_UNUSUAL, self.scanner.pos)
        old = self._earlier.get(name) or _Listing()
        body = _RevisedBody(self.module, self.scanner, self._readers, name, old)
        self.listings[name] = body.read(self._lines)
        self.ids += body.computation.records
        return self._add(body)

    def _spell_out_sugar(self) -> None:
        first = self.module.next_id
        super()._spell_out_sugar()
        self.ids += range(first, self.module.next_id)


class _RevisedBody(Body):
    """Takes over runs of unchanged lines, in their old order, and parses what lies between."""

    def __init__(
        self, module: Module, scanner: Scanner, readers: dict[str, Reader], name: str, old: _Listing
    ) -> None:
        super().__init__(module, scanner, readers, name)
        self._old, self._new = old, _Listing(scanner.text, self.ids, [scanner.last_end + 1])
        self._passed = 0  # old lines
        self._missing: set[int] = set()  # the ids of those that are not defined here so far

    def id_for(self, name: str) -> int:
        id = self._old.by_name.get(name)
        return self.module.fresh_id() if id is None else id

    def read(self, lines: LineReader) -> _Listing:
        scanner, text, new = self.scanner, self.scanner.text, self._new
        first_line = scanner.line_at(scanner.last_end) + 1
        while text.startswith("\n", (at := new.starts[-1]) - 1):
            name = _NAME.match(text, at)
            if name and self._reuse(name[1], at):
                continue
            scanner.jump(at, first_line + len(new.ids), at - 1)
            if name:
                self._parse(lines)
            elif new.ids and scanner.accept("}"):
                return new
            else:
                break
        raise scanner.error(_UNUSUAL, scanner.pos)

    def _old_line(self, name: str) -> int | None:
        """The old line with this name, if it is yet to come. It is nearly always close by."""
        old, passed = self._old, self._passed
        if (id := old.by_name.get(name)) is None:
            return None
        if id in (near := old.ids[passed : passed + _NEAR]):
            return passed + near.index(id)
        return old.lines[id] if old.lines[id] >= passed else None

    def _reuse(self, name: str, at: int) -> bool:
        old, new, first = self._old, self._new, self._old_line(name)
        if first is None or not (size := old.equal_lines(first, new.text, at)):
            return False
        run, shift = slice(first, first + size), at - old.starts[first]
        records, names, ids = old.records[run], old.names[run], old.ids[run]
        defined = self.computation.records
        self._missing.update([x for x in old.ids[self._passed : first] if x not in defined])
        operands = old.operands[run]
        if self._missing and not self._missing.isdisjoint(chain.from_iterable(operands)):
            raise self.scanner.error("an operand is not defined", at)
        self._passed = run.stop
        self.ids.update(zip(names, ids, strict=True))
        if len(self.ids) < len(new.ids) + size:
            raise self.scanner.error("a name is defined twice", at)
        self.computation.extend(ids, records)
        if callers := old.callers[
            bisect_left(old.callers, first) : bisect_left(old.callers, run.stop)
        ]:
            new.callers += [line - first + len(new.ids) for line in callers]
            calling = [old.records[line] for line in callers]
            self.calls += [(each.span, each.callees) for each in calling if each.span]
        new.starts += [start + shift for start in old.starts[first + 1 : run.stop + 1]]
        new.records += records
        new.names += names
        new.operands += operands
        new.ids += ids
        return True

    def _parse(self, lines: LineReader) -> None:
        """At least one line, and more for as long as they are new and plain."""
        new, scanner = self._new, self.scanner
        records = lines.read_lines(self, self._new_ids())
        if is_special := not records:
            self.read_instruction()
            records = [self.computation[next(reversed(self.ids.values()))]]
        for each in records:
            if is_special or each.id == self.computation.root_id:
                new.special.append(len(new.ids))
            if each.attrs and each.callees:
                new.callers.append(len(new.ids))
            new.starts.append(new.text.find("\n", new.starts[-1]) + 1)
            new.records.append(each)
            new.names.append(each.name)
            new.operands.append(each.operands)
            new.ids.append(each.id)
            self._missing.discard(each.id)
        if scanner.last_end + 1 != new.starts[-1]:
            raise scanner.error(_UNUSUAL, scanner.pos)

    def _new_ids(self) -> Iterator[int]:
        old, text, at = self._old, self._new.text, self._new.starts[-1]
        first = at
        while name := _NAME.match(text, at):
            line = self._old_line(name[1])
            is_old = line is not None and text.startswith(old.line(line), at)
            if is_old and at > first:
                return
            yield self.id_for(name[1])
            at = text.find("\n", at) + 1
