"""Hashes of what a module means, blind to names and metadata."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from hloscope.ir.attributes import CALLEE_ATTRIBUTES, Literal
from hloscope.ir.computation import Computation
from hloscope.ir.instruction import Instruction

if TYPE_CHECKING:
    from hloscope.ir.module import Module


def digest(*parts: object) -> str:
    """A hash of values whose `repr` says all about them."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def fingerprint(module: Module) -> str:
    return digest(_header(module), computation_fingerprints(module)[module.entry_name])


def graph_fingerprint(module: Module) -> str:
    """Like `fingerprint`, but blind to the order of instructions and of control edges too."""
    callees: dict[str, str] = {}
    for computation in module.reachable():
        hashes: dict[int, str] = {}
        for each in computation.post_order():
            operands = [hashes[id] for id in each.operands]
            before = sorted(hashes[other.id] for other in computation.control_predecessors(each))
            attrs = canonical_attrs(each, callees)
            hashes[each.id] = digest(each.opcode, each.shape, operands, before, attrs)
        root = hashes[computation.root_id]
        callees[computation.name] = digest(sorted(hashes.values()), root, _own(computation))
    return digest(_header(module), callees[module.entry_name])


def computation_fingerprints(
    module: Module, callees_first: Iterable[Computation] | None = None
) -> dict[str, str]:
    """By name, a hash of each computation with all that it calls; by default the reachable ones."""
    hashes: dict[str, str] = {}
    for computation in module.reachable() if callees_first is None else callees_first:
        hashes[computation.name] = _hash_computation(computation, hashes)
    return hashes


def canonical_attrs(instruction: Instruction, callees: Mapping[str, str]) -> Hashable:
    """The attributes in a fixed order, with constants and callees replaced by their hashes."""
    attrs = instruction.attrs
    return tuple([(key, _canonical(key, attrs[key], callees)) for key in sorted(attrs)])


def _header(module: Module) -> object:
    # The signature binds whether or not the header spells it out.
    return sorted({**module.attrs, "entry_computation_layout": module.signature}.items())


def _hash_computation(computation: Computation, callees: Mapping[str, str]) -> str:
    position = {each.id: number for number, each in enumerate(computation.instructions)}
    rows = [
        (
            each.opcode,
            each.shape,
            [position[id] for id in each.operands],
            [position[before.id] for before in computation.control_predecessors(each)],
            canonical_attrs(each, callees),
        )
        for each in computation.instructions
    ]
    return digest(rows, position[computation.root_id], _own(computation))


def _own(computation: Computation) -> object:
    return computation.thread, sorted(computation.attrs.items())


def _canonical(key: str, value: Any, callees: Mapping[str, str]) -> object:
    if isinstance(value, Literal):
        data = value.key
        return data and tuple([hashlib.blake2b(array).hexdigest() for array in data])
    if key in CALLEE_ATTRIBUTES:
        names = [value] if isinstance(value, str) else value
        return tuple([callees.get(name, name) for name in names])
    return value
