"""What `explore` and `explain` take: a JAX function, a lowering, a module, a path or text."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hloscope.errors import InputError, UnsupportedHlo
from hloscope.ingest.protos import hlo_proto
from hloscope.ir import Module
from hloscope.ir.shapes import row_major
from hloscope.passes.copies import EntryLayout, with_entry_layouts
from hloscope.text import parse
from hloscope.xla.targets import dumped_emitter

_PROFILED_RUNS = 5


def is_path(subject: Any) -> bool:
    return isinstance(subject, os.PathLike) or (
        isinstance(subject, str) and os.path.exists(subject)
    )


def is_traced(subject: Any) -> bool:
    """Whether it is a function, which hloscope traces itself. A compiled one can be called too."""
    return callable(subject) and not hasattr(subject, "as_text")


def is_executable(subject: Any) -> bool:
    return hasattr(subject, "memory_analysis")


@contextmanager
def as_dump(compiled: Any) -> Iterator[Path]:
    """A temporary folder: an executable's module, and its buffer assignment if JAX has it."""
    with tempfile.TemporaryDirectory() as temporary:
        executable = compiled.runtime_executable()
        module, is_cpu = executable.hlo_modules()[0], executable.client.platform == "cpu"
        stem = f"{temporary}/module_0000.{'cpu_' * is_cpu}after_optimizations"
        Path(f"{stem}.txt").write_text(compiled.as_text(), "utf-8")
        if buffers := getattr(
            compiled.memory_analysis(), "serialized_buffer_assignment_proto", b""
        ):
            proto = hlo_proto(module.as_serialized_hlo_module_proto(), buffers)
            Path(f"{stem}.hlo.pb").write_bytes(proto)
        yield Path(temporary)


def named_text(subject: Any, args: tuple[Any, ...], xla_target: str | None) -> tuple[str, bytes]:
    """The name and contents of a file that would hold the subject."""
    if xla_target not in (None, "own") and is_traced(subject):
        subject = _lowered_for("cpu" if xla_target == "cpu" else "cuda", subject, args)
    if isinstance(subject, str):
        return "module.hlo", subject.encode()
    module = subject if isinstance(subject, Module) else _module_of(subject, args)
    return f"{module.name}.hlo", str(module).encode()


def lowering(subject: Any, args: tuple[Any, ...]) -> Any:
    if not (hasattr(subject, "compile") or callable(subject)):
        raise TypeError(f"hloscope needs a function or a lowering here, not {subject!r:.80}")
    import jax

    if isinstance(subject, jax.stages.Compiled):
        raise TypeError("XLA dumps its passes while it compiles: pass the function or its lowering")
    if not hasattr(subject, "as_text"):
        subject = (subject if hasattr(subject, "lower") else jax.jit(subject)).lower(*args)
    return getattr(subject, "lowered", subject)  # Flax NNX and Equinox wrap JAX's


def _lowered_for(platform: str, function: Any, args: tuple[Any, ...]) -> Any:
    """JAX lowers random numbers, cumulative sums and linear algebra in a way for each platform."""
    import jax

    jitted = function if hasattr(function, "lower") else jax.jit(function)
    if not hasattr(jitted, "trace"):
        raise InputError("a target needs a plain function or one from jax.jit, to lower it anew")
    traced = jitted.trace(*args)
    try:
        return traced.lower(lowering_platforms=(platform,))
    except Exception as error:  # JAX raises all kinds
        is_callback = "different from the lowering platform" in str(error)
        hint = "A callback can be lowered only for JAX's own device." * is_callback
        raise UnsupportedHlo(f"JAX cannot lower this for {platform}: {error}", hint=hint) from error


@contextmanager
def compiled_by_jax(subject: Any, args: tuple[Any, ...], profile: bool) -> Iterator[Path]:
    """A temporary folder with the dump of every pass of JAX's own compilation, and its profile.

    Options, unlike XLA_FLAGS, work after JAX has started.
    """
    import jax

    lowered = lowering(subject, args)
    emitter = dumped_emitter(is_cpu=jax.default_backend() == "cpu")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "xla_dump")
        options = {
            "xla_dump_to": str(folder),
            "xla_dump_hlo_as_text": True,
            "xla_dump_hlo_pass_re": ".*",
            # What JAX finds in its persistent cache goes through no pass. Of these options, only
            # this one is part of the key.
            "xla_dump_emitter_re": f"{emitter}|{secrets.token_hex(8)}",
        }
        compiled = lowered.compile(options)
        if not folder.exists():
            raise UnsupportedHlo("XLA wrote no dump here: does it compile on another machine?")
        if profile:
            _record(subject, compiled, args, folder)
        yield folder


def _record(subject: Any, compiled: Any, args: tuple[Any, ...], folder: Path) -> None:
    import jax

    if type(subject).__module__.startswith("flax."):
        raise InputError(
            "profile=True calls the function several times, which would change a model's state: "
            "pass a function of arrays, as nnx.split and nnx.merge make"
        )
    # An executable takes no static arguments, so a function that has some compiles once more.
    has_static = callable(subject) and jax.tree.structure((args, {})) != compiled.in_tree
    function = subject if has_static else compiled
    donates = any(each.donated for each in jax.tree.leaves(compiled.args_info))

    def spared(leaf: Any) -> Any:
        """A run deletes the arrays that it is donated, and writes to its Refs."""
        if isinstance(leaf, jax.Ref):
            return jax.new_ref(leaf[...])
        return leaf.copy() if donates and isinstance(leaf, jax.Array) else leaf

    def run() -> None:
        given = jax.tree.map(spared, args)
        results = function(*given)
        written = [leaf[...] for leaf in jax.tree.leaves(given) if isinstance(leaf, jax.Ref)]
        jax.block_until_ready((results, written))  # type: ignore[no-untyped-call]

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    run()  # warms the caches
    with jax.profiler.trace(folder, profiler_options=options):
        for _ in range(_PROFILED_RUNS):
            run()


def _module_of(subject: Any, args: tuple[Any, ...]) -> Module:
    if not (hasattr(subject, "as_text") or callable(subject)):
        raise TypeError(f"hloscope takes a function, a lowering, a path or text, not {subject!r}")
    import jax

    if isinstance(subject, jax.stages.Compiled):
        return parse(subject.as_text() or "")
    module = parse(lowering(subject, args).as_text("hlo", debug_info=True))
    # The text may give a transposed result another layout, but JAX asks for row-major.
    results = module.signature.result.leaves()
    return with_entry_layouts(
        module, [EntryLayout(None, index, row_major(leaf.rank)) for index, leaf in results]
    )
