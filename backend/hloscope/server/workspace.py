"""What users upload, kept as it came in a folder that only its owner can read.

    workspace/FORMAT/UPLOAD/data             the file
                            about.json       written last: an upload exists once this does
                            VARIANT.json     other choices for compiling it
                            inputs/, runs/   arrays given to runs, and their results

Ids are hashes or random, and are the only part of a request that reaches a path.
"""

import hashlib
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from pydantic import TypeAdapter, ValidationError

from hloscope.hardware import Hardware
from hloscope.views.problems import not_found
from hloscope.views.variants import Variant

FORMAT = "v1"
_KEPT_FILES = 8  # of inputs and of results, for each upload
_ABANDONED_SECONDS = 24 * 3600  # another server may be using the same workspace
_MODULE_ID = re.compile(r"([0-9a-f]{16})(?:-([0-9a-f]{12}))?")
_FILE_ID = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class Upload:
    id: str
    name: str
    bytes: int
    opened: float  # seconds since the epoch


class Stored(NamedTuple):
    """All that a worker needs to find a module and compile it."""

    path: Path
    name: str
    variant: Variant
    gpu: Hardware | None = None  # where the variant asks for it: only the runner opens the card

    @property
    def upload(self) -> str:
        return self.path.parent.name


_UPLOAD, _VARIANT = TypeAdapter(Upload), TypeAdapter(Variant)


class Workspace:
    def __init__(self, home: Path) -> None:
        (home / "workspace").mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root = home / "workspace" / FORMAT
        self._root.mkdir(exist_ok=True)
        for folder in self._root.iterdir():  # what a killed server left half done
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    _remove_unless_published(folder)

    async def receive(self, name: str, chunks: AsyncIterable[bytes]) -> Stored:
        """Store a file, which is not listed or found until it is published."""
        hash = hashlib.blake2b(digest_size=8)
        with self._scratch() as file:
            async for chunk in chunks:
                hash.update(chunk)
                file.write(chunk)
            path = self._root / hash.hexdigest() / "data"
            _commit(file, path)
        return Stored(path, name, Variant())

    def publish(self, stored: Stored) -> Upload:
        upload = Upload(stored.upload, stored.name, stored.path.stat().st_size, time.time())
        self._write(stored.path.with_name("about.json"), _UPLOAD.dump_json(upload))
        return upload

    def discard(self, stored: Stored) -> None:
        _remove_unless_published(stored.path.parent)

    def uploads(self) -> list[Upload]:
        """Newest first."""
        found = []
        for path in self._root.glob("*/about.json"):
            with suppress(OSError, ValidationError):
                found.append(_UPLOAD.validate_json(path.read_bytes()))
        return sorted(found, key=lambda upload: -upload.opened)

    def find(self, id: str) -> Stored:
        if match := _MODULE_ID.fullmatch(id):
            folder, variant = self._root / match[1], Variant()
            with suppress(OSError, ValidationError):
                upload = _UPLOAD.validate_json((folder / "about.json").read_bytes())
                if match[2]:
                    variant = _VARIANT.validate_json((folder / f"{match[2]}.json").read_bytes())
                return Stored(folder / "data", upload.name, variant)
        raise not_found("There is no such module in this workspace. It may have been deleted.")

    def add_variant(self, stored: Stored) -> str:
        if stored.variant == Variant():
            return stored.upload
        data = _VARIANT.dump_json(stored.variant)
        key = hashlib.blake2b(data, digest_size=6).hexdigest()
        self._write(stored.path.with_name(f"{key}.json"), data)
        return f"{stored.upload}-{key}"

    def delete(self, stored: Stored) -> None:
        stored.path.with_name("about.json").unlink(missing_ok=True)
        self.discard(stored)

    async def add_inputs(self, stored: Stored, chunks: AsyncIterable[bytes]) -> str:
        path = self.new_file(stored, "inputs")
        with self._scratch() as file:
            async for chunk in chunks:
                file.write(chunk)
            _commit(file, path)
        return path.name

    def new_file(self, stored: Stored, kind: str) -> Path:
        """A fresh path for "inputs" or "runs". The oldest of that kind make room."""
        folder = stored.path.with_name(kind)
        folder.mkdir(exist_ok=True)
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_KEPT_FILES]:
            old.unlink(missing_ok=True)
        return folder / secrets.token_hex(8)

    def file(self, stored: Stored, kind: str, id: str) -> Path:
        if _FILE_ID.fullmatch(id) and (path := stored.path.with_name(kind) / id).exists():
            return path
        raise not_found(f"Only the last {_KEPT_FILES} {kind} are kept, and {id!r} is not one.")

    def _write(self, path: Path, data: bytes) -> None:
        with self._scratch() as file:
            file.write(data)
            _commit(file, path)

    @contextmanager
    def _scratch(self) -> Iterator[IO[bytes]]:
        with (
            tempfile.TemporaryDirectory(dir=self._root, prefix=".") as folder,
            Path(folder, "partial").open("wb") as file,
        ):
            yield file


def _remove_unless_published(folder: Path) -> None:
    if not (folder / "about.json").exists():
        shutil.rmtree(folder, ignore_errors=True)


def _commit(file: IO[bytes], path: Path) -> None:
    """Readers see the whole file or none of it."""
    file.close()
    path.parent.mkdir(exist_ok=True)
    os.replace(file.name, path)
