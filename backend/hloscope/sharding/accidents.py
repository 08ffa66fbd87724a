"""Communication that the user probably did not mean."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hloscope.ops.traits import LIBRARY_CALL
from hloscope.sharding.causes import Causes, CollectiveCause
from hloscope.sharding.local import LocalFlow, Transfer
from hloscope.sharding.program import ArrayValue, FlatOp, only_moves
from hloscope.sharding.records import Accident, AccidentKind
from hloscope.sharding.routes import lost_axes
from hloscope.sharding.rules import is_pointwise
from hloscope.sharding.wording import CauseWording, Explained, axes_text, is_stated, sentence

_LARGE = 1 << 20  # bytes, or else an eighth of the program's largest array on one device
_SMALL = 1 << 10
_REACH = 64  # ops that are followed from one reshard

_RESHARDED = {"all-gather": "gathered", "all-to-all": "resharded"}
_REMEDIES = {
    "constraint": "Drop the constraint, or keep the array's axes in it.",
    "rule": "Split another dimension there, or run the op on each block with shard_map or "
    "custom_partitioning.",
    "sliced": "Slice before gathering, or keep the array split.",
    "rematerialized": "Make the two shardings agree, or put a constraint between them so that each "
    "step moves one axis.",
    "there and back": "Keep one sharding throughout: the ops in between can run in either.",
    "loop invariant": "Reshard it once before the loop, if the result fits in memory "
    "for that long.",
}


class Diagnosis(NamedTuple):
    """A collective's part, with all that is known of it."""

    transfer: Transfer
    cause: CollectiveCause | None
    explained: Explained


class _Flag(NamedTuple):
    kind: AccidentKind
    title: str
    why: str
    remedy: str
    source: str | None
    findings: Sequence[Diagnosis]
    asker: str = ""  # in words, where one annotation or op may gather several arrays


