"""The copies and control edges of one region."""

from typing import NamedTuple

from hloscope.analysis.aliasing import HloValue, Tie, may_overwrite
from hloscope.analysis.control_flow import Region
from hloscope.ir import Instruction, ShapeIndex
from hloscope.ir.donors import is_donor
from hloscope.ops.traits import ALIASES
from hloscope.passes import editing
from hloscope.passes.copies import CopyRecord, describe_leaf
from hloscope.passes.copy_insertion.chains import Chains
from hloscope.passes.copy_insertion.ordering import Wish, refuse_cycles
from hloscope.passes.rewriter import Rewriter

Homes = dict[ShapeIndex, HloValue]
"""For arrays of a region's result, the array of its parameter that they replace."""

Reads = dict[int, list[tuple[int, ShapeIndex]]]
"""By a reader's id, where a value stands among its operands."""


class Reason(NamedTuple):
    rule: str
    why: str
    remedy: str


class _Claim(NamedTuple):
    writer: Instruction
    tie: Tie
    value: HloValue


_Refusals = dict[int, dict[Tie, Reason]]
"""By a writer's id, the updates that it may not make in place."""


class RegionCopies:
    """First the updates in place, then the results, then where the results are computed."""

    def __init__(
        self,
        rewriter: Rewriter,
        chains: Chains,
        region: Region,
        homes: dict[str, Homes],
        trips: int | None,
    ) -> None:
        self.rewriter, self.chains, self.aliasing = rewriter, chains, chains.aliasing
        self.region, self.computation, self.trips = region, region.computation, trips
        self.all_homes, self.homes = homes, homes.get(region.computation.name, {})
        self.writable = set(self.homes.values())
        self.previous: dict[HloValue, HloValue] = {}  # what each update in place overwrites
        self._reads: dict[HloValue, Reads] | None = None
        self.results: list[tuple[ShapeIndex, HloValue]] = []
        self._analyse()

    def run(self) -> None:
        self._protect_updates()
        if self.region.caller is None or self.region.is_body or self.region.is_branch:
            self._separate_results()
            self._place_results()

    @property
    def reads(self) -> dict[HloValue, Reads]:
        """Found on demand: a region that overwrites nothing never asks."""
        if self._reads is None:
            self._reads = {}
            for each in self.computation.instructions:
                for position, id in () if each.opcode in ALIASES else enumerate(each.operands):
                    for index, value in self.aliasing.values(id):
                        places = self._reads.setdefault(value, {}).setdefault(each.id, [])
                        places.append((position, index))
        return self._reads

    def _analyse(self) -> None:
        aliasing, caller = self.aliasing, self.region.caller
        self._reads = None
        self.live_out = set(aliasing.arrays(self.computation.root_id))
        self.results = [
            (index, value)
            for index, value in aliasing.values(self.computation.root_id)
            if value.size and (caller is None or self._defines(caller, index))
        ]

    def _reanalyse(self) -> None:
        self.aliasing.update(self.computation)
        self._analyse()

    def _defines(self, caller: Instruction, index: ShapeIndex) -> bool:
        """Whether this region computes an array of its result, and does not just hand it on."""
        gives_result = self.region.is_body or self.region.is_branch
        return gives_result and self.aliasing.at(caller.id, index).instruction == caller.id

    # Updates in place

    def _protect_updates(self) -> None:
        claims, refusals, granted = self._judge()
        if self._evacuate(claims, refusals):
            claims, refusals, granted = self._judge()
        for claim, wish in granted:
            self._grant(wish, claim.value, claim.tie.output)
            self.previous[self.aliasing.at(claim.writer.id, claim.tie.output)] = claim.value

        tied: list[tuple[HloValue, int]] = []
        for id, reasons in refusals.items():
            # A conditional that may not overwrite its operand leaves the copy to the branch.
            if (writer := self.computation[id]).opcode == "conditional":
                continue
            for position in dict.fromkeys(tie.operand for tie in reasons):
                ties = [tie for tie in reasons if tie.operand == position]
                copies = self._copy(writer, position, {t.operand_index: reasons[t] for t in ties})
                tied += [(self.aliasing.at(id, t.output), copies[t.operand_index].id) for t in ties]
        if tied:
            self._reanalyse()
            self.previous.update((value, self.aliasing.at(copy)) for value, copy in tied)
        for claim in claims:
            if claim.writer.opcode == "while":
                body, index = claim.writer.attrs["body"], claim.tie.output
                state = self.aliasing.at(self.aliasing.parameter(body), index)
                self.all_homes.setdefault(body, {})[index] = state

    def _judge(self) -> tuple[list[_Claim], _Refusals, list[tuple[_Claim, Wish]]]:
        """All claims, those that cannot stand, and the others with what they must wait for."""
        claims = [
            _Claim(each, tie, self.aliasing.at(each.operands[tie.operand], tie.operand_index))
            for each in self.computation.instructions
            if each.opcode not in ALIASES
            for tie in self.chains.ties(each)
        ]
        claims = [claim for claim in claims if claim.value.size]
        rivals: dict[HloValue, list[_Claim]] = {}
        for claim in claims:
            rivals.setdefault(claim.value, []).append(claim)
        refusals: _Refusals = {claim.writer.id: {} for claim in claims}
        wishes: list[tuple[_Claim, Wish]] = []
        for claim in claims:
            if reason := self._objection(claim, rivals[claim.value]):
                refusals[claim.writer.id][claim.tie] = reason
            else:
                wishes.append((claim, self._wish(claim.writer, claim.value)))
        refuse_cycles(self.computation, [wish for _, wish in wishes])
        for claim, wish in wishes:
            if wish.blocker is not None:
                refusals[claim.writer.id][claim.tie] = self._read_later(claim, wish.blocker)
        return claims, refusals, [(claim, wish) for claim, wish in wishes if wish.blocker is None]

    def _evacuate(self, claims: list[_Claim], refusals: _Refusals) -> bool:
        """Where an update must end up in its old place, copy for all others and not for it.

        An update of a copy would have to be copied back.
        """
        computation = self.computation
        results: dict[HloValue, list[tuple[int, ShapeIndex]]] = {}
        for index, value in self.aliasing.values(computation.root_id):
            results.setdefault(value, []).append((0, index))
        edits: dict[tuple[int | None, int], dict[ShapeIndex, Instruction]] = {}
        for writer, tie, value in self._homebound(claims):
            if tie not in refusals[writer.id] or writer.opcode == "conditional":
                continue
            others = [
                (id, position, index)
                for id, places in [*self.reads[value].items(), (None, results.get(value, []))]
                for position, index in places
                if (id, position, index) != (writer.id, tie.operand, tie.operand_index)
            ]
            source = computation[value.instruction]
            seen_as = {self._operand(id, position).shape.at(at) for id, position, at in others}
            if seen_as == {source.shape.at(value.shape_index)}:  # no bitcast is in between
                x = editing.element(self.rewriter, computation, source, value.shape_index)
                copy = self.rewriter.add(computation, "copy", x.shape, [x], like=writer)
                self.rewriter.note_source(copy, x)
                self._record(copy, x, refusals[writer.id][tie])
                for id, position, index in others:
                    edits.setdefault((id, position), {})[index] = copy
        for (id, position), copies in edits.items():
            user = None if id is None else computation[id]
            editing.replace_elements(self.rewriter, computation, user, position, copies)
            why = (
                f"{user or 'the result'} takes the old value from {editing.listed(copies.values())}"
            )
            self.rewriter.record("use_copy", why, *copies.values())
        if edits:
            self._reanalyse()
        return bool(edits)

    def _homebound(self, claims: list[_Claim]) -> list[_Claim]:
        """Those on a chain of updates that starts in the very place where its result must lie."""
        making = {self.aliasing.at(claim.writer.id, claim.tie.output): claim for claim in claims}
        found: list[_Claim] = []
        for index, value in self.results:
            chain = []
            while index in self.homes and value in making:
                chain.append(making.pop(value))
                value = chain[-1].value
            if value == self.homes.get(index):
                found += chain
        return found

    def _objection(self, claim: _Claim, rivals: list[_Claim]) -> Reason | None:
        """What rules a claim out in any order. Of all claims on one value, the last may stand."""
        writer, value, last = claim.writer, claim.value, rivals[-1]
        updates = f"{writer} updates {self._name(value)} in place"
        if self._is_read_only(value):
            kind, remedy = self._read_only_kind(value)
            return Reason("update_of_read_only", f"{updates}, but it is {kind}", remedy)
        if value in self.live_out:
            why = f"{updates}, but its old value is also a result of {self.computation.name}"
            return Reason("update_of_result", why, "Return only the updated array.")
        if claim is not last:
            also = "a second time" if last.writer.id == writer.id else f"and so does {last.writer}"
            why = f"{updates}, {also}"
            return Reason("updated_twice", why, "Start each update from an array of its own.")
        if writer.opcode == "conditional":
            reads_twice = not self._branches_may_overwrite(writer, value)
        else:
            claimed = sum(rival.writer.id == writer.id for rival in rivals)
            reads_twice = len(self.reads[value][writer.id]) > claimed
        if reads_twice:
            why = f"{updates}, but also reads it as another operand"
            return Reason("update_of_own_operand", why, "Read what it needs before the update.")
        return None

    def _read_later(self, claim: _Claim, reader: int) -> Reason:
        why = (
            f"{claim.writer} updates {self._name(claim.value)} in place, "
            f"but {self.computation[reader]} needs the old value and cannot run first"
        )
        return Reason("read_after_update", why, "Read the old value before updating it.")

    # Results

    def _separate_results(self) -> None:
        """Give each array of the result a value that can lie where that array must."""
        origins = self._origins()
        owner: dict[HloValue, ShapeIndex] = {value: index for index, value in self.homes.items()}
        reasons: dict[ShapeIndex, Reason] = {}
        for index, value in self.results:
            is_read_only = self._is_read_only(origin := origins.get(value, value))
            if not is_read_only and owner.setdefault(origin, index) == index:
                continue
            needs = f"{self._result_name(index)} needs memory of its own, but {self._name(value)}"
            if is_read_only:
                why = f"{needs} is {self._read_only_kind(origin)[0]}"
                reasons[index] = Reason("result_is_read_only", why, "Do not return it unchanged.")
            elif origin in self.writable:
                why = f"{needs} lies where {self._result_name(owner[origin])} goes"
                reasons[index] = Reason("result_moves", why, "Keep each array in its own position.")
            else:
                why = f"{needs} is already {self._result_name(owner[origin])}"
                reasons[index] = Reason("duplicate_result", why, "Return it only once.")
        if reasons:
            self._copy(None, 0, reasons)
            self._reanalyse()

    def _place_results(self) -> None:
        """Have each result computed right in its home, once the old contents are done with."""
        origins = self._origins()
        latest = {origins[value]: value for value in origins}
        wishes: list[tuple[ShapeIndex, HloValue, HloValue, Wish]] = []
        for index, value in self.results:
            origin, home = origins.get(value, value), self.homes.get(index)
            if home is not None and origin != home:
                old = latest.get(home, home)
                wish = self._wish(self.computation[origin.instruction], old)
                if not self._may_overwrite(origin, old):
                    wish.blocker = origin.instruction
                wishes.append((index, origin, old, wish))
        refuse_cycles(self.computation, [wish for *_, wish in wishes])
        reasons: dict[ShapeIndex, Reason] = {}
        for index, origin, old, wish in wishes:
            if wish.blocker is None:
                self._grant(wish, old, origin.shape_index)
            else:
                reasons[index] = self._in_the_way(index, wish, old)
        # These copies read only temporaries and feed only the root, so they can always come last.
        copies = self._copy(None, 0, reasons) if reasons else {}
        for index, _, old, _ in wishes:
            if index in copies:
                self._grant(self._wish(copies[index], old), old, ())

    def _in_the_way(self, index: ShapeIndex, wish: Wish, old: HloValue) -> Reason:
        assert wish.blocker is not None
        writer, reader = self.computation[wish.writer], self.computation[wish.blocker]
        cannot = f"{writer} cannot write {self._result_name(index)} over {self._name(old)}"
        if reader.id == writer.id:
            why = f"{cannot}, which it reads at other positions than it writes"
            return Reason("overwrites_own_operand", why, "Only elementwise ops can work in place.")
        why = f"{cannot}, which {reader} needs and cannot read first"
        return Reason("overwrites_live_value", why, "Finish with the old value before the new one.")

    def _origins(self) -> dict[HloValue, HloValue]:
        """For each update in place, in their order, the value that its chain starts from."""
        origins: dict[HloValue, HloValue] = {}
        if self.previous:
            place = {each.id: number for number, each in enumerate(self.computation.post_order())}
            for value in sorted(self.previous, key=lambda value: place[value.instruction]):
                origins[value] = origins.get(self.previous[value], self.previous[value])
        return origins

    def _may_overwrite(self, new: HloValue, old: HloValue) -> bool:
        writer = self.computation[new.instruction]
        if old.instruction == writer.id:
            return False
        if writer.opcode == "conditional":
            return self._branches_may_overwrite(writer, old)
        module, computation = self.rewriter.module, self.computation
        return all(
            may_overwrite(module, computation, writer, position, new.shape_index)
            for position, _ in self.reads.get(old, {}).get(writer.id, ())
        )

    def _branches_may_overwrite(self, conditional: Instruction, value: HloValue) -> bool:
        """Each branch must know the value under one name, and must not hand it on."""
        positions = [place[0] for place in self.reads.get(value, {}).get(conditional.id, ())]
        if 0 in positions or len(set(positions)) < len(positions):
            return False
        return all(value != result for _, result in self.aliasing.values(conditional.id))

    # Edits

    def _wish(self, writer: Instruction, old: HloValue) -> Wish:
        readers = [id for id in self.reads.get(old, ()) if id != writer.id]
        if old in self.previous and not self.reads.get(old):
            readers.append(old.instruction)  # nothing reads that update, but it still writes
        return Wish(writer.id, readers, old.size)

    def _grant(self, wish: Wish, old: HloValue, output: ShapeIndex) -> None:
        computation, writer = self.computation, self.computation[wish.writer]
        if writer.opcode == "conditional":
            for position, index in self.reads.get(old, {}).get(writer.id, ()):
                branch = writer.callees[position - 1]
                home = self.aliasing.at(self.aliasing.parameter(branch), index)
                self.all_homes.setdefault(branch, {})[output] = home
        known = set(computation.dependencies(writer.id)) if wish.readers else ()
        readers = [computation[id] for id in wish.readers if id not in known]
        for reader in readers:
            self.rewriter.add_control_edge(computation, reader, writer)
        if readers:
            why = (
                f"{writer} overwrites {self._name(old)}, so it waits for {editing.listed(readers)}"
            )
            self.rewriter.record("read_before_overwrite", why, writer, *readers)

    def _copy(
        self, user: Instruction | None, position: int, reasons: dict[ShapeIndex, Reason]
    ) -> dict[ShapeIndex, Instruction]:
        """Copy arrays within an operand of `user` or, with None, within the root."""
        rewriter, computation = self.rewriter, self.computation
        whole = self._operand(user.id if user else None, position)
        copies = {}
        for count, (index, reason) in enumerate(reasons.items(), 1):
            x = editing.element(rewriter, computation, whole, index)
            copy = copies[index] = rewriter.add(computation, "copy", x.shape, [x], like=user or x)
            rewriter.note_source(copy, x)
            if count == len(reasons):
                editing.replace_elements(rewriter, computation, user, position, copies)
            self._record(copy, x, reason)
        return copies

    def _operand(self, user_id: int | None, position: int) -> Instruction:
        computation = self.computation
        if user_id is None:
            return computation.root
        return computation[computation[user_id].operands[position]]

    def _record(self, copy: Instruction, source: Instruction, reason: Reason) -> None:
        where = self.computation.name
        record = CopyRecord(copy.id, copy.name, "aliasing", where, copy.shape, self.trips, *reason)
        self.rewriter.record(reason.rule, reason.why, source, details=record)

    # Words

    def _is_read_only(self, value: HloValue) -> bool:
        given = self.computation[value.instruction].opcode in ("parameter", "constant")
        return given and value not in self.writable

    def _read_only_kind(self, value: HloValue) -> tuple[str, str]:
        """What it is, and how it could become writable."""
        caller = self.region.caller
        if self.computation[value.instruction].opcode == "constant":
            return "a constant", "Nothing removes it: the next run needs the constant again."
        if caller is None:
            parameter = self.computation[value.instruction]
            if is_donor(self.rewriter.module, parameter, value.shape_index):
                return "a parameter", "It is donated, but no result of its size is left for it."
            return "a parameter", "Donate it (donate_argnums in JAX, input_output_alias in HLO)."
        lent = f"only lent to {self.computation.name} by {caller}"
        return lent, f"Give {caller} an array that nothing else needs afterwards."

    def _name(self, value: HloValue) -> str:
        return describe_leaf(self.computation[value.instruction].name, value.shape_index)

    def _result_name(self, index: ShapeIndex) -> str:
        return describe_leaf("the loop's state" if self.region.is_body else "the result", index)
