"""What a merge may save, from the costs of its kernels alone and so without a plan.

It takes the merged kernel to do no work twice and to fill the device, so it errs on the high side.
"""

from hloscope.passes.fusion.graph import FusionGraph
from hloscope.passes.fusion.group import Group
from hloscope.planning.cost import working_seconds


def saved_by_joining(graph: FusionGraph, first: Group, second: Group) -> float:
    hardware, nbytes = graph.context.hardware, graph.nbytes
    one, other = graph.cost(first), graph.cost(second)
    unmoved = sum([nbytes[id] for id in second.inputs.keys() & first.inputs.keys()])
    for id in first.outputs:
        if id in second.inputs:  # it is not read, and perhaps not written
            unmoved += nbytes[id] if graph.is_read(id, {second}) else 2 * nbytes[id]
    moved = one.bytes_read + one.bytes_written, other.bytes_read + other.bytes_written
    apart = working_seconds(moved[0], one.operations, hardware)
    apart += working_seconds(moved[1], other.operations, hardware)
    together = working_seconds(
        max(0, sum(moved) - unmoved), one.operations + other.operations, hardware
    )
    return hardware.launch_seconds + apart - together


def added_by_recomputing(graph: FusionGraph, producer: Group, consumer: Group) -> float:
    hardware = graph.context.hardware
    made, using = graph.cost(producer), graph.cost(consumer)
    needed = min(1, using.bytes_read / (made.bytes_written or 1))  # as a share of the result
    inputs, members, nbytes = consumer.inputs, consumer.members, graph.nbytes
    new_inputs = [nbytes[id] for id in producer.inputs if id not in inputs and id not in members]
    read = min(made.bytes_read, sum(new_inputs))
    new_work = len([id for id in producer.members if id not in members]) / len(producer.members)
    moved = using.bytes_read + using.bytes_written
    after = working_seconds(
        moved + int(needed * (read - made.bytes_written)),
        using.operations + int(needed * new_work * made.operations),
        hardware,
    )
    return after - working_seconds(moved, using.operations, hardware)