class AccidentSearch:
    """`source` gives the user's line for an instruction of the result."""

    def __init__(
        self,
        flow: LocalFlow,
        known: tuple[Causes, CauseWording] | None,
        source: Callable[[int], str | None],
        largest_bytes: int,
    ) -> None:
        self._flow, self._known, self._source = flow, known, source
        self._large = max(_SMALL, min(_LARGE, largest_bytes // 8))

    def among(self, findings: Sequence[Diagnosis]) -> list[Accident]:
        """One for each place in the program, however many layers repeat it. Largest first."""
        large = [each for each in findings if each.transfer.shape.nbytes >= self._large]
        gathers = [each for each in large if each.transfer.exchange.kind == "all-gather"]
        flags = [
            *filter(None, (self._replicated(each) or self._sliced(each) for each in gathers)),
            *filter(None, map(self._repeated, large)),
            *self._round_trips(large),
        ]
        alike: dict[tuple[str, str | None], list[_Flag]] = {}
        for flag in flags:
            alike.setdefault((flag.asker or flag.title, flag.source), []).append(flag)
        return sorted(map(_accident, alike.values()), key=lambda each: -each.bytes)

    def _replicated(self, finding: Diagnosis) -> _Flag | None:
        cause = finding.cause
        if not (self._known and cause and cause.value and cause.has and cause.wanted):
            return None
        wording = self._known[1]
        asker, is_whole = wording.asker(cause), not cause.wanted.axes
        is_batch = cause.has.dims[0] and not cause.wanted.dims[0] and not _is_weight(cause.value)
        is_gather = {*cause.wanted.axes} < {*cause.has.axes}
        if is_stated(asker) and (is_whole or (is_batch and is_gather)):
            if self._is_gathered_weight(cause, asker) or self._is_updated_weight(asker):
                return None
            remedy = _REMEDIES["constraint"]
        elif constraint := self._unsplitting_constraint(cause):
            asker, remedy = constraint, _REMEDIES["constraint"]
        elif is_whole and cause.cannot_split:
            remedy = _REMEDIES["rule"]
        else:
            return None
        what = cause.value.shape.text(layouts=False)
        over = axes_text(lost_axes(cause.has, cause.wanted))
        how = f"all of {what} to every device" if is_whole else f"{what} over {over}"
        title = sentence(f"{wording.written(asker)} gathers {how}")[:-1]
        source = wording.source(asker)
        why = finding.explained.why
        if kept := self._kept(finding.transfer):
            why += f" It is then sliced: {_share(kept, finding.transfer)}."
        return _Flag("replicated", title, why, remedy, source, [finding], wording.written(asker))

    def _unsplitting_constraint(self, cause: CollectiveCause) -> FlatOp | None:
        """One on the op's result, whose first dimension the operand's axes would have split.

        XLA then gathers the operand, and the devices along those axes all do the same work.
        """
        assert self._known
        assert cause.has
        assert cause.wanted
        propagation, op = self._known[0].propagation, cause.op
        if op.role != "op" or cause.value not in op.operands or cause.cannot_split:
            return None
        result, rule = op.results[0], propagation.rule(op)
        constraint, spec = propagation.closer(result), propagation.spec(result)
        if not (constraint and is_stated(constraint) and spec.dims) or spec.dims[0]:
            return None
        given = rule.projected(op.operands.index(cause.value), cause.has.dims)
        first = {it for factor in rule.arrays[len(op.operands)][0] for it in given.get(factor, ())}
        dropped = first - {*spec.axes, *cause.wanted.axes}
        return constraint if dropped and not self._is_updated_weight(constraint) else None

    def _kept(self, transfer: Transfer) -> int | None:
        """The elements that are used, if slices throw away at least half."""
        kept = self._flow.kept_elements(transfer)
        return kept if kept and 2 * kept <= transfer.elements else None

    def _is_gathered_weight(self, cause: CollectiveCause, constraint: FlatOp) -> bool:
        """FSDP by hand: an argument is gathered only for products that stay split on those axes."""
        assert self._known
        assert cause.value
        assert cause.has
        propagation, axes = self._known[0].propagation, cause.has.axes
        readers = [*_readers(constraint.results[0])]
        return bool(readers and _is_weight(cause.value)) and all(
            (op.instruction.opcode in LIBRARY_CALL or op.instruction.opcode == "gather")
            and any(axis in propagation.spec(op.results[0]).axes for axis in axes)
            for op in readers
        )

    def _is_updated_weight(self, constraint: FlatOp) -> bool:
        """A sharded optimiser: the array is only returned, and is split as an argument was."""
        assert self._known
        causes, (value,) = self._known[0], constraint.results
        like = value.shape.dims, causes.propagation.spec(value)
        given = (it for argument in causes.program.arguments for it in argument.results)
        return all(op.role == "result" for op in _readers(value)) and any(
            (it.shape.dims, causes.propagation.spec(it)) == like for it in given
        )

    def _sliced(self, finding: Diagnosis) -> _Flag | None:
        transfer, cause = finding.transfer, finding.cause
        if not (kept := self._kept(transfer)):
            return None
        over = axes_text(transfer.exchange.partners.axes)
        title = f"{self._subject(finding)} is gathered over {over} and then sliced"
        why = f"{finding.explained.why} {sentence(_share(kept, transfer))}"
        remedy = _REMEDIES["sliced"]
        is_whole = cause and cause.value and cause.value.shape.size == transfer.elements
        if is_whole and cause and cause.wanted and cause.wanted.axes:
            why += " XLA calls this an involuntary full rematerialization."
            remedy = _REMEDIES["rematerialized"]
        return _Flag("sliced", title, why, remedy, finding.explained.source, [finding])

    def _repeated(self, finding: Diagnosis) -> _Flag | None:
        done = _RESHARDED.get(finding.transfer.exchange.kind)
        loop = done and self._flow.repeating_loop(finding.transfer)
        if not loop or finding.transfer.exchange.executions in (0, 1):
            return None
        place = f"at {line}" if (line := self._source(loop.id)) else loop.name
        title = f"{self._subject(finding)} is {done} anew in each iteration of the loop {place}"
        why = f"{finding.explained.why} The loop does not change it."
        remedy = _REMEDIES["loop invariant"]
        return _Flag("loop invariant", title, why, remedy, finding.explained.source, [finding])

    def _round_trips(self, findings: Sequence[Diagnosis]) -> Iterator[_Flag]:
        """A reshard that a later one undoes, though nothing between them needs it."""
        reshards = [(it, it.cause) for it in findings if it.cause and it.cause.reason == "reshard"]
        by_op: dict[FlatOp, list[tuple[Diagnosis, CollectiveCause]]] = {}
        for finding, cause in reshards:
            by_op.setdefault(cause.op, []).append((finding, cause))
        for there, cause in reshards:
            if not (is_pointwise(cause.op) or cause.is_of_result):
                continue
            backs = {
                op: found
                for op in _downstream(cause.op)
                for found, it in by_op.get(op, ())
                if (it.has, it.wanted) == (cause.wanted, cause.has) and not it.is_of_result
            }
            if backs and _is_indifferent(cause.op, backs):
                title = f"{self._subject(there)} goes from {cause.has} to {cause.wanted} and back"
                back, *_ = backs.values()
                why = f"{there.explained.why} Then back: {back.explained.why}"
                remedy, source = _REMEDIES["there and back"], there.explained.source
                yield _Flag("there and back", title, why, remedy, source, [there, *backs.values()])

    def _subject(self, finding: Diagnosis) -> str:
        if self._known and finding.cause and finding.cause.value:
            return sentence(self._known[1].value(finding.cause.value))[:-1]
        return finding.transfer.shape.text(layouts=False)


def _share(kept: int, transfer: Transfer) -> str:
    return f"each device keeps 1/{round(transfer.elements / kept):,} of it"


def _accident(flags: Sequence[_Flag]) -> Accident:
    transfers = {it.transfer.result: it.transfer for flag in flags for it in flag.findings}.values()
    ids = [*dict.fromkeys(each.exchange.instruction.id for each in transfers)]
    size = sum(each.shape.nbytes * (each.exchange.executions or 1) for each in transfers)
    return Accident(*flags[0][:5], ids, size)


def _readers(value: ArrayValue) -> Iterator[FlatOp]:
    """The ops that compute with it, after any moves."""
    pending = [*value.users]
    for op in pending:  # grows as it goes
        is_move = op.role == "constraint" or (op.role == "op" and only_moves(op.instruction))
        if is_move and len(pending) < _REACH:
            pending += op.results[0].users
        else:
            yield op


def _is_weight(value: ArrayValue) -> bool:
    """Whether it is an argument, perhaps moved, converted or scaled."""
    found = [value]
    for each in found:  # grows as it goes
        if each.argument or each.is_constant or not each.shape.rank:
            continue
        maker = each.maker
        is_cheap = is_pointwise(maker) or only_moves(maker.instruction)
        if not is_cheap or maker.role == "flow" or len(found) > _REACH:
            return False
        found += maker.operands
    return True


def _downstream(start: FlatOp, ends: Collection[FlatOp] = ()) -> list[FlatOp]:
    """The ops that read its result, directly or through elementwise ones other than `ends`."""
    found = [start]
    for op in islice(found, _REACH):  # grows as it goes
        if op is start or (is_pointwise(op) and op not in ends):
            found += [user for it in op.results for user in it.users if user not in found]
    return found[1:]


def _is_indifferent(start: FlatOp, ends: Collection[FlatOp]) -> bool:
    """Whether the ops from after `start` to before `ends` can run in any sharding."""
    between = [op for op in _downstream(start, ends) if op not in ends]
    return all(
        is_pointwise(op)
        and op.role != "result"
        and all(
            it.maker is start
            or it.maker in between
            or it.is_constant
            or it.maker.instruction.opcode == "broadcast"
            for it in op.operands
            if it.shape.rank
        )
        for op in between
    )
