"""Patterns that tell the lines of HLO and StableHLO from the text around them.

A BARE pattern matches the indentation of a line that holds its subject and nothing before it. A
PREFIXED pattern matches whatever stands before its subject.
"""

import re

from hloscope.ir import DType
from hloscope.ir.attributes import CALLEE_ATTRIBUTES
from hloscope.text.modules import MODULE_NAME
from hloscope.text.scanner import GAP, NAME, SPACE, STRING

_LONGEST_PREFIX = 500

_INDENT = r"[ \t\r\xa0\ufeff\u200b]*+"
_SHAPE = rf"(?:(?:[( ]|b\(){{0,400}}+(?:{'|'.join(map(str, DType))})\[|\(++\)(?: [a-z]|[),]))"
_INSTRUCTION = rf"(?:ROOT{_INDENT})?%?{NAME}{_INDENT}={_INDENT}{_SHAPE}"
_ENTRY = rf"ENTRY{SPACE}++%?{NAME}{SPACE}*+[{{(]"
_WITH_SIGNATURE = rf"%?{NAME}{_INDENT}\((?:\){_INDENT}->{_INDENT}|{GAP}%?{NAME}:{_INDENT}){_SHAPE}"
_COMPUTATION = rf"(?:{_ENTRY}|{_WITH_SIGNATURE}|%?{NAME}{GAP}\{{{GAP}{_INSTRUCTION})"
_OPERATION = r'(?:%[\w:#]++(?:, %\w++)*+ = "?[a-z]++\.[a-z_]|(?:func\.)?return %)'


def _bare(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^{_INDENT}(?={pattern})", re.MULTILINE)


def _prefixed(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^.{{0,{_LONGEST_PREFIX}}}?(?<![\w.%-])(?={pattern})", re.MULTILINE)


MODULE_WORDS = re.compile(rf"HloModule {NAME}[,\\\n]|{_ENTRY}")
HEADER = re.compile(
    rf"HloModule(?<!\wHloModule){SPACE}++{MODULE_NAME}"
    rf"(?={_INDENT}(?:$|,{GAP}(?:{NAME}(?:=|\Z)|\Z)|//|/\*|{_COMPUTATION}))",
    re.MULTILINE,
)
RECOVERY_TABLE = re.compile(
    rf"\w++=\{{(?:[^\"{{}}]++|{STRING}|\{{(?:[^\"{{}}]++|{STRING}|\{{[^{{}}]*+\}})*+\}})*+\}}"
)
"""A header attribute whose strings hold whole modules."""

INSTRUCTION = re.compile(rf"(?<![\w.%-]){_INSTRUCTION}")
COMPUTATION = re.compile(_COMPUTATION)
CALLER = re.compile(rf".*, (?:{'|'.join(CALLEE_ATTRIBUTES)})=")
BARE_INSTRUCTION = _bare(_INSTRUCTION)
BARE_COMPUTATION = _bare(_COMPUTATION)
BARE_HLO = _bare(f"{_COMPUTATION}|{_INSTRUCTION}")
BARE_STACK_TABLES = _bare(r"FileNames\s")
PREFIXED_INSTRUCTION = _prefixed(_INSTRUCTION)
PREFIXED_COMPUTATION = _prefixed(_COMPUTATION)

PREFIXED_CODE = _prefixed(f"{_INSTRUCTION}|{_OPERATION}")

STABLEHLO = re.compile(r"(?:stablehlo|mhlo|chlo|vhlo)\.[a-z]|func\.func \w*+ ?@\S++ \S*?tensor<")
BARE_OPERATION = _bare(_OPERATION)
PREFIXED_OPERATION = _prefixed(_OPERATION)
PREFIXED_MLIR_START = _prefixed(r"module @[\w.$-]++ (?:attributes|\{)|#loc\w*+ = loc\(")
BARE_MLIR_MODULE = _bare(r'module (?:@|\{|attributes)|"builtin\.module"')
BARE_MLIR_FUNCTION = _bare(r'func\.func |"func\.func"')
BARE_MLIR_ALIAS = _bare(r"#\w++ = ")
