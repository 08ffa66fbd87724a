"""Patterns that tell the lines of HLO and StableHLO from the text around them."""

import re

from hloscope.ir import DType
from hloscope.text.modules import MODULE_NAME
from hloscope.text.scanner import GAP, NAME, SPACE

_INDENT = rf"(?:(?!\n){SPACE})*+"
_SHAPE = rf"(?:(?:[( ]|b\()*+(?:{'|'.join(map(str, DType))})\[|\(\) )"
_INSTRUCTION = rf"(?:ROOT{_INDENT})?%?{NAME}{_INDENT}={_INDENT}{_SHAPE}"
_SIGNATURE = rf"\((?:\)|%?{NAME}: ?{_SHAPE})"
_COMPUTATION = (
    rf"(?:ENTRY{SPACE}++%?{NAME}{SPACE}*+[{{(]|%?{NAME}{_INDENT}{_SIGNATURE}(?=.*->)"
    rf"|%?{NAME}{GAP}\{{(?={GAP}{_INSTRUCTION}))"
)
_OPERATION = r'(?:%[\w:#]++(?:, %\w++)*+ = "?[a-z]++\.[a-z_]|(?:func\.)?return %)'


def _at_line_start(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^{_INDENT}(?={pattern})", re.MULTILINE)


def _after_prefix(pattern: str) -> re.Pattern[str]:
    """Matches the prefix of a line that goes on with `pattern`."""
    return re.compile(rf"^.{{0,500}}?(?<![\w.%-])(?={pattern})", re.MULTILINE)


BARE_CODE = _at_line_start(f"{_INSTRUCTION}|{_OPERATION}")
BARE_INSTRUCTION = _at_line_start(_INSTRUCTION)
BARE_COMPUTATION = _at_line_start(_COMPUTATION)
PREFIXED_INSTRUCTION = _after_prefix(_INSTRUCTION)
PREFIXED_OPERATION = _after_prefix(_OPERATION)
NEXT_COMPUTATION = re.compile(_COMPUTATION)
NEXT_INSTRUCTION = re.compile(_INSTRUCTION)
HEADER = re.compile(
    rf"HloModule(?<!\wHloModule){SPACE}++{MODULE_NAME}"
    rf"(?={_INDENT}(?:$|,{GAP}(?:{NAME}=|\Z)|//|/\*|{_COMPUTATION}))",
    re.MULTILINE,
)
OPEN_BRACE = re.compile(r"\{\s*+$")
STABLEHLO = re.compile(r"(?:stablehlo|mhlo|chlo|vhlo)\.[a-z]|func\.func[^\n]*tensor<")
MLIR_MODULE = _at_line_start(r'module (?:@|\{|attributes)|"builtin\.module"')
MLIR_FUNCTION = _at_line_start(r'func\.func |"func\.func"')
MLIR_ALIAS = _at_line_start(r"#\w++ = ")
MLIR_END = _at_line_start(r"#\w++ = |\}")
MLIR_NAME = re.compile(r"module @([\w.$-]++)")
STACK_TABLES = _at_line_start(r"FileNames\s")
PREFIXED_ENTRY = _after_prefix(rf"ENTRY {_INDENT}%?{NAME}{_INDENT}[{{(]")
MLIR_LEAD_IN = re.compile(r"^[^\n/]{1,500}?(?=module @[\w.$-]++ (?:attributes|\{))", re.MULTILINE)
