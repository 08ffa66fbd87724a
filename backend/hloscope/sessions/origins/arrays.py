"""Follows an array back to the line that made it, and on to the ops that read it.

`scan` saves an activation by writing it into a stack that it fills with zeros before the loop. All
of that bears the line of the `scan` itself, which says nothing of what is in the stack.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple

from hloscope import labels
from hloscope.analysis.dataflow import Position, downstream, upstream, users_of
from hloscope.ir import Instruction, Layout, Shape, ShapeIndex
from hloscope.ir.metadata import SourceLine, op_name
from hloscope.ops.traits import (
    ALIASES,
    ASYNC_DONE,
    ASYNC_START,
    ASYNC_UPDATE,
    CALLS,
    CONTROL_FLOW,
    IN_PLACE,
    MOVES_DATA,
    READS_PART,
)
from hloscope.sessions.origins.frames import SourceOrigin, is_backward
from hloscope.sessions.origins.instructions import Origins

_HANDS_ON = ALIASES | CALLS | CONTROL_FLOW | ASYNC_START | ASYNC_UPDATE | ASYNC_DONE | {"parameter"}
_WAITS = ASYNC_DONE | ASYNC_UPDATE
_HAS_ONE_SOURCE = READS_PART | IN_PLACE
_REARRANGES = ("transpose", "reshape")


class Contents(NamedTuple):
    """What an array holds."""

    maker: Instruction  # the op that computed its elements, or the argument that they are from
    origin: SourceOrigin | None  # for an argument, that of its first reader
    argument: str  # such as `params['w']`, if it is an argument or a copy of one
    is_saved: bool = False  # made by the forward pass, and read by the backward pass
    stacked: int = 1  # of how many iterations of a loop it holds an array


class Flow(NamedTuple):
    """An array that one op of the forward pass makes, and another reads."""

    maker: Instruction
    made_at: SourceOrigin
    read_at: SourceOrigin
    bytes: int
    is_carried: bool  # through a loop's state


class Untransposed(NamedTuple):
    """An array as it was before the transposes that the compiler put on its way."""

    shape: Shape
    axes: tuple[int, ...]  # for each dimension that it has now, the one that it was

    def layout(self, now: Layout) -> Layout:
        is_valid = sorted(now.minor_to_major) == sorted(self.axes)
        return Layout(tuple(self.axes[axis] for axis in now.minor_to_major)) if is_valid else now


class Arrays:
    def __init__(self, origins: Origins) -> None:
        self._origins, self.hlo = origins, origins.hlo
        self._steps_onward: dict[Position, list[Position]] = {}
        self._steps_back = cache(self._backward)

    def contents(self, place: Position) -> Contents:
        holder, path = self.hlo.records[place.id], self._path(place)
        if self._is_constant(path[-1]) and self._control_flow and self._is_plumbing(path[-1]):
            joins = (it for it in _walk(place, self._onward) if self._opcode(it) in CONTROL_FLOW)
            path = next(map(self._path, joins), path)
        if self._is_argument(maker := path[-1]):
            is_read = maker is holder and self._origins.has_lines
            origin = self._first_reader(place) if is_read else None
            return Contents(maker, origin or self._origins.of(holder.id), _name_of(maker))
        origin = self._origins.of(holder.id if maker.opcode == "constant" else maker.id)
        is_saved = bool(origin and origin.phase == "forward") and self._is_read_backward(place)
        updates = [self.hlo.operand(each, 1) for each in path[:-1] if each.opcode in IN_PLACE]
        slot = updates[-1].shape.size if updates and updates[-1] else 0
        stacked = _size_at(holder.shape, place.at) // slot if slot else 1
        return Contents(maker, origin, "", is_saved, max(1, stacked))

    def argument(self, place: Position) -> str:
        """That of its `contents`, without the search for a line."""
        maker = self.maker(place)
        return _name_of(maker) if self._is_argument(maker) else ""

    def maker(self, place: Position) -> Instruction:
        """What computed the elements that it has to begin with."""
        return self._path(place)[-1]

    def untransposed(self, place: Position, shape: Shape) -> Untransposed:
        """Of the array there, which has `shape`. It goes back as far as a reshape or a slice."""
        found = Untransposed(shape, tuple(range(shape.rank)))
        for each, operand in pairwise(self._path(place)):
            order, axes = _permutation(each, operand), found.axes
            if sorted(order) == sorted(axes):
                axes = tuple(order[axis] for axis in axes)
            dims = tuple(extent for _, extent in sorted(zip(axes, shape.dims, strict=True)))
            if operand.shape.is_array and operand.shape.dims != dims:
                break
            found = Untransposed(operand.shape if operand.shape.is_array else found.shape, axes)
        return found

    def consumer(self, each: Instruction) -> Instruction:
        """`each` or, if it only moves an array for another op, that one."""
        reader = self.reader(Position(each.id)) if self._only_moves(each) else None
        return reader if reader and reader.opcode != "tuple" else each

    def reader(self, place: Position) -> Instruction | None:
        """The first loop or op that takes it, or else the entry's root if that returns it."""
        for later in _walk(place, self._onward):
            each, users = self.hlo.records[later.id], users_of(self.hlo, later)
            if each.opcode == "while":
                return each
            if found := [it for it in users if self._reads(it) and not self._only_moves(it)]:
                return found[0]
            if each.id == self.hlo.module.entry.root_id:
                return each
        return None

    def late_readers(self, place: Position) -> list[SourceOrigin]:
        """The ops that read it in the backward pass's kernels, which may repeat forward ones."""
        readers = (each for each in self._readers(place) if not self._only_moves(each))
        origins = (self._origins.own(each) for each in readers if self._runs_backward(each))
        return [*filter(None, origins)]

    def within_loop(self, origin: SourceOrigin) -> list[SourceLine]:
        """The frames of its stack that the innermost loop's body runs."""
        return list(takewhile(lambda frame: frame not in self._loop_frames, origin.stack))

    @cached_property
    def forward_flows(self) -> list[Flow]:
        """Without what comes from arguments, or is only a broadcast or a constant."""
        flows = []
        for each in filter(self._reads, self.hlo.order):
            read_at = self._origins.own(each)
            if not read_at or read_at.phase != "forward" or self._only_moves(each):
                continue
            for operand in self.hlo.homes[each.id].operands(each):
                *way, maker = self._path(Position(operand.id))
                made_at = self._origins.own(maker)
                if made_at and maker.operands and maker.opcode != "broadcast":
                    sizes = operand.shape.nbytes, maker.shape.nbytes
                    is_carried = any(it.opcode == "parameter" and it.shape.is_tuple for it in way)
                    flows.append(Flow(maker, made_at, read_at, min(sizes), is_carried))
        return flows

    def _path(self, start: Position) -> list[Instruction]:
        """What an array has passed through, back to what made it."""
        path: list[Instruction] = []
        of_zeros: list[Instruction] = []
        for place in _walk(start, self._steps_back):
            path.append(each := self.hlo.records[place.id])
            if self._steps_back(place):
                continue
            forks = [n for n, it in enumerate(path) if it.opcode == "conditional"]
            if not (forks and self._is_constant(each)):
                return path
            # A branch gives zeros for what only another one saves.
            of_zeros, path = of_zeros or path, path[: forks[-1] + 1]
        return of_zeros or path[:1]

    def _backward(self, place: Position) -> list[Position]:
        """Where its elements come from, if it only moves them. The likeliest place is first."""
        hlo, (id, at) = self.hlo, place
        each = hlo.records[id]
        caller = hlo.caller(id) if each.opcode == "parameter" else None
        if (loop := caller or each).opcode == "while":
            # The body hands on what it does not overwrite, and then the initial value counts.
            bodies = [it for it in hlo.callees(loop) if it.name == loop.attrs.get("body")]
            return [Position(it, at) for it in (*(b.root_id for b in bodies), *loop.operands[:1])]
        if caller and caller.opcode in ASYNC_START:
            return [Position(it, at) for it in caller.operands[each.attrs["number"] :][:1]]
        if each.opcode in ASYNC_START:
            return [Position(it.root_id, at[1:]) for it in hlo.callees(each) if at[:1] == (1,)]
        if each.opcode in _WAITS:
            at = (1, *at) if each.opcode in ASYNC_DONE else at
            return [Position(it, at) for it in each.operands[:1]]
        if passed := list(upstream(hlo, place)):
            return passed
        if not self._only_moves(each):
            return []
        data = each.operands[1:2] if each.opcode in IN_PLACE else each.operands[:1]
        return [Position(it, at if hlo.records[it].shape.is_tuple else ()) for it in data]

    def _onward(self, place: Position) -> list[Position]:
        """The places that hold the same elements, or some of them."""
        if place in self._steps_onward:
            return self._steps_onward[place]
        hlo, (id, at) = self.hlo, place
        found = list(downstream(hlo, place))
        for user in users_of(hlo, place):
            if user.opcode in ASYNC_START:
                given = (it for body in hlo.callees(user) for it in body.parameters)
                pairs = zip(given, user.operands, strict=False)
                found += [Position(it.id, at) for it, operand in pairs if operand == id]
            elif user.opcode in ASYNC_DONE:
                found += [Position(user.id, at[1:])] * (at[:1] == (1,))
            elif user.operands[0] == id and self._only_moves(user):
                found.append(Position(user.id, at if user.shape.is_tuple else ()))
        if id == hlo.homes[id].root_id:
            found += [
                Position(it.id, (1, *at)) for it in hlo.callers(id) if it.opcode in ASYNC_START
            ]
        self._steps_onward[place] = found
        return found

    def _readers(self, start: Position) -> Iterator[Instruction]:
        """The ops that read it, directly or after it is moved."""
        for place in _walk(start, self._onward):
            yield from filter(self._reads, users_of(self.hlo, place))

    def _first_reader(self, place: Position) -> SourceOrigin | None:
        """An optimiser reads the weights too, but they belong to the layer that uses them."""
        readers = (each for each in self._readers(place) if not self._only_moves(each))
        ordered = sorted(readers, key=lambda each: self.hlo.place(each.id))
        found = [origin for each in ordered if (origin := self._origins.own(each))]
        return min(found, key=lambda origin: origin.phase != "forward", default=None)

    def _is_read_backward(self, place: Position) -> bool:
        """By an op of the backward pass, or by any op in a kernel of that pass."""
        fusions = (each for each in users_of(self.hlo, place) if each.opcode == "fusion")
        if any(is_backward(self._origins.own(each)) for each in fusions):
            return True  # which spares looking inside them
        return any(map(self._runs_backward, self._readers(place)))

    def _runs_backward(self, each: Instruction) -> bool:
        kernel = self.hlo.outermost_fusion(each.id) or each
        return is_backward(self._origins.own(each)) or is_backward(self._origins.stated(kernel))

    def _only_moves(self, each: Instruction) -> bool:
        """Whether it is a copy, or a move or a conversion that the user did not write."""
        if each.opcode == "bitcast" or labels.category(each.opcode) == "copy":
            return True
        has_one_source = len(each.operands) == 1 or each.opcode in _HAS_ONE_SOURCE
        moves = (each.opcode in MOVES_DATA and has_one_source) or each.opcode == "convert"
        return moves and (self._is_plumbing(each) or self._is_named_after_operand(each))

    def _is_named_after_operand(self, each: Instruction) -> bool:
        """So are the transposes and reshapes with which XLA prepares a product's operands."""
        operand = self.hlo.operand(each, 0) if each.opcode in _REARRANGES else None
        return operand is not None and self._origins.own(operand) == self._origins.own(each)

    def _is_plumbing(self, each: Instruction) -> bool:
        origin = None if each.opcode == "constant" else self._origins.own(each)
        return origin is None or origin.stack[0] in self._loop_frames

    @cached_property
    def _control_flow(self) -> list[Instruction]:
        bodies = self.hlo.module.computations.values()
        return [each for body in bodies for each in body.callers if each.opcode in CONTROL_FLOW]

    @cached_property
    def _loop_frames(self) -> set[SourceLine]:
        loops = (each for each in self._control_flow if each.opcode == "while")
        return {origin.stack[0] for each in loops if (origin := self._origins.own(each))}

    def _reads(self, each: Instruction) -> bool:
        return each.opcode not in _HANDS_ON

    def _is_constant(self, maker: Instruction) -> bool:
        return not (maker.operands or self._is_argument(maker))

    def _is_argument(self, each: Instruction) -> bool:
        return each.opcode == "parameter" and each.id in self.hlo.module.entry

    def _opcode(self, place: Position) -> str:
        return self.hlo.records[place.id].opcode


def _permutation(each: Instruction, operand: Instruction) -> tuple[int, ...]:
    """For each dimension of a transpose, its operand's. A bitcast may be one, by its layouts."""
    if each.opcode == "bitcast" and each.shape.is_array and operand.shape.is_array:
        orders = (it.shape.layout.minor_to_major for it in (each, operand))
        return tuple(theirs for _, theirs in sorted(zip(*orders, strict=False)))
    return tuple(each.attrs.get("dimensions", ())) if each.opcode == "transpose" else ()


def _name_of(argument: Instruction) -> str:
    return op_name(argument) or argument.name


def _size_at(shape: Shape, index: ShapeIndex) -> int:
    """The elements of the array there, or 0 if there is none: the module need not be valid."""
    for position in index:
        if not (shape.is_tuple and 0 <= position < len(shape.elements)):
            return 0
        shape = shape.elements[position]
    return 0 if shape.is_tuple else shape.size


def _walk(start: Position, step: Callable[[Position], list[Position]]) -> Iterator[Position]:
    """Depth first, and only as far as the caller reads."""
    seen, pending = set(), [start]
    while pending:
        if (place := pending.pop()) not in seen:
            seen.add(place)
            yield place
            pending += reversed(step(place))
