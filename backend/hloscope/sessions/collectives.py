"""The mesh of a session's program, its collectives, and why each is there."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from hloscope import labels
from hloscope.errors import HloError
from hloscope.ir.devices import awaits_partitioner, replicas
from hloscope.ir.index import ModuleIndex
from hloscope.ir.mesh import Mesh
from hloscope.ir.metadata import SourceLine
from hloscope.ir.spmd import is_shard_map_call
from hloscope.memo import memoized
from hloscope.meshes.discovery import mesh_of
from hloscope.meshes.specs import Spec
from hloscope.ops.traits import NO_WORK
from hloscope.sessions.origins.frames import indexes_in_a_loop
from hloscope.sharding.accidents import AccidentSearch, Diagnosis
from hloscope.sharding.causes import Causes
from hloscope.sharding.exchanges import Exchange, exchanges, holds_collective, is_collective
from hloscope.sharding.links import link_of, sent_bytes
from hloscope.sharding.local import LocalFlow, Transfer
from hloscope.sharding.program import FlatOp, FlatProgram, TooLarge
from hloscope.sharding.records import Accident, CollectivePart, CollectiveRow
from hloscope.sharding.routes import Routes
from hloscope.sharding.wording import CauseWording, combines, from_result, is_written, primitive
from hloscope.validation.verifier import verify

if TYPE_CHECKING:
    from hloscope.sessions.session import Session


def partition_mesh(session: "Session") -> Mesh:
    """A partitioned module may have lost the axes' names, which the input still has."""
    if not session.is_on_disk:
        return _mesh_in(session.given, (session.devices() or 1) // replicas(session.module))
    modules, devices = [session.final.module], session.devices()
    if devices != 1:
        with suppress(HloError):
            modules.insert(0, session.module_at(0))
    return mesh_of(modules, max(1, (devices or 1) // replicas(session.final.module)))


@memoized
def _mesh_in(hlo: ModuleIndex, partitions: int) -> Mesh:
    return mesh_of([hlo.module], partitions)


def exchanges_of(session: "Session", mesh: Mesh) -> list[Exchange]:
    hlo = session.final
    if not any(map(holds_collective, hlo.module.computations.values())):
        return []
    launches = ((row.id, row.calls) for row in session.kernels())
    return [*exchanges(hlo, launches, mesh, replicas(hlo.module))]


def estimated_seconds(session: "Session", exchange: Exchange) -> float | None:
    """For one execution."""
    link, partners = link_of(session.hardware), exchange.partners
    sent = sent_bytes(exchange.kind, exchange.result.nbytes, partners.size)
    if exchange.kind == "collective-permute" and not partners.axes:
        sent = 0  # each device is its own target
    if link and sent is not None and link.carries(partners, session.mesh().devices):
        return sent / link.bandwidth
    return None


class ExplainedCollectives:
    """Reads the graph of `Session.unfused`, so its answers hold whatever is then fused."""

    def __init__(self, session: "Session") -> None:
        self._session, self._hlo = session, session.unfused
        self._flow = LocalFlow(self._hlo)

    def rows(self) -> dict[tuple[int, int], CollectiveRow]:
        """By the ids of the kernel and of the collective."""
        rows = (self._row(each, found) for each, found in self._findings)
        return {(row.kernel, row.id): row for row in rows}

    def accidents(self) -> list[Accident]:
        if not self._findings:
            return []
        shapes = {each.shape for each in self._hlo.records.values()}
        largest = max((shape.nbytes for shape in shapes if shape.is_array), default=0)
        search = AccidentSearch(self._flow, self.known, self._source, largest)
        return search.among([finding for _, found in self._findings for finding in found])

    def propagated_specs(self, id: int) -> list[Spec]:
        """Empty inside a shard_map, where its calls differ, and where real shapes disagree."""
        if not self.known:
            return []
        causes = self.known[0]
        ops = [op for op in causes.program.nodes if op.instruction.id == id and op.role == "op"]
        if any(is_shard_map_call(each.instruction) for op in ops for each in op.calls):
            return []
        found = {tuple(map(causes.propagation.spec, op.results)) for op in ops}
        is_remade = any(value.is_constant for op in ops for value in op.results)
        is_wrong = any(causes.is_contradicted(value) for op in ops for value in op.results)
        return [*found.pop()] if len(found) == 1 and not (is_remade or is_wrong) else []

    @cached_property
    def known(self) -> tuple[Causes, CauseWording] | None:
        """What the input tells, if it is one that XLA had yet to partition."""
        session = self._session
        with suppress(HloError, TooLarge):
            if awaits_partitioner(module := session.module_at(0)):
                verify(module)  # nothing else does so for a dump
                program = FlatProgram(module, session.partition_mesh())
                causes = Causes(program, self._hlo, session.partitioner_input())
                return causes, CauseWording(causes, self._stack)
        return None

    @cached_property
    def _findings(self) -> list[tuple[Exchange, list[Diagnosis]]]:
        hlo = self._hlo
        in_order = sorted(self._session.exchanges(), key=lambda it: hlo.place(it.kernel))
        as_met = [it._replace(instruction=hlo.records[it.instruction.id]) for it in in_order]
        found = [(it, self._flow.transfers(it)) for it in as_met]
        routes = Routes(self._flow, [each for _, transfers in found for each in transfers])
        return [(it, [self._finding(each, routes) for each in own]) for it, own in found]

    def _finding(self, transfer: Transfer, routes: Routes) -> Diagnosis:
        hlo, each = self._hlo, transfer.exchange.instruction
        if self.known and (cause := self.known[0].of(transfer, routes.through(transfer))):
            explained = self.known[1].explained(cause, transfer, combines(hlo, each))
            source = explained.source or self._source(each.id)
            return Diagnosis(transfer, cause, explained._replace(source=source))
        maker = self._flow.history(transfer)[-1]
        is_own = transfer.is_combined and maker.opcode not in NO_WORK
        # XLA names its gathers after the array's maker, which says less than who reads it.
        is_gather = transfer.exchange.kind == "all-gather" and not is_written(each)
        readers = self._flow.readers(transfer) if is_gather else ()
        reader = next((it for it in readers if primitive(it) and not is_collective(it)), None)
        blamed = reader or (maker if is_own else each)
        is_xlas = "_spmd" in hlo.module.entry_name
        explained = from_result(transfer, hlo, maker, reader, self._source(blamed.id), is_xlas)
        return Diagnosis(transfer, None, explained._replace(cause=blamed))

    def _source(self, id: int) -> str | None:
        origin = self._session.origins(self._hlo).of(id)
        return str(origin) if origin else None

    def _stack(self, op: FlatOp) -> Sequence[SourceLine]:
        assert self.known
        files, tables = self._session.user_files(), self.known[0].program.module.stack_frames
        calls = [each.instruction for each in op.calls]
        last = next((n for n, each in enumerate(calls) if indexes_in_a_loop(each)), len(calls))
        frames = (files.frames(each, tables) for each in reversed(calls[: last + 1]))
        stack = [*dict.fromkeys(frame for own in frames for frame in own)]
        return [frame._replace(file=files.name(frame.file) or frame.file) for frame in stack[:2]]

    def _row(self, exchange: Exchange, findings: list[Diagnosis]) -> CollectiveRow:
        each, partners, result = exchange.instruction, exchange.partners, exchange.result
        parts = [
            CollectivePart(
                labels.shape((self._flow.view(transfer) or transfer).shape),
                transfer.shape.nbytes,
                it.source,
                it.reason,
                it.why,
                it.has,
                it.wanted,
                it.cause.id if it.cause else None,
            )
            for transfer, _, it in findings
        ]
        largest = max(parts, key=lambda part: part.bytes)
        combined = f"XLA combined {len(parts):,} {exchange.kind}s. The largest: " * (len(parts) > 1)
        return CollectiveRow(
            each.id,
            each.name,
            exchange.kernel,
            exchange.kind,
            [*dict.fromkeys(axis.name for axis in partners.axes)],
            ", ".join(map(str, partners.axes)),
            partners.size,
            labels.shape(result),
            result.nbytes,
            exchange.executions,
            estimated_seconds(self._session, exchange),
            largest.source,
            combined + largest.why,
            parts,
        )
