"""Compiling with the real XLA from the page."""

import pytest
from playwright.sync_api import expect

pytest.importorskip("jax")

TWO_STEPS = """HloModule two_steps
ENTRY main {
  x = f32[64] parameter(0)
  sine = f32[64] sine(x)
  ROOT y = f32[64] negate(sine)
}
"""


def choose_xla(app):
    app.upload(("two_steps.hlo", TWO_STEPS))
    app.wait_until_compiled()
    app.page.get_by_label("Compile for").select_option("xla:cpu")


def compile_with_xla(app):
    choose_xla(app)
    expect(app.page.get_by_role("region", name="Compiler")).to_contain_text("Compiled by XLA")
    expect(app.figure("Kernels")).to_have_text("1")


def set_flag(app, text):
    app.page.get_by_label("XLA flag").fill(text)
    app.page.keyboard.press("Enter")


def test_a_flag_shows_its_effect_and_leads_to_the_comparison(app):
    compile_with_xla(app)
    set_flag(app, "xla_dump_to=elsewhere")
    expect(app.page.get_by_role("alert")).to_contain_text("xla_dump_to")

    set_flag(app, "--xla_disable_hlo_passes=fusion")
    expect(app.changes).to_contain_text("Kernels 1 → 2")
    app.changes.get_by_role("button", name="Compare").click()
    right = app.page.get_by_role("region", name="Right graph")
    expect(right.locator(".node").first).to_be_visible()


def test_a_flag_adds_to_one_that_xla_is_still_compiling_unless_that_is_cancelled(app):
    compile_with_xla(app)
    app.page.route("**/variants/stream", lambda route: None, times=2)
    with app.page.expect_request("**/variants/stream"):
        set_flag(app, "xla_dump_to=elsewhere")
    app.button("Cancel").click()
    with app.page.expect_request("**/variants/stream"):
        set_flag(app, "xla_disable_hlo_passes=fusion")
    set_flag(app, "xla_cpu_enable_fast_math")
    expect(app.changes.locator(".chip")).to_contain_text(["passes=fusion", "fast_math=true"])


def test_advice_shows_its_saving_and_opens_with_one_click(app):
    compile_with_xla(app)
    advice = app.page.get_by_role("region", name="Advice")
    expect(advice).to_contain_text("Allocated 512 B → 256 B")
    expect(advice).to_contain_text("donate_argnums=(0,)")
    advice.get_by_role("button", name="Open").click()
    expect(app.changes).to_contain_text("1 parameter donated")
    expect(app.figure("Allocated")).to_have_text("256 B")
    expect(advice).to_contain_text("no donation or other layout to try")


def test_xlas_passes_can_be_unticked_and_hloscope_inherits_none_of_that(app):
    compile_with_xla(app)
    app.button("Show every pass").click()
    app.timeline.get_by_label("Run fusion", exact=True).first.click()
    expect(app.changes).to_contain_text("fusion off")
    expect(app.changes).to_contain_text("Kernels 1 → 2")

    app.page.get_by_label("Compile for").select_option("a100")
    expect(app.inspector).to_contain_text("hloscope's compiler")
    expect(app.inspector).to_contain_text("A100")
    expect(app.changes).to_have_count(0)


def test_the_editor_compiles_with_the_chosen_compiler(app):
    compile_with_xla(app)
    app.view("Edit")
    app.retype("negate", "exponential")
    expect(app.page.get_by_role("main").get_by_role("status")).to_have_text("Compiles")
    expect(app.page.locator("main .provenance")).to_contain_text("XLA")


def test_cancelling_keeps_what_was_shown(app):
    app.page.route("**/variants/stream", lambda route: None)  # an XLA that never answers
    choose_xla(app)
    bar = app.page.get_by_role("region", name="Compiling")
    with app.page.expect_event("requestfailed", lambda request: "variants" in request.url):
        bar.get_by_role("button", name="Cancel").click()
    expect(bar).to_have_count(0)
    expect(app.page.get_by_role("alert")).to_have_count(0)
    expect(app.page.get_by_label("Compile for")).to_have_value("h100")


def test_a_target_that_is_missing_says_how_to_get_it(app):
    targets = [{"name": "b200", "label": "B200", "missing": "Install the `xla-gpu` extra."}]
    answer = {"version": "", "targets": targets}
    app.page.route("**/api/xla", lambda route: route.fulfill(json=answer))
    app.upload(("two_steps.hlo", TWO_STEPS))
    chooser = app.page.get_by_label("Compile for")
    chooser.focus()
    expect(chooser).to_contain_text("Install the xla-gpu extra.")
    expect(chooser.locator('[value="xla:b200"]')).to_have_attribute("disabled", "")
