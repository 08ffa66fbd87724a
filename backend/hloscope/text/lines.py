"""The parser's fast path: instructions that stand one to a line, spaced as XLA prints them.

One regular expression cuts a line into name, shape and opcode, operands, and attributes. Real
modules repeat those pieces, so each is read once, by the ordinary readers, and then looked up by
its text. A line that is unusual or wrong is left to `Body.read_instruction`, which knows the whole
grammar and words the errors.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from sys import intern
from typing import Any, TypeVar

from hloscope.errors import Span
from hloscope.ir import Attrs, Instruction, Shape
from hloscope.ir.instruction import NO_ATTRS
from hloscope.memo import Memo
from hloscope.text.attributes import (
    CONTROL_PREDECESSORS,
    INSTRUCTION_READERS,
    read_attributes,
    reader_for,
)
from hloscope.text.inference import callees_in
from hloscope.text.instructions import INLINE_OPCODES, REWRITTEN_OPCODES, Body, agrees
from hloscope.text.literals import plain_literal, read_literal
from hloscope.text.scanner import NAME, Scanner, read_whole
from hloscope.text.shapes import plain_array, read_shape, split_list

# `[^x]*` with a single x scans several times faster than any other class, and so is preferred even
# where it lets through too much: the pieces are checked when they are first read.
_LINE = re.compile(
    rf"\n[ \t]*+(ROOT )?+%?+({NAME}) = "
    r"((?:[a-z][^ ]*+|\([^)]*+\)(?= )|(?>\(.*?\)(?= [a-z]))) [a-z][^(]*+)"  # shape and opcode
    # One or two plain operands, as most ops have, or else all that is in the parentheses.
    rf"\((?:%?+({NAME})(?:, %?+({NAME}))?+|([^)]*+(?:\)(?:[}}(A-Z]| %)[^)]*+)*+))\)"
    r"(.*+)(?=\n\s*+(?:[%}]|[A-Za-z_][^ ]*+ ))"  # attributes, if the next line adds none
    r"|"  # or nothing, so that a search never leaves the line that it starts on
)
_OPCODE = re.compile(NAME)
_NAME = re.compile(rf"%?({NAME})")
_NUMBER = re.compile(r"[0-9]{1,18}")
_METADATA = re.compile(r'(?:[a-z_]++=(?:"[^"]*+(?<!\\)"|[0-9]++) ?+)*+(?=\})')
_NEXT_ATTRIBUTE = re.compile(r", (?!device_ids=)(?=[a-z][a-z_-]*+=)")  # that is a mesh's
_LONGEST_SHARED_CONSTANT = 200

Value = TypeVar("Value")


def _memo(read: Callable[[str], Value | None]) -> Memo[str, Value]:
    """What `read` makes of each piece of text. One that it gives None for is a KeyError."""

    def required(text: str) -> Value:
        if (value := read(text)) is None:
            raise KeyError(text)
        return value

    return Memo(required)


# Plain tuples, which unpack faster than named ones.
_Head = tuple[Shape, str, int, Memo[str, Attrs] | None]
"""Shape, opcode, the opcode's length and, for a parameter or constant, its attributes by text."""
_Tail = tuple[Attrs, str, tuple[str, ...]]
"""Attributes, metadata and the computations that the attributes name."""


