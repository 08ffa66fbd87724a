"""What an instruction's metadata says about the user's own code."""

import os
import re
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from hloscope.ir import Instruction
from hloscope.ir.index import ModuleIndex
from hloscope.ir.metadata import (
    SourceLine,
    StackFrames,
    op_name,
    scope_of,
    source_key,
    source_lines,
)

Phase = Literal["forward", "backward", "recomputed", "other"]
"""The part of a training step. All that is not differentiated, such as an optimiser, is "other"."""

_SCAN_INDEXING = re.compile(r"while/body/jit\(dynamic_(update_)?index_in_dim\)")
# A framework may run from a checkout. A folder called `jax` alone may as well be the user's.
_FRAMEWORK = re.compile(
    r"""(?:^|/)(?:
        (?:site|dist)-packages/(?:jax|jaxlib|flax|optax|torch\w*|equinox|haiku|keras|hloscope)
        | (?:jax|optax|haiku|chex)/_src | jax/experimental | jax/example_libraries | torch_xla
        | flax/(?:core|linen|nnx|training) | optax/(?:contrib|losses|schedules|transforms|tree\w*)
        | torch/(?:_\w+|autograd|distributed|fx|nn|optim|utils)
    )(?:/|\.py$) | (?:^|/)[Ll]ib/python3[.\d]*t?/(?!(?:site|dist)-packages/) | ^<frozen\s""",
    re.VERBOSE,
)
_HLOSCOPE = f"{Path(__file__).parents[2]}{os.sep}"
_INSTALLED = re.compile(r"(?:^|/)(?:site|dist)-packages/")
_TRANSFORM = re.compile(r"\b(jvp|transpose)\(")
_REMATERIALIZED = re.compile(r"\.remat\d*(?:\.|$)")  # the names that XLA's own pass gives


class SourceOrigin(NamedTuple):
    """The place in the user's program that an instruction stands for."""

    stack: tuple[SourceLine, ...]  # innermost first, never empty, and without library frames
    scopes: tuple[str, ...]  # outermost first, as in `op_name`
    primitive: str  # the last part of `op_name`, such as `dot_general`
    phase: Phase
    file: str  # the innermost frame's base name, with as many folders as tell it from the others

    @property
    def line(self) -> int:
        return self.stack[0].line

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class UserFiles:
    """Which of the files that a module names are the user's own, and a short name for each."""

    def __init__(self, hlo: ModuleIndex) -> None:
        self.tables = tables = hlo.module.stack_frames
        distinct = {each.metadata: each for each in hlo.records.values()}.values()
        places = {source_key(each): each for each in distinct}.values()
        frames = {frame for each in places for frame in source_lines(each, tables)}
        self.last_lines = {frame.file: frame.line for frame in sorted(frames)}
        others = {path for path in self.last_lines if not _is_framework(path)}
        own = {path for path in others if not is_library(path)}
        self._is_installed = not own  # the model is itself an installed package
        self.paths = sorted(own or others)
        self._names: dict[str, str | None] = {}
        self._frames: dict[Hashable, list[SourceLine]] = {}  # every layer has the same few

    def name(self, path: str) -> str | None:
        """None for a library's file."""
        if path not in self._names:
            is_own = not (_is_framework if self._is_installed else is_library)(path)
            self._names[path] = _shortest_name(path, self.paths) if is_own else None
        return self._names[path]

    def frames(self, each: Instruction, tables: StackFrames | None) -> list[SourceLine]:
        """The user's part of its call stack, innermost first."""
        known, key = self._frames if tables is self.tables else {}, source_key(each)
        if key not in known:
            known[key] = [it for it in source_lines(each, tables) if it.line and self.name(it.file)]
        return known[key]

    def origin(
        self, each: Instruction, frames: list[SourceLine], outer: SourceOrigin | None = None
    ) -> SourceOrigin | None:
        """`outer` is that of a call or a loop around it, to which its metadata may be relative."""
        if not (frames or outer):
            return None
        scopes = scope_of(each)
        if outer:
            frames = [*frames, *outer.stack]
            scopes = scopes if scopes[:1] == outer.scopes[:1] else outer.scopes + scopes
        primitive = op_name(each).partition(";")[0].rpartition("/")[2]
        # A call's own name may hold the transformations, as in `transpose(jvp(jit(softmax)))`.
        phase = "recomputed" if is_rematerialized(each) else phase_of((*scopes, primitive))
        # JAX repeats the outer frames for each transformation that an op has gone through.
        stack = tuple(dict.fromkeys(frames))
        return SourceOrigin(stack, scopes, primitive, phase, self.name(stack[0].file) or "")


def is_backward(origin: SourceOrigin | None) -> bool:
    return origin is not None and origin.phase in ("backward", "recomputed")


def indexes_in_a_loop(each: Instruction) -> bool:
    """Whether it is, or was in, a call like those by which `scan` reads and writes its stacks.

    JAX traces that once for each shape, so the ops inside may have the line of an earlier scan.
    """
    return bool(_SCAN_INDEXING.search(each.metadata))


def is_rematerialized(each: Instruction) -> bool:
    return ".remat" in each.name and bool(_REMATERIALIZED.search(each.name))


def is_library(path: str) -> bool:
    return bool(_INSTALLED.search(_slashed(path))) or _is_framework(path)


def _is_framework(path: str) -> bool:
    """hloscope itself is on the stack when it traces a function."""
    return path.startswith(_HLOSCOPE) or bool(_FRAMEWORK.search(_slashed(path)))


@lru_cache(maxsize=1 << 15)
def phase_of(scopes: tuple[str, ...]) -> Phase:
    """JAX names the forward pass `jvp(...)` and the backward pass `transpose(jvp(...))`."""
    if "rematted_computation" in scopes:
        return "recomputed"
    transforms = {name for scope in scopes for name in _TRANSFORM.findall(scope)}
    return "backward" if "transpose" in transforms else "forward" if transforms else "other"


def _shortest_name(path: str, paths: list[str]) -> str:
    parts = _slashed(path).split("/")
    others = [_slashed(each).split("/") for each in paths if each != path]
    for count in range(1, len(parts) + 1):
        others = [each for each in others if each[-count:] == parts[-count:]]
        if not others:
            return "/".join(parts[-count:])
    return path


def _slashed(path: str) -> str:
    return path.replace("\\", "/")
