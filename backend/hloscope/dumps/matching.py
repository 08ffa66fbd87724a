"""Which instruction of one step is which of the step before.

Text keeps no identity, and XLA renames whatever it clones, as it does to fuse it. So names come
first, and what they leave open is settled by operands, by users, and by metadata.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from hloscope.dumps.transposes import FormerCopies
from hloscope.ir import Instruction
from hloscope.ir.attributes import CALLEE_ATTRIBUTES
from hloscope.ir.index import ModuleIndex
from hloscope.ir.metadata import op_name
from hloscope.ops.traits import CALLS

_NOT_COMPARED = frozenset({*CALLEE_ATTRIBUTES, "backend_config", "sharding"})
_BOOKKEEPING = re.compile(r' ?(?:scheduling|deduplicated)_name="[^"]*"')
_HIDING = CALLS | {"get-tuple-element"}
_ROUNDS = 3  # what one kind of evidence settles gives the others more to go on
_MAX_RIVALS = 16  # among more equal candidates than this, names are not compared


class Match(NamedTuple):
    origins: dict[int, int]  # from new ids to old; the clones of an instruction share one
    first_clones: dict[int, int]  # from old ids to new: the first clone of each
    sources: dict[int, int]  # for some new ones without an origin: what they are made from
    replacements: dict[int, int]  # for some old ones without a clone: what is read in their place
    untouched: set[int]  # most of those that are just as they were
    affected: list[Instruction]  # the new ones that may differ in more than metadata, in order
    rewritten: list[Instruction]  # the new ones whose line may have changed
    removed: list[Instruction]  # the old ones without a clone, in order


def match(old: ModuleIndex, new: ModuleIndex) -> Match:
    matcher = _Matcher(old, new)
    matcher.by_name()
    for _ in range(_ROUNDS):
        left = len(matcher.open)
        for search in matcher.by_operands, matcher.by_users, matcher.by_metadata:
            if matcher.open:
                search()
        if len(matcher.open) == left:
            break
    links = matcher.origins, matcher.first_clones, *matcher.replacements()
    return Match(*links, matcher.untouched, matcher.affected, matcher.rewritten, matcher.gone)


def settings(instruction: Instruction) -> dict[str, object]:
    """Its attributes for comparing. Two constants with elided data are equal here."""
    if instruction.opcode == "constant":
        return {**instruction.attrs, "value": instruction.attrs["value"].key}
    return dict(instruction.attrs)


class _Matcher:
    def __init__(self, old: ModuleIndex, new: ModuleIndex) -> None:
        self.old, self.new = old, new
        self.origins: dict[int, int] = {}
        self.first_clones: dict[int, int] = {}
        self.vanished: dict[int, Instruction] = {}  # of old: those whose name is gone
        self.untouched: set[int] = set()
        self.rewritten: list[Instruction] = []
        self._rewired: set[int] = set()  # lines as they were, whose operands' names mean others
        self._open: list[Instruction] = []
        self._copies = FormerCopies(old, new, ())

    @property
    def open(self) -> list[Instruction]:
        """The new instructions that have no origin yet, operands first."""
        self._open = [each for each in self._open if each.id not in self.origins]
        return self._open

    @property
    def gone(self) -> list[Instruction]:
        """The old instructions that have no clone yet, operands first."""
        return [each for id, each in self.vanished.items() if id not in self.first_clones]

    def by_name(self) -> None:
        old, new = self.old, self.new
        # Revisions share the records of unchanged lines, and those are their own origins.
        dropped = new.unreached - old.unreached  # cloned elsewhere, and left for dce
        doubtful = {each.id for each in new.with_opcode("get-tuple-element")}
        doubtful.update(*[new.module.computations[name].records for name in dropped])
        shared = old.records.get
        self.rewritten = [
            each for id, each in new.records.items() if shared(id) is not each or id in doubtful
        ]
        self.origins = {id: id for id in new.records}
        self.first_clones = self.origins.copy()
        for each in self.rewritten:
            del self.first_clones[each.id]
        self.untouched = set(self.first_clones)
        self._pair_namesakes()
        moved = {x.id for x in self.rewritten if x.id in old.records and not self._is_own_origin(x)}
        if moved:
            self._rewired = {
                id
                for id, each in new.records.items()
                if shared(id) is each and id not in doubtful and not moved.isdisjoint(each.operands)
            }
            self.untouched -= self._rewired
        paired = [each.id for each in self.rewritten if each.id in self.origins]
        self.first_clones |= {self.origins[id]: id for id in paired}
        if len(self.first_clones) < len(self.origins):  # some have several clones
            self.first_clones = {earlier: id for id, earlier in reversed(self.origins.items())}
        self.vanished = {each.id: each for each in old.order if each.id not in self.first_clones}
        self._open = self.affected
        self._copies = FormerCopies(old, new, self.vanished.values())

    def _pair_namesakes(self) -> None:
        old, new, origin = self.old, self.new, self.origins.get
        names = {each.name for each in self.rewritten}
        namesakes = [each for each in old.records.values() if each.name in names]
        named = {each.name: each for each in namesakes}
        is_ambiguous = len(named) < len(namesakes)  # hand-written text repeats names
        if is_ambiguous:
            placed = {(old.home(each.id).name, each.name): each for each in namesakes}
        # `tuple#1` has no name of its own.
        elements = {
            (*each.operands, each.attrs.get("index")): each
            for each in old.with_opcode("get-tuple-element")
        }
        for each in self.rewritten:
            id, operands = each.id, tuple(map(origin, each.operands))
            earlier = named.get(each.name)
            if each.opcode == "get-tuple-element" and not (
                earlier and earlier.operands == operands
            ):
                earlier = elements.get((*operands, each.attrs.get("index")))
            elif earlier and is_ambiguous:
                earlier = placed.get((new.home(id).name, each.name), earlier)
            if (
                not earlier
                or earlier.opcode != each.opcode
                or (not new.is_reached(id) and old.is_reached(earlier.id))
            ):
                del self.origins[id]
            elif (
                earlier.operands == operands
                and earlier.shape == each.shape
                and earlier.attrs == each.attrs
            ):
                self.origins[id] = earlier.id
                if old.home(earlier.id).name == new.home(id).name:
                    self.untouched.add(id)
            # A round trip through MLIR deals out the same names anew.
            elif each.opcode != "get-tuple-element" and (
                earlier.metadata == each.metadata or _is_like(earlier, each)
            ):
                self.origins[id] = earlier.id
            else:
                del self.origins[id]

    def _is_own_origin(self, each: Instruction) -> bool:
        return self.origins.get(each.id) == each.id

    def by_operands(self) -> None:
        """Match instructions that apply the same op to matched operands."""
        # Few change in one step, so only those that read the same arrays are looked at closely.
        wanted = {each.opcode for each in self.open} - {"parameter", "fusion"}
        readers: dict[Hashable, list[Instruction]] = defaultdict(list)
        if not (self.old.with_opcode("call") or any(map(self._is_in_new_body, self._open))):
            wanted &= {each.opcode for each in self.vanished.values()}  # see `_may_be`
        for each in [each for each in self.old.order if each.opcode in wanted] if wanted else ():
            for operands in self._readings(each):
                readers[each.opcode, *operands].append(each)

        @cache
        def alike(*reading: object) -> dict[Hashable, list[Instruction]]:
            found = defaultdict(list)
            for each in readers.get(reading, ()):
                found[_key(each)].append(each)
            return found

        for each in self._open:
            if each.opcode == "fusion":
                self._by_contents(each)
            elif each.opcode in wanted and each.id not in self.origins:
                origins = map(self.origins.get, _read(self.new, each))
                rivals = alike(each.opcode, *origins).get(_key(each), [])
                if earlier := self._best(each, rivals):
                    self._pair(earlier, each)

    def by_metadata(self) -> None:
        """Match by opcode and metadata, which an instruction keeps when its operands change."""
        self._by_groups(lambda each: each.shape.size)
        self._by_groups(lambda each: each.shape.rank)  # the partitioner keeps only a share

    def _by_groups(self, measure: Callable[[Instruction], int]) -> None:
        groups: dict[Hashable, tuple[list[Instruction], list[Instruction]]] = {}
        for side, instructions in enumerate((self.gone, self.open)):
            for each in instructions:
                if op_name(each) and each.opcode not in ("parameter", "fusion"):
                    key = each.opcode, _place(each), measure(each)
                    groups.setdefault(key, ([], []))[side].append(each)
        for olds, news in groups.values():
            if len(olds) == len(news):
                for earlier, each in zip(olds, news, strict=True):
                    if self._may_be(earlier, each):
                        self._pair(earlier, each)

    def by_users(self) -> None:
        """Match instructions of one opcode that are the same operand of matched users."""
        old, new = self.old, self.new
        waiting = {each.id for each in self.open}
        self._align(old.module.entry.root_id, new.module.entry.root_id)
        self._pair_parameters(old.module.entry.parameters, new.module.entry.parameters)
        for each in reversed(self.affected):
            if each.id not in self.origins:
                continue
            earlier = old.records[self.origins[each.id]]
            if each.attrs and each.opcode != "fusion":
                for was, now in zip(old.callees(earlier), new.callees(each), strict=False):
                    self._align(was.root_id, now.root_id)
                    self._pair_parameters(was.parameters, now.parameters)
            if each.opcode != "fusion" and len(earlier.operands) == len(each.operands):
                for before, after in zip(earlier.operands, each.operands, strict=True):
                    if new.maker(after).id in waiting or new.source(after).id in waiting:
                        self._align(before, after)

    def replacements(self) -> tuple[dict[int, int], dict[int, int]]:
        """The sources of unmatched new instructions, and the replacements of old ones."""
        old, new = self.old, self.new
        made = {each.id: each for each in self.open if not new.is_border(each)}
        gone = {each.id: each for each in self.gone}
        sources = self._copies.behind(made.values(), self.origins)
        replacements = {copy: transpose for transpose, copy in sources.items()}
        for before, after in self._places() if gone else ():
            lost = [each for each in old.bitcast_chain(before) if each.id in gone]
            chain = list(new.bitcast_chain(after)) if lost else []
            found = [each for each in chain if each.id in made]
            for each in lost:
                replacements.setdefault(each.id, (found or chain)[-1 if found else 0].id)
            if found and lost[-1].opcode != "parameter" and _agree(lost[-1], found[-1]):
                sources.setdefault(found[-1].id, lost[-1].id)
        for id, each in gone.items():
            clone = self.first_clones.get(old.first_result(each).id)
            if clone is not None and (merged := new.fusion_around(clone)):
                replacements[id] = merged.id
        last_made = {_place(each): each.id for each in made.values() if op_name(each)}
        last_gone = {_place(each): each.id for each in gone.values() if op_name(each)}
        for ids, others, links in (made, last_gone, sources), (gone, last_made, replacements):
            for id, each in ids.items():
                if each.opcode != "fusion" and _place(each) in others:
                    links.setdefault(id, others[_place(each)])
        return sources, replacements

    def _places(self) -> Iterable[tuple[int, int]]:
        """For each operand of a matched user, its id before the step and after it."""
        old, new = self.old, self.new
        yield old.module.entry.root_id, new.module.entry.root_id
        for each in self.affected:
            if each.id in self.origins and each.opcode != "fusion":
                earlier = old.records[self.origins[each.id]]
                if len(earlier.operands) == len(each.operands):
                    yield from zip(earlier.operands, each.operands, strict=True)
                if each.attrs:
                    for was, now in zip(old.callees(earlier), new.callees(each), strict=False):
                        yield was.root_id, now.root_id

    @cached_property
    def affected(self) -> list[Instruction]:
        """The new instructions whose operands, callees or control edges may have changed."""
        new = self.new
        noisy = {each.id for each in new.calling}
        if hidden := {each.id for opcode in _HIDING for each in new.with_opcode(opcode)}:
            noisy |= {each.id for each in new.order if not hidden.isdisjoint(each.operands)}
        for body in new.module.computations.values():
            for id in body.ordered_ids:
                noisy |= {id, *[each.id for each in body.control_predecessors(body[id])]}
        noisy.update(
            [each.id for each in self.rewritten if each.id not in self.untouched], self._rewired
        )
        return [each for each in new.order if each.id in noisy]

    def _pair(self, earlier: Instruction, each: Instruction) -> None:
        self.origins[each.id] = earlier.id
        self.first_clones.setdefault(earlier.id, each.id)

    def _readings(self, each: Instruction) -> Iterator[list[int]]:
        """The ids that an old instruction reads: as it stands, and as inlined at each call."""
        old = self.old
        operands = _read(old, each)
        yield operands
        if len(callers := old.callers(each.id)) < 2:
            return
        calls = [caller for caller in callers if caller.opcode == "call"]
        numbers = [old.records[id].attrs.get("number") for id in operands] if calls[1:] else []
        for call in calls if any(number is not None for number in numbers) else ():
            given = (None if number is None else old.operand(call, number) for number in numbers)
            yield [
                old.source(it.id).id if it else id for it, id in zip(given, operands, strict=True)
            ]

    def _best(self, each: Instruction, rivals: list[Instruction]) -> Instruction | None:
        if len(rivals) > _MAX_RIVALS and not each.operands:
            return None  # its users will tell

        def likeness(rival: Instruction) -> tuple[bool, ...]:
            is_named_after = not _stems(rival.name).isdisjoint(_stems(each.name))
            return (
                _place(rival) == _place(each),
                is_named_after,
                rival.id not in self.first_clones,
                rival.id in self.vanished,
            )

        free = [rival for rival in rivals[:_MAX_RIVALS] if self._may_be(rival, each)]
        return max(free, key=likeness) if free[1:] else next(iter(free), None)

    def _may_be(self, earlier: Instruction, each: Instruction) -> bool:
        """Whether `each` can come from `earlier`, which must be gone or somewhere else."""
        if self._copies.rule_out(earlier, each):
            return False
        if earlier.id in self.vanished:
            return True
        caller = self.old.caller(earlier.id)
        return self.old.home(earlier.id).name != self.new.home(each.id).name and (
            self._is_in_new_body(each) or (caller is not None and caller.opcode == "call")
        )

    def _is_in_new_body(self, each: Instruction) -> bool:
        """Whether its computation is new or a fusion's, which is where clones go."""
        home = self.new.home(each.id).name
        return home not in self.old.module.computations or home in self.new.fusions

    def _by_contents(self, fusion: Instruction) -> None:
        """Match a fusion with the unmatched old one that held its first result."""
        origin = self.origins.get(self.new.first_result(fusion).id)
        earlier = None if origin is None else self.old.fusion_around(origin)
        if earlier and earlier.id not in self.first_clones and fusion.id not in self.origins:
            self._pair(earlier, fusion)
            for was, now in zip(self.old.callees(earlier), self.new.callees(fusion), strict=False):
                self._pair_parameters(was.parameters, now.parameters)

    def _align(self, before: int, after: int) -> None:
        ends = (
            (self.old.maker(before), self.new.maker(after)),
            (self.old.source(before), self.new.source(after)),
        )
        for earlier, each in ends:
            if (
                each.id in self.origins
                or earlier.opcode != each.opcode
                or each.opcode == "parameter"
            ):
                continue
            is_same_value = each.opcode != "constant" or settings(earlier) == settings(each)
            if (
                self._may_be(earlier, each)
                and is_same_value
                and earlier.shape.size == each.shape.size
            ):
                self._pair(earlier, each)

    def _pair_parameters(self, olds: list[Instruction], news: list[Instruction]) -> None:
        for earlier, each in zip(olds, news, strict=False) if len(olds) == len(news) else ():
            if each.id not in self.origins:
                self._pair(earlier, each)


