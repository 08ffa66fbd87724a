"""Tells what one file is, and finds the modules in it."""

from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from hloscope.errors import HloError, Source
from hloscope.ingest import binaries, conversion, escapes, landmarks, lookalikes, pastes, protos
from hloscope.ingest.excerpts import ExcerptReader
from hloscope.ingest.files import File, decoded
from hloscope.ingest.out_of_memory import BUFFER_LIST, out_of_memory
from hloscope.ingest.rematerialization import WARNING, rematerialization
from hloscope.ingest.stablehlo import stablehlo_modules
from hloscope.ir import Module
from hloscope.profiles.profile import Profile, Program


class Stage(NamedTuple):
    """A file in which XLA dumped a whole module."""

    file: File
    title: str  # such as `fusion.after_cse.before_dce` or `after_optimizations`
    number: int | None = None  # of a stage inside a pipeline
    device: str = ""  # such as `cpu` or `sm_9.0a_gpu`, where the name tells

    @property
    def is_proto(self) -> bool:
        return self.file.name.endswith(".pb")


class Dumped(NamedTuple):
    """All that a dump folder holds about one module."""

    stages: tuple[Stage, ...]  # in order
    others: dict[str, File]  # by what follows the module's name, such as `thunk_sequence.txt`
    numbers: tuple[int, ...] = ()  # XLA's: a pass that clones the module gives it another
    sizes: tuple[int, ...] = ()  # of the first file under each of those numbers
    is_mixed: bool = False  # whether steps were left out, because several runs wrote them


class Found(NamedTuple):
    """A module that has been located, but not yet parsed."""

    name: str  # empty where the text has no header
    label: str  # for a list to choose from
    size: int  # of its text or file, in bytes
    load: Callable[[], Module]
    dump: Dumped | None = None
    position: int = 0  # among the modules of its file
    profiles: tuple[Profile | HloError, ...] = ()  # that came with it, or why one cannot be read
    program: Program | None = None  # where it is from the last of `profiles`

    def loading_once(self) -> "Found":
        return self._replace(load=cache(self.load))


def load_first(file: File) -> Module:
    return modules_in(file)[0].load()


def modules_in(file: File) -> list[Found]:
    """At least one module, or an HloError that says what the file is instead."""
    data = file.read()
    if binary := _in_binary(data, file.name):
        return [binary]
    source = Source(file.name, decoded(data))
    quoted = (_in_binary(each, file.name) for each in binaries.bytes_literals(source.text))
    located = [(each, 0) for each in quoted if each] or _in_text(source)
    if not located:
        raise out_of_memory(source) or rematerialization(source) or lookalikes.refusal(source)
    repeats = Counter(found.label for found, _ in located)
    numbers: Counter[str] = Counter()
    labelled: list[Found] = []
    for found, line in located:
        numbers[found.label] += 1
        if repeats[found.label] > 1:
            place = f" (line {line})" if line else ""
            found = found._replace(label=f"{found.label} #{numbers[found.label]}{place}")
        labelled.append(found._replace(position=len(labelled)))
    return labelled


def _in_binary(data: bytes, name: str) -> Found | None:
    if (module := protos.module_name(data)) is not None:
        return Found(module, module, len(data), partial(conversion.from_proto, data, name))
    bytecode = binaries.exported_module(data, name) or data
    if not bytecode.startswith(conversion.BYTECODE_MAGIC):
        return None
    load = partial(conversion.from_stablehlo, bytecode, Source(name, ""))
    return Found("main", "StableHLO bytecode", len(data), load)


def _in_text(source: Source, layers: int = 0) -> list[tuple[Found, int]]:
    """Each module with the line that it starts on."""
    text = source.text
    # Reports and drawings quote instructions, which must not be taken for a fragment.
    only_quotes = not landmarks.MODULE_WORDS.search(text) and bool(
        lookalikes.recognise(text) or BUFFER_LIST.search(text) or WARNING.search(text)
    )
    if layers < escapes.MAX_LAYERS and not only_quotes:
        unescaped = [
            (found._replace(load=partial(literal.load, found.load)), literal.line)
            for literal in escapes.string_literals(source)
            for found, _ in _in_text(literal.source, layers + 1)
        ]
        if unescaped:
            return unescaped
    excerpts = pastes.whole_modules(text)
    # HLO may quote MLIR within a line, as for a Pallas kernel.
    has_both = text.startswith("module @") or "\nmodule @" in text
    programs = stablehlo_modules(text) if has_both or not excerpts else []
    if not (excerpts or programs or only_quotes):
        excerpts = pastes.partial_modules(text)
    return [
        *(_found(each, partial(_parse, each, source), "HLO without a header") for each in excerpts),
        *(_found(each, partial(_convert, each, source), "StableHLO") for each in programs),
    ]


def _found(excerpt: pastes.Excerpt, load: Callable[[], Module], kind: str) -> tuple[Found, int]:
    return Found(excerpt.name, excerpt.name or kind, len(excerpt.text), load), excerpt.line


def _parse(excerpt: pastes.Excerpt, source: Source) -> Module:
    return ExcerptReader(excerpt.text, source, excerpt.line).read()


def _convert(excerpt: pastes.Excerpt, source: Source) -> Module:
    padded = "\n" * (excerpt.line - 1) + excerpt.text  # so that MLIR counts the user's lines
    return conversion.from_stablehlo(padded.encode(), source)
