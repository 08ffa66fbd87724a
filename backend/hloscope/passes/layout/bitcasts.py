"""Rewrites bitcasts, whose meaning depends on layouts, as transposes and reshapes."""

from hloscope.analysis.control_flow import has_dynamic_shapes
from hloscope.ir import Computation, DType, Instruction, Layout, Shape, array_shape
from hloscope.ops.conversion import repacks
from hloscope.passes.editing import builder, move_control_edges, replace
from hloscope.passes.layout.orders import order_of, reshape_is_bitcast
from hloscope.passes.rewriter import Rewriter


def lift_bitcasts(rewriter: Rewriter, computation: Computation) -> None:
    """A bitcast stays only if it is flat, or changes the size through tiles or packed bits."""
    for id in [each.id for each in computation.with_opcode({"bitcast"})]:
        bitcast = computation[id]
        if has_dynamic_shapes(computation, bitcast):
            continue
        (x,) = computation.operands(bitcast)
        source, target = x.shape, bitcast.shape
        if source.nbytes != target.nbytes:
            continue
        if source.dtype is target.dtype and reshape_is_bitcast(source, target):
            rewriter.put(computation, bitcast._replace(opcode="reshape"))
            meaning = "a reshape"
        elif source.dtype is target.dtype and (order := _as_transpose(source, target)):
            rewriter.put(
                computation, bitcast._replace(opcode="transpose").with_attrs(dimensions=order)
            )
            meaning = "a transpose"
        elif max(source.rank, target.rank) > 1:
            spelled = _spell_out(rewriter, computation, bitcast, x)
            move_control_edges(rewriter, computation, bitcast, spelled)
            replace(rewriter, computation, bitcast, spelled)
            meaning = "a reshape of the elements in memory order"
        else:
            continue
        why = f"{bitcast} reads {source} as {target}, which under any layouts is {meaning}"
        rewriter.record("lift_bitcast", why, bitcast)


def _as_transpose(source: Shape, target: Shape) -> tuple[int, ...] | None:
    def axes(shape: Shape) -> list[int]:
        order = order_of(shape)
        return [*order, *(axis for axis in range(shape.rank) if axis not in order)]

    if [source.dims[axis] for axis in axes(source)] != [target.dims[axis] for axis in axes(target)]:
        return None
    return tuple(old for _, old in sorted(zip(axes(target), axes(source), strict=True)))


def _spell_out(
    rewriter: Rewriter, computation: Computation, bitcast: Instruction, x: Instruction
) -> Instruction:
    build, target = builder(rewriter, computation, bitcast), bitcast.shape
    if order_of(x.shape) != tuple(sorted(order_of(x.shape))):
        in_memory = array_shape(x.shape.dtype, x.shape.physical_dims)
        x = build.op("transpose", x, shape=in_memory, dimensions=x.shape.layout.major_to_minor)
    if _converts_elementwise(x.shape.dtype, target.dtype):
        x = build.bitcast_convert(x, target.dtype)
    else:
        flat = build.reshape(x, [x.shape.size])
        x = build.op("bitcast", flat, shape=array_shape(target.dtype, [target.size]))
    x = build.op("reshape", x, shape=array_shape(target.dtype, target.physical_dims))
    places = tuple(map(target.layout.major_to_minor.index, range(target.rank)))
    plain = target.with_layout(Layout(target.layout.minor_to_major))
    return build.op("transpose", x, shape=plain, dimensions=places)


def _converts_elementwise(source: DType, target: DType) -> bool:
    numbers = all(dtype.is_integer or dtype.is_float for dtype in (source, target))
    return source is target or (numbers and source.bits == target.bits >= 8)


def convert_packed_bitcasts(rewriter: Rewriter, computation: Computation) -> None:
    """Make each bitcast that packs or unpacks sub-byte elements a bitcast-convert.

    A device holds such elements one to a byte. The two bitcasts around it keep their types.
    """
    for id in [each.id for each in computation.with_opcode({"bitcast"})]:
        bitcast = computation[id]
        (x,), target = computation.operands(bitcast), bitcast.shape
        if not repacks(source := x.shape, target):
            continue
        b = builder(rewriter, computation, bitcast)
        words, parts = sorted((source.size, target.size))
        before, after = (
            _in_order(each, [words] if each.size == words else [words, parts // words])
            for each in (source, target)
        )
        x = b.op("bitcast-convert", b.op("bitcast", x, shape=before), shape=after)
        x = b.op("bitcast", x, shape=target)
        move_control_edges(rewriter, computation, bitcast, x)
        replace(rewriter, computation, bitcast, x)
        why = f"{bitcast} reads {source} as {target}, which moves bits between elements"
        rewriter.record("convert_packed_bitcast", why, bitcast)


def _in_order(shape: Shape, dims: list[int]) -> Shape:
    """Row-major, and packed as `shape` is."""
    plain = array_shape(shape.dtype, dims)
    return plain.with_layout(plain.layout._replace(suffix=shape.layout.suffix))
