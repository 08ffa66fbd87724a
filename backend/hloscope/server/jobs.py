"""What runs inside workers: views of stored modules, whose sessions are kept between requests."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import IO, Any, TypeVar
from weakref import WeakValueDictionary

from hloscope import labels
from hloscope.advice.trials import Advice, advice_for
from hloscope.errors import HloError
from hloscope.ingest import Found, find_modules_at
from hloscope.runs import bisection, running
from hloscope.runs.bisection import Bisection, BisectRequest
from hloscope.runs.running import Phase, RunReport, RunRequest
from hloscope.runs.xla import run_with_xla
from hloscope.server import measurements, results
from hloscope.server.migrations import joined_choice
from hloscope.server.problems import MAX_EDITED_CHARACTERS, Problem, Refusal, not_found, problem_of
from hloscope.server.workspace import Stored
from hloscope.sessions import xla
from hloscope.sessions.answers import Compiler, Provenance
from hloscope.sessions.compiler.opening import and_clone
from hloscope.sessions.opening import is_compiled, open_session
from hloscope.sessions.session import Session
from hloscope.sessions.variants import Variant
from hloscope.views import timeline
from hloscope.views.summary import summary
from hloscope.xla import process
from hloscope.xla.flags import require_confined

Result = TypeVar("Result")

_MAX_LESSON_LINES = 12
_MAX_SKIPPED = 8

# Requests for a new module come in bursts, and one of them should parse it for all.
_opening: WeakValueDictionary[Path, threading.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class ModuleInfo:
    id: str
    name: str  # of the file
    module: str
    lesson: str  # the comment that the text opens with
    choices: list[str]  # the file's modules
    variant: Variant
    compiler: Compiler  # whose passes the steps are
    provenance: Provenance
    hardware: str
    is_compiled: bool  # whether the file holds what a compiler made, shown or not
    is_dump: bool
    names: list[str]  # of the modules in `choices`
    position: int  # among the modules of its `source`
    skipped: list[Problem]  # why the files before the first module in `choices` did not open


def view(stored: Stored, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_open(stored), *arguments)


def finished_view(stored: Stored, function: Callable[[Session], Result]) -> Result:
    return results.worked_out(stored, _open(stored), function)


def kept_view(stored: Stored, function: Callable[[Session], Result]) -> Result | None:
    return results.kept(stored, _open(stored), function)


def prepare_graphs(stored: Stored) -> Iterator[None]:
    """It lets the summary go first, which a user waits for. A dump's steps do not stay parsed."""
    if not (session := _open(stored)).is_on_disk:
        if not kept_view(stored, summary):
            summary(session)
        yield from timeline.prepare_graphs(session)


def view_both(one: Stored, other: Stored, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_open(one), _open(other), *arguments)


def view_file(stored: Stored, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_found(stored.path, stored.name)[0], *arguments)


def against_clone(
    session: Session, plain: bool, function: Callable[..., Result], *arguments: Any
) -> Result:
    return function(*and_clone(session, plain), *arguments)


def describe(stored: Stored, id: str) -> ModuleInfo:
    session = _open(stored)
    module = session.module
    lines = (module.source.text if module.source else "").split("\n", _MAX_LESSON_LINES)[:-1]
    comment = [line[2:].strip() for line in takewhile(lambda line: line.startswith("//"), lines)]
    lesson = " ".join(comment[comment.index("") + 1 :]) if "" in comment else ""
    found, skipped = _found(stored.path, stored.name)
    choices = [f"{each.label} ({labels.size(each.size)})" for each in found]
    chosen = found[stored.variant.choice]
    return ModuleInfo(
        id,
        stored.name,
        module.name,
        lesson,
        choices,
        stored.variant,
        session.compiler,
        session.provenance,
        session.hardware,
        is_compiled(chosen),
        chosen.dump is not None,
        [each.name for each in found],
        chosen.position,
        skipped,
    )


def migrated(stored: Stored) -> Stored:
    choice = joined_choice(_found(stored.path, stored.name)[0], stored.variant.choice)
    return stored._replace(variant=replace(stored.variant, choice=choice), counts_numbers=False)


def compile_with_xla(stored: Stored) -> Iterator[Phase]:
    """Compiles with progress, and can be cancelled. Opening then finds the dump in the cache."""
    require_confined(stored.variant.xla_flags)
    phases = xla.compiled(_chosen(stored), stored.variant, stored.xla_dumps)
    with _unless_deleted(stored), closing(phases):
        yield from map(Phase, phases)


