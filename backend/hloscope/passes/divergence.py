"""Where two compilations part ways, such as those of a module and of its clone."""

from collections.abc import Iterable
from typing import NamedTuple

from hloscope.ir.fingerprint import graph_fingerprint
from hloscope.passes.trace import Step


class StepComparison(NamedTuple):
    name: str
    left: str  # the two fingerprints
    right: str
    same_graph: bool  # true also where only the order of instructions differs
    is_scheduled: bool

    @property
    def is_identical(self) -> bool:
        return self.left == self.right

    @property
    def diverges(self) -> bool:
        """Whether the programs differ. Order is part of a program only once it is scheduled."""
        return not (self.is_identical if self.is_scheduled else self.same_graph)


def compare_steps(left: Iterable[Step], right: Iterable[Step]) -> list[StepComparison]:
    comparisons = []
    for a, b in zip(left, right, strict=True):
        prints = a.module.fingerprint(), b.module.fingerprint()
        same = prints[0] == prints[1] or graph_fingerprint(a.module) == graph_fingerprint(b.module)
        is_scheduled = any(step.module.attrs.get("is_scheduled") for step in (a, b))
        comparisons.append(StepComparison(a.name, *prints, same, is_scheduled))
    return comparisons


def first_divergence(comparisons: Iterable[StepComparison]) -> str | None:
    """The name of the first step after which the programs differ."""
    return next((each.name for each in comparisons if each.diverges), None)
