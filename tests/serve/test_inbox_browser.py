"""The inbox in real Chromium, from proposal to effect."""

import shutil

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from holdgate import ActionSet, Arg, Capability, Gate, ScalarSet, Tier
from holdgate.serve import inbox_app
from tests.serve.inbox_support import MARKUP, TOKENS, Shop, served
from tests.support import eventually, unavailable

try:
    from playwright.sync_api import expect, sync_playwright
except ImportError:
    sync_playwright = None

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
def shop():
    shop = Shop()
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

    def visit(url=url, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1000, "height": 1400}, **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.on("request", lambda sent: TOKENS["alice"] in sent.url.partition("#")[0] and faults.append(sent.url))
        page.goto(f"{url}#token={TOKENS['alice']}")
        if options.get("java_script_enabled") is False:
            page.get_by_label("Token").fill(TOKENS["alice"])
            button(page, "Sign in").click()
        expect(page.locator("h1")).to_contain_text("Waiting for you")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def card(page, proposal):
    return page.locator(f'article[data-id="{proposal.id}"]')


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_a_proposal_appears_with_its_markup_as_text_and_runs_when_approved(shop, visit, url):
    page = visit()
    assert page.url == url
    expect(page.get_by_text("Nothing is waiting.")).to_be_visible()

    proposal = shop.hold("send_email", to=MARKUP, body=f"{MARKUP} pay\u202e005\x1b[2J")
    expect(card(page, proposal).locator("h3")).to_have_text(f"Email {MARKUP}?")
    expect(card(page, proposal).locator(".pairs")).to_contain_text(f"{MARKUP} pay\\u202e005\\u001b[2J")
    expect(card(page, proposal).locator("mark")).to_have_text(["\\u202e", "\\u001b"])
    expect(page).to_have_title("(1) Waiting · holdgate")
    assert shop.effects == []
    button(page, "Approve").click()

    expect(card(page, proposal)).to_contain_text("Approved by alice · sent")
    assert shop.effects == [dict(proposal.call.args)]
    for path in ("history", f"proposals/{proposal.id}"):
        assert (page.evaluate("window.owned"), page.locator("main img, main script").count()) == (None, 0)
        page.goto(url + path)
        expect(card(page, proposal)).to_contain_text(MARKUP)
    assert page.evaluate("window.owned") is None


@pytest.mark.parametrize("body", ["\nLF\n\tlines \n", "CRLF\r\nlines\r\n", "mixed\r\n\n\r\x01\u202e\U000e0041", ""])
def test_an_edit_changes_only_what_the_reviewer_changed(shop, visit, body):
    args = {"priority": "low", "copies": 2**60 + 1, "on": "2026-08-21", "track": None, "cc": ["é"], "password": "pw1"}
    proposal = shop.email(body, **args)
    page = visit()
    button(page, "Edit").click()
    page.get_by_label("to", exact=True).fill("b@example.com")
    button(page, "Approve with changes").click()

    expect(card(page, proposal)).to_contain_text("Applied")
    assert shop.effects == [{**args, "to": "b@example.com", "body": body}]


@pytest.mark.parametrize(("body", "edited"), [("one\ntwo", "one\n2"), ("one\r\ntwo", "one\r\n2")])
def test_fields_follow_the_schema_and_a_refused_edit_keeps_what_was_typed(shop, visit, body, edited):
    proposal = shop.email(body, copies=3)
    page = visit()
    button(page, "Edit").click()
    page.get_by_label("body").fill("one\n2")
    page.get_by_role("combobox", name="priority").select_option(label="high")
    page.get_by_role("combobox", name="track").select_option(label="false")
    page.get_by_role("spinbutton", name="copies").fill("")
    page.locator("input[type=date]").fill("2026-09-01")
    page.locator("input[type=password]").fill("new secret")
    page.get_by_label("cc").fill('["c@example.com"')
    button(page, "Approve with changes").click()
    expect(card(page, proposal).get_by_role("alert")).to_contain_text("'cc' is not valid JSON")
    assert shop.status(proposal) == "held"

    page.get_by_label("cc").fill('["c@example.com"]')
    page.keyboard.press("Control+Enter")

    expect(card(page, proposal)).to_contain_text("Applied")
    changes = {"copies": None, "priority": "high", "track": False, "on": "2026-09-01", "password": "new secret"}
    assert shop.effects == [{"to": "a@example.com", "body": edited, "cc": ["c@example.com"], **changes}]


