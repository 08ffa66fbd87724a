"""Common subexpression elimination."""

from collections.abc import Hashable

from hloscope.analysis.control_flow import must_stay, outside_fusions
from hloscope.ir import Computation, Instruction
from hloscope.ir.fingerprint import Fingerprints
from hloscope.ops.traits import COMMUTATIVE, IDEMPOTENT
from hloscope.passes import editing
from hloscope.passes.context import Context
from hloscope.passes.layout.pins import is_pin
from hloscope.passes.rewriter import Rewriter


def run(rewriter: Rewriter, context: Context) -> None:
    module = rewriter.module
    # JAX gives every reduction a reducer of its own, so callees are compared by what they do.
    hashes = Fingerprints(module)
    for computation in outside_fusions(module):
        _merge_equals(rewriter, computation, hashes)
    editing.remove_unreachable(rewriter)


def _merge_equals(rewriter: Rewriter, computation: Computation, hashes: Fingerprints) -> None:
    first_reader: dict[Hashable, Instruction] = {}
    first_of: dict[Hashable, Instruction] = {}
    keyed: set[int] = set()
    for id in list(computation.records):
        each = computation[id]
        # Most are alone with their opcode and operands, and need no closer look.
        first = first_reader.setdefault((each.opcode, *sorted(each.operands)), each)
        if first is each or each.opcode == "parameter":
            continue
        if first.id not in keyed:
            keyed.add(first.id)
            first_of[_key(first, hashes)] = first
        first = first_of.setdefault(_key(each, hashes), each)
        if first is each or must_stay(rewriter.module, each):
            continue
        if computation.has_control_edges(each) or computation.has_control_edges(first):
            why = f"{each} equals {first}, but a control edge orders one of them"
            rewriter.decline("common_subexpression", why, each, first)
        else:
            rewriter.replace_uses(computation, each, first)
            rewriter.remove(computation, each)
            why = f"{each.name} computes what {first.name} does"
            rewriter.record("common_subexpression", why, each, first)


def _key(each: Instruction, hashes: Fingerprints) -> Hashable:
    opcode, shape, operands = each.opcode, each.shape, each.operands
    # A maximum's or a minimum's choice between the two zeros follows the order of the operands.
    if opcode in COMMUTATIVE and not (opcode in IDEMPOTENT and shape.dtype.is_float):
        operands = tuple(sorted(operands))
    # Layouts are still to be chosen, and only these ops give them a meaning.
    by_layout = shape.is_tuple or opcode in ("bitcast", "custom-call") or is_pin(each)
    result = shape if by_layout else (shape.dtype, shape.dims, shape.dynamic)
    if opcode == "constant":
        return result, each.attrs["value"]  # two elided constants are never equal
    return opcode, result, operands, hashes.of_attrs(each) if each.attrs else ()
