"""Small modules that teach one thing each. A file opens with its title and its lesson."""

from dataclasses import dataclass
from importlib.resources import files

NAMES = (
    "layout_copy",
    "tiled_transpose",
    "softmax",
    "refused_fusion",
    "simplify",
    "loop_layout",
    "swap_loop",
    "kv_cache",
    "transformer_block",
    "first_nan",
    "clone",
)


@dataclass(frozen=True)
class Example:
    name: str
    title: str
    lesson: str
    text: str


def example(name: str) -> Example:
    text = files(__name__).joinpath(f"{name}.hlo").read_text(encoding="utf-8")
    title, lesson, _ = (line.removeprefix("// ") for line in text.split("\n", 2))
    return Example(name, title, lesson, text)


def examples() -> list[Example]:
    return [example(name) for name in NAMES]
