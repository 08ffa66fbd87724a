"""The tables of docs/ops.md are generated. `python tests/ops/test_docs.py` writes them anew."""

import re
from pathlib import Path

from hloscope.ir import Kind
from hloscope.ops import OPS
from hloscope.ops.library import TARGETS
from hloscope.ops.table import ALL_KINDS
from hloscope.passes.expand import EXPANSIONS

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"


def table(headings, rows):
    """Rows that differ only in their first cell are merged."""
    merged = {}
    for name, *rest in rows:
        merged.setdefault(tuple(rest), []).append(f"`{name}`")
    lines = [headings, ["-"] * len(headings), *([", ".join(v), *k] for k, v in merged.items())]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def types(row):
    words = {Kind.SIGNED: "integer", Kind.UNSIGNED: "integer"}
    names = dict.fromkeys(words.get(kind, kind.value) for kind in row.kinds)
    return "all" if row.kinds == ALL_KINDS else ", ".join(names)


def treatment(opcode, row):
    if row.cannot_run:
        return f"Cannot run: {row.cannot_run}"
    if opcode == "custom-call":
        return "Raised, if its target is listed below"
    return ", ".join(f"`{each.rule.__name__}`" for each in EXPANSIONS.by_opcode.get(opcode, ()))


def generated():
    rows = sorted(OPS.items(), key=lambda item: (item[1].__module__, item[0]))
    ops = [
        (opcode, row.__module__.split(".")[-1], types(row), treatment(opcode, row))
        for opcode, row in rows
    ]
    tables = {
        "ops": table(["Ops", "Family", "Types", "Rules of `expand`"], ops),
        "targets": table(["Target", "The call"], [(k, v.meaning) for k, v in TARGETS.items()]),
    }
    marked = r"(?s)(<!-- table: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(marked, lambda found: found[1] + tables[found[2]] + found[3], PAGE.read_text())


def test_tables_are_current():
    assert "`convolution`" in PAGE.read_text()
    assert PAGE.read_text() == generated()


if __name__ == "__main__":
    PAGE.write_text(generated())
