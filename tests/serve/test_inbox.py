"""The inbox over HTTP: the JSON API, the forms without a script, and the command."""

import html
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from holdgate import Capability, Gate, Tier, ToolCall, ToolSet, WiringError
from holdgate.policy import Policy
from holdgate.serve import inbox_app
from holdgate.serve._inbox import _reviewer_view
from tests.serve.inbox_support import MARKUP, TOKENS, client, served, text_of, tools
from tests.support import BIN, ROOT, eventually, holdgate


@pytest.fixture
def url(shop):
    with served(inbox_app(shop.gate, tokens=TOKENS)) as url:
        yield url
        shop.release.set()


@pytest.fixture
def http(url):
    with client(url) as http:
        yield http


def decide(http, proposal, decision="approve", wait=30, **body):
    path = f"/api/proposals/{proposal.id}/{decision}?wait={wait}"
    return http.post(path, json={"version": proposal.version, **body})


def test_an_approval_runs_once_in_the_name_of_its_token(shop, url, http):
    proposal = shop.email()
    assert [found["id"] for found in http.get("/api/proposals").json()["proposals"]] == [proposal.id]

    with client(url, "bob") as bob, ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: decide(bob, proposal), range(6)))

    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409, 409, 409]
    shown = http.get(f"/api/proposals/{proposal.id[:8]}").json()["proposal"]
    assert (shown["status"], shown["decided_by"], shown["output"]) == ("applied", "bob", "sent")
    assert shop.sent == ["Hello"]


def test_nothing_is_shown_or_decided_without_a_token(shop, url):
    proposal = shop.email("private words")
    reads = ["/", "/feed", "/history", f"/runs/{proposal.run_id}", "/api/proposals", f"/?token={TOKENS['alice']}"]
    with client(url, None) as stranger:
        answers = [stranger.get(path) for path in reads] + [decide(stranger, proposal)]
        answers.append(stranger.post(f"/proposals/{proposal.id}/approve", data={"version": 1}, headers={"origin": url}))
        answers.append(stranger.post("/sign-in", data={"token": "wrong"}))

    assert {answer.status_code for answer in answers} == {401}
    assert not any("private words" in answer.text or answer.cookies for answer in answers)
    assert shop.status(proposal) == "held"


def test_a_cookie_decides_only_from_the_inboxs_own_page(shop, url):
    proposal = shop.email()
    with client(url, None) as browser:
        signed = browser.post("/sign-in", data={"token": TOKENS["bob"], "next": "//other.example"})
        assert signed.headers["location"] == "/"
        assert "HttpOnly" in signed.headers["set-cookie"]
        assert TOKENS["bob"] not in signed.headers["set-cookie"]

        def approve(**headers):
            return browser.post(f"/proposals/{proposal.id}/approve", data={"version": 1}, headers=headers).status_code

        assert [approve(), approve(origin="http://other.example"), approve(origin="http://127.0.0.1:1")] == [403] * 3
        assert browser.get(f"/proposals/{proposal.id}/approve").status_code == 405
        assert shop.status(proposal) == "held"
        assert approve(origin=url) == 303
        browser.post("/sign-out", headers={"origin": url})
        assert browser.get("/").status_code == 401
    eventually(lambda: shop.sent == ["Hello"])


def test_pages_allow_no_inline_script_no_outside_source_and_no_frame(shop, http):
    proposal = shop.email(MARKUP)
    for path in ("/", "/history", f"/runs/{proposal.run_id}", "/nowhere"):
        page = http.get(path)
        policy = page.headers["content-security-policy"]
        assert "frame-ancestors 'none'" in policy
        assert set(re.findall(r" ('[^']+'|\S+:|\*)", policy)) == {"'none'", "'self'"}
        assert page.headers["cache-control"] == "no-store"
        assert "<script>" not in page.text
        assert "//" not in page.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("{}", 400, "'version': field required"),
        ('{"version": true}', 400, "valid integer"),
        ('{"version": 1, "arguments": {"body": "x"}}', 400, "takes version, args"),
        ('{"version": 1, "by": "bob"}', 400, "'by'"),
        ('{"version": 1', 400, "not valid JSON"),
        ("[1]", 400, "JSON object"),
        (b"\xff", 400, "UTF-8"),
        ('{"version": 2}', 409, "changed since it was shown"),
        ('{"version": 1, "args": {"copies": "many"}}', 409, "still held"),
        ('{"version": 1, "args": {"bcc": "x"}}', 409, "bcc"),
    ],
)
def test_a_faulty_approval_names_its_cause_and_decides_nothing(shop, http, body, status, cause):
    proposal = shop.email()
    answer = http.post(f"/api/proposals/{proposal.id}/approve", content=body)

    assert answer.status_code == status
    assert cause in answer.json()["error"]
    assert (shop.status(proposal), shop.effects) == ("held", [])


