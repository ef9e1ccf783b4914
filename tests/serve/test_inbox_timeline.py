"""Changes to files over HTTP: the API's undo and redo, paging through turns, and very long diffs."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from holdgate import Gate, ToolCall
from holdgate.builtin import builtin_registry
from holdgate.policy import Policy
from holdgate.serve import Reviewer, inbox_app
from holdgate.serve._inbox import _reviewer_view
from tests.hooks.support import command, files
from tests.rehearsal.support import need_view, script
from tests.serve.inbox_support import TOKENS, client, ids_on, link_of, served, text_of

pytestmark = pytest.mark.slow


@pytest.fixture
def http(shop):
    with served(inbox_app(shop.gate, tokens=TOKENS)) as url, client(url) as http:
        yield http


def test_the_api_undoes_only_what_its_dry_run_showed_and_redoes_it(shop, http, agent):
    agent.prompt("Write two files.")
    agent.run("echo a > a; echo b > b")
    run = shop.last_run

    def post(action, **body):
        return http.post(f"/api/runs/{run}/{action}?wait=30", json=body)

    pin = post("undo", dry_run=True).json()["undo"]["pin"]
    agent.write("c", "c\n")
    assert (post("undo", pin=pin).status_code, len(files())) == (409, 4)

    undo_id = post("undo", only=["a"]).json()["undo"]["undo_id"]
    assert sorted(files()) == ["b", "c", "notes.txt"]
    assert "Partly undone" in http.get("/history").text
    assert [post("redo", undo_id=id).status_code for id in ("0" * 16, undo_id, undo_id)] == [409, 200, 409]
    assert (len(files()), "Partly undone" in http.get("/history").text) == (4, False)
    assert http.get(f"/api/runs/{run}").json()["run"]["prompt"] == "Write two files."


def test_the_filter_for_undone_calls_finds_a_turn_while_any_file_of_it_is_undone(shop, http, agent, ledger):
    agent.run("echo a > a; echo b > b; echo c > c")
    run = shop.last_run

    def is_found_after(action, **body):
        assert http.post(f"/api/runs/{run}/{action}?wait=30", json=body).status_code == 200
        listed = http.get("/api/runs?status=undone").json()
        assert listed["total"] == len(listed["runs"]) == len(ids_on(http.get("/history?status=undone")))
        return [each["id"] for each in listed["runs"]] == [run]

    assert [is_found_after("undo", only=only) for only in (["a"], ["b"], [])] == [True, True, True]
    assert [is_found_after("redo") for _ in range(3)] == [True, True, False]


def test_a_file_that_has_changed_since_refuses_an_undo_until_it_is_forced(shop, http, agent):
    agent.run("echo second >> notes.txt")
    Path("notes.txt").write_text("my own\n")
    run = shop.last_run
    assert "An undo would be refused." in http.get(f"/runs/{run}").text
    http.post(f"/api/runs/{run}/undo?wait=30")
    assert files() == {"notes.txt": "my own\n"}

    assert "It replaces the newer versions of notes.txt" in text_of(http.get(f"/runs/{run}/undo?force"))
    http.post(f"/api/runs/{run}/undo?wait=30", json={"force": True})

    assert files() == {"notes.txt": "first\n"}


COMMIT = "git add -A; git -c user.name=A -c user.email=a@example.com commit -qm work"


def test_gits_state_is_named_by_its_meaning_and_no_part_of_it_is_offered_alone(shop, http, agent):
    agent.run(f"git checkout -qb feature; touch made; {COMMIT}; git init -q sub")

    page = http.get(f"/runs/{shop.last_run}")

    said = text_of(page)
    assert ("removed git's branch feature" in said, ".git/HEAD" in said, "restored sub" in said) == (True, False, False)
    assert (re.findall('aria-label="Undo only ([^"]*)', page.text), "one-file" in page.text) == (["made", "sub"], False)


def test_a_refusal_spells_a_name_as_it_is_and_offers_only_the_ways_on_that_work(shop, http, agent):
    agent.run(f"touch readme made; {COMMIT}")
    Path("readme").write_text("my own\n")

    def ways(query=""):
        page = text_of(http.get(f"/runs/{shop.last_run}/undo{query}"))
        assert "An undo would be refused." in page
        return [words for words in ("Leave what is in the way", "a forced undo", "It replaces") if words in page]

    assert "refused. readme has changed since" in text_of(http.get(f"/runs/{shop.last_run}"))
    assert ways() == ["Leave what is in the way", "a forced undo"]
    subprocess.run(COMMIT, shell=True, check=True)
    assert ways() == ways("?around") == ["a forced undo"]
    Path(".git/index.lock").touch()
    assert ways() == ways("?force") == []


def test_a_refused_redo_names_a_command_that_goes_on(shop, http, agent):
    agent.run("echo theirs > made")
    http.post(f"/api/runs/{shop.last_run}/undo?wait=30")
    Path("made").write_text("my own\n")

    command(*re.search(r"<code>holdgate (redo [^<]*)", http.get(f"/runs/{shop.last_run}").text)[1].split())

    assert files()["made"] == "theirs\n"


def test_the_diff_that_is_left_after_an_undo_is_not_taken_for_what_the_undo_did(shop, http, agent):
    agent.run("echo a > a; echo b > b")
    assert "The changes that stand now" not in http.get(f"/runs/{shop.last_run}").text
    http.post(f"/api/runs/{shop.last_run}/undo?wait=30", json={"only": ["a"]})

    assert "The changes that stand now --- /dev/null +++ b" in text_of(http.get(f"/runs/{shop.last_run}"))


def test_a_command_that_changed_no_file_is_not_said_to_be_beyond_undo(shop, http, agent):
    agent.run("touch x; rm x")

    page = text_of(http.get(f"/runs/{shop.last_run}"))

    assert ("cannot be taken back" in page, "These changed no file" in page) == (False, True)


def test_an_undo_from_here_needs_every_later_run_to_be_the_reviewers(shop, agent):
    agent.write("plan.md", "a plan\n")
    run = shop.last_run
    with Gate(builtin_registry(), name="other", policy=Policy(ask=["Write"])) as gate:
        gate.approve(gate.execute("Write", {"file_path": os.path.abspath("private.md"), "content": "x"}))
    reviewer = Reviewer("ann", gates=[shop.gate.approvals.proposals()[0].gate])
    with served(inbox_app(shop.gate, authenticate=lambda request: reviewer)) as url, client(url) as http:
        answers = [http.get(f"/runs/{run}/undo?onward"), http.post(f"/api/runs/{run}/undo", json={"onward": True})]

    assert [(answer.status_code, "private" in answer.text) for answer in answers] == [(409, False)] * 2
    assert len(files()) == 3


def test_history_pages_through_every_turn_once_whether_or_not_it_changed_anything(http, agent, ledger, monkeypatch):
    monkeypatch.setattr(_reviewer_view, "PAGE", 2)
    kinds = "rwrwwrrrrrwrwwr"
    for number, kind in enumerate(kinds):
        agent.prompt(f"Turn {number}")
        if kind == "w":
            agent.write(f"{number}.md", "x")

    def turns(path):
        page = http.get(path)
        onward = link_of(page, "next")
        return [*map(int, re.findall(r"Turn (\d+)", text_of(page))), *(turns(onward) if onward else ())]

    assert turns("/history") == turns("/history?gate=hook:project&thread=s-1") == [*range(len(kinds))][::-1]
    assert turns("/history?status=applied") == turns("/history?tool=Write") == [13, 12, 10, 4, 3, 1]
    assert (turns("/history?q=turn+7"), turns("/history?gate=shop"), turns("/history?thread=s-2")) == ([7], [], [])


def test_a_turn_that_only_read_is_shown_to_the_reviewers_of_its_gate_alone(shop, agent):
    agent.prompt("Explain the code.")
    gates = {"ann": [f"hook:{os.getcwd()}"], "bob": ["shop"]}
    app = inbox_app(shop.gate, authenticate=lambda sent: Reviewer(name := sent.headers["x-user"], gates=gates[name]))
    with served(app) as url, client(url) as http:
        pages = [http.get("/history?gate=hook:project", headers={"x-user": name}).text for name in gates]

    assert ["Explain the code." in page for page in pages] == [True, False]


def test_no_event_of_a_turn_tells_of_a_call_that_is_for_other_reviewers(shop, http, agent):
    Path("holdgate.toml").write_text('guards = [{kind = "needs", tools = "Bash(touch *)", needs = {boss = 1}}]')
    command("trust")
    agent.write("plan.md", "a plan\n")
    agent.judge("touch for-the-boss")
    assert "objected" in [event.event for event in shop.gate.approvals.log(run=shop.last_run)]

    shown = http.get(f"/api/runs/{shop.last_run}").text

    assert ("plan.md" in shown, "for-the-boss" in shown) == (True, False)


def test_the_long_diff_of_a_call_that_ran_is_read_from_the_store(shop, http, agent):
    agent.run("seq 6000 > numbers.txt")
    [ran] = shop.gate.approvals.proposals()

    page = text_of(http.get(f"/proposals/{ran.id}/whole"))

    assert f"/proposals/{ran.id}/whole" in http.get(f"/runs/{ran.run_id}").text
    assert "+4999 … 1,001 more lines of this diff not shown This diff is cut where it says so." in page


def held_rehearsal(shop, text):
    need_view()
    command("rehearse", script(f"{text}; echo exit > .git/hooks/pre-push"), code=None)
    return shop.gate.approvals.pending()[0]


def test_every_line_of_a_held_rehearsal_can_be_read_or_is_said_to_be_elsewhere(shop, http, agent):
    made = "seq 21000 > long; seq 300000 > large; printf '\\0x' > binary; for n in $(seq 600); do echo n$n > f$n; done"
    held = held_rehearsal(shop, f"{made}; echo TOKEN=another-secret > .env.local")

    first = http.get(f"/proposals/{held.id}/whole")
    second = http.get(f"/proposals/{held.id}/whole" + re.search(r'href="(\?from=\d+)"', first.text)[1])

    added = re.findall(r'"added">\+([^<]*)', first.text + second.text)
    assert sorted(added) == sorted(["exit", *map(str, range(1, 21001)), *(f"n{n}" for n in range(1, 601))])
    copies = re.findall(r"its new content is in ([^<]*)", first.text + second.text)
    assert [Path(copy).read_bytes()[-7:] for copy in copies] == [b"\0x", b"300000\n"]
    assert ("?from=" in second.text, "another-secret" in first.text + second.text) == (False, False)


def test_the_page_of_a_held_rehearsal_says_if_it_cannot_be_kept_or_its_files_are_elsewhere(
    shop, http, agent, monkeypatch
):
    held = held_rehearsal(shop, "seq 1000 >> notes.txt")
    Path("notes.txt").write_text("my own\n")
    assert "Its changes can no longer be kept" in http.get(f"/proposals/{held.id}/whole").text

    monkeypatch.setenv("XDG_STATE_HOME", os.path.abspath("../another machine"))
    assert "An inbox on the machine that has the call" in http.get(f"/proposals/{held.id}/whole").text


def test_a_held_edit_past_the_longest_diff_says_where_the_rest_is(shop, http, agent):
    Path("old.txt").write_text("".join(f"{number}\n" for number in range(21000)))
    with Gate(builtin_registry(), policy=Policy(ask=["Write"])) as gate:
        path = {"file_path": os.path.abspath("old.txt")}
        _, held = gate.run([ToolCall("Read", path), ToolCall("Write", {**path, "content": "the new text\n"})])

    page = text_of(http.get(f"/proposals/{held.proposal_id}/whole"))

    assert re.search("the new text.*1,002 more lines of this diff not shown.*The arguments above are whole", page)