def test_a_missing_value_is_filled_in_before_approval(visit):
    dates = []
    due = Capability("set_due", "Set the date.", tier=Tier.REVERSIBLE, args=[Arg("due", "date")])
    actions = ActionSet().add(
        due, ScalarSet("due", lambda state, call: None), run=lambda ctx, call: dates.append(call.args["due"])
    )
    with Gate(actions) as gate, served(inbox_app(gate, tokens=TOKENS)) as url:
        gate.execute("set_due", {})
        page = visit(f"{url}/")
        expect(button(page, "Approve")).to_have_count(0)
        button(page, "Fill in").click()
        page.get_by_label("due", exact=True).fill("2026-08-21")
        button(page, "Approve with changes").click()
        expect(page.locator(".receipt")).to_contain_text("Applied")
    assert dates == ["2026-08-21"]


def test_changes_elsewhere_move_nothing_and_keep_a_half_typed_edit(shop, visit):
    above, mine = shop.emails("above", "mine")
    below = shop.email("below")
    page = visit()
    button(card(page, mine), "Edit").click()
    field = card(page, mine).get_by_label("body")
    field.fill("half a tho")
    places = [card(page, proposal).bounding_box() for proposal in (above, mine, below)]

    shop.gate.reject(above.id, "a long reason " * 30, by="bob")
    doubtful, new = shop.in_doubt(), shop.email("new")
    expect(card(page, new)).to_be_visible()
    expect(card(page, doubtful).last).to_contain_text("In doubt.")
    expect(card(page, above)).to_contain_text("Rejected by bob")
    expect(field).to_be_focused()
    shop.gate.reject(mine.id, by="bob")
    expect(card(page, mine)).to_contain_text("Rejected by bob")

    assert [card(page, proposal).bounding_box() for proposal in (above, mine, below)] == places
    expect(field).to_have_value("half a tho")
    expect(button(page, "Approve both")).to_be_hidden()
    button(page, "Clear decided").click()
    expect(page.locator(".card")).to_have_count(3)


def test_a_decision_on_an_outdated_card_is_refused(shop, visit):
    proposal = shop.email()
    page = visit()
    page.route("**/feed?*", lambda route: route.abort())
    shop.gate.reject(proposal.id, by="bob")
    button(page, "Approve").click()

    expect(card(page, proposal).get_by_role("alert")).to_contain_text("rejected by bob")
    expect(page.locator("#toast")).to_contain_text("cannot be reached")
    assert shop.effects == []


def test_the_keyboard_decides_only_the_chosen_call_and_only_with_enter(shop, visit):
    first, second, third, last = (shop.email(body) for body in ("first", "second", "third", "last"))
    page = visit()

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("a", "Enter", "j", "a", "a")
    expect(button(card(page, first), "Approve")).to_be_focused()
    assert shop.status(first) == "held"
    press("Enter")
    expect(card(page, first)).to_contain_text("Applied")
    press("a", "Enter", "Enter", "j", "r")
    page.keyboard.type("a bad idea, Jake")
    press("Control+Enter")
    expect(card(page, second)).to_contain_text("Rejected by alice: a bad idea, Jake")
    press("j", "e", "Escape", "d")
    page.keyboard.type("phone them")
    press("Control+Enter")
    expect(card(page, third)).to_contain_text("asks for this instead: phone them")

    assert (shop.sent, shop.status(last)) == (["first"], "held")


