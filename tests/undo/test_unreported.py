"""Calls whose end no event reports, and what a question may promise."""

import os
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from holdgate import ToolCall
from holdgate.changes._store_folder import names_in
from holdgate.runtime.undo._transcripts import Trace, trace_of
from tests.changes.support import sh
from tests.hooks.support import Agent, command, files, records
from tests.policy.support import write
from tests.support import eventually
from tests.undo.support import Transcript, begin, run_of, text

TRANSCRIPTS = Path(__file__).parent / "transcripts"
"""Rows that Claude Code 2.1.358, Codex 0.177.4, Copilot CLI 1.0.102 and Gemini CLI 0.72.0 wrote."""


def recorded(host, id, text="", since=0):
    trace = trace_of(host, str(TRANSCRIPTS / f"{host}.jsonl"), ToolCall("Bash", {"command": text}, id), since)
    return trace.ran, trace.interrupted, trace.started and round(trace.ended - trace.started, 1)


def test_each_hosts_transcript_tells_what_became_of_a_call():
    assert recorded("claude", "toolu_main_0_0") == (True, False, 2.1)
    assert recorded("claude", "toolu_no_0_0") == (False, False, None)
    assert recorded("claude", "toolu_esc_0_0") == (True, True, 3.1)
    assert recorded("codex", "toolu_main_0_0") == (True, False, None)  # It had no dialog.
    assert recorded("codex", "toolu_no_0_0") == (False, False, None)
    assert recorded("codex", "toolu_esc_0_0") == (True, True, None)
    ended = trace_of("codex", str(TRANSCRIPTS / "codex.jsonl"), ToolCall("Bash", {}, "toolu_esc_0_0")).ended
    assert round(ended) == 1798694005
    assert recorded("gemini", None, "rm README.md") == (False, False, None)
    assert recorded("gemini", None, "span b 20") == recorded("claude", "toolu_no") == (None, False, None)


@pytest.mark.parametrize(("text", "seen_at", "told"), [
    ("mktemp aXXX; sleep 1", "23:09:17", (True, False, 1.6)),
    ("mktemp aXXX; sleep 1", "23:09:59", (False, False, None)),
    ("mktemp aXXX; sleep 20", "23:10:12", (True, True, 2.0)),
    ("mktemp aXXX; sleep 20", "23:09:59", (None, False, None)),
])  # fmt: skip
def test_a_call_of_copilots_is_known_by_its_command_and_its_time(text, seen_at, told):
    assert recorded("copilot", None, text, datetime.fromisoformat(f"2026-12-31T{seen_at}Z").timestamp()) == told


@pytest.mark.parametrize("number", ["NaN", "1e999", "9" * 400, '""'], ids=["nan", "infinite", "huge", "text"])
def test_what_is_no_time_or_exit_code_in_a_transcript_is_not_passed_on(number):
    item = '{"id": "id", "type": "CommandExecution", "exit_code": ""}'
    for ended, told in [(number, Trace()), (1000, Trace(ran=True, ended=1))]:
        Path("transcript").write_text(f'{{"payload": {{"completed_at_ms": {ended}, "item": {item}}}}}')
        assert trace_of("codex", "transcript", ToolCall("Bash", {"command": "x"}, "id")) == told


@pytest.mark.parametrize("host", ["claude", "codex", "copilot", "gemini"])
@pytest.mark.parametrize("content", [b'"id"', b'["id"]\n', b'{"id": "id"', b'\xff"id"', b'{"payload": "id"}', None])
def test_a_transcript_that_cannot_be_read_tells_nothing(host, content):
    os.mkfifo("transcript") if content is None else Path("transcript").write_bytes(content)
    assert trace_of(host, "transcript", ToolCall("Bash", {"command": "x"}, "id")) == Trace()


@pytest.mark.slow
@pytest.mark.parametrize("settled_by", ["the undo", "UserPromptSubmit", "SessionEnd"])
def test_an_interrupted_command_is_undone_and_what_the_user_did_afterwards_stays(agent, settled_by):
    transcript = Transcript(agent, "sh tidy.sh")
    transcript.add(type="call-started")
    sh("rm -r src; echo half > half.txt", ".")
    transcript.add(toolCallEnded="stopped_during_run")
    time.sleep(0.8)
    write("app.txt", "mine\n")
    if settled_by != "the undo":
        agent.send(settled_by)
        assert 'stopped    Bash command="sh tidy.sh"' in command("log")

    assert "+half" in command("diff")
    assert "app.txt (it changed after the command ended)" in command("undo", "--last")
    assert (text("src/lib.txt"), text("half.txt"), text("app.txt")) == ("lib\n", None, "mine\n")