def _read(hlo: ModuleIndex, user: Instruction) -> list[int]:
    """The ids that compute `user`'s operands, which fusing or inlining does not change."""
    return [*user.operands] if hlo.is_border(user) else [hlo.source(id).id for id in user.operands]


def _key(each: Instruction) -> Hashable:
    compared = [item for item in settings(each).items() if item[0] not in _NOT_COMPARED]
    return each.shape.dtype, each.shape.dims, frozenset(compared)


def _place(each: Instruction) -> str:
    """Its place in the user's program: its metadata without XLA's own bookkeeping."""
    metadata = each.metadata
    is_plain = "scheduling_name" not in metadata and "deduplicated_name" not in metadata
    return metadata if is_plain else _BOOKKEEPING.sub("", metadata)


def _is_like(earlier: Instruction, each: Instruction) -> bool:
    return earlier.shape.size == each.shape.size and (
        each.opcode == "fusion" or _agree(earlier, each)
    )


def _agree(earlier: Instruction, each: Instruction) -> bool:
    """Whether the op_names fit: a pass may extend or drop one, but never replaces it."""
    return op_name(earlier) in op_name(each) or not op_name(each)


def _stems(name: str) -> set[str]:
    """The names that its origin may have. XLA names a clone by adding or changing a number."""
    plain = name.replace(".clone", "").replace("_", ".")  # constants are renamed to suit LLVM
    stem = plain.rpartition(".")[0]
    return {plain, stem} if stem[-1:].isdigit() else {plain}
