"""The table of local rules, and what a rule may see and do."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from hloscope.ir import Array, Computation, Instruction, array_shape
from hloscope.ops.builder import Builder
from hloscope.passes import editing
from hloscope.passes.rewriter import Rewriter


class Replace(NamedTuple):
    new: Instruction
    why: str


class Decline(NamedTuple):
    """A near miss."""

    why: str


Outcome = Replace | Decline | None


class Site:
    """An instruction's surroundings. A rule builds nothing until it is sure to match."""

    def __init__(self, rewriter: Rewriter, computation: Computation, each: Instruction) -> None:
        self.rewriter, self.computation, self._each = rewriter, computation, each
        self.operands = computation.operands(each)

    @cached_property
    def build(self) -> Builder:
        return editing.builder(self.rewriter, self.computation, self._each)

    def with_operands(self, operands: list[Instruction], dims: Sequence[int]) -> Instruction:
        """The same elementwise op over other dimensions, which its sharding no longer fits."""
        each = self._each
        attrs = {key: value for key, value in each.attrs.items() if key != "sharding"}
        shape = array_shape(each.shape.dtype, dims)
        return self.build.op(each.opcode, *operands, shape=shape, **attrs)

    def source(self, of: Instruction) -> Instruction:
        """The first operand of `of`."""
        return self.computation[of.operands[0]]

    def splat(self, of: Instruction) -> Array | None:
        """The one known value of all its elements."""
        scalar = self.source(of) if of.opcode == "broadcast" else of
        return None if scalar.shape.dims else known(scalar)


def known(each: Instruction) -> Array | None:
    """The data of an array constant, unless the text left it out."""
    if each.opcode != "constant" or not each.shape.is_array:
        return None
    arrays = each.attrs["value"].arrays
    return arrays[0] if arrays else None


Rule = Callable[[Instruction, Site], Outcome]

RULES: dict[str, list[Rule]] = {}
"""By opcode, in the order in which they are tried."""


def rule(*opcodes: str, first: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for opcode in opcodes:
            rules = RULES.setdefault(opcode, [])
            rules.insert(0 if first else len(rules), function)
        return function

    return register
