"""Finds instructions by name, opcode, shape, scope or source line."""

import heapq
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from hloscope import labels
from hloscope.ir import Instruction, Shape
from hloscope.ir.metadata import StackFrames, op_name, source_key, source_lines
from hloscope.sessions.session import Session
from hloscope.sessions.snapshot import Snapshot

_MAX_HITS = 50
# A scope such as `layer_3`, which is what tells the same op of two layers apart.
_NUMBERED = re.compile(r"[0-9]\)*$")


@dataclass(frozen=True)
class Hit:
    id: int
    name: str
    opcode: str
    shape: str
    origin: str
    step: int


@dataclass(frozen=True)
class SearchResult:
    total: int
    hits: list[Hit]


class SearchMatch(NamedTuple):
    instruction: Instruction
    step: int
    tables: StackFrames | None


def search(
    session: Session, step: int, decision: int | None, query: str, everywhere: bool = False
) -> SearchResult:
    """The instructions of a step that match every word.

    `everywhere` adds those of other names from the steps reached. Of a dump, whose steps are slow
    to read, those are the input and the result.
    """
    words = words_of(query)
    shown = session.snapshot(step, decision)
    found, searched = matches(session, shown, words), shown.records
    others = (0, session.last) if session.is_on_disk else range(session.reached)
    # Steps that changed nothing share an index, which goes by the last of them.
    indexes = {session.index(other): other for other in others if everywhere}
    for index, other in reversed(indexes.items()):
        names = {each.instruction.name for each in found}
        more = matches(session, Snapshot(other, index), words, searched)
        searched = index.records
        found += [each for each in more if each.instruction.name not in names]
    return SearchResult(len(found), [hit(each) for each in best(found, words, step)])


def words_of(query: str) -> list[str]:
    return query.lower().replace("%", "").replace(", ", ",").split()


def matches(
    session: Session, snapshot: Snapshot, words: list[str], searched: Mapping[int, Instruction] = {}
) -> list[SearchMatch]:
    """Leaves out the records that are in `searched`: one step shares most with the next."""
    tables = snapshot.module.stack_frames
    origins: dict[Hashable, str] = session.memo.setdefault((matches, tables), {})

    def origin(each: Instruction) -> str:
        """Each layer has its own metadata, but the same few call stacks."""
        if each.metadata not in origins:
            if (key := source_key(each)) not in origins:
                origins[key] = " ".join(map(str, source_lines(each, tables)))
            origins[each.metadata] = f"{op_name(each)} {origins[key]}".lower()
        return origins[each.metadata]

    def has(word: str) -> Callable[[Instruction], bool]:
        search, alike = _pattern(word).search, dict[Hashable, bool]()

        def is_in(each: Instruction) -> bool:
            if (found := alike.get(key := (each.opcode, each.shape, each.metadata))) is None:
                text = f"{each.opcode} {_shape_text(each.shape)} {origin(each)}"
                found = alike[key] = bool(search(text))
            return found or (word in (name := each.name.lower()) and bool(search(name)))

        return is_in

    found = [each for id, each in snapshot.records.items() if searched.get(id) is not each]
    for word in words:
        found = list(filter(has(word), found))
    return [SearchMatch(each, snapshot.step, tables) for each in found]


def best(found: list[SearchMatch], words: list[str], step: int | None = None) -> list[SearchMatch]:
    """Names and opcodes rank first, then the instructions of `step`, and then size."""

    def rank(match: SearchMatch) -> tuple[bool, bool, bool, bool, int]:
        each = match.instruction
        name = each.name.lower()
        is_named = any(word in name or word in each.opcode for word in words)
        fit = name not in words, each.opcode not in words, not is_named
        return *fit, match.step != step, -_nbytes(each.shape)

    return heapq.nsmallest(_MAX_HITS, found, key=rank)


def hit(match: SearchMatch) -> Hit:
    each, step, tables = match
    return Hit(
        each.id, each.name, each.opcode, labels.shape(each.shape), _origin(each, tables), step
    )


def _pattern(word: str) -> re.Pattern[str]:
    """A number matches only whole: `layer_1` is not in `layer_12`, nor `a.py:4` in `a.py:42`."""
    before, after = r"(?<![0-9])" * word[0].isdecimal(), r"(?![0-9])" * word[-1].isdecimal()
    return re.compile(before + re.escape(word) + after)


def _origin(instruction: Instruction, tables: StackFrames | None) -> str:
    """Its innermost source line, and of its scopes the numbered ones and the last three."""
    scopes = op_name(instruction).split("/")
    kept = [each if _NUMBERED.search(each) else "…" for each in scopes[:-3]] + scopes[-3:]
    path = re.sub("(…/)+", "…/", "/".join(kept)).removeprefix("…/")
    lines = source_lines(instruction, tables)
    return f"{lines[0].file.rpartition('/')[2]}:{lines[0].line} {path}" if lines else path


@lru_cache(maxsize=4096)
def _shape_text(shape: Shape) -> str:
    return shape.text().replace(", ", ",")


@lru_cache(maxsize=4096)
def _nbytes(shape: Shape) -> int:
    return shape.nbytes
