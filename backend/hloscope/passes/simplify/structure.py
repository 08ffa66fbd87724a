"""Rules for tuples, copies, branches and arrays without elements."""

import numpy as np

from hloscope.ir import Instruction
from hloscope.ops.traits import ELEMENTWISE, FUSIBLE, IN_PLACE, NO_WORK
from hloscope.passes import editing
from hloscope.passes.layout.pins import is_pin
from hloscope.passes.rules import Outcome, Replace, Site, known, simplification


@simplification("get-tuple-element", of=["tuple"])
def element_of_tuple(each: Instruction, site: Site) -> Outcome:
    (whole,) = site.operands
    element = site.computation[whole.operands[each.attrs["index"]]]
    return Replace(element, f"{each} takes {element} back out of {whole}")


@simplification("tuple")
def tuple_of_elements(each: Instruction, site: Site) -> Outcome:
    """Leaves a root alone, since the loop rules need a body's root to be a tuple."""
    if not site.operands or each.id == site.computation.root_id:
        return None
    first = site.operands[0]
    for position, x in enumerate(site.operands):
        if x.opcode != "get-tuple-element" or x.attrs["index"] != position:
            return None
        if x.operands != first.operands:
            return None
    whole = site.source(first)
    if len(whole.shape.elements) != len(site.operands):
        return None
    return Replace(whole, f"{each} puts {whole} together again")


@simplification("copy")
def remove_copy(each: Instruction, site: Site) -> Outcome:
    if is_pin(each):
        return None
    why = f"{each} changes no value; later passes add the copies that layouts and buffers need"
    return Replace(site.operands[0], why)


@simplification("conditional")
def constant_branch(each: Instruction, site: Site) -> Outcome:
    selector = known(site.operands[0])
    if selector is None:
        return None
    number = int(not selector if selector.dtype == np.bool_ else selector)
    if not 0 <= number < len(each.callees):
        number = len(each.callees) - 1
    branch = site.module.computations[each.callees[number]]
    given = {branch.parameters[0].id: site.operands[number + 1]}
    root = editing.copy_into(site.rewriter, site.computation, branch, given)[branch.root_id]
    return Replace(root, f"{each} always runs {branch.name}")


@simplification(
    *FUSIBLE - NO_WORK - {"copy"},
    "dot",
    when=lambda shape, _: shape.is_array and not shape.size,
    first=True,
)
def empty_array(each: Instruction, site: Site) -> Outcome:
    """Comes first, so that no other rule needs to think of empty results."""
    empty = site.build.constant(np.zeros(each.shape.dims), each.shape.dtype)
    return Replace(empty, f"{each} has no elements")


@simplification("reduce")
def reduce_nothing(each: Instruction, site: Site) -> Outcome:
    if site.operands[0].shape.size:
        return None
    inits = site.operands[len(site.operands) // 2 :]
    dims = next(each.shape.leaves())[1].dims
    filled = site.build.one_or_pack([site.build.broadcast(init, dims) for init in inits])
    return Replace(filled, f"{each} reduces no elements, which leaves its initial value")


@simplification("reduce")
def reduce_one_element(each: Instruction, site: Site) -> Outcome:
    """The initial value still takes part: 0 + -0 is not -0."""
    if each.shape.is_tuple or site.operands[0].shape.size != each.shape.size:
        return None
    reducer = site.module.computations[each.attrs["to_apply"]]
    if len(reducer) != 3 or reducer.root.opcode not in ELEMENTWISE:
        return None
    (x, init), build, root = site.operands, site.build, reducer.root
    if len(set(root.operands)) != 2 or not x.shape.dtype is init.shape.dtype is each.shape.dtype:
        return None
    arguments = build.broadcast(init, each.shape.dims), build.reshape(x, each.shape.dims)
    operands = [arguments[parameter.attrs["number"]] for parameter in reducer.operands(root)]
    combined = build.op(root.opcode, *operands, shape=each.shape, **root.attrs)
    return Replace(combined, f"{each} reduces only unit dimensions, so it is one {root.opcode}")


@simplification("pad")
def pad_nothing(each: Instruction, site: Site) -> Outcome:
    x, filler = site.operands
    if x.shape.size:
        return None
    return Replace(site.build.broadcast(filler, each.shape.dims), f"{each} is all padding")


@simplification("concatenate")
def concatenate_nothing(each: Instruction, site: Site) -> Outcome:
    parts = [x for x in site.operands if x.shape.size]
    if 1 < len(parts) == len(site.operands):
        return None
    joined = site.build.concatenate(parts, each.attrs["dimensions"][0])
    return Replace(joined, f"only {editing.listed(parts)} add(s) elements to {each}")


@simplification(*IN_PLACE)
def update_nothing(each: Instruction, site: Site) -> Outcome:
    updates = site.operands[-1 if each.opcode == "scatter" else 1]
    if updates.shape.size:
        return None
    unchanged = site.build.one_or_pack(site.operands[: len(each.shape.elements) or 1])
    return Replace(unchanged, f"{each} writes {updates}, which has no elements")
