"""Index expressions at concrete values: for sampling access patterns, and for pictures of them."""

from collections.abc import Mapping

import numpy as np

from hloscope.indexing.expr import Atom, Digit, Expr, Lookup, Variable
from hloscope.ir import Array

_SCRAMBLE = 2654435761  # a prime near 2**32 / golden ratio


def values_of(expr: Expr, variables: Mapping[str, Array | int]) -> Array:
    """`expr` at the given variables, which broadcast; those not given are zero.

    Nothing is known of a lookup, so it takes a scattered value that follows only its index.
    """
    total = np.asarray(expr.offset, np.int64)
    for atom, weight in expr.terms:
        total = total + weight * _atom_values(atom, variables)
    return total


def _atom_values(atom: Atom, variables: Mapping[str, Array | int]) -> Array:
    if isinstance(atom, Variable):
        return np.asarray(variables.get(atom.name, 0), np.int64)
    if isinstance(atom, Digit):
        quotient = values_of(atom.base, variables) // atom.divisor
        return quotient % atom.radix if atom.radix else quotient
    assert isinstance(atom, Lookup)
    mixed = np.zeros((), np.int64)
    for coordinate in atom.index:
        mixed = (mixed + values_of(coordinate, variables)) * _SCRAMBLE % (1 << 31)
    return atom.low + mixed % (atom.high - atom.low + 1)