def test_faulty_addresses_are_answered_plainly(http):
    statuses = {
        "/api/proposals/ffff": 404,
        "/api/proposals?status=hold": 400,
        "/api/proposals?limit=-1": 400,
        "/api/proposals?colour=red": 400,
        "/api/proposals?gate=%00&run=&thread=": 200,
        "/api/runs/%00": 404,
        "/api/proposals?since=yesterday": 400,
        "/api/runs?after=a&before=b": 400,
        "/?offset=9999&since=2026-08-21": 400,
        "/?q=%00%25_%5C&since=0001-01-01&until=9999-12-31": 200,
        f"/history?q={'word ' * 21}": 400,
        "/history?after=zz": 404,
        "/feed?watch=%00,,é": 200,
        "/static/missing.js": 404,
    }
    assert {path: http.get(path).status_code for path in statuses} == statuses


def test_an_edit_that_a_deny_rule_refuses_leaves_the_call_held(shop):
    proposal = shop.email()
    strict = Gate(tools, state=shop, name="shop", policy=Policy(deny=["send_email(to:*@other.example)"]))
    with strict, served(inbox_app(strict, tokens=TOKENS)) as url, client(url) as http:
        assert decide(http, proposal, args={"to": "b@other.example"}).status_code == 409
        assert (shop.status(proposal), shop.effects) == ("held", [])
        decide(http, proposal, args={"to": "b@example.com"})
    assert shop.effects == [{"to": "b@example.com", "body": "Hello"}]


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "value"), [("8", 8), ("007", 7), ("-.5", -0.5), ("0", 0), ("1e3", 1000.0)])
def test_an_edited_number_stays_a_number_where_text_would_do_too(typed, value):
    seen, schema = [], {"type": "object", "properties": {"size": {"type": ["number", "string"]}}}
    resize = Capability("resize", "Resize.", tier=Tier.IRREVERSIBLE, schema=schema)
    gate = Gate(ToolSet().add(resize, lambda ctx, call: seen.append(call.args["size"])))
    with gate, served(inbox_app(gate, tokens=TOKENS)) as url, client(url) as http:
        id = gate.execute("resize", {"size": 5}).proposal_id
        http.post(f"/proposals/{id}/approve", data={"version": 1, "arg.0": typed})
        eventually(lambda: seen)
    assert seen == [value]


@pytest.mark.slow
@pytest.mark.parametrize("typed", ["9,50", "1,000", "1 000", "1_000", "٩", "nan", "1e999", "-", "0x10"])
def test_a_number_that_could_be_misread_is_refused_and_its_field_named(shop, http, typed):
    proposal = shop.hold("refund", amount=12.5)
    form = {"version": 1, "arg.0": typed, "arg.1": "USD"}
    answer = http.post(f"/proposals/{proposal.id}/approve", data=form, headers={"x-holdgate-fragment": "1"})

    assert (answer.status_code, 'data-fields="arg.0"' in answer.text) == (409, True)
    assert (shop.status(proposal), shop.effects) == ("held", [])


def test_a_line_break_at_the_end_of_a_one_line_value_is_no_part_of_it(shop, http):
    proposal = shop.email("one\ntwo")
    http.post(f"/proposals/{proposal.id}/approve", data={"version": 1, "arg.0": "b@x.org\r\n", "arg.1": "three\r\n"})

    assert eventually(lambda: shop.effects) == [{"to": "b@x.org", "body": "three\n"}]


def test_a_ledger_out_of_reach_is_said_so_and_only_the_log_names_it(tmp_path, caplog):
    (tmp_path / "broken.db").write_text("not a database" * 100)
    gate = Gate(tools, ledger=tmp_path / "broken.db")
    with gate, served(inbox_app(gate, tokens=TOKENS)) as url, client(url) as http:
        answers = [http.get(path) for path in ("/", "/api/proposals")]
    assert [(answer.status_code, "broken.db" in answer.text) for answer in answers] == [(503, False)] * 2
    assert "broken.db" in caplog.text


