"""Blanks what logs, quotes and comments put before each line.

No log format is known here. The prefix of one line that is plainly code is taken as an example,
and its numbers are allowed to vary. Blanking with spaces keeps every line and column in place.
"""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]")
_PIECE = re.compile(r"[0-9]++(?!\w)|\w++|\S")
_TIMESTAMPED = re.compile(
    r"^[^\n={}\"]{0,40}?[0-9]{2}:[0-9]{2}:[0-9]{2}(?![^\n]*?(?: = |[{}][ \r]*$)).*+", re.MULTILINE
)


def blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def without_colours(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub(blank, text) if "\x1b" in text else text


def without_prefix(text: str, example: str) -> str:
    """`text`, with spaces wherever a line starts like `example`."""
    if not example.strip():
        return text
    pattern = "".join(rf"[^\S\n]*+{_like(piece)}" for piece in _PIECE.findall(example))
    return re.sub(f"^{pattern}", blank, text, flags=re.MULTILINE)


def without_log_lines(text: str) -> str:
    """Blanks the messages that other threads logged in the middle of a module."""
    return _TIMESTAMPED.sub(blank, text) if re.search(":[0-9][0-9]:[0-9]", text) else text


def _like(piece: str) -> str:
    if piece.isdigit():
        return "[0-9]++"
    if any(char.isdigit() for char in piece) or re.fullmatch("[0-9a-f]{4,}", piece):
        return r"\w++"  # I0314, 14T09 or an id in hexadecimal
    return re.escape(piece)
