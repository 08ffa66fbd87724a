"""Rules that compute at compile time."""

import numpy as np

from hloscope.ir import Instruction, Literal, array_shape
from hloscope.ir.shapes import MAX_RANK
from hloscope.ops import OPS
from hloscope.ops.traits import ELEMENTWISE, MOVES_DATA
from hloscope.passes.rules import Decline, Outcome, Replace, Site, known, simplification

_MOST_FOLDED = 1024  # elements: beyond that, a kernel computes it faster than it is uploaded
_FOLDABLE = (ELEMENTWISE | MOVES_DATA) - {"broadcast"}  # a broadcast is cheaper than its result


@simplification("constant", when=lambda shape, _: shape.rank > 0)
def splat_constant(each: Instruction, site: Site) -> Outcome:
    """A kernel holds one scalar in a register, but must load an array."""
    data = known(each)
    if data is None or not data.size:
        return None
    flat = data.reshape(-1)
    bits = flat.view(np.uint8).reshape(data.size, -1)
    if (bits[-1] != bits[0]).any() or (bits != bits[0]).any():
        return None
    value = Literal.of(flat[:1].reshape(()))
    scalar = site.build.op("constant", shape=array_shape(each.shape.dtype), value=value)
    why = f"all elements of {each} are {flat[0]}"
    return Replace(site.build.broadcast(scalar, each.shape.dims), why)


@simplification(*_FOLDABLE, when=lambda _, operands: set(operands) <= {"constant"})
def fold_constants(each: Instruction, site: Site) -> Outcome:
    if not each.shape.is_array or each.shape.size > _MOST_FOLDED or each.shape.rank > MAX_RANK:
        return None
    arrays = [known(x) for x in site.operands]
    for x, array in zip(site.operands, arrays, strict=True):
        if array is None:
            return Decline(f"the text leaves out the data of {x}")
    op = OPS[each.opcode]([x.shape for x in site.operands], each.attrs, each.shape)
    with np.errstate(all="ignore"):
        value = np.asarray(op.evaluate(*arrays))
    folded = site.build.op("constant", shape=each.shape, value=Literal.of(value))
    return Replace(folded, f"{each} has only constant operands")
