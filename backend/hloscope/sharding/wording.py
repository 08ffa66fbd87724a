"""Says why a collective is there, starting from the user's lines and argument names."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from hloscope.ir import Instruction
from hloscope.ir.index import ModuleIndex
from hloscope.ir.mesh import Axis
from hloscope.ir.metadata import SourceLine, op_name
from hloscope.ops.custom_call import target_of
from hloscope.ops.traits import LIBRARY_CALL
from hloscope.sharding.causes import SUMS, Causes, CollectiveCause
from hloscope.sharding.local import Transfer
from hloscope.sharding.program import ArrayValue, FlatOp, only_moves
from hloscope.sharding.records import Placement, Reason
from hloscope.sharding.routes import lost_axes
from hloscope.sharding.rules import is_pointwise

# JAX's collective primitives. Old releases put parameters after the name.
_WRITTEN = re.compile(
    r"(?:psum|pmax|pmin|pbroadcast|ppermute|all_gather|(?:ragged_)?all_to_all|reduce_scatter"
    r"|xla__(?:all_|cross_replica_|collective_|reduce_scatter))\w*"
)
_BACKWARD = re.compile(r"\btranspose\(")
_MOVES = ("slice", "broadcast", "pad", "concatenate", "reshape", "transpose", "reverse")
_SUMMING = ("dot", "convolution", "reduce", "scatter")
_COMBINES = {"add": "sums", "maximum": "maxima", "minimum": "minima"}


class Explained(NamedTuple):
    reason: Reason
    why: str
    source: str | None = None
    has: Placement | None = None
    wanted: Placement | None = None
    cause: Instruction | None = None  # that `source` is the line of


def axes_text(axes: Iterable[Axis]) -> str:
    *others, last = [*map(str, axes)] or ["no axis"]
    return f"{', '.join(others)} and {last}" if others else last


def primitive(each: Instruction) -> str:
    """The framework's name for the op, such as dot_general."""
    return _primitive(op_name(each)) if each.metadata else ""


@lru_cache(maxsize=1 << 12)
def _primitive(path: str) -> str:
    name = path.partition(";")[0].partition("[")[0].rpartition("/")[2]
    name = name.removesuffix("_invariant")
    return name if re.fullmatch(r"[\w.]+", name) else ""


def is_written(collective: Instruction) -> bool:
    """Whether its metadata is that of a collective in the user's program."""
    return bool(_WRITTEN.fullmatch(primitive(collective))) and not _is_generated(collective)


def _is_generated(collective: Instruction) -> bool:
    return "is_spmd_generated" in collective.attrs.get("frontend_attributes", "")


def argument_name(parameter: Instruction) -> str:
    name = op_name(parameter)
    is_named = name and not name.startswith("xla__")
    return f"`{name}`" if is_named else f"argument {parameter.attrs['number']}"


def is_stated(constraint: FlatOp) -> bool:
    """With explicit sharding every op is followed by a constraint, which nobody has written."""
    name = primitive(constraint.instruction)
    return constraint.role == "constraint" and (not name or "shard" in name)


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


