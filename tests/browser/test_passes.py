import re

import pytest
from playwright.sync_api import expect

from support.serving import NEGATE

ADDED, REMOVED, SELECTED = (re.compile(name) for name in ("added", "removed", "selected"))


def test_a_key_that_is_pressed_before_the_decisions_come_still_counts(app):
    app.open_example("Clean-up passes")

    def press_first(route):
        app.page.keyboard.press("ArrowDown")
        route.continue_()

    app.page.route("**/steps/4/decisions*", press_first, times=1)
    app.step("simplify")
    expect(app.inspector).to_contain_text("merge transposes")


def test_arrow_keys_step_through_passes_and_decisions(app):
    app.open_example("Clean-up passes")
    app.page.keyboard.press("ArrowRight")
    expect(app.timeline.locator(".step [aria-current]")).to_contain_text("inline")
    expect(app.node("first")).to_have_class(REMOVED)

    app.step("simplify")
    app.page.keyboard.press("ArrowDown")
    expect(app.inspector).to_contain_text("merge transposes")
    expect(app.page.locator(".node.removed .title")).to_have_text(["turned", "back"])
    app.link("Diff").click()
    expect(app.page.locator(".line-removed").first).to_contain_text("turned = f32[128,64]")
    expect(app.page.locator(".line-added")).to_contain_text(["multiply(x, ones)"])


def test_the_selection_is_shared_followed_and_in_the_address(app):
    app.open_example("A transformer block")
    app.search("block.py:16 exponential").get_by_role("button", name="weights").click()
    expect(app.inspector).to_contain_text("block/attention/softmax/exp")
    before = app.node("weights").bounding_box()

    app.step("fusion")
    expect(app.page.locator(".cluster")).to_have_count(1)
    expect(app.node("weights")).to_have_class(SELECTED)
    assert app.node("weights").bounding_box()["y"] == pytest.approx(before["y"], abs=20)

    app.link("Text").click()
    app.page.reload()
    expect(app.page.locator(".line-selected")).to_contain_text("weights = f32[4,8,128,128]")
    app.page.go_back()
    expect(app.node("weights")).to_have_class(SELECTED)


def test_loops_and_fusions_open_and_close(app):
    app.open_example("A loop that negotiates")
    app.inspector.get_by_text("Layout copy: start").click()
    expect(app.page.locator(".node.want .title")).to_contain_text(["initial", "loop"])
    expect(app.page.locator(".edge.want")).to_have_count(2)  # unbroken, through the tuple
    expect(app.page.locator(".legend .stroke")).to_have_text(["has", "wanted"])
    app.page.keyboard.press("Escape")
    app.button("Open loop").click()
    expect(app.crumbs).to_have_text("mainbody")
    app.step("fusion")
    fusion = app.page.locator(".cluster").first.get_attribute("aria-label")
    app.button(f"Close {fusion}").press("Enter")
    expect(app.node(fusion)).to_be_attached()
    app.button(f"Open {fusion}").press("Enter")
    expect(app.node(fusion)).to_have_count(0)
    app.link("main").click()
    expect(app.node("loop")).to_be_attached()


def test_turning_a_pass_off_shows_what_follows(app):
    app.open_example("Softmax in one kernel")
    app.page.get_by_label("Run fusion").click()
    expect(app.changes).to_contain_text(re.compile(r"fusion off.*Kernels 1 → \d"))
    app.button("Reset").click()
    expect(app.changes).to_have_count(0)
    expect(app.figure("Kernels")).to_have_text("1")


def test_a_choice_adds_to_one_that_is_still_on_its_way(app):
    app.open_example("A refused fusion")
    app.step("fusion")
    app.button("totals → wide_totals").dispatch_event("click")
    with app.holding("**/variants", app.button("Force this fusion").click):
        app.page.get_by_label("Run cse").click()
        app.page.get_by_label("Run simplify").click()
        expect(app.changes).to_contain_text("simplify off")
    chips = app.changes.locator(".chip")
    expect(chips).to_have_text(["cse off", "simplify off", re.compile("forced")])

    with app.holding("**/variants", app.button("Undo: cse off").click):
        app.button("Undo: simplify off").click()
        expect(app.changes).not_to_contain_text("simplify off")
    expect(chips).to_have_text([re.compile("forced")])