def test_rejecting_and_redirecting_tell_the_agent_and_run_nothing(shop, http):
    first, second = shop.emails("one", "two")
    decide(http, first, "reject", reason="too curt")
    assert decide(http, second, "redirect", note=" ").status_code == 409
    decide(http, second, "redirect", note="phone them")

    assert shop.gate.wait_for(first.id).reason == "rejected by alice: too curt"
    assert shop.gate.wait_for(second.id).reason == "alice asks for this instead: phone them"
    assert shop.effects == []


def test_a_run_is_approved_only_as_shown_and_stops_at_a_failure(shop, http):
    proposals = shop.emails("one", "fail", "three")
    path = f"/api/runs/{proposals[0].run_id}/approve?wait=30"
    assert http.post(path, json={"versions": {proposals[0].id: 1}}).status_code == 409
    assert shop.effects == []

    answer = http.post(path, json={"versions": {proposal.id: 1 for proposal in proposals}}).json()

    assert [proposal["status"] for proposal in answer["proposals"]] == ["applied", "failed", "skipped"]
    assert shop.sent == ["one"]


@pytest.mark.parametrize(("outcome", "status", "charges"), [("failed", "failed", 1), ("retry", "applied", 2)])
def test_a_call_in_doubt_runs_again_only_when_asked(shop, http, outcome, status, charges):
    proposal = shop.in_doubt()

    assert decide(http, proposal, "resolve", outcome=outcome).json()["proposal"]["status"] == status
    assert len(shop.effects) == charges


def test_a_run_is_undone_once(shop, http):
    proposal = shop.hold("set_price", item="lamp", price=45)
    decide(http, proposal)
    path = f"/api/runs/{proposal.run_id}"

    assert http.post(f"{path}/undo?wait=30").json()["undo"]["ok"]
    assert shop.prices == {"lamp": 30}
    shop.prices["lamp"] = 45
    assert http.post(f"{path}/undo?wait=30").json()["undo"]["results"][0]["status"] == "dropped"
    assert shop.prices == {"lamp": 45}
    assert [call["undo"] for call in http.get(path).json()["run"]["calls"]] == ["applied"]


def test_without_tools_the_inbox_decides_and_says_who_will_run_the_call(shop):
    proposal = shop.email()
    with served(inbox_app(shop.gate.approvals, tokens=TOKENS)) as url, client(url) as http:
        assert "The gate shop runs it" in decide(http, proposal).json()["who_runs"]
        assert "It waits for the gate shop to run it" in text_of(http.get("/"))
        assert "holdgate undo" in http.post(f"/api/runs/{proposal.run_id}/undo").json()["error"]
    assert shop.effects == []
    shop.gate.run_approved()
    assert shop.sent == ["Hello"]


@pytest.mark.slow
def test_slow_handlers_hold_up_neither_their_answer_nor_the_pages(shop, http):
    # More than anyio has shared threads.
    proposals = [shop.email("slow") for _ in range(42)]
    answers = [decide(http, proposal, wait=0).json()["proposal"]["status"] for proposal in proposals]

    assert set(answers) <= {"approved", "running"}
    assert "It is running now." in http.get("/").text
    assert shop.effects == []
    shop.release.set()
    eventually(lambda: all(shop.status(proposal) == "applied" for proposal in proposals))
    assert len(shop.effects) == 42


def test_a_secret_reaches_the_handler_and_no_screen(shop, http):
    proposal = shop.email(password="hunter2")
    shown = [http.get("/").text, http.get("/api/proposals").text]
    shown.append(decide(http, proposal, args={"copies": 2}).text)
    shown += [http.get(path).text for path in ("/history", f"/runs/{proposal.run_id}", f"/api/runs/{proposal.run_id}")]

    assert not any("hunter2" in text for text in shown)
    assert shop.effects[0]["password"] == "hunter2"


