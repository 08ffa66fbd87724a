"""The one route by which passes change a module."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hloscope.errors import CompilerBug
from hloscope.ir import Attrs, Computation, Instruction, Module, Shape
from hloscope.ir.instruction import NO_ATTRS
from hloscope.ir.traversal import post_order
from hloscope.ops.builder import Combiners
from hloscope.passes import trace
from hloscope.passes.lineage import StepLineage, id_array


class Rewriter:
    """Applies edits at once, and logs them under the decision that `record` next closes.

    It also records lineage: `add` notes what an instruction is made from, and `replace_uses` what
    replaces one. A pass that knows more tells it through the `note_` methods.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.decisions: list[trace.Decision] = []
        self.combiners: Combiners = {}
        self._pending: list[trace.Edit] = []
        self._touched: dict[str, None] = {}
        self._origins: dict[int, int] = {}
        self._sources: dict[int, int] = {}
        self._replacements: dict[int, int] = {}
        # Fusion moves an instruction by adding it in one place and removing it in another.
        self._added: list[int] = []
        self._removed: list[int] = []
        self._first_new_id = module.next_id
        self._deferred: trace.Deferred | None = None

    def record(self, rule: str, why: str, *subjects: Instruction, details: Any = None) -> None:
        """Explain the edits made since the last decision."""
        ids, pending = tuple([subject.id for subject in subjects]), self._pending
        self.decisions.append(trace.Decision(rule, why, ids, tuple(pending), False, details))
        pending.clear()

    def decline(self, rule: str, why: str, *subjects: Instruction, details: Any = None) -> None:
        """Explain a near miss."""
        ids = tuple([subject.id for subject in subjects])
        self.decisions.append(trace.Decision(rule, why, ids, (), True, details))

    def add(
        self,
        computation: Computation,
        opcode: str,
        shape: Shape,
        operands: Sequence[Instruction] = (),
        attrs: Attrs | None = None,
        *,
        like: Instruction | None = None,
        name: str = "",
    ) -> Instruction:
        """A new instruction that is made from `like`, and takes its metadata and span."""
        module, ids = self.module, tuple([operand.id for operand in operands])
        id, name = module.fresh_id(), module.fresh_name(name or opcode)
        metadata, span = (like.metadata, like.span) if like else ("", None)
        if like:
            self._sources[id] = like.id
        new = Instruction(id, name, opcode, shape, ids, attrs or NO_ATTRS, metadata, span)
        return self.put(computation, new)

    def add_clone(
        self, computation: Computation, origin: Instruction, operands: Iterable[int], metadata: str
    ) -> Instruction:
        """`origin` once more, with other operands and perhaps in another computation."""
        id, name = self.module.fresh_id(), self.module.fresh_name(origin.name)
        self._origins[id] = origin.id
        opcode, shape, attrs, span = origin.opcode, origin.shape, origin.attrs, origin.span
        clone = Instruction(id, name, opcode, shape, tuple(operands), attrs, metadata, span)
        return self.put(computation, clone)

    def note_source(self, new: Instruction, source: Instruction) -> Instruction:
        """Record that `new` is made from `source`, and give it back."""
        self._sources[new.id] = source.id
        return new

    def note_clone(self, new: Instruction, origin: Instruction) -> Instruction:
        """Record that `new` is `origin` once more, and give it back."""
        self._sources.pop(new.id, None)
        self._origins[new.id] = origin.id
        return new

    def note_replacement(self, old: Instruction, new: Instruction) -> None:
        """Record that `new` stands for `old` once that is gone. The first such note holds."""
        self._replacements.setdefault(old.id, new.id)

    def put(self, computation: Computation, new: Instruction) -> Instruction:
        """Put `new` in the place of the record with its id, or append it."""
        old = computation.put(new)
        self._pending.append(trace.Put(computation.name, new, old))
        if old is None:
            self._added.append(new.id)
        self._touched[computation.name] = None
        return new

    def replace_operand(
        self, computation: Computation, user: Instruction, position: int, new: Instruction
    ) -> Instruction:
        current = computation[user.id]
        operands = (*current.operands[:position], new.id, *current.operands[position + 1 :])
        return self.put(computation, current.with_operands(operands))

    def replace_uses(
        self,
        computation: Computation,
        old: Instruction,
        new: Instruction,
        users: Iterable[Instruction] | None = None,
    ) -> None:
        """Make `users` read `new`: by default the root and all users but `new` itself."""
        if users is None:
            ids = computation.user_ids(old.id)
        else:
            ids = [*{each.id: None for each in users if old.id in computation[each.id].operands}]
        for id in ids:
            if id != new.id != old.id:
                computation.replace_operand(id, old.id, new.id)
                self._pending.append(trace.ReplaceOperand(computation.name, id, old.id, new.id))
                self._touched[computation.name] = None
        if users is None:
            self.note_replacement(old, new)
            if computation.root_id == old.id:
                self.set_root(computation, new)

    def remove(self, computation: Computation, old: Instruction) -> None:
        if computation.user_count(old) or computation.root_id == old.id:
            raise CompilerBug(f"{old} is removed while in use")
        self._pending.append(trace.Remove(computation.name, computation[old.id]))
        computation.remove(old.id)
        self._removed.append(old.id)

    def set_root(self, computation: Computation, root: Instruction) -> None:
        self._apply(trace.SetRoot(computation.name, root.id))

    def add_control_edge(
        self, computation: Computation, before: Instruction, after: Instruction
    ) -> None:
        self._apply(trace.AddControlEdge(computation.name, before.id, after.id))
        self._touched[computation.name] = None

    def reorder(self, computation: Computation, order: Iterable[Instruction]) -> None:
        self._apply(trace.Reorder(computation.name, tuple([each.id for each in order])))

    def add_computation(self, name: str) -> Computation:
        """A new, empty computation whose name starts with `name`."""
        fresh = self.module.fresh_name(name)
        self._apply(trace.AddComputation(fresh))
        return self.module.computations[fresh]

    def insert_computation(self, finished: Computation) -> None:
        """Add a computation whose instructions have their ids and their lineage already."""
        name = finished.name
        self.module.computations[name] = finished.clone()
        puts = [trace.Put(name, each, None) for each in finished.instructions]
        self._pending += trace.AddComputation(name), *puts, trace.SetRoot(name, finished.root_id)

    def remove_computation(self, computation: Computation) -> None:
        self._apply(trace.RemoveComputation(computation.name))
        self.combiners.clear()
        self._removed += computation.records

    def set_header(self, key: str, value: Any) -> None:
        self._apply(trace.SetHeader(key, value))

    def replace_module(
        self,
        module: Module,
        decisions: trace.Deferred,
        origins: Iterable[Mapping[int, int]],
        sources: Iterable[Mapping[int, int]],
        removed: Iterable[int],
    ) -> None:
        """End with a module that was built whole. The edits of `decisions` must lead to it."""
        earlier = self.decisions
        self._deferred = trace.Deferred(lambda: [*earlier, *decisions], decisions.kinds)
        self.module = module
        self._touched[module.entry_name] = None
        for each in origins:
            self._origins |= each
        for each in sources:
            self._sources |= each
        self._removed += removed

    @property
    def has_edited(self) -> bool:
        return self._deferred is not None or any(decision.edits for decision in self.decisions)

    def finish(self) -> Sequence[trace.Decision]:
        """Put operands before users and callees before callers again, and give the trace."""
        if self._pending:
            raise CompilerBug(f"an edit has no recorded reason: {self._pending[0]}")
        computations = self.module.computations
        for name in self._touched:
            if name in computations:
                computations[name].sort()
        if self._has_early_caller():
            names = post_order(computations, self.module.callees)
            self.module.computations = {name: computations[name] for name in names}
        return tuple(self.decisions) if self._deferred is None else self._deferred

    def _has_early_caller(self) -> bool:
        """Whether an edit may have left a computation before one that it calls."""
        computations = self.module.computations
        if not self._touched:
            return False
        if self._deferred is not None:  # its edits are not known yet
            return True
        place = {name: number for number, name in enumerate(computations)}
        return any(
            place.get(callee, 0) > place[name]
            for name in self._touched.keys() & place.keys()
            for callee in computations[name].callees
        )

    def lineage(self) -> StepLineage:
        counts, first_new = Counter(self._added if self._removed else ()), self._first_new_id
        removals = Counter(self._removed).items()
        removed = {id for id, count in removals if count == counts.get(id, 0) + (id < first_new)}
        origins = id_array(self._origins), id_array(self._origins.values())
        return StepLineage(origins, self._sources, self._replacements, removed)

    def _apply(self, edit: trace.Edit) -> None:
        edit.apply(self.module)
        self._pending.append(edit)