def test_neither_a_key_nor_a_double_click_approves_a_call_unseen(shop, visit):
    proposals = [shop.email(str(number)) for number in range(6)]
    page = visit(viewport={"width": 800, "height": 500})
    page.keyboard.press("j")
    page.keyboard.press("a")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    page.keyboard.press("Enter")
    expect(button(card(page, proposals[0]), "Approve")).to_be_in_viewport()
    assert shop.status(proposals[0]) == "held"

    button(card(page, proposals[0]), "Approve").click()
    expect(card(page, proposals[0])).to_contain_text("Applied")
    following = button(card(page, proposals[1]), "Approve")
    expect(following).to_be_enabled()
    following.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    button(card(page, proposals[2]), "Approve").click()
    expect(card(page, proposals[2])).to_contain_text("Applied")

    assert shop.sent == ["0", "2"]


def test_a_button_that_has_just_moved_takes_no_click(shop, visit):
    first, second = shop.email("first"), shop.email("second")
    page = visit()
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    button(card(page, first), "Approve").click()
    expect(card(page, first)).to_contain_text("Applied")
    button(card(page, second), "Approve").click(force=True)
    page.clock.resume()
    button(card(page, second), "Reject").click()
    button(card(page, second), "Reject this call").click()

    expect(card(page, second)).to_contain_text("Rejected")
    assert shop.sent == ["first"]


def test_a_run_is_approved_as_one_and_a_slow_call_leaves_the_page_alive(shop, visit):
    page = visit()
    unwanted, slow, after = shop.emails("unwanted", "slow", "after")
    expect(button(page, "Approve all 3")).to_be_visible()
    button(card(page, unwanted), "Reject").click()
    button(card(page, unwanted), "Reject this call").click()
    button(page, "Approve both").click()
    expect(card(page, slow)).to_contain_text("It is running now.")

    other = shop.email("other")
    button(card(page, other), "Approve").click()
    expect(card(page, other)).to_contain_text("Applied")
    shop.release.set()

    expect(card(page, after)).to_contain_text("Applied")
    assert shop.sent == ["other", "slow", "after"]


def test_a_call_in_doubt_comes_first_and_can_be_resolved(shop, visit):
    shop.email()
    doubtful = shop.in_doubt()
    page = visit()
    expect(page.locator("article").first).to_contain_text("nobody knows whether it finished")
    button(page, "1 in doubt").click()
    button(page, "Resolve").click()
    page.get_by_label("It took effect").check()
    button(page, "Record this").click()

    expect(card(page, doubtful)).to_contain_text("found that it took effect")
    expect(button(page, "1 in doubt")).to_be_hidden()
    assert shop.effects == [{"cents": 500}]


def test_history_undoes_a_run_on_a_phone(shop, visit):
    proposal = shop.hold("set_price", item="lamp", price=45)
    shop.email("W" * 400, cc=["x" * 200])
    page = visit(viewport={"width": 320, "height": 640}, is_mobile=True, has_touch=True, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(card(page, proposal).locator(".change dd")).to_have_text(["30", "45"])
    button(card(page, proposal), "Approve").tap()
    expect(card(page, proposal)).to_contain_text("Applied")
    assert shop.prices == {"lamp": 45}

    page.get_by_role("link", name="History").tap()
    button(page, "Undo").tap()
    button(page, "Undo this run").tap()

    expect(page.locator("#undone")).to_contain_text("Undone by alice")
    assert shop.prices == {"lamp": 30}


def test_the_page_works_without_its_script(shop, visit):
    proposal = shop.email()
    page = visit(java_script_enabled=False)
    page.get_by_label("body").fill("Good\nmorning")
    button(page, "Approve with changes").click()

    expect(page.locator("h1")).to_contain_text(proposal.run_id)
    eventually(lambda: shop.sent == ["Good\nmorning"])
