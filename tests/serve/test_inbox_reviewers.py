"""Who is signed in, what is theirs to see, and approvals by role."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from holdgate import InDoubt, ToolCall, WiringError
from holdgate.config._load import load_config
from holdgate.guards import Needs
from holdgate.runtime.review._reviewers import configured_reviewer
from holdgate.serve import Reviewer, inbox_app
from tests.hooks.support import command
from tests.serve.inbox_support import TOKENS, Shop, client, ids_on, served, text_of
from tests.support import BIN

PEOPLE = {
    reviewer.name: reviewer
    for reviewer in (
        Reviewer("sam", ["supervisor"]),
        Reviewer("sue", ["supervisor", "légal"]),
        Reviewer("sid", ["supervisor"]),
        Reviewer("ivy", ["Supervisor", "visor", "principal"]),
        Reviewer("carl"),
        Reviewer("dora", own_calls_only=True),
        Reviewer("ann", ["supervisor"], gates=["annex"]),
        Reviewer("nobody", ["supervisor"], gates=[]),
    )
}
GUARDS = [Needs("refund", {"supervisor": 2}), Needs("charge", {"principal": 1, "légal": 1})]
GUARDS += [Needs("send_email(copies>1)", {"principal": 1}), Needs("set_stock(count>100)", {"supervisor": 1})]


@pytest.fixture
def shop(ledger):
    shop = Shop(ledger=ledger, guards=GUARDS)
    with shop.gate:
        yield shop


@pytest.fixture
def http(shop):
    """Sends each request as the person in its `x-user` header."""
    app = inbox_app(shop.gate, authenticate=lambda request: PEOPLE.get(request.headers.get("x-user")))
    with served(app) as url, client(url, None) as http:
        yield http


def by(name):
    return {"headers": {"x-user": name}}


def held(shop, name, args, **options):
    return shop.gate.proposal(shop.gate.run([ToolCall(name, args)], **options).results[0].proposal_id)


def approve(http, name, proposal):
    return http.post(f"/api/proposals/{proposal.id}/approve?wait=30", json={"version": 1}, **by(name))


@pytest.mark.slow
def test_everyone_is_shown_what_is_theirs_and_nothing_else(shop, http, ledger):
    email, refund = shop.email(), held(shop, "refund", {"amount": 7}, principal="carl")
    charge = held(shop, "charge", {"cents": 7}, principal="dora")
    with Shop(ledger=ledger, name="annex").gate as gate:
        annexed = gate.proposal(gate.execute("refund", {"amount": 7}).proposal_id)
    everything = [email, refund, charge, annexed]
    theirs = {"sam": [email, refund, annexed], "sue": everything, "ivy": [email, annexed], "ann": [annexed]}
    theirs |= {"carl": [email, refund, annexed], "dora": [charge], "nobody": []}

    for name, expected in theirs.items():
        ids = [p.id for p in expected]
        listed = http.get("/api/proposals?q=a", **by(name)).json()
        assert ([one["id"] for one in listed["proposals"]], listed["total"]) == (ids, len(ids))
        assert ids_on(http.get("/", **by(name))) == ids
        assert set(ids_on(http.get(f"/feed?watch={','.join(p.id for p in everything)}", **by(name)))) == set(ids)
        for other in (proposal for proposal in everything if proposal not in expected):
            reads = [f"/proposals/{other.id}", f"/proposals/{other.id}/whole", f"/runs/{other.run_id}"]
            reads += [f"/api/proposals/{other.id}", f"/api/runs/{other.run_id}", f"/api/proposals?run={other.run_id}"]
            answers = [http.get(path, **by(name)) for path in reads] + [approve(http, name, other)]
            answers.append(http.post(f"/api/runs/{other.run_id}/undo", **by(name)))
            assert {answer.status_code for answer in answers} == {404}
            assert (
                http.post("/api/proposals/reject", json={"versions": {other.id: 1}}, **by(name)).json()["rejected"]
                == []
            )
    assert ({shop.status(proposal) for proposal in everything}, shop.effects) == ({"held"}, [])

    shop.gate.approvals.reject(charge.id, by="dora")
    assert [http.get("/api/runs", **by(name)).json()["total"] for name in ("sue", "sam")] == [1, 0]


def test_a_run_that_is_partly_for_others_shows_only_ones_own_part(shop, http):
    calls = [ToolCall("set_stock", {"item": "lamp", "count": 9}), ToolCall("refund", {"amount": 4321})]
    run = shop.gate.run(calls).id

    shown = [http.get(path, **by("carl")).text for path in (f"/runs/{run}", f"/api/runs/{run}", "/history")]

    assert all("set_stock" in text and "refund" not in text for text in shown)
    assert http.post(f"/api/runs/{run}/undo", **by("carl")).status_code == 409
    assert (shop.stock["lamp"], len(shop.gate.pending())) == (9, 1)


def test_a_customer_finds_no_trace_of_anyone_elses_calls(shop, http):
    mine, theirs = (shop.emails(f"for {name}", thread=f"of-{name}", principal=name)[0] for name in ("dora", "Dora"))
    ran = shop.restock(lamp=9)
    paths = ("/", "/history", f"/feed?watch={theirs.id}", "/?q=for", "/api/proposals", "/api/runs")

    shown = " ".join(http.get(path, **by("dora")).text for path in paths)

    assert (mine.id in shown, [word for word in (theirs.id, "Dora", ran, "set_stock") if word in shown]) == (True, [])
    assert "Waiting for you 1 " in text_of(http.get("/", **by("dora")))
    assert http.get("/api/proposals?principal=Dora", **by("dora")).json()["total"] == 0
    assert http.post(f"/api/runs/{ran}/undo", **by("dora")).status_code == 404
    http.post("/reject", data={"all_up_to": 99}, **by("dora"))
    assert (shop.status(mine), shop.status(theirs), shop.stock["lamp"]) == ("rejected", "held", 9)


def test_a_supervisor_may_reject_but_not_approve_what_waits_only_for_its_customer(shop, http):
    email = held(shop, "send_email", {"to": "a@example.com", "body": "Hi", "copies": 2}, principal="dora")

    page = text_of(http.get("/", **by("sam")))

    assert "It waits for dora to confirm it. Redirect Reject" in page
    assert ("Waiting for you 1" in page, "1 call here waits only for other people" in page) == (False, True)
    assert [approve(http, name, email).status_code for name in ("sam", "carl")] == [409, 404]
    http.post(f"/api/proposals/{email.id}/reject", json={"version": 1}, **by("sam"))
    assert (shop.status(email), shop.effects) == ("rejected", [])


def test_a_customer_neither_retries_nor_undoes_their_own_call(shop, http):
    with Shop(ledger=shop.gate.approvals.url, guards=[Needs("charge", {"principal": 1})], state=shop).gate as gate:
        charge = gate.proposal(gate.approve(gate.execute("charge", {"cents": 5}, principal="dora"), by="dora"))
    run = shop.gate.run([ToolCall("set_stock", {"item": "lamp", "count": 9})], principal="dora").id

    def resolve(name, outcome):
        body = {"version": charge.version, "outcome": outcome}
        return http.post(f"/api/proposals/{charge.id}/resolve", json=body, **by(name)).status_code

    assert ">Resolve<" not in http.get("/", **by("dora")).text
    assert (resolve("dora", "retry"), http.post(f"/api/runs/{run}/undo", **by("dora")).status_code) == (409, 409)
    assert (resolve("sam", "applied"), shop.effects, shop.stock["lamp"]) == (200, [{"cents": 5}], 9)


def test_the_count_leaves_out_the_calls_to_which_one_can_add_nothing(shop, http):
    voted, *_ = [held(shop, "refund", {"amount": 7}, principal=name) for name in ("carl", "carl", "sue", "SAM")]
    approve(http, "sam", voted)

    counts = [re.search(r"Waiting for you (\d*)", text_of(http.get("/", **by(name))))[1] for name in PEOPLE]

    assert dict(zip(PEOPLE, counts, strict=True)) == dict.fromkeys(PEOPLE, "") | {"sam": "2", "sue": "3", "sid": "4"}


def test_the_undo_of_a_call_is_for_those_who_could_decide_the_call(shop, http):
    call = held(shop, "set_stock", {"item": "lamp", "count": 4321}, principal="dora")
    approve(http, "sam", call)

    def unanswered():
        raise InDoubt("the warehouse did not answer")

    shop.restocking = unanswered
    shop.gate.undo(call.run_id)
    [undo] = shop.gate.approvals.proposals(["in_doubt"])

    def resolve(name):
        body = {"version": undo.version, "outcome": "failed"}
        return http.post(f"/api/proposals/{undo.id}/resolve", json=body, **by(name)).status_code

    assert [ids_on(http.get("/", **by(name))) for name in ("carl", "sam")] == [[], [undo.id]]
    assert http.get("/api/proposals?status=in_doubt", **by("carl")).json()["total"] == 0
    assert [resolve(name) for name in ("carl", "dora", "sam")] == [404, 409, 200]


def test_a_card_says_who_has_approved_and_who_is_still_needed(shop, http):
    refund = held(shop, "refund", {"amount": 7}, principal="carl")
    assert "Needs 2 as supervisor" in text_of(http.get("/", **by("sam")))
    assert "/approve" not in http.get("/", **by("carl")).text

    assert approve(http, "sam", refund).json()["proposal"]["status"] == "held"

    assert "Approved by sam as supervisor Needs 1 more as supervisor" in text_of(http.get("/", **by("sue")))
    assert "You have approved it" in http.get("/", **by("sam")).text
    assert [approve(http, name, refund).status_code for name in ("sam", "carl")] == [409, 409]
    assert shop.effects == []


def test_racing_reviewers_run_a_call_once_and_never_before_its_quorum(shop, http):
    refund = held(shop, "refund", {"amount": 7})
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: approve(http, "sam", refund), range(6)))
        assert shop.effects == []
        list(pool.map(lambda name: approve(http, name, refund), ["sam", "sue", "sid"] * 2))

    assert shop.effects == [{"amount": 7, "currency": "EUR"}]


def test_a_stranger_to_the_application_gets_nothing_and_no_token_form(shop, http):
    proposal = shop.email("private words")
    answers = [http.get("/"), http.get("/api/proposals"), approve(http, "eve", proposal), http.post("/sign-in")]

    assert {answer.status_code for answer in answers} == {401}
    assert not any("private words" in answer.text or 'name="token"' in answer.text for answer in answers)
    assert "Sign out" not in http.get("/", **by("sam")).text


@pytest.fixture
def plain():
    shop = Shop()
    with shop.gate:
        yield shop


def test_the_applications_cookie_decides_only_from_the_inboxs_own_page(plain):
    async def authenticate(request):
        return PEOPLE.get(request.cookies.get("session"))

    proposal = plain.email()
    with served(inbox_app(plain.gate, authenticate=authenticate)) as url, client(url, None) as http:

        def send(**headers):
            path, headers = f"/proposals/{proposal.id}/approve", {"cookie": "session=sam", **headers}
            return http.post(path, data={"version": 1}, headers=headers).status_code

        assert ([send(), send(origin="http://other.example")], plain.effects) == ([403, 403], [])
        assert send(origin=url) == 303
    assert plain.gate.proposal(proposal.id).decided_by == "sam"


@pytest.mark.parametrize("answer", [True, "sam"])
def test_only_a_reviewer_is_let_in(plain, answer, caplog):
    with served(inbox_app(plain.gate, authenticate=lambda request: answer)) as url, client(url, None) as http:
        assert http.get("/").status_code == 500
    assert "return a holdgate.serve.Reviewer" in caplog.text


def test_tokens_and_authenticate_do_not_go_together(plain):
    with pytest.raises(WiringError, match="either"):
        inbox_app(plain.gate, tokens=TOKENS, authenticate=lambda request: None)


def test_a_cookie_ends_with_sign_out_in_every_process_and_no_other_cookie_does(plain):
    one, other = (inbox_app(plain.gate, tokens=TOKENS) for _ in range(2))
    with served(one) as first, served(other) as second, client(first, None) as http:
        http.headers["host"] = "localhost"

        def sign_in():
            cookie = http.post("/sign-in", data={"token": TOKENS["bob"]}).headers["set-cookie"].partition(";")[0]
            http.cookies.clear()
            return {"cookie": cookie}

        laptop, phone = sign_in(), sign_in()
        assert http.get(second, headers=laptop).status_code == 200
        http.post("/sign-out", headers=laptop)

        assert [http.get(url, headers=laptop).status_code for url in (first, second)] == [401, 401]
        assert http.get(first, headers=phone).status_code == 200


def test_an_undo_from_someone_signed_out_is_said_not_to_have_happened(plain):
    run = plain.restock(lamp=9)
    with served(inbox_app(plain.gate, tokens=TOKENS)) as url, client(url, None) as http:
        answer = http.post(f"/runs/{run}/undo", headers={"origin": url})

    assert "nothing was done" in answer.text
    assert f'name="next" value="/runs/{run}"' in answer.text
    assert plain.stock["lamp"] == 9


@pytest.mark.slow
def test_the_command_takes_roles_and_gates_from_the_configuration():
    Path("holdgate.toml").write_text('[reviewers.alice]\nroles = ["supervisor"]\n[reviewers.bob]\ngates = ["annex"]\n')
    tokens = {"HOLDGATE_INBOX_TOKENS": ",".join(map("=".join, TOKENS.items()))}
    command = [BIN / "holdgate", "inbox", "--port", "0", "--config", "holdgate.toml"]
    shop = Shop(guards=GUARDS)
    with shop.gate, subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | tokens) as process:
        try:
            refund, url = held(shop, "refund", {"amount": 7}), process.stdout.readline().split()[1]
            shop.email()
            with client(url, "alice") as alice, client(url, "bob") as bob:
                assert [one.get("/api/proposals").json()["total"] for one in (alice, bob)] == [2, 0]
                assert approve(alice, "", refund).json()["proposal"]["votes"] == {"alice": "supervisor"}
        finally:
            process.terminate()


@pytest.mark.parametrize("trusted", [[], ["--config", "holdgate.toml"]])
def test_the_command_refuses_a_token_whose_name_is_not_among_the_reviewers(trusted):
    Path("holdgate.toml").write_text('[reviewers.Alice]\nroles = ["supervisor"]\n')

    said = command("inbox", "--port", "0", "--token", f"alice={TOKENS['alice']}", *trusted, code=None)

    assert "'alice' has a token and is not among the reviewers" in said
    assert "did you mean 'Alice'?" in said


def test_a_reviewers_limits_count_in_an_untrusted_project_too():
    Path("holdgate.toml").write_text('[reviewers.carl]\nown_calls_only = true\nroles = ["supervisor"]\n')

    assert configured_reviewer(load_config(None), "carl") == Reviewer("carl", own_calls_only=True)


@pytest.mark.slow
def test_a_principal_is_told_why_their_own_call_has_no_buttons(shop, http):
    held(shop, "refund", {"amount": 5}, principal="carl")

    page = http.get("/", **by("carl")).text

    assert ("other reviewers must decide it" in page, ">Approve<" in page) == (True, False)
