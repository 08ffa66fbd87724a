"""Why kernels were merged, and why the others were not."""

from dataclasses import dataclass, field, replace

from hloscope.ir import Instruction
from hloscope.ops.traits import NO_WORK
from hloscope.passes.editing import listed
from hloscope.passes.fusion.cost_model import CostModel
from hloscope.passes.fusion.graph import FusionGraph
from hloscope.passes.fusion.group import Group
from hloscope.passes.fusion.history import Dissolved, Merge, Merged, NotForced, Pair, Seeded
from hloscope.passes.fusion.pairs import meeting, passes_array
from hloscope.passes.rewriter import Rewriter
from hloscope.planning.cost import Cost

_NEVER_FUSED = {
    "dot": "is a call to the matrix library, which reads and writes whole arrays",
    "convolution": "is a call to cuDNN, which reads and writes whole arrays",
    "fusion": "is a product or attention kernel, which has taken in all that it can",
    "while": "is a loop, whose state lies in memory",
    "conditional": "is a conditional, whose operands and results lie in memory",
}


@dataclass(frozen=True)
class FusionVerdict:
    """The outcome for a pair of kernels, named by the instructions where they meet.

    Times are None where no single kernel could be planned.
    """

    producer: str
    consumer: str
    fused: bool
    rule: str
    reason: str
    separate_seconds: float | None = None
    fused_seconds: float | None = None
    kernels: tuple[Group, ...] = field(default=(), compare=False, repr=False)  # that become one
    forced: Pair | None = None  # the entry of `Options.forced_fusions` that this answers

    @property
    def can_force(self) -> bool:
        return not self.fused and self.fused_seconds is not None


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} µs"


class Explainer:
    """Records a verdict in the trace for each merge, and for each edge that is left."""

    def __init__(self, graph: FusionGraph, rewriter: Rewriter) -> None:
        self.graph, self.rewriter = graph, rewriter
        self._costs = CostModel(graph, horizontal=True)

    def explain(self) -> None:
        for event in self.graph.history:
            match event:
                case Seeded(groups):
                    for group in groups:
                        self._seeded(group)
                case Merged():
                    self._merged(event)
                case Dissolved(groups, pair):
                    self._dissolved(groups, pair)
                case NotForced(_, kernels, FusionVerdict() as verdict):
                    self._declined(*kernels, verdict)
                case NotForced(pair):
                    self._needless(pair)
        if self.graph.fuses:
            self._decline_remaining()

    def _seeded(self, group: Group) -> None:
        *taken, last = self.graph.in_post_order(group.members)
        if taken:
            why = f"{last} takes in {listed(reversed(taken))}, which costs no extra work or traffic"
            self.rewriter.record("fuse_elementwise", why, last, *taken)

    def _dissolved(self, groups: list[Group], pair: Pair) -> None:
        names = [self.graph.name(group) for group in groups]
        what = f"the instructions of the kernel{'s' * (len(names) > 1)} of {listed(names)}"
        why = f"you have forbidden fusing {pair[0]} with {pair[1]}, so {what} are fused anew"
        self.rewriter.record("unfuse", why, *self.graph.in_post_order(self.graph.ids_of(pair)))

    def _merged(self, event: Merged) -> None:
        graph, old, new, forced = self.graph, event.old, event.new, event.forced
        first, second = event.merge.first, event.merge.second
        producer, consumer = meeting(graph, first, second or old[-1])
        if second is None:
            rule, readers = "duplicate_producer", listed(map(graph.name, new))
            what = f"{producer} is computed anew in the kernels of {readers}"
        elif producer.id not in second.inputs and first.inputs.keys().isdisjoint(second.inputs):
            rule, what = "fuse_horizontally", f"{producer} and {consumer} share a launch"
        elif producer.id not in second.inputs:
            rule, what = "fuse_siblings", f"{producer} and {consumer} share their reads"
        elif producer.id in new[0].outputs:
            rule, what = "fuse_and_export", f"{producer} joins {consumer}, and is still written out"
        else:
            rule, what = "fuse_producer", f"{producer} joins {consumer}, and never reaches memory"
        before, after = self._costs.seconds(old), self._costs.seconds(new)
        asked = ", as you asked" if forced else ""
        why = f"{what}{asked}: {duration(after)} instead of {duration(before)}"
        kernels = tuple(old) if forced else ()
        verdict = FusionVerdict(
            producer.name, consumer.name, True, rule, why, before, after, kernels, forced
        )
        self.rewriter.record(rule, why, producer, consumer, details=verdict)

    def _needless(self, forced: Pair) -> None:
        why = f"{forced[0]} and {forced[1]} share a kernel anyway"
        verdict = FusionVerdict(*forced, True, "already_fused", why, forced=forced)
        subjects = self.graph.in_post_order(self.graph.ids_of(forced))
        self.rewriter.decline(verdict.rule, why, *subjects, details=verdict)

    def _decline_remaining(self) -> None:
        """Decline each edge that is left between two kernels."""
        graph = self.graph
        for consumer in graph.groups():
            for producer in graph.producers(consumer):
                ends = [graph.name(x).opcode for x in (producer, consumer) if not x.is_kernel]
                if len(ends) < 2 and not any(opcode in NO_WORK for opcode in ends):
                    self._declined(producer, consumer, weigh(self._costs, producer, consumer))

    def _declined(self, first: Group, second: Group, verdict: FusionVerdict) -> None:
        subjects = meeting(self.graph, first, second)
        self.rewriter.decline(verdict.rule, verdict.reason, *subjects, details=verdict)


