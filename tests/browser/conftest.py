import pytest
from playwright.sync_api import expect, sync_playwright

from support.browsing import App, find_chromium, launch
from support.serving import require, serving

PATIENCE_MS = 60_000


@pytest.fixture(scope="session", autouse=True)
def _chromium():
    require(find_chromium(), "no Chromium: install it, or name a browser in $CHROMIUM")
    expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop while it is open
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("home")) as server:
        yield server


@pytest.fixture
def app(browser, server):
    """A fresh page, which may neither throw, nor break the policy, nor ask another host."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE_MS)
    faults, requests = [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    yield App(page, server)
    is_too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    page.close()
    assert not faults
    assert not is_too_wide
    assert all(url.startswith(server.origin) for url in requests)
