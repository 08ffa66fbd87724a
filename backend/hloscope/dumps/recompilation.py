"""What differs between two compilations of one function, and so made JAX compile it again."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PureWindowsPath  # which takes either kind of slash
from typing import Literal, NamedTuple

from hloscope.ir import Computation, Instruction, Module, Shape
from hloscope.ir.attribute_text import attribute_text
from hloscope.ir.attributes import CALLEE_ATTRIBUTES
from hloscope.ir.donors import donated_arrays
from hloscope.ir.fingerprint import fingerprint
from hloscope.ir.literal_text import literal_text
from hloscope.ir.metadata import op_name, source_lines

Cause = Literal[
    "arguments",
    "shape",
    "dtype",
    "layout",
    "sharding",
    "donation",
    "flag",
    "weak type",
    "constant",
    "operations",
]

_SHOWN_ELEMENTS = 4
# The instructions that follow from the arguments are sure to differ too.
RETRACING: tuple[Cause, ...] = ("arguments", "shape", "dtype", "sharding")


@dataclass(frozen=True)
class InputChange:
    cause: Cause
    subject: str  # an argument by its Python name, a flag, or a place in the source
    before: str
    after: str


class CacheKey(NamedTuple):
    """As much of the key of JAX's compilation cache as a module shows."""

    arguments: dict[str, dict[Cause, str]]
    flags: dict[str, str]
    fingerprint: str
    has_elided_constants: bool
    definition: tuple[str, str, int] | None  # tells apart two functions of one name
    is_eager: bool  # whether it is one call of JAX's own, such as `jnp.ones`, outside any jit
    operations: Counter[str]  # its opcodes and scalar constants, whatever the arguments' types

    def distance(self, other: "CacheKey") -> int:
        """How many of their operations differ."""
        return ((self.operations - other.operations) + (other.operations - self.operations)).total()


def cache_key(
    module: Module, flags: dict[str, str], sharding: Callable[[Instruction], str]
) -> CacheKey:
    """`sharding` puts a parameter's into words."""
    donated = set(donated_arrays(module))
    arguments = {}
    for number, (parameter, name) in enumerate(_named_parameters(module)):
        for index, leaf in module.signature.parameters[number].leaves():
            path = name + "".join(f"[{each}]" for each in index)
            arguments[path] = _traits(leaf, sharding(parameter), (number, index) in donated)
    instructions = _instructions(module)
    is_elided = any(
        each.opcode == "constant" and each.attrs["value"].arrays is None for each in instructions
    )
    stacks = (source_lines(each, module.stack_frames) for each in module.entry.instructions)
    definition, places = _definition(module), {stack[0] for stack in stacks if stack}
    is_eager = not definition and len(places) == 1
    operations = Counter(
        literal_text(each.attrs["value"], each.shape)
        if each.opcode == "constant" and each.shape.is_array and not each.shape.rank
        else each.opcode
        for each in instructions
    )
    return CacheKey(
        arguments, flags, fingerprint(module), is_elided, definition, is_eager, operations
    )


def key_changes(old: CacheKey, new: CacheKey) -> list[InputChange]:
    """What differs in the arguments and the flags."""
    changes = []
    for name in old.arguments | new.arguments:
        before, after = old.arguments.get(name), new.arguments.get(name)
        if before is None or after is None:
            was, now = (
                "absent" if it is None else it["dtype"] + it["shape"] for it in (before, after)
            )
            changes.append(InputChange("arguments", name, was, now))
            continue
        differing = [cause for cause in before if before[cause] != after[cause]]
        changes += [InputChange(cause, name, before[cause], after[cause]) for cause in differing]
    for name in sorted(old.flags | new.flags):
        was, now = (each.flags.get(name, "its default") for each in (old, new))
        changes += [InputChange("flag", name, was, now)] * (was != now)
    return changes


def body_changes(old: Module, new: Module) -> list[InputChange]:
    """What differs inside two modules whose arguments have the same types."""
    before, after = _instructions(old), _instructions(new)
    if weak := _weak_types(old, new):
        return weak
    if [each.opcode for each in before] != [each.opcode for each in after]:
        return [_other_operations(before, after, new)]
    constants = []
    per_place = Counter(
        _place_in(body, each, new)
        for body in new.reachable()
        for each in body.instructions
        if each.opcode == "constant"
    )
    for one, other in zip(before, after, strict=True):
        if one.shape != other.shape and other.shape.is_array:
            subject = f"the {other.opcode}{_place(other, new)}"
            return [
                InputChange("operations", subject, one.shape.text(False), other.shape.text(False))
            ]
        if one.opcode == "constant" and one.attrs["value"].key != other.attrs["value"].key:
            was, now = (
                literal_text(it.attrs["value"], it.shape, _SHOWN_ELEMENTS) for it in (one, other)
            )
            # The values of one subject are told as a sequence, so two must not share a name.
            name = "a constant" if per_place[place := _place(other, new)] == 1 else other.name
            constants.append(InputChange("constant", name + place, was, now))
    return constants or list(_attributes(before, after, new))[:1]


