import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from holdgate import Approvals
from holdgate.changes._store import load
from holdgate.config._trust import set_trust
from holdgate.runtime.review._approvals import storage_of
from tests.hooks.support import AGENTS, Agent, command, events, files, records
from tests.policy.support import write
from tests.support import holdgate

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_undo_takes_back_the_last_turn_and_then_the_one_before(name):
    agent, start = Agent(name), files()
    agent.prompt()
    agent.write("docs/new.md", "one\n")
    after_first = files()
    agent.prompt()
    agent.write("notes.txt", "second\n")
    agent.run("cat notes.txt")
    agent.run("mv src/old.txt src/moved.txt && echo third >> notes.txt && false")
    agent.write("ignored.log", "new\n")
    agent.prompt()
    agent.run("ls")

    assert "+third" in command("diff")
    command("undo", "--last")
    assert files() == after_first
    command("undo", "--last")
    assert files() == start


def test_a_turn_is_recorded_and_undone_on_either_database(ledger, monkeypatch):
    monkeypatch.setenv("HOLDGATE_LEDGER", ledger)
    agent, start = Agent("claude"), files()
    agent.prompt()
    agent.run("touch made")

    assert "made" in files()
    command("undo", "--last")
    assert files() == start


def test_changes_denials_and_questions_are_recorded_under_their_prompt_and_reads_are_not():
    agent = Agent("claude", consents=True)
    agent.prompt("Tidy up.")
    for text in ("ls", "touch denied", "touch asked", "touch plain && false"):
        agent.run(text)
    agent.send("PreToolUse", **agent.call("TodoWrite", {"todos": []}))
    agent.prompt("Thanks.")
    trail = events()

    assert [(r.call.args["command"], r.status, r.position) for r in records()] == [
        ("touch denied", "denied", 0),
        ("touch asked", "applied", 1),
        ("touch plain && false", "failed", 2),
    ]
    assert " ".join(e.event for e in trail) == "prompted denied asked started applied started failed prompted"
    assert {(event.run_id, event.thread) for event in trail[:-1]} == {(trail[0].run_id, "s-1")}
    assert trail[-1].run_id != trail[0].run_id
    assert "Tidy up." in command("log")


def test_what_the_user_does_after_declining_a_call_is_never_taken_for_the_agents():
    agent = Agent("claude")
    agent.prompt()
    agent.run("touch made")
    agent.run("touch asked")
    write("notes.txt", "the user's own\n")

    command("undo", "--last")
    agent.prompt()

    assert Path("notes.txt").read_text() == "the user's own\n"
    assert not os.path.exists("made")
    assert "unknown    Bash" in command("log")


def test_undo_refuses_where_the_user_has_since_changed_the_file():
    agent = Agent("gemini")
    agent.prompt()
    agent.write("notes.txt", "the agent's\n")
    write("notes.txt", "the user's\n")

    assert "notes.txt" in command("undo", "--last", code=1)
    assert Path("notes.txt").read_text() == "the user's\n"


def test_a_subagents_call_may_outlast_the_users_next_prompt():
    agent = Agent("claude")
    agent.prompt()
    call = {**agent.shell_call("touch made"), "agent_id": "a-1"}
    agent.send("PreToolUse", **call)
    agent.prompt()
    write("made", "")
    agent.report(call)

    command("undo", "--last")
    assert not os.path.exists("made")


def test_sessions_side_by_side_keep_their_turns_apart():
    first, second = Agent("claude"), Agent("codex", session="s-2")
    first.prompt()
    second.prompt()
    first.write("a", "a\n")
    second.write("b", "b\n")

    command("undo", "--last")
    assert (os.path.exists("a"), os.path.exists("b")) == (True, False)


def test_the_end_of_a_session_leaves_nothing_running():
    agent = Agent("claude")
    agent.prompt()
    agent.judge("touch made")
    agent.send("SessionEnd")

    assert [record.status for record in records()] == ["denied"]


