"""HLO with other text around it, before each line, or in quotes."""

import json
import pprint
import random

import jax
import pytest

from hloscope import HloError, MalformedHlo
from hloscope.ingest import find_modules
from hloscope.text import parse
from support.hlo_samples import SMALL, mutated

HEADERLESS = SMALL[SMALL.index("%sum") :]
ENTRY = SMALL[SMALL.index("ENTRY") :]


def opened(text):
    return find_modules(text.encode(), "paste")[0].load()


def prefixed(prefix):
    return lambda text: "".join(
        f"{prefix.format(n=n, wide=n * 37)}{line}".rstrip() + "\n"
        for n, line in enumerate(text.split("\n"), 1)
    )


def notebook(output):
    return json.dumps({"cells": [{"source": ["f(x)\n"], "outputs": [output]}]}, indent=1)


WRAPPERS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("  ", "\t"),
    "no-break spaces": lambda text: text.replace("  ", "\xa0\xa0"),
    "glog": prefixed("I0314 09:26:53.{n:06} {wide:7} cpu_compiler.cc:812] "),
    "tensorflow": prefixed("2019-03-14 09:26:53.{n:06}: I tensorflow/compiler/xla/x.cc:81] "),
    "python logging": prefixed("DEBUG:2025-01-02 10:00:{n:02},123:jax._src.compiler:98: "),
    "ray with colours": prefixed("[rank0]: \x1b[36m(worker pid=12)\x1b[0m "),
    "levels that vary": lambda text: "".join(
        f"10:00:00 [{('INFO', 'DEBUG')[n % 2]}] {line}\n" for n, line in enumerate(text.split("\n"))
    ),
    "quote": prefixed("> "),
    "python comment": prefixed("# "),
    "c++ comment": prefixed("// "),
    "line numbers": prefixed("{n:6}\t"),
    "grep": prefixed("dump.txt:{n}:"),
    "diff": prefixed("+"),
    "one log message": lambda text: f"I0314 09:26:53.1 7 a.cc:1] Got: {text}I0314 09:26:54.1 done",
    "another thread's message": lambda text: text.replace(
        "  %zero", "W0314 09:26:53.1 9 bfc.cc:4] Low on memory\n  %zero"
    ),
    "markdown": lambda text: f"This HloModule here, it's slow:\n```hlo\n{text}```\nThanks {{sic}}",
    "python source": lambda text: f'import jax\nhlo = r"""{text}"""\ny = f(hlo)\n',
    "c++ source": lambda text: f'auto hlo = R"({text})";\nRun(hlo);\n',
    "repr": lambda text: f"In [3]: f.as_text('hlo')\nOut[3]: {text!r}",
    "bytes repr": lambda text: repr(text.encode()),
    "pprint": lambda text: pprint.pformat(text, width=200),
    "json": lambda text: json.dumps({"step": 1, "hlo": text}),
    "notebook print": lambda text: notebook({"text": text.splitlines(keepends=True)}),
    "notebook repr": lambda text: notebook({"text/plain": [repr(text)]}),
}


@pytest.mark.parametrize("text", [SMALL, HEADERLESS], ids=["module", "headerless"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_module_is_the_same_module_with_true_spans(wrapper, text):
    wrapped = WRAPPERS[wrapper](text)
    module = opened(wrapped)
    assert str(module) == str(parse(text))
    assert module.source.text == wrapped.removeprefix("\ufeff").replace("\r\n", "\n")
    lines = module.source.text.split("\n")
    for each in module.entry.instructions:
        assert lines[each.span.line - 1][each.span.column - 1 :].startswith(f"{each.opcode}(")


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_errors_point_into_the_text_as_it_was_given(wrapper):
    wrapped = WRAPPERS[wrapper](SMALL.replace("reduce(%square", "reduce(%sqare"))
    with pytest.raises(MalformedHlo, match="Did you mean `square`") as caught:
        opened(wrapped)
    line, column, length = caught.value.span
    assert caught.value.source.text.split("\n")[line - 1][column - 1 :][:length] == "%sqare"


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_paste_that_was_cut_off_says_so(wrapper):
    for end in ("{(f32[4,8]", "%b)\n}\n", "multiply(%x, %x)"):
        with pytest.raises(MalformedHlo, match="truncated"):
            opened(WRAPPERS[wrapper](SMALL[: SMALL.index(end) + len(end)]))


def test_an_escaped_message_needs_no_quotes():
    assert len(opened("E0314 failed on " + repr(SMALL)[1:-1]).entry) == 4


@pytest.mark.parametrize(("prefix", "delay"), [("{}: ", 0), ("[1,{}]<stdout>:", 10)])
def test_processes_that_print_at_once_give_a_module_each(prefix, delay):
    texts = SMALL, SMALL.replace("jit_norm", "jit_other")
    timed = [
        (number + rank * delay, prefix.format(rank) + line)
        for rank, each in enumerate(texts)
        for number, line in enumerate(each.splitlines(True))
    ]
    text = "".join(line for _, line in sorted(timed))
    found = find_modules(text.encode(), "log")
    assert [str(each.load()) for each in found] == [str(parse(each)) for each in texts]


def test_stablehlo_is_offered_beside_hlo():
    lowered = jax.jit(jax.lax.sin).lower(1.0)
    found = find_modules(f"{lowered.as_text()}\n{SMALL}".encode(), "both")
    hlo, stablehlo = (each.load() for each in found)
    assert (str(hlo), stablehlo.entry.root.opcode) == (str(parse(SMALL)), "sine")


def test_several_modules_are_offered_in_order_and_parsed_on_request():
    broken = SMALL.replace("jit_norm", "jit_broken").replace("%zero)", "%nothing)")
    text = f"{SMALL}\nand again:\n{prefixed('> ')(SMALL)}{broken}"
    found = find_modules(text.encode(), "log")
    labels = ["jit_norm #1 (line 1)", "jit_norm #2 (line 17)", "jit_broken"]
    assert [each.label for each in found] == labels
    assert found[1].load().entry.root.span.line == 29
    with pytest.raises(MalformedHlo, match="log:44:"):
        found[2].load()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ENTRY", "// CHECK: HloModule jit_norm\n// CHECK: %y = f32[] add(%a, %b)\nENTRY"),
        ("constant(0)", 'constant(0), backend_config="HloModule inner, a=1\\n x = f32[] iota()"'),
        ("{0}}\n", '{0}}, origin_recovery_table={\n{"a"} : {"b" {0}},\n"\nHloModule r\n'
         'ENTRY e {\n  p = f32[] parameter(0)\n}\n"\n}\n'),
    ],
)  # fmt: skip
def test_a_module_that_is_only_quoted_is_not_offered(old, new):
    text = SMALL.replace(old, new, 1)
    (found,) = find_modules(text.encode())
    assert str(found.load()) == str(parse(text))


