"""A compilation that the installed XLA makes on request. It is read back from its dump."""

from collections.abc import Collection, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from hloscope.cards import CARDS
from hloscope.dumps.dump import Dump
from hloscope.dumps.flags import flags_of
from hloscope.errors import InputError, UnsupportedHlo
from hloscope.home import cache_home
from hloscope.ingest import Found, find_modules_at
from hloscope.ir import Module, ShapeIndex
from hloscope.sessions.answers import Gaps
from hloscope.sessions.dump import DumpSession
from hloscope.sessions.variants import LayoutChoice, Target, Variant, row_major_results
from hloscope.validation.verifier import verify
from hloscope.xla import compiler, targets
from hloscope.xla.flags import inherited_flags, parse_flags, with_absolute_paths
from hloscope.xla.job import XlaJob, job_for, with_automatic_layouts

_DISABLED = "xla_disable_hlo_passes"
_NO_CARD = (
    "XLA compiled this without a card. With one it times its candidates, so it may choose other "
    "kernels for products, convolutions and sorts, with other scratch memory."
)
_LOWERED_FOR_A_CPU = (
    "JAX lowered this for a CPU, whose loop for random numbers costs a GPU far more than its own "
    f"code would. {targets.LOWER_FOR_A_GPU}"
)
_MADE_ROW_MAJOR = (
    "The results were made row-major, as JAX asks when it compiles, though the text of its "
    "lowering has other layouts."
)


@dataclass(frozen=True)
class XlaTarget:
    name: Target
    label: str
    missing: str  # how to get what it needs; empty if all is there


@dataclass(frozen=True)
class InstalledXla:
    version: str
    targets: list[XlaTarget]


class XlaSession(DumpSession):
    def __init__(self, folder: Path, module: Module, job: XlaJob, caveats: Sequence[str]) -> None:
        super().__init__(find_modules_at(folder, module.name)[0])
        self.folder, self.job, self._given, self._caveats = folder, job, module, caveats

    @property
    def module(self) -> Module:
        """As the user gave it. Step 0 is XLA's reading of it, in which names differ."""
        return self._given

    def row_major_results(self) -> list[LayoutChoice]:
        return row_major_results(self.module)

    def gaps(self) -> Gaps:
        gaps = super().gaps()
        return gaps._replace(caveats=[*gaps.caveats, *self._caveats])


def installed() -> InstalledXla:
    no_jax = "" if compiler.xla_version() else targets.GET_JAX
    no_plugin = "" if targets.has_gpu_compiler() else targets.GET_GPU_COMPILER
    cards = [XlaTarget(cast(Target, name), name.upper(), no_plugin) for name in CARDS]
    here = [
        XlaTarget("cpu", "This machine's CPU", no_jax),
        XlaTarget("gpu", "This machine's GPU", no_plugin),
    ]
    return InstalledXla(compiler.xla_version(), [*cards, *here])


def compiled(
    found: Found,
    variant: Variant,
    cache: Path | None = None,
    automatic: Collection[tuple[int | None, ShapeIndex]] = (),
) -> Generator[str, None, XlaSession]:
    """Until it has the session, it yields how far XLA is. Closing it stops XLA.

    XLA chooses the layouts of the `automatic` arrays: of a parameter or, with None, of the result.
    """
    found = found.loading_once()
    module, job = module_and_job(found, variant)
    job = with_automatic_layouts(job, module, automatic)
    passes = ".*" if variant.all_passes else ""
    try:
        folder = yield from compiler.dumped(module, job, passes, cache or cache_home() / "xla")
    except UnsupportedHlo as refusal:
        if not refusal.span:
            with suppress(UnsupportedHlo):
                verify(module)  # which names the line, if the module is malformed
        raise
    caveats = [_NO_CARD] * (job.target in CARDS)
    if _misprinted_results(found, variant):
        caveats.append(_MADE_ROW_MAJOR)
    if job.target != "cpu" and _has_threefry_loop(module):
        caveats.append(_LOWERED_FOR_A_CPU)
    caveats += flag_notes(found, job, compiler.dropped_flags(folder))
    return XlaSession(folder, module, job, caveats)


def _has_threefry_loop(module: Module) -> bool:
    """Nothing names it, but its state ends with the cipher's two lists of rotations."""
    callers = (each for body in module.computations.values() for each in body.callers)
    states = (each.shape.elements for each in callers if each.opcode == "while")
    return any([*map(str, state[-2:])] == ["u32[4]{0}"] * 2 for state in states)


def flag_notes(found: Found, job: XlaJob, refused: Sequence[str]) -> list[str]:
    """On the flags of a dump that its input was compiled again without."""
    written = _written_flags(Dump(found.dump, found.load))
    fixed = targets.compiler_options(job.target)
    withheld = sorted(written.keys() - dict(job.flags).keys() - fixed.keys())
    reasons = {
        f"XLA {compiler.xla_version()} lacks them, or their values": sorted(refused),
        "they can name files or plug-ins, so only --xla-flag sets them": withheld,
    }
    return [
        f"Some of the dump's flags were left out, since {why}: {', '.join(names)}."
        for why, names in reasons.items()
        if names
    ]


def _written_flags(dump: Dump) -> dict[str, str]:
    return flags_of(dump).get("debug_options", {})


def module_and_job(found: Found, variant: Variant) -> tuple[Module, XlaJob]:
    """The module with the variant's layouts, and its job. A dump's flags are the defaults."""
    is_tiled = variant.tile_transposes and variant.pad_tiles
    fuses = variant.forbidden_fusions or variant.forced_fusions or variant.tensor_core_fusion
    if fuses or not is_tiled:
        raise InputError("only hloscope's compiler takes choices about fusions and tiles")
    found = found.loading_once()
    variant = replace(variant, layouts=(*_misprinted_results(found, variant), *variant.layouts))
    module, dump = variant.applied_to(found.load()), Dump(found.dump, found.load)
    is_own = variant.target == "own"
    target = nearest_target(dump) if is_own else variant.target
    flags = inherited_flags(_written_flags(dump), target)
    flags |= with_absolute_paths(parse_flags(variant.xla_flags))
    if "xla_dump_to" in flags:
        raise InputError(
            "hloscope sets xla_dump_to itself. `compile --dump FOLDER` keeps the dump."
        )
    if disabled := [name for name in (flags.get(_DISABLED), *variant.disabled_passes) if name]:
        flags[_DISABLED] = ",".join(disabled)
    config = dump.side_text("gpu_target_config.pbtxt") if is_own else ""
    return module, job_for(module, target, flags, config)


def _misprinted_results(found: Found, variant: Variant) -> list[LayoutChoice]:
    """A lowering's header repeats the layouts inferred for its root, which JAX never asks for.

    Layouts are meant where XLA wrote the header, where it departs from the root, or if chosen.
    """
    module = found.load()
    is_from_xla = found.dump or any(name.startswith("allow_spmd_") for name in module.attrs)
    if is_from_xla or module.signature.result != module.entry.root.shape:
        return []
    chosen = {each.shape_index for each in variant.layouts if each.parameter is None}
    return [each for each in row_major_results(module) if each.shape_index not in chosen]


def nearest_target(dump: Dump) -> Target:
    """The target that is most like the dump's own; an H100 where it names none."""
    if dump.device == "TPU":
        raise InputError("this was compiled for a TPU, for which there is no compiler here")
    if dump.device == "CPU":
        return "cpu"
    return cast(Target, next((name for name in CARDS if name.upper() in dump.device), "h100"))
