"""What would be in memory when, if one of the user's functions were under `jax.checkpoint`.

Each call would keep only its inputs. What it saves now would be there only during that call's part
of the backward pass.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_low, mode
from typing import NamedTuple

from hloscope.analysis.dataflow import Position
from hloscope.ir import Instruction
from hloscope.ir.metadata import SourceLine
from hloscope.memo import memoized
from hloscope.passes.buffers import LiveRange, Occupancy, live_bytes
from hloscope.sessions.origins.frames import SourceOrigin
from hloscope.sessions.session import Session

_TRIED = 12  # functions, of those that save most
_UNCOUNTED = ("broadcast", "tuple", "get-tuple-element")  # they repeat the metadata of other ops

_Function = tuple[str, str]  # its file and its name


class Checkpoint(NamedTuple):
    title: str
    jax: str
    source: str
    dropped: list[LiveRange]
    ranges: list[LiveRange]  # of the whole program afterwards


def checkpoints(session: Session, found: Occupancy) -> Iterator[Checkpoint]:
    saved: dict[_Function, list[LiveRange]] = defaultdict(list)
    frames: dict[_Function, SourceLine] = {}
    for live in found.ranges:
        contents = session.contents(live) if live.kind == "temp" else None
        if contents and contents.is_saved and (origin := contents.origin):
            is_stack = contents.stacked > 1
            stack = session.arrays().within_loop(origin) if is_stack else origin.stack
            place = Position(live.instructions[0], live.shape_index)
            readers = session.arrays().late_readers(place)
            for function, frame in {(it.file, it.function): it for it in stack}.items():
                # A result that its caller's ops need later is saved all the same.
                if all(_op_in(function, each) for each in readers):
                    frames[function] = min(frame, frames.get(function, frame))
                    saved[function].append(live)
    # Of those that save the same arrays, the innermost, which is seen first, does the work.
    distinct = {tuple(saved[each]): each for each in reversed(saved) if each[1] != "<module>"}
    named = [each for each in distinct.values() if each[1] and not _is_checkpointed(session, each)]
    named.sort(key=lambda it: -sum(live.slice.size for live in saved[it]))
    for function in named[:_TRIED]:
        dropped, frame = saved[function], frames[function]
        source = f"{session.user_files().name(frame.file)}:{frame.line}"
        gone = set(dropped)
        ranges = [each for each in found.ranges if each not in gone]
        ranges += _afterwards(session, function, dropped, ranges)
        yield Checkpoint(*_wording(frame.function, _uses_linen(session)), source, dropped, ranges)


def resized(live: LiveRange, size: int) -> LiveRange:
    return live._replace(slice=live.slice._replace(size=size))


def _afterwards(
    session: Session, function: _Function, dropped: list[LiveRange], rest: list[LiveRange]
) -> list[LiveRange]:
    trips = max(session.contents(each).stacked for each in dropped)
    if trips > 1:
        # One iteration's arrays, while a loop that writes or reads the stacks runs.
        calls, loops = [dropped], _loops(session)
        ranges = [
            resized(it, it.slice.size // session.contents(it).stacked)._replace(
                start=max(it.start, start), end=min(it.end, end)
            )
            for it in dropped
            for start, end in loops
            if start <= it.end and it.start <= end
        ]
    else:
        calls, ranges = _by_call(session, function, dropped), []
        others = live_bytes(rest, 1 + max(each.end for each in (*rest, *dropped)))
        for call in calls:
            # Any call but the last may have been given arrays of the next, which are read sooner.
            ends = [each.end for each in call]
            needed = min(ends) if call is calls[-1] else median_low(ends)
            # What a later loop reads must be there before its first iteration.
            later = (span for span in _loops(session) if span[0] > call[0].start)
            needed = next((start for start, end in later if start <= needed <= end), needed)
            ranges += [each._replace(start=needed, end=max(needed, each.end)) for each in call]
            room = resized(call[0], _room_to_recompute(call, others))
            ranges.append(room._replace(start=needed, end=needed))
    inputs = _input_bytes(session, function, rest, trips, len(calls))
    for call in calls:
        start, end = min(each.start for each in call), max(each.end for each in call)
        ranges.append(resized(call[0], inputs // len(calls))._replace(start=start, end=end))
    return ranges


def _room_to_recompute(call: list[LiveRange], others: list[int]) -> int:
    """What its forward pass takes beyond what it saves. `others` is the rest of memory, by moment.

    Making an array again takes at least the one that it is made from.
    """
    first, last = min(each.start for each in call), max(each.start for each in call)
    fullest = max(range(first, last + 1), key=others.__getitem__)
    unmade = sum(each.slice.size for each in call if each.start > fullest)
    temporaries = others[fullest] - others[max(0, first - 1)] - unmade
    return max(temporaries, *(each.slice.size for each in call))


@memoized
def _loops(session: Session) -> list[tuple[int, int]]:
    """The first and last moment of each outermost loop."""
    found, hlo = session.occupancy(), session.final
    assert found
    moments = {name: moment for moment, name in enumerate(found.schedule)}
    spans: dict[int, list[int]] = defaultdict(list)
    for each in hlo.order:
        if each.name in moments:
            outer: Instruction | None = each
            loop = None
            while outer:
                loop, outer = outer if outer.opcode == "while" else loop, hlo.caller(outer.id)
            if loop:
                spans[loop.id].append(moments[each.name])
    return [(min(each), max(each)) for each in spans.values()]


def _by_call(
    session: Session, function: _Function, saved: list[LiveRange]
) -> list[list[LiveRange]]:
    """Calls leave no mark of their own, but each makes the same arrays by the same ops."""
    alike: dict[object, list[LiveRange]] = defaultdict(list)
    for live in sorted(saved, key=lambda each: each.start):
        origin = session.contents(live).origin
        assert origin
        alike[_op_in(function, origin), live.slice.size].append(live)
    count = _count_calls(session, function)
    calls = defaultdict(list)
    for each in alike.values():
        for number, live in enumerate(each):
            calls[number * count // len(each)].append(live)
    return [calls[number] for number in sorted(calls)]


def _count_calls(session: Session, function: _Function) -> int:
    """By its first and last lines: others may be in a loop or a branch, as may a callee's ops."""
    every = defaultdict[int, Counter[object]](Counter)  # by line, how often each op ran
    own = defaultdict[int, Counter[object]](Counter)
    for origin, times in _traced_ops(session, function).items():
        if origin.phase == "forward" and (op := _op_in(function, origin)):
            frame = next(it for it in origin.stack if (it.file, it.function) == function)
            every[frame.line][op] += times
            if frame == origin.stack[0]:
                own[frame.line][op] += times
    ends = (min(every), max(every)) if every else ()
    counts = (mode(own[it].values()) if own[it] else min(every[it].values()) for it in ends)
    return min(counts, default=1)


