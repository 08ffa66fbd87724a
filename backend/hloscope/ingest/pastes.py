"""Cuts modules out of the prose, logs and code around them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from hloscope.ingest import landmarks
from hloscope.ingest.prefixes import without_colours, without_log_lines, without_prefix


class Excerpt(NamedTuple):
    """Whole lines of a file, with spaces in the place of their prefixes."""

    name: str
    text: str
    line: int  # the first one's number


def whole_modules(text: str) -> list[Excerpt]:
    """One for each `HloModule` header."""
    text = without_colours(text)
    headers = list(landmarks.HEADER.finditer(text))
    if headers and landmarks.BARE_INSTRUCTION.search(
        text
    ):  # then a header in a comment is only a comment
        headers = [each for each in headers if not _prefix_of(each).lstrip().startswith("//")]
    starts = [each.start() - len(_prefix_of(each)) for each in headers]
    excerpts, line, counted = [], 1, 0
    for header, (start, end) in zip(headers, pairwise([*starts, len(text)]), strict=True):
        line, counted = line + text.count("\n", counted, start), start
        if start < end:
            body = " " * (header.start() - start) + text[header.start() : end]
            excerpts.append(Excerpt(header[1], _undressed(body), line))
    # Prose and logs mention modules too. But a header alone may be a paste that was cut off.
    with_code = [each for each in excerpts if _has_body(each.text)]
    return (
        with_code or [each for each in excerpts if each.text.lstrip().startswith("HloModule")][:1]
    )


def partial_modules(text: str) -> list[Excerpt]:
    """Computations without a header or, failing those, loose instructions."""
    text = _undressed(without_colours(text), first_line=True)
    start = landmarks.BARE_COMPUTATION.search(text) or landmarks.BARE_INSTRUCTION.search(text)
    if start is None:
        return []
    tables = landmarks.STACK_TABLES.search(text, 0, start.start())
    return [_excerpt("", text, (tables or start).start(), len(text))]


def stablehlo_modules(text: str) -> list[Excerpt]:
    if not landmarks.STABLEHLO.search(text):
        return []
    text = without_colours(text)
    if not landmarks.BARE_CODE.search(text) and (
        example := landmarks.PREFIXED_OPERATION.search(text)
    ):
        text = without_prefix(text, example[0])
    text = landmarks.MLIR_LEAD_IN.sub(lambda match: " " * len(match[0]), text)
    openers = (
        list(landmarks.MLIR_MODULE.finditer(text))
        or list(landmarks.MLIR_FUNCTION.finditer(text))[:1]
    )
    excerpts, previous = [], 0
    for opener, limit in zip(openers, [*(each.start() for each in openers[1:]), len(text)]):
        # Locations are defined in `#loc1 = ...` lines on both sides of the module.
        alias = landmarks.MLIR_ALIAS.search(text, previous, opener.start())
        closers = list(landmarks.MLIR_END.finditer(text, opener.start(), limit))
        previous = _line_end(text, closers[-1].start() if closers else opener.start())
        name = landmarks.MLIR_NAME.match(text, opener.end())
        start = (alias or opener).start()
        excerpts.append(
            _excerpt(name[1] if name else "main", text, start, previous if closers else limit)
        )
    return excerpts


def _excerpt(name: str, text: str, start: int, end: int) -> Excerpt:
    return Excerpt(name, text[start:end], text.count("\n", 0, start) + 1)


def _prefix_of(match: re.Match[str]) -> str:
    return match.string[match.string.rfind("\n", 0, match.start()) + 1 : match.start()]


def _line_end(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end


def _has_body(text: str) -> bool:
    return bool(
        landmarks.BARE_COMPUTATION.search(text) or landmarks.PREFIXED_INSTRUCTION.search(text)
    )


def _undressed(text: str, first_line: bool = False) -> str:
    """`text` without the prefix that its instructions have, unless some have none."""
    if not landmarks.BARE_INSTRUCTION.search(text):
        text = without_prefix(text, next(_instruction_prefixes(text), ""))
    if (
        first_line
        and not landmarks.BARE_COMPUTATION.search(text)
        and (entry := landmarks.PREFIXED_ENTRY.search(text))
    ):
        text = text[: entry.start()] + " " * len(entry[0]) + text[entry.end() :]
    return without_log_lines(text)


def _instruction_prefixes(text: str) -> Iterator[str]:
    for match in landmarks.PREFIXED_INSTRUCTION.finditer(text):
        if not landmarks.OPEN_BRACE.search(match[0]):  # a computation written on one line
            yield match[0]
