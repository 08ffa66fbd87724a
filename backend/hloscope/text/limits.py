"""The largest text that the parser takes."""

from hloscope.errors import Source, Span, UnsupportedHlo

MAX_TEXT_BYTES = 256 << 20
MAX_NESTING = 200
MAX_UNWRITTEN_ELEMENTS = 1 << 26
MAX_INFERRED_TUPLE = 100_000


def check_text_size(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise UnsupportedHlo(
            f"the module's text is over the limit of {MAX_TEXT_BYTES >> 20} MB",
            hint="Constants are the usual cause: pass large arrays as arguments, or dump the "
            "module without --xla_dump_large_constants.",
            source=Source(name, ""),
        )


def too_deep(what: str, span: Span | None) -> UnsupportedHlo:
    return UnsupportedHlo(f"{what} nest past the limit of {MAX_NESTING} deep", span)
