"""What a module uses its inputs for, which says what values make sense for them."""

import math
from dataclasses import dataclass

from hloscope.ir import Computation, Instruction, Module, tuple_shape
from hloscope.ops import ELEMENTWISE, is_opaque
from hloscope.ops.structure import flatten, unflatten
from hloscope.ops.table import Value

_KEEP_VALUES = frozenset(
    {"broadcast", "reshape", "transpose", "bitcast", "copy", "convert", "slice", "reverse"}
    | {"concatenate", "pad", "dynamic-slice", "gather", "real"}
)
_MOST_SOURCES = 8


@dataclass(eq=False)
class Roles:
    index_limit: int = 0  # if it holds start indices, the number of valid ones
    fan_in: int = 0  # if it holds weights, the number of terms in each sum
    is_positive: bool = False  # it goes into a root or a logarithm, or is a scalar such as a rate


def find_roles(module: Module) -> list[Roles]:
    """The roles of each of the flattened inputs of a verified module."""
    parameters = tuple_shape(module.signature.parameters)
    roles = [Roles(is_positive=not leaf.dims) for _, leaf in parameters.leaves()]
    sources = unflatten(parameters, [[each] for each in roles])
    _trace(module, module.entry, sources)
    return roles


def _trace(module: Module, computation: Computation, arguments: Value) -> Value:
    """Follow inputs forward. Each array's value is the list of the roles of the inputs it shows."""
    values: dict[int, Value] = {}
    for each in computation.instructions:
        operands = [values[id] for id in each.operands]
        _note(computation, each, operands)
        values[each.id] = _sources(module, each, operands, arguments)
    return values[computation.root_id]


def _sources(module: Module, each: Instruction, operands: list[Value], arguments: Value) -> Value:
    callees = [module.computations[name] for name in each.callees]
    match each.opcode:
        case "parameter":
            return arguments[each.attrs["number"]]
        case "tuple":
            return tuple(operands)
        case "get-tuple-element":
            return operands[0][each.attrs["index"]]
        case "copy" | "opt-barrier":
            return operands[0]
        case "call" | "fusion" if any(flatten(tuple(operands))):
            return _trace(module, callees[0], operands)
        case "while":
            return _trace(module, callees[1], operands)
        case "conditional":
            for branch, operand in zip(callees, operands[1:], strict=True):
                _trace(module, branch, [operand])
    if each.shape.is_array and operands and type(operands[0]) is list:
        if each.opcode in _KEEP_VALUES or is_opaque(each):
            return operands[0] if each.opcode != "concatenate" else _merged(operands)
        # Indices survive wrapping and offsets, and a variance survives its epsilon.
        if each.opcode in ELEMENTWISE and (each.shape.dtype.is_integer or _is_lone(each, operands)):
            return _merged(operands)
    return unflatten(each.shape, [[] for _ in each.shape.leaves()])


def _is_lone(each: Instruction, operands: list[Value]) -> bool:
    return each.opcode in ("add", "multiply") and not all(operands)


def _merged(operands: list[Value]) -> list[Roles]:
    return list(dict.fromkeys(each for sources in operands for each in sources))[:_MOST_SOURCES]


def _note(computation: Computation, each: Instruction, operands: list[Value]) -> None:
    shapes, attrs = [operand.shape for operand in computation.operands(each)], each.attrs

    def index(position: int, axes: tuple[int, ...], sizes: tuple[int, ...]) -> None:
        limit = min((shapes[0].dims[axis] - sizes[axis] + 1 for axis in axes), default=0)
        for roles in operands[position]:
            roles.index_limit = min(roles.index_limit or limit, limit)

    def weigh(position: int, terms: int) -> None:
        for roles in operands[position]:
            roles.fan_in = roles.fan_in or terms

    match each.opcode:
        case "gather":
            index(1, attrs.get("start_index_map", ()), attrs.get("slice_sizes", ()))
        case "scatter":
            dropped = attrs.get("inserted_window_dims", ()) + attrs.get("input_batching_dims", ())
            window = (shapes[-1].dims[axis] for axis in attrs.get("update_window_dims", ()))
            sizes = tuple(1 if axis in dropped else next(window) for axis in range(shapes[0].rank))
            index(len(operands) // 2, attrs.get("scatter_dims_to_operand_dims", ()), sizes)
        case "dynamic-slice" | "dynamic-update-slice":
            first, sizes = (
                (1, each.shape.dims) if each.opcode == "dynamic-slice" else (2, shapes[1].dims)
            )
            for axis in range(min(len(operands) - first, len(sizes))):
                index(first + axis, (axis,), sizes)
        case "dot":
            terms = math.prod(
                shapes[0].dims[axis] for axis in attrs.get("lhs_contracting_dims", ())
            )
            weigh(1 if operands[1] else 0, terms)
        case "convolution":
            labels = attrs["dim_labels"].rhs
            weigh(
                1, math.prod(shapes[1].dims[i] for i, letter in enumerate(labels) if letter != "o")
            )
        case "sqrt" | "rsqrt" | "log" | "batch-norm-inference":
            for roles in operands[-1]:
                roles.is_positive = True
