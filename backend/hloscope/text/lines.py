"""The parser's fast path: instructions that stand one to a line, spaced as XLA prints them.

One regular expression cuts a line into shape, operands and attributes. Real modules repeat those
pieces, so each is read once, by the ordinary readers, and then looked up by its text. Any line
that is unusual or wrong is left to `Body.read_instruction`, which knows the whole grammar.
"""

import re
from collections.abc import Callable
from sys import intern
from typing import Generic, NamedTuple, TypeVar

from hloscope.errors import Span
from hloscope.ir import Attrs, Instruction, Shape
from hloscope.ir.attributes import CALLEE_ATTRIBUTES
from hloscope.text.attributes import CONTROL_PREDECESSORS, INSTRUCTION_READERS, read_attributes
from hloscope.text.instructions import NO_ATTRS, Body, agrees
from hloscope.text.legacy import LEGACY_OPCODES
from hloscope.text.literals import read_literal
from hloscope.text.scanner import NAME, STRING, read_whole
from hloscope.text.shapes import read_shape

_LINE = re.compile(
    rf"(ROOT )?+%?+({NAME}) = ([a-z][^ ]*+|\(.*?\)) ([a-z][a-z0-9-]*+)"
    r"\(([^()\n]*+(?:\([^()\n]*+\)[^()\n]*+)*+)\)"
    r"(.*+)(\n)[ \t]*+(?=[%}]|[A-Za-z_][\w.-]*+ )"
)
_METADATA = re.compile(rf"""((?:[^{{}}"'/]++|{STRING})*+)\}}""")
_INDEX_COMMENT = re.compile(r"/\*index=[0-9]++\*/")
_REWRITTEN = frozenset({*LEGACY_OPCODES, "recv-done"})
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


class _Tail(NamedTuple):
    """All that follows an instruction's operands."""

    attrs: Attrs
    metadata: str
    calls: bool


class LineReader:
    """Holds what has been read so far in one module."""

    def __init__(self) -> None:
        self._shapes = _Memo[str, Shape | None](lambda text: read_whole(read_shape, text))
        self._lists = _Memo(_read_list)
        self._tails = _Memo(self._read_tail)
        self._inline = _Memo(_read_inline)

    def read(self, body: Body) -> None:
        """Read instructions for as long as they are plain."""
        scanner, computation, ids, module = body.scanner, body.computation, body.ids, body.module
        text, pos = scanner.text, scanner.pos
        match = _LINE.match(text, pos)
        if match is None:
            return
        line, column, _ = scanner.span(pos)
        before_line = pos - column
        shapes, tails, new = self._shapes, self._tails, tuple.__new__
        while match:
            root, name, shape_text, opcode, inside, tail_text, _ = match.groups()
            shape, tail = shapes[shape_text], tails[tail_text]
            if not (shape and tail) or name in ids or opcode in _REWRITTEN:
                break
            attrs, metadata, calls = tail
            operands: tuple[int, ...] | None = ()
            if opcode in ("parameter", "constant"):
                inline = self._inline[opcode, shape, inside]
                if inline is None:
                    break
                attrs = {**attrs, **inline} if attrs else inline
            elif inside:
                try:
                    operands = tuple([ids[each] for each in inside.replace("%", "").split(", ")])
                except KeyError:
                    operands = self._annotated_operands(body, inside)
            if operands is None or (root and computation.root_id >= 0):
                break
            id = ids[name] = module.fresh_id()
            if root:
                computation.root_id = id
            # Named tuples are made several times faster this way than by their constructors.
            span = new(Span, (line, match.start(4) - before_line, len(opcode)))
            fields = (id, name, intern(opcode), shape, operands, attrs, metadata, span)
            instruction = new(Instruction, fields)
            computation.put(instruction)
            if calls:
                body.callers.append(instruction)
            line, before_line, pos = line + 1, match.start(7), match.end()
            match = _LINE.match(text, pos)
        scanner.advance(pos)

    def _annotated_operands(self, body: Body, inside: str) -> tuple[int, ...] | None:
        """Operands that come with their shapes, or with `/*index=5*/` comments."""
        if inside[0] == "(":
            pieces = [inside]
        else:
            pieces = (_INDEX_COMMENT.sub("", inside) if "/" in inside else inside).split(", ")
        found = []
        for piece in pieces:
            shape_text, _, name = piece.rpartition(" ")
            id = body.ids.get(name.removeprefix("%"))
            if id is None:
                return None
            if shape_text:
                shape = self._shapes[shape_text]
                if not (shape and agrees(shape, body.computation[id].shape)):
                    return None
            found.append(id)
        return tuple(found)

    def _read_tail(self, text: str) -> _Tail | None:
        """Metadata differs from line to line, so it is cut out to let the rest repeat."""
        head, marker, rest = text.rstrip().partition(", metadata={")
        metadata = ""
        if marker:
            match = _METADATA.match(rest)
            if match is None:
                return None
            metadata, rest = match[1], rest[match.end() :]
        first, second = self._lists[head], self._lists[rest]
        if not (first and second) or not first.attrs.keys().isdisjoint(second.attrs):
            return None
        attrs = {**first.attrs, **second.attrs} if second.attrs else first.attrs
        return _Tail(attrs, metadata, first.calls or second.calls)


def _read_list(text: str) -> _Tail | None:
    attrs = read_whole(lambda scanner: read_attributes(scanner, INSTRUCTION_READERS), text)
    if attrs is None or CONTROL_PREDECESSORS in attrs or "metadata" in attrs:
        return None
    return _Tail(attrs or NO_ATTRS, "", not attrs.keys().isdisjoint(CALLEE_ATTRIBUTES))


def _read_inline(key: tuple[str, Shape, str]) -> Attrs | None:
    opcode, shape, text = key
    if opcode == "parameter":
        plain = text.isascii() and text.isdigit() and len(text) < 10
        return {"number": int(text)} if plain else None
    if len(text) > _LONGEST_SHARED_CONSTANT or shape.nbytes > 16 * len(text):
        return None
    literal = read_whole(lambda scanner: read_literal(scanner, shape), text)
    # Two elided constants may differ, so they must not share one Literal.
    return {"value": literal} if literal and literal.arrays is not None else None
