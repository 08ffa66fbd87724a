"""XLA's TopK kernels and CUB's radix sort. Both work along the last dimension."""

from hloscope.ir import Instruction
from hloscope.ops.builder import Builder
from hloscope.ops.checks import scalars
from hloscope.ops.library.targets import Call, target


@target("TopK", "__gpu$TopK", meaning="is a topk")
def top_k(b: Builder, call: Call, x: Instruction) -> list[Instruction]:
    return b.unpack(b.op("topk", x, k=call.results[0].dims[-1], largest=True))


@target(
    "__cub$DeviceRadixSort",
    "__cub$DeviceRadixSortUnassignedScratchSize",
    "xla.gpu.ext.cub_sort_keys",
    "xla.gpu.ext.cub_sort_pairs",
    meaning="is a stable sort by its first operand",
)
def radix_sort(b: Builder, call: Call, *operands: Instruction) -> list[Instruction]:
    direction = "GT" if call.config.get("descending") else "LT"

    def precedes(b: Builder, x: Instruction, y: Instruction, *values: Instruction) -> Instruction:
        if not x.shape.dtype.is_float:
            return b.compare(x, direction, y)
        # CUB orders floats by their bits, but for the two zeros, which it takes as equal.
        return b.op("and", b.compare(x, direction, y, type="TOTALORDER"), b.compare(x, "NE", y))

    pairs = scalars(x.shape for x in operands for _ in range(2))
    comparator = b.computation("precedes", pairs, precedes)
    last = (operands[0].shape.rank - 1,)
    return b.unpack(b.op("sort", *operands, dimensions=last, is_stable=True, to_apply=comparator))