def never_fused(op: Instruction) -> str:
    """Why an op that is in no kernel stays by itself."""
    opaque = f"is a {op.opcode}, which shares a kernel with nothing"
    return f"{op} {_NEVER_FUSED.get(op.opcode, opaque)}"


def weigh(costs: CostModel, first: Group, second: Group, any_sizes: bool = False) -> FusionVerdict:
    """Why two groups, the first of which stands earlier, are not one, and what one would take."""
    graph = costs.graph
    producer, consumer = meeting(graph, first, second)

    def because(rule: str, reason: str) -> FusionVerdict:
        why = f"{producer} and {consumer} stay apart: {reason}"
        return FusionVerdict(producer.name, consumer.name, False, rule, why)

    for group in first, second:
        if not group.is_kernel:
            return because("not_fusible", never_fused(graph.name(group)))
        if group.has_control_edges:
            return because("control_edge", f"{graph.name(group)} is ordered by a control edge")
    has_edge = passes_array(first, second)
    outcome = costs.outcome(Merge(first, second), any_sizes or not has_edge)
    if outcome.refusal:
        return because(*outcome.refusal)
    path = graph.between(first, second)
    if isinstance(path, Group):
        return because("cycle", f"{graph.name(path)} must run between them")
    if path is None:
        return because("too_far", "too many kernels lie between them")
    kernels = [*graph.unread_after(outcome.old, outcome.new), *outcome.old]
    before, after = costs.seconds(kernels), costs.seconds(outcome.new)
    those = "the two" if len(kernels) == 2 else f"the {len(kernels)} that it replaces"
    times = f"one kernel would take {duration(after)}, and {those} take {duration(before)}"
    if after >= before:
        cause = _cause(*(graph.plan(group).cost for group in (first, second, *outcome.new)))
        verdict = because("slower", f"{times}. {cause}")
    elif has_edge:
        verdict = because(
            "not_tried", f"{times}, but the search, to stay quick, left this pair out"
        )
    else:
        rule = "where they are near each other and either small or readers of one array"
        why = f"one kernel would be faster, but the pass joins such kernels only {rule}"
        verdict = because("not_tried", why)
    return replace(verdict, separate_seconds=before, fused_seconds=after, kernels=tuple(kernels))


def _cause(first: Cost, second: Cost, merged: Cost) -> str:
    """What grows most in the merged kernel."""
    work = merged.operations / max(1, first.operations + second.operations)
    traffic = merged.bytes_read / max(1, first.bytes_read + second.bytes_read)
    if max(work, traffic) < 1.1:
        return "It would keep less of the device busy."
    if work > traffic:
        return f"It would do {work:,.1f} times the arithmetic, computing the same values again."
    return f"It would read {traffic:,.1f} times the bytes, in an order that wastes most of them."
