"""When a kernel may write a result over an operand that it is still reading."""

from hloscope.ir import Computation, Instruction, Module, Shape, ShapeIndex
from hloscope.ir.traversal import post_order
from hloscope.ops import is_elementwise


def may_overwrite(
    module: Module, computation: Computation, user: Instruction, position: int, output: ShapeIndex
) -> bool:
    """Whether `output` of `user` may lie where its operand at `position` does.

    That takes a kernel that reads each element only to compute the one that replaces it.
    """
    operand, result = computation[user.operands[position]].shape, user.shape.at(output)
    if not (operand.is_array and _same_places(operand, result)):
        return False
    if operand.dtype.itemsize != result.dtype.itemsize:
        return False
    if user.opcode != "fusion":
        return user.opcode != "copy" and _keeps_places(computation, user, operand)
    fused = module.computations[user.attrs["calls"]]
    root = fused.root
    reached = post_order(
        [fused.parameters[position].id], lambda id: [each.id for each in fused.users(fused[id])]
    )
    # Outputs that do not come from the operand may be written by other threads than read it.
    writer = root.operands[output[0]] if root.opcode == "tuple" else root.id
    return writer in reached and all(
        _keeps_places(fused, fused[id], operand) or (id == root.id and root.opcode == "tuple")
        for id in reached[:-1]
    )


def _keeps_places(computation: Computation, each: Instruction, operand: Shape) -> bool:
    """Whether `each` is elementwise over arrays that lie as `operand` does."""
    # A scalar beside a select or a clamp cannot be the operand, unless all are scalars.
    shapes = [x.shape for x in computation.operands(each) if x.shape.dims or not operand.dims]
    stays = each.opcode == "copy" or is_elementwise(each, shapes)
    return stays and _same_places(operand, each.shape)


def _same_places(a: Shape, b: Shape) -> bool:
    return a.dims == b.dims and all(
        extent == 1 or x == y for extent, x, y in zip(a.dims, a.strides, b.strides, strict=True)
    )