class LineReader:
    """Caches the pieces of lines that it has met so far."""

    def __init__(self) -> None:
        self._shapes = _memo(_read_shape)
        self._heads = _memo(self._read_head)
        self._tails = _memo(self._read_tail)
        self._lists = _memo(self._read_list)
        self._attributes = _memo(_read_attribute)

    def read(self, body: Body) -> bool:
        """Read instructions for as long as they are plain, and tell whether `}` closed them."""
        body.module.next_id += len(self.read_lines(body, count(body.module.next_id)))
        return body.scanner.accept("}")

    def read_lines(self, body: Body, new_ids: Iterable[int]) -> list[Instruction]:
        """Read an instruction for each of `new_ids`, for as long as they are plain."""
        scanner, computation, ids = body.scanner, body.computation, body.ids
        text = scanner.text
        pos = text.rfind("\n", scanner.last_end, scanner.pos)
        records: list[Instruction] = []
        if pos < 0:
            return records
        line = scanner.line_at(scanner.pos)
        heads, tails, put = self._heads, self._tails, computation.put
        new = tuple.__new__  # several times faster than a named tuple's own constructor
        operands: tuple[int, ...]
        for id, match in zip(new_ids, _LINE.finditer(text, pos), strict=False):
            root, name, head_text, first, second, inside, tail_text = match.groups()
            if not name or name in ids or (root and computation.root_id >= 0):
                break
            try:
                shape, opcode, length, inlines = heads[head_text]
                attrs, metadata, callees = tails[tail_text]
                if inlines is not None:
                    operands = ()
                    if first:  # a word, such as `true`, passed for an operand
                        inside = text[match.end(3) + 1 : match.start(7) - 1]
                    attrs = {**attrs, **inlines[inside]} if attrs else inlines[inside]
                elif second:
                    operands = (ids[first], ids[second])
                else:
                    operands = (ids[first],) if first else self._operands(body, inside)
            except KeyError:
                break
            span = new(Span, (line, match.end(3) - length - pos, length))
            put(each := Instruction(id, name, opcode, shape, operands, attrs, metadata, span))
            records.append(each)
            ids[name] = id
            if root:
                computation.root_id = id
            if callees:
                body.calls.append((span, callees))
            line += 1
            pos = match.end()
        if records:
            scanner.jump(pos + 1, line, pos)
        return records

    def _operands(self, body: Body, inside: str) -> tuple[int, ...]:
        """The operands in a list of any length, with or without their shapes."""
        if "[" not in inside:
            names = split_list(inside) if inside else ()
            return tuple([body.ids[name.removeprefix("%")] for name in names])
        found = []
        for piece in [inside] if inside[0] == "(" else split_list(inside):
            shape_text, _, name = piece.rpartition(" ")
            found.append(id := body.ids[name.removeprefix("%")])
            if shape_text and not agrees(self._shapes[shape_text], body.computation[id].shape):
                raise KeyError(piece)
        return tuple(found)

    def _read_head(self, text: str) -> _Head | None:
        shape_text, _, opcode = text.rpartition(" ")
        shape = self._shapes[shape_text]
        if opcode in REWRITTEN_OPCODES or not _OPCODE.fullmatch(opcode):
            return None
        inlines = _memo(partial(_read_inline, opcode, shape)) if opcode in INLINE_OPCODES else None
        return shape, intern(opcode), len(opcode), inlines

    def _read_tail(self, text: str) -> _Tail | None:
        """Metadata and reducers differ from line to line: they are cut out, so the rest repeats."""
        before, marker, after = text.rstrip().partition(", metadata={")
        rest, applies, reducer = before.rpartition(", to_apply=")
        name = applies and _NAME.fullmatch(reducer)
        attrs, metadata, callees = self._lists[rest if name else before]
        if name:
            if callees:
                return None
            attrs, callees = {**attrs, "to_apply": name[1]}, (name[1],)
        if marker:
            if (match := _METADATA.match(after)) is None:
                return None
            metadata = match[0]
            if after := after[match.end() + 1 :]:
                attrs, _, callees = self._lists[before + after]
        return attrs, metadata, callees

    def _read_list(self, text: str) -> _Tail | None:
        if not text:
            return NO_ATTRS, "", ()
        nothing, *pieces = _NEXT_ATTRIBUTE.split(text)
        try:
            attrs = dict(map(self._attributes.__getitem__, pieces))
        except KeyError:
            attrs = {}
        if nothing or len(attrs) < len(pieces):  # a comma inside a value, or a key given twice
            attrs = read_whole(partial(read_attributes, readers=INSTRUCTION_READERS), text) or {}
        if not attrs or CONTROL_PREDECESSORS in attrs or "metadata" in attrs:
            return None
        return attrs, "", callees_in(attrs)


def _read_shape(text: str) -> Shape | None:
    return None if "\n" in text else plain_array(text) or read_whole(read_shape, text)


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
    if literal := plain_literal(text, shape):
        return {"value": literal}
    if len(text) > _LONGEST_SHARED_CONSTANT or shape.nbytes > 16 * len(text) or "\n" in text:
        return None
    literal = read_whole(partial(read_literal, shape=shape), text)
    # Two elided constants may differ, so they must not share one Literal.
    return {"value": literal} if literal and literal.arrays is not None else None
