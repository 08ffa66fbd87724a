"""The parser's fast path: instructions that stand one to a line, spaced as XLA prints them.

One regular expression cuts a line into name, shape and opcode, operands, and attributes. Real
modules repeat those pieces, so each is read once, by the ordinary readers, and then looked up by
its text. A line that is unusual or wrong is left to `Body.read_instruction`, which knows the whole
grammar and words the errors.
"""

import re
from collections.abc import Callable
from functools import partial
from sys import intern
from typing import Any, Generic, TypeVar

from hloscope.errors import Span
from hloscope.ir import Attrs, Instruction, Shape, tuple_shape
from hloscope.ir.attributes import CALLEE_ATTRIBUTES
from hloscope.text.attributes import (
    CONTROL_PREDECESSORS,
    INSTRUCTION_READERS,
    read_attributes,
    reader_for,
)
from hloscope.text.instructions import INLINE_OPCODES, NO_ATTRS, REWRITTEN_OPCODES, Body, agrees
from hloscope.text.literals import read_literal
from hloscope.text.scanner import NAME, Scanner, read_whole
from hloscope.text.shapes import read_shape

# `[^x]*` with a single x scans several times faster than any other class, and so is preferred even
# where it lets through too much: the pieces are checked when they are first read.
_LINE = re.compile(
    rf"\n[ \t]*+(ROOT )?+%?+({NAME}) = "
    r"((?:[a-z][^ ]*+|\([^)]*+\)(?= )|\(.*?\)) [a-z][^(]*+)"  # shape and opcode
    # One or two plain operands, as most ops have, or else all that is in the parentheses.
    rf"\((?:%?+({NAME})(?:, %?+({NAME}))?+|([^)]*+(?:\)(?:[}}(A-Z]| %)[^)]*+)*+))\)"
    r"(.*+)(?=\n\s*+(?:[%}]|[A-Za-z_][^ ]*+ ))"  # attributes, if the next line adds none
)
_OPCODE = re.compile(NAME)
_NAME = re.compile(rf"%?({NAME})")
_NUMBER = re.compile(r"[0-9]{1,18}")
_METADATA = re.compile(r'(?:[a-z_]++=(?:"[^"]*+(?<!\\)"|[0-9]++) ?+)*+(?=\})')
_INDEX_COMMENT = re.compile(r"/\*index=[0-9]++\*/")
_NEXT_ATTRIBUTE = re.compile(r", (?=[a-z][a-z_-]*+=)")
_CALLEES = frozenset(CALLEE_ATTRIBUTES)
_LONGEST_SHARED_CONSTANT = 200

Key = TypeVar("Key")
Value = TypeVar("Value")


class _Memo(dict[Key, Value], Generic[Key, Value]):
    """A function's results, found by indexing: faster than `functools.cache`, and short-lived."""

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self._compute = compute

    def __missing__(self, key: Key) -> Value:
        value = self[key] = self._compute(key)
        return value


# Plain tuples, which unpack faster than named ones.
_Head = tuple[Shape, str, int, "_Memo[str, Attrs | None] | None"]
"""Shape, opcode, the opcode's length and, for a parameter or constant, its attributes by text."""
_Tail = tuple[Attrs, str, bool]
"""Attributes, metadata and whether the attributes name a computation."""


