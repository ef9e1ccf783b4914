"""The inbox's lists with many calls: search, counts, paging, large values and rejecting many. On both databases."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from holdgate.serve import inbox_app
from holdgate.serve._inbox import _pages, _reviewer_view
from tests.serve.inbox_support import TOKENS, Shop, client, ids_on, link_of, served, text_of


@pytest.fixture
def shop(ledger):
    shop = Shop(ledger=ledger)
    with shop.gate:
        yield shop


@pytest.fixture
def http(shop):
    with served(inbox_app(shop.gate, tokens=TOKENS)) as url, client(url) as http:
        yield http


def ids(proposals):
    return [proposal.id for proposal in proposals]


@pytest.mark.slow
def test_each_filter_finds_the_same_calls_on_both_lists_and_in_the_api(shop, http, ledger):
    [ann] = shop.emails("Grüße aus der ÉCOLE, 100% sicher", thread="chat-1", principal="ann")
    [bob] = shop.emails('an "invoice" of 1000', thread="t" * 600, principal="bob")
    price = shop.hold("set_price", item="lamp", price=45)
    with Shop(ledger=ledger, name="/srv/annex").gate as annex:
        other = annex.proposal(annex.execute("refund", {"amount": 3}).proposal_id)
    today, soon = datetime.now(UTC).date(), datetime.now(UTC) + timedelta(hours=1)
    expected = [
        ({"q": "école GRÜSSE"}, [ann]),
        ({"q": "100%"}, [ann]),
        ({"q": '"invoice"'}, [bob]),
        ({"q": "école invoice"}, []),
        ({"q": '"aus  der école"'}, [ann]),
        ({"q": "“der aus”"}, []),
        ({"q": "100"}, [ann]),
        ({"q": f"{price.run_id[:6]} 45 "}, [price]),
        ({"tool": "set_price ", "gate": " shop"}, [price]),
        ({"q": "item's price"}, [price]),
        ({"q": "properties"}, []),
        ({"q": price.id[:8]}, [price]),
        ({"q": price.id[4:12]}, []),
        ({"tool": "send_email"}, [ann, bob]),
        ({"gate": "annex"}, [other]),
        ({"gate": "/srv/annex"}, [other]),
        ({"gate": "nex"}, []),
        ({"thread": "chat-1"}, [ann]),
        ({"thread": "t" * 600}, [bob]),
        ({"principal": "bob", "tool": "send_email"}, [bob]),
        ({"since": today - timedelta(1), "until": today}, [ann, bob, price, other]),
        ({"until": today - timedelta(2)}, []),
        ({"since": soon.isoformat()}, []),
    ]
    for query, found in expected:
        listed = http.get("/api/proposals", params=query).json()
        assert ([one["id"] for one in listed["proposals"]], listed["total"]) == (ids(found), len(found)), query
        assert ids_on(http.get("/", params=query)) == ids(found), query

    for proposal in (ann, bob, price, other):
        shop.gate.approvals.reject(proposal.id, "too dear" if proposal is price else "")
    for query, found in [*expected, ({"q": "dear", "status": "rejected"}, [price]), ({"status": "applied"}, [])]:
        listed = http.get("/api/runs", params=query).json()
        assert ([run["calls"][0]["id"] for run in listed["runs"]], listed["total"]) == (ids(found)[::-1], len(found))
        assert ids_on(http.get("/history", params=query)) == ids(found)[::-1], query


def test_a_list_of_statuses_may_hold_undone(shop, http):
    undone, _, rejected = shop.restock(lamp=9), shop.restock(desk=9), shop.email()
    shop.gate.undo(undone)
    shop.gate.reject(rejected.id)

    listed = http.get("/api/runs?status=undone,rejected").json()

    assert ([run["id"] for run in listed["runs"]], listed["total"]) == ([rejected.run_id, undone], 2)


def test_history_counts_the_matches_of_a_word_only_so_far_and_says_so(shop, http, monkeypatch):
    monkeypatch.setattr(_pages, "_MOST_COUNTED", 2)
    shop.emails("red one", "red two", "blue one", "red three")
    shop.gate.approvals.reject_all(gate="shop")

    counts = [re.search('id="count">([^<]*)', http.get(f"/history?q={word}").text)[1] for word in ("red", "one", "")]

    assert counts == ["more than 2 matching calls", "2 matching calls", "4 calls"]


def test_no_search_confirms_a_secret(shop, http):
    shop.email("my password is below", password="hunter2")

    assert [http.get("/api/proposals", params={"q": q}).json()["total"] for q in ("below", "hunter")] == [1, 0]


def test_a_filter_that_hides_part_of_a_run_offers_no_approval_of_the_whole(shop, http):
    shop.emails("red one", "red two", "blue")

    assert "Approve all 3" in http.get("/").text
    assert 'class="whole"' not in http.get("/?q=red").text


def test_counts_are_of_all_that_waits_and_an_emptied_page_leads_back(shop, http):
    proposals = shop.emails(*map(str, range(50))) + shop.emails(*map(str, range(10)))
    first = http.get("/")
    assert "Waiting for you 60" in text_of(first)
    assert "This page shows 50 of the 60" in text_of(first)
    for proposal in proposals[50:]:
        shop.gate.reject(proposal.id)

    emptied = http.get(link_of(first, "next"))
    assert "Waiting for you 50" in text_of(emptied)
    assert "Nothing is waiting" not in emptied.text
    assert ids_on(http.get(link_of(emptied, "prev"))) == ids(proposals[:50])


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/", "/history"])
def test_paging_either_way_shows_every_run_whole_and_once(shop, http, monkeypatch, path):
    monkeypatch.setattr(_reviewer_view, "PAGE", 3)
    runs = [shop.emails(*"x" * size) for size in (1, 1, 7, 1, 2, 1, 1, 4, 1)]
    if path == "/history":
        shop.gate.approvals.reject_all(gate="shop")
        runs.reverse()
    everything = [proposal.id for run in runs for proposal in run]

    pages = [http.get(path)]
    while onward := link_of(pages[-1], "next"):
        pages.append(http.get(onward))
    assert [id for page in pages for id in ids_on(page)] == everything
    assert all(map(ids_on, pages))

    pages = pages[-1:]
    while back := link_of(pages[0], "prev"):
        pages.insert(0, http.get(back))
    assert [id for page in pages for id in ids_on(page)] == everything


def test_the_api_pages_both_ways(shop, http):
    everything = ids(shop.emails(*"abcde"))

    def page(**place):
        found = http.get("/api/proposals", params={"limit": 2, **place}).json()
        return [one["id"] for one in found["proposals"]], found["previous"], found["next"], found["total"]

    a, b, c, d, e = everything
    assert [page(), page(after=b), page(after=d)] == [([a, b], None, b, 5), ([c, d], c, d, 5), ([e], e, None, 5)]
    assert [page(before=e), page(before=c), page(before=b)] == [page(after=b), page(), ([a], None, a, 5)]


def test_an_undone_run_keeps_its_place_in_history(shop, http, monkeypatch):
    monkeypatch.setattr(_reviewer_view, "PAGE", 1)
    old, new = shop.restock(lamp=9), shop.restock(desk=9)
    shop.gate.undo(old)

    first = http.get("/api/runs").json()
    second = http.get("/api/runs", params={"after": first["next"]}).json()
    assert [run["id"] for run in first["runs"] + second["runs"]] == [new, old]
    assert (first["total"], second["next"]) == (2, None)


def test_a_large_value_is_cut_and_can_be_seen_and_edited_whole(shop, http):
    body = "x" * 300_000 + " the end"
    proposal = shop.email(body, cc=["y" * 50] * 5000)
    for path in ("/", f"/feed?watch={proposal.id}", f"/runs/{proposal.run_id}"):
        page = http.get(path)
        assert len(page.text) < 40_000
        assert "only the first 5,000 of 300,008 characters" in text_of(page)
    assert http.get(f"/proposals/{proposal.id}/whole").text.count(body) == 2

    http.post(f"/proposals/{proposal.id}/approve", data={"version": 1, "arg.0": "b@example.com"})
    shop.gate.wait_for(proposal.id)
    assert (shop.effects[0]["to"], shop.sent) == ("b@example.com", [body])


def test_a_poll_that_finds_nothing_new_has_no_body(shop, http):
    proposal = shop.email()
    known = {"if-none-match": http.get("/feed").headers["etag"]}
    assert http.get("/feed", headers=known).status_code == 304
    shop.gate.reject(proposal.id)
    assert http.get("/feed", headers=known).status_code == 200


def test_rejecting_many_spares_what_has_changed(shop, http):
    one, two, approved, kept = shop.emails("one", "two", "approved", "kept")
    shop.gate.approvals.approve(approved.id)
    versions = {one.id: 1, two.id: 1, approved.id: 1, "nonsense": 1}

    answer = http.post("/api/proposals/reject", json={"versions": versions, "reason": "no"}).json()

    assert (answer["rejected"], answer["not_rejected"]) == ([one.id, two.id], [approved.id, "nonsense"])
    assert [shop.status(p) for p in (one, two, approved, kept)] == ["rejected", "rejected", "approved", "held"]
    assert shop.gate.proposal(one.id).reason == "rejected by alice: no"


def test_rejecting_all_that_match_spares_the_others_and_what_came_later(shop, http, monkeypatch):
    monkeypatch.setattr(_reviewer_view, "PAGE", 2)
    for number in range(5):
        shop.email(f"spam {number}")
    wanted = shop.email("wanted")
    page = http.get("/?q=spam").text
    later = shop.email("spam, but later")
    action = html.unescape(re.search(r'id="many" method="post" action="([^"]*)"', page)[1])

    up_to = re.search(r'name="all_up_to" value="(\d+)"', page)[1]
    assert http.post(action, data={"all_up_to": up_to, "count": 4}).status_code == 409
    assert len(shop.gate.pending()) == 7
    http.post(action, data={"all_up_to": up_to, "count": 5})

    assert ids(shop.gate.pending()) == [wanted.id, later.id]