def test_a_choice_that_is_on_its_way_stays_behind_with_its_module(app):
    app.open_example("A refused fusion")
    with app.holding("**/variants", app.page.get_by_label("Run cse").click):
        app.page.go_back()
        app.button("Softmax in one kernel").click()
        app.wait_until_compiled()
    app.page.get_by_label("Run simplify").click()
    expect(app.changes.locator(".chip")).to_have_text(["simplify off"])


def test_exports(app):
    app.open_example("A layout copy")
    for title, start in [("as HLO", "HloModule"), ("as DOT", "digraph"), ("as SVG", "<?xml")]:
        app.button("Export").click()
        with app.page.expect_download() as download:
            app.button(title).click()
        assert download.value.path().read_text().startswith(start)


def test_why_a_copy_is_here_and_trying_the_suggestion(app):
    app.open_example("A layout copy")
    app.inspector.get_by_text("Layout copy:").click()
    expect(app.page.locator(".node.copy")).to_have_class(ADDED)
    expect(app.node("x")).to_have_class(re.compile("have"))
    expect(app.node("scores")).to_have_class(re.compile("want"))
    expect(app.page.locator(".edge.have, .edge.want")).to_have_count(2)
    expect(app.inspector).to_contain_text("the entry's signature fixes parameter 0")
    expect(app.rows("Dimensions in memory order")).to_have_count(3)

    app.button("Try the suggested layout").click()
    expect(app.changes).to_contain_text("Copies 1 → 0")
    expect(app.page.locator(".node.copy")).to_have_count(0)


def test_why_two_were_not_fused_and_forcing_it(app):
    app.open_example("A refused fusion")
    app.step("fusion")
    expect(app.page.locator(".cluster")).to_have_count(2)
    app.button("totals → wide_totals").dispatch_event("click")
    expect(app.inspector).to_contain_text("Not one kernel")
    expect(app.inspector).to_contain_text(re.compile(r"Apart[\d.]+\sµsFused[\d.]+\s[µm]s"))
    expect(app.inspector).to_contain_text("Kernels 2 → 1")
    app.button("Force this fusion").click()
    expect(app.changes).to_contain_text("Kernels 2 → 1")
    expect(app.inspector).to_contain_text("as you asked")
    app.page.get_by_label("Run fusion").click()
    expect(app.changes).to_contain_text("changes nothing: the fusion pass is turned off")


def test_forcing_keeps_a_question_about_instructions_that_a_pass_made(app):
    text = """add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    ENTRY e {
      x = f32[1000000] parameter(0)
      ROOT total = f32[] reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add
    }"""
    app.upload(("split.hlo", text))
    app.wait_until_compiled()
    app.step("fusion")
    app.button(re.compile(r"^reduce\.\d+ → reduce")).dispatch_event("click")
    expect(app.inspector).to_contain_text("Not one kernel")
    pair = app.inspector.locator(".subject p").text_content()
    for button, words in ("Force this", "as you asked"), ("Stop forcing", "Not one kernel"):
        app.button(button).click()
        expect(app.inspector).to_contain_text(words)
        expect(app.inspector.locator(".subject p")).to_have_text(pair)


def test_picking_two_instructions_and_forbidding_their_fusion(app):
    app.open_example("Softmax in one kernel")
    app.step("fusion")
    app.timeline.get_by_role("link", name="fuse elementwise weights").click()
    expect(app.page.locator(".node.decided .title")).to_have_text(
        ["wide_max", "shifted", "weights"]
    )
    app.step("input")
    app.node("shifted").click()
    app.node("weights").click(modifiers=["Shift"])
    expect(app.inspector.get_by_role("heading").first).to_have_text("One kernel")
    app.button("Forbid this fusion").click()
    expect(app.inspector).to_contain_text("you have forbidden")


