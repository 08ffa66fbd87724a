"""Rules for ops that move elements about."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from hloscope.ir import Computation, Instruction, SliceDim
from hloscope.passes.layout.orders import long_axes
from hloscope.passes.rules import Outcome, Replace, Site, known, simplification


@simplification("reshape", "slice", "dynamic-slice")
def same_dimensions(each: Instruction, site: Site) -> Outcome:
    x = site.operands[0]
    return Replace(x, f"{each} is all of {x}") if x.shape.dims == each.shape.dims else None


@simplification("dynamic-update-slice")
def update_everything(each: Instruction, site: Site) -> Outcome:
    x, update = site.operands[:2]
    if update.shape.dims != x.shape.dims:
        return None
    return Replace(update, f"{update} overwrites all of {x}")


@simplification("pad")
def no_padding(each: Instruction, site: Site) -> Outcome:
    x = site.operands[0]
    return None if any(map(any, each.attrs["padding"])) else Replace(x, f"{each} adds nothing")


@simplification("reverse")
def reverse_unit_dimensions(each: Instruction, site: Site) -> Outcome:
    if long_axes(each.shape.dims, each.attrs.get("dimensions", ())):
        return None
    return Replace(site.operands[0], f"{each} reverses only unit dimensions")


@simplification("reshape", of=["reshape"])
def merge_reshapes(each: Instruction, site: Site) -> Outcome:
    (inner,) = site.operands
    merged = site.build.reshape(site.source(inner), each.shape.dims)
    return Replace(merged, f"{inner} then {each} is at most one reshape")


@simplification("transpose", of=["transpose"])
def merge_transposes(each: Instruction, site: Site) -> Outcome:
    (inner,) = site.operands
    order = tuple(inner.attrs["dimensions"][axis] for axis in each.attrs["dimensions"])
    merged = site.build.transpose(site.source(inner), order)
    return Replace(merged, f"{inner} then {each} is the single permutation {order}")


@simplification("transpose")
def transpose_unit_dimensions(each: Instruction, site: Site) -> Outcome:
    (x,) = site.operands
    if long_axes(x.shape.dims, each.attrs.get("dimensions", ())) != long_axes(x.shape.dims):
        return None
    return Replace(site.build.reshape(x, each.shape.dims), f"{each} moves only unit dimensions")


@simplification("slice", of=["slice"])
def merge_slices(each: Instruction, site: Site) -> Outcome:
    (inner,) = site.operands
    ranges = [
        _range(first.start + then.start * first.stride, first.stride * then.stride, extent)
        for first, then, extent in zip(
            inner.attrs["slice"], each.attrs["slice"], each.shape.dims, strict=True
        )
    ]
    return Replace(
        site.build.slice(site.source(inner), ranges), f"{inner} then {each} is one slice"
    )


def _range(start: int, stride: int, count: int) -> SliceDim:
    return SliceDim(start, start + (count - 1) * stride + 1, stride)


@simplification("slice", of=["concatenate"])
def slice_of_concatenate(each: Instruction, site: Site) -> Outcome:
    (whole,) = site.operands
    (axis,), ranges = whole.attrs["dimensions"], list(each.attrs["slice"])
    offsets = site.memoized(_offsets, whole)
    position = bisect_right(offsets, ranges[axis].start) - 1
    part, start = site.computation[whole.operands[position]], ranges[axis].start - offsets[position]
    ranges[axis] = _range(start, ranges[axis].stride, each.shape.dims[axis])
    if ranges[axis].limit > part.shape.dims[axis]:
        return None
    return Replace(site.build.slice(part, ranges), f"{each} lies within {part}")


def _offsets(computation: Computation, concatenate: Instruction) -> list[int]:
    """Where each operand starts. A flattened model has thousands, and as many slices."""
    (axis,), parts = concatenate.attrs["dimensions"], computation.operand_shapes(concatenate)
    return list(accumulate([part.dims[axis] for part in parts[:-1]], initial=0))


@simplification("dynamic-slice")
def static_slice(each: Instruction, site: Site) -> Outcome:
    x, *starts = site.operands
    firsts = _known_starts(starts, x.shape.dims, each.shape.dims)
    if firsts is None:
        return None
    ranges = [(first, first + size) for first, size in zip(firsts, each.shape.dims, strict=True)]
    return Replace(site.build.slice(x, ranges), f"{each} always starts at {firsts}")


def _known_starts(
    starts: Sequence[Instruction], whole: Sequence[int], window: Sequence[int]
) -> list[int] | None:
    if any(start.shape.dims for start in starts):
        return None
    firsts = []
    for start, extent, size in zip(starts, whole, window, strict=True):
        value = 0 if extent == size else known(start)
        if value is None:
            return None
        firsts.append(min(max(int(value), 0), extent - size))
    return firsts
