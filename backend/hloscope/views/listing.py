"""A step as text, and as a diff against the step before. Lines are matched by instruction."""

from dataclasses import dataclass, field
from itertools import compress, pairwise

from hloscope.ir import Instruction, Module
from hloscope.ir.printer import module_lines, print_module
from hloscope.sessions.session import Session
from hloscope.sessions.snapshot import Mark, Snapshot

_MAX_SHOWN_ELEMENTS = 32
_CONTEXT = 3

# What a line stands for in either module: an instruction's id, or else its text and position.
_Key = int | tuple[str, str]
_Line = tuple[str, int | None, Mark]


@dataclass(frozen=True)
class Listing:
    """Three lists with an entry for each line."""

    lines: list[str] = field(default_factory=list)
    ids: list[int | None] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)


def hlo_text(session: Session, step: int, decision: int | None = None) -> str:
    """The module's full text, with metadata and all constants."""
    return print_module(session.snapshot(step, decision).module)


def listing(session: Session, step: int, decision: int | None, diff: bool) -> Listing:
    snapshot = session.snapshot(step, decision)
    lines = _around_changes(_diff(snapshot)) if diff else _marked(snapshot)
    return Listing(*map(list, zip(*lines, strict=True)))


def _marked(snapshot: Snapshot) -> list[_Line]:
    return [
        (text, each.id, snapshot.marks.get(each.id, "")) if each else (text, None, "")
        for text, each in _lines(snapshot.module).values()
    ]


def _lines(module: Module) -> dict[_Key, tuple[str, Instruction | None]]:
    lines: dict[_Key, tuple[str, Instruction | None]] = {}
    heading = ""
    for text, each in module_lines(module, metadata=False, max_elements=_MAX_SHOWN_ELEMENTS):
        if not each and text.endswith("{"):
            heading = text
        lines[each.id if each else (heading, text)] = text, each
    return lines


def _diff(snapshot: Snapshot) -> list[_Line]:
    """Both modules' lines merged, each removed line at its old place. A move is no change."""
    if snapshot.before is None or snapshot.before.module is snapshot.module:
        return []
    old, new = _lines(snapshot.before.module), _lines(snapshot.module)
    gone: dict[_Key | None, list[_Line]] = {}
    previous = None
    for key, (text, each) in old.items():
        if key in new:
            previous = key
        else:
            gone.setdefault(previous, []).append((text, each.id if each else None, "removed"))
    lines = gone.get(None, [])
    for key, (text, each) in new.items():
        id = each.id if each else None
        same = key not in snapshot.marks if each else key in old
        if key in old and not same:
            lines.append((old[key][0], id, "removed"))
        lines += [(text, id, "" if same or not text else "added"), *gone.get(key, ())]
    return lines


def _around_changes(lines: list[_Line]) -> list[_Line]:
    near = [False] * (len(lines) + _CONTEXT)
    for number, (_, _, mark) in enumerate(lines):
        if mark:
            start = max(0, number - _CONTEXT)
            near[start : number + _CONTEXT + 1] = [True] * (number + _CONTEXT + 1 - start)
    shown: list[_Line] = []
    for before, number in pairwise([-1, *compress(range(len(lines)), near)]):
        if skipped := number - before - 1:
            shown.append((f"// … {skipped:,} unchanged", None, ""))
        shown.append(lines[number])
    return shown