def test_light_and_dark(app):
    app.page.emulate_media(color_scheme="dark")
    app.start()
    expect(app.page.locator("body")).to_have_css("background-color", "rgb(25, 28, 34)")
    app.button("Switch between light and dark").click()
    app.page.reload()
    expect(app.page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_keys_go_on_stepping_after_clicks_and_keep_the_selection(app):
    current = app.timeline.locator(".step [aria-current]")
    name = app.inspector.get_by_role("heading", level=2)
    app.open_example("Clean-up passes")
    app.step("inline")
    app.node("first").click()
    expect(app.inspector).to_contain_text("Removed at this step")

    app.step("simplify")
    expect(app.inspector).to_contain_text("In the place of first")
    app.link("Diff").click()
    app.page.locator(".cm-line", has_text="scaled =").first.click()
    expect(app.inspector).to_contain_text("scaled")
    app.page.keyboard.press("ArrowDown")
    expect(app.inspector).to_contain_text("Decision 1 of")
    expect(name).to_have_text("scaled")

    app.page.get_by_label("Compile for").focus()
    app.page.keyboard.press("ArrowRight")
    expect(current).not_to_contain_text("simplify")
    expect(app.page.get_by_label("Compile for")).to_have_value("h100")


def test_a_pass_and_its_decisions_give_one_count(app):
    app.open_example("A refused fusion")
    app.step("fusion")
    decisions = app.timeline.get_by_role("list", name="Decisions").get_by_role("listitem")
    expect(app.inspector).to_contain_text("declined")
    expect(app.inspector).to_contain_text(f"{decisions.count()} decisions, of which")


def test_enter_waits_for_the_hits_which_may_be_of_another_step(app):
    def press_first(route):
        app.page.keyboard.press("Enter")
        route.continue_()

    app.open_example("A transformer block")
    app.nodes.last.press("Shift+Tab")
    expect(app.page.locator("svg :focus")).to_be_in_viewport(ratio=1)

    app.page.route("**/search?q=fusion&*", press_first, times=1)
    app.search("fusion")
    expect(app.inspector.get_by_role("heading", level=2)).to_contain_text("fusion")
    app.page.get_by_label("Compile for").select_option("cpu")
    app.page.wait_for_url(re.compile(r"module=\w+-"))
    expect(app.inspector).to_contain_text("There from the start")
    expect(app.page.get_by_role("alert")).to_have_count(0)


def test_the_input_is_shown_until_the_summary_comes(app):
    held = []
    app.page.route("**/summary", lambda route: held.append(route))
    # A text of its own, or the page gets the summary that an earlier test left.
    app.upload(("negate.hlo", NEGATE.replace("HloModule negate", "HloModule held")))
    expect(app.figure("Arguments")).to_have_text("24 B")
    expect(app.inspector).to_contain_text("1 negate")
    while not held:
        app.page.wait_for_timeout(10)
    held[0].continue_()
    expect(app.figure("Kernels")).to_have_text("1")
    expect(app.inspector.get_by_role("region", name="The input")).to_have_count(0)


def test_views_that_were_left_while_they_waited_give_up_their_connections(app):
    app.open_example("A layout copy")
    slow = re.compile(r"/(lines|kernels|copies|memory|comparison)(\?|$)")
    app.page.route(slow, lambda route: None)
    with app.page.expect_event("requestfailed", lambda request: "/lines" in request.url):
        for view in "Source", "Kernels", "Copies", "Memory", "Compare":
            with app.page.expect_request(slow):
                app.view(view)
    app.page.unroute(slow)
    with app.page.expect_response("**/lines"):
        app.view("Source")
    expect(app.page.locator(".loading")).to_have_count(0)
    expect(app.page.get_by_role("alert")).to_have_count(0)
