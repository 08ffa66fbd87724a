"""Custom calls of XLA's and JAX's own."""

from hloscope.ir import Instruction
from hloscope.ops.builder import Builder
from hloscope.ops.library.targets import Call, target
from hloscope.ops.random import threefry


@target(
    "Sharding",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "xla.sdy.FuncResultSharding",
    "LayoutConstraint",
    "annotate_device_placement",
    "MoveToHost",
    "MoveToDevice",
    meaning="only says where a value should live, which changes nothing on one device",
)
def annotation(b: Builder, call: Call, x: Instruction) -> list[Instruction]:
    return [x]


@target("AllocateBuffer", meaning="gives memory with no set content, so zeros will do")
def allocation(b: Builder, call: Call) -> list[Instruction]:
    return [b.zeros(shape) for shape in call.results]


@target("cu_threefry2x32_ffi", "hip_threefry2x32_ffi", meaning="is the Threefry hash")
def random_bits(b: Builder, call: Call, *words: Instruction) -> list[Instruction]:
    return threefry(b, words[:2], words[2:])
