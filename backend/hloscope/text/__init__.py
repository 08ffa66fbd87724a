"""The parser of HLO text. `hloscope.ir.printer` writes it."""

from hloscope.text.modules import parse

__all__ = ["parse"]
