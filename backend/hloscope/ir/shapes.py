"""Shapes and their layouts."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import repeat
from typing import NamedTuple
from weakref import WeakValueDictionary

from hloscope.ir.dtypes import DType

ShapeIndex = tuple[int, ...]
"""The path to one element of a nested tuple; `()` is the whole shape."""

UNBOUNDED = -1
"""The extent of a dimension written `?`."""

MAX_RANK = 32  # of an array that has values: many of NumPy's functions take no more


class Layout(NamedTuple):
    """The order of an array's dimensions in memory."""

    minor_to_major: tuple[int, ...] = ()
    suffix: str = ""  # what follows the colon, such as "T(8,128)S(1)"

    @property
    def major_to_minor(self) -> tuple[int, ...]:
        return self.minor_to_major[::-1]

    def __str__(self) -> str:
        return _layout_text(self)


@lru_cache(maxsize=1024)
def _layout_text(layout: Layout) -> str:
    order = ",".join(map(str, layout.minor_to_major))
    return f"{{{order}:{layout.suffix}}}" if layout.suffix else f"{{{order}}}"


_NO_LAYOUT = Layout()


@cache
def row_major(rank: int) -> Layout:
    return Layout(tuple(reversed(range(rank))))


@dataclass(frozen=True, eq=False, init=False, repr=False, slots=True, weakref_slot=True)
class Shape:
    """An array, a token or a tuple. Make one with `array_shape` or `tuple_shape`.

    Shapes are interned: equal ones are one object, so even a wide tuple compares and hashes at
    once, and what follows from a shape is worked out once.
    """

    dtype: DType
    dims: tuple[int, ...]
    layout: Layout
    elements: tuple["Shape", ...]
    dynamic: tuple[int, ...]  # the dimensions whose extent is only a bound

    is_tuple: bool
    is_array: bool
    rank: int
    size: int  # the number of elements of an array
    nbytes: int  # on a device, over all leaves
    is_unbounded: bool  # some extent has not even a bound, so `size` and `nbytes` mean nothing
    is_dynamic: bool  # only a run can tell some extent

    def __new__(
        cls,
        dtype: DType,
        dims: tuple[int, ...] = (),
        layout: Layout = _NO_LAYOUT,
        elements: tuple["Shape", ...] = (),
        dynamic: tuple[int, ...] = (),
    ) -> "Shape":
        key = dtype, dims, layout, elements, dynamic
        if (shape := _interned.get(key)) is None:
            with _interning:
                shape = _interned.setdefault(key, _new_shape(*key))
        return shape

    def __reduce__(self) -> tuple[type["Shape"], tuple[object, ...]]:
        return Shape, (self.dtype, self.dims, self.layout, self.elements, self.dynamic)

    @property
    def physical_dims(self) -> tuple[int, ...]:
        """The extents in memory order, major first."""
        return tuple([self.dims[axis] for axis in self.layout.major_to_minor])

    @property
    def strides(self) -> tuple[int, ...]:
        """Elements between neighbours in memory, for each logical dimension."""
        strides, step = [0] * self.rank, 1
        for axis in self.layout.minor_to_major:
            strides[axis] = step
            step *= self.dims[axis]
        return tuple(strides)

    def at(self, index: ShapeIndex) -> "Shape":
        shape = self
        for position in index:
            shape = shape.elements[position]
        return shape

    def leaves(self, prefix: ShapeIndex = ()) -> Iterator[tuple[ShapeIndex, "Shape"]]:
        """The arrays and tokens of a nested tuple, depth first."""
        if not self.is_tuple:
            yield prefix, self
            return
        for position, element in enumerate(self.elements):
            if element.is_tuple:
                yield from element.leaves((*prefix, position))
            else:
                yield (*prefix, position), element

    def map_leaves(
        self, change: Callable[[ShapeIndex, "Shape"], "Shape"], prefix: ShapeIndex = ()
    ) -> "Shape":
        if not self.is_tuple:
            return change(prefix, self)
        return tuple_shape(
            element.map_leaves(change, (*prefix, position))
            for position, element in enumerate(self.elements)
        )

    def with_dtype(self, dtype: DType) -> "Shape":
        if dtype is self.dtype and not self.elements:
            return self
        return Shape(dtype, self.dims, self.layout, (), self.dynamic)

    def with_dims(self, dims: tuple[int, ...]) -> "Shape":
        return Shape(self.dtype, dims, self.layout, self.elements, self.dynamic)

    def with_layout(self, layout: Layout) -> "Shape":
        if layout == self.layout:
            return self
        if not (self.elements or self.dynamic):
            return _array_shape(self.dtype, self.dims, layout)
        return Shape(self.dtype, self.dims, layout, self.elements, self.dynamic)

    def with_dynamic(self, dynamic: tuple[int, ...]) -> "Shape":
        return Shape(self.dtype, self.dims, self.layout, self.elements, dynamic)

    def compatible(self, other: "Shape") -> bool:
        """Equal but for layouts."""
        return self is other or (
            self.dtype is other.dtype
            and self.dims == other.dims
            and len(self.elements) == len(other.elements)
            and all(map(Shape.compatible, self.elements, other.elements))
        )

    def text(self, layouts: bool = True) -> str:
        return _text(self, layouts)

    def __str__(self) -> str:
        return _text(self, True)

    def __repr__(self) -> str:
        return _text(self, True)


