"""Which arguments are worth donating."""

from collections import Counter
from math import inf

from hloscope.analysis.dataflow import Position, upstream
from hloscope.inputs.arguments import PythonArgument, arguments_of
from hloscope.ir import Module, Shape
from hloscope.ir.donors import donated_arrays
from hloscope.ir.index import ModuleIndex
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
    distances = _distances_from_results(module)

    def distance(argument: PythonArgument) -> float:
        return min(distances.get(number, inf) for number in argument.leaves)

    for argument in sorted(arguments_of(module), key=distance):
        numbers = [number for number in argument.leaves if number not in given]
        if (offered := shapes(*(parameters[number] for number in numbers))) & unclaimed:
            unclaimed -= offered
            chosen += numbers
    return tuple(sorted(chosen))


def _distances_from_results(module: Module) -> dict[int, int]:
    """By number, of the parameters from which a result is made element by element, or in place."""
    hlo, entry = ModuleIndex(module), module.entry

    def sources(place: Position) -> list[Position]:
        each = hlo.records[place.id]
        if each.opcode not in _KEEPS_PLACES:
            return [*upstream(hlo, place)]
        operands = hlo.home(each.id).operands(each)
        return [Position(it.id) for it in operands if it.shape.size == each.shape.size]

    places = [Position(entry.root_id, at) for at, _ in entry.root.shape.leaves()]
    distances = dict.fromkeys(places, 0)
    for place in places:  # grows as it goes
        step = hlo.records[place.id].opcode in ELEMENTWISE
        for source in sources(place):
            if source not in distances:
                distances[source] = distances[place] + step
                places.append(source)
    numbers = {each.id: number for number, each in enumerate(entry.parameters)}
    return {numbers[id]: far for (id, _), far in reversed(distances.items()) if id in numbers}
