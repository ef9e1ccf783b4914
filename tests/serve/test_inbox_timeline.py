"""A coding agent's turns in the inbox: finding them, their net diff, undo and redo."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from holdgate import Gate, ToolCall
from holdgate.builtin import builtin_registry
from holdgate.policy import Policy
from holdgate.serve import Reviewer, inbox_app
from tests.hooks.support import Agent, files
from tests.serve.inbox_browser import both_sizes, button, expect, overflowing
from tests.serve.inbox_support import client, ids_on, served, text_of

pytestmark = pytest.mark.slow


@pytest.fixture
def agent(request, monkeypatch, tmp_path):
    if "ledger" in request.fixturenames:
        monkeypatch.setenv("HOLDGATE_LEDGER", request.getfixturevalue("ledger"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    subprocess.run(["git", "init", "-q"], check=True)
    Path("notes.txt").write_text("first\n")
    return Agent("claude", consents=True)


@pytest.fixture
def http(url):
    with client(url) as http:
        yield http


def last_run(shop):
    return shop.gate.approvals.proposals()[-1].run_id


@both_sizes
def test_turns_are_found_by_their_prompts_undone_in_whole_or_in_part_and_redone(shop, visit, ledger, agent, size):
    agent.prompt("Écris le plan for ticket 42.")
    agent.write("plan.md", "a plan\n")
    agent.run("echo second >> notes.txt; echo x > scratch")
    agent.run("rm scratch")
    agent.prompt("Now the summary.")
    agent.write("summary.md", "short\n")
    page = visit(**size)
    page.get_by_role("link", name="History").click()
    expect(page.locator(".prompt")).to_have_text(["Now the summary.", "Écris le plan for ticket 42."])
    page.get_by_role("searchbox").fill('écris "ticket 42"')
    page.keyboard.press("Enter")
    expect(page.locator(".prompt")).to_have_count(1)
    page.locator(".prompt a").click()
    expect(page.locator("#undone .diff .added")).to_have_text(["+second", "+a plan"])
    assert overflowing(page) == []

    page.get_by_role("link", name="Undo only plan.md").click()
    button(page, "Undo only this").click()
    expect(page.locator("#undone .diff .added")).to_have_text(["+second"])
    assert files() == {"notes.txt": "first\nsecond\n", "summary.md": "short\n"}

    page.get_by_role("link", name="Undo from here").click()
    expect(page.locator(".files code")).to_have_text(["notes.txt", "summary.md"])
    agent.write("late.md", "not listed\n")
    button(page, "Undo from here").click()
    expect(page.get_by_role("alert").first).to_contain_text("Nothing was undone")
    expect(page.locator(".files code")).to_have_text(["notes.txt", "late.md", "summary.md"])
    assert (len(files()), overflowing(page)) == (3, [])
    button(page, "Undo from here").click()
    expect(page.locator("#undone")).to_contain_text("Nothing of this turn is left")
    assert files() == {"notes.txt": "first\n"}

    button(page, "Redo").click()
    button(page, "Redo these changes").click()
    expect(page.locator("#undone")).to_contain_text("redone by alice")
    assert files() == {"notes.txt": "first\nsecond\n", "summary.md": "short\n", "late.md": "not listed\n"}
    button(page, "Undo").click()
    button(page, "Undo this turn").click()
    expect(page.locator("#undone")).to_contain_text("Nothing of this turn is left")
    assert files() == {"notes.txt": "first\n", "summary.md": "short\n", "late.md": "not listed\n"}


def test_the_api_undoes_only_what_its_dry_run_showed_and_redoes_it(shop, http, agent):
    agent.prompt("Write two files.")
    agent.run("echo a > a; echo b > b")
    run = last_run(shop)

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


def test_a_file_that_has_changed_since_refuses_an_undo_until_it_is_forced(shop, http, agent):
    agent.run("echo second >> notes.txt")
    Path("notes.txt").write_text("my own\n")
    run = last_run(shop)
    assert "An undo would be refused." in http.get(f"/runs/{run}").text
    http.post(f"/api/runs/{run}/undo?wait=30")
    assert files() == {"notes.txt": "my own\n"}

    assert "It replaces the newer versions of notes.txt" in text_of(http.get(f"/runs/{run}/undo?force"))
    http.post(f"/api/runs/{run}/undo?wait=30", json={"force": True})

    assert files() == {"notes.txt": "first\n"}


def test_what_an_undo_leaves_is_named_before_and_after(shop, http, agent):
    Path(".gitignore").write_text("*.log\n")
    Path("node_modules").mkdir()
    Path("node_modules/patched.js").write_text("the only copy\n")
    Path("clean.sh").write_text("echo second >> notes.txt; rm -r node_modules\n")
    agent.send("PreToolUse", **(call := agent.shell_call("sh clean.sh")))
    subprocess.run(["sh", "clean.sh"], check=True)
    agent.send("PostToolUse", **call, tool_response="")
    agent.run("echo one | tee build.log plan.md")
    Path("build.log").write_text("two\n")
    run = last_run(shop)
    before = text_of(http.get(f"/runs/{run}"))

    http.post(f"/api/runs/{run}/undo?wait=30")

    history = text_of(http.get("/history"))
    for page in (before, text_of(http.get(f"/runs/{run}")), history):
        assert ("Not taken back: build.log" in page, "Not taken back: node_modules" in page) == (True, True)
    assert (history.count("Partly undone Bash"), files()["notes.txt"]) == (2, "first\n")


def test_an_undo_from_here_needs_every_later_run_to_be_the_reviewers(shop, agent):
    agent.write("plan.md", "a plan\n")
    run = last_run(shop)
    with Gate(builtin_registry(), name="other", policy=Policy(ask=["Write"])) as gate:
        gate.approve(gate.execute("Write", {"file_path": os.path.abspath("private.md"), "content": "x"}))
    reviewer = Reviewer("ann", gates=[shop.gate.approvals.proposals()[0].gate])
    with served(inbox_app(shop.gate, authenticate=lambda request: reviewer)) as url, client(url) as http:
        answers = [http.get(f"/runs/{run}/undo?onward"), http.post(f"/api/runs/{run}/undo", json={"onward": True})]

    assert [(answer.status_code, "private" in answer.text) for answer in answers] == [(409, False)] * 2
    assert len(files()) == 3


def test_a_call_with_no_reported_end_is_not_called_running_and_output_is_text(shop, http, agent):
    call = agent.shell_call("touch made")
    agent.send("PreToolUse", **call)
    agent.report(call, {"stdout": "one\ntwo", "stderr": "careful", "interrupted": False})
    agent.judge("touch declined")

    page = text_of(http.get(f"/runs/{last_run(shop)}"))

    assert ("Output one two careful" in page, "stdout" in page) == (True, False)
    assert ("Not reported" in page, "running now" in page) == (True, False)

    declined, transcript = agent.shell_call("touch refused"), Path("../transcript.jsonl").resolve()
    agent.send("PreToolUse", **declined, transcript_path=str(transcript))
    transcript.write_text(json.dumps({"type": "declined-call", "toolUseID": declined["tool_use_id"]}) + "\n")
    assert "Declined Bash touch refused" in text_of(http.get("/history"))


def test_a_coding_agents_held_call_offers_no_edit(shop, http, agent):
    Agent("codex").judge("git push --force")

    page = http.get("/")

    assert (len(ids_on(page)), ">Approve<" in page.text, ">Edit<" in page.text) == (1, True, False)


def test_a_long_diff_can_be_read_whole(shop, http, agent):
    agent.run("seq 1000 > numbers.txt")
    Path("old.txt").write_text("".join(f"{number}\n" for number in range(1001)))
    with Gate(builtin_registry(), policy=Policy(ask=["Write"])) as gate:
        path = {"file_path": os.path.abspath("old.txt")}
        gate.run([ToolCall("Read", path), ToolCall("Write", {**path, "content": "short\n"})])
    ran, held = shop.gate.approvals.proposals()

    assert (held.status, f"/proposals/{ran.id}/whole" in http.get(f"/runs/{ran.run_id}").text) == ("held", True)
    assert ">+1000<" in http.get(f"/proposals/{ran.id}/whole").text
    assert ">-1000<" in http.get(f"/proposals/{held.id}/whole").text
