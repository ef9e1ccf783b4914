"""Real Chromium, signed in to the shop's inbox."""

import shutil

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from holdgate.guards import Needs
from holdgate.serve import inbox_app
from tests.serve.inbox_support import TOKENS, Shop, served
from tests.support import unavailable

try:
    from playwright.sync_api import expect, sync_playwright
except ImportError:
    expect = sync_playwright = None

GUARDS = [Needs("refund(amount>1000)", {"supervisor": 2})]
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1000, "height": 1400}}
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None or sync_playwright is None:
        unavailable("the browser tests need chromium on PATH, and the playwright package")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-sync", "--no-first-run"])


@pytest.fixture
def shop(request):
    shop = Shop(ledger=request.getfixturevalue("ledger") if "ledger" in request.fixturenames else None, guards=GUARDS)
    with shop.gate:
        yield shop


@pytest.fixture
def url(shop):
    with served(Starlette(routes=[Mount("/inbox", inbox_app(shop.gate, tokens=TOKENS))])) as url:
        yield f"{url}/inbox/"
        shop.release.set()


@pytest.fixture
def visit(browser, url):
    """Opens the inbox as Alice. A script error, a breach of the content policy or a stray request fails the test."""
    contexts, faults = [], []

    def visit(url=url, token=True, **options):
        contexts.append(browser.new_context(**{**DESKTOP, **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.on("request", lambda sent: TOKENS["alice"] in sent.url.partition("#")[0] and faults.append(sent.url))
        page.goto(f"{url}#token={TOKENS['alice']}" if token else url)
        if options.get("java_script_enabled") is False:
            page.get_by_label("Token").fill(TOKENS["alice"])
            button(page, "Sign in").click()
        expect(page.locator("h1")).to_contain_text("Waiting for you")
        page.wait_for_load_state()
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def card(page, proposal):
    return page.locator(f'article[data-id="{proposal.id}"]')


def button(within, name):
    getattr(within, "page", within).wait_for_load_state()  # Until its scripts are there, a page has only plain forms.
    return within.get_by_role("button", name=name, exact=True)


def overflowing(page):
    """What sticks out of the window, or is cut off without a way to scroll to it."""
    return page.evaluate("""() => [...document.querySelectorAll("body *")].filter((part) => {
        const isCut = /hidden|clip/.test(getComputedStyle(part).overflowX) && part.scrollWidth > part.clientWidth;
        const isOut = part.getBoundingClientRect().right > document.documentElement.clientWidth;
        return (isCut || isOut) && part.checkVisibility() && !part.closest(".unseen, .brand span");
    }).map((part) => part.outerHTML.slice(0, 80))""")


both_sizes = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])


def refresh(page):
    """Poll now, and not in a second or two."""
    page.evaluate("poll()")
