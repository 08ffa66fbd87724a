"""The one instruction class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Final

from hloscope.errors import Span
from hloscope.ir.attributes import CALLEE_ATTRIBUTES, CALLEE_KEYS
from hloscope.ir.shapes import Shape

Attrs = Mapping[str, Any]

NO_ATTRS: Attrs = {}


# Not a named tuple, whose fields are slower to read, and not frozen, which is slower to make.
@dataclass(slots=True)
class Instruction:
    """An immutable record, which snapshots of a module share.

    `id` is unique in its module and survives edits, so a user never changes when its operand does.
    A parameter keeps its position in `attrs["number"]`, a constant its data in `attrs["value"]`.
    """

    id: Final[int]
    name: Final[str]
    opcode: Final[str]
    shape: Final[Shape]
    operands: Final[tuple[int, ...]]
    attrs: Final[Attrs]
    metadata: Final[str] = ""  # the text between the braces of `metadata={...}`
    span: Final[Span | None] = None  # of the opcode, here or in the instruction it came from

    @property
    def callees(self) -> tuple[str, ...]:
        """The computations that this calls; a conditional's are in branch order."""
        attrs = self.attrs
        keys = CALLEE_KEYS.intersection(attrs)
        names: tuple[str, ...] = ()
        for key in keys if len(keys) < 2 else filter(keys.__contains__, CALLEE_ATTRIBUTES):
            if value := attrs[key]:
                names += (value,) if isinstance(value, str) else value
        return names

    def _replace(
        self,
        *,
        id: int | None = None,
        name: str | None = None,
        opcode: str | None = None,
        shape: Shape | None = None,
        operands: tuple[int, ...] | None = None,
        attrs: Attrs | None = None,
        metadata: str | None = None,
        span: Span | EllipsisType | None = ...,
    ) -> "Instruction":
        return Instruction(
            self.id if id is None else id,
            self.name if name is None else name,
            opcode or self.opcode,
            shape or self.shape,
            self.operands if operands is None else operands,
            self.attrs if attrs is None else attrs,
            self.metadata if metadata is None else metadata,
            self.span if span is ... else span,
        )

    def with_operands(self, operands: tuple[int, ...]) -> "Instruction":
        return self.moved(self.id, self.name, operands)

    def moved(self, id: int, name: str, operands: tuple[int, ...]) -> "Instruction":
        """The same op in another place."""
        return Instruction(
            id, name, self.opcode, self.shape, operands, self.attrs, self.metadata, self.span
        )

    def with_lazy_operands(self, operands: Callable[[], tuple[int, ...]]) -> "Instruction":
        return _LazyInstruction(self, operands)

    def with_shape(self, shape: Shape) -> "Instruction":
        return self._replace(shape=shape)

    def with_attrs(self, **changes: Any) -> "Instruction":
        return self._replace(attrs={**self.attrs, **changes})

    def __lt__(self, other: "Instruction") -> bool:
        return self.id < other.id

    def __str__(self) -> str:
        return self.name


class _LazyInstruction(Instruction):
    """Lists its operands when they are first read. Most versions of a wide tuple never are."""

    __slots__ = ("_list_operands",)

    def __init__(self, like: Instruction, operands: Callable[[], tuple[int, ...]]) -> None:
        super().__init__(
            like.id, like.name, like.opcode, like.shape, (), like.attrs, like.metadata, like.span
        )
        del self.operands
        self._list_operands = operands

    def __getattr__(self, name: str) -> tuple[int, ...]:
        if name != "operands":
            raise AttributeError(name)
        setattr(self, name, self._list_operands())
        return self.operands

    def __eq__(self, other: object) -> bool:
        return self._replace() == other