def test_paging_cuts_no_run_and_skips_none(shop, http, monkeypatch):
    monkeypatch.setattr(_reviewer_view, "PAGE", 3)
    runs = [shop.emails("one", "two") for _ in range(4)]
    assert re.findall(r'id="call-(\w+)"', http.get("/").text) == [proposal.id for proposal in runs[0] + runs[1]]
    page = http.get("/api/proposals?limit=5").json()
    assert len(http.get(f"/api/proposals?after={page['next']}").json()["proposals"]) == 3

    for run in runs:
        shop.gate.approve_run(run[0].run_id)
    seen, query = [], {}
    while query is not None:
        page = http.get("/api/runs", params=query).json()
        seen += [(run["id"], len(run["calls"])) for run in page["runs"]]
        query = page["next"] and {"after": page["next"]}
    assert seen == [(run[0].run_id, 2) for run in reversed(runs)]


def test_hidden_characters_are_escaped_wherever_they_stand(shop, http):
    odd = "\x1b\u202e"
    calls = [ToolCall("send_email", {"to": odd, "body": odd, "cc": [odd]})] * 2
    outcome = shop.gate.run(calls, thread=odd, by=odd)
    decide(http, shop.gate.proposal(outcome.results[0].proposal_id), "reject", reason=odd)
    for path in ("/", "/feed", "/history", f"/runs/{outcome.id}", f"/api/runs/{outcome.id}"):
        page = http.get(path)
        assert "\\u202e" in page.text
        assert not re.search("[\x1b\u202e]", page.text)


def test_a_blank_name_is_shown_so_that_its_value_is_not_taken_for_anothers():
    tools = ToolSet().add(
        Capability("put", "Put.", tier="irreversible", schema={"additionalProperties": True}), lambda ctx, call: None
    )
    with Gate(tools) as gate, served(inbox_app(gate, tokens=TOKENS)) as url, client(url) as http:
        gate.execute("put", {"a": 1, "": 2})

        assert re.findall("<dt>([^<]*)</dt>", html.unescape(http.get("/").text)) == ["a", '""']


def test_it_can_be_mounted_under_a_prefix(shop):
    proposal = shop.email()
    app = Starlette(routes=[Mount("/admin/inbox", inbox_app(shop.gate, tokens=TOKENS["alice"]))])
    with served(app) as url, client(f"{url}/admin/inbox") as http:
        links = re.findall(r'(?:href|src|action)="([^"]*)"', http.get("/").text)
        assert all(link.startswith("/admin/inbox/") for link in links)
        assert all(http.get(url + link).status_code == 200 for link in links if "/static/" in link)
        decide(http, proposal)
    assert shop.sent == ["Hello"]


@pytest.mark.parametrize("tokens", [None, "", {}, {"alice": ""}])
def test_there_is_no_inbox_without_a_token(shop, tokens):
    with pytest.raises(WiringError, match="token"):
        inbox_app(shop.gate, tokens=tokens)


def start(*args, **environment):
    command, pipe = [BIN / "holdgate", "inbox", "--port", "0", *args], subprocess.PIPE
    process = subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env={**os.environ, **environment})
    return process, process.stdout.readline().split()[1]


@pytest.mark.slow
def test_the_command_runs_the_configured_tools_and_stops_cleanly(tmp_path):
    shutil.copytree(ROOT / "examples" / "helpdesk", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("data"))
    holdgate("run", "program.json")
    process, link = start()
    try:
        url, token = link.split("/#token=")
        with client(url, None) as http:
            http.headers["authorization"] = f"Bearer {token}"
            [held] = http.get("/api/proposals").json()["proposals"]
            http.post(f"/api/proposals/{held['id']}/approve?wait=0", json={"version": held["version"]})
    finally:
        process.send_signal(signal.SIGTERM)
        out, err = process.communicate(timeout=60)

    assert url.startswith("http://127.0.0.1:")
    assert (process.returncode, err) == (0, "")
    assert token not in out
    assert len(list(tmp_path.glob("data/outbox/*.eml"))) == 1


@pytest.mark.slow
def test_the_command_needs_no_configuration_and_never_prints_a_given_token(shop):
    proposal = shop.email()
    process, url = start(HOLDGATE_INBOX_TOKENS=",".join(map("=".join, TOKENS.items())))
    try:
        with client(url, "bob") as http:
            decided = decide(http, proposal).json()["proposal"]
    finally:
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)

    assert (decided["status"], decided["decided_by"], process.returncode) == ("approved", "bob", 0)
    assert "0123456789abcdef" not in url + out + err
