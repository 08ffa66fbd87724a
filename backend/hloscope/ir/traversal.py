"""Graph walks without recursion: real modules hold chains far deeper than Python's stack."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def post_order(starts: Iterable[Node], before: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Every node reachable from `starts`, each after the nodes that `before` gives for it."""
    order: list[Node] = []
    seen: set[Node] = set()
    for start in starts:
        if start in seen:
            continue
        seen.add(start)
        stack = [(start, iter(before(start)))]
        while stack:
            node, pending = stack[-1]
            for child in pending:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(before(child))))
                    break
            else:
                order.append(node)
                stack.pop()
    return order
