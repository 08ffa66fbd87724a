"""The functions that a dump holds several compilations of, and why each was compiled again."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from hloscope import labels
from hloscope.dumps.dump import Dump
from hloscope.dumps.flags import flags_of
from hloscope.dumps.recompilation import (
    RETRACING,
    CacheKey,
    Cause,
    InputChange,
    body_changes,
    cache_key,
    key_changes,
)
from hloscope.errors import HloError
from hloscope.ingest import Found
from hloscope.ingest.forms import load_first
from hloscope.ir import Instruction, Module
from hloscope.meshes.discovery import mesh_of
from hloscope.meshes.specs import SpecReader

QUICK_BYTES = 16 << 20  # of modules to read, where nobody has asked about recompilations
_CANDIDATES = 16  # the latest compilations, among which the most alike is looked for
_MANY = 20  # compilations, which take long even where each is of one operation
_CLAUSES, _VALUES, _WIDTH = 4, 5, 60

_IDENTICAL = (
    "Identical modules differ in what HLO does not show: a weak type (1.0 against an array), the "
    "device, an unused argument, or a function that is defined anew for each call. "
    "JAX_EXPLAIN_CACHE_MISSES=1 tells which."
)
_STATIC = (
    "A static argument, or a value that the function closes over, is compiled in. Pass it as an "
    "array instead, unless shapes or Python's branches depend on it."
)
_REMEDIES: dict[Cause, str] = {
    "arguments": "The structure of the arguments is compiled in, and JAX drops the unused ones.",
    "shape": "Pad the arrays to a few sizes.",
    "dtype": "Cast the arguments before the call.",
    "sharding": "Place the arguments alike before the first call, with jax.device_put.",
    "weak type": "A Python scalar is weakly typed and an array is not: pass the same in each call.",
    "constant": _STATIC,
    "operations": _STATIC,
}


@dataclass(frozen=True)
class Recompiled:
    """A compilation that was not the function's first."""

    module: int  # XLA's number
    choice: int  # its place among the dump's modules
    like: int | None  # the earlier module that is most alike; None if this one was not read
    like_choice: int | None
    identical: bool
    changes: list[InputChange]
    why: str


@dataclass(frozen=True)
class Recompilation:
    name: str
    times: int
    summary: str
    remedies: list[str]
    again: list[Recompiled]
    is_minor: bool  # an operation outside any jit, for a few shapes, as almost every program has


class _Compilation(NamedTuple):
    module: int
    choice: int
    key: CacheKey | None  # None if it was not read


def recompilations(found: list[Found], most_bytes: float = math.inf) -> list[Recompilation]:
    """The largest first. Modules beyond `most_bytes` are counted, but not read."""
    # A profile holds every program of its process, even those that `profile=True` compiled earlier.
    has_dump = any(each.dump and not each.program for each in found)
    namesakes = defaultdict(list)
    for choice, each in enumerate(found):
        if each.dump and each.dump.numbers and not (has_dump and each.program):
            process = PurePosixPath(each.dump.stages[0].file.name).parent
            namesakes[process, each.name].append((each.dump.numbers[0], choice))

    @lru_cache(maxsize=4)  # `Found.load` may keep every module
    def load(choice: int) -> Module:
        dumped = found[choice].dump
        assert dumped
        return load_first(dumped.stages[0].file)

    def key(choice: int) -> CacheKey | None:
        nonlocal most_bytes
        if found[choice].size > most_bytes:
            return None
        most_bytes -= found[choice].size
        try:
            files = flags_of(Dump(found[choice].dump, found[choice].load)).values()
            flags = {name: value for each in files for name, value in each.items()}
            return cache_key(module := load(choice), flags, _sharding_words(module))
        except HloError:
            return None

    repeated = [(name, sorted(each)) for (_, name), each in namesakes.items() if len(each) > 1]
    repeated.sort(key=lambda entry: -sum(found[choice].size for _, choice in entry[1]))
    functions = [
        _recompilation(name, function, load)
        for name, numbers in repeated
        for function in _by_function([_Compilation(*each, key(each[1])) for each in numbers])
        if len(function) > 1
    ]
    return sorted(functions, key=lambda each: each.is_minor)


def _sharding_words(module: Module) -> Callable[[Instruction], str]:
    specs = SpecReader(module, mesh := mesh_of([module], 1))

    def words(parameter: Instruction) -> str:
        if not (found := specs.of(parameter)):
            return "no sharding"
        if mesh.devices == 1:
            return "committed to a device"
        if len(found) == 1 and found[0] and mesh.is_named:
            return f"{found[0]} on {mesh}"
        return str(parameter.attrs.get("sharding", found))

    return words


