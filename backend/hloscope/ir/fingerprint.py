"""Hashes of what a module means, blind to names and metadata."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hloscope.ir.attributes import CALLEE_ATTRIBUTES, Literal
from hloscope.ir.computation import Computation

if TYPE_CHECKING:
    from hloscope.ir.module import Module


def digest(*parts: object) -> str:
    """A hash of values whose `repr` says all about them."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def fingerprint(module: Module) -> str:
    return digest(sorted(module.attrs.items()), computation_fingerprints(module)[module.entry_name])


def computation_fingerprints(module: Module) -> dict[str, str]:
    """By name, a hash of each reachable computation together with all that it calls."""
    hashes: dict[str, str] = {}
    for computation in module.reachable():
        hashes[computation.name] = _hash_computation(computation, hashes)
    return hashes


def _hash_computation(computation: Computation, callees: Mapping[str, str]) -> str:
    position = {each.id: number for number, each in enumerate(computation.instructions)}
    rows = [
        (
            each.opcode,
            each.shape,
            [position[id] for id in each.operands],
            [position[before.id] for before in computation.control_predecessors(each)],
            [(key, _canonical(key, each.attrs[key], callees)) for key in sorted(each.attrs)],
        )
        for each in computation.instructions
    ]
    return digest(rows, position[computation.root_id], computation.thread)


def _canonical(key: str, value: Any, callees: Mapping[str, str]) -> object:
    if isinstance(value, Literal):
        return value.key and [hashlib.blake2b(data).hexdigest() for data in value.key]
    if key in CALLEE_ATTRIBUTES:
        return [callees.get(name, name) for name in ([value] if isinstance(value, str) else value)]
    return value
