"""Follows an array through tuples, calls and loops, which pass it on without computing it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, cast

from hloscope.ir import Instruction, ShapeIndex
from hloscope.ir.index import ModuleIndex
from hloscope.ops.traits import ALIASES, CALLS, CONTROL_FLOW, FORWARDS

_REACH = 200
_UNCHANGED = (FORWARDS & ALIASES) | {"while"}
_RETURN_A_ROOT = CALLS | {"conditional"}
_TAKES_OPERANDS = CALLS | CONTROL_FLOW
_PASSES_ON = _UNCHANGED | _TAKES_OPERANDS | {"tuple", "get-tuple-element"}


class Position(NamedTuple):
    """One array of an instruction's result, like XLA's HloPosition."""

    id: int
    at: ShapeIndex = ()


def upstream(hlo: ModuleIndex, place: Position) -> Iterator[Position]:
    """Where the array comes from, if its instruction only passes it on."""
    each, at = hlo.records[place.id], place.at
    if each.opcode == "tuple":
        if at and (operand := hlo.operand(each, at[0])):
            yield Position(operand.id, at[1:])
    elif each.opcode == "get-tuple-element":
        if each.operands:
            yield Position(each.operands[0], (each.attrs.get("index", 0), *at))
    elif each.opcode in _UNCHANGED:
        if each.operands:
            yield Position(each.operands[0], at)
    elif each.opcode in _RETURN_A_ROOT:
        yield from (Position(body.root_id, at) for body in hlo.callees(each))
    elif each.opcode == "parameter":
        for caller in hlo.callers(each.id):
            for position in _positions(caller, hlo.homes[each.id].name, each.attrs["number"]):
                if operand := hlo.operand(caller, position):
                    yield Position(operand.id, at)


def users_of(hlo: ModuleIndex, place: Position) -> list[Instruction]:
    """Its instruction's users, but for those that pick another element of a tuple."""
    if not place.at:
        users = hlo.homes[place.id].users(hlo.records[place.id])
        return [user for user in users if user.opcode != "get-tuple-element"]
    if (key := (users_of, place.id)) not in hlo.memo:  # a loop's state may have thousands
        by_index = defaultdict(list)
        for number, user in enumerate(hlo.homes[place.id].users(hlo.records[place.id])):
            is_element = user.opcode == "get-tuple-element"
            by_index[(user.attrs.get("index"),) if is_element else None].append((number, user))
        hlo.memo[key] = dict(by_index)
    found = hlo.memo[key]
    return [user for _, user in sorted(found.get(None, []) + found.get(place.at[:1], []))]


def _operand_positions(hlo: ModuleIndex, user: Instruction) -> dict[int, list[int]]:
    if (key := (_operand_positions, user.id)) not in hlo.memo:
        positions = defaultdict(list)
        for position, id in enumerate(user.operands):
            positions[id].append(position)
        hlo.memo[key] = positions
    return cast("dict[int, list[int]]", hlo.memo[key])


def downstream(hlo: ModuleIndex, place: Position) -> Iterator[Position]:
    """The positions to which its users, or its computation's callers, pass the array on."""
    each, at, home = hlo.records[place.id], place.at, hlo.homes[place.id]
    for user in users_of(hlo, place):
        if user.opcode not in _PASSES_ON:
            continue
        positions = _operand_positions(hlo, user)[each.id]
        if user.opcode == "tuple":
            yield from (Position(user.id, (position, *at)) for position in positions)
        elif user.opcode == "get-tuple-element":
            yield Position(user.id, at[1:])
        elif user.opcode in _UNCHANGED and positions[0] == 0:
            yield Position(user.id, at)
        for body in hlo.callees(user):
            given = body.parameters
            if user.opcode != "conditional":
                given = [it for it in given if it.attrs["number"] in positions]
            elif set(positions).isdisjoint(_positions(user, body.name, 0)):
                continue
            yield from (Position(it.id, at) for it in given)
    if each.id == home.root_id:
        for caller in hlo.callers(each.id):
            is_body = caller.opcode == "while" and caller.attrs.get("body") == home.name
            if is_body or caller.opcode in _RETURN_A_ROOT:
                yield Position(caller.id, at)


def aliases(
    hlo: ModuleIndex, start: Position, step: Callable[[ModuleIndex, Position], Iterator[Position]]
) -> list[Position]:
    """The positions that alias `start` in one direction, nearest first, up to a loop or branch."""
    places = [start]
    for place in islice(places, _REACH):  # grows as it goes
        each, home = hlo.records[place.id], hlo.homes[place.id]
        caller = hlo.caller(each.id)
        is_edge = each.opcode == "parameter" if step is upstream else each.id == home.root_id
        is_control = each.opcode in CONTROL_FLOW and (step is upstream or place != start)
        if is_control or (is_edge and caller and caller.opcode in CONTROL_FLOW):
            continue
        if step is upstream:
            casts = home.operands(each) if each.opcode == "bitcast" else []
        else:
            casts = [user for user in home.users(each) if user.opcode == "bitcast"]
        near = [*step(hlo, place), *(Position(cast.id) for cast in casts)]
        places += [each for each in near if each not in places]
    return places


def _positions(caller: Instruction, callee: str, parameter: int) -> list[int]:
    """Which operands of `caller` a parameter receives: none for a reducer, which gets elements."""
    if caller.opcode == "conditional":
        return [1 + branch for branch, name in enumerate(caller.callees) if name == callee]
    return [parameter] if caller.opcode in _TAKES_OPERANDS else []
