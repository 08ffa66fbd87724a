"""Finds what in the user's program made the partitioner add a collective.

XLA gives a collective the metadata of the op that it reshards a value for, or of that value's
maker. So the cause is a place near such an op where two shardings part over the collective's axes,
and where an array has the collective's size.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from hloscope.ir import Instruction, Shape
from hloscope.ir.index import ModuleIndex
from hloscope.ir.mesh import Axes, extent
from hloscope.ir.metadata import SourceLine, StackFrames, op_name, source_lines
from hloscope.meshes.specs import Spec, SpecReader
from hloscope.ops.custom_call import target_of
from hloscope.ops.traits import ELEMENTWISE, NO_WORK
from hloscope.sharding.exchanges import is_collective
from hloscope.sharding.local import LocalFlow, Transfer
from hloscope.sharding.program import ArrayValue, FlatOp, FlatProgram, only_moves
from hloscope.sharding.propagation import Propagation
from hloscope.sharding.records import Reason
from hloscope.sharding.routes import ReshardRoute, local_dims, local_size, lost_axes
from hloscope.sharding.rules import is_pointwise, works_across

_HOPS = 4  # between an op with the collective's metadata and its cause
_NEIGHBOURS = 48  # ops that are looked at around each such op
_MAKERS = 4  # of the ops that have moved its operand, those whose metadata is tried too
_LAST_RESORT = 12  # the cost of a reshard whose wanted sharding is unknown
_OTHER_ARGUMENT = 4  # the cost that rules a cause out
SUMS = ("all-reduce", "reduce-scatter")

_Block = tuple[int, ...]  # the extents of an array on one device, in no layout's order
_Key = tuple[str, SourceLine | None]  # an op_name or its end, and a place in the source


class CollectiveCause(NamedTuple):
    reason: Reason
    op: FlatOp  # that reads the value, sums over it or, if the user wrote it, is the collective
    value: ArrayValue | None = None
    has: Spec | None = None
    wanted: Spec | None = None
    dimensions: Sequence[int] = ()  # of the value: those that the collective's axes split
    cannot_split: bool = False  # whether the op needs these whole, whatever its result's sharding

    @property
    def is_of_result(self) -> bool:
        """Whether the op runs as its operands are split, and its result is then resharded."""
        return self.value in self.op.results


class _Wanted(NamedTuple):
    """What a cause must account for."""

    kind: str
    axes: Axes
    elements: int
    routes: frozenset[ReshardRoute]


class Causes:
    """`propagated` is the module that XLA's partitioner was given, if it was dumped."""

    def __init__(
        self, program: FlatProgram, result: ModuleIndex, propagated: ModuleIndex | None
    ) -> None:
        self.program, self._result = program, result
        self._flow = LocalFlow(result)
        self._xlas = _specs_by_key(propagated, program) if propagated else {}
        self._keys: dict[FlatOp, list[_Key]] = {}
        self._blocks: dict[tuple[_Key, str], tuple[set[_Block], set[_Block]]] = {}
        self._found: dict[object, list[tuple[int, CollectiveCause]]] = {}

    @cached_property
    def propagation(self) -> Propagation:
        return Propagation(self.program, self._xlas_spec if self._xlas else None)

    def of(self, transfer: Transfer, routes: frozenset[ReshardRoute]) -> CollectiveCause | None:
        exchange = transfer.exchange
        wanted = _Wanted(exchange.kind, exchange.partners.axes, transfer.elements, routes)
        makers = (it for it in self._flow.history(transfer) if it.opcode not in NO_WORK)
        keys = [self._key(each) for each in (exchange.instruction, *islice(makers, _MAKERS))]
        if argument := self._flow.argument(transfer):
            keys.append(self._key(argument))
        mismatch = partial(
            _mismatch, argument=argument, is_computed=self._flow.is_computed(transfer)
        )
        reading = {self._key(each): None for each in islice(self._flow.readers(transfer), _MAKERS)}
        # A combined collective keeps the metadata of only one of its parts.
        penalties = dict.fromkeys(reading, 2) | dict.fromkeys(keys[1:], 1)
        penalties[keys[0]] = penalties.get(keys[0], 2) if transfer.is_combined else 0
        if transfer.is_combined and exchange.kind in SUMS and (it := self._flow.view(transfer)):
            keys.append(key := self._key(it))
            penalties[key] = -_HOPS
        ranked = [
            (cost + penalty + mismatch(cause) - self._reads(cause, reading), cause)
            for key, penalty in penalties.items()
            if key
            for cost, cause in self._candidates(key, wanted, key in keys)
            if mismatch(cause) < _OTHER_ARGUMENT
            if cause.wanted or cause.reason != "reshard" or self._reads(cause, reading)
        ]
        if not ranked:  # it may have no metadata, so only a cause without rivals will do
            anywhere = self._candidates(None, wanted, False)
            ranked = [(n, it) for n, it in anywhere if n < _LAST_RESORT and not mismatch(it)]
            least = min((cost for cost, _ in ranked), default=0)
            if len({(it.reason, it.has, it.wanted) for cost, it in ranked if cost == least}) > 1:
                return None
        ranked.sort(key=lambda pair: (pair[0], not _has_its_extents(pair[1], transfer)))
        best = ranked[0][1] if ranked else None
        # Taking the next best would trade a wrong sharding for a wrong cause.
        return None if best and self._rests_on_a_wrong_sharding(best) else best

    def _rests_on_a_wrong_sharding(self, cause: CollectiveCause) -> bool:
        if cause.reason != "reshard" or not cause.value:
            return False
        if cause.is_of_result:
            return any(map(self.is_contradicted, cause.op.operands))
        is_corrected = cause.has != self.propagation.spec(cause.value)
        return not is_corrected and self.is_contradicted(cause.value)

    def is_contradicted(self, value: ArrayValue) -> bool:
        """Whether real shapes rule out its inferred sharding, or that of an array it follows."""
        spec, found = self.propagation.spec, [value]
        for each in islice(found, _NEIGHBOURS):  # grows as it goes
            if each.argument or self.propagation.closer(each) or self._xlas_spec(each):
                continue
            if self._has_other_blocks(each):
                return True
            for op in filter(_keeps_sharding, (each.maker, *each.users[:_NEIGHBOURS])):
                near = (
                    it for it in (*op.operands, *op.results) if it.shape.size == each.shape.size
                )
                found += [it for it in near if spec(it).axes == spec(each).axes and it not in found]
        return False

    def _has_other_blocks(self, value: ArrayValue) -> bool:
        """Whether its maker is in the partitioned module, and is split into other blocks."""
        op = value.maker
        key = next(iter(self._keys_of(op)), None)
        if not (key and value.shape.size) or op.role != "op" or len(op.results) != 1:
            return False
        kind = key, op.instruction.opcode
        if kind not in self._blocks:
            tables = self._result.module.stack_frames
            made = self._made.get((key[0], kind[1]), ())
            real = {
                _block(it.dims, kind[1])
                for each, it in made
                if key in _keys(key[0], [each], tables)
            }
            alike = (it for it in self._ops[key] if it.instruction.opcode == kind[1])
            explained = (
                {block for it in alike for block in self._inferred_blocks(it)} if real else ()
            )
            self._blocks[kind] = real, {it for it in real if not _is_among(it, explained)}
        real, unexplained = self._blocks[kind]
        # The simplifier also shrinks ops, such as one on a broadcast.
        sizes = (self.program.mesh.devices * math.prod(it) for it in unexplained)
        is_block = any(size and size % value.shape.size == 0 for size in sizes)
        return is_block and not any(_is_among(it, real) for it in self._inferred_blocks(op))

    def _inferred_blocks(self, op: FlatOp) -> set[_Block]:
        """Of its result on one device. Partial sums may be scattered only afterwards."""
        propagation, (value, *_) = self.propagation, op.results
        spec, rule = propagation.spec(value), propagation.rule(op)
        axes = rule.projected(0, propagation.need(op, 0).spec.dims) if rule.reduced else {}
        summed = spec.gathered(axis for factor in rule.reduced for axis in axes.get(factor, ()))
        return {_block(local_dims(value.shape, it), op.instruction.opcode) for it in (spec, summed)}

    @cached_property
    def _made(self) -> dict[tuple[str, str], list[tuple[Instruction, Shape]]]:
        """The result's products and elementwise ops, which keep their sizes, by name and opcode."""
        found = defaultdict(list)
        for each in self._result.records.values():
            opcode = "dot" if target_of(each).startswith("__cublas") else each.opcode
            is_product = opcode == "dot" and not self._flow.is_merged(each)
            if is_product or (opcode in ELEMENTWISE and not only_moves(each)):
                shape = next(iter(each.shape.elements), each.shape)
                found[op_name(each).partition(";")[0], opcode].append((each, shape))
        return found

    def is_in_helper(self, constraint: FlatOp) -> bool:
        """Whether the Python function that it is in does nothing but constrain."""
        return _function(self._keys_of(constraint)) not in self._working_functions

    @cached_property
    def _working_functions(self) -> set[object]:
        return {_function(self._keys_of(op)) for op in self.program.nodes if op.role == "op"}

    def _reads(self, cause: CollectiveCause, reading: Collection[_Key | None]) -> int:
        """A credit, if the op is one that reads the collective's result."""
        is_operand = cause.reason == "reshard" and not cause.is_of_result
        return 3 * (is_operand and any(key in reading for key in self._keys_of(cause.op)))

    @cached_property
    def _ops(self) -> dict[_Key, list[FlatOp]]:
        found = defaultdict(list)
        for op in self.program.nodes:
            for key in self._keys_of(op):
                found[key].append(op)
        return found

    def _keys_of(self, op: FlatOp) -> list[_Key]:
        if op not in self._keys:
            calls = (each.instruction for each in reversed(op.calls))
            self._keys[op] = _keys(op.name, calls, self.program.module.stack_frames)
        return self._keys[op]

    def _key(self, each: Instruction) -> _Key | None:
        """The most exact key of an instruction of the result that some op of the input has."""
        keys = _keys(op_name(each), [each], self._result.module.stack_frames)
        return next((key for key in keys if key in self._ops), None)

    def _xlas_spec(self, value: ArrayValue) -> Spec | None:
        if value.maker.role != "op" or len(value.maker.results) != 1:
            return None
        key = next(iter(self._keys_of(value.maker)), None)
        return self._xlas.get((key, value.maker.instruction.opcode, value.shape.dims))

    def _candidates(
        self, key: _Key | None, wanted: _Wanted, is_maker: bool
    ) -> list[tuple[int, CollectiveCause]]:
        """Each with a cost, which is least for the likeliest. Without a key, from all ops.

        An op with the key counts as the collective's own only if it is that of a maker.
        """
        if (key, wanted, is_maker) not in self._found:
            before = _near(self._ops[key], True) if key else dict.fromkeys(self.program.nodes, 1)
            after = _near(self._ops[key], False) if key else {}
            best: dict[object, tuple[int, CollectiveCause]] = {}
            for op, distance in (after | before).items():
                for cost, cause in self._at(op, distance + (not is_maker), wanted):
                    if op not in before and cause.reason != "reshard" and not _is_reverse(op):
                        continue
                    argument = cause.value and cause.value.argument
                    dims = cause.value and cause.value.shape.dims
                    alike = argument, dims, cause.has, cause.wanted, *self._keys_of(op)[:1]
                    if alike not in best or cost + distance < best[alike][0]:
                        best[alike] = cost + distance, cause
            self._found[key, wanted, is_maker] = [*best.values()]
        return self._found[key, wanted, is_maker]

    def _at(
        self, op: FlatOp, distance: int, wanted: _Wanted
    ) -> Iterator[tuple[int, CollectiveCause]]:
        if is_collective(op.instruction):
            if not distance:
                yield -1, CollectiveCause("written", op)
            return
        if _is_reverse(op) and wanted.kind == "collective-permute":
            yield from self._reversals(op, wanted)
        if wanted.kind in SUMS:
            yield from self._sums(op, distance, wanted)
        else:
            yield from self._reshards(op, distance, wanted)
        for position, value in enumerate(() if is_pointwise(op) or distance > 1 else op.operands):
            has = self.propagation.spec(value)
            dims = _dimensions(has, wanted.axes)
            shown = has if dims and not self.is_contradicted(value) else None
            read = _dimensions(self.propagation.need(op, position).spec, wanted.axes)
            if read and dims and read != dims:  # it is resharded before the op runs
                dims, shown = read, None
            if across := [d for d in dims if self._works_across(op, value, d)]:
                yield 3, CollectiveCause("op", op, value, shown, None, across)
            elif dims and not distance and not only_moves(op.instruction) and _may_cross(op, dims):
                yield 7, CollectiveCause("op", op, value, shown, None, dims)

    def _reversals(self, op: FlatOp, wanted: _Wanted) -> Iterator[tuple[int, CollectiveCause]]:
        """XLA reshards the operand of a reverse, so that devices trade their whole blocks."""
        (value,) = op.operands
        has = self.propagation.spec(value)
        across = [d for d in _dimensions(has, wanted.axes) if works_across(op, value, d)]
        if across and local_size(value.shape, has) == wanted.elements:
            shown = None if self.is_contradicted(value) else has
            yield -1, CollectiveCause("op", op, value, shown, None, across)

    def _works_across(self, op: FlatOp, value: ArrayValue, d: int) -> bool:
        if op.instruction.opcode == "reshape":
            return self.propagation.need(op, 0).spec.dims[d] != self.propagation.spec(value).dims[d]
        return works_across(op, value, d)

    def _sums(
        self, op: FlatOp, distance: int, wanted: _Wanted
    ) -> Iterator[tuple[int, CollectiveCause]]:
        if op.role != "op" or not (rule := self.propagation.rule(op)).reduced:
            return
        result = op.results[0]
        size = local_size(result.shape, self.propagation.spec(result).gathered(wanted.axes))
        share = extent(wanted.axes) if wanted.kind == "reduce-scatter" else 1
        misfit = 0 if wanted.elements * share == size else 2
        for position, value in enumerate(op.operands):
            has = self.propagation.spec(value)
            summed = [d for d, it in enumerate(rule.arrays[position]) if rule.reduced & {*it}]
            if dims := [d for d in _dimensions(has, wanted.axes) if d in summed]:
                is_kept = _dimensions(self.propagation.need(op, position).spec, wanted.axes)
                is_sure = value.argument or not (misfit or self.is_contradicted(value))
                cause = CollectiveCause("partial", op, value, has if is_sure else None, None, dims)
                yield misfit + 2 * (not is_kept), cause
        if not distance:
            yield 3 + misfit, CollectiveCause("partial", op)

    def _reshards(
        self, op: FlatOp, distance: int, wanted: _Wanted
    ) -> Iterator[tuple[int, CollectiveCause]]:
        propagation = self.propagation
        for position, value in enumerate(op.operands):
            has = propagation.spec(value)
            if value.is_constant or not (dims := _dimensions(has, wanted.axes)):
                continue
            need = propagation.need(op, position)
            is_whole = any(d in need.whole for d in dims)
            computes = not _keeps_sharding(op)
            if _takes(value.shape, has, need.spec, wanted, computes):
                if wanted.kind == "all-gather" or not is_whole:
                    yield 0, CollectiveCause("reshard", op, value, has, need.spec, dims, is_whole)
            elif coarser := self._coarser(value, need.spec, wanted, computes):
                yield 3, CollectiveCause("reshard", op, value, coarser, need.spec, dims, is_whole)
            elif distance <= 1 and _may_gather(op, dims):
                # The partitioner has several ways to run a product, and gives up on some ops.
                across = [d for d in dims if works_across(op, value, d)]
                across = across or [d for d in need.whole if has.dims[d]]
                options = {has.gathered(it.axes) for it in wanted.routes if it.only_gathers}
                for spec in sorted(options) if across or computes else ():
                    if _takes(value.shape, has, spec, wanted, computes):
                        found = op, value, has, spec, across or dims, bool(across)
                        yield 2, CollectiveCause("reshard", *found)
                starts = (it.start for it in wanted.routes)
                if computes and value.argument and local_size(value.shape, has) in starts:
                    yield _LAST_RESORT, CollectiveCause("reshard", op, value, has, None, dims)
        if op.role == "op" and len(op.results) == 1 and not is_pointwise(op):
            value, has = op.results[0], propagation.natural(op)
            spec, dims = propagation.spec(value), _dimensions(has, wanted.axes)
            if dims and _takes(value.shape, has, spec, wanted):
                yield 1, CollectiveCause("reshard", op, value, has, spec, dims)

    def _coarser(
        self, value: ArrayValue, spec: Spec, wanted: _Wanted, is_read: bool
    ) -> Spec | None:
        """Its sharding, if gathers to `spec` show that fewer axes split it than was inferred."""
        if value.argument or self.propagation.closer(value) or self._xlas_spec(value):
            return None
        inferred = self.propagation.spec(value)
        for axes in sorted({(*sorted(it.axes),) for it in wanted.routes if it.only_gathers}):
            has = inferred.gathered({*inferred.axes} - {*axes, *spec.axes})
            if _takes(value.shape, has, spec, wanted, is_read):
                return has
        return None


