"""`hloscope.explain`: the figures of a compilation, for a script or a test."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from hloscope import subjects
from hloscope.errors import InputError
from hloscope.ingest import find_modules, find_modules_at
from hloscope.ingest.choosing import matching
from hloscope.ir import Module
from hloscope.sessions.opening import open_session
from hloscope.sessions.recompilations import QUICK_BYTES, recompilations
from hloscope.sessions.variants import Target, Variant
from hloscope.views.explanation import explanation


def explain(
    subject: Any,
    *args: Any,
    xla: bool = False,
    target: Target | None = None,
    xla_flags: Sequence[str] = (),
    module: str | int | None = None,
    profile: bool = False,
) -> dict[str, Any]:
    """The record that `hloscope explain --json` prints, for any subject of `explore`.

    With `xla`, XLA compiles it: a function for JAX's own device, unless `target` names another.
    Each of `xla_flags` is NAME=VALUE. `module` picks one of a dump's, by name or number.
    With `profile`, JAX runs a function a few times, and XLA's kernels have measured times.
    """
    if xla_flags and not xla:
        raise InputError("xla_flags needs xla=True")
    if profile and (target or xla_flags or subjects.is_path(subject)):
        raise InputError(
            "profile=True runs a function as JAX compiles it: without target or xla_flags"
        )
    variant = Variant(target=target or "h100")
    if xla:
        flags = tuple(xla_flags)
        variant = Variant(target=target or "own", compiler="xla", xla_flags=flags, all_passes=True)
    with ExitStack() as cleanup:
        if subjects.is_path(subject):
            found = find_modules_at(subject)
        elif subjects.is_executable(subject) and not (profile or target or xla_flags):
            found = find_modules_at(cleanup.enter_context(subjects.as_dump(subject)))
            variant = Variant()
        elif profile or (xla and not (target or xla_flags or isinstance(subject, str | Module))):
            folder = cleanup.enter_context(subjects.compiled_by_jax(subject, args, profile))
            found, variant = find_modules_at(folder), Variant()
        else:
            name, text = subjects.named_text(subject, args, variant.target if xla else None)
            found = find_modules(text, name)
        chosen = found if module is None else matching(found, str(module))
        session = open_session(chosen[0], variant)
        return explanation(session, recompilations=recompilations(found, QUICK_BYTES))
