"""One module's compilation, advanced as far as the questions asked of it need."""

import itertools
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from hloscope.errors import InputError
from hloscope.ir import Module
from hloscope.passes.context import Context
from hloscope.passes.pipeline import Compilation, run_passes
from hloscope.passes.trace import Step
from hloscope.views.problems import not_found
from hloscope.views.replays import Replays
from hloscope.views.snapshot import Index, Snapshot

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Session:
    """Safe to share between threads: a step that exists never waits for a later pass."""

    def __init__(self, module: Module, context: Context) -> None:
        self.module = module
        self.context = context
        self.memo: dict[object, Any] = {}
        self._passes = run_passes(module, context)
        self._advancing = threading.Lock()
        self._failure: Exception | None = None
        first = next(self._passes)
        self._steps = [first]
        self._snapshots = [Snapshot(Index(first.module))]

    @property
    def finished_steps(self) -> list[Step]:
        return self._steps.copy()

    def steps(self) -> Iterator[Step]:
        """Every step, each as soon as it is done."""
        for number in itertools.count():
            if not self._reach(number):
                return
            yield self._steps[number]

    def step(self, number: int) -> Step:
        if number < 0 or not self._reach(number):
            raise not_found(f"There is no step {number}.")
        return self._steps[number]

    def step_number(self, name: str) -> int:
        for number, step in enumerate(self.steps()):
            if step.name == name:
                return number
        names = ", ".join(step.name for step in self._steps)
        raise InputError(f"there is no pass {name!r}; choose from {names}")

    def snapshot(self, number: int, decision: int | None = None) -> Snapshot:
        """The module after a step, or after one of that step's decisions."""
        step = self.step(number)
        if decision is None:
            return self._snapshots[number]
        if not 0 <= decision < len(step.decisions):
            raise not_found(f"{step.name} has no decision {decision}.")
        return _replays(self, number).after(decision)

    @property
    def compilation(self) -> Compilation:
        return _compilation(self)

    @property
    def final(self) -> Snapshot:
        return self.snapshot(len(self.compilation.steps) - 1)

    def _reach(self, number: int) -> bool:
        """Run passes until step `number` exists. False if there is no such step."""
        while number >= len(self._steps):
            with self._advancing:
                if number < len(self._steps):
                    break
                if self._failure:
                    raise self._failure.with_traceback(None)
                try:
                    step = next(self._passes, None)
                except Exception as error:
                    self._failure = error
                    raise
                if step is None:
                    return False
                self._snapshots.append(self._snapshots[-1].followed_by(step.module))
                self._steps.append(step)
        return True


def memoized(
    view: Callable[Concatenate[Session, Arguments], Result],
) -> Callable[Concatenate[Session, Arguments], Result]:
    """Keep the results of a function of a session for as long as that session lives."""

    @wraps(view)
    def cached(session: Session, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        key = (view, args, *kwargs.items())
        if key not in session.memo:
            session.memo[key] = view(session, *args, **kwargs)
        return cast(Result, session.memo[key])

    return cached


@memoized
def _replays(session: Session, number: int) -> Replays:
    return Replays(session.step(number - 1).module, session.step(number).decisions)


@memoized
def _compilation(session: Session) -> Compilation:
    return Compilation(session.context, tuple(session.steps()))
