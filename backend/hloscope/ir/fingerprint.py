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

Spellings = dict[tuple[str, Shape, int], tuple[str, str, Attrs]]
"""By opcode, shape and the identity of the attributes, which clones share: how a row starts and
ends, and the attributes themselves, so that no others get their identity."""

_REPLACED = CALLEE_KEYS | {"value"}


def digest(*parts: object) -> str:
    """A hash of values whose `repr` says all about them."""
    return _hashed(repr(parts))


def _hashed(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def fingerprint(module: Module) -> str:
    return digest(_header(module), Fingerprints(module)[module.entry_name])


class Fingerprints(dict[str, str]):
    """By name, a hash of each computation with all that it calls. Each is made when first read."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._spellings: Spellings = {}

    def __missing__(self, name: str) -> str:
        is_ready = not self._missing_callees(name)
        for each in [name] if is_ready else post_order([name], self._missing_callees):
            self[each] = self._hash(self._module.computations[each])
        return self[name]

    def _missing_callees(self, name: str) -> list[str]:
        return [each for each in self._module.callees(name) if each not in self]

    def _hash(self, computation: Computation) -> str:
        own = computation.thread, *computation.attrs.items()
        memo, key = computation.memo, (Fingerprints, own, *map(self.get, computation.callees))
        if (found := memo.get(key)) is None:
            rows = ", ".join(fingerprint_rows(computation, self, self._spellings))
            found = memo[key] = _hashed(f"([{rows}], {_own(computation)})")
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
    computation: Computation, callees: Mapping[str, str], known: Spellings | None = None
) -> list[str]:
    """What a fingerprint sees of each instruction.

    That is its opcode and shape, the positions of its operands and of its control predecessors,
    its attributes, and whether it is the root.
    """
    records, root_id = computation.records, computation.root_id
    known = {} if known is None else known
    position = {id: str(number) for number, id in enumerate(records)}
    waits = {
        id: ", ".join([position[x.id] for x in computation.control_predecessors(records[id])])
        for id in computation.ordered_ids
    }
    rows = []
    for each in records.values():
        if not (texts := known.get(key := (each.opcode, each.shape, id(each.attrs)))):
            attrs = canonical_attrs(each, callees)
            texts = known[key] = f"({each.opcode!r}, {each.shape}, [", f"], {attrs}, ", each.attrs
        operands = ", ".join([position[operand] for operand in each.operands])
        before, end = (
            waits.get(each.id, "") if waits else "",
            "True)" if each.id == root_id else "False)",
        )
        rows.append(f"{texts[0]}{operands}], [{before}{texts[1]}{end}")
    return rows


def _own(computation: Computation) -> object:
    return computation.thread, sorted(computation.attrs.items())


def _canonical(key: str, value: Any, callees: Mapping[str, str]) -> object:
    if isinstance(value, Literal):
        return value.digests
    if key in CALLEE_KEYS:
        names = [value] if isinstance(value, str) else value
        return tuple([callees.get(name, name) for name in names])
    return value
