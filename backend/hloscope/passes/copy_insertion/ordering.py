"""Deciding which overwrites can wait for their readers, and which would wait for themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hloscope.ir import Computation


@dataclass(eq=False)
class Wish:
    """`writer` may overwrite an array if it runs after `readers`; else `cost` bytes are copied."""

    writer: int
    readers: list[int]
    cost: int
    blocker: int | None = None  # once refused: a reader that cannot run before the writer


class _Visit(NamedTuple):
    id: int
    wish: Wish | None  # the one that led here, as opposed to an operand or a control edge
    pending: Iterator[tuple[int, Wish | None]]


def refuse_cycles(computation: Computation, wishes: Sequence[Wish]) -> None:
    """Refuse the cheapest wish on each cycle, until those that are left can all be granted."""
    if _follow_the_order(computation, wishes):
        return
    by_writer: dict[int, list[Wish]] = {}
    for each in wishes:
        by_writer.setdefault(each.writer, []).append(each)

    def waits_for(id: int) -> Iterator[tuple[int, Wish | None]]:
        for other in computation.dependencies(id):
            yield other, None
        for wish in by_writer.get(id, ()):
            for reader in wish.readers:
                if wish.blocker is None:
                    yield reader, wish

    done: set[int] = set()
    for start in by_writer:
        path, depth_of = [_Visit(start, None, waits_for(start))], {start: 0}
        while path:
            other, wish = next(path[-1].pending, (None, None))
            if other is None:
                done.add(path[-1].id)
                del depth_of[path.pop().id]
            elif other in depth_of:
                cycle = [*path[depth_of[other] + 1 :], _Visit(other, wish, iter(()))]
                wished = [(visit.wish, visit.id) for visit in reversed(cycle) if visit.wish]
                cheapest, reader = min(wished, key=lambda pair: pair[0].cost)
                cheapest.blocker = reader
                while path[-1].id != cheapest.writer:
                    del depth_of[path.pop().id]
            elif other not in done:
                depth_of[other] = len(path)
                path.append(_Visit(other, wish, waits_for(other)))


def _follow_the_order(computation: Computation, wishes: Sequence[Wish]) -> bool:
    """Whether every reader stands before its writer already, so that there is no cycle."""
    edges = [(id, each.writer) for each in wishes if each.blocker is None for id in each.readers]
    if not edges:
        return True
    place = {each.id: number for number, each in enumerate(computation.post_order())}
    return all(place[reader] < place[writer] for reader, writer in edges)
