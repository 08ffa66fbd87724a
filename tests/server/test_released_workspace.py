"""A workspace that 0.1.0 wrote opens whole, and each of its variants still has its effect.

The server of 0.1.0 wrote `released/` from its own examples and a small dump. Never write it anew.
"""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest

from hloscope.text import parse
from support.passes import after
from support.serving import client_of, serving

RELEASED = Path(__file__).with_name("released")

UPLOADS = {
    "first_nan.hlo": "a479275e221878d6",
    "layout_copy.hlo": "be8eb1ed5fe1f3e9",
    "refused_fusion.hlo": "e3552968b30d8f8e",
    "simplify.hlo": "ce2d059c8a8de1b1",
    "softmax.hlo": "c2e804a89cacff37",
    "softmax_compiled.hlo": "d92b6c89053acca9",
    "tiled_transpose.hlo": "aba4999ffda93250",
    "transformer_block.hlo": "a29dc4c1f1f82923",
    "two_modules.hlo": "45803f64f7b988ec",
    "two_numbers.zip": "ea448e375bad23a8",
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    home = shutil.copytree(RELEASED, tmp_path_factory.mktemp("released") / "home")
    with serving(home) as server, client_of(server) as client:
        yield client


def views(client, name, variant):
    """Functions that give a view of the upload, and of its variant."""

    def of(id):
        url = f"/api/modules/{id}"
        return lambda path="", **query: (
            client.get(url + path, params=query).raise_for_status().json()
        )

    return of(UPLOADS[name]), of(f"{UPLOADS[name]}-{variant}")


def are_fused(view, one, other):
    step = next(row["number"] for row in view("/steps") if row["name"] == "fusion") - 1
    hits = [view(f"/steps/{step}/search", q=name)["hits"][0] for name in (one, other)]
    assert [hit["name"] for hit in hits] == [one, other]
    return view("/fusion", one=hits[0]["id"], other=hits[1]["id"])["fused"]


def test_every_upload_and_variant_opens(released):
    assert {each["name"]: each["id"] for each in released.get("/api/modules").json()} == UPLOADS
    variants = [f"{path.parent.name}-{path.stem}" for path in RELEASED.rglob("?" * 12 + ".json")]
    assert len(variants) == 15
    for id in [*UPLOADS.values(), *variants]:
        assert released.get(f"/api/modules/{id}/summary").json()["totals"]["kernels"]


@pytest.mark.parametrize(
    ("name", "variant", "pair", "is_forced"),
    [
        ("refused_fusion.hlo", "ae700e334b29", ("totals", "wide_totals"), True),
        ("softmax.hlo", "eb11b0b48768", ("shifted", "weights"), False),
        # Passes made these two names.
        ("transformer_block.hlo", "b220985aba6e", ("copy.13", "squares.1"), False),
    ],
)
def test_forced_and_forbidden_fusions(released, name, variant, pair, is_forced):
    plain, changed = views(released, name, variant)
    assert (are_fused(plain, *pair), are_fused(changed, *pair)) == (not is_forced, is_forced)


def test_passes_give_the_names_that_stored_choices_hold():
    """These are 0.1.0's. It made a reducer for each dot, and stored no tied value."""
    module = parse("""
        max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }
        ENTRY main {
          x = f32[4,8] parameter(0)
          w = f32[8,8] parameter(1)
          long = f32[1048576] parameter(2)
          once = f32[4,8] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
          twice = f32[4,8] dot(once, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
          low = f32[] constant(-inf)
          top = f32[4] reduce(twice, low), dimensions={1}, to_apply=max
          tops = f32[4,8] broadcast(top), dimensions={0}
          wins = pred[4,8] compare(twice, tops), direction=EQ
          largest = f32[] reduce(long, low), dimensions={0}, to_apply=max
          ROOT all = (pred[4,8], f32[]) tuple(wins, largest)
        }""")
    entry = after(["inline", "lower-dots", "cse", "layout-assignment", "split"], module).entry
    assert entry.with_opcode({"opt-barrier"})
    assert [each.name for each in entry.with_opcode({"multiply", "reduce"})] == [
        "multiply.4",
        "reduce.10",
        "multiply.14",
        "reduce.20",
        "top",
        "reduce.23",
        "reduce.24",
    ]


def test_a_layout(released):
    plain, changed = views(released, "layout_copy.hlo", "9424a6727d66")
    assert (len(plain("/copies")), changed("/copies")) == (1, [])


def test_passes_that_are_turned_off(released):
    plain, changed = views(released, "simplify.hlo", "47ccfbbae42b")
    was, now = ({row["name"] for row in it("/steps") if row["changed"]} for it in (plain, changed))
    assert was - now >= {"simplify", "cse", "dce"}


def test_a_target_with_fusion_turned_off(released):
    plain, changed = views(released, "softmax.hlo", "1160948f1a6e")
    assert changed()["hardware"] == "CPU" != plain()["hardware"]
    assert len(changed("/kernels")) > 4 > len(plain("/kernels"))


def test_tiles(released):
    plain, untiled = views(released, "tiled_transpose.hlo", "8347c5d22130")
    _, unpadded = views(released, "tiled_transpose.hlo", "efd6e6764c0d")
    shared = [view("/kernels")[0]["shared_bytes"] for view in (untiled, unpadded, plain)]
    assert 0 == shared[0] < shared[1] < shared[2]


def test_recompiling_and_choosing_a_module(released):
    both = views(released, "softmax_compiled.hlo", "1900a04fdffd")
    assert [view()["compiler"] for view in both] == ["xla", "hloscope"]
    both = views(released, "two_modules.hlo", "40fcedeb377b")
    assert [view()["module"] for view in both] == ["clone", "first_nan"]


@pytest.mark.parametrize(
    ("variant", "module"),
    [
        ("40fcedeb377b", "g"),
        ("44898b135734", "g"),
        ("78fbfd7f16fd", "h"),
        ("63a7169ca719", "f"),
        ("0e0d858a5881", "loose"),
    ],
)
def test_a_link_opens_the_same_module_though_module_numbers_are_now_joined(
    released, variant, module
):
    plain, chosen = (view() for view in views(released, "two_numbers.zip", variant))
    assert (plain["module"], chosen["module"]) == ("f", module)
    assert chosen["names"] == ["f", "g", "h", "loose"]
    url = f"/api/modules/{chosen['id']}/variants"
    again = released.post(url, json=chosen["variant"]).json()["id"]
    assert released.get(f"/api/modules/{again}").json()["module"] == module


def test_inputs_and_results(released):
    url = f"/api/modules/{UPLOADS['first_nan.hlo']}/runs"
    run = released.post(url, json={"device": "cpu", "files": ["5f81aeb995c02722"]}).json()
    for id in "90ab666cb4da7f08", run["id"]:
        (result,) = np.load(io.BytesIO(released.get(f"{url}/{id}").content)).values()
        np.testing.assert_allclose(result, -256 * np.sin(0.5) * np.log(np.sin(0.5)), rtol=1e-4)
