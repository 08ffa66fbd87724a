"""What is said about a program's communication, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Reason = Literal["reshard", "partial", "written", "op", "unknown"]
"""A value is wanted with another sharding; partial results are combined; the user wrote the
collective; or an op such as a slice reads from other devices' shards."""

AccidentKind = Literal["replicated", "sliced", "there and back", "loop invariant"]


@dataclass(frozen=True)
class Placement:
    """A sharding, and the argument, constraint or op that fixed it."""

    spec: str  # such as P('fsdp', None)
    because: str  # such as "the constraint at model.py:12"
    source: str | None
    id: int | None  # of that instruction, in the input


@dataclass(frozen=True)
class CollectivePart:
    """One array of a collective. There are several where XLA has combined collectives."""

    shape: str
    bytes: int
    source: str | None
    reason: Reason
    why: str
    has: Placement | None = None
    wanted: Placement | None = None
    cause: int | None = None  # the id of the instruction that `source` is the line of


@dataclass
class CollectiveRow:
    id: int
    name: str
    kernel: int  # the id of the kernel that runs it: its own, or a fusion's
    kind: str  # the opcode, without `-start`
    axes: list[str]  # the mesh axes along which partners differ
    over: str  # the same in words, with `x:(1)2` for a factor of an axis
    group_size: int | None  # None for a collective-permute, and if groups differ in size
    shape: str
    bytes: int  # of its result, on one device
    executions: int | None  # in one run; None in a loop whose trip count is unknown
    seconds: float | None  # an estimate for one execution, from the link's bandwidth alone
    source: str | None
    why: str
    parts: Sequence[CollectivePart]
    measured_seconds: float | None = None  # with the wait for it, over all runs and devices

    @property
    def counted_executions(self) -> int:
        """For ranking: a loop of unknown length counts once."""
        return 1 if self.executions is None else self.executions


@dataclass(frozen=True)
class Accident:
    """Communication that the user probably did not mean."""

    kind: AccidentKind
    title: str
    why: str
    remedy: str
    source: str | None
    collectives: list[int]  # their ids
    bytes: int  # of their results in one run, with a loop of unknown length counted once
