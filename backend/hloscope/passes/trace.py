"""What a pass did and why. Every explanation is read from here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from hloscope.collector import collector_paused
from hloscope.ir import Computation, Instruction, Module
from hloscope.passes.lineage import UNCHANGED, StepLineage

Record = TypeVar("Record")


# The frequent records are no named tuples, which take longer to make.
@dataclass(slots=True)
class Put:
    """An instruction was added, or changed from `old`."""

    computation: str
    new: Instruction
    old: Instruction | None

    @property
    def id(self) -> int:
        return self.new.id

    def apply(self, module: Module) -> None:
        module.computations[self.computation].put(self.new)


@dataclass(slots=True)
class ReplaceOperand:
    """The instruction `id` reads `new` wherever it read `old`.

    A `Put` would keep all operands of a wide tuple once more for each that changes.
    """

    computation: str
    id: int
    old: int
    new: int

    def apply(self, module: Module) -> None:
        module.computations[self.computation].replace_operand(self.id, self.old, self.new)


@dataclass(slots=True)
class Remove:
    computation: str
    old: Instruction

    def apply(self, module: Module) -> None:
        module.computations[self.computation].remove(self.old.id)


class SetRoot(NamedTuple):
    computation: str
    id: int

    def apply(self, module: Module) -> None:
        module.computations[self.computation].root_id = self.id


class AddControlEdge(NamedTuple):
    computation: str
    before: int
    after: int

    def apply(self, module: Module) -> None:
        module.computations[self.computation].add_control_edge(self.before, self.after)


class Reorder(NamedTuple):
    computation: str
    ids: tuple[int, ...]

    def apply(self, module: Module) -> None:
        module.computations[self.computation].reorder(self.ids)


class AddComputation(NamedTuple):
    computation: str

    def apply(self, module: Module) -> None:
        module.computations[self.computation] = Computation(self.computation)


class RemoveComputation(NamedTuple):
    computation: str

    def apply(self, module: Module) -> None:
        del module.computations[self.computation]


class SetHeader(NamedTuple):
    """A header attribute was set or, with None, dropped."""

    key: str
    value: Any

    def apply(self, module: Module) -> None:
        if self.value is None:
            module.attrs.pop(self.key, None)
        else:
            module.attrs[self.key] = self.value


Edit = (
    Put
    | ReplaceOperand
    | Remove
    | SetRoot
    | AddControlEdge
    | Reorder
    | AddComputation
    | RemoveComputation
    | SetHeader
)
_WRITES = Put, ReplaceOperand


@dataclass(slots=True)
class Decision:
    """One thing that a pass did or declined to do.

    `details` is a record of the pass's own, such as the two constraints behind a copy or the two
    times behind a fusion. A dump has no edits, so its `verbs` say what happened to each subject.
    """

    rule: str
    why: str
    subjects: tuple[int, ...]
    edits: tuple[Edit, ...] = ()
    declined: bool = False
    details: Any = None
    verbs: tuple[str, ...] = ()

    def additions(self) -> list[Put]:
        return [edit for edit in self.edits if type(edit) is Put and edit.old is None]

    def touched(self) -> list[int]:
        """The instructions that it adds, then those that it is about, changes or removes."""
        ids = [edit.new.id for edit in reversed(self.additions())]
        ids += self.subjects
        ids += [edit.id for edit in self.edits if isinstance(edit, _WRITES)]
        ids += [edit.old.id for edit in self.edits if isinstance(edit, Remove)]
        return list(dict.fromkeys(ids))

    def verb(self, id: int) -> str:
        """What it did to one of the instructions that it touched."""
        if self.verbs:
            return self.verbs[self.subjects.index(id)]
        puts = [edit for edit in self.edits if isinstance(edit, _WRITES) and edit.id == id]
        if any(isinstance(edit, Remove) and edit.old.id == id for edit in self.edits):
            return "moved it" if puts and puts[-1].old is None else "removed it"
        if puts:
            return "made it" if puts[0].old is None else "changed it"
        return "declined" if self.declined else "looked at it"


class Deferred(Sequence[Decision]):
    """Decisions that are worked out when they are first read. Their details are all of `kinds`."""

    def __init__(self, explain: Callable[[], Sequence[Decision]], kinds: tuple[type, ...]) -> None:
        self._explain, self.kinds = explain, kinds

    @cached_property
    def _decisions(self) -> Sequence[Decision]:
        with collector_paused():
            return self._explain()

    def __getitem__(self, at: Any) -> Any:
        return self._decisions[at]

    def __iter__(self) -> Iterator[Decision]:
        return iter(self._decisions)

    def __len__(self) -> int:
        return len(self._decisions)


@dataclass(frozen=True)
class Step:
    """A snapshot of the module after a pass, and the decisions that led to it."""

    name: str
    summary: str
    module: Module
    decisions: Sequence[Decision] = ()
    seconds: float = 0.0
    lineage: StepLineage = UNCHANGED
    result: Any = None  # what the pass gave, for another run of it to start from

    def records(self, kind: type[Record]) -> list[Record]:
        """The details of all decisions that are a `kind`."""
        if isinstance(self.decisions, Deferred) and kind not in self.decisions.kinds:
            return []
        return [each for each in self._details if isinstance(each, kind)]

    @cached_property
    def _details(self) -> list[Any]:
        return [each.details for each in self.decisions if each.details is not None]


def replay(before: Module, decisions: Iterable[Decision]) -> Module:
    """The module as it stood after `decisions`, the first ones of the pass that got `before`."""
    module = before.clone()
    for decision in decisions:
        for edit in decision.edits:
            edit.apply(module)
    return module
