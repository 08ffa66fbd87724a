"""Spreads the user's shardings over a program as Shardy does, and notes where each came from.

XLA records no such origin, and dumps its own result only on request. Where it has, that result
bounds this one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

from hloscope.ir.mesh import Axes, Axis, extent, joined, without
from hloscope.meshes.specs import Spec
from hloscope.sharding.program import ArrayValue, FlatOp, FlatProgram
from hloscope.sharding.rules import Factor, ShardingRule, is_pointwise, rule_of, works_across

_DYNAMIC = ("dynamic-slice", "dynamic-update-slice")


class _Priority(IntEnum):
    """Shardy's op priorities. Each round also does all that the earlier ones did."""

    PASS_THROUGH = 0  # elementwise ops, reshapes and transposes; dynamic slices only forwards
    KEPT_FACTORS = 1  # every op, along the factors that it does not work across
    ALL_FACTORS = 2
    BROADCASTS = 3  # forwards too


@dataclass(slots=True)
class _State:
    dims: tuple[Axes, ...]
    origins: dict[str, FlatOp]  # by the name of an axis: the annotation that it came from
    closed: frozenset[int] = frozenset()
    closer: FlatOp | None = None  # the annotation that closed them
    limit: Spec | None = None  # XLA's result


class _Offer(NamedTuple):
    """The axes that an op's arrays have for one factor."""

    axes: Axes
    giver: _State
    size: int  # of the largest array that has them
    position: int  # of that array
    is_final: bool = False  # whether arrays disagree on what follows

    def rank(self, is_elementwise: bool) -> tuple[int, ...]:
        """The least wins where two factors want one axis."""
        return -self.size, -extent(self.axes) * is_elementwise, self.position

    def within(self, axes: Axes) -> "_Offer":
        return self._replace(axes=axes) if is_prefix(axes, self.axes) else self

    def merged(self, other: "_Offer") -> "_Offer":
        if other.axes == self.axes:
            is_larger = other.size > self.size
            return self._replace(size=other.size, position=other.position) if is_larger else self
        if is_prefix(other.axes, self.axes):
            return self
        if is_prefix(self.axes, other.axes):
            return self if self.is_final else other
        return self._replace(axes=common_prefix(self.axes, other.axes), is_final=True)


class Need(NamedTuple):
    """The sharding in which an op reads an operand."""

    spec: Spec
    whole: list[int]  # the dimensions that the op cannot split


def is_prefix(short: Axes, long: Axes) -> bool:
    if not short or len(short) > len(long):
        return not short
    last, other = short[-1], long[len(short) - 1]
    is_factor = last[:2] == other[:2] and other.size % last.size == 0
    return is_factor and short[:-1] == long[: len(short) - 1]


def common_prefix(one: Axes, other: Axes) -> Axes:
    found = []
    for ours, theirs in zip(one, other, strict=False):
        if ours != theirs:
            small, large = sorted((ours, theirs), key=lambda axis: axis.size)
            found += [small] * is_prefix((small,), (large,))
            break
        found.append(ours)
    return tuple(found)


def _unused(axes: Axes, used: Sequence[Axis]) -> Axes:
    """The longest start of `axes` that overlaps none of `used`."""
    for n, axis in enumerate(axes):
        if any(axis.overlaps(other) for other in used):
            return axes[:n] + tuple(it for it in without(axis, used)[:1] if it.major == axis.major)
    return axes


