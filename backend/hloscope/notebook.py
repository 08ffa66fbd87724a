"""`hloscope.explore`: the page, from Python."""

import atexit
import gzip
import html
import linecache
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hloscope import subjects
from hloscope.errors import HloError, InputError
from hloscope.home import data_home
from hloscope.ingest import find_modules_at
from hloscope.ingest.files import MAX_UNPACKED_BYTES
from hloscope.server.guard import AccessPolicy
from hloscope.server.serving import Server, packed
from hloscope.sessions.origins.frames import is_library
from hloscope.sessions.variants import Target, Variant


@dataclass(frozen=True)
class Page:
    """A module's page. A notebook shows it inline."""

    url: str
    height: int

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        return (
            f'<iframe src="{url}" title="hloscope" style="width: 100%; height: {self.height}px; '
            f'border: 1px solid #8884"></iframe><a href="{url}" target="_blank">Open in a tab</a>'
        )


def explore(
    subject: Any,
    *args: Any,
    xla: bool = False,
    target: Target | None = None,
    profile: bool = False,
    browser: bool | None = None,
    height: int = 680,
) -> Page:
    """Open a JAX function with its arguments, a lowering, a module, a path or text in the page.

    With `xla`, JAX compiles it, and the page shows XLA's passes in the place of hloscope's.
    With a `target`, such as "b200", either compiler compiles for that, whether it is there or not.
    With `profile`, JAX runs it a few times as well, and XLA's kernels have measured times.
    The server runs on a thread, for as long as this process does. Outside a notebook the address
    is printed and, unless `browser` is False, opened.
    """
    if profile and target:
        raise InputError("a profile is of JAX's own device, so it cannot go with a target")
    server = _server()
    name, data = _file_of(subject, args, xla, target, profile)
    module = server.upload(name, data)
    if subjects.is_traced(subject):
        _add_sources(server, module, name)
    if target:
        variant = Variant(target=target, compiler="xla" if xla else "hloscope", recompile=not xla)
        module = server.add_variant(module, variant, name)
    page = Page(server.url(module), height)
    in_notebook = "ipykernel" in sys.modules
    if not in_notebook:
        print("hloscope is at", page.url)
    if not in_notebook if browser is None else browser:
        server.open_in_browser(page.url)
    return page


@cache
def _server() -> Server:
    server = Server(AccessPolicy(secrets.token_urlsafe(24), embeddable=True), data_home())
    server.start()
    atexit.register(server.stop)
    return server


def _add_sources(server: Server, module: str, name: str) -> None:
    """Only for a module that was traced here. Any other could name whatever file it likes."""
    for path in server.source_paths(module, name):
        # A notebook's cells are in the cache, under names that may be no file's.
        if (path.endswith(".py") or path in linecache.cache) and not is_library(path):
            linecache.checkcache(path)
            if text := "".join(linecache.getlines(path)):
                with suppress(HloError):  # it has been cut short since it was imported
                    server.add_source(module, path, text)


def _file_of(
    subject: Any, args: tuple[Any, ...], xla: bool, target: Target | None, profile: bool
) -> tuple[str, bytes]:
    if (xla and not target) or profile:
        with subjects.compiled_by_jax(subject, args, profile) as folder:
            name, archive = find_modules_at(folder)[0].name, packed(folder, MAX_UNPACKED_BYTES)[1]
        return f"{name} by XLA", gzip.compress(archive, compresslevel=1)
    if subjects.is_path(subject):
        return packed(Path(subject))
    return subjects.named_text(subject, args, target if xla else None)
