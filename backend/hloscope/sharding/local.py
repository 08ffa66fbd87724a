"""What a partitioned module shows of a collective: where its operand is from, and who reads it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hloscope.analysis.dataflow import Position, aliases, downstream, upstream
from hloscope.ir import Computation, Instruction, Shape
from hloscope.ir.index import ModuleIndex
from hloscope.ir.metadata import op_name
from hloscope.ops import has_side_effects
from hloscope.ops.traits import (
    ALIASES,
    ASYNC_DONE,
    ASYNC_START,
    CALLS,
    CONTROL_FLOW,
    ELEMENTWISE,
    FOLDS,
    LIBRARY_CALL,
)
from hloscope.sharding.exchanges import Exchange, is_collective
from hloscope.sharding.program import only_moves, unchanged_elements

_REACH = 200  # positions that are followed from one collective
_SLICES = ("slice", "dynamic-slice")


class Transfer(NamedTuple):
    """One array that a collective exchanges. XLA combines several into one instruction."""

    exchange: Exchange
    operand: Position
    result: Position
    shape: Shape  # of its result
    is_combined: bool

    @property
    def elements(self) -> int:
        return sum(leaf.size for _, leaf in self.shape.leaves())

    @property
    def piece(self) -> Shape:
        """What lies at `result`: all of it, or the first piece that an all-to-all returns."""
        return next(iter(self.shape.elements), self.shape)


def _transfers(exchange: Exchange) -> list[Transfer]:
    each, result, at = exchange.instruction, exchange.result, exchange.result_index
    # Without a dimension, the operands of an all-to-all are the pieces of one array.
    is_one = exchange.kind == "all-to-all" or not 0 < len(result.elements) == len(each.operands)
    if is_one:
        first = Position(each.operands[0] if each.operands else each.id)
        at = (*at, 0) if result.elements else at
        return [Transfer(exchange, first, Position(each.id, at), result, False)]
    return [
        Transfer(exchange, Position(id), Position(each.id, (*at, n)), shape, len(each.operands) > 1)
        for n, (id, shape) in enumerate(zip(each.operands, result.elements, strict=True))
    ]


class LocalFlow:
    def __init__(self, hlo: ModuleIndex) -> None:
        self._hlo = hlo
        self._unchanged: dict[str, set[int]] = {}
        self._varying: dict[str, set[int]] = {}

    def transfers(self, exchange: Exchange) -> list[Transfer]:
        whole, *others = found = _transfers(exchange)
        if others or exchange.kind != "all-reduce" or whole.shape.rank != 1:
            return found
        # On a GPU, all-reduce-contiguous packs a combined all-reduce's arrays into one.
        for each in self.history(whole):
            if (
                each.opcode == "concatenate"
                and not op_name(each)
                and each.shape.size == whole.elements
            ):
                return [*self._unpacked(whole, self._hlo.homes[each.id].operands(each))]
        return found

    def _unpacked(self, whole: Transfer, arrays: Sequence[Instruction]) -> Iterator[Transfer]:
        users = self.uses(whole, lambda each: each.opcode == "bitcast")
        slices = {it.attrs["slice"][0][0]: it.id for it in users if it and it.opcode == "slice"}
        offset = 0
        for each in arrays:
            result = Position(slices[offset]) if offset in slices else whole.result
            yield Transfer(whole.exchange, Position(each.id), result, each.shape, True)
            offset += each.shape.size

    def view(self, transfer: Transfer) -> Instruction | None:
        """The bitcast that gives an unpacked array its shape. It keeps that array's own line."""
        if self._hlo.records[transfer.result.id].opcode != "slice":
            return None
        hlo = self._hlo
        found = (hlo.records[it.id] for it in aliases(hlo, transfer.result, downstream))
        return next((it for it in found if it.opcode == "bitcast" and op_name(it)), None)

    def history(self, transfer: Transfer) -> list[Instruction]:
        """What has moved its operand, latest first, and then the op or argument that made it."""
        return [self._hlo.records[id] for id, _ in islice(self._behind(transfer.operand), _REACH)]

    def origins(self, transfer: Transfer) -> Iterator[tuple[Position, Instruction, Shape]]:
        """Its history, with where the array lies in each instruction, and its shape there."""
        for place in islice(self._behind(transfer.operand), _REACH):
            each = self._hlo.records[place.id]
            yield place, each, dict(each.shape.leaves()).get(place.at, each.shape)

    def argument(self, transfer: Transfer) -> Instruction | None:
        """The argument that it exchanges, whole or in part."""
        last = self.history(transfer)[-1]
        return last if last.opcode == "parameter" and last.id in self._hlo.module.entry else None

    def is_computed(self, transfer: Transfer) -> bool:
        """Whether it surely exchanges the result of arithmetic, and so no argument."""
        last = self.history(transfer)[-1]
        return last.opcode in ELEMENTWISE or last.opcode in LIBRARY_CALL or last.opcode in FOLDS

    def readers(self, transfer: Transfer) -> Iterator[Instruction]:
        """The ops that compute with its result."""
        return filter(None, self.uses(transfer, only_moves))

    def kept_elements(self, transfer: Transfer) -> int | None:
        """If only slices of its result are used, how many elements they have."""

        def keeps_all(each: Instruction) -> bool:
            is_cheap = each.opcode in ELEMENTWISE or only_moves(each)
            return is_cheap and each.shape.size == transfer.elements

        slices = {}
        for each in self.uses(transfer, keeps_all):
            if not each or each.opcode not in _SLICES:
                return None
            slices[each.shape.dims, each.attrs.get("slice")] = each.shape.size
        return sum(slices.values()) if slices else None

    def is_merged(self, product: Instruction) -> bool:
        """Whether it does the work of several: dot-merger joins their operands."""
        origins = (it for id in product.operands for it in self._behind(Position(id)))
        return any(self._hlo.records[it.id].opcode == "concatenate" for it in origins)

    def uses(
        self, start: Transfer | Instruction, is_passed: Callable[[Instruction], bool]
    ) -> Iterator[Instruction | None]:
        """The first users that are not to be passed. None where the array is lost from sight."""
        hlo = self._hlo
        places = [start.result if isinstance(start, Transfer) else Position(start.id)]
        for place in islice(places, _REACH):  # grows as it goes
            each, home = hlo.records[place.id], hlo.homes[place.id]
            following = [*downstream(hlo, place)]
            if each.id == home.root_id:
                caller = hlo.caller(each.id)
                if not caller or caller.opcode in CONTROL_FLOW:
                    yield None
                elif caller.opcode in ASYNC_START:
                    following.append(Position(caller.id, (1, *place.at)))
            for user in home.users(each):
                if user.opcode.endswith("-done"):
                    is_whole = user.opcode == "all-reduce-done"
                    following.append(Position(user.id, place.at if is_whole else place.at[1:]))
                elif user.opcode in ASYNC_START and (bodies := [*hlo.callees(user)]):
                    given = zip(user.operands, bodies[0].parameters, strict=False)
                    following += [Position(it.id, place.at) for id, it in given if id == each.id]
                elif user.opcode in CONTROL_FLOW:
                    yield None
                elif is_passed(user) and user.shape.is_array:
                    following.append(Position(user.id))
                elif user.opcode not in ALIASES and user.opcode not in CALLS:
                    yield user
            places += [it for it in following if it not in places]
        if len(places) > _REACH:
            yield None

    def repeating_loop(self, transfer: Transfer) -> Instruction | None:
        """The loop in each of whose iterations it exchanges the same array."""
        hlo, id = self._hlo, transfer.operand.id
        while (caller := hlo.caller(id)) and caller.opcode not in CONTROL_FLOW:
            each = hlo.records[id]
            given = (
                hlo.operand(caller, each.attrs["number"]) if each.opcode == "parameter" else None
            )
            id = (given or caller).id
        body = hlo.homes[id]
        is_body = caller and caller.attrs.get("body") == body.name
        return caller if is_body and id not in self._varying_in(body) else None

    def _behind(self, place: Position) -> Iterator[Position]:
        following: Position | None = place
        while following:
            yield following
            following = self._before(following)

    def _before(self, place: Position) -> Position | None:
        hlo, (id, at) = self._hlo, place
        each = hlo.records[id]
        caller = hlo.caller(id) if each.opcode == "parameter" else None
        if (loop := caller or each).opcode == "while":
            body = hlo.module.computations.get(loop.attrs.get("body", ""))
            is_kept = body and at and at[0] in self._unchanged_in(body)
            return Position(loop.operands[0], at) if is_kept else None
        if caller and caller.opcode in ASYNC_START:
            given = hlo.operand(caller, each.attrs["number"])
            return Position(given.id, at) if given else None
        if each.opcode in ASYNC_DONE and (start := hlo.operand(each, 0)):
            return next((Position(body.root_id, at) for body in hlo.callees(start)), None)
        if each.opcode.endswith("-done") and each.operands:
            return Position(each.operands[0], at)
        if is_collective(each) and not each.callees:
            given = hlo.operand(each, at[-1] if at and each.operands[1:] else 0)
            return Position(given.id) if given else None
        if passed := next(upstream(hlo, place), None):
            return None if each.opcode == "conditional" else passed
        is_move = only_moves(each) or each.opcode == "copy-start"
        return Position(each.operands[0]) if is_move and each.operands else None

    def _unchanged_in(self, body: Computation) -> set[int]:
        if body.name not in self._unchanged:
            self._unchanged[body.name] = unchanged_elements(body)
        return self._unchanged[body.name]

    def _varying_in(self, body: Computation) -> set[int]:
        """The instructions of a loop's body that may differ from one iteration to the next."""
        if body.name not in self._varying:
            varying = self._varying[body.name] = set()
            for each in body.instructions:
                is_element = each.opcode == "get-tuple-element"
                if is_element and body[each.operands[0]].opcode == "parameter":
                    varies = each.attrs["index"] not in self._unchanged_in(body)
                else:
                    is_source = each.opcode == "parameter" or each.opcode.startswith("rng")
                    varies = is_source or has_side_effects(each)
                    varies = varies or not varying.isdisjoint(each.operands)
                if varies:
                    varying.add(each.id)
        return self._varying[body.name]