class LineReader:
    """Holds the pieces that one module has shown so far, and None for those that are not plain."""

    def __init__(self) -> None:
        self.shapes = _Memo(self._read_shape)
        self._heads = _Memo(self._read_head)
        self._tails = _Memo(self._read_tail)
        self._lists = _Memo(self._read_list)
        self._attributes = _Memo(_read_attribute)

    def read(self, body: Body) -> None:
        """Read instructions for as long as they are plain."""
        scanner, computation, ids = body.scanner, body.computation, body.ids
        text, id = scanner.text, body.module.next_id
        pos = text.rfind("\n", scanner.last_end, scanner.pos)
        if pos < 0:
            return
        line = scanner.span(scanner.pos).line
        heads, tails, find, put = self._heads, self._tails, ids.get, computation.put
        cut = _LINE.match
        new = tuple.__new__  # several times faster than a named tuple's own constructor
        while match := cut(text, pos):
            root, name, head_text, first, second, inside, tail_text = match.groups()
            head, tail = heads[head_text], tails[tail_text]
            if head is None or tail is None or name in ids or (root and computation.root_id >= 0):
                break
            shape, opcode, length, inlines = head
            attrs, metadata, calls = tail
            operands: tuple[int | None, ...] = ()
            if inlines is not None:
                if first or (inline := inlines[inside]) is None:
                    break
                attrs = {**attrs, **inline} if attrs else inline
            else:
                if first:
                    operands = (find(first), find(second)) if second else (find(first),)
                elif inside:
                    operands = self._operands(body, inside)
                if None in operands:
                    break
            span = new(Span, (line, match.end(3) - length - pos, length))
            fields = (id, name, opcode, shape, operands, attrs, metadata, span)
            put(instruction := new(Instruction, fields))
            ids[name] = id
            if root:
                computation.root_id = id
            if calls:
                body.callers.append(instruction)
            id += 1
            line += 1
            pos = match.end()
        if id > body.module.next_id:
            body.module.next_id = id
            scanner.jump(pos + 1, line)

    def _operands(self, body: Body, inside: str) -> tuple[int | None, ...]:
        """Any number, with or without their shapes. None stands for one that is not plain."""
        found = []
        for piece in [inside] if inside[0] == "(" else _split(inside):
            shape_text, _, name = piece.rpartition(" ")
            id = body.ids.get(name.removeprefix("%"))
            if shape_text and id is not None:
                shape, actual = self.shapes[shape_text], body.computation[id].shape
                if shape is not actual and not (shape and agrees(shape, actual)):
                    id = None
            found.append(id)
        return tuple(found)

    def _read_shape(self, text: str) -> Shape | None:
        if "\n" in text:
            return None
        if text.rfind("(") == 0 and text[-1] == ")" and len(text) > 2:
            elements = [self.shapes[each] for each in _split(text[1:-1])]
            if None not in elements:
                return tuple_shape(filter(None, elements))
        return read_whole(read_shape, text)

    def _read_head(self, text: str) -> _Head | None:
        shape_text, _, opcode = text.rpartition(" ")
        shape = self.shapes[shape_text]
        if shape is None or opcode in REWRITTEN_OPCODES or not _OPCODE.fullmatch(opcode):
            return None
        inlines = _Memo(partial(_read_inline, opcode, shape)) if opcode in INLINE_OPCODES else None
        return shape, intern(opcode), len(opcode), inlines

    def _read_tail(self, text: str) -> _Tail | None:
        """Metadata differs from line to line, so it is cut out to let the rest repeat."""
        before, marker, after = text.rstrip().partition(", metadata={")
        first = self._lists[before]
        if first is None or not marker:
            return first
        match = _METADATA.match(after)
        if match is None:
            return None
        if after := after[match.end() + 1 :]:
            first = self._lists[before + after]
        return first and (first[0], match[0], first[2])

    def _read_list(self, text: str) -> _Tail | None:
        if not text:
            return NO_ATTRS, "", False
        nothing, *pieces = _NEXT_ATTRIBUTE.split(text)
        attrs = dict(filter(None, map(self._attributes.__getitem__, pieces)))
        if nothing or len(attrs) < len(pieces):  # a comma inside a value, or a key given twice
            attrs = read_whole(partial(read_attributes, readers=INSTRUCTION_READERS), text) or {}
        if not attrs or CONTROL_PREDECESSORS in attrs or "metadata" in attrs:
            return None
        return attrs, "", not _CALLEES.isdisjoint(attrs)


def _split(text: str) -> list[str]:
    return (_INDEX_COMMENT.sub("", text) if "/" in text else text).split(", ")


def _read_attribute(text: str) -> tuple[str, Any] | None:
    key, _, written = text.partition("=")
    read, key = reader_for(key, INSTRUCTION_READERS), intern(key)
    # Channels and callees rarely repeat.
    if read is Scanner.integer and _NUMBER.fullmatch(written):
        return key, int(written)
    if read is Scanner.name and (name := _NAME.fullmatch(written)):
        return key, name[1]
    value = read_whole(read, written)
    return None if value is None else (key, value)


def _read_inline(opcode: str, shape: Shape, text: str) -> Attrs | None:
    if opcode == "parameter":
        return {"number": int(text)} if _NUMBER.fullmatch(text) else None
    if len(text) > _LONGEST_SHARED_CONSTANT or shape.nbytes > 16 * len(text) or "\n" in text:
        return None
    literal = read_whole(partial(read_literal, shape=shape), text)
    # Two elided constants may differ, so they must not share one Literal.
    return {"value": literal} if literal and literal.arrays is not None else None
