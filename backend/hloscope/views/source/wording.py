"""Names arrays and ops as the user knows them: by line and by argument."""

import re

from hloscope.analysis.dataflow import Position
from hloscope.analysis.in_place import first_overwriter
from hloscope.ir.metadata import op_name
from hloscope.ops.traits import NO_WORK
from hloscope.passes.copies import CopyRecord
from hloscope.sessions.origins.arrays import Arrays, Contents
from hloscope.sessions.origins.frames import Phase, SourceOrigin
from hloscope.sessions.origins.instructions import is_fill
from hloscope.sessions.session import Session

_JITTED = re.compile(r"jit\(_?(\w+)\)")
_EINSUM = re.compile(r"[\w,.]+->[\w.]*")
_PASSES = {"backward": " in the backward pass", "recomputed": " in the recomputation"}


def copy_lead(session: Session, copy: CopyRecord) -> str:
    """What is copied, and for what. The copy's `why` goes on from there."""
    arrays, place = session.arrays(copy.id), Position(copy.id)
    if copy.id not in arrays.hlo.records:
        return ""
    contents, have, want = arrays.contents(place), copy.have, copy.want
    if not (subject := _array_words(arrays, place, contents)):
        return ""
    array = arrays.untransposed(place, copy.shape)
    is_whole = contents.argument and session.devices() == 1
    is_as_given = is_whole and array.shape.dims == contents.maker.shape.dims
    subject += f", {'' if is_as_given else 'held as '}{array.shape.text(layouts=False)},"
    phase = contents.origin.phase if contents.origin and not contents.argument else None
    origin = _needed_by(session, arrays, copy)
    user = origin and _op_words(origin, phase)
    if user and want and want.kind == "collective":
        user = f"the collective for {user}"
    reader = arrays.reader(place)
    is_returned = reader and (reader.opcode in NO_WORK or reader.id == copy.id)
    if want.kind == "result" if want else is_returned and not first_overwriter(arrays.hlo, place):
        origin, user = None, "the function's result"
    if not (have and want and user) or have.layout == want.layout:
        return f"{subject} is copied{f' for {user}' if user else ''}."
    maker = None if contents.argument else contents.origin
    has_giver = have.chain and have.kind not in ("parameter", "transpose")
    giver = session.origin(have.chain[0]) if has_giver else None
    is_another = str(giver) != str(contents.origin)
    following = f" to suit {_op_words(giver, phase)}" if giver and is_another else ""
    lies, needed = array.layout(have.layout), array.layout(want.layout)
    said = giver if following else maker
    if origin and said and _op_words(origin) == _op_words(said):
        return f"{subject} lies as {lies}{following}, but that line also needs it as {needed}."
    return f"{subject} lies as {lies}{following}, but {user} needs {needed}."


def _needed_by(session: Session, arrays: Arrays, copy: CopyRecord) -> SourceOrigin | None:
    """The op that asks for a copy's layout, or overwrites it, or else first reads it."""
    hlo, place, want = arrays.hlo, Position(copy.id), copy.want
    if want and want.chain and want.kind != "parameter":
        asking = hlo.records.get(want.chain[0])
        op = asking and (asking if want.kind == "collective" else arrays.consumer(asking))
    else:
        op = (None if want else first_overwriter(hlo, place)) or arrays.reader(place)
    origin = session.origin(op.id) if op else None
    if origin and op and op.opcode == "dot" and origin.primitive == "transpose":
        return origin._replace(primitive="dot_general")  # XLA names it after one that it absorbs
    return origin


def _array_words(arrays: Arrays, place: Position, contents: Contents) -> str:
    """Empty if the module gives it neither a line nor a Python name."""
    if contents.argument:
        return f"The argument {contents.argument}" if op_name(contents.maker) else ""
    if contents.origin is None:
        return ""
    if not (maker := arrays.maker(place)).operands or is_fill(arrays.hlo, maker.id):
        return "A constant"
    if not arrays.within_loop(contents.origin) and not contents.maker.shape.dims:
        return f"The counter of the loop at {contents.origin}"
    what = "stack of results" if contents.stacked > 1 else "result"
    return f"The {what} of {_op_words(contents.origin)}"


def _op_words(origin: SourceOrigin, said: Phase | None = None) -> str:
    """Such as `the einsum btd,dhe->bthe at model.py:37`. `said` is a phase that goes unsaid."""
    what = "loop" if origin.primitive == "while" else origin.primitive or "op"
    if einsum := _EINSUM.search(origin.scopes[-1] if origin.scopes else ""):
        what = f"einsum {einsum[0]}"
    elif called := _JITTED.search(what):
        what = called[1]
    return f"the {what} at {origin}{_PASSES.get(origin.phase, '') * (origin.phase != said)}"
