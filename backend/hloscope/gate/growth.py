"""The lines of the user's program at which a total grew."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

Record = dict[str, Any]  # as `explain --json` prints it
_Pair = tuple[Record | None, Record]  # an old line, and the new one that it is

# For each total, the figure of `lines` that makes it up.
LINE_FIGURES = {
    "allocated_bytes": "bytes_at_peak",
    "peak_bytes": "bytes_at_peak",
    "bytes_moved": "bytes",
    "kernels": "kernels",
    "copies": "copies",
    "seconds": "seconds",
    "measured_seconds": "measured_seconds",
    "collective_bytes": "collective_bytes",
}


@dataclass(frozen=True)
class GrownLine:
    source: str  # `file.py:12`
    before: float
    after: float


def grown_lines(field: str, old: Record, new: Record) -> list[GrownLine]:
    """Most growth first."""
    if field not in LINE_FIGURES or "lines" not in old:
        return []
    name, old_files, grown = LINE_FIGURES[field], _by_file(old), []
    for file, lines in _by_file(new).items():
        for was, now in _aligned(old_files[file], lines):
            before, after = was.get(name) if was else 0, now.get(name)
            if before is not None and after is not None and after > before:
                grown.append(GrownLine(f"{file}:{now['line']}", before, after))
    return sorted(grown, key=lambda each: each.before - each.after)


def _by_file(record: Record) -> dict[str, list[Record]]:
    copies = Counter(each.get("source") for each in record.get("copies", ()))
    opcodes = defaultdict(set)
    for each in record.get("kernels", ()):
        contents = str(each.get("contents", ""))
        opcodes[each.get("source")].update(re.findall(r"[a-z][\w-]*", contents))
    files = defaultdict(list)
    for each in sorted(record.get("lines", ()), key=lambda each: each["line"]):
        source = f"{each['file']}:{each['line']}"
        line = each | {"copies": copies[source], "opcodes": opcodes[source]}
        if line.get("measured_seconds"):  # it is a sum over the runs, which two profiles differ in
            line["measured_seconds"] += line.get("pending_seconds") or 0
            line["measured_seconds"] /= record["totals"].get("measured_runs") or 1
        files[each["file"]].append(line)
    return files


def _aligned(old: list[Record], new: list[Record]) -> Iterator[_Pair]:
    """Each new line with the old one that it is, though an edit above it has changed its number.

    Lines that do the same work are matched in order, as a diff would. Those in between are
    matched in order if they are equally many, or else by their distance from such a pair.
    """

    def work(lines: list[Record]) -> list[object]:
        return [(it.get("function"), it.get("kernels"), it.get("bytes")) for it in lines]

    if [each["line"] for each in old] == [each["line"] for each in new]:
        yield from zip(old, new, strict=True)
        return
    for _, i, i_end, j, j_end in SequenceMatcher(None, work(old), work(new), False).get_opcodes():
        if i_end - i == j_end - j:
            yield from zip(old[i:i_end], new[j:j_end], strict=True)
        elif j < j_end:
            above = below = new[j - 1]["line"] - old[i - 1]["line"] if i and j else 0
            if new[j_end:] and old[i_end:]:
                below = new[j_end]["line"] - old[i_end]["line"]
            yield from _around_an_edit(old[i:i_end], new[j:j_end], above, below)


def _around_an_edit(old: list[Record], new: list[Record], above: int, below: int) -> list[_Pair]:
    """The lines before it have moved by `above`, and the rest by `below`. Likeness tells where."""

    def paired(before_edit: int) -> list[_Pair]:
        left = {each["line"]: each for each in old}
        shifts = (above if n < before_edit else below for n in range(len(new)))
        return [(left.pop(it["line"] - by, None), it) for it, by in zip(new, shifts, strict=True)]

    return max(map(paired, range(len(new), -1, -1)), key=lambda pairs: sum(map(_likeness, pairs)))


def _likeness(pair: _Pair) -> float:
    """The share of their kernels' main opcodes that both lines have."""
    was, now = pair
    if not was or not (either := was["opcodes"] | now["opcodes"]):
        return 0
    return len(was["opcodes"] & now["opcodes"]) / len(either)
