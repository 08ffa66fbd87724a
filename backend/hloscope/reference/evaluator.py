"""The reference: runs a module in NumPy, one instruction at a time, rounding each to its type."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hloscope.collector import collector_paused
from hloscope.inputs.arrays import Inputs, check_inputs
from hloscope.ir import Array, Computation, Instruction, Module, Shape, tuple_shape
from hloscope.ir.spmd import VirtualDevices, virtual_devices
from hloscope.ir.traversal import post_order
from hloscope.ops import OPS
from hloscope.ops.decomposition import bind, decomposed
from hloscope.ops.structure import flatten, unflatten
from hloscope.ops.table import Value
from hloscope.ops.traits import CALLS, ELEMENTWISE, FORWARDS
from hloscope.reference.lockstep import Lockstep
from hloscope.validation.support import require_runnable
from hloscope.validation.verifier import verify

Observer = Callable[[Instruction, Value, tuple[int, ...]], None]
"""Sees each instruction's value, and the iteration of each loop around it, outermost first.

It sees inside loops, branches, calls and fusions, but not inside reducers and comparators.
Where there are several devices, it sees the value of each in turn.
"""

_REARRANGES = {"broadcast", "reshape", "transpose"}  # XLA's passes leave these between scalars too
_PASSES_ON = CALLS | FORWARDS | {"bitcast", "tuple", "get-tuple-element"}
_SHAPE_BLIND = ELEMENTWISE | _PASSES_ON | _REARRANGES | {"constant"}


def evaluate(module: Module, inputs: Inputs, observer: Observer | None = None) -> list[Array]:
    """The module's results. Both lists are flat, with tuples flattened depth first.

    The arrays of a partitioned module have a leading axis with one entry for each device.
    """
    verify(module)
    require_runnable(module)
    results = Evaluator(module, observer).results(check_inputs(module, inputs))
    return [np.array(each, order="C") for each in results]


class Evaluator:
    """Evaluates parts of a verified module. A value is an array, perhaps a view, or a tuple."""

    def __init__(self, module: Module, observer: Observer | None = None) -> None:
        self.module = module
        self.observer = observer
        self.iterations: tuple[int, ...] = ()
        self._functions: dict[str, _Function] = {}
        # Among several devices: whose turn it is, the calls around, and whether one device's
        # work may serve the others, though the observer then sees inside its calls only once.
        self.device = 0
        self.callers: tuple[Instruction, ...] = ()
        self.shares_values = observer is None

    @cached_property
    def devices(self) -> VirtualDevices:
        return virtual_devices(self.module)

    def results(self, inputs: Sequence[Array]) -> list[Array]:
        """Of the whole module, as `evaluate` takes and gives them."""
        return self.stacked(self.results_by_device(inputs))

    def results_by_device(self, inputs: Sequence[Array]) -> list[list[Value]]:
        """For a module of whole arrays, only those of the first device."""
        devices, entry = self.devices, self.module.entry
        owners = [(each, leaf) for each in entry.parameters for _, leaf in each.shape.leaves()]
        arguments = []
        for self.device in range(devices.copies):
            leaves = (
                self.argument(owner, leaf, x[self.device, ...] if x.ndim > leaf.rank else x)
                for (owner, leaf), x in zip(owners, inputs, strict=True)
            )
            arguments.append(unflatten(tuple_shape(entry.signature.parameters), leaves))
        if devices == VirtualDevices():
            return [flatten(self.computation(entry.name, arguments[0]))]
        results = Lockstep(self, devices).run(arguments * (devices.running // len(arguments)))
        return [*map(flatten, results[: len(arguments)])]

    def stacked(self, by_device: Sequence[Sequence[Array]]) -> list[Array]:
        leaves = zip(self.module.entry.root.shape.leaves(), *by_device, strict=True)
        is_stacked = self.devices.is_stacked
        return [np.stack(x) if is_stacked and leaf.is_array else x[0] for (_, leaf), *x in leaves]

    # What a subclass that holds values in another form overrides, beside `meaning`.

    def argument(self, parameter: Instruction, shape: Shape, array: Array) -> Value:
        return array

    def decided_by(self, value: Value) -> Array:
        """A predicate or a branch index as an array."""
        return np.asarray(value)

    def received(self, instruction: Instruction, value: Value, operands: Sequence[Value]) -> Value:
        """The value to go on with, of an instruction that involves other devices."""
        return value

    def of_parts(self, parts: Module, instruction: Instruction) -> "Evaluator":
        """An evaluator for the simpler ops that `instruction` stands for."""
        return Evaluator(parts)

    def computation(self, name: str, arguments: Sequence[Value]) -> Value:
        with np.errstate(all="ignore"):
            return self._function(name)(*arguments)

    def instruction(
        self, instruction: Instruction, shapes: Sequence[Shape], operands: Sequence[Value]
    ) -> Value:
        """The value of one instruction, given its operands' shapes and values."""
        with np.errstate(all="ignore"):
            return self.meaning(instruction, shapes)(*operands)

    def meaning(self, instruction: Instruction, shapes: Sequence[Shape]) -> Callable[..., Value]:
        if OPS[instruction.opcode].is_composite:
            parts = decomposed(self.module, instruction, shapes)
            return self.of_parts(parts, instruction)._function(parts.entry_name)
        functions = [self._function(name) for name in instruction.callees]
        return bind(self.module, instruction, shapes, functions).evaluate

    @collector_paused()
    def steps(self, name: str, is_joint: Callable[[Instruction], bool]) -> list["EvaluatorStep"]:
        """Those of a computation. What `is_joint` picks runs even if unused, and has no meaning."""
        computation = self.module.computations[name]
        joint = {each.id for each in computation.instructions if is_joint(each)}
        live = set(post_order([computation.root_id, *joint], lambda id: computation[id].operands))
        steps, read_later = [], {computation.root_id}
        for each in reversed(computation.post_order()):
            if each.id in live:
                shapes = [operand.shape for operand in computation.operands(each)]
                is_given = each.opcode == "parameter" or each.id in joint
                meaning = None if is_given else self.meaning(each, shapes)
                if each.opcode in _REARRANGES and shapes == [each.shape] and not each.shape.dims:
                    meaning = _unchanged
                last_uses = [id for id in dict.fromkeys(each.operands) if id not in read_later]
                read_later.update(last_uses)
                steps.append(EvaluatorStep(each, meaning, last_uses))
        return steps[::-1]

    def _function(self, name: str) -> "_Function":
        if name not in self._functions:
            self._functions[name] = _Function(self, self.module.computations[name])
        return self._functions[name]