@pytest.mark.slow
@pytest.mark.parametrize(("script", "mine", "status", "last"), [
    ("echo two > app.txt; git commit -qam two", "touch -d 2001-01-01 src/lib.txt; git status", "", "start"),
    ("echo two > app.txt; git add app.txt", "touch -d 2001-01-01 src/lib.txt; git status", "", "start"),
    ("touch made", "echo mine > app.txt; git add app.txt", "M  app.txt\n", "start"),
    ("touch made", "echo mine > app.txt; git commit -qam mine; git gc -q", "", "mine"),
    ("touch made", "git clone -q . inner; git -C inner rm -q app.txt", "?? inner/\n", "start"),
    ("mv src lib", "touch lib/mine", "?? lib/mine\n", "start"),
])  # fmt: skip
def test_what_follows_an_interrupt_is_told_from_the_commands_work(agent, monkeypatch, script, mine, status, last):
    monkeypatch.setattr("holdgate.runtime.undo._settling._LATE", 0)
    transcript = Transcript(agent, "sh tidy.sh")
    transcript.add(type="call-started")
    sh(script, ".")
    transcript.add(toolCallEnded="stopped_during_run")
    sh(f"sleep 0.2; {mine}", ".")

    command("undo", "--last")
    assert sh("git status -suall; git log -1 --format=%s", ".") == f"{status}{last}\n"
    assert sh("test ! -e inner || git -C inner fsck 2>&1", ".") == ""


@pytest.mark.parametrize("by", ["an edit", "a command"])
def test_a_command_that_has_ended_in_the_background_keeps_the_files_that_a_later_call_changes(agent, monkeypatch, by):
    monkeypatch.setattr("holdgate.runtime.undo._settling._LATE", 0)
    monkeypatch.setattr("holdgate.hooks._after_call._REPORTED_WITHIN", 0)
    transcript = Transcript(agent, "sh generate.sh")
    write("app.txt", "generated\n")
    notice = f"<task-notification><tool-use-id>{transcript.call['tool_use_id']}</tool-use-id>"
    transcript.add(operation="enqueue", content=notice)
    time.sleep(0.1)
    agent.write("app.txt", "later\n") if by == "an edit" else agent.run("echo later > app.txt")

    assert "-one\n+later" in command("diff")
    command("undo", "--last")
    assert text("app.txt") == "one\n"


@pytest.mark.parametrize("row", [{"type": "declined-call"}, {"toolDenialKind": "user-rejected"}])
def test_a_declined_command_changed_nothing_whatever_the_user_did_since(agent, row):
    agent.write("app.txt", "two\n")
    agent.prompt("Remove it.")
    Transcript(agent, "rm -r src").add(**row)
    sh("rm -r src", ".")

    assert '("Remove it.")' in command("undo", "--last")
    agent.prompt()
    assert (text("app.txt"), text("src/lib.txt"), records()[1].status) == ("one\n", None, "denied")
    assert 'declined   Bash command="rm -r src"' in command("log")


def test_a_command_that_needed_no_dialog_is_undone_with_its_files_listed_as_uncertain():
    agent = Agent("claude", mode="bypassPermissions")
    agent.prompt()
    begin(agent, "sh tidy.sh")
    sh("rm -r src; echo half > app.txt", ".")
    agent.prompt()

    assert "Uncertain: app.txt, src" in command("undo", "--last")
    assert (text("app.txt"), text("src/lib.txt")) == ("one\n", "lib\n")


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_of_a_command_that_may_have_been_declined_only_missing_files_come_back(name):
    agent = Agent(name)
    agent.prompt()
    begin(agent, "sh tidy.sh")
    sh("rm -r src; echo mine > app.txt", ".")
    agent.prompt()

    assert 'unknown    Bash command="sh tidy.sh"' in command("log")
    assert "app.txt" in command("undo", "--last")
    assert (text("app.txt"), text("src/lib.txt")) == ("mine\n", "lib\n")


def test_an_undo_leaves_its_checkpoint_to_a_command_whose_dialog_is_still_open(agent):
    agent.write("app.txt", "two\n")
    call = begin(agent, "rm -r src")
    command("undo", "--last")
    sh("rm -r src", ".")
    agent.report(call)

    command("undo", "--last")
    assert (text("app.txt"), text("src/lib.txt")) == ("one\n", "lib\n")


def settled_in_its_dialog(agent):
    """A call that an undo has settled, since a folder went missing while its dialog was open."""
    agent.write("app.txt", "good\n")
    agent.prompt()
    agent.write("app.txt", "bad\n")
    call = begin(agent, "sh x.sh")
    sh("rm -r src", ".")
    command("undo", "--last")
    return call


@pytest.mark.parametrize("in_background", [False, True])
def test_a_command_that_runs_after_an_undo_has_settled_it_can_be_undone(agent, in_background):
    call = settled_in_its_dialog(agent)
    call["tool_input"]["run_in_background"] = in_background
    start = files()
    sh("touch made.txt; echo theirs >> src/lib.txt", ".")
    end = files()

    assert not agent.send("PostToolUse", **call, tool_response="").warning
    agent.prompt()
    command("undo", "--last")
    assert (files(), text("app.txt"), names_in("points")) == (start, "good\n", [])
    command("redo")
    assert files() == end