class Propagation:
    def __init__(
        self, program: FlatProgram, known: Callable[[ArrayValue], Spec | None] | None = None
    ) -> None:
        self._rules: dict[FlatOp, ShardingRule] = {}
        self._states = {
            value: _State(((),) * value.shape.rank, {}, limit=known(value) if known else None)
            for node in program.nodes
            for value in node.results
        }
        for node in program.nodes:
            for value, spec in zip(node.results, node.specs, strict=False):
                if spec:
                    self._fix(value, spec, node)
        for node in program.nodes:
            if node.role in ("constraint", "shard_map") and (spec := node.specs[0]):
                self._apply(node, spec)
        active = [node for node in program.nodes if any(it.shape.rank for it in node.operands)]
        active = _with_flows_after_their_loops(active)
        for nodes in _only_users(active), active:
            self._spread([*filter(_passes_through, nodes)], _Priority.PASS_THROUGH)
        for priority in _Priority.KEPT_FACTORS, _Priority.ALL_FACTORS, _Priority.BROADCASTS:
            self._spread(active, priority)
        for value, state in self._states.items():
            state.dims = state.limit.dims if state.limit else state.dims
            if value.maker.role == "result" and not state.closer:
                state.dims = tuple(map(_for_a_result, state.dims, value.shape.dims))

    def spec(self, value: ArrayValue) -> Spec:
        return Spec(self._states[value].dims)

    def origin(self, value: ArrayValue, axes: Iterable[Axis]) -> FlatOp | None:
        """The annotation that put one of `axes` on the array."""
        origins = self._states[value].origins
        return next((origins[axis.name] for axis in axes if axis.name in origins), None)

    def closer(self, value: ArrayValue) -> FlatOp | None:
        """The annotation that keeps the array from being split further."""
        return self._states[value].closer

    def rule(self, node: FlatOp) -> ShardingRule:
        if node not in self._rules:
            self._rules[node] = rule_of(node)
        return self._rules[node]

    def need(self, node: FlatOp, position: int) -> Need:
        """A split that both operands sum over stays. Then the result decides, then operands."""
        rule, count = self.rule(node), len(node.operands)
        if node.role == "border" or not node.results:
            return Need(self.spec(node.operands[position]), [])
        chosen: dict[Factor, Axes] = {}
        given = [rule.projected(n, self.spec(it).dims) for n, it in enumerate(node.operands)]
        for factor in rule.reduced if count == 2 else ():
            chosen[factor] = common_prefix(*(own.get(factor, ()) for own in given))
        chosen |= dict.fromkeys(rule.whole, ())
        for factor, axes in rule.projected(count, self.spec(node.results[0]).dims).items():
            if factor not in rule.whole:
                chosen[factor] = _unused(axes, [it for own in chosen.values() for it in own])
        for n in sorted(range(count), key=lambda n: -node.operands[n].shape.size):
            for factor, axes in given[n].items():
                if factor in rule.reduced and not chosen.get(factor):
                    chosen[factor] = _unused(axes, [it for own in chosen.values() for it in own])
        whole = [d for d, own in enumerate(rule.arrays[position]) if rule.whole.intersection(own)]
        return Need(Spec(rule.assembled(position, chosen)), whole)

    def natural(self, node: FlatOp) -> Spec:
        """The sharding of its result if it runs as its operands are split."""
        rule, chosen = self.rule(node), dict[Factor, Axes]()
        for n, value in sorted(enumerate(node.operands), key=lambda it: -it[1].shape.size):
            for factor, axes in rule.projected(n, self._states[value].dims).items():
                if not chosen.get(factor) and factor not in rule.whole | rule.reduced:
                    chosen[factor] = _unused(axes, [it for own in chosen.values() for it in own])
        return Spec(rule.assembled(len(node.operands), chosen))

    def _fix(self, value: ArrayValue, spec: Spec, annotation: FlatOp) -> None:
        closed = frozenset(range(value.shape.rank)) - spec.open
        origins = {axis.name: annotation for axis in spec.axes}
        self._states[value] = _State(spec.dims, origins, closed, annotation if closed else None)

    def _apply(self, constraint: FlatOp, spec: Spec) -> None:
        """A closed constraint holds for the op before it too, unless another says otherwise."""
        (value,) = constraint.operands
        state = self._states[value]
        is_agreed = all(
            user.specs[0] == spec for user in value.users if user.role == constraint.role
        )
        is_free = value.maker.role == "op" and not state.closer and not spec.open
        if is_free and is_agreed and (state.limit or spec).dims == spec.dims:
            self._fix(value, spec, constraint)

    def _spread(self, nodes: list[FlatOp], priority: _Priority) -> None:
        pending, taking_part = nodes[::-1], set(nodes)  # a stack, as in MLIR's greedy driver
        queued = set(nodes)
        while pending:
            queued.remove(node := pending.pop())
            for value in self._update(node, priority):
                for each in (value.maker, *value.users):
                    if each in taking_part and each not in queued and each is not node:
                        queued.add(each)
                        pending.append(each)

    def _update(self, node: FlatOp, priority: _Priority) -> list[ArrayValue]:
        """Gives each array the axes that the others have for its factors. Returns those changed."""
        values = [*node.operands, *node.results]
        slots = [(n, self._states[it]) for n, it in enumerate(values) if not it.is_constant]
        distinct = {state.dims for _, state in slots if state.dims}
        if not any(map(any, distinct)) or (len(distinct) == 1 and is_pointwise(node)):
            return []
        rule = self.rule(node)
        own = {n: rule.projected(n, _free(state.dims, node.manual)) for n, state in slots}
        offers: dict[Factor, _Offer] = {}
        barred = _crossed(node, rule) if priority < _Priority.ALL_FACTORS else ()
        for n, state in slots:
            for factor, axes in own[n].items():
                if axes and factor not in barred:
                    offer = _Offer(axes, state, values[n].shape.size, n)
                    offers[factor] = offers[factor].merged(offer) if factor in offers else offer
        is_elementwise = node.role == "op" and is_pointwise(node)
        offers = dict(sorted(offers.items(), key=lambda item: item[1].rank(is_elementwise)))
        opcode, count, changed = node.instruction.opcode, len(node.operands), []
        for n, state in sorted(slots, key=lambda slot: slot[0] < count):  # results first
            if n >= count and opcode == "broadcast" and priority < _Priority.BROADCASTS:
                continue
            if n < count and opcode in _DYNAMIC and priority == _Priority.PASS_THROUGH:
                continue
            taken = offers
            if n < count and is_elementwise:  # an operand takes no more than the result has
                result = rule.projected(count, self._states[values[count]].dims)
                taken = {it: offer.within(result.get(it, ())) for it, offer in offers.items()}
            if len(state.closed) < len(state.dims) and self._take(node, n, state, own[n], taken):
                changed.append(values[n])
        return changed

    def _take(
        self,
        node: FlatOp,
        position: int,
        state: _State,
        own: dict[Factor, Axes],
        offers: dict[Factor, _Offer],
    ) -> bool:
        rule, before = self.rule(node), state.dims
        for factor, (offer, giver, *_) in offers.items():
            if factor not in own or own[factor] == offer or not is_prefix(own[factor], offer):
                continue
            d = next(d for d, factors in enumerate(rule.arrays[position]) if factor in factors)
            used = [axis for other, axes in enumerate(state.dims) if other != d for axis in axes]
            used += [axis for other, axes in own.items() if other != factor for axis in axes]
            trial = {**own, factor: _unused(offer, used)}
            manual = tuple(axis for axis in state.dims[d] if axis in node.manual)
            axes = joined(manual + rule.assembled(position, trial)[d])
            axes = common_prefix(axes, state.limit.dims[d]) if state.limit else axes
            if d not in state.closed and axes != state.dims[d] and is_prefix(state.dims[d], axes):
                own, state.dims = trial, (*state.dims[:d], axes, *state.dims[d + 1 :])
                for name in giver.origins.keys() & {axis.name for axis in axes}:
                    state.origins.setdefault(name, giver.origins[name])
        return state.dims != before


