"""Local rewrites: what a rule sees and gives, and the driver that applies a set of rules."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from hloscope.analysis.control_flow import has_dynamic_shapes
from hloscope.hardware import Hardware
from hloscope.ir import Array, Computation, Instruction, Shape
from hloscope.ops import Op
from hloscope.ops.builder import Builder
from hloscope.ops.decomposition import bind
from hloscope.passes import editing
from hloscope.passes.rewriter import Rewriter
from hloscope.validation.support import why_not

Row = TypeVar("Row", bound=Op)
Fact = TypeVar("Fact")


@dataclass(slots=True)
class Replace:
    new: Instruction
    why: str
    rule: str = ""  # as the trace names it, where that is not the function's name


class Decline(NamedTuple):
    """A near miss."""

    why: str


Outcome = Replace | Decline | None


class Site:
    """An instruction's surroundings. A rule builds nothing until it is sure to match.

    The driver moves one site from each instruction to the next.
    """

    computation: Computation
    instruction: Instruction
    operands: list[Instruction]

    def __init__(self, rewriter: Rewriter, hardware: Hardware) -> None:
        self.rewriter, self.module, self.hardware = rewriter, rewriter.module, hardware
        self._memo: dict[Hashable, Any] = {}
        self._build: Builder | None = None

    def move_to(
        self, computation: Computation, each: Instruction, operands: list[Instruction]
    ) -> None:
        self.computation, self.instruction, self.operands = computation, each, operands
        self._build = None

    @property
    def build(self) -> Builder:
        if self._build is None:
            self._build = editing.builder(self.rewriter, self.computation, self.instruction)
        return self._build

    def memoized(self, find: Callable[[Computation, Instruction], Fact], of: Instruction) -> Fact:
        """For a fact that no rewrite changes, such as one about its operands' dimensions."""
        if (key := (find, of.id)) not in self._memo:
            self._memo[key] = find(self.computation, of)
        fact: Fact = self._memo[key]
        return fact

    def op(self, row: type[Row]) -> Row:
        """The instruction as a use of its op, through which its attributes are read."""
        use = bind(self.module, self.instruction, [operand.shape for operand in self.operands])
        assert isinstance(use, row)
        return use

    def callee(self, position: int = 0) -> Computation:
        return self.module.computations[self.instruction.callees[position]]

    def source(self, of: Instruction) -> Instruction:
        """The first operand of `of`."""
        return self.computation[of.operands[0]]

    def splat(self, of: Instruction) -> Array | None:
        """The one known value of all its elements."""
        scalar = self.source(of) if of.opcode == "broadcast" else of
        return None if scalar.shape.dims else known(scalar)


def known(each: Instruction) -> Array | None:
    """The data of an array constant, unless the text left it out."""
    if each.opcode != "constant" or not each.shape.is_array:
        return None
    arrays = each.attrs["value"].arrays
    return arrays[0] if arrays else None


Rule = Callable[[Instruction, Site], Outcome]


Screen = Callable[[Shape, Collection[str]], bool]
"""Whether a rule could match an instruction of this shape, whose operands have these opcodes."""


class _Listed(NamedTuple):
    rule: Rule
    of: Collection[str]
    when: Screen | None

    def may_match(self, shape: Shape, operands: list[str]) -> bool:
        if self.of and not (operands and operands[0] in self.of):
            return False
        return not self.when or self.when(shape, operands)


class RuleSet:
    """Rules by opcode. They are tried in order, on the instructions that `admits` lets through."""

    def __init__(self, admits: Callable[[Instruction, Site], bool]) -> None:
        self.by_opcode: dict[str, list[_Listed]] = {}
        self._admits = admits

    def rule(
        self,
        *opcodes: str,
        of: Collection[str] = (),
        when: Screen | None = None,
        first: bool = False,
    ) -> Callable[[Rule], Rule]:
        """`of` lists the opcodes that the first operand may have.

        That and `when` are checked once for all instructions that look alike.
        """

        def register(function: Rule) -> Rule:
            for opcode in opcodes:
                rules = self.by_opcode.setdefault(opcode, [])
                rules.insert(0 if first else len(rules), _Listed(function, of, when))
            return function

        return register

    def apply(
        self, rewriter: Rewriter, computations: Iterable[Computation], hardware: Hardware
    ) -> None:
        """Apply rules to a fixed point, in post order. New instructions are visited next."""
        by_opcode, site = self.by_opcode, Site(rewriter, hardware)
        screened: dict[Hashable, list[Rule]] = {}
        pending = [
            (body, each.id)
            for body in computations
            if not body.possible_opcodes.isdisjoint(by_opcode)
            for each in body.post_order()
            if each.opcode in by_opcode
        ][::-1]
        while pending:
            body, id = pending.pop()
            records = body.records
            if (each := records.get(id)) is None:
                continue
            operands = [records[operand] for operand in each.operands]
            opcodes = [x.opcode for x in operands]
            if (rules := screened.get(key := (each.opcode, each.shape, *opcodes))) is None:
                listed = by_opcode.get(each.opcode, ())
                rules = screened[key] = [x.rule for x in listed if x.may_match(each.shape, opcodes)]
            if not rules:
                continue
            site.move_to(body, each, operands)
            if self._admits(each, site) and _apply_first_match(rules, site):
                for edit in reversed(rewriter.decisions[-1].additions()):
                    pending.append((rewriter.module.computations[edit.computation], edit.new.id))


def _apply_first_match(rules: list[Rule], site: Site) -> bool:
    rewriter, each, first_new_id = site.rewriter, site.instruction, site.module.next_id
    for rule in rules:
        if (outcome := rule(each, site)) is None:
            continue
        if isinstance(outcome, Replace):
            if site.computation.has_any_control_edges:
                # In a scheduled module, control edges only guard an earlier compilation's buffers.
                is_scheduled = site.module.attrs.get("is_scheduled")
                is_new = outcome.new.id >= first_new_id
                successor = outcome.new if is_new and not is_scheduled else None
                editing.move_control_edges(rewriter, site.computation, each, successor)
            editing.replace(rewriter, site.computation, each, outcome.new)
            rewriter.record(outcome.rule or rule.__name__, outcome.why, each)
            return True
        rewriter.decline(rule.__name__, outcome.why, each)
    return False


def _can_simplify(each: Instruction, site: Site) -> bool:
    computation = site.computation
    if each.shape.is_dynamic:
        return False
    for x in site.operands if computation.may_be_dynamic else ():
        if x.shape.is_dynamic and each.opcode != "get-tuple-element":
            return False
        # Rules look through an operand that has one operand.
        if len(x.operands) == 1 and x.shape.is_array and has_dynamic_shapes(computation, x):
            return False
    is_ordered = computation.has_any_control_edges and any(
        map(computation.has_control_edges, (each, *site.operands))
    )
    if is_ordered and not site.module.attrs.get("is_scheduled"):
        why = f"{each} is left alone: a control edge orders it or one of its operands"
        site.rewriter.decline("control_edge", why, each)
        return False
    return True


def _can_run(each: Instruction, site: Site) -> bool:
    if reason := why_not(site.module, site.computation, each):
        site.rewriter.decline("cannot_run", f"{each} stays as it is: {reason}", each)
    return not reason


CUSTOM_CALLS, EXPANSIONS = RuleSet(_can_run), RuleSet(_can_run)
SIMPLIFICATIONS = RuleSet(_can_simplify)
expansion, simplification = EXPANSIONS.rule, SIMPLIFICATIONS.rule
