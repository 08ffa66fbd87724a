"""Today's names for what TensorFlow 1.x printed."""

from hloscope.ir import Attrs

LEGACY_OPCODES: dict[str, tuple[str, Attrs]] = {
    "equal-to": ("compare", {"direction": "EQ"}),
    "not-equal-to": ("compare", {"direction": "NE"}),
    "less-than": ("compare", {"direction": "LT"}),
    "less-than-or-equal-to": ("compare", {"direction": "LE"}),
    "greater-than": ("compare", {"direction": "GT"}),
    "greater-than-or-equal-to": ("compare", {"direction": "GE"}),
    "cross-replica-sum": ("all-reduce", {}),
    "generate-token": ("after-all", {}),
}