def _for_a_result(axes: Axes, size: int) -> Axes:
    """JAX's arrays are split over whole axes, and into equal blocks."""
    kept = tuple(takewhile(_is_whole, axes))
    while size % extent(kept):
        kept = kept[:-1]
    return kept


def _is_whole(axis: Axis) -> bool:
    return axis.size == axis.whole


def _passes_through(node: FlatOp) -> bool:
    return is_pointwise(node) or node.instruction.opcode in ("reshape", "transpose", *_DYNAMIC)


def _crossed(node: FlatOp, rule: ShardingRule) -> set[Factor]:
    """The factors along which splitting the op takes communication."""
    first = node.operands[0]
    dims = () if is_pointwise(node) else enumerate(rule.arrays[0])
    permuted = (it for d, own in dims if works_across(node, first, d) for it in own)
    return {*rule.reduced, *rule.whole, *permuted}


def _only_users(nodes: list[FlatOp]) -> list[FlatOp]:
    """Those that share no operand. To Shardy, a loop's carry and its result are two values."""
    before: set[FlatOp] = set()
    reads: dict[FlatOp, list[tuple[ArrayValue, bool]]] = {}
    for node in nodes:
        arrays = (it for it in node.operands if it.shape.rank and not it.is_constant)
        reads[node] = [(it, it.maker in before) for it in arrays if node.role != "flow"]
        before.add(node)
    uses = Counter(each for own in reads.values() for each in own)
    return [node for node, own in reads.items() if all(uses[each] == 1 for each in own)]


def _with_flows_after_their_loops(nodes: list[FlatOp]) -> list[FlatOp]:
    """Shardy visits a loop's body before the edges that join it to the initial values."""
    places = {node: n for n, node in enumerate(nodes)}

    def place(node: FlatOp) -> float:
        makers = (it.maker for it in node.operands if node.role == "flow")
        return max([places[node], *(places.get(it, 0) + 0.5 for it in makers)])

    return sorted(nodes, key=place)


def _free(dims: tuple[Axes, ...], manual: Axes) -> tuple[Axes, ...]:
    return Spec(dims).gathered(manual).dims if manual else dims