def test_a_budget_counts_a_command_that_runs_after_an_undo_has_settled_it(agent):
    write("holdgate.toml", '[[guards]]\nkind = "budget"\ntools = "Bash(sh *)"\nlimit = 1\n')
    call = settled_in_its_dialog(agent)
    write("made.txt")
    agent.report(call)
    assert agent.judge("sh y.sh").word == "deny"

    command("undo", "--last")
    assert agent.judge("sh y.sh").word != "deny"


def test_the_checkpoint_of_a_settled_command_goes_at_the_next_prompt_and_no_undo_passes_over_it_then(agent):
    call = settled_in_its_dialog(agent)
    agent.prompt()
    assert names_in("points") == []
    write("made.txt")

    assert "will miss this call" in agent.send("PostToolUse", **call, tool_response="").warning
    assert ("a later call ran" in command("undo", "--last", code=1), text("app.txt")) == (True, "good\n")


def test_a_call_that_never_started_has_no_claim_on_what_other_commands_changed(agent):
    Transcript(Agent("claude", session="other"), "git push").add(type="assistant")
    begin(agent, "sh refused.sh")
    agent.run("echo two > app.txt")

    command("undo", run_of("Do the good work."))
    assert text("app.txt") == "one\n"


def test_a_command_in_the_background_ends_with_its_notification(agent, monkeypatch):
    monkeypatch.setattr("holdgate.changes._own_changes._TIME_TO_SAVE", 600)
    agent.report(call := begin(agent, "sh build.sh", run_in_background=True))
    agent.send("Stop")
    write("built.txt", "late\n")
    summary = "<summary>Background command failed with exit code 2</summary>"
    agent.prompt(
        f"<task-notification>\n<tool-use-id>{call['tool_use_id']}</tool-use-id>\n{summary}</task-notification>"
    )

    assert [(record.status, record.error) for record in records()] == [("failed", "exit code 2")]
    agent.write("app.txt", "in the same turn\n")
    assert ("ncertain" in command("undo", "--last"), text("built.txt"), text("app.txt")) == (False, None, "one\n")


KILLED = """
from holdgate import Gate, Policy
from holdgate.builtin import builtin_registry
gate = Gate(builtin_registry(rehearse=True), policy=Policy(allow=["Bash(sh tidy.sh)"]), lease=0.2)
gate.execute("Bash", {"command": "sh tidy.sh"})
"""


@pytest.mark.slow
def test_a_command_of_the_bash_tool_is_undone_although_its_gate_was_killed():
    write("tidy.sh", "rm -r src; while test ! -e ~/go; do sleep 0.05; done")
    with subprocess.Popen([sys.executable, "-c", KILLED]) as gate:
        eventually(lambda: not os.path.exists("src"))
        assert "it is still running" in command("undo", "--last", code=1)
        gate.send_signal(signal.SIGKILL)
    write("~/go")
    eventually(lambda: records()[0].status == "in_doubt")

    command("undo", "--last")
    assert text("src/lib.txt") == "lib\n"


def test_a_question_promises_what_its_checkpoint_holds_and_names_the_rest(agent):
    with open("src/server.log", "a"):
        asked = agent.judge("rm -r src").reason

    assert "can put back src, except src/server.log (" in asked


@pytest.mark.slow
def test_a_large_file_that_a_question_promises_comes_back(agent):
    sh("mkdir takes; head -c 17000000 /dev/zero > takes/interview.wav", ".")

    assert "can put back takes." in agent.run("rm -r takes").reason
    command("undo", "--last")
    assert os.path.getsize("takes/interview.wav") == 17_000_000


def test_a_question_promises_nothing_without_a_checkpoint(agent, monkeypatch):
    monkeypatch.setenv("HOLDGATE_UNDO_MB", "0")
    reply = agent.judge("rm -r src")

    assert ("can put back" in reply.reason, "cannot be undone" in reply.reason) == (False, True)
    assert "will miss this call" in reply.warning


def test_a_question_promises_nothing_if_the_call_cannot_be_recorded():
    write("~/ledger.db", "not a database, " * 100)
    reply = Agent("claude").judge("rm -r src")

    assert (reply.word, "can put back" in reply.reason) == ("ask", False)


@pytest.mark.slow
def test_a_large_projects_first_checkpoint_starts_with_the_agent():
    for number in range(600):
        write(f"many/{number}.txt", f"number {number}\n")
    Agent("claude").send("SessionStart")

    def copies():
        return sum(len(names) for _, _, names in os.walk(Path.home() / ".local/state/holdgate/changes"))

    eventually(lambda: copies() > 600)
