"""`hloscope compare`."""

from hloscope.cli.printing import print_json, print_table, say
from hloscope.views.comparison import Comparison

_SHOWN_DIGITS = 16


def print_comparison(comparison: Comparison, as_json: bool) -> None:
    if as_json:
        return print_json(comparison)
    print_table(
        ["after", "first", "second", "outcome"],
        (
            (row.name, row.left[:_SHOWN_DIGITS], row.right[:_SHOWN_DIGITS], row.outcome)
            for row in comparison.rows
        ),
    )
    for order in comparison.orders:
        say(f"\n{order.what}\n  - {order.before}\n  + {order.after}")
    if unlisted := comparison.changed_orders - len(comparison.orders):
        say(f"\nand {unlisted:,} more orders")
    return say(f"\n{comparison.verdict}", "red" if comparison.differ else "green")
