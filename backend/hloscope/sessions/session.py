"""All that a view can ask about a compilation, without knowing whose it is."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hloscope.analysis.dataflow import Position
from hloscope.analysis.roofline import DeviceLimits
from hloscope.errors import InputError, NotFound
from hloscope.ir import Computation, Instruction, Module
from hloscope.ir.devices import awaits_partitioner, replicas
from hloscope.ir.index import ModuleIndex
from hloscope.ir.mesh import Mesh
from hloscope.ir.metadata import Located
from hloscope.memo import memoized
from hloscope.meshes.groups import with_replicas
from hloscope.meshes.specs import Spec
from hloscope.passes.buffers import LiveRange, Occupancy
from hloscope.passes.lineage import Lineage
from hloscope.passes.trace import Decision
from hloscope.profiles.profile import Profile
from hloscope.sessions.answers import (
    AddedCopy,
    Blocker,
    Compiler,
    Form,
    FusionAnswer,
    Gaps,
    IdleChoice,
    KernelRow,
    Mention,
    Provenance,
    Refused,
    Registers,
    StepRow,
)
from hloscope.sessions.collectives import ExplainedCollectives, exchanges_of, partition_mesh
from hloscope.sessions.measurements import Lane, Measurement
from hloscope.sessions.origins.arrays import Arrays, Contents
from hloscope.sessions.origins.frames import SourceOrigin, UserFiles
from hloscope.sessions.origins.instructions import Origins
from hloscope.sessions.snapshot import Snapshot
from hloscope.sessions.variants import LayoutChoice
from hloscope.sharding.exchanges import Exchange
from hloscope.sharding.records import Accident, CollectiveRow

if TYPE_CHECKING:  # it loads LLVM, which a dump does not need
    from hloscope.codegen.kernels import Kernel


Result = TypeVar("Result")


@memoized
def worked_out(hlo: ModuleIndex, function: Callable[[Module], Result]) -> Result:
    """`function(hlo.module)`, once for all sessions that have this step."""
    return function(hlo.module)


@memoized
def _user_files(hlo: ModuleIndex) -> UserFiles:
    return UserFiles(hlo)


class Session(ABC):
    """A module's steps through a compiler, and the result. Safe to share between threads.

    Step 0 is the input. A question that only some sessions can answer has a default here that
    says "nothing" or "unknown". A step, decision or id that does not exist raises NotFound.
    """

    compiler: Compiler
    provenance: Provenance  # of its explanations, unless one says otherwise
    hardware: str  # what the passes compile for, in words
    lineage: Lineage
    has_input = True  # False where the result is the only step
    is_on_disk = False  # whether all steps exist from the start, but each is slow to read

    def __init__(self) -> None:
        self.memo: dict[object, Any] = {}

    # Steps

    @abstractmethod
    def rows(self) -> Iterator[StepRow]:
        """Every step, each as soon as it is known. A dump parses no module for this."""

    def comparable_rows(self) -> list[StepRow]:
        """The steps that any other run of the same compiler would have too."""
        return list(self.rows())

    def holds_every_change(self, first: int, last: int) -> bool:
        """Whether every pass that changed the module between two steps has a step of its own."""
        return True

    @property
    @abstractmethod
    def reached(self) -> int:
        """How many steps there are without waiting for a pass."""

    @property
    @abstractmethod
    def last(self) -> int:
        """The number of the last step. This waits for all passes."""

    @abstractmethod
    def index(self, step: int) -> ModuleIndex:
        """The module after a step. A step that changed nothing gives the one before it."""

    @abstractmethod
    def decisions(self, step: int) -> Sequence[Decision]:
        """What a step did or declined to do."""

    @abstractmethod
    def snapshot(self, step: int, decision: int | None = None) -> Snapshot:
        """The module after a step, or after one of its decisions, with what that changed."""

    @abstractmethod
    def author(self, step: int) -> str:
        """The pass that made a step's changes."""

    def provenance_of(self, decision: Decision) -> Provenance:
        return self.provenance

    def module_at(self, step: int) -> Module:
        return self.index(step).module

    @property
    def module(self) -> Module:
        """The input."""
        return self.module_at(0)

    @property
    def final(self) -> ModuleIndex:
        """The result."""
        return self.index(self.last)

    @property
    def unfused(self) -> ModuleIndex:
        """A step that has the result's collectives, and that variants of its fusions share."""
        return self.final

    def trace(self) -> None:
        """Work out the lineage of all steps, where that is not known once their rows are."""
        return

    def step_number(self, name: str) -> int:
        """The first step of that name."""
        for row in self.rows():
            if row.name == name:
                return row.number
        names = ", ".join(dict.fromkeys(row.name for row in self.rows()))
        raise InputError(f"there is no pass {name!r}; choose from {names}")

    # Instructions, which may be of any step

    @abstractmethod
    def record(self, id: int) -> Instruction | None:
        """The instruction as it last stood under this id."""

    def instruction(self, id: int) -> Instruction:
        if record := self.record(id):
            return record
        raise NotFound(f"There is no instruction {id}.")

    def follow(self, id: int, snapshot: Snapshot) -> int | None:
        """The instruction of `snapshot` that stands for `id`."""
        present, lineage, step = snapshot.records, self.lineage, snapshot.step
        if id in present:
            return id
        if (record := self.record(id)) is None:
            return None
        for each in lineage.ancestors(id):
            if each in present:
                return each
            if lineage.step_of(each) < step:
                break
        if (first := lineage.step_of(id)) > step:
            return None
        # The pass that made it may also have replaced it.
        first += first < step and id in self.index(first).records
        ids = lineage.descendants(id, range(first, step))
        found = lineage.at(step).forward(ids, present=present)[:1] if ids else []
        if not found or present[found[0]].opcode != record.opcode:
            # A padded dot is replaced by a slice, but what does its work is the new dot.
            found += [it for it in lineage.remains(id, range(first, step + 1)) if it in present]
        alike = (each for each in found if present[each].opcode == record.opcode)
        return next(alike, found[0] if found else None)

    def mentions(self, id: int) -> Iterator[Mention]:
        """The decisions about it, its origins and its first clones, in the steps reached."""
        lineage = self.lineage
        *clones, first = lineage.ancestors(id, rewrites=False)
        ids = [first]
        for step in range(lineage.step_of(first), self.reached):
            while clones and lineage.step_of(clones[-1]) == step:
                ids = [clones.pop()]
            left = ids if clones else lineage.at(step).forward(ids, rewrites=False)
            subject = (left or ids)[0]
            for number in self._decisions_by_id(step).get(subject, ()):
                yield Mention(step, number, self.decisions(step)[number].verb(subject))
            if not (ids := left):
                return

    def lost_metadata(self, id: int) -> Located | None:
        """For an instruction whose metadata a pass has dropped, the last ancestor that had it."""
        return None

    def inlined_call(self, id: int) -> Instruction | None:
        """The innermost call that it was in, where inlining leaves that off its stack."""
        return None

    @memoized
    def _decisions_by_id(self, step: int) -> dict[int, list[int]]:
        found = defaultdict(list)
        for number, decision in enumerate(self.decisions(step)):
            for id in decision.touched():
                found[id].append(number)
        return dict(found)

    # The user's program

    def origin(self, id: int) -> SourceOrigin | None:
        """The user's own line, call stack, scopes and phase for an instruction of any step."""
        hlo = self._holding(id)
        return self.origins(hlo).of(id) if id in hlo.records else None

    def source(self, id: int) -> str | None:
        """That line as `file.py:12`."""
        return str(origin) if (origin := self.origin(id)) else None

    @memoized
    def contents(self, live: LiveRange) -> Contents:
        """What a buffer of `occupancy` holds, and the line that made it."""
        return self.arrays().contents(Position(live.instructions[0], live.shape_index))

    def arrays(self, id: int | None = None) -> Arrays:
        """Follows the arrays of the result, or of a step that has this instruction."""
        hlo = self.final if id is None else self._holding(id)
        if Arrays not in hlo.memo:
            hlo.memo[Arrays] = Arrays(self.origins(hlo))
        return cast(Arrays, hlo.memo[Arrays])

    @property
    def given(self) -> ModuleIndex:
        """What is there without running a pass: a dump's result, or a compilation's input."""
        return self.final if self.is_on_disk else self.index(0)

    @memoized
    def user_files(self) -> UserFiles:
        return _user_files(self.given)

    def _holding(self, id: int) -> ModuleIndex:
        latest = self.final if self.is_on_disk else self.index(self.reached - 1)
        return latest if id in latest.records else self.index(self.lineage.step_of(id))

    def origins(self, hlo: ModuleIndex) -> Origins:
        """Of any step. They are kept with its module, so that a dump's need not all stay parsed."""
        if Origins not in hlo.memo:
            hlo.memo[Origins] = Origins(hlo, self.user_files(), self)
        return cast(Origins, hlo.memo[Origins])

    # Kernels

    @abstractmethod
    def kernels(self) -> list[KernelRow]:
        """All that the result launches. Each one's id is that of an instruction of `final`."""

    def kernel(self, id: int) -> Instruction:
        """The instruction of `final` that launches it. `code` and `registers` take such an id."""
        if id not in self._kernel_ids():
            raise NotFound(f"Instruction {id} is not a kernel.")
        return self.final.records[id]

    def kernel_of(self, id: int) -> int | None:
        """The kernel that an instruction of any step ends up in."""
        found = self.follow(id, Snapshot(self.last, self.final))
        while found is not None and found not in self._kernel_ids():
            caller = self.final.caller(found)
            found = caller.id if caller else None
        return found

    @memoized
    def _kernel_ids(self) -> set[int]:
        return {row.id for row in self.kernels()}

    @abstractmethod
    def code(self, kernel: int, form: Form) -> str:
        """Generated code, in any form but "hlo". Empty where there is none, as for a library."""

    def plans(self) -> dict[int, "Kernel"] | None:
        """The kernels by id, with the plans that their emitters follow."""
        return None

    def code_digests(self) -> dict[Form, list[tuple[str, str]]]:
        """For each form of code that was dumped, its functions' names and digests."""
        return {}

    def registers(self, kernel: int) -> Registers | None:
        return None

    def estimated_seconds(self) -> float | None:
        """The time of one run by a cost model, if that knows every kernel's."""
        return None

    def measurement(self) -> Measurement | None:
        """What the kernels' `measured_seconds` are from, where they have any."""
        return None

    def join(self, profiles: Sequence[Profile]) -> None:
        """Takes the times of the first that is of this compilation. If none is, raises why."""
        raise InputError(
            "a profile measures XLA's kernels, and these are hloscope's: open the profile by "
            "itself, or add it to a dump"
        )

    def limits(self) -> DeviceLimits | None:
        """Of the device that XLA has compiled for."""
        return None

    def lanes(self) -> list[Lane]:
        """The events of a profile, by device and stream."""
        return []

    # Copies, memory and fusion

    @abstractmethod
    def copies(self) -> dict[int, AddedCopy]:
        """The copies that the steps reached have added, by their first ids."""

    @abstractmethod
    def original_copy(self, instruction: Instruction) -> int | None:
        """The key in `copies` of the copy that an instruction of any step is, or came from."""

    @abstractmethod
    def occupancy(self) -> Occupancy | None:
        """None where too much is missing to tell."""

    @abstractmethod
    def devices(self) -> int | None:
        """How many run the program. All other figures are for one of them."""

    @abstractmethod
    def fusion(self, one: int, other: int) -> FusionAnswer:
        """Whether two instructions of any steps share a kernel, and why."""

    def forcing(self, pair: tuple[str, str]) -> "Session":
        """This compilation with one more pair forced into a kernel."""
        raise InputError("only hloscope's compiler can be made to fuse a pair")

    def refusals(self) -> list[Refused]:
        """The fusions that XLA refused, or the attention that hloscope did. Largest first."""
        return []

    # Communication

    @memoized
    def awaits_partitioner(self) -> bool:
        """Whether the result is sharded, yet its arrays and all figures are still whole."""
        return worked_out(self.given, awaits_partitioner)

    @memoized
    def partition_mesh(self) -> Mesh:
        """The mesh that shardings refer to."""
        return partition_mesh(self)

    @memoized
    def mesh(self) -> Mesh:
        """All devices: the partitions' mesh, after an axis `replica` if there are replicas."""
        module = self.final.module if self.is_on_disk else self.module
        return with_replicas(self.partition_mesh(), replicas(module))

    @memoized
    def exchanges(self) -> list[Exchange]:
        """The result's collectives in running order, without the work of explaining them."""
        return exchanges_of(self, self.partition_mesh())

    @memoized
    def collectives(self) -> list[CollectiveRow]:
        """In running order. Each one's id is that of an instruction of `final`."""
        rows = self._shared_by_variants(ExplainedCollectives.rows)
        return [rows[each.kernel, each.instruction.id] for each in self.exchanges()]

    def kernel_source(self, id: int) -> str | None:
        """A collective's line is that of its cause, since XLA's metadata may name a neighbour."""
        row = self.collectives_by_kernel().get(id)
        return (row and row.source) or self.source(id)

    @memoized
    def collectives_by_kernel(self) -> dict[int, CollectiveRow]:
        """The largest, where a kernel runs several."""
        return {row.kernel: row for row in sorted(self.collectives(), key=lambda it: it.bytes)}

    @memoized
    def accidents(self) -> list[Accident]:
        """Communication that the user probably did not mean, largest first."""
        return self._shared_by_variants(ExplainedCollectives.accidents)

    def propagated_specs(self, id: int) -> list[Spec]:
        """For each array of an instruction of the input, the sharding that annotations lead to."""
        return self._explained_collectives().propagated_specs(id)

    def partitioner_input(self) -> ModuleIndex | None:
        """The module with the sharding that XLA chose for every array, if that was dumped."""
        return None

    @memoized
    def _explained_collectives(self) -> ExplainedCollectives:
        return ExplainedCollectives(self)

    def _shared_by_variants(self, answer: Callable[[ExplainedCollectives], Result]) -> Result:
        """Worked out once for all variants that share the step before fusion."""
        if answer not in (memo := self.unfused.memo):
            memo[answer] = answer(self._explained_collectives())
        return cast(Result, memo[answer])

    # What the user should know

    @memoized
    def has_unknown_sizes(self) -> bool:
        """Whether the result holds an array such as `f32[?,8]`, whose size nothing bounds."""
        module = self.final.module
        is_static = not any(body.may_be_dynamic for body in module.computations.values())
        return not is_static and any(map(_has_unknown_sizes, module.reachable()))

    def flags(self) -> dict[str, dict[str, str]]:
        """By the file that lists them, XLA's flags that can bear on the program."""
        return {}

    def gaps(self) -> Gaps:
        return Gaps()

    def idle_choices(self) -> list[IdleChoice]:
        """The choices about fusions and tiles that change no kernel."""
        return []

    def obstacles(self) -> list[Blocker]:
        """The instructions of the input that this compiler cannot run."""
        return []

    def row_major_results(self) -> list[LayoutChoice]:
        """The layouts that JAX would have asked this compiler for, where the input's differ."""
        return []


def _has_unknown_sizes(body: Computation) -> bool:
    return body.may_be_dynamic and any(each.shape.is_unbounded for each in body.instructions)
