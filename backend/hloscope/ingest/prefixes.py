"""Blanks what logs, quotes and comments put before each line.

No log format is known here. The prefixes of lines that are plainly code are taken as examples.
Numbers may vary, and so may the words that differ between examples. Blanking with spaces keeps
every line and column in place.
"""

import re
from itertools import islice

_EXAMPLES = 200
COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]")
_PIECE = re.compile(r"[0-9]++(?!\w)|\w++|\S")
_TIMESTAMPED = re.compile(
    r"^[^\n={}\"]{0,40}?[0-9]{2}:[0-9]{2}:[0-9]{2}(?![^\n]*?(?: = |[{}][ \r]*$)).*+", re.MULTILINE
)


def blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def without_colours(text: str) -> str:
    return COLOUR.sub(blank, text) if "\x1b" in text else text


def without_prefix(text: str, before_code: re.Pattern[str]) -> str:
    """`text`, with spaces wherever a line starts like those that `before_code` matches."""
    prefixes = [match[0].strip() for match in islice(before_code.finditer(text), _EXAMPLES)]
    # One that ends in a brace is the start of a computation written on one line.
    examples = [_PIECE.findall(each) for each in prefixes if not each.endswith("{")]
    # Longer ones hold more than the prefix, such as a comment that quotes an instruction.
    shortest = min(examples, key=len, default=[])
    if not shortest:
        return text
    columns = zip(*(each for each in examples if len(each) == len(shortest)), strict=True)
    choices = ("|".join(dict.fromkeys(map(_like, sorted(each, key=len)[::-1]))) for each in columns)
    pattern = "".join(rf"[^\S\n]*+(?:{choice})" for choice in choices)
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