def test_what_a_read_of_a_secret_returns_is_not_recorded():
    write(".env", "KEY=hunter2\n")
    agent = Agent("claude", consents=True)

    assert "hunter2" in agent.run("cat .env").done.stdout
    assert [record.status for record in records()] == ["applied"]
    assert "hunter2" not in repr([[record.to_dict() for record in records()], events()])


def test_a_plain_hook_answers_and_records_as_an_installed_one():
    agent = Agent("claude")
    agent.argv = []

    assert [agent.judge(text).word for text in ("touch made", "touch denied", "touch asked")] == [None, "deny", "ask"]
    assert [record.status for record in records()] == ["running", "denied", "running"]


def test_a_record_names_its_door_its_project_and_what_judged_it():
    agent = Agent("claude", mode="acceptEdits")
    agent.run("touch made")
    write("holdgate.toml", '[[guards]]\nkind = "budget"\nname = "none"\ntools = "Bash"\nlimit = 0')
    agent.run("touch other")

    with Approvals() as approvals:
        made, denied = storage_of(approvals).ledger.find()

    assert (made.door, made.project, made.request["judged_by"]["mode"]) == ("hook", os.getcwd(), "acceptEdits")
    assert load(made.changes_id).paths == [os.path.abspath("made")]
    assert (made.request["judged_by"]["guard"], denied.request["judged_by"]["guard"]) == ([], ["none"])
    assert made.request["judged_by"]["policy"] != denied.request["judged_by"]["policy"]


@pytest.mark.parametrize("name", AGENTS)
def test_a_broken_ledger_lets_nothing_more_through_and_is_reported(name):
    write("~/ledger.db", "not a database, " * 100)
    agent = Agent(name)
    replies = [agent.judge(text) for text in ("touch denied", "touch asked", "touch made", "ls")]

    assert [reply.word for reply in replies[:3]] == ["deny", "ask" if name == "claude" else "blocked", None]
    assert "`holdgate undo` will miss this call: the ledger" in replies[2].warning
    assert replies[3].warning == ""
    assert "not recorded" in agent.send("UserPromptSubmit").warning


def test_a_cloned_project_does_not_choose_the_ledger():
    write("holdgate.toml", 'ledger = "theirs.db"')
    agent = Agent("claude")

    assert "holdgate trust" in agent.send("UserPromptSubmit").warning
    assert not os.path.exists("theirs.db")
    set_trust(".", True)
    agent.prompt()
    agent.run("touch made")
    with Approvals("theirs.db") as approvals:
        assert "theirs.db" not in approvals.proposals()[0].diff


def test_codexs_exit_code_is_read_from_its_transcript():
    agent, call = Agent("codex"), Agent("codex").shell_call("touch made")
    item = {"type": "CommandExecution", "id": call["tool_use_id"], "exit_code": 3}
    transcript = write("~/rollout.jsonl", json.dumps({"payload": {"item": item}}) + "\n")
    agent.send("PreToolUse", **call)
    agent.send("PostToolUse", **call, transcript_path=str(transcript))

    assert [(record.status, record.error) for record in records()] == [("failed", "exit code 3")]


@pytest.mark.slow
def test_the_usual_events_import_no_heavy_library_even_under_a_guard():
    write("holdgate.toml", '[[guards]]\nkind = "budget"\ntools = "Bash"\nlimit = 9')
    agent = Agent("claude")
    agent.prompt()
    call, env = agent.shell_call("touch made"), {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}

    for name in ("UserPromptSubmit", "PreToolUse", "PostToolUse"):
        done = holdgate("hook", *agent.argv, stdin=json.dumps(agent.event(name, **call)), env=env)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "sqlite3" in imported
        assert imported.isdisjoint({"psycopg", "typer", "pydantic", "jsonschema_rs", "anyio"})
    assert [record.status for record in records()] == ["applied"]


def test_a_ledger_of_another_format_is_left_to_the_ledger():
    Agent("claude").prompt()
    with closing(sqlite3.connect(Path.home() / "ledger.db")) as database, database:
        database.execute("UPDATE holdgate_version SET version_num = '9999'")

    assert "from a newer release" in Agent("claude").judge("touch made").warning