class CauseWording:
    """`stack` gives the user's own frames for an op, innermost first and with short file names."""

    def __init__(self, causes: Causes, stack: Callable[[FlatOp], Sequence[SourceLine]]) -> None:
        self._causes, self._stack = causes, stack

    def source(self, op: FlatOp) -> str | None:
        return next((f"{frame.file}:{frame.line}" for frame in self._stack(op)), None)

    def op(self, op: FlatOp) -> str:
        """Such as "the dot_general at model.py:12 in the backward pass"."""
        if op.role in ("argument", "result") or not _BACKWARD.search(op.name):
            return self.written(op)
        is_again = "rematted_computation" in op.name
        return f"{self.written(op)} in the {'recomputation' if is_again else 'backward pass'}"

    def written(self, op: FlatOp) -> str:
        """Such as "the dot_general at model.py:12"."""
        each = op.instruction
        if op.role == "argument":
            return f"the argument {argument_name(each).removeprefix('argument ')}"
        if op.role == "result":
            return "`out_shardings`" if op.specs[0] else "the function's result"
        if op.role == "flow":
            name = "loop" if each.opcode == "while" else "conditional"
        elif is_stated(op):
            name = "reshard" if primitive(each) == "reshard" else "constraint"
        elif op.role == "op" and only_moves(each):
            name = each.opcode  # JAX often names it after the op that it was made for
        else:
            name = "shard_map" if op.role == "border" else primitive(each) or each.opcode
        place = f" at {source}" if (source := self.source(op)) else f" {each.name}"
        if is_stated(op):
            stack = self._stack(op)[: 1 + self._causes.is_in_helper(op)]
            frames = [f"{it.file}:{it.line}{_inside(it)}" for it in stack]
            place = f" at {' (from '.join(frames)}{')' * (len(frames) - 1)}" if frames else place
        return f"the {name}{place}"

    def value(self, value: ArrayValue) -> str:
        if argument := value.argument:
            name = argument_name(argument.instruction)
            moves, dims = set(), value.shape.dims
            while value.maker is not argument:
                moves.add(value.maker.instruction.opcode.removeprefix("dynamic-"))
                value = value.maker.operands[0]
            if dims == value.shape.dims:
                moves -= {"broadcast", "reshape"}
            return next((f"a {move} of {name}" for move in _MOVES if move in moves), name)
        while value.maker.role in ("constraint", "shard_map") and not is_stated(value.maker):
            (value,) = value.maker.operands
        is_carry = value.maker.instruction.opcode == "while"
        return f"the {'carry' if is_carry else 'result'} of {self.op(value.maker)}"

    def explained(self, cause: CollectiveCause, transfer: Transfer, combines: str) -> Explained:
        op, over = self.op(cause.op), axes_text(transfer.exchange.partners.axes)
        source, own = self.source(cause.op), cause.op.instruction
        if cause.reason == "written":
            why = f"{_who_wrote(cause.op.name)}: {op}, over {over}."
            return Explained("written", why, source, cause=own)
        has = self._has(cause, transfer.exchange.partners.axes)
        if cause.reason == "reshard":
            assert cause.value
            assert has
            wanted, wants = self._wanted(cause)
            why = f"{sentence(self._holds(cause, has))} {sentence(wants)}"
            blamed = asker if self.source(asker := self.asker(cause)) else cause.op
            return Explained("reshard", why, self.source(blamed), has, wanted, blamed.instruction)
        if cause.reason == "partial":
            why = _partial(op, cause.op.instruction, over, combines, transfer.exchange.kind)
        else:
            dims = " and ".join(map(str, cause.dimensions))
            why = f"{op} needs elements of dimension {dims} that other devices along {over} hold"
        why = sentence(why) + (f" {sentence(self._holds(cause, has))}" if has else "")
        return Explained(cause.reason, why, source, has, cause=own)

    def asker(self, cause: CollectiveCause) -> FlatOp:
        """The annotation that directly asks for the sharding, or else the op that reads it."""
        op = cause.op
        is_passed_on = op.role == "op" and (is_pointwise(op) or cause.is_of_result)
        return (is_passed_on and self._causes.propagation.closer(op.results[0])) or op

    def _holds(self, cause: CollectiveCause, has: Placement) -> str:
        assert cause.value
        if cause.is_of_result:
            return f"{self.op(cause.op)} gives {has.spec}, following {has.because}"
        subject = f"{self.value(cause.value)} is {has.spec}"
        is_own = has.id == (cause.value.argument or cause.value.maker).instruction.id
        return subject if is_own else f"{subject}, following {has.because}"

    def _has(self, cause: CollectiveCause, axes: Sequence[Axis]) -> Placement | None:
        if not (cause.value and cause.has):
            return None
        holders = cause.op.operands if cause.is_of_result else [cause.value]
        origins = (self._causes.propagation.origin(value, axes) for value in holders)
        return self._placement(str(cause.has), next(filter(None, origins), None))

    def _wanted(self, cause: CollectiveCause) -> tuple[Placement | None, str]:
        assert cause.has
        if not cause.wanted:
            return None, f"{self.op(cause.op)} wants another sharding, which is not known"
        propagation, spec, asker = self._causes.propagation, str(cause.wanted), self.asker(cause)
        wants = f"{self.op(asker)} wants {spec}"
        if asker.role == "result" and not asker.specs[0]:
            wants += ", since a result cannot be split unevenly, or over part of an axis"
        if asker.role not in ("op", "flow"):
            return self._placement(spec, asker), wants
        if cause.cannot_split:
            dims = " and ".join(map(str, cause.dimensions))
            target = f" ({it})" if (it := target_of(asker.instruction)) else ""
            wants += f", since XLA has no rule to run it{target} with dimension {dims} split"
            return self._placement(spec, asker), wants
        result, lost = asker.results[0], lost_axes(cause.has, cause.wanted)
        if asker is cause.op and not (cause.is_of_result or self._follows(cause)):
            return self._placement(spec, asker), wants
        rivals = [value for value in asker.operands if value is not cause.value]
        for value in (result, *rivals):
            if not cause.is_of_result and self._causes.is_contradicted(value):
                break
            axes = [*lost, *cause.wanted.axes] if value is result else lost
            if origin := propagation.origin(value, axes) or propagation.closer(value):
                which = "its result" if value is result else "its other operand"
                reason = f", since {which} is {propagation.spec(value)}"
                wants = f"it is wanted as {spec}" if cause.is_of_result else wants + reason
                return self._placement(spec, origin), f"{wants}, following {self.op(origin)}"
        return self._placement(spec, asker), wants

    def _follows(self, cause: CollectiveCause) -> bool:
        """Whether the op's other arrays account for the reshard. XLA may gather more."""
        assert cause.value
        assert cause.has
        assert cause.wanted
        need = self._causes.propagation.need(cause.op, cause.op.operands.index(cause.value)).spec
        is_twice = cause.op.operands.count(cause.value) > 1
        return is_twice or {*lost_axes(cause.has, cause.wanted)} <= {*lost_axes(cause.has, need)}

    def _placement(self, spec: str, origin: FlatOp | None) -> Placement:
        if origin is None:
            return Placement(spec, "XLA's propagation", None, None)
        return Placement(spec, self.op(origin), self.source(origin), origin.instruction.id)


