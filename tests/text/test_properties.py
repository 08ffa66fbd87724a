"""What holds for any text, checked on seeded random ones."""

import random

import pytest

from hloscope import HloError
from hloscope.text import parse
from hloscope.text.lines import LineReader
from support.hlo_samples import SMALL, mutated, random_module

INFERRED = """\
sum { a = f32[] parameter(0) b = f32[] parameter(1) c = add(a, b) }
ENTRY main {
  x = f32[2,<=3]{0,1} parameter(0)
  t = transpose(x), dimensions={1,0}
  p = pad(t, f32[] constant(0)), padding=1_1x0_2_1
  r = reduce-window(p, f32[] constant(1)), window={size=2x1}, to_apply=sum
  d = dot(x, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  u = tuple(r, select(pred[] constant(true), d, d))
  ROOT g = reduce(u#1, f32[] constant(0)), dimensions={0}, to_apply={ z = f32[] parameter(0) w = f32[] parameter(1) }
}
"""  # noqa: E501


def outcome(text):
    """The printed module with its spans, or the error."""
    try:
        module = parse(text)
    except HloError as error:
        return str(error)
    bodies = module.computations.values()
    return str(module), [each.span for body in bodies for each in body.instructions]


@pytest.mark.parametrize("seed", range(4))
def test_printing_and_parsing_round_trip(seed):
    rng = random.Random(seed)
    for _ in range(100):
        module = parse(random_module(rng))
        printed = str(module)
        again = parse(printed)
        assert str(again) == printed
        assert again.fingerprint() == module.fingerprint()
        assert str(module.clone()) == printed


@pytest.mark.parametrize("gap", ["\t", "\n", " /* } */ ", " // ) \r\n", "\xa0"])
def test_spacing_and_comments_change_nothing(gap):
    for seed in range(60):
        plain, spaced = (random_module(random.Random(seed), each) for each in (" ", gap))
        assert str(parse(spaced)) == str(parse(plain))


@pytest.mark.parametrize("seed", range(4))
def test_mutated_text_opens_or_raises_a_located_error(seed):
    rng = random.Random(seed)
    opened = 0
    for _ in range(600):
        text = mutated(rng, rng.choice([SMALL, INFERRED, random_module(rng)]))
        try:
            printed = str(parse(text))
        except HloError as error:
            failure = error
        else:
            assert str(parse(printed)) == printed
            opened += 1
            continue
        assert 1 <= failure.span.line <= text.count("\n") + 1
        assert failure.message in str(failure)
    assert 0 < opened < 600


def test_the_fast_path_agrees_with_the_whole_grammar(monkeypatch):
    rng = random.Random(7)
    texts = [random_module(rng) for _ in range(150)]
    texts += [mutated(rng, text) for text in texts * 4 + [SMALL] * 600]
    fast = list(map(outcome, texts))
    monkeypatch.setattr(LineReader, "read", lambda self, body: body.scanner.accept("}"))
    for text, expected in zip(texts, fast, strict=True):
        assert outcome(text) == expected, text
