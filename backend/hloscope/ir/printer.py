"""HLO text for modules, computations and instructions, which XLA and `hloscope.text` read back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from hloscope.ir.attribute_text import attribute_text, header_attribute_text, name_text, quoted
from hloscope.ir.computation import Computation
from hloscope.ir.instruction import Instruction
from hloscope.ir.literal_text import literal_text
from hloscope.ir.metadata import TABLE_NAMES
from hloscope.ir.shapes import Shape
from hloscope.ir.traversal import post_order

if TYPE_CHECKING:
    from hloscope.ir.module import Module


MISSING_CALLEES_NOTE = "// Called, but not part of this text:"
"""Marks a module made from a partial paste, so that the parser does not take the gaps for typos."""

# What stands between the parentheses of these opcodes, in the place of operands.
_INLINE_ATTRIBUTE = {"parameter": "number", "constant": "value"}


def print_module(module: Module, metadata: bool = True, max_elements: int | None = None) -> str:
    """The whole module. Constants of more than `max_elements` are elided, for display."""
    return "".join(line + "\n" for line, _ in module_lines(module, metadata, max_elements))


def module_lines(
    module: Module, metadata: bool = True, max_elements: int | None = None
) -> Iterator[tuple[str, Instruction | None]]:
    """Each line of `print_module`, with the instruction that it shows.

    An attribute that was written over several lines keeps its line breaks.
    """
    header = [f"{key}={header_attribute_text(key, value)}" for key, value in module.attrs.items()]
    yield ", ".join([f"HloModule {name_text(module.name)}", *header]), None
    if missing := _missing_callees(module):
        yield f"{MISSING_CALLEES_NOTE} {', '.join(missing)}", None
    if module.stack_frames and metadata:
        for title, rows in zip(TABLE_NAMES, module.stack_frames, strict=True):
            yield from (("", None), (title, None))
            yield from ((f"{number} {row}", None) for number, row in enumerate(rows, 1))
    printer = _Printer(metadata, max_elements)
    for name in post_order(module.computations, module.callees):
        yield "", None
        prefix = "ENTRY " if name == module.entry_name else ""
        yield from _computation_lines(module.computations[name], prefix, printer)


def _missing_callees(module: Module) -> list[str]:
    bodies = module.computations
    called = (name for body in bodies.values() for name in body.callees)
    return list(dict.fromkeys(name for name in called if name not in bodies))


def _computation_lines(
    computation: Computation, prefix: str, printer: _Printer
) -> Iterator[tuple[str, Instruction | None]]:
    yield f"{prefix}{name_text(computation.name)} {{", None
    instructions = computation.post_order()  # changes nothing, unless a pass is under way
    names = _distinct_names(instructions)
    for each in instructions:
        indent = "  ROOT " if each.id == computation.root_id else "  "
        yield indent + printer.line(computation, each, names), each
    thread = {"execution_thread": quoted(computation.thread)} if computation.thread else {}
    attrs = [f"{key}={value}" for key, value in {**thread, **computation.attrs}.items()]
    yield ", ".join(["}", *attrs]), None


def _distinct_names(instructions: list[Instruction]) -> dict[int, str]:
    """Names need only be unique within a computation, so moving instructions can repeat one."""
    names = {each.id: name_text(each.name) for each in instructions}
    taken, seen = set(names.values()), set()
    if len(taken) < len(names):
        for position, (id, name) in enumerate(names.items()):
            while name in seen or (name != names[id] and name in taken):
                name = f"{name}.{position}"
            names[id] = name
            seen.add(name)
    return names


def print_instruction(
    computation: Computation,
    instruction: Instruction,
    metadata: bool = True,
    max_elements: int | None = None,
) -> str:
    """One line, without indentation or `ROOT`."""
    related = [instruction, *computation.operands(instruction)]
    related += computation.control_predecessors(instruction)
    names = {each.id: name_text(each.name) for each in related}
    return _Printer(metadata, max_elements).line(computation, instruction, names)


class _Printer:
    """Instructions share their attributes, so each set of those is put into words once."""

    def __init__(self, metadata: bool, max_elements: int | None) -> None:
        self._metadata, self._max_elements = metadata, max_elements
        self._texts: dict[tuple[str, Shape, int], tuple[str, str]] = {}

    def line(self, computation: Computation, each: Instruction, names: Mapping[int, str]) -> str:
        if (texts := self._texts.get(key := (each.opcode, each.shape, id(each.attrs)))) is None:
            texts = self._texts[key] = self._around_operands(each)
        operands = ", ".join([names[operand] for operand in each.operands])
        line = f"{names[each.id]} = {texts[0]}{operands}{texts[1]}"
        if computation.has_any_control_edges and (before := computation.control_predecessors(each)):
            line += f", control-predecessors={{{', '.join(names[x.id] for x in before)}}}"
        return f"{line}, metadata={{{each.metadata}}}" if each.metadata and self._metadata else line

    def _around_operands(self, each: Instruction) -> tuple[str, str]:
        inline = _INLINE_ATTRIBUTE.get(each.opcode)
        if each.opcode == "constant":
            inside = literal_text(each.attrs["value"], each.shape, self._max_elements)
        else:
            inside = str(each.attrs[inline]) if inline else ""
        others = (item for item in each.attrs.items() if item[0] != inline)
        after = "".join([f", {key}={attribute_text(key, value)}" for key, value in others])
        return f"{each.shape} {each.opcode}({inside}", f"){after}"
