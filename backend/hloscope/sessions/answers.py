"""The records in which a session answers, whichever compiler it is of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar, cast

from hloscope.labels import Ref
from hloscope.passes.copies import CopyRecord

Compiler = Literal["hloscope", "xla"]
Form = Literal["hlo", "llvm", "optimized", "ptx"]
Provenance = Literal[
    "hloscope's compiler",
    "recorded by XLA",
    "inferred from XLA's dump",
    "inferred from the optimised module",  # which came alone, so any compiler may have made it
]

Figure = TypeVar("Figure", int, float)


def total(figures: Iterable[Figure | None]) -> Figure | None:
    """A sum, which is unknown if any of its terms is."""
    terms = [*figures]
    known = [each for each in terms if each is not None]
    return cast(Figure, sum(known)) if len(known) == len(terms) else None


@dataclass(frozen=True)
class StepRow:
    number: int
    name: str
    summary: str
    instructions: int | None  # a fusion counts as one; None for a proto that is not yet read
    changed: bool
    seconds: float | None = None
    optional: bool = False  # whether the user may turn it off
    pipelines: tuple[str, ...] = ()  # those that it runs in, outermost first


class Mention(NamedTuple):
    """A decision that is about an instruction."""

    step: int
    decision: int
    verb: str


@dataclass  # a frozen one would take several times as long to make
class KernelRow:
    id: int
    name: str
    shape: str
    contents: str
    emitter: str
    plan: str
    blocks: int | None  # of its first kernel. Every figure is None where it is not known
    threads: int | None
    shared_bytes: int | None
    bytes_read: int | None
    bytes_written: int | None
    operations: int | None
    seconds: float | None  # an estimate, for one call
    calls: int | None  # in one run; None in a loop whose trip count is unknown
    is_library_call: bool
    forms: list[Form]
    provenance: Provenance  # of the plan
    measured_seconds: float | None = None  # the sum over all its calls and devices
    measured_calls: int | None = None
    limit_seconds: float | None = None  # the least that the device's limits allow one call
    pending_seconds: float | None = None  # in which a CPU's thread pool worked on, after its events
    # Views fill it in from `Session.source`, since that may have to read all of a dump's steps.
    source: str | None = None

    @property
    def counted_calls(self) -> int:
        """The calls that totals count: a loop of unknown length counts once."""
        return 1 if self.calls is None else self.calls

    @property
    def elapsed_seconds(self) -> float | None:
        """Its measured time as it is shown and ranked: that of its events, and what was pending."""
        return total([self.measured_seconds, self.pending_seconds or 0])

    @property
    def share_of_limit(self) -> float | None:
        """Its measured speed, as a share of the most that the device's limits allow."""
        if not (self.limit_seconds and self.measured_seconds and self.measured_calls):
            return None
        return self.limit_seconds * self.measured_calls / self.measured_seconds

    @property
    def moved_per_call(self) -> int | None:
        read, written = self.bytes_read, self.bytes_written
        return None if read is None or written is None else read + written

    @property
    def moved(self) -> int | None:
        """The bytes that it reads and writes in a whole run."""
        each = self.moved_per_call
        return None if each is None else each * self.counted_calls


@dataclass(frozen=True)
class Registers:
    id: int
    registers: int
    spilled_bytes: int


class AddedCopy(NamedTuple):
    step: int  # that added it
    record: CopyRecord  # with its id in that step
    descendants: list[int]  # what it has become in the latest step


@dataclass(frozen=True)
class FusionAnswer:
    producer: Ref
    consumer: Ref
    fused: bool | None  # None where a dump does not tell
    why: str
    unfused_seconds: float | None = None
    fused_seconds: float | None = None
    pair: tuple[str, str] | None = None  # to force or forbid, where that can be done
    provenance: Provenance = "hloscope's compiler"
    kernels: Sequence[Ref] = ()  # a result of each of the kernels that forcing would make one
    inference: str = ""  # what hloscope adds to an answer that XLA recorded


@dataclass(frozen=True)
class Refused:
    """An array that a fusion pass has left to be written to memory."""

    id: int
    name: str
    step: int
    bytes: int
    why: str


@dataclass(frozen=True)
class IdleChoice:
    """A choice of the user's without which the kernels would be the same."""

    option: Literal[
        "forced_fusions", "forbidden_fusions", "tile_transposes", "pad_tiles", "tensor_core_fusion"
    ]
    pair: tuple[str, str] | None
    what: str
    why: str


@dataclass(frozen=True)
class Blocker:
    """An instruction of the input that cannot run."""

    id: int
    name: str
    reason: str


class Gaps(NamedTuple):
    """What a session does not know, in sentences for the user."""

    caveats: Sequence[str] = ()  # the gaps that change what the totals mean
    others: Sequence[str] = ()
    hides_copies: bool = False  # whether some copies may show only as transposes
