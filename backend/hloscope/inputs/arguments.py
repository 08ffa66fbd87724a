"""The arguments of the Python function, whose leaves are the module's parameters."""

import re
from collections.abc import Collection
from typing import NamedTuple

from hloscope.inputs.parameters import closed_over
from hloscope.ir import Module
from hloscope.ir.donors import donated_arrays
from hloscope.ir.metadata import op_name

# Whatever else an op_name holds must not end up in code that the user will run.
_PATH = re.compile(
    r"""(args\[\d+\]|[A-Za-z_]\w*)(?:\.[A-Za-z_]\w*|\[\d+\]|\['[\w ./-]*'\])*""", re.ASCII
)


class PythonArgument(NamedTuple):
    name: str  # such as `params` or, where it has none of its own, `args[1]`
    position: int  # JAX drops the arguments that the function does not use, so they do not count
    leaves: dict[int, str]  # by the parameter's number, a path such as `params['w']`

    @property
    def is_named(self) -> bool:
        return self.name.isidentifier()

    @property
    def variadic_positions(self) -> list[int]:
        """Where it would stand as `*name`, whose leaves JAX names as it does a list's."""
        found = (re.match(rf"{re.escape(self.name)}\[(\d+)\]", x) for x in self.leaves.values())
        return sorted({self.position + int(each[1]) for each in found if each and self.is_named})


def arguments_of(module: Module) -> list[PythonArgument]:
    """Without the arrays that the function closes over, which no caller passes."""
    hidden = {each.name for each in closed_over(module)}
    found: dict[str, PythonArgument] = {}
    for number, parameter in enumerate(module.entry.parameters):
        if parameter.name in hidden or not any(x.is_array for _, x in parameter.shape.leaves()):
            continue
        match, nameless = _PATH.fullmatch(op_name(parameter)), f"args[{len(found)}]"
        path, name = (match[0], match[1]) if match else (nameless, nameless)
        found.setdefault(name, PythonArgument(name, len(found), {})).leaves[number] = path
    return list(found.values())


def arguments_holding(module: Module, numbers: Collection[int | None]) -> list[PythonArgument]:
    wanted = set(numbers)
    return [each for each in arguments_of(module) if not wanted.isdisjoint(each.leaves)]


def donated_arguments(module: Module, numbers: Collection[int]) -> list[PythonArgument]:
    """The arguments of these parameters, and those that are donated already."""
    return arguments_holding(module, [*numbers, *(number for number, _ in donated_arrays(module))])


def donating_lines(module: Module, numbers: Collection[int]) -> list[str]:
    """The Python that donates these parameters."""
    lines = [f"f = jax.jit(f{donating_option(module, numbers)})"]
    everything = donated_arguments(module, numbers)
    if everything and (starred := everything[-1]).variadic_positions:
        positions = (*(each.position for each in everything[:-1]), *starred.variadic_positions)
        lines.append(f"# If f takes *{starred.name}, use instead: donate_argnums={positions}")
    return lines


def donating_option(module: Module, numbers: Collection[int]) -> str:
    """The option of `jax.jit`."""
    if not (donated := donated_arguments(module, numbers)):
        return ""
    if all(each.is_named for each in donated):
        return f", donate_argnames={tuple(each.name for each in donated)}"
    return f", donate_argnums={tuple(each.position for each in donated)}"
