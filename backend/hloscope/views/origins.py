"""Where in the user's program instructions come from."""

import re
from collections.abc import Iterable
from functools import lru_cache

from hloscope.ir import Instruction, Module
from hloscope.ir.metadata import op_name, source_lines

# A slash inside brackets, as in `transpose(jvp(a/b))`, does not end a name.
_PIECES = re.compile(r"[()\[\]/]|[^()\[\]/]+")


def scope_of(instruction: Instruction) -> tuple[str, ...]:
    """The names in `op_name` but the last, which is the op's own."""
    return _scope(op_name(instruction)) if instruction.metadata else ()


@lru_cache(maxsize=1 << 15)
def _scope(name: str) -> tuple[str, ...]:
    names, depth = [""], 0
    for piece in _PIECES.findall(name.partition(";")[0]):
        depth += (piece in "([") - (piece in ")]")
        if piece == "/" and depth <= 0:
            names.append("")
        else:
            names[-1] += piece
    return tuple(filter(None, names[:-1]))


def innermost_lines(module: Module, instructions: Iterable[Instruction]) -> list[str]:
    """The distinct source lines that made `instructions`, in the order of their files."""
    stacks = (source_lines(each, module.stack_frames) for each in instructions)
    return [
        str(line) for line in sorted({stack[0]._replace(column=0) for stack in stacks if stack})
    ]
