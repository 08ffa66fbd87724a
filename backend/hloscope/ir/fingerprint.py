"""Hashes of what a module means, blind to names and metadata."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from hloscope.ir.attributes import CALLEE_KEYS, Literal
from hloscope.ir.computation import Computation
from hloscope.ir.instruction import Attrs, Instruction
from hloscope.ir.shapes import Shape
from hloscope.ir.traversal import post_order

if TYPE_CHECKING:
    from hloscope.ir.module import Module

Row = tuple[str, Shape, tuple[int, ...], tuple[int, ...], Hashable, bool]
"""Opcode, shape, positions of operands and of control predecessors, attributes, and if the root."""

Canonical = dict[int, tuple[Attrs, Hashable]]
"""By their identity, attributes with their `canonical_attrs`. Clones share their attributes."""

_REPLACED = CALLEE_KEYS | {"value"}


def digest(*parts: object) -> str:
    """A hash of values whose `repr` says all about them."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def fingerprint(module: Module) -> str:
    return digest(_header(module), Fingerprints(module)[module.entry_name])


class Fingerprints(dict[str, str]):
    """By name, a hash of each computation with all that it calls. Each is made when first read."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._known: dict[Hashable, str] = {}  # layers repeat their reducers and fusions
        self._canonical: Canonical = {}

    def __missing__(self, name: str) -> str:
        for each in post_order([name], self._missing_callees):
            self[each] = self._hash(self._module.computations[each])
        return self[name]

    def _missing_callees(self, name: str) -> list[str]:
        return [each for each in self._module.callees(name) if each not in self]

    def _hash(self, computation: Computation) -> str:
        own = computation.thread, *computation.attrs.items()
        memo, key = computation.memo, (Fingerprints, own, *map(self.get, computation.callees))
        if (found := memo.get(key)) is None:
            rows = fingerprint_rows(computation, self, self._canonical)
            if (found := self._known.get((rows, own))) is None:
                listed = [(*row[:2], list(row[2]), list(row[3]), *row[4:]) for row in rows]
                found = self._known[rows, own] = digest(listed, _own(computation))
            memo[key] = found
        return found

    def of_body(self, computation: Computation) -> str:
        """It need not be in the module, if all that it calls is."""
        self.update([(name, self[name]) for name in computation.callees])
        return self._hash(computation)

    def of_attrs(self, instruction: Instruction) -> Hashable:
        if CALLEE_KEYS.isdisjoint(instruction.attrs):
            return canonical_attrs(instruction, self)
        return canonical_attrs(instruction, {name: self[name] for name in instruction.callees})


def canonical_attrs(instruction: Instruction, callees: Mapping[str, str]) -> Hashable:
    """The attributes in a fixed order, with constants and callees replaced by their hashes."""
    attrs = instruction.attrs
    if _REPLACED.isdisjoint(attrs):
        return tuple(sorted(attrs.items()) if len(attrs) > 1 else attrs.items())
    return tuple([(key, _canonical(key, attrs[key], callees)) for key in sorted(attrs)])


def _header(module: Module) -> object:
    # The signature binds whether or not the header spells it out.
    return sorted({**module.attrs, "entry_computation_layout": module.signature}.items())


def fingerprint_rows(
    computation: Computation, callees: Mapping[str, str], known: Canonical | None = None
) -> tuple[Row, ...]:
    """What a fingerprint sees of each instruction."""
    records, root_id, known = (
        computation.records,
        computation.root_id,
        {} if known is None else known,
    )
    position = {id: number for number, id in enumerate(records)}
    waits = {
        id: tuple([position[x.id] for x in computation.control_predecessors(records[id])])
        for id in computation.ordered_ids
    }
    rows = []
    for each in records.values():
        if not (attrs := known.get(id(each.attrs))):
            attrs = known[id(each.attrs)] = each.attrs, canonical_attrs(each, callees)
        operands = tuple([position[operand] for operand in each.operands]) if each.operands else ()
        before = waits.get(each.id, ()) if waits else ()
        rows.append((each.opcode, each.shape, operands, before, attrs[1], each.id == root_id))
    return tuple(rows)


def _own(computation: Computation) -> object:
    return computation.thread, sorted(computation.attrs.items())


def _canonical(key: str, value: Any, callees: Mapping[str, str]) -> object:
    if isinstance(value, Literal):
        return value.digests
    if key in CALLEE_KEYS:
        names = [value] if isinstance(value, str) else value
        return tuple([callees.get(name, name) for name in names])
    return value
