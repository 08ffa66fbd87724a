"""Reads the instructions of one computation."""

import difflib
import re

from hloscope.errors import MalformedHlo, Span
from hloscope.ir import Attrs, Computation, Instruction, Module, Shape, tuple_shape
from hloscope.ir.instruction import NO_ATTRS
from hloscope.ops import OPS
from hloscope.text.asynchronous import ASYNC_OPCODES, ASYNC_STARTS
from hloscope.text.attributes import CONTROL_PREDECESSORS, Reader, read_attributes
from hloscope.text.inference import inferred_shape
from hloscope.text.literals import read_literal
from hloscope.text.scanner import GAP, NAME, Scanner
from hloscope.text.shapes import SHAPE_START, read_shape

INSTRUCTION_START = re.compile(rf"(?:(ROOT)(?![\w.-]){GAP})?%?({NAME}){GAP}=")

_OPCODE = re.compile(rf"({NAME}){GAP}\(")
_OPERAND = re.compile(rf"%?({NAME})(?!{GAP}\()")
_LEAF = re.compile(r"#([0-9]{1,9})")

INLINE_OPCODES = ("parameter", "constant")  # an attribute stands in the place of their operands
# Today's names for what TensorFlow 1.x printed.
_LEGACY_OPCODES: dict[str, tuple[str, Attrs]] = {
    "equal-to": ("compare", {"direction": "EQ"}),
    "not-equal-to": ("compare", {"direction": "NE"}),
    "less-than": ("compare", {"direction": "LT"}),
    "less-than-or-equal-to": ("compare", {"direction": "LE"}),
    "greater-than": ("compare", {"direction": "GT"}),
    "greater-than-or-equal-to": ("compare", {"direction": "GE"}),
    "cross-replica-sum": ("all-reduce", {}),
    "generate-token": ("after-all", {}),
}
_RENAMED = _LEGACY_OPCODES | ASYNC_OPCODES
REWRITTEN_OPCODES = frozenset({*_RENAMED, *ASYNC_STARTS, "recv-done"})