def _block(dims: Sequence[int], opcode: str) -> _Block:
    """Only the size of a product, whose dimensions XLA regroups."""
    return (math.prod(dims),) if opcode == "dot" else tuple(sorted(n for n in dims if n != 1))


def _is_among(block: _Block, others: Iterable[_Block]) -> bool:
    """Where ranks differ, XLA has reshaped one, and only their sizes compare."""
    size = math.prod(block)
    return any(it == block or (len(it) != len(block) and math.prod(it) == size) for it in others)


def _near(starts: list[FlatOp], is_upstream: bool) -> dict[FlatOp, int]:
    """By distance. A reshard can lie anywhere along ops that keep a sharding."""
    found = dict.fromkeys(starts, 0)
    pending = [*starts]
    for op in islice(pending, _NEIGHBOURS * len(starts)):  # grows as it goes
        if found[op] < _HOPS and (not found[op] or _keeps_sharding(op)):
            makers = (value.maker for value in op.operands if not value.is_constant)
            users = (user for value in op.results for user in value.users)
            for each in makers if is_upstream else users:
                if each not in found:
                    found[each] = found[op] + 1
                    pending.append(each)
    return found


def _takes(shape: Shape, has: Spec, spec: Spec, wanted: _Wanted, is_read: bool = False) -> bool:
    """Whether the collective is this reshard, or one step of it."""
    is_crossed = any(it.overlaps(other) for it in lost_axes(has, spec) for other in wanted.axes)
    if wanted.kind == "all-to-all" and not _dimensions(spec, wanted.axes):
        return False
    routes = (it for it in wanted.routes if it.is_read or not is_read)
    return is_crossed and any(route.takes(shape, has, spec) for route in routes)