def advise(stored: Stored) -> Iterator[str | Advice]:
    """How far XLA is, so that it can be given up, and last the advice."""
    require_confined(stored.variant.xla_flags)
    with _unless_deleted(stored):
        yield (yield from advice_for(_chosen(stored), stored.variant, stored.xla_dumps))


@contextmanager
def _unless_deleted(stored: Stored) -> Iterator[None]:
    """If the upload is deleted while XLA compiles it, XLA makes its folder again for the dump."""
    try:
        yield
    except OSError:
        if stored.path.exists():
            raise
    finally:
        if not stored.path.exists():
            shutil.rmtree(stored.xla_dumps, ignore_errors=True)
            with suppress(OSError):
                stored.path.parent.rmdir()
    if not stored.path.exists():
        raise not_found(f"{stored.name} has been deleted.")


def installed_xla() -> xla.InstalledXla:
    """Whoever asks is about to choose a target, so XLA is started too."""
    process.prepare()
    return xla.installed()


def source_text(session: Session) -> str:
    source = session.module.source
    text = source.text if source else str(session.module)
    if len(text) > MAX_EDITED_CHARACTERS:
        limit = labels.size(MAX_EDITED_CHARACTERS)
        raise Refusal(Problem("too-large", f"The editor takes at most {limit} of text."))
    return text


def run(
    stored: Stored, request: RunRequest, files: list[Path], output: Path
) -> Iterator[Phase | RunReport]:
    with _reading(files) as streams:
        found, variant = _chosen(stored), stored.variant
        if request.compiler == "xla":
            yield from run_with_xla(found, variant, request, streams, output)
        else:
            session, is_dump = _open(stored), found.dump is not None
            module = running.share_of(session) if request.one_device else session.module
            for event in running.run(module, variant.options, request, streams, output, is_dump):
                if isinstance(event, RunReport) and not request.one_device:  # no view has those
                    measurements.keep_run(stored, event)
                yield event


def bisect(
    stored: Stored, request: BisectRequest, files: list[Path], output: Path
) -> Iterator[Phase | Bisection]:
    with _reading(files) as streams:
        yield from bisection.bisect(_open(stored), request, streams, output)


@contextmanager
def _reading(files: list[Path]) -> Iterator[list[IO[bytes]]]:
    """Errors about an open file name no path."""
    with ExitStack() as stack:
        yield [stack.enter_context(file.open("rb")) for file in files]


def _open(stored: Stored) -> Session:
    with _opening.setdefault(stored.path, threading.Lock()):
        if isinstance(session := _session(stored), xla.XlaSession):
            try:
                os.utime(session.folder)  # the cache keeps the most recently used
            except FileNotFoundError:  # pruned, or deleted with an upload that has come again
                _session.cache_clear()
                session = _session(stored)
        measurements.catch_up(session, stored)
        return session


@lru_cache(maxsize=6)
def _session(stored: Stored) -> Session:
    with _unless_deleted(stored):
        return open_session(_chosen(stored), stored.variant, stored.gpu, stored.xla_dumps)


def _chosen(stored: Stored) -> Found:
    (found, _), choice = _found(stored.path, stored.name), stored.variant.choice
    if not 0 <= choice < len(found):
        raise not_found(f"{stored.name} has no module number {choice}.")
    return found[choice]


@lru_cache(maxsize=4)
def _found(path: Path, name: str) -> tuple[list[Found], list[Problem]]:
    """Variants of one module share what has been parsed."""
    if not path.exists():
        raise not_found(f"{name} has been deleted.")
    return _readable_first([each.loading_once() for each in find_modules_at(path, name)])


def _readable_first(found: list[Found]) -> tuple[list[Found], list[Problem]]:
    """Moves the leading files that do not parse to the end, and gives their faults.

    If none of the first few parses, the order stays, so that opening fails with the first fault.
    """
    faults = []
    starts = [number for number, each in enumerate(found) if each.position == 0]
    for start in starts[: _MAX_SKIPPED + 1] if len(starts) > 1 else ():
        try:
            found[start].load()
        except HloError as error:
            faults.append(replace(problem_of(error), file=(error.source or found[start]).name))
        else:
            return found[start:] + found[:start], faults
    return found, []
