"""From a kernel's own variables to blocks, threads and lanes."""

from collections.abc import Mapping

from hloscope.indexing.expr import Expr, Index, variables_of


class Point:
    """Substitutions that are applied one after another.

    Index maps are composed over variables that are always in range, where they simplify best.
    A thread at the edge of a tile may stand outside that range. Only addresses and bounds are taken
    through the point, so they show their true range and get the guards they need.
    """

    def __init__(self, *layers: Mapping[str, Expr]) -> None:
        self._layers = layers
        self._values: dict[Expr, Expr] = {}
        self._signatures: dict[Index, tuple[Expr, ...]] = {}

    def __call__(self, expr: Expr) -> Expr:
        found = self._values.get(expr)
        if found is None:
            found = expr
            for layer in self._layers:
                found = found.substitute(layer)
            self._values[expr] = found
        return found

    def __getitem__(self, name: str) -> Expr:
        return self(next(layer[name] for layer in self._layers if name in layer))

    def gives(self, index: Index) -> bool:
        """Whether all of `index`'s variables have a value here."""
        return all(any(name in layer for layer in self._layers) for name in variables_of(index))

    def inside(self, layer: Mapping[str, Expr]) -> "Point":
        """This point with the variables of an inner loop given too."""
        return Point(layer, *self._layers)

    def signature(self, index: Index) -> tuple[Expr, ...]:
        """The values that `index` depends on: points with equal ones give it the same meaning."""
        found = self._signatures.get(index)
        if found is None:
            found = tuple([self[name] for name in sorted(variables_of(index))])
            self._signatures[index] = found
        return found

    def lanes(self, index: Index) -> int:
        return max([value.lanes for value in self.signature(index)], default=1)
