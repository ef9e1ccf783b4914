"""In real Chromium, a page stays true while colleagues, the network and the reviewer's own steps change things."""

from contextlib import suppress

import pytest

from holdgate import Gate, Tier, ToolSet
from holdgate.serve import Reviewer, inbox_app
from holdgate.serve._inbox import _reading
from holdgate.serve._inbox._render import STATIC
from tests.serve.inbox_browser import both_sizes, button, card, expect, overflowing, refresh
from tests.serve.inbox_support import served

pytestmark = pytest.mark.slow


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@both_sizes
def test_rejecting_many_reaches_only_what_is_shown_as_chosen(shop, visit, ledger, size, monkeypatch):
    monkeypatch.setattr(_reading, "PAGE", 4)
    held = [shop.email(str(number)) for number in range(8)]
    page = visit(**size)
    reason, bar = page.get_by_label("Tell the agents why"), page.locator("#many")

    press(page, "j", "x", "a")
    approve = button(card(page, held[0]), "Approve")
    page.set_viewport_size({**size["viewport"], "height": int(approve.bounding_box()["y"]) + 60})
    page.evaluate("scrollTo(0, 0)")
    press(page, "Enter")
    page.set_viewport_size(size["viewport"])
    assert shop.status(held[0]) == "held"

    card(page, held[0]).get_by_role("checkbox").focus()
    press(page, "Tab", "Enter")
    expect(reason).to_be_focused()
    reason.fill("meant for the first")
    press(page, "Escape")
    expect(bar).to_be_hidden()
    card(page, held[1]).focus()
    press(page, "x", "R")
    expect(reason).to_have_value("")
    press(page, "Enter")
    expect(card(page, held[1])).to_contain_text("Rejected")
    assert shop.gate.proposal(held[1].id).reason == "rejected by alice"

    # The script would fill a page of four up to its usual size, and then there would be no other pages.
    page.route(
        "**/feed?*", lambda route: route.continue_() if "all_up_to" in route.request.url else route.fulfill(status=304)
    )
    page.reload()
    card(page, held[0]).get_by_role("checkbox").check()
    page.get_by_label("All 7, on every page").check()
    shop.gate.approve(held[2].id, by="bob")
    late = shop.email("late")
    refresh(page)
    expect(page.get_by_label("All 6, on every page")).to_be_checked()
    expect(card(page, held[-1]).get_by_role("checkbox")).to_be_checked()
    expect(card(page, late).get_by_role("checkbox")).not_to_be_checked()
    assert overflowing(page) == []
    button(page, "Reject 6 calls").click()

    expect(page.get_by_text("Rejected 6 calls.")).to_be_visible()
    assert ([proposal.id for proposal in shop.gate.pending()], shop.sent) == ([late.id], ["2"])


@both_sizes
def test_an_edit_keeps_what_is_typed_and_says_what_came_of_it(shop, visit, ledger, size):
    email, raced = shop.email("one line", copies=2), shop.email("raced")
    page = visit(**size)
    call, lost = card(page, email), card(page, raced)
    button(call, "Edit").click()
    call.get_by_label("body").press("End")
    press(page, "Enter")
    button(call, "Add a line").click()
    page.keyboard.type("and more")
    call.get_by_label("copies").fill("1.000")
    page.get_by_role("link", name="Details").first.click()
    expect(page.locator("#trail")).to_be_visible()
    page.go_back()

    expect(call.get_by_label("body")).to_have_value("one line\nand more")
    button(call, "Approve with changes").click()
    expect(call.get_by_role("alert")).to_contain_text("'1.000', which is not a whole number")
    call.get_by_label("copies").fill("1000")
    button(call, "Approve with changes").click()
    expect(call).to_contain_text("Applied")
    assert [(effect["body"], effect["copies"]) for effect in shop.effects] == [("one line\nand more", 1000)]

    button(lost, "Edit").click()
    lost.get_by_label("body").fill("too late")
    page.route("**/approve?*", lambda route: (shop.gate.approve(raced.id, by="bob"), route.continue_()), times=1)
    button(lost, "Approve with changes").click()
    expect(lost.locator(".stamp")).to_contain_text("Approved by bob")
    refusal, stamp = (lost.locator(part).bounding_box() for part in (".problem", ".stamp"))
    expect(lost.get_by_role("alert")).to_contain_text("Nothing was done")
    assert (refusal["y"] + refusal["height"] <= stamp["y"], shop.sent[1:], overflowing(page)) == (True, ["raced"], [])