def _who_wrote(name: str) -> str:
    """The gradient of a shard_map has collectives of its own, as for a replicated weight."""
    return "You wrote it" + ", or JAX derived it for a gradient" * bool(_BACKWARD.search(name))


def _inside(frame: SourceLine) -> str:
    name = frame.function.rpartition(".")[2]
    return f" in {name}" if name.isidentifier() else ""


def combines(hlo: ModuleIndex, collective: Instruction) -> str:
    """What its reducer makes, such as "sums"."""
    for body in hlo.callees(collective):
        for each in reversed(body.instructions):
            if each.opcode in _COMBINES:
                return _COMBINES[each.opcode]
    return "results"


def _partial(op: str, each: Instruction, over: str, combines: str, kind: str) -> str:
    is_product = each.opcode in LIBRARY_CALL or primitive(each).startswith(("dot", "conv"))
    what = "sums the partial products" if is_product else f"combines the partial {combines}"
    verb = "contracts" if is_product else "reduces"
    verb = "indexes" if each.opcode == "gather" else verb
    share = ", and leaves each device a share" * (kind == "reduce-scatter")
    return f"{op} {verb} a dimension that is split over {over}, so this {what} over {over}{share}"


def from_result(
    transfer: Transfer,
    hlo: ModuleIndex,
    maker: Instruction,
    reader: Instruction | None,
    source: str | None,
    is_partitioned_by_xla: bool,
) -> Explained:
    """What the partitioned module alone tells.

    `maker` is the op or argument behind its operand. With a `reader`, `source` is the reader's.
    """
    each, kind = transfer.exchange.instruction, transfer.exchange.kind
    over, place = axes_text(transfer.exchange.partners.axes), f" at {source}" * bool(source)
    name = primitive(maker if transfer.is_combined else each) or primitive(each)
    name = name or (maker.opcode if kind in SUMS and maker.opcode in _SUMMING else "")
    if is_written(each) or not (_is_generated(each) or is_partitioned_by_xla):
        why = f"{_who_wrote(op_name(each))}: the {primitive(each) or kind}{place}."
        return Explained("written", why, source)
    op = f"the {name}{place}" if name else f"an op{place}"
    if kind in SUMS:
        if is_product := maker.opcode in LIBRARY_CALL or name.startswith(("dot", "conv_")):
            why = _partial(op, maker if maker.opcode == "dot" else each, over, "sums", kind)
        else:
            why = f"it combines the partial {combines(hlo, each)} of {op} over {over}"
        is_known = (
            is_product or maker.opcode in _SUMMING or name.startswith(("reduce", "transpose"))
        )
        return Explained("partial" if is_known else "unknown", sentence(why), source)
    is_argument = maker.opcode == "parameter" and maker.id in hlo.module.entry
    what = (
        argument_name(maker) if is_argument else f"an array of {op}" if name else f"an array{place}"
    )
    did = {"all-gather": "gathers", "all-to-all": "moves the split of"}.get(
        kind, "passes blocks of"
    )
    if reader:
        what = argument_name(maker) if is_argument else "an array"
        over += f", for the {primitive(reader)}{place}"
    lack = "The shardings that led to it are not known."
    return Explained("unknown", f"XLA's partitioner {did} {what} over {over}. {lack}", source)