def _traced_ops(session: Session, function: _Function) -> Counter[SourceOrigin]:
    """How often the program ran each op: best told by the input, where no pass has merged any.

    There all calls of a jitted function share its ops, which are then of no pass.
    """
    given = _ops(session, 0)
    is_inline = any(each.phase == "forward" and _op_in(function, each) for each in given)
    return given if is_inline else _ops(session, session.last)


@memoized
def _ops(session: Session, step: int) -> Counter[SourceOrigin]:
    hlo = session.final if step == session.last else session.index(step)
    origins = session.origins(hlo)
    ops = (each for each in hlo.order if each.operands and each.opcode not in _UNCOUNTED)
    return Counter(filter(None, map(origins.own, ops)))


def _is_checkpointed(session: Session, function: _Function) -> bool:
    ops = (each for each in _traced_ops(session, function) if each.phase == "backward")
    return all("checkpoint" in each.scopes for each in ops if _op_in(function, each))


def _op_in(function: _Function, origin: SourceOrigin) -> object:
    """What an op has in common with its like in other calls. None if it is in no call."""
    for depth, frame in enumerate(origin.stack, 1):
        if (frame.file, frame.function) == function:
            return origin.stack[:depth], origin.phase, origin.primitive
    return None


def _input_bytes(
    session: Session, function: _Function, rest: list[LiveRange], trips: int, calls: int
) -> int:
    """What all its calls are given, beyond what is saved anyway."""

    def is_inside(origin: SourceOrigin) -> bool:
        return any((frame.file, frame.function) == function for frame in origin.stack)

    given, returned = {}, [0]
    for maker, made_at, read_at, size, is_carried in session.arrays().forward_flows:
        if is_inside(read_at) and not is_inside(made_at):
            given[maker.id] = size
        elif is_inside(made_at) and (is_carried or not is_inside(read_at)):
            returned.append(size)
    # With fewer inputs than calls, each call takes the result of the one before.
    result = max(returned) or max(given.values(), default=0)
    chained = result * calls * trips if len(given) < calls or not given else 0
    for live in rest:
        if live.kind == "temp" and (contents := session.contents(live)).is_saved:
            given.pop(contents.maker.id, None)
    return chained + sum(given.values()) * trips


def _uses_linen(session: Session) -> bool:
    tables = session.given.module.stack_frames
    return bool(tables and any("flax/linen/" in path for path in tables.file_names))


def _wording(function: str, uses_linen: bool) -> tuple[str, str]:
    name = function.rpartition("<locals>.")[2]
    if name == "<lambda>":
        return "Checkpoint the lambda", "jax.checkpoint(lambda ...)"
    owner, _, method = name.rpartition(".")
    if method == "__call__" and owner.isidentifier():
        other = f"@nnx.remat  # on {name}. Without Flax, call it as jax.checkpoint(layer)(x)"
        return f"Checkpoint {owner}", f"{owner} = nn.remat({owner})" if uses_linen else other
    # Whatever else a frame's name holds must not end up in code that the user will run.
    jax = f"{name} = jax.checkpoint({name})" if name.isidentifier() else "@jax.checkpoint"
    return f"Checkpoint {name}", jax