@both_sizes
def test_an_edit_that_is_held_again_says_so_and_the_trail_tells_what_each_one_saw(shop, visit, ledger, size):
    refund = shop.hold("refund", amount=98000, currency="USD")
    shop.gate.approve(refund.id, by="sam", roles=["supervisor"])
    with served(inbox_app(shop.gate, authenticate=lambda request: Reviewer("sue", ["supervisor"]))) as url:
        page = visit(f"{url}/", token=False, **size)
        button(page, "Edit").click()
        page.get_by_label("amount", exact=True).fill("150000")
        page.get_by_label("currency optional").fill("")
        button(page, "Approve with changes").click()
        expect(page.locator(".warning")).to_contain_text("It was edited, and has not run.")
        refresh(page)
        expect(page).to_have_title("Waiting · holdgate")

        page.get_by_role("link", name="Details").click()
        *_, asked, voted, edited, again = lines = page.locator("#trail li").all_inner_texts()
        assert overflowing(page) == []
        page.close()
    assert [("98000" in line, "150000" in line) for line in (asked, voted, again)] == [(1, 0), (1, 0), (0, 1)], lines
    assert "Voted by sam Voided" in voted
    for words in ("Edited by sue", "from 98000 to 150000", "so it is EUR by default", "voided the approval of sam"):
        assert words in edited
    assert shop.effects == []


@both_sizes
def test_a_pause_and_a_deploy_show_on_the_calls_that_they_keep_from_running(shop, visit, ledger, size):
    email, refund = shop.email(), shop.hold("refund", amount=5)
    page = visit(**size)
    shop.gate.approvals.pause(tool="send_email", reason="a mail storm", by="bob")
    refresh(page)
    expect(page.locator("#pauses")).to_contain_text("Calls of send_email are paused by bob: a mail storm.")
    expect(card(page, email).locator(".warning")).to_contain_text("It would not run now.")
    expect(card(page, refund).locator(".warning")).to_have_count(0)
    button(card(page, email), "Approve").click()
    expect(card(page, email)).to_contain_text("Approved by alice, and not run yet. Calls of send_email are paused")
    assert (shop.effects, overflowing(page)) == ([], [])

    shop.gate.approvals.resume()
    refresh(page)
    button(card(page, email), "Run it now").click()
    expect(card(page, email)).to_contain_text("Applied")
    expect(page.locator("#pauses")).to_be_empty()

    deployed = ToolSet()

    @deployed.tool(tier=Tier.IRREVERSIBLE, name="refund")
    def refund_in_cents(cents: int) -> None:
        """Refund an amount."""

    with Gate(deployed, name="shop", ledger=ledger) as gate:
        gate.run_approved()
    refresh(page)
    expect(card(page, refund).locator(".warning")).to_contain_text("it can no longer run")
    assert shop.sent == ["Hello"]


def test_a_request_that_hangs_says_so_and_gives_its_card_back(shop, visit):
    proposal = shop.email()
    page = visit()
    page.clock.install()
    page.evaluate("window.limits = []")
    page.evaluate("void (AbortSignal.timeout = () => limits[limits.push(new AbortController()) - 1].signal)")
    hung = []
    page.route("**/approve?*", lambda route: route.continue_() if hung else hung.append(route))
    button(page, "Approve").click()
    page.clock.fast_forward(6000)
    expect(card(page, proposal).get_by_role("alert")).to_contain_text("has not answered yet")

    page.evaluate("limits.forEach((limit) => limit.abort(new DOMException('', 'TimeoutError')))")

    expect(card(page, proposal).get_by_role("alert")).to_contain_text("It may still do what you asked")
    button(page, "Approve").click()
    expect(card(page, proposal)).to_contain_text("Applied")
    with suppress(Exception):  # The browser has given that request up.
        hung[0].abort()
    assert shop.sent == ["Hello"]


def test_a_decision_past_the_calls_that_a_poll_can_name_is_stamped_and_j_goes_on_from_it(shop, visit, monkeypatch):
    assert b"MOST = 300;" in STATIC["feed.js"]
    monkeypatch.setitem(STATIC, "feed.js", STATIC["feed.js"].replace(b"MOST = 300;", b"MOST = 3;"))
    held = shop.emails(*map(str, range(7)))
    page = visit()
    card(page, held[5]).focus()
    press(page, "a")
    shop.gate.reject(held[5].id, by="bob")

    expect(card(page, held[5]).locator(".stamp")).to_contain_text("Rejected by bob")
    press(page, "j")
    expect(card(page, held[6])).to_be_focused()


def test_a_full_page_does_not_grow_for_a_call_in_doubt_and_a_wrong_token_can_be_reloaded(shop, visit, url):
    shop.in_doubt()
    for number in range(53):
        shop.email(str(number))
    page = visit()
    for _ in range(3):
        page.evaluate("poll({afresh: true})")
    expect(page.locator(".card")).to_have_count(51)

    button(page, "Sign out").click()
    page.get_by_label("Token").fill("a wrong token")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert").first).to_contain_text("not accepted")
    page.goto(page.url)
    expect(page.locator("h1")).to_have_text("Sign in")
