"""Finds the collectives of an optimised module, plain, asynchronous or fused."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hloscope.ir import Computation, Instruction, Shape, ShapeIndex
from hloscope.ir.index import ModuleIndex
from hloscope.ir.mesh import Mesh
from hloscope.meshes.groups import Partners, partners
from hloscope.ops.traits import COLLECTIVE

_CHAIN = re.compile(r'\bchain_id="(\w+)"')


class Exchange(NamedTuple):
    instruction: Instruction
    kernel: int
    executions: int | None
    partners: Partners

    @property
    def kind(self) -> str:
        return self.instruction.opcode.removesuffix("-start")

    @property
    def result_index(self) -> ShapeIndex:
        """A start also gives its operands and a context."""
        each = self.instruction
        is_wrapped = each.opcode.endswith("-start") and self.kind != "all-reduce"
        return (1,) if is_wrapped and each.shape.elements[1:] else ()

    @property
    def result(self) -> Shape:
        return self.instruction.shape.at(self.result_index)


_EXCHANGING = COLLECTIVE | {"ragged-all-to-all", "ragged-all-to-all-start"}


def is_collective(each: Instruction) -> bool:
    return each.opcode in _EXCHANGING


def holds_collective(body: Computation) -> bool:
    return bool(body.with_opcode(_EXCHANGING))


def exchanges(
    hlo: ModuleIndex, launches: Iterable[tuple[int, int | None]], mesh: Mesh, replicas: int
) -> Iterator[Exchange]:
    """`launches` are the kernels' ids, each with how often it runs."""
    chains = set()
    for kernel, calls in launches:
        for each in filter(is_collective, _fused(hlo, hlo.records[kernel])):
            # A TPU repeats an asynchronous collective in each fusion that advances it.
            if chain := _CHAIN.search(each.attrs.get("frontend_attributes", "")):
                if (key := (chain[1], each.attrs.get("channel_id"))) in chains:
                    continue
                chains.add(key)
            yield Exchange(each, kernel, calls, partners(each, mesh, replicas))


def _fused(hlo: ModuleIndex, launch: Instruction) -> list[Instruction]:
    """It and what it fuses, as far as that may be a collective or hold one."""
    found, seen = [launch], set()
    for each in found:  # grows as it goes
        for body in hlo.callees(each) if each.opcode.startswith("fusion") else ():
            if body.name not in seen:
                seen.add(body.name)
                if holds_collective(body):
                    found += body.instructions
                elif not body.possible_opcodes.isdisjoint(("fusion", "fusion-start")):
                    found += body.callers
    return found
