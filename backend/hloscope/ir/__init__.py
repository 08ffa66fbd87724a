"""The intermediate representation: shapes, instructions, computations and modules."""

from hloscope.ir.attributes import Alias, Array, DimLabels, Literal, PadDim, SliceDim, WindowDim
from hloscope.ir.computation import Computation
from hloscope.ir.dtypes import DType, Kind
from hloscope.ir.instruction import Attrs, Instruction
from hloscope.ir.module import Module
from hloscope.ir.shapes import (
    Layout,
    Shape,
    ShapeIndex,
    Signature,
    array_shape,
    row_major,
    tuple_shape,
)

__all__ = [
    "Alias",
    "Array",
    "Attrs",
    "Computation",
    "DType",
    "DimLabels",
    "Instruction",
    "Kind",
    "Layout",
    "Literal",
    "Module",
    "PadDim",
    "Shape",
    "ShapeIndex",
    "Signature",
    "SliceDim",
    "WindowDim",
    "array_shape",
    "row_major",
    "tuple_shape",
]
