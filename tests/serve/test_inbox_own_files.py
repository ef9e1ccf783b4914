"""Before an undo, the inbox asks which of the uncertain files are the reviewer's own."""

import html
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from holdgate.runtime.undo import _calls
from holdgate.serve import inbox_app
from tests.hooks.support import files
from tests.serve.inbox_support import MARKUP, TOKENS, client, saved_during_a_script, served, text_of
from tests.support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("slow_commands")]

QUESTION = "Which of these are your own, and should stay?"


@pytest.fixture
def http(shop):
    with served(inbox_app(shop.gate, tokens=TOKENS)) as url, client(url) as http:
        yield http


class Form:
    """The form that confirms an undo, as a browser without scripts has it."""

    def __init__(self, http, path):
        self.http, self.page = http, http.get(path)
        action, self.pin = re.search(
            r'action="([^"]*)"[^>]*>\s*<input[^>]*"pin" value="(\w+)"', self.page.text
        ).groups()
        boxes = re.findall(r'"checkbox" name="(leave[^"]*)"[^>]*><span>(?:<code>)?([^<]*)', self.page.text)
        self.action, self.boxes = html.unescape(action), {html.unescape(name): field for field, name in boxes}

    def send(self, *names, **more):
        fields = {"pin": self.pin, **{self.boxes[name]: "on" for name in names}, **more}
        answer = self.http.post(self.action, data=fields)
        if not answer.is_redirect:
            return answer
        eventually(lambda: "still going on" not in self.http.get(answer.headers["location"]).text)
        return self.http.get(answer.headers["location"])


@pytest.mark.parametrize("page", ["", "/undo?onward&force"])
def test_the_ticked_files_stay_and_the_rest_is_taken_back(shop, http, agent, page):
    saved_during_a_script(agent, "touch made; mkdir out; touch out/a", "echo mine > notes.txt; echo idea > ideas")
    agent.write("plan.md", "a plan\n")
    before, form = files(), Form(http, f"/runs/{shop.last_run}{page}")
    assert (QUESTION in form.page.text, list(form.boxes)) == (True, ["ideas", "made", "notes.txt", "out"])

    result = form.send("notes.txt", "ideas")

    assert files() == {"notes.txt": "mine\n", "ideas": "idea\n"}
    assert "Not taken back: ideas, notes.txt (you chose to leave it)" in text_of(result)
    http.post(f"/api/runs/{shop.last_run}/redo?wait=30")
    assert files() == before


def test_with_nothing_ticked_all_is_taken_back(shop, http, agent):
    saved_during_a_script(agent, "touch made", "echo mine > notes.txt")

    assert "Not taken back" not in Form(http, f"/runs/{shop.last_run}").send().text
    assert files() == {"notes.txt": "first\n"}


def test_nobody_is_asked_about_a_plain_command_or_a_file_that_they_have_named(shop, http, agent):
    agent.run("touch plain")
    assert QUESTION not in http.get(f"/runs/{shop.last_run}").text
    saved_during_a_script(agent, "touch made", "true")

    page = text_of(http.get(f"/runs/{shop.last_run}/undo?only=made"))
    assert (QUESTION in page, "Uncertain: made" in page) == (False, True)


def test_the_reviewers_own_commit_stays_and_is_named(shop, http, agent):
    git = "git -c user.name=A -c user.email=a@example.com"
    saved_during_a_script(agent, "touch made", f"git add notes.txt; {git} commit -qm mine")
    form = Form(http, f"/runs/{shop.last_run}")
    assert ".git git's commits, branches and index" in text_of(form.page)

    assert "Not taken back: .git (you chose to leave it)" in text_of(form.send(".git"))
    log = subprocess.run(["git", "log", "--format=%s"], capture_output=True, text=True).stdout
    assert (log, files()) == ("mine\n", {"notes.txt": "first\n"})


def test_a_ticked_link_stays_without_what_it_leads_to(shop, http, agent):
    saved_during_a_script(agent, "echo theirs > notes.txt", "ln -s notes.txt link")

    Form(http, f"/runs/{shop.last_run}").send("link")

    assert files() == {"notes.txt": "first\n", "link": "first\n"}


def test_an_answer_counts_only_for_the_files_that_were_shown(shop, http, agent):
    saved_during_a_script(agent, "touch made", "echo mine > notes.txt")
    form = Form(http, f"/runs/{shop.last_run}")
    saved_during_a_script(agent, "true", "echo later > also-mine")
    before = files()

    assert "so tick your own files again" in form.send("notes.txt").text
    assert files() == before
    Form(http, f"/runs/{shop.last_run}").send("notes.txt", "also-mine")
    assert files() == {"notes.txt": "mine\n", "also-mine": "later\n"}


def test_a_file_that_becomes_uncertain_after_the_page_was_shown_refuses_the_undo(shop, http, agent):
    Path(".git/info/exclude").write_text("draft\n")
    saved_during_a_script(agent, "touch made", "echo mine > draft")
    form = Form(http, f"/runs/{shop.last_run}")
    Path(".git/info/exclude").write_text("")

    assert (list(form.boxes), "Nothing was undone" in form.send().text) == (["made"], True)
    assert sorted(files()) == ["draft", "made", "notes.txt"]