def _dimensions(spec: Spec, axes: Axes) -> list[int]:
    return [d for d, own in enumerate(spec.dims) if any(a.overlaps(b) for a in own for b in axes)]


def _may_gather(op: FlatOp, dims: Sequence[int]) -> bool:
    return not (is_pointwise(op) or _is_reverse(op)) and _may_cross(op, dims)


def _may_cross(op: FlatOp, dims: Sequence[int]) -> bool:
    """A reduction needs nothing from other devices along the dimensions that it keeps."""
    each = op.instruction
    return each.opcode != "reduce" or {*dims} <= {*each.attrs["dimensions"]}


def _has_its_extents(cause: CollectiveCause, transfer: Transfer) -> bool:
    """One line may reshard arrays of one size, as when it updates both projections of a layer."""
    if not (cause.value and cause.wanted):
        return False
    return tuple(local_dims(cause.value.shape, cause.wanted)) == transfer.shape.dims


def _is_reverse(op: FlatOp) -> bool:
    return op.instruction.opcode == "reverse"


def _keeps_sharding(op: FlatOp) -> bool:
    return is_pointwise(op) or only_moves(op.instruction)


def _mismatch(cause: CollectiveCause, argument: Instruction | None, is_computed: bool) -> int:
    """A cost, if only one of the cause and the collective concerns that argument."""
    if cause.reason != "reshard" or not cause.value:
        return 0
    own = cause.value.argument
    number = argument and argument.attrs["number"]
    if own and argument:
        return 0 if own.instruction.attrs["number"] == number else _OTHER_ARGUMENT
    if not cause.wanted or (own and is_computed):
        return _OTHER_ARGUMENT
    return int(bool(own) != bool(argument))


def _keys(name: str, calls: Iterable[Instruction], tables: StackFrames | None) -> list[_Key]:
    """From the most exact. The place is that of the first of `calls` to have one."""
    if not (name := name.partition(";")[0]):
        return []
    place = next((stack[0] for it in calls if (stack := source_lines(it, tables))), None)
    return [(name, place), *[(name.rpartition("/")[2], place), (name, None)] * bool(place)]


def _function(keys: Sequence[_Key]) -> object:
    return next(((place.file, place.function) for _, place in keys if place), None)


def _specs_by_key(hlo: ModuleIndex, program: FlatProgram) -> dict[object, Spec | None]:
    """XLA's shardings. None where ops that cannot be told apart have different ones."""
    reader = SpecReader(hlo.module, program.mesh)
    found: dict[object, Spec | None] = {}
    for each in hlo.records.values():
        keys = _keys(op_name(each), [each], hlo.module.stack_frames)
        if keys and each.shape.is_array:
            # Shardy leaves a replicated array without a sharding.
            spec = next(iter(reader.of(each)), Spec(((),) * each.shape.rank))
            spec = spec and Spec(spec.dims)
            key = keys[0], each.opcode, each.shape.dims
            found[key] = spec if found.get(key, spec) == spec else None
    return found
