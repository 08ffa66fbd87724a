"""Cuts modules out of the prose, logs and code around them."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise, permutations
from typing import NamedTuple

from hloscope.ingest import landmarks
from hloscope.ingest.prefixes import blank, without_colours, without_log_lines, without_prefix

_MAX_RANKS = 64


class Excerpt(NamedTuple):
    """Whole lines of a file, with spaces in the place of their prefixes."""

    name: str
    text: str
    line: int  # the first one's number


def whole_modules(text: str) -> list[Excerpt]:
    """One for each `HloModule` header."""
    text = without_colours(text)
    headers = list(_headers(text))
    if ranks := _interleaved_ranks(text, headers):
        modules = (each for rank in ranks for each in whole_modules(_printed_by(rank, text)))
        return sorted(modules, key=lambda each: each.line)
    starts = [each.start() - len(_prefix_of(each)) for each in headers]
    excerpts = []
    for header, (piece, line) in zip(headers, _cut(text, starts), strict=True):
        indent = len(_prefix_of(header))
        excerpts.append(Excerpt(header[1], _without_logging(" " * indent + piece[indent:]), line))
    if with_code := [each for each in excerpts if _has_code(each.text)]:
        return with_code
    # Prose and logs mention modules too. But a header that starts a line was cut off from its body.
    cut_off = (each for each, at in zip(excerpts, headers, strict=True) if _is_unmistakable(at))
    return list(islice(cut_off, 1))


def partial_modules(text: str) -> list[Excerpt]:
    """Computations and loose instructions without a header: one module for each ENTRY."""
    text = _without_logging(without_colours(text))
    # The first computation may follow a log's header, or the quotes that open a string.
    text = landmarks.PREFIXED_COMPUTATION.sub(blank, text, count=1)
    first = landmarks.BARE_HLO.search(text)
    if first is None:
        return []
    openers = list(landmarks.BARE_COMPUTATION.finditer(text))
    entries = [n for n, each in enumerate(openers) if text.startswith("ENTRY", each.end())]
    if openers and (entries or not landmarks.CALLER.match(text, first.end())):
        first = openers[0]  # any instructions before it are the tail of a computation
    first = landmarks.BARE_STACK_TABLES.search(text, 0, first.start()) or first
    starts = [first.start(), *(openers[n + 1].start() for n in entries[:-1])]
    return [Excerpt("", *piece) for piece in _cut(text, starts)]


def _interleaved_ranks(text: str, headers: list[re.Match[str]]) -> list[str]:
    """The prefixes of processes that printed at the same time, as under `srun --label`."""
    ranks = [*dict.fromkeys(map(_prefix_of, headers))]
    if not 1 < len(ranks) <= _MAX_RANKS or any(a.startswith(b) for a, b in permutations(ranks, 2)):
        return []
    second = next(each for each in headers if _prefix_of(each) != ranks[0])
    goes_on = text.find(f"\n{ranks[0]}", second.end()) > 0
    return ranks if goes_on and f"\n{ranks[0]}ENTRY " in text else []


def _printed_by(rank: str, text: str) -> str:
    """The other lines are emptied, so that its own keep their numbers."""
    return re.sub(rf"^(?!{re.escape(rank)}).+", "", text, flags=re.MULTILINE)


def _cut(text: str, starts: list[int]) -> Iterator[tuple[str, int]]:
    """The text from each start to the next, and the number of its first line."""
    line = 1 + text.count("\n", 0, starts[0]) if starts else 1
    for start, end in pairwise([*starts, len(text)]):
        yield text[start:end], line
        line += text.count("\n", start, end)


def _headers(text: str) -> Iterator[re.Match[str]]:
    """Leaves out those that a module only quotes, in a comment or in an attribute."""
    is_uncommented = "HloModule" in text and landmarks.BARE_INSTRUCTION.search(text)
    pos = 0
    while header := landmarks.HEADER.search(text, pos):
        pos = _line_end(text, header.end())
        prefix = _prefix_of(header)
        is_comment = is_uncommented and prefix.lstrip().startswith("//")
        if not (is_comment or landmarks.INSTRUCTION.search(prefix)):
            yield header
        if (table := text.find("origin_recovery_table=", header.end(), pos)) > 0:
            whole = landmarks.RECOVERY_TABLE.match(text, table)
            pos = max(pos, whole.end()) if whole else pos


def _is_unmistakable(header: re.Match[str]) -> bool:
    return not _prefix_of(header).strip() or header.string.startswith(",", header.end())


def _has_code(text: str) -> bool:
    return bool(landmarks.BARE_COMPUTATION.search(text) or landmarks.INSTRUCTION.search(text))


def _without_logging(text: str) -> str:
    """Blanks other threads' log lines, and the line prefix if every instruction has one."""
    if not landmarks.BARE_INSTRUCTION.search(text):
        text = without_prefix(text, landmarks.PREFIXED_INSTRUCTION)
    return without_log_lines(text)


def _prefix_of(match: re.Match[str]) -> str:
    return match.string[match.string.rfind("\n", 0, match.start()) + 1 : match.start()]


def _line_end(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end