def test_an_entry_opens_without_its_callees():
    for text in (ENTRY, f"HloModule m\n...\n{ENTRY}"):
        module = opened(text)
        assert list(module.computations) == ["main"]
        assert str(parse(str(module))) == str(module)


def test_a_callee_is_found_after_some_words():
    callee = HEADERLESS[: HEADERLESS.index("ENTRY")]
    module = opened(f"```\n{ENTRY}```\nwhere the sum is:\n```\n{callee}```\nnot %other {{ }}")
    assert (list(module.computations), module.entry_name) == (["sum", "main"], "main")


@pytest.mark.parametrize(
    "form",
    [
        "{callee}{call}",
        "{call}{callee}",
        "{callee}used by\n{call}Why?",
        "{call}which calls\n{callee}",
    ],
)
def test_an_instruction_pasted_with_its_callee_is_the_entry(form):
    call = "%r = f32[] reduce(f32[8]{0} %x, f32[] %zero), dimensions={0}, to_apply=%sum\n"
    module = opened(form.format(call=call, callee=HEADERLESS[: HEADERLESS.index("ENTRY")]))
    assert [body.root.name for body in module.reachable()] == ["c", "r"]


def test_each_entry_without_a_header_is_a_module():
    found = find_modules(f"Before:\n{HEADERLESS}After:\n{HEADERLESS}".encode())
    assert [str(each.load()) for each in found] == [str(parse(HEADERLESS))] * 2


def test_the_tail_of_a_computation_is_left_out():
    assert list(opened(HEADERLESS.partition("\n")[2]).computations) == ["main"]


def test_loose_instructions_take_the_shapes_that_they_imply():
    module = opened(
        "The slow part:\n  %t = f32[8]{0} tanh(%x.1)\n  ...\n"
        "  ROOT %f = f32[] fusion(%t, %w), kind=kInput, calls=%fused\n}\n"
    )
    assert [str(shape) for shape in module.signature.parameters] == ["f32[8]{0}", "opaque[]"]
    assert module.entry.root.name == "f"


def test_elements_of_a_tuple_from_elsewhere_become_parameters():
    module = opened("%a = f32[4] add(%w#1, %w#1)\n%b = f32[4] select(pred[4] %w#0#2, %a, %w#1)")
    assert [str(shape) for shape in module.signature.parameters] == ["f32[4]{0}", "pred[4]{0}"]


def test_dots_for_lines_left_out_say_truncated():
    with pytest.raises(MalformedHlo, match="truncated"):
        opened(SMALL.replace("  %zero", "  ...\n  %zero"))


@pytest.mark.parametrize(
    "text",
    [
        SMALL.replace("  %zero", "}\n  %zero"),
        SMALL.replace("ENTRY %main", "ENTRY the main"),
        "sum {\n  a = f32[] parameter(0)\n}\n  b = f32[] negate(a)\n}\n",
        HEADERLESS.replace("ENTRY %main (x", "ENTRY %main x"),
        "a = f32[] parameter(0); b = f32[] negate(a)",
        "a = f32[2] parameter(0)\nb = f32[2] reverse(a) dimensions={0}",
    ],
)
def test_broken_code_is_never_skipped_as_prose(text):
    with pytest.raises(MalformedHlo):
        opened(text)


def test_mutated_pastes_open_or_raise_hlo_errors():
    rng = random.Random(0)
    outcomes = set()
    for _ in range(1500):
        wrap = WRAPPERS[rng.choice(list(WRAPPERS))]
        try:
            module = opened(mutated(rng, wrap(rng.choice([SMALL, ENTRY, ENTRY[36:-2]]))))
        except HloError as error:
            outcomes.add(str(error) and "refused")
        else:
            outcomes.add(parse(str(module)).entry_name and "opened")
    assert outcomes == {"opened", "refused"}
