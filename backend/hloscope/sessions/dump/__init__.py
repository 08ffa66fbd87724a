"""XLA's compilation of a module, as its dump tells it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from hloscope.analysis.roofline import DeviceLimits
from hloscope.dumps import buffers, copies, gaps
from hloscope.dumps.changes import aligned
from hloscope.dumps.code_digests import COMPARED, code_digests
from hloscope.dumps.devices import device_count
from hloscope.dumps.dump import Dump
from hloscope.dumps.flags import flags_of
from hloscope.dumps.fusion_log import FusionLog, Verdict
from hloscope.dumps.limits import limits_of
from hloscope.dumps.steps import unfused_instructions
from hloscope.dumps.transitions import MOVES, step_of
from hloscope.errors import InputError, NotFound
from hloscope.ingest import Found
from hloscope.ir import Instruction
from hloscope.ir.index import ModuleIndex, count_unfused
from hloscope.ir.metadata import Located
from hloscope.memo import memoized
from hloscope.passes.buffers import Occupancy
from hloscope.passes.trace import Decision
from hloscope.profiles.profile import Profile
from hloscope.sessions.answers import (
    AddedCopy,
    Form,
    FusionAnswer,
    Gaps,
    KernelRow,
    Provenance,
    Refused,
    StepRow,
    total,
)
from hloscope.sessions.dump import fusion
from hloscope.sessions.dump.kernels import DumpedKernels
from hloscope.sessions.dump.measured import Joined, joined, own_profile
from hloscope.sessions.measurements import Lane, Measurement
from hloscope.sessions.session import Session
from hloscope.sessions.snapshot import Snapshot

_KEPT_SNAPSHOTS = 4


class DumpSession(Session):
    """A step needs only its own file and the one before, so every module has ids of its own."""

    compiler = "xla"
    is_on_disk = True

    def __init__(self, found: Found) -> None:
        super().__init__()
        self._found = found
        self._added: Joined | None = None
        self.dump = dump = Dump(found.dump, found.load)
        self.lineage = dump.lineage
        self.has_input = dump.last > 0
        self.provenance = (
            "inferred from XLA's dump" if dump.stages else "inferred from the optimised module"
        )
        self.hardware = (found.program and own_profile(found).peaks.name) or dump.device
        self._log = FusionLog(dump)
        self._snapshots = lru_cache(_KEPT_SNAPSHOTS)(self._snapshot)

    @property
    def reached(self) -> int:
        return len(self.dump.steps)

    @property
    def last(self) -> int:
        return self.dump.last

    @property
    @memoized
    def final(self) -> ModuleIndex:
        """Most questions need it, so it stays parsed."""
        return self.index(self.last)

    def rows(self) -> Iterator[StepRow]:
        for number, step in enumerate(self.dump.steps):
            count = self._count(self.dump.first_alike(number))
            is_changed = self.dump.is_changed(number)
            name = step.label if is_changed else step.name
            yield StepRow(number, name, step.summary, count, is_changed, pipelines=step.pipelines)

    def trace(self) -> None:
        self.dump.trace_ahead()
        for step in range(self.reached):
            self.dump.transition(step)

    def step_number(self, name: str) -> int:
        """A pass that runs a pipeline of its own may have two rows. This is the one after it."""
        names = [step.name for step in self.dump.steps]
        return names.index(name) if name in names else super().step_number(name)

    def holds_every_change(self, first: int, last: int) -> bool:
        changed = filter(self.dump.is_changed, range(first + 1, last + 1))
        return all(self.dump.steps[step].is_exact for step in changed)

    def comparable_rows(self) -> list[StepRow]:
        """Dumps differ in whether they hold passes that changed nothing, and in the last's name."""
        *rows, last = self.rows()
        return [*(row for row in rows if row.changed), replace(last, name="result")]

    def index(self, step: int) -> ModuleIndex:
        return self.dump.index(self._checked(step))

    @memoized
    def decisions(self, step: int) -> Sequence[Decision]:
        transition = self.dump.transition(self._checked(step))
        recorded = self._log.decisions() if step == self._log.step else []
        return recorded + (transition.decisions if transition else [])

    def snapshot(self, step: int, decision: int | None = None) -> Snapshot:
        """XLA does not dump what lies between two decisions, so each shows its whole step."""
        if decision is not None and not 0 <= decision < len(self.decisions(step)):
            raise NotFound(f"Step {step} has no decision {decision}.")
        return self._snapshots(step)

    def author(self, step: int) -> str:
        self.dump.transition(step)  # which finds out whether the file before it can be read
        return self.dump.steps[step].credit

    def provenance_of(self, decision: Decision) -> Provenance:
        return "recorded by XLA" if isinstance(decision.details, Verdict) else self.provenance

    def record(self, id: int) -> Instruction | None:
        step = step_of(id)
        is_known = 0 <= step <= self.last and self.dump.is_changed(step)
        return self.index(step).records.get(id) if is_known else None

    def lost_metadata(self, id: int) -> Located | None:
        for each in self.lineage.ancestors(id):
            transition = self.dump.transition(step_of(each))
            if transition and each in transition.lost_metadata:
                return transition.lost_metadata[each]
        return None

    @memoized
    def kernels(self) -> list[KernelRow]:
        rows, measured = (
            self._kernels().rows(self.provenance, self.limits()),
            self._joined().measured,
        )
        return [*map(measured.applied_to, rows)] if measured else rows

    def measurement(self) -> Measurement | None:
        return measured.measurement if (measured := self._joined().measured) else None

    def join(self, profiles: Sequence[Profile]) -> None:
        added = joined(self.final, self._found, profiles)
        if not added.measured:
            raise InputError(added.refusals[0])
        self._added = added
        self.memo = {}

    @memoized
    def limits(self) -> DeviceLimits | None:
        measured = self._joined().measured
        return limits_of(self.dump, measured.times.profile.peaks if measured else None)

    def estimated_seconds(self) -> float | None:
        rows = self.kernels()
        return total(row.seconds and row.seconds * row.counted_calls for row in rows) or None

    @memoized
    def lanes(self) -> list[Lane]:
        return [*measured.lanes()] if (measured := self._joined().measured) else []

    def code(self, kernel: int, form: Form) -> str:
        assert form != "hlo"
        return self._kernels().code(kernel, form)

    @memoized
    def copies(self) -> dict[int, AddedCopy]:
        traced = copies.copies_of(self.dump)
        return {copy.id: AddedCopy(step_of(copy.id), copy, later) for copy, later in traced}

    def original_copy(self, instruction: Instruction) -> int | None:
        if instruction.opcode not in MOVES:
            return None
        id = copies.original_copy(self.dump, self.index(step_of(instruction.id)), instruction)
        return id if id is not None and id in self.copies() else None

    def occupancy(self) -> Occupancy | None:
        return None if self.has_unknown_sizes() else self._memory().occupancy

    @memoized
    def devices(self) -> int | None:
        return device_count(self.dump, self.final)

    def partitioner_input(self) -> ModuleIndex | None:
        """A dump of every pass has no file for those that change nothing, so names do not tell."""
        steps = enumerate(self.dump.steps)
        first = next((n for n, it in steps if it.author == "spmd-partitioning"), 0)
        return self.dump.readable(first - 1) if first else None

    def fusion(self, one: int, other: int) -> FusionAnswer:
        return fusion.answer(self, self._log, one, other)

    @memoized
    def refusals(self) -> list[Refused]:
        return fusion.refusals(self, self._log)

    def flags(self) -> dict[str, dict[str, str]]:
        return flags_of(self.dump)

    @memoized
    def code_digests(self) -> dict[Form, list[tuple[str, str]]]:
        return {form: found for form in COMPARED if (found := code_digests(self.dump, form))}

    def gaps(self) -> Gaps:
        hidden = gaps.hides_copies(self.dump)
        caveats = gaps.caveats_of(self.dump, hidden) + self._memory().caveats
        caveats += self._joined().caveats()
        lacking = [gaps.OF_A_PROFILE] if self._found.program else gaps.gaps_in(self.dump)
        others = lacking + self._kernels().gaps() + self._memory().gaps
        return Gaps(caveats, others, hidden)

    @memoized
    def _memory(self) -> buffers.DumpedMemory:
        return buffers.memory_of(self.dump, self.final)

    def _checked(self, step: int) -> int:
        if not 0 <= step <= self.last:
            raise NotFound(f"There is no step {step}.")
        return step

    def _snapshot(self, step: int) -> Snapshot:
        index = self.index(step)
        before = self.dump.index_before(step) if self.dump.is_changed(step) else None
        if not (before and (transition := self.dump.transition(step))):
            return Snapshot(step, index, index if step else None)
        old = aligned(before.module, index.records, transition.lineage)
        return Snapshot(step, index, ModuleIndex(old))

    @memoized
    def _count(self, step: int) -> int | None:
        if not self.dump.stages:
            return count_unfused(self.module)
        is_unknown = self.dump.stages[step].is_proto or self.dump.is_cut_off(step)
        return None if is_unknown else unfused_instructions(self.dump.contents(step))

    @memoized
    def _kernels(self) -> DumpedKernels:
        measured = self._joined().measured
        return DumpedKernels(self.dump, self.final, measured.times.timings if measured else ())

    @memoized
    def _joined(self) -> Joined:
        return self._added or joined(self.final, self._found, self._found.profiles)
