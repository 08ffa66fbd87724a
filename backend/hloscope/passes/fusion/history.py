"""What was done to the groups of a graph, as records that `verdicts` puts into words on request."""

from dataclasses import dataclass
from typing import NamedTuple

from hloscope.passes.fusion.group import Group

Pair = tuple[str, str]
"""The names of two instructions, which the user wants in one kernel or in two."""


class Merge:
    """Make one kernel of two or, with no `second`, recompute `first` in each of its readers."""

    __slots__ = ("families", "first", "second", "size")

    def __init__(self, first: Group, second: Group | None = None) -> None:
        self.first, self.second = first, second  # the second stands later
        self.families: tuple[int, ...] = (
            (first.family, second.family) if second else (first.family,)
        )
        self.size = len(first.members) + len(second.members) if second else len(first.members)


class Seeded(NamedTuple):
    groups: list[Group]


@dataclass(slots=True)
class Merged:
    merge: Merge
    old: list[Group]
    new: list[Group]
    forced: Pair | None


class Dissolved(NamedTuple):
    """Groups were taken apart, since some of them held a forbidden pair."""

    groups: list[Group]
    pair: Pair


class NotForced(NamedTuple):
    """With no `verdict`, the pair was in one kernel already."""

    pair: Pair
    kernels: tuple[Group, Group]
    verdict: object | None = None


Event = Seeded | Merged | Dissolved | NotForced
