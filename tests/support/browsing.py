"""Driving the page in the system's Chromium, for tests and the benchmark."""

import os
import re
import shutil
from contextlib import contextmanager

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium(preferred="chromium"):
    names = [os.environ.get("CHROMIUM", preferred), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


def launch(playwright, path=None):
    return playwright.chromium.launch(executable_path=path or find_chromium(), args=_QUIET)


class App:
    """The page, in the words that a user would use."""

    def __init__(self, page, server):
        self.page, self.server = page, server
        self.inspector = page.get_by_role("complementary", name="Inspector")
        self.timeline = page.get_by_role("navigation", name="Passes")
        self.changes = page.get_by_role("region", name="Changes")
        self.crumbs = page.get_by_role("navigation", name="Place")
        self.editor = page.get_by_role("textbox", name="HLO text")
        self.nodes = page.locator("svg .node")

    def start(self):
        self.page.goto(self.server.url())

    def open_example(self, title):
        self.start()
        self.button(title).click()
        self.wait_until_compiled()

    def upload(self, *files):
        """Each file is a name and its text."""
        self.start()
        self.page.locator("input[type=file]").set_input_files(
            [
                {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
                for name, text in files
            ]
        )

    def paste(self, text):
        self.start()
        self.button("A layout copy").wait_for()
        self.page.evaluate(
            """text => {
                const clipboardData = new DataTransfer();
                clipboardData.setData("text", text);
                dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
            }""",
            text,
        )

    def drop(self, path):
        devtools = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            devtools.send(
                "Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 200, "data": data}
            )

    def retype(self, old, new):
        """Replaces a word that the editor highlights, such as a number or an opcode."""
        self.editor.get_by_text(old, exact=True).first.dblclick()
        self.page.keyboard.type(new)

    def run(self):
        self.page.get_by_role("button", name="Run", exact=True).click()

    def wait_until_compiled(self):
        self.inspector.get_by_role("region", name="Summary").wait_for()
        # A summary that was kept comes before the passes end.
        self.inspector.get_by_text(re.compile("(Compiling|Reading the dump)…")).wait_for(
            state="hidden"
        )
        self.nodes.first.wait_for()

    @contextmanager
    def holding(self, url, action):
        """Holds back the request that `action` makes, until the block ends."""
        held = []
        self.page.route(url, lambda route: held.append(route), times=1)
        action()
        while not held:
            self.page.wait_for_timeout(10)
        yield
        held[0].continue_()
        held[0].request.response().finished()

    def step(self, name):
        self.timeline.get_by_text(name, exact=True).click()

    def view(self, name):
        self.page.get_by_role("navigation", name="Views").get_by_text(name).click()

    def search(self, query):
        self.page.keyboard.press("Control+k")
        self.page.keyboard.type(query)
        return self.page.get_by_role("dialog")

    def node(self, title):
        return self.page.locator(f'svg .node[aria-label="{title}"]')

    def button(self, name):
        return self.page.get_by_role("button", name=name).first

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True).first

    def figure(self, label):
        return self.page.locator(f'.figures dt:text-is("{label}") + dd').first

    def rows(self, table):
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")
