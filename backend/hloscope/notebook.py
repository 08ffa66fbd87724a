"""`hloscope.explore`: the page, from Python."""

import atexit
import html
import os
import secrets
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hloscope.home import data_home
from hloscope.ir import Module
from hloscope.ir.shapes import row_major
from hloscope.passes.copies import EntryLayout, with_entry_layouts
from hloscope.server.guard import Access
from hloscope.server.serving import Server, packed
from hloscope.text import parse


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


def explore(subject: Any, *args: Any, browser: bool | None = None, height: int = 680) -> Page:
    """Open a JAX function with its arguments, a lowering, a module, a path or text in the page.

    The server runs on a thread, for as long as this process does. Outside a notebook the address
    is printed and, unless `browser` is False, opened.
    """
    server = _server()
    page = Page(server.url(server.upload(*_file_of(subject, args))), height)
    in_notebook = "ipykernel" in sys.modules
    if not in_notebook:
        print("hloscope is at", page.url)
    if not in_notebook if browser is None else browser:
        server.open_in_browser(page.url)
    return page


@cache
def _server() -> Server:
    server = Server(Access(secrets.token_urlsafe(24), embeddable=True), data_home())
    server.start()
    atexit.register(server.stop)
    return server


def _file_of(subject: Any, args: tuple[Any, ...]) -> tuple[str, bytes]:
    if isinstance(subject, os.PathLike) or (isinstance(subject, str) and os.path.exists(subject)):
        return packed(Path(subject))
    if isinstance(subject, str):
        return "module.hlo", subject.encode()
    module = subject if isinstance(subject, Module) else _lowered(subject, args)
    return f"{module.name}.hlo", str(module).encode()


def _lowered(subject: Any, args: tuple[Any, ...]) -> Module:
    if not (hasattr(subject, "as_text") or callable(subject)):
        raise TypeError(f"explore takes a function, a lowering, a path or text, not {subject!r}")
    import jax

    if isinstance(subject, jax.stages.Compiled):
        return parse(subject.as_text() or "")
    if not isinstance(subject, jax.stages.Lowered):
        subject = (subject if hasattr(subject, "lower") else jax.jit(subject)).lower(*args)
    module = parse(subject.as_text("hlo", debug_info=True))
    # The text may give a transposed result another layout, but JAX asks for row-major.
    results = module.signature.result.leaves()
    return with_entry_layouts(
        module, [EntryLayout(None, index, row_major(leaf.rank)) for index, leaf in results]
    )
