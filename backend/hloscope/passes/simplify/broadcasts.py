"""Rules that merge broadcasts, move them past their users, and absorb the reshapes around them."""

from collections.abc import Sequence
from functools import lru_cache

from hloscope.ir import Instruction, Shape, array_shape
from hloscope.ops import is_elementwise
from hloscope.ops.traits import ELEMENTWISE
from hloscope.passes.layout.orders import long_axes, reshape_groups
from hloscope.passes.rules import Outcome, Replace, Site, simplification


def _places(broadcast: Instruction) -> tuple[int, ...]:
    return tuple(broadcast.attrs.get("dimensions", ()))


@lru_cache(maxsize=1 << 12)
def _intact_axes(before: tuple[int, ...], after: tuple[int, ...]) -> dict[int, int]:
    """Where a reshape puts the long dimensions that it neither merges nor splits."""
    groups = zip(*reshape_groups(before, after), strict=True)
    return {old[0]: new[0] for old, new in groups if len(old) == len(new) == 1}


def _moves_only_units(site: Site, each: Instruction) -> bool:
    if each.opcode != "reshape":
        return False
    return _long_dims(site.source(each).shape) == _long_dims(each.shape)


@lru_cache(maxsize=1 << 12)
def _long_dims(shape: Shape) -> tuple[int, ...]:
    return tuple([extent for extent in shape.dims if extent != 1])


def _with_operands(site: Site, operands: list[Instruction], dims: Sequence[int]) -> Instruction:
    """The same elementwise op over other dimensions, which its sharding no longer fits."""
    each = site.instruction
    attrs = {key: value for key, value in each.attrs.items() if key != "sharding"}
    return site.build.op(each.opcode, *operands, shape=array_shape(each.shape.dtype, dims), **attrs)


def _is_ascending(axes: list[int]) -> bool:
    return axes == sorted(axes)


@simplification("broadcast", of=["broadcast"])
def broadcast_of_broadcast(each: Instruction, site: Site) -> Outcome:
    (inner,) = site.operands
    places = [_places(each)[axis] for axis in _places(inner)]
    merged = site.build.broadcast(site.source(inner), each.shape.dims, places)
    return Replace(merged, f"{inner} then {each} is one broadcast")


@simplification("broadcast")
def broadcast_unit_dimensions(each: Instruction, site: Site) -> Outcome:
    (x,) = site.operands
    if x.shape.size != each.shape.size or not _is_ascending(list(_places(each))):
        return None
    if each.shape.dims and not x.shape.dims:
        return None
    return Replace(site.build.reshape(x, each.shape.dims), f"{each} repeats no element")


@simplification("broadcast", of=["reshape"])
def broadcast_of_reshape(each: Instruction, site: Site) -> Outcome:
    (inner,) = site.operands
    if not _moves_only_units(site, inner) or 1 in (x := site.source(inner)).shape.dims:
        return None
    places = [_places(each)[axis] for axis in long_axes(inner.shape.dims)]
    direct = site.build.broadcast(x, each.shape.dims, places)
    return Replace(direct, f"{each} can add the unit dimensions of {inner} itself")


@simplification("reshape")
def reshape_of_scalar(each: Instruction, site: Site) -> Outcome:
    (x,) = site.operands
    if x.shape.dims:
        return None
    return Replace(site.build.broadcast(x, each.shape.dims), f"{each} spreads the scalar {x}")


@simplification(
    "reshape",
    "transpose",
    "reverse",
    "slice",
    "dynamic-slice",
    "broadcast",
    of=["iota", "broadcast"],
)
def move_repeated(each: Instruction, site: Site) -> Outcome:
    """Data movement of a broadcast or iota is again one, if the dimensions that vary stay whole."""
    inner = site.operands[0]
    if inner.opcode == "iota":
        varying = [inner.attrs["iota_dimension"]]
    else:
        varying = list(long_axes(inner.shape.dims, _places(inner)))
    kept = _kept_axes(each, inner)
    if any(axis not in kept for axis in varying):
        return None
    places, build = [kept[axis] for axis in varying], site.build
    if inner.opcode == "iota":
        moved = build.iota(each.shape.dtype, each.shape.dims, places[0])
    elif _is_ascending(places):
        x = site.source(inner)
        x = build.reshape(x, _long_dims(x.shape))
        moved = build.broadcast(x, each.shape.dims, places)
    else:
        return None
    return Replace(moved, f"{each} moves only elements that {inner} repeats")


def _kept_axes(each: Instruction, x: Instruction) -> dict[int, int]:
    """The dimensions of `x` that `each` keeps whole and in order, and where it puts them."""
    before, after = x.shape.dims, each.shape.dims
    if each.opcode == "reshape":
        return _intact_axes(before, after)
    if each.opcode == "transpose":
        return {old: new for new, old in enumerate(each.attrs["dimensions"])}
    if each.opcode == "broadcast":
        return dict(enumerate(_places(each)))
    flipped = each.attrs.get("dimensions", ())
    return {a: a for a in range(len(before)) if before[a] == after[a] and a not in flipped}


@simplification(*ELEMENTWISE, when=lambda _, operands: set(operands) == {"broadcast"})
def compute_before_broadcast(each: Instruction, site: Site) -> Outcome:
    kinds = {_places(x) for x in site.operands} - {()}
    if len(kinds) > 1 or not is_elementwise(each, [x.shape for x in site.operands]):
        return None
    places, build = kinds.pop() if kinds else (), site.build
    dims = [each.shape.dims[axis] for axis in places]
    sources = [site.source(x) for x in site.operands]
    small = [x if x.shape.dims else build.broadcast(x, dims) for x in sources]
    result = _with_operands(site, small, dims)
    why = f"{each} computes each of its {result.shape.size:,} distinct value(s) only once"
    return Replace(build.broadcast(result, each.shape.dims, places), why)


@simplification(
    *ELEMENTWISE,
    when=lambda shape, operands: 1 in shape.dims and set(operands) - {"broadcast"} == {"reshape"},
)
def compute_before_reshape(each: Instruction, site: Site) -> Outcome:
    """JAX keeps reduced dimensions, and drops them again just before it broadcasts."""
    reshapes = [x for x in site.operands if x.opcode != "broadcast"]
    if not all(_moves_only_units(site, x) for x in reshapes):
        return None
    shapes = {site.source(x).shape.dims for x in reshapes}
    if len(shapes) != 1 or len(dims := shapes.pop()) >= each.shape.rank:
        return None
    if not is_elementwise(each, [x.shape for x in site.operands]):
        return None
    build = site.build
    operands = [
        site.source(x) if x.opcode == "reshape" else build.reshape(x, dims) for x in site.operands
    ]
    result = _with_operands(site, operands, dims)
    return Replace(build.reshape(result, each.shape.dims), f"{each} needs no unit dimensions")