def _named_parameters(module: Module) -> list[tuple[Instruction, str]]:
    names = Counter(map(op_name, module.entry.parameters))
    return [
        (each, name if (name := op_name(each)) and names[name] == 1 else f"parameter {number}")
        for number, each in enumerate(module.entry.parameters)
    ]


def _traits(leaf: Shape, sharding: str, is_donated: bool) -> dict[Cause, str]:
    dtype, order = _dtype(leaf), leaf.layout.minor_to_major
    return {
        "shape": leaf.text(layouts=False).removeprefix(dtype),
        "dtype": dtype,
        "layout": "row-major" if [*order] == sorted(order, reverse=True) else str(leaf.layout),
        "sharding": sharding,
        "donation": "donated" if is_donated else "not donated",
    }


def _instructions(module: Module) -> list[Instruction]:
    return [each for body in module.reachable() for each in body.instructions]


def _definition(module: Module) -> tuple[str, str, int] | None:
    """The file and qualified name of the function. Only its line tells a lambda from another."""
    name = module.name.partition("_")[2].strip("_")
    for each in module.entry.instructions:
        for frame in source_lines(each, module.stack_frames):
            if frame.function.rpartition(".")[2].strip("<>_") == name:
                return frame.file, frame.function, frame.line if name == "lambda" else 0
    return None


def _weak_types(old: Module, new: Module) -> list[InputChange]:
    """HLO has no weak types, but a weak scalar takes the type of what it meets: a convert shows."""

    def work(module: Module) -> list[str]:
        return [each.opcode for each in _instructions(module) if each.opcode != "convert"]

    def used_as(module: Module, scalar: Instruction) -> set[str]:
        users = module.entry.users(scalar)
        return {_dtype((it if it.opcode == "convert" else scalar).shape) for it in users}

    if work(old) != work(new):
        return []
    changes = []
    for one, (other, name) in zip(old.entry.parameters, _named_parameters(new), strict=False):
        if other.shape.is_array and not other.shape.rank:
            before, after = used_as(old, one), used_as(new, other)
            # Where it is not weak, it keeps its type. If neither does, the program converts it.
            if before != after and _dtype(other.shape) in before | after:
                was, now = (" and ".join(sorted(each)) for each in (before, after))
                changes.append(InputChange("weak type", name, was, now))
    return changes


def _dtype(array: Shape) -> str:
    return array.text(layouts=False).partition("[")[0]


def _other_operations(
    before: list[Instruction], after: list[Instruction], new: Module
) -> InputChange:
    old_counts, new_counts = (Counter(it.opcode for it in each) for each in (before, after))
    added = (new_counts - old_counts).keys()
    if differing := [*added, *(old_counts - new_counts)]:
        # Any other operation brings its constants and their broadcasts along.
        opcode = min(differing, key=lambda it: it in ("constant", "broadcast", "parameter"))
        places = {_place(each, new) for each in after if each.opcode == opcode}
        place = places.pop() if len(places) == 1 else ""
        subject = f"the number of {opcode} instructions{place}"
        return InputChange("operations", subject, str(old_counts[opcode]), str(new_counts[opcode]))
    one, other = next(
        pair for pair in zip(before, after, strict=True) if pair[0].opcode != pair[1].opcode
    )
    return InputChange("operations", f"the operation{_place(other, new)}", one.opcode, other.opcode)


def _attributes(
    before: list[Instruction], after: list[Instruction], new: Module
) -> Iterator[InputChange]:
    """Of modules whose instructions have the same opcodes and shapes, in the same order."""
    for one, other in zip(before, after, strict=True):
        if one.opcode in ("parameter", "constant"):
            continue
        for key in {**one.attrs, **other.attrs}:
            was, now = (
                attribute_text(key, each.attrs[key]) if key in each.attrs else "none"
                for each in (one, other)
            )
            if was != now and key not in CALLEE_ATTRIBUTES:
                cause: Cause = "sharding" if "sharding" in key + was + now else "operations"
                yield InputChange(
                    cause, f"{key} of the {other.opcode}{_place(other, new)}", was, now
                )


def _place(instruction: Instruction, module: Module) -> str:
    home = next(each for each in module.computations.values() if instruction.id in each)
    return _place_in(home, instruction, module)


def _place_in(home: Computation, instruction: Instruction, module: Module) -> str:
    """JAX gives constants no metadata, so theirs is that of a user."""
    for each in (instruction, *home.users(instruction)):
        if stack := source_lines(each, module.stack_frames):
            return f" at {PureWindowsPath(stack[0].file).name}:{stack[0].line}"
    return ""