def test_a_save_in_the_moment_before_an_unfinished_call_is_settled_refuses_the_undo(shop, http, agent, monkeypatch):
    agent.send("PreToolUse", **(call := agent.shell_call("sh script", run_in_background=True)))
    agent.send("PostToolUse", **call, tool_response={"backgroundTaskId": "b1"})
    Path("made").touch()
    form, settle = Form(http, f"/runs/{shop.last_run}"), _calls.settle
    monkeypatch.setattr(_calls, "settle", lambda *a, **k: (Path("notes.txt").write_text("mine\n"), settle(*a, **k)))

    assert "nothing was undone" in form.send().text
    assert files() == {"notes.txt": "mine\n", "made": ""}


@pytest.mark.parametrize("fields", [{"leave.2": "on"}, {"leave.-1": "on"}, {"leave": "plan.md"}, {"leave.plan.md": ""}])
def test_a_form_can_choose_nothing_that_it_did_not_show(shop, http, agent, fields):
    saved_during_a_script(agent, "touch made", "echo mine > notes.txt")
    agent.write("plan.md", "a plan\n")
    before, form = files(), Form(http, f"/runs/{shop.last_run}")

    assert form.send(**fields).status_code == 409
    assert "Nothing was undone" in http.post(form.action, data={"leave.0": "on"}, follow_redirects=True).text
    assert files() == before


def odd_names():
    names = ["two\nlines", "two\r\nlines", MARKUP.replace("/", "|"), " ", "a&leave.0=on", "\u202etxt.exe"]
    for name in (*names, os.fsdecode(b"caf\xe9"), os.fsdecode(b"caf\xe8")):
        try:
            Path(name).write_text("mine\n")
        except OSError:  # The file system of macOS takes only UTF-8.
            continue
        yield name


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize("door", ["page", "api"])
def test_any_name_is_shown_as_text_and_can_be_left(shop, http, agent, door, half):
    agent.send("PreToolUse", **(call := agent.shell_call("sh script")))
    mine = sorted(odd_names())[half::2]
    agent.report(call)
    form, api = Form(http, f"/runs/{shop.last_run}"), f"/api/runs/{shop.last_run}/undo?wait=30"

    if door == "page":
        form.send(*list(form.boxes)[half::2])
    else:
        uncertain = http.post(api, json={"dry_run": True}).json()["undo"]["uncertain"]
        assert http.post(api, content=json.dumps({"leave": uncertain[half::2]})).status_code == 200

    assert sorted(files()) == sorted(["notes.txt", *mine])
    for page in (form.page, http.get(f"/runs/{shop.last_run}")):
        assert (page.status_code, "<script>window" in page.text, "\u202e" in page.text) == (200, False, False)


@pytest.mark.parametrize(("ticked", "left"), [(["notes.txt", "gen/999"], 1), (["All 1,201 of them"], 1200)])
def test_among_many_files_the_odd_one_comes_first_and_any_can_be_left(shop, http, agent, ticked, left):
    Path("gen").mkdir()
    saved_during_a_script(agent, "cd gen; seq 1200 | xargs touch", "echo mine > notes.txt")
    run, form = http.get(f"/runs/{shop.last_run}"), Form(http, f"/runs/{shop.last_run}/undo")
    assert (QUESTION in run.text, f'href="/runs/{shop.last_run}/undo">Undo<' in run.text) == (False, True)
    assert (next(iter(form.boxes)), "<summary>1,181 more" in form.page.text) == ("notes.txt", True)

    form.send(*ticked)

    assert (files()["notes.txt"], len(os.listdir("gen")), Path("gen/999").exists()) == ("mine\n", left, True)


def test_a_file_that_was_saved_again_can_be_left_and_the_others_are_still_asked_about(shop, http, agent):
    saved_during_a_script(agent, "touch made", "echo mine > notes.txt; echo idea > ideas")
    Path("notes.txt").write_text("mine, and more\n")
    around = re.search(r'href="([^"]*)">Leave what is in the way', http.get(f"/runs/{shop.last_run}").text)[1]
    form = Form(http, around)
    assert (list(form.boxes), "Not taken back: notes.txt" in form.page.text) == (["ideas", "made"], True)
    Path("made").write_text("mine too\n")
    assert ("Nothing was undone" in form.send("ideas").text, len(files())) == (True, 3)
    Path("made").write_text("")

    Form(http, around).send("ideas")

    assert files() == {"notes.txt": "mine, and more\n", "ideas": "idea\n"}


def test_the_redo_of_an_undo_that_left_everything_promises_no_files(shop, http, agent):
    saved_during_a_script(agent, "true", "echo mine > notes.txt")

    assert "This changes no file." in Form(http, f"/runs/{shop.last_run}").send("notes.txt").text
    assert files() == {"notes.txt": "mine\n"}


def test_the_api_names_the_uncertain_files_and_leaves_some_under_the_pin_of_its_dry_run(shop, http, agent):
    saved_during_a_script(agent, "touch made", "echo mine > notes.txt")

    def undo(**body):
        return http.post(f"/api/runs/{shop.last_run}/undo?wait=30", content=json.dumps(body))

    shown = undo(dry_run=True).json()["undo"]
    assert shown["uncertain"] == [os.path.realpath(name) for name in ("made", "notes.txt")]
    assert [undo(leave=[path]).status_code for path in ("notes.text", "", "a\0", "\ud800")] == [409] * 4
    assert len(files()) == 2

    stays = undo(leave=["notes.txt"], pin=shown["pin"]).json()["undo"]["stays"]
    assert (stays[0], files()) == ("not taken back: notes.txt (you chose to leave it)", {"notes.txt": "mine\n"})
