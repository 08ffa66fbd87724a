"""How the values of attributes are written."""

from collections.abc import Callable, Iterable
from typing import Any

from hloscope.ir.attributes import (
    CALLEE_ATTRIBUTES,
    Alias,
    DimLabels,
    PadDim,
    SliceDim,
    WindowDim,
)
from hloscope.ir.dtypes import DType
from hloscope.ir.shapes import Signature

# XLA reads these as keywords, numbers or types, unless a `%` marks them as names.
_RESERVED = frozenset(
    "true false inf nan HloModule ENTRY ROOT maximal replicated manual unreduced shard_as "
    "shard_like unknown last_tile_dim_replicate FileNames FunctionNames FileLocations "
    "StackFrames".split()
) | {str(dtype) for dtype in DType if dtype is not DType.TUPLE}

WINDOW_FIELDS = {
    "size": ("size",),
    "stride": ("stride",),
    "pad": ("low", "high"),
    "lhs_dilate": ("base_dilation",),
    "rhs_dilate": ("window_dilation",),
    "rhs_reversal": ("reversed",),
}
"""The fields of a WindowDim that each key of `window={...}` sets."""


def name_text(name: str) -> str:
    return f"%{name}" if name in _RESERVED else name


def quoted(text: str) -> str:
    """A C string literal."""
    data = text.encode(errors="surrogateescape")
    return '"' + "".join([_ESCAPES[byte] for byte in data]) + '"'


_ESCAPES = [
    f"\\{chr(byte)}" if byte in b'"\\' else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
    for byte in range(256)
]


def attribute_text(key: str, value: Any) -> str:
    """The text after `key=`; empty where the attribute is best left out."""
    if value is None:
        return ""
    if write := _WRITERS.get(key):
        return write(value)
    if isinstance(value, str):
        return value
    if isinstance(value, tuple | list):
        return _braced(value)
    return str(value).lower()


def header_attribute_text(key: str, value: Any) -> str:
    if isinstance(value, Signature):
        return f"{{({', '.join(map(str, value.parameters))})->{value.result}}}"
    if key == "input_output_alias":
        return _aliases(value)
    return attribute_text(key, value)


def _braced(items: Iterable[object], separator: str = ",") -> str:
    return "{" + separator.join(map(str, items)) + "}"


def _callees(names: str | tuple[str, ...]) -> str:
    return name_text(names) if isinstance(names, str) else _braced(map(name_text, names), ", ")


def _slice(dims: tuple[SliceDim, ...]) -> str:
    ranges = (
        f"[{start}:{limit}]" if stride == 1 else f"[{start}:{limit}:{stride}]"
        for start, limit, stride in dims
    )
    return _braced(ranges, ", ")


def _padding(dims: tuple[PadDim, ...]) -> str:
    fields = 3 if any(dim.interior for dim in dims) else 2
    return "x".join("_".join(map(str, dim[:fields])) for dim in dims)


def _window(dims: tuple[WindowDim, ...]) -> str:
    def column(dims: Iterable[WindowDim], fields: tuple[str, ...]) -> str:
        return "x".join("_".join(str(int(getattr(dim, each))) for each in fields) for dim in dims)

    defaults = [WindowDim(size=-1)] * len(dims)
    entries = [
        f"{key}={column(dims, fields)}"
        for key, fields in WINDOW_FIELDS.items()
        if column(dims, fields) != column(defaults, fields)
    ]
    return _braced(entries, " ")


def _dim_labels(labels: DimLabels) -> str:
    return f"{labels.lhs}_{labels.rhs}->{labels.out}"


def _aliases(aliases: tuple[Alias, ...]) -> str:
    entries = (
        f"{_braced(output)}: ({operand}, {_braced(index)}{kind and ', '}{kind})"
        for output, operand, index, kind in aliases
    )
    return _braced(entries, ", ")


_WRITERS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(CALLEE_ATTRIBUTES, _callees),
    "custom_call_target": quoted,
    "dim_labels": _dim_labels,
    "operand_layout_constraints": lambda shapes: _braced(shapes, ", "),
    "output_to_operand_aliasing": _aliases,
    "padding": _padding,
    "slice": _slice,
    "window": _window,
}
