"""Output for a terminal or a script. Colour appears only on a terminal."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich.console import Console
from rich.table import Table


def console(stderr: bool = False) -> Console:
    """A module's own text is never read as markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str | None = None) -> None:
    console().print(text, style=style, soft_wrap=True)


def print_json(data: object) -> None:
    print(json.dumps(data, default=asdict, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A heading that starts with > is of a column that is aligned to the right."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading[0] == ">" else "left")
    for row in rows:
        table.add_row(*row)
    out = console()
    out.width = max(out.width, 160)  # a narrow terminal should wrap a line, not cut it
    out.print(table)
