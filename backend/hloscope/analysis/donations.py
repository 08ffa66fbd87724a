"""Which arguments are worth donating."""

from collections import Counter

from hloscope.analysis.dataflow import Position, upstream
from hloscope.inputs.arguments import arguments_of
from hloscope.ir import Module, Shape
from hloscope.ir.donors import donated_arrays
from hloscope.ir.index import ModuleIndex
from hloscope.ir.traversal import post_order
from hloscope.ops.traits import ELEMENTWISE, IN_PLACE

_KEEPS_PLACES = ELEMENTWISE | IN_PLACE | {"bitcast", "copy"}


def donations(module: Module) -> tuple[int, ...]:
    """The parameters of arguments whose arrays have the shapes of results.

    Those that the function updates come first: its caller is likely to need any other again.
    JAX donates whole arguments, so each comes with all its leaves.
    """
    parameters, result = module.signature

    def shapes(*wholes: Shape) -> Counter[str]:
        leaves = (leaf for whole in wholes for _, leaf in whole.leaves())
        return Counter(leaf.text(layouts=False) for leaf in leaves if leaf.is_array)

    given = {number for number, _ in donated_arrays(module)}
    unclaimed = shapes(result) - shapes(*(parameters[number] for number in given))
    chosen: list[int] = []
    updated = _updated_parameters(module)
    for argument in sorted(arguments_of(module), key=lambda it: updated.isdisjoint(it.leaves)):
        numbers = [number for number in argument.leaves if number not in given]
        if (offered := shapes(*(parameters[number] for number in numbers))) & unclaimed:
            unclaimed -= offered
            chosen += numbers
    return tuple(sorted(chosen))


def _updated_parameters(module: Module) -> set[int]:
    """Those from which a result is made element by element, or in place."""
    hlo, entry = ModuleIndex(module), module.entry

    def sources(place: Position) -> list[Position]:
        each = hlo.records[place.id]
        if each.opcode not in _KEEPS_PLACES:
            return [*upstream(hlo, place)]
        operands = hlo.home(each.id).operands(each)
        return [Position(it.id) for it in operands if it.shape.size == each.shape.size]

    results = [Position(entry.root_id, at) for at, _ in entry.root.shape.leaves()]
    reached = {place.id for place in post_order(results, sources)}
    return {number for number, each in enumerate(entry.parameters) if each.id in reached}
