"""Gives every instruction of a module a line of the user's, even where a pass has dropped it."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol, cast

from hloscope import labels
from hloscope.analysis.dataflow import Position
from hloscope.analysis.in_place import first_overwriter
from hloscope.analysis.operations import count_operations
from hloscope.ir import Instruction, Shape
from hloscope.ir.index import ModuleIndex
from hloscope.ir.metadata import Located, SourceLine, op_name
from hloscope.ir.traversal import post_order
from hloscope.ops import OPS
from hloscope.ops.traits import (
    ASYNC_START,
    COLLECTIVE,
    CONTROL_FLOW,
    IN_PLACE,
    MOVES_DATA,
    NO_WORK,
    CostClass,
)
from hloscope.sessions.origins.frames import (
    SourceOrigin,
    UserFiles,
    indexes_in_a_loop,
    is_rematerialized,
)

_SEQUENTIAL = CONTROL_FLOW | {"call"}
_MAY_WRAP = ASYNC_START | {"fusion"}
_COUNTED = CostClass.WHOLE_ARRAY  # such an op weighs as much as its operations
_MOVING = 1 / 16  # the weight of an element that is only moved, beside one that is computed


class _Past(Protocol):
    """What a session knows of earlier steps."""

    def lost_metadata(self, id: int) -> Located | None: ...

    def inlined_call(self, id: int) -> Instruction | None: ...


class _Neighbour(NamedTuple):
    distance: int
    origin: SourceOrigin


class Origins:
    """An instruction's line is the first of these that exists.

    1. For a fusion, that of its dominant op.
    2. Its own.
    3. That of what it was made from, by lineage.
    4. That of the nearest instruction that reads it or, for a copy, that it reads.
    5. That of the fusion, loop or branch around it.
    """

    def __init__(self, hlo: ModuleIndex, files: UserFiles, past: _Past) -> None:
        self.hlo, self._files, self._past = hlo, files, past
        self.has_lines = bool(files.paths)
        self._own: dict[int, SourceOrigin | None] = {}
        self._stated: dict[int, SourceOrigin | None] = {}
        self._read_before: dict[Hashable, SourceOrigin | None] = {}
        self._call_frames: dict[int, list[SourceLine]] = {}
        self._around_by_name: dict[str, Instruction | None] = {}
        self._nearest: dict[bool, dict[int, _Neighbour | None]] = {True: {}, False: {}}

    def of(self, id: int) -> SourceOrigin | None:
        if not self.has_lines:
            return None
        each: Instruction | None = self.hlo.records[id]
        while each:
            if found := self._traced(each) or self._borrowed(each):
                return found
            each = self.hlo.caller(each.id)
        return None

    def own(self, each: Instruction) -> SourceOrigin | None:
        """By its metadata, and by that of the calls and loops around it."""
        if not self.has_lines:
            return None
        if each.id not in self._own:
            nested = {each.id: each}
            outer = self._around(each)
            while outer and outer.id not in self._own and outer.id not in nested:
                nested[outer.id], outer = outer, self._around(outer)
            for id in reversed(nested):
                self._own[id] = self._read(self.hlo.records[id], outer)
                outer = nested[id]
        return self._own[each.id]

    def stated(self, each: Instruction) -> SourceOrigin | None:
        """What the module itself says: rules 1 and 2."""
        if each.id not in self._stated:
            self._stated[each.id] = self._of_contents(each) or self.own(each)
        return self._stated[each.id]

    def _of_contents(self, each: Instruction) -> SourceOrigin | None:
        """Rule 1. It is kept with a fusion's body, which the variants of a compilation share."""
        is_plain = self.has_lines and self.hlo.module.stack_frames is self._files.tables
        body = self.hlo.body(each) if is_plain else None
        if not body or any(_is_wrapper(it) or _cost(it.opcode) == _COUNTED for it in body.callers):
            return self._dominant(self.inside(each), self.own)  # other computations matter too
        around = self._around(body.root)
        key = self._files, around and (around.opcode, self.own(around))
        if key not in (memo := body.memo):
            memo[key] = self._dominant(self.inside(each), self.own)
        return cast("SourceOrigin | None", memo[key])

    def inside(self, each: Instruction) -> list[Instruction]:
        """The ops of a fusion or an asynchronous call, and of those that it holds."""
        if not _is_wrapper(each):
            return []
        direct = [op for body in self.hlo.callees(each) for op in body.instructions]
        if not any(op.opcode in _MAY_WRAP for op in direct):
            return [op for op in direct if op.opcode not in NO_WORK]

        def ops(id: int) -> list[int]:
            it = self.hlo.records[id]
            bodies = self.hlo.callees(it) if _is_wrapper(it) else []
            return [op.id for body in bodies for op in body.instructions]

        found = (self.hlo.records[id] for id in post_order(ops(each.id), ops))
        return [it for it in found if not _is_wrapper(it) and it.opcode not in NO_WORK]

    def _traced(self, each: Instruction) -> SourceOrigin | None:
        """Rules 1 to 3."""
        return self.stated(each) or self._inherited(each) or self._of_cumulative(each)

    def _of_cumulative(self, each: Instruction) -> SourceOrigin | None:
        """XLA rewrites `cumsum` and its like into ops without lines, but for the initial value."""
        ops = self.inside(each) or [each]
        if not any(it.opcode == "reduce-window" or "reduce_window" in op_name(it) for it in ops):
            return None
        read = (self.hlo.records[id] for it in (each, *ops) for id in it.operands)
        found = (self.own(it) for it in read if it.opcode == "constant")
        return next((it for it in found if it and it.primitive.startswith("jit(cum")), None)

    def _read(self, each: Instruction, around: Instruction | None) -> SourceOrigin | None:
        call = self._past.inlined_call(each.id)
        # Rewrites and fusion hand one op's metadata on to many.
        key = each.metadata, call and call.id, around and around.id, is_rematerialized(each)
        if key not in self._read_before:
            frames = self._own_frames(each, call, around)
            frames = frames + (self._frames_from(call) if call else [])
            # A library function's ops have no frames. In a loop, such an op has only lost its own.
            is_relative = around and (frames or around.opcode == "call")
            outer = self._own.get(around.id) if around and is_relative else None
            self._read_before[key] = self._files.origin(each, frames, outer)
        return self._read_before[key]

    def _own_frames(
        self, each: Instruction, call: Instruction | None, around: Instruction | None
    ) -> list[SourceLine]:
        """For the slice of a scan, those of its call or loop. `call` is one that was inlined."""
        if (caller := call or around) and indexes_in_a_loop(caller):
            return self._frames(caller)
        frames = self._frames(each)
        is_of_a_loop = indexes_in_a_loop(each) and not self._loop_lines.isdisjoint(frames[:1])
        return self._frames(around) if around and is_of_a_loop else frames

    @cached_property
    def _loop_lines(self) -> set[SourceLine]:
        return {line for each in self.hlo.with_opcode("while") for line in self._frames(each)[:1]}

    def _frames(self, each: Instruction) -> list[SourceLine]:
        return self._files.frames(each, self.hlo.module.stack_frames)

    def _frames_from(self, call: Instruction) -> list[SourceLine]:
        """Those of an inlined call, and of the inlined calls around it."""
        if call.id not in self._call_frames:
            calls = [call]
            while outer := self._past.inlined_call(calls[-1].id):
                calls.append(outer)
            self._call_frames[call.id] = [frame for it in calls for frame in self._frames(it)]
        return self._call_frames[call.id]

    def _around(self, each: Instruction) -> Instruction | None:
        """The call, loop or branch that it is in, if there is just one."""
        if (name := self.hlo.homes[each.id].name) not in self._around_by_name:
            callers = self.hlo.callers((self.hlo.outermost_fusion(each.id) or each).id)
            is_single = len(callers) == 1 and callers[0].opcode in _SEQUENTIAL
            self._around_by_name[name] = callers[0] if is_single else None
        return self._around_by_name[name]

    def _dominant(
        self, ops: list[Instruction], origin_of: Callable[[Instruction], SourceOrigin | None]
    ) -> SourceOrigin | None:
        """A collective, or else the costliest op of the line that computes most."""
        known = [(each, origin) for each in ops if (origin := origin_of(each))]
        known = [pair for pair in known if pair[0].opcode in COLLECTIVE] or known
        if len({origin for _, origin in known}) == 1:
            return known[0][1]
        by_line = defaultdict(list)
        for each, origin in reversed(known):  # so that ties go to what is nearest the root
            by_line[origin.file, origin.line].append((self._work(each), origin))
        if not by_line:
            return None
        line = max(by_line.values(), key=lambda ops: sum(work for work, _ in ops))
        _, found = max(line, key=lambda pair: pair[0])
        # Fusion repeats cheap ops of the forward pass inside the kernels of the backward pass.
        if found.phase == "forward" and all(it.phase != "forward" for _, it in known[-1:]):
            return found._replace(phase=known[-1][1].phase)
        return found

    def _work(self, each: Instruction) -> float:
        counted = count_operations(self.hlo, each) if _cost(each.opcode) == _COUNTED else None
        if counted and counted.total:
            return counted.total
        records = self.hlo.records
        return _work_by_size(each.opcode, each.shape, *[records[id].shape for id in each.operands])

    def _inherited(self, each: Instruction) -> SourceOrigin | None:
        def earlier(it: Instruction) -> SourceOrigin | None:
            located = self._past.lost_metadata(it.id)
            return located and self._files.origin(located[0], self._files.frames(*located))

        return (
            None if each.opcode in NO_WORK else self._dominant(self.inside(each) or [each], earlier)
        )

    def _borrowed(self, each: Instruction) -> SourceOrigin | None:
        """A copy belongs to the array that it copies, or else to the op that overwrites it.

        Other helpers prepare an op's operand.
        """
        is_copy = all(labels.category(it.opcode) == "copy" for it in self.inside(each) or [each])
        is_element = each.opcode == "get-tuple-element" or each.opcode.endswith("-done")
        # Equal fills are merged, and keep the line of any one of them.
        is_of_a_fill = is_copy and any(is_fill(self.hlo, id) for id in each.operands)
        if is_of_a_fill or (is_copy and not self._neighbour(each, upstream=True)):
            writer = first_overwriter(self.hlo, Position(each.id))
            if origin := writer and self._traced(writer):
                return origin
        for upstream in (True, False) if is_copy or is_element else (False, True):
            if found := self._neighbour(each, upstream):
                return found.origin
        return None

    def _neighbour(self, start: Instruction, upstream: bool) -> _Neighbour | None:
        """The nearest instruction in one direction whose line is known."""
        home, found = self.hlo.homes[start.id], self._nearest[upstream]
        step = home.operands if upstream else home.users

        def beyond(id: int) -> list[int]:
            if id in found:
                return []
            # Equal constants are merged, and keep the line of any one of them.
            if (each := home[id]).opcode != "constant" and (origin := self._traced(each)):
                found[id] = _Neighbour(0, origin)
                return []
            return [it.id for it in step(each)]

        for id in post_order([start.id], beyond):
            if id not in found:
                near = filter(None, (found.get(it.id) for it in step(home[id])))
                nearest = min(near, key=lambda it: it.distance, default=None)
                found[id] = nearest and _Neighbour(nearest.distance + 1, nearest.origin)
        return found[start.id]


def is_fill(hlo: ModuleIndex, id: int) -> bool:
    """Whether it holds a constant, or the broadcast of one."""
    each = hlo.source(id)
    if each.opcode == "broadcast" and each.operands:
        each = hlo.source(each.operands[0])
    return each.opcode == "constant"


def _is_wrapper(each: Instruction) -> bool:
    return each.opcode == "fusion" or (each.opcode in ASYNC_START and "calls" in each.attrs)


@lru_cache(maxsize=1 << 12)
def _work_by_size(opcode: str, result: Shape, *operands: Shape) -> float:
    """The elements of its largest array, weighted."""
    if opcode in IN_PLACE:
        shapes = operands[1:]
    elif labels.category(opcode) in ("movement", "value"):
        shapes = (result,)
    else:
        shapes = (result, *operands)
    sizes = (leaf.size for shape in shapes for _, leaf in shape.leaves() if leaf.is_array)
    weight: float = _cost(opcode)
    if not weight or opcode in IN_PLACE & MOVES_DATA:
        weight = _MOVING**2 if opcode == "broadcast" else _MOVING
    return max(sizes, default=0) * weight


def _cost(opcode: str) -> CostClass:
    return OPS[opcode].cost if opcode in OPS else CostClass.WHOLE_ARRAY