def _by_function(namesakes: list[_Compilation]) -> list[list[_Compilation]]:
    functions = defaultdict(list)
    for each in namesakes:
        functions[each.key and each.key.definition].append(each)
    return [*functions.values()] if len(functions.keys() - {None}) > 1 else [namesakes]


def _recompilation(
    name: str, compilations: list[_Compilation], load: Callable[[int], Module]
) -> Recompilation:
    again = [
        _recompiled(each, compilations[:n], load) for n, each in enumerate(compilations) if n > 0
    ]
    changes = [change for each in again for change in each.changes]
    twins: dict[int | None, list[int | None]] = {}
    for each in again:
        if each.identical:
            twins.setdefault(each.like, [each.like]).append(each.module)
    elided = {each.module for each in compilations if each.key and each.key.has_elided_constants}
    clauses = _shortened(list(_clauses(changes)), "change")
    clauses += _shortened(
        [
            f"modules {_listed(each)} are {_identical(first in elided)}"
            for first, each in twins.items()
        ],
        "such group",
    )
    if unexplained := [each.module for each in again if not (each.changes or each.identical)]:
        noun = "modules" if unexplained[1:] else "module"
        clauses.append(f"the cause is unknown for {noun} {_listed([*unexplained])}")
    remedies = [_REMEDIES[each.cause] for each in changes if each.cause in _REMEDIES]
    return Recompilation(
        name,
        len(compilations),
        f"{name}, {len(compilations):,} times: {'; '.join(clauses)}",
        [*dict.fromkeys(remedies), *[_IDENTICAL] * bool(twins)],
        again,
        len(compilations) < _MANY and all(each.key and each.key.is_eager for each in compilations),
    )


def _recompiled(
    new: _Compilation, earlier: list[_Compilation], load: Callable[[int], Module]
) -> Recompiled:
    module, choice, key = new
    known = [(each, each.key) for each in earlier if each.key]
    if not (key and known):
        return Recompiled(
            module, choice, None, None, False, [], "unknown: it or the first was not read"
        )
    for old, old_key in known:
        if (old_key.fingerprint, old_key.flags) == (key.fingerprint, key.flags):
            why = f"it and module {old.module} are {_identical(key.has_elided_constants)}"
            return Recompiled(module, choice, old.module, old.choice, True, [], why)
    old, old_key = min(
        reversed(known[-_CANDIDATES:]),
        key=lambda rival: (len(key_changes(rival[1], key)), key.distance(rival[1])),
    )
    changes = key_changes(old_key, key)
    if not any(each.cause in RETRACING for each in changes):
        changes += body_changes(load(old.choice), load(choice))
    why = "; ".join(_shortened(list(_clauses(changes)), "change")) or "its instructions differ"
    return Recompiled(
        module, choice, old.module, old.choice, False, changes, f"since module {old.module}, {why}"
    )


def _identical(has_elided_constants: bool) -> str:
    return "identical" + ", unless in constants that the dump leaves out" * has_elided_constants


def _clauses(changes: list[InputChange]) -> Iterator[str]:
    """The values that a subject took follow each other, and subjects that took the same are one."""
    values: dict[tuple[Cause, str], list[str]] = {}
    for each in changes:
        taken = values.setdefault((each.cause, each.subject), [each.before])
        taken += [each.after] * (each.after != taken[-1])
    subjects = defaultdict(list)
    for (cause, subject), taken in values.items():
        subjects[cause, *taken].append(subject)
    for (kind, *taken), (first, *others) in subjects.items():
        shown = [labels.clip(each, _WIDTH) for each in taken]
        shown[_VALUES - 2 : -1] = ["…"] if len(shown) > _VALUES else shown[_VALUES - 2 : -1]
        who = first + f" and {len(others):,} more" * bool(others)
        if kind == "weak type":
            yield f"{who} is used as {', then as '.join(shown)}, a sign that its weak type changed"
        else:
            yield f"{who} went from {' to '.join(shown)}"


def _shortened(clauses: list[str], noun: str) -> list[str]:
    rest = len(clauses) - _CLAUSES
    return clauses if rest < 2 else [*clauses[:_CLAUSES], labels.counted(rest, f"more {noun}")]


def _listed(modules: list[int | None]) -> str:
    *first, last = map(str, modules)
    if len(first) > _VALUES:
        first, last = first[:_VALUES], f"{len(modules) - _VALUES:,} more"
    return f"{', '.join(first)} and {last}" if first else last
