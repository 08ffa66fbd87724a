"""Several small loops of different sizes in one launch."""

from dataclasses import replace

from hloscope.hardware import Hardware
from hloscope.planning.cost import Planned, timed
from hloscope.planning.loops import plan_loop
from hloscope.planning.plans import HorizontalPlan, LoopPlan
from hloscope.planning.region import Region

# A kernel is small while its launch is at least this share of its time.
_LAUNCH_SHARE = 0.2


def is_small(planned: Planned, hardware: Hardware) -> bool:
    plain = type(planned.plan) in (LoopPlan, HorizontalPlan) and planned.plan.blocks > 0
    return plain and planned.cost.seconds * _LAUNCH_SHARE <= hardware.launch_seconds


def plan_horizontal(region: Region, hardware: Hardware) -> Planned:
    """One part for each size of result."""
    sizes = dict.fromkeys(root.shape.size for root in region.roots)
    parts, costs = [], []
    for size in sizes:
        numbers = tuple(n for n, root in enumerate(region.roots) if root.shape.size == size)
        part = replace(region, roots=tuple(region.roots[n] for n in numbers))
        plan, cost = plan_loop(part, part.walk_results(), hardware)
        assert isinstance(plan, LoopPlan)
        parts.append((numbers, plan))
        costs.append(cost)
    whole = HorizontalPlan(
        blocks=sum(plan.blocks for _, plan in parts),
        threads=parts[0][1].threads,
        width=max(plan.width for _, plan in parts),
        parts=tuple(parts),
    )
    read, written, operations, _ = (int(sum(column)) for column in zip(*costs, strict=True))
    cost = timed(read, written, operations, whole, hardware)
    return Planned(whole, cost._replace(seconds=max(each.seconds for each in (cost, *costs))))
