"""A module at one moment, with the indexes that views need and what changed since the last one."""

from functools import cached_property
from typing import Literal

from hloscope.ir import Computation, Instruction, Module
from hloscope.views.graph.outline import Outline

Mark = Literal["", "added", "changed", "removed"]


class Snapshot:
    def __init__(self, module: Module, before: "Snapshot | None" = None) -> None:
        self.module = module
        self.before = before
        # A pass that changed nothing hands on the same module, and so the same indexes.
        self._twin = before if before and before.module is module else None
        self._outlines: dict[str, Outline] = self._twin._outlines if self._twin else {}

    @cached_property
    def records(self) -> dict[int, Instruction]:
        if self._twin:
            return self._twin.records
        computations = self.module.computations.values()
        return {each.id: each for body in computations for each in body.instructions}

    @cached_property
    def _homes(self) -> dict[int, Computation]:
        computations = self.module.computations.values()
        return {each.id: body for body in computations for each in body.instructions}

    @cached_property
    def callers(self) -> dict[str, Instruction]:
        """The first caller of each computation."""
        if self._twin:
            return self._twin.callers
        calling = (each for each in reversed(self.records.values()) if each.attrs)
        return {callee: each for each in calling for callee in each.callees}

    @cached_property
    def marks(self) -> dict[int, Mark]:
        if self.before is None or self._twin:
            return {}
        old = self.before.records
        marks: dict[int, Mark] = {
            id: "changed" if id in old else "added"
            for id, new in self.records.items()
            if old.get(id) is not new and old.get(id) != new
        }
        return marks | {id: "removed" for id in old if id not in self.records}

    def home(self, id: int) -> Computation:
        return self._homes[id]

    def outline(self, computation: Computation) -> Outline:
        if computation.name not in self._outlines:
            self._outlines[computation.name] = Outline(computation)
        return self._outlines[computation.name]

    def body(self, instruction: Instruction) -> Computation | None:
        """The computation of a fusion."""
        if instruction.opcode != "fusion":
            return None
        return self.module.computations.get(instruction.attrs.get("calls", ""))

    def enclosing_fusion(self, computation: Computation) -> Instruction | None:
        caller = self.callers.get(computation.name)
        return caller if caller and caller.opcode == "fusion" else None
