"""Parses a module that has other text in and after it."""

import re

from hloscope.errors import MalformedHlo
from hloscope.ingest import landmarks
from hloscope.text.instructions import INSTRUCTION_START
from hloscope.text.modules import TRUNCATED_HINT, ModuleReader
from hloscope.text.scanner import NAME

_MORE_CODE = re.compile(".*=")
_NAMED = re.compile(rf"%?({NAME})")


class ExcerptReader(ModuleReader):
    """Skips prose between and after computations, but never code that it fails to understand."""

    is_excerpt = True

    def finds_loose_instruction(self) -> bool:
        scanner = self.scanner
        line_goes_on = "\n" not in scanner.text[scanner.last_end : scanner.pos]
        if scanner.peek(INSTRUCTION_START) or (line_goes_on and scanner.peek(_MORE_CODE)):
            return True
        return self._skip_to(landmarks.BARE_INSTRUCTION)

    def finds_computation(self) -> bool:
        scanner, module = self.scanner, self.module
        if scanner.peek(landmarks.COMPUTATION) or scanner.peek(landmarks.INSTRUCTION):
            return True
        if module.entry_name:
            return self._skip_to_missing_callee()
        following = landmarks.BARE_COMPUTATION.search(scanner.text, scanner.pos)
        end = following.start() if following else len(scanner.text)
        if landmarks.BARE_INSTRUCTION.search(scanner.text, scanner.pos, end) or scanner.sees(
            "ENTRY"
        ):
            return True  # to report what is wrong with the computation's first line
        if following is None:
            self._require_entry()
        return self._skip_to(landmarks.BARE_COMPUTATION)

    def _skip_to(self, pattern: re.Pattern[str]) -> bool:
        if match := pattern.search(self.scanner.text, self.scanner.pos):
            self.scanner.advance(match.end())
        return bool(match)

    def _skip_to_missing_callee(self) -> bool:
        """People show the entry first, and then, after some words, the fusion that it calls."""
        scanner, wanted = self.scanner, self.missing_callees()
        for match in (
            landmarks.BARE_COMPUTATION.finditer(scanner.text, scanner.pos) if wanted else ()
        ):
            name = _NAMED.match(scanner.text, match.end())
            if name and name[1] in wanted:
                scanner.advance(match.end())
                return True
        return False

    def _require_entry(self) -> None:
        """The last computation stands in for a missing ENTRY, unless the header says otherwise."""
        module = self.module
        promised = module.attrs.get("entry_computation_layout")
        if promised and module.computations:
            parameters, result = next(reversed(module.computations.values())).signature
            if len(parameters) != len(promised.parameters) or not result.compatible(
                promised.result
            ):
                span = self.scanner.span(self.scanner.last_end)
                message = "the module looks truncated: it ends before its ENTRY computation"
                raise MalformedHlo(message, span, TRUNCATED_HINT)