class Body:
    """A computation that is being read, and the names that its instructions can refer to."""

    takes_outside_operands = False

    def __init__(
        self, module: Module, scanner: Scanner, readers: dict[str, Reader], name: str
    ) -> None:
        self.module = module
        self.scanner = scanner
        self.computation = Computation(name)
        self.ids: dict[str, int] = {}
        self.calls: list[tuple[Span, tuple[str, ...]]] = []  # where, and of which computations
        self.unnamed: list[Instruction] = []
        self.sugared: list[int] = []  # ids of the `foo-start`s to spell out
        self._readers = readers
        self._leaves: dict[tuple[int, int], Instruction] = {}

    @property
    def callees(self) -> list[str]:
        return [name for _, names in self.calls for name in names]

    def read_instruction(self) -> None:
        """`ROOT? name = shape? opcode(operands), key=value, ...`"""
        scanner = self.scanner
        start = scanner.require(INSTRUCTION_START, "an instruction, or `}` after the last")
        instruction = self._read_operation(start[2], self._read_optional_shape())
        name = instruction.name
        if name in self.ids:
            first = self.computation[self.ids[name]].span
            hint = f"It is first defined on line {first.line}." if first else ""
            raise scanner.error(f"`{name}` is defined twice", start.start(2), hint)
        self.ids[name] = instruction.id
        if start[1]:
            if self.computation.root_id >= 0:
                hint = f"`{self.computation.root}` is the first."
                raise scanner.error("a computation has only one ROOT", start.start(), hint)
            self.computation.root_id = instruction.id

    def finish(self) -> Computation:
        if self.computation.root_id < 0:
            self.computation.root_id = [*self.computation.records][-1]
        return self.computation

    def add(
        self,
        name: str,
        opcode: str,
        shape: Shape,
        operands: tuple[int, ...],
        attrs: Attrs,
        span: Span,
        metadata: str = "",
    ) -> Instruction:
        """An empty `name` is filled in once all of the module's names are known."""
        id = self.id_for(name)
        instruction = Instruction(id, name, opcode, shape, operands, attrs, metadata, span)
        self.computation.put(instruction)
        if callees := instruction.callees:
            self.calls.append((span, callees))
        if not name:
            self.unnamed.append(instruction)
        return instruction

    def id_for(self, name: str) -> int:
        return self.module.fresh_id()

    def undefined(self, name: str, shape: Shape | None, at: int) -> Instruction:
        """What to do about an operand that no instruction so far defines."""
        if not name:
            raise self.scanner.expected("an operand")
        definition = re.compile(rf"(?<![\w.-]){re.escape(name)}\s+=")
        closer = _BODY_END.search(self.scanner.text, at)
        end = closer.start() if closer else len(self.scanner.text)
        if later := definition.search(self.scanner.text, at, end):
            line = self.scanner.line_at(later.start())
            hint = f"Operands come before their users: move line {line} up."
        else:
            hint = suggestion(name, list(self.ids))
        raise self.scanner.error(f"`{name}` is not defined", at, hint)

    def _read_optional_shape(self) -> Shape | None:
        return read_shape(self.scanner) if self.scanner.peek(SHAPE_START) else None

    def _read_operation(self, name: str, shape: Shape | None) -> Instruction:
        """From the opcode on. An operation without a name is an operand, and has no attributes."""
        scanner = self.scanner
        match = scanner.require(_OPCODE, "an opcode and its operands, such as add(x, y)")
        span = scanner.span(match.start(), len(match[1]))
        opcode, attrs = _RENAMED.get(match[1], (match[1], NO_ATTRS))
        operands: list[Instruction] = []
        if opcode in INLINE_OPCODES:
            attrs = self._read_inline_attribute(opcode, shape, span)
        elif not scanner.sees(")"):
            operands.append(self._read_operand())
            while scanner.accept(","):
                operands.append(self._read_operand())
        scanner.expect(")", f"to close {match[1]}(")
        written = read_attributes(scanner, self._readers, _is_known(opcode)) if name else {}
        metadata = written.pop("metadata", "")
        named = written.pop(CONTROL_PREDECESSORS, ())
        before = [self._find(each, span) for each in named if not self._is_omitted(each)]
        if written:
            attrs = {**written, **attrs}
        shape = shape or inferred_shape(self.module, opcode, operands, attrs, span)
        if opcode == "recv-done" and operands and len(sent := operands[0].shape.elements) == 3:
            shape = tuple_shape([sent[0], sent[2]])  # XLA ignores what is written
        ids = tuple([operand.id for operand in operands])
        instruction = self.add(name, opcode, shape, ids, attrs, span, metadata)
        if opcode in ASYNC_STARTS:
            if len(shape.elements) < 2:
                hint = "Write its shape as ((operands), result, context)."
                raise MalformedHlo(f"{opcode} cannot give {shape}", span, hint)
            self.sugared.append(instruction.id)
        for predecessor in before:
            self.computation.add_control_edge(predecessor.id, instruction.id)
        return instruction

    def _read_inline_attribute(self, opcode: str, shape: Shape | None, span: Span) -> Attrs:
        if shape is None:
            hint = f"Write it before the opcode, as in `x = f32[] {opcode}(0)`."
            raise MalformedHlo(f"a {opcode} needs a shape", span, hint)
        if opcode == "constant":
            return {"value": read_literal(self.scanner, shape)}
        start = self.scanner.pos
        number = self.scanner.integer()
        if number < 0:
            raise self.scanner.error("parameters are numbered from 0", start)
        return {"number": number}

    def _read_operand(self) -> Instruction:
        scanner = self.scanner
        shape = self._read_optional_shape()
        start = scanner.pos
        match = scanner.take(_OPERAND)
        if match is None:
            if not scanner.peek(_OPCODE):
                return self.undefined("", shape, start)
            with scanner.nesting("operands"):
                return self._read_operation("", shape)
        name = match[1]
        if name not in self.ids and self.takes_outside_operands:
            while leaf := scanner.take(_LEAF):  # only this element of it is known to exist
                name += f".element_{leaf[1]}"
        id = self.ids.get(name)
        operand = self.undefined(name, shape, start) if id is None else self.computation[id]
        while leaf := scanner.take(_LEAF):
            operand = self._leaf(operand, int(leaf[1]), scanner.span(start, leaf.end() - start))
        if shape and not agrees(shape, operand.shape):
            written = scanner.since(start)
            message = f"`{written}` is {operand.shape}, but is written here as {shape}"
            raise scanner.error(message, start, "The shapes of operands may be left out.")
        return operand

    def _leaf(self, whole: Instruction, index: int, span: Span) -> Instruction:
        """The `get-tuple-element` that `whole#index` stands for."""
        if (whole.id, index) not in self._leaves:
            if not whole.shape.is_tuple or index >= len(whole.shape.elements):
                raise MalformedHlo(f"{whole.shape} has no element {index}", span)
            shape, attrs = whole.shape.elements[index], {"index": index}
            leaf = self.add("", "get-tuple-element", shape, (whole.id,), attrs, span)
            self._leaves[whole.id, index] = leaf
        return self._leaves[whole.id, index]

    def _is_omitted(self, name: str) -> bool:
        """A dump that writes `%t#0` has no line for that element, yet names it in control edges."""
        is_element = name.startswith("get-tuple-element") and name not in self.ids
        return is_element and "#" in self.scanner.text

    def _find(self, name: str, span: Span) -> Instruction:
        if name not in self.ids:
            hint = suggestion(name, list(self.ids))
            raise MalformedHlo(f"the control predecessor `{name}` is not defined", span, hint)
        return self.computation[self.ids[name]]


_BODY_END = re.compile(r"^[ \t]*\}", re.MULTILINE)


def _is_known(opcode: str) -> bool:
    """Whether its attributes have their usual types. A permute's `slice_sizes` are nested."""
    return opcode in ASYNC_STARTS or (opcode in OPS and not opcode.startswith("collective-permute"))


def agrees(written: Shape, actual: Shape) -> bool:
    """Whether a shape that repeats another is the same. `?` stands for any extent."""
    return written is actual or written.compatible(actual) or "?" in f"{written}{actual}"


def suggestion(name: str, names: list[str]) -> str:
    # Comparing names is slow, and the one that was meant is nearly always close by.
    close = difflib.get_close_matches(name[:100], [each[:100] for each in names[-500:]], 1)
    return f"Did you mean `{close[0]}`?" if close else ""
