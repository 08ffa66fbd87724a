"""Verifies an assignment of layouts, independently of the solver."""

from collections.abc import Iterator

from hloscope.analysis.control_flow import has_dynamic_shapes, regions
from hloscope.errors import CompilerBug
from hloscope.ir import Computation, Instruction, Module, Shape, tuple_shape
from hloscope.libraries.gemm import as_gemm
from hloscope.ops import is_elementwise
from hloscope.ops.traits import ELEMENTWISE

_ANY_LAYOUTS = {"parameter", "constant", "broadcast", "bitcast", "reduce", "slice"}


def check_layouts(module: Module) -> None:
    """Raise where memory would be read in another layout than it was written in."""
    if module.entry.signature != module.signature:
        raise CompilerBug(f"the entry is {module.entry.signature}, not {module.signature}")
    for region in regions(module):
        for each in _worth_checking(region.computation):
            for found, wanted in _pairs(module, region.computation, each):
                if found != wanted and _layouts(found) != _layouts(wanted):
                    raise CompilerBug(f"{each} has {found} where it needs {wanted}")


def _worth_checking(computation: Computation) -> Iterator[Instruction]:
    """Leaves out the ops that take any layouts, and elementwise ones that have just one shape."""
    records = computation.records
    for each in records.values():
        if each.opcode in ELEMENTWISE:
            for id in each.operands:
                if records[id].shape is not each.shape:
                    yield each
                    break
        elif each.opcode not in _ANY_LAYOUTS:
            yield each


def _layouts(shape: Shape) -> list[tuple[int, ...]]:
    return [array.layout.minor_to_major for _, array in shape.leaves()]


def _pairs(
    module: Module, computation: Computation, each: Instruction
) -> Iterator[tuple[Shape, Shape]]:
    """Shapes whose layouts must be equal."""
    operands = computation.operand_shapes(each)
    results = each.shape.elements or (each.shape,)
    if each.opcode == "tuple":
        yield tuple_shape(operands), each.shape
    elif each.opcode == "get-tuple-element":
        yield operands[0].elements[each.attrs["index"]], each.shape
    elif each.opcode == "while":
        condition, body = (module.computations[name].signature for name in each.callees)
        for shape in (*operands, *condition.parameters, *body.parameters, body.result):
            yield shape, each.shape
    elif each.opcode == "conditional":
        for operand, name in zip(operands[1:], each.callees, strict=True):
            branch = module.computations[name].signature
            yield from ((branch.parameters[0], operand), (branch.result, each.shape))
    elif has_dynamic_shapes(computation, each):
        return
    elif each.opcode in ("opt-barrier", "dynamic-update-slice"):
        yield operands[0], each.shape
    elif each.opcode in ("scatter", "sort"):
        yield from zip(operands, results, strict=False)
        if (
            each.opcode == "sort"
            and results[0].layout.minor_to_major[0] != each.attrs["dimensions"][0]
        ):
            raise CompilerBug(f"{each} does not sort along its minor dimension")
    elif each.opcode == "dot":
        sizes = [shape.size for shape in operands]
        if min(sizes) > 0 and not as_gemm(each, *operands[:2]):
            raise CompilerBug(f"{each} of {operands} into {each.shape} is no matrix product")
    elif each.opcode == "custom-call":
        constraints = each.attrs.get("operand_layout_constraints", ())
        pairs = zip(operands, constraints, strict=False)
        yield from (pair for pair in pairs if pair[0].compatible(pair[1]))
    elif is_elementwise(each, operands):
        yield from ((operand, each.shape) for operand in operands)