def _unchanged(value: Value) -> Value:
    return value


class EvaluatorStep(NamedTuple):
    instruction: Instruction
    meaning: Callable[..., Value] | None  # None for a parameter
    last_uses: list[int]


class _Function:
    """One computation, prepared once however often it runs."""

    def __init__(self, evaluator: Evaluator, computation: Computation) -> None:
        self.evaluator = evaluator
        self.computation = computation
        self.has_run = False

    @cached_property
    def steps(self) -> list[EvaluatorStep]:
        return self.evaluator.steps(self.computation.name, lambda each: False)

    @cached_property
    def single_opcode(self) -> str:
        root, parameters = self.computation.root, self.computation.parameters
        is_single = len(parameters) == 2 and sorted(root.operands) == sorted(
            p.id for p in parameters
        )
        return root.opcode if is_single else ""

    @cached_property
    def runs_on_arrays(self) -> bool:
        """Whether this computation of scalars gives the right result when handed whole arrays."""
        return all(
            (meaning is None or each.opcode in _SHAPE_BLIND)
            and not any(leaf.dims for _, leaf in each.shape.leaves())
            and all(self.evaluator._function(name).runs_on_arrays for name in each.callees)
            for each, meaning, _ in self.steps
        )

    @cached_property
    def without_invariants(self) -> tuple[list[EvaluatorStep], dict[int, Value]]:
        """The steps that depend on the arguments, and the other values that those need."""
        varying: dict[int, EvaluatorStep] = {}
        invariant = []
        for step in self.steps:
            if step.meaning is None or any(id in varying for id in step.instruction.operands):
                varying[step.instruction.id] = step
            else:
                invariant.append(step)
        needed = {id for step in varying.values() for id in step.instruction.operands}
        invariant = [
            step._replace(last_uses=[id for id in step.last_uses if id not in needed])
            for step in invariant
        ]
        return list(varying.values()), self._run(invariant, {}, ())

    def __call__(self, *arguments: Value, iteration: int | None = None) -> Value:
        evaluator, outer = self.evaluator, self.evaluator.iterations
        if iteration is not None:
            evaluator.iterations = (*outer, iteration)
        # What runs twice will probably run many times, and is worth holding values for.
        if self.has_run and not evaluator.observer:
            steps, known = self.without_invariants
            values = self._run(steps, known.copy(), arguments)
        else:
            values, self.has_run = self._run(self.steps, {}, arguments), True
        evaluator.iterations = outer
        return values[self.computation.root_id]

    def _run(
        self, steps: list[EvaluatorStep], values: dict[int, Value], arguments: Sequence[Value]
    ) -> dict[int, Value]:
        observer, read = self.evaluator.observer, values.__getitem__
        for instruction, meaning, last_uses in steps:
            if meaning is None:
                value = arguments[instruction.attrs["number"]]
            else:
                value = meaning(*map(read, instruction.operands))
            values[instruction.id] = value
            if observer:
                observer(instruction, value, self.evaluator.iterations)
            for id in last_uses:
                del values[id]
        return values

    def each(self, *arguments: Array) -> list[Array]:
        dims, evaluator = arguments[0].shape, self.evaluator
        observer, evaluator.observer = evaluator.observer, None
        if self.runs_on_arrays:
            results = [np.broadcast_to(leaf, dims) for leaf in flatten(self(*arguments))]
        else:
            leaves = self.computation.root.shape.leaves()
            results = [np.empty(dims, leaf.dtype.numpy) for _, leaf in leaves]
            for index in np.ndindex(dims):
                scalars = flatten(self(*[x[*index, ...] for x in arguments]))
                for result, scalar in zip(results, scalars, strict=True):
                    result[index] = scalar
        evaluator.observer = observer
        return results