_interned: WeakValueDictionary[tuple[object, ...], Shape] = WeakValueDictionary()
_interning = threading.RLock()


def _new_shape(
    dtype: DType,
    dims: tuple[int, ...],
    layout: Layout,
    elements: tuple[Shape, ...],
    dynamic: tuple[int, ...],
) -> Shape:
    # NumPy's integers equal Python's, and must not reach others who ask for the same shape.
    dims, dynamic = tuple(map(int, dims)), tuple(map(int, dynamic))
    size = math.prod(dims)
    is_unbounded = UNBOUNDED in dims or any(each.is_unbounded for each in elements)
    fields = {
        "dtype": dtype,
        "dims": dims,
        "layout": Layout(tuple(map(int, layout.minor_to_major)), layout.suffix),
        "elements": elements,
        "dynamic": dynamic,
        "is_tuple": dtype is DType.TUPLE,
        "is_array": dtype.bits > 0,
        "rank": len(dims),
        "size": size,
        "nbytes": abs(size) * dtype.itemsize + sum(each.nbytes for each in elements),
        "is_unbounded": is_unbounded,
        "is_dynamic": is_unbounded or bool(dynamic) or any(each.is_dynamic for each in elements),
    }
    shape = object.__new__(Shape)
    for name, value in fields.items():
        object.__setattr__(shape, name, value)
    return shape


@lru_cache(maxsize=4096)  # printing, fingerprints and search meet the same few over and over
def _text(shape: Shape, layouts: bool) -> str:
    if shape.is_tuple:
        return f"({', '.join(map(_text, shape.elements, repeat(layouts)))})"
    if shape.dtype is DType.BUFFER:
        return f"b({shape.elements[0].text(layouts)})"
    extents = ",".join(
        "?" if extent == UNBOUNDED else f"<={extent}" if axis in shape.dynamic else str(extent)
        for axis, extent in enumerate(shape.dims)
    )
    shown = layouts and (shape.dims or shape.layout.suffix)
    return f"{shape.dtype}[{extents}]{shape.layout if shown else ''}"


def array_shape(dtype: DType, dims: Iterable[int] = (), layout: Layout | None = None) -> Shape:
    """An array's shape, row-major unless `layout` is given."""
    return _array_shape(dtype, tuple(dims), layout)


@lru_cache(maxsize=4096)
def _array_shape(dtype: DType, dims: tuple[int, ...], layout: Layout | None) -> Shape:
    return Shape(dtype, dims, layout or row_major(len(dims)))


def tuple_shape(elements: Iterable[Shape]) -> Shape:
    return Shape(DType.TUPLE, elements=tuple(elements))


class Signature(NamedTuple):
    """The shapes that a computation takes and gives."""

    parameters: tuple[Shape, ...]
    result: Shape
