import json
import os
import subprocess
from contextlib import contextmanager

import httpx2
import pytest

from holdgate import Approvals, ProposalError
from holdgate.config._trust import set_trust
from holdgate.serve import inbox_app
from tests.hooks.support import AGENTS, Agent, Reply, command, files, records
from tests.policy.support import write
from tests.serve.inbox_support import served
from tests.support import BIN, eventually

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def approvals():
    with Approvals() as approvals:
        yield approvals


@contextmanager
def waiting(agent, call, event="PreToolUse"):
    """A hook in a process of its own. The value is a function that waits for its reply."""
    path = write(f"~/event-{id(call)}.json", agent.event(event, **call))
    with open(path) as stdin:
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([BIN / "holdgate", "hook", *agent.argv], text=True, **pipes) as process:
            try:
                yield lambda: (lambda out, err: Reply(process.returncode, out, err))(*process.communicate(timeout=100))
            finally:
                process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decide", "word", "told"),
    [
        (lambda approvals, id: approvals.approve(id, by="sam"), "allow", "approved by sam"),
        (lambda approvals, id: approvals.reject(id, "not today", by="sam"), "deny", "rejected by sam: not today"),
        (lambda approvals, id: approvals.redirect(id, "use make", by="sam"), "deny", "instead: use make"),
    ],
)
def test_a_question_waits_for_a_reviewer_whose_answer_reaches_the_model(approvals, decide, word, told):
    agent = Agent("claude", "--wait", "90")
    with waiting(agent, agent.shell_call("touch asked")) as reply:
        [proposal] = eventually(approvals.pending)
        decide(approvals, proposal.id)
        found = reply()

    assert proposal.ask == "Let Claude Code run touch asked?"
    assert found.word == word
    assert told in found.reason


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_an_approval_lets_exactly_that_call_pass_once(name, approvals):
    agent, stranger = Agent(name, "--wait", "0"), Agent(name, "--wait", "0", session="s-2")
    agent.prompt()
    refusals = [agent.run("touch asked", description=words) for words in ("Make a file", "Make the file")]
    [proposal] = approvals.pending()
    assert all(f"holdgate approve {proposal.id}" in refusal.reason for refusal in refusals)
    assert "coding agent" in command("approve", proposal.id)

    os.mkdir("sub")
    elsewhere = {"dir_path": "sub"} if name == "gemini" else {}
    moved = agent.send("PreToolUse", **agent.shell_call("touch asked", **elsewhere), cwd=os.path.abspath("sub"))
    assert [agent.run("touch asked2").word, stranger.run("touch asked").word, moved.word] == ["deny"] * 3
    assert not os.path.exists("asked")
    assert agent.run("touch asked").done
    assert approvals.proposal(proposal.id).status == "applied"
    os.remove("asked")
    assert agent.run("touch asked").word == "deny"
    assert not os.path.exists("asked")


@pytest.mark.slow
def test_of_two_hooks_that_wait_for_one_approval_only_one_passes(approvals):
    agent = Agent("claude", "--wait", "3")
    Agent("claude", "--wait", "0").judge("touch asked")
    approvals.approve(approvals.pending()[0].id)
    calls = [agent.shell_call("touch asked") for _ in range(2)]

    with waiting(agent, calls[0]) as first, waiting(agent, calls[1]) as second:
        assert sorted([first().word, second().word]) == ["allow", "deny"]


def test_an_approval_from_an_earlier_turn_is_used_up_before_its_call_has_ended(approvals):
    agent = Agent("claude", "--wait", "0")
    agent.prompt()
    agent.judge("touch asked")
    approvals.approve(approvals.pending()[0].id)
    agent.prompt("I have approved it.")

    assert [agent.judge("touch asked").word for _ in range(2)] == ["allow", "deny"]


def test_a_call_approved_after_its_turn_is_undone_with_the_turn_in_which_it_ran(approvals):
    agent, start = Agent("codex"), files()
    agent.prompt()
    agent.run("touch asked")
    approvals.approve(approvals.pending()[0].id)
    agent.prompt("I have approved it.")
    agent.run("touch asked")
    agent.run("touch made")

    assert {"asked", "made"} < files().keys()
    assert agent.judge("touch asked").word == "deny"
    command("undo", "--last")
    assert files() == start


@pytest.mark.slow
def test_a_deny_rule_that_is_added_during_the_wait_beats_the_approval(approvals):
    agent = Agent("claude", "--wait", "90")
    with waiting(agent, agent.shell_call("touch asked")) as reply:
        [proposal] = eventually(approvals.pending)
        write("holdgate.toml", '[permissions]\ndeny = ["Bash(touch *)"]')
        approvals.approve(proposal.id)

        assert reply().word == "deny"
    assert approvals.proposal(proposal.id).status == "denied"


def test_a_reviewer_cannot_edit_a_call_that_the_host_will_run_as_it_was_written(approvals):
    Agent("codex").judge("touch asked")

    with pytest.raises(ProposalError, match="the edit is refused"):
        approvals.approve(approvals.pending()[0].id, args={"command": "touch other"})


@pytest.mark.parametrize("events", ["", 'events = ["held"]'])
def test_a_trusted_projects_webhook_hears_of_a_held_call(events, receiver, monkeypatch):
    monkeypatch.setenv("HOLDGATE_WEBHOOK_SECRET", "whsec_" + "a" * 32)
    write("holdgate.toml", f'[permissions]\nask = ["Bash(touch *)"]\n[webhook]\nurl = "{receiver.url}"\n{events}')

    Agent("codex").judge("touch before")
    set_trust(".", True)
    Agent("codex").judge("touch after")

    [message] = [json.loads(body) for _, body in receiver.posts]
    assert (message["type"], message["data"]["call"]["args"]) == ("proposal.held", {"command": "touch after"})


def test_a_notice_that_failed_is_posted_at_the_next_prompt(receiver, monkeypatch):
    monkeypatch.setenv("HOLDGATE_WEBHOOK_SECRET", "whsec_" + "a" * 32)
    write("holdgate.toml", f'[permissions]\nask = ["Bash(touch *)"]\n[webhook]\nurl = "{receiver.url}"')
    set_trust(".", True)
    agent, receiver.status = Agent("codex"), 503
    agent.judge("touch asked")
    receiver.posts.clear()
    receiver.status = 200

    for _ in range(2):
        agent.prompt()

    assert len(receiver.posts) == 1


def test_a_receiver_that_keeps_failing_is_not_tried_at_every_event(receiver, monkeypatch):
    monkeypatch.setenv("HOLDGATE_WEBHOOK_SECRET", "whsec_" + "a" * 32)
    write("holdgate.toml", f'[permissions]\nask = ["Bash(touch *)"]\n[webhook]\nurl = "{receiver.url}"')
    set_trust(".", True)
    agent, receiver.status = Agent("codex"), 503

    for number in range(6):
        agent.judge(f"touch {number}")

    assert 2 <= len(receiver.posts) <= 3


@pytest.mark.parametrize("target", ["~/.bashrc", "src/old.txt"])
def test_an_approval_does_not_follow_a_link_that_replaced_its_file(target, approvals):
    write("holdgate.toml", '[permissions]\nask = ["Edit(notes.txt)"]')
    target, agent = write(target, "untouched\n"), Agent("claude", "--wait", "0")
    agent.write("notes.txt", "new\n")
    approvals.approve(proposal := approvals.pending()[0])
    os.remove("notes.txt")
    os.symlink(os.path.abspath(target), "notes.txt")

    assert agent.write("notes.txt", "new\n").word == "deny"
    assert (approvals.proposal(proposal).status, target.read_text()) == ("stale", "untouched\n")


def test_the_inbox_shows_a_held_call_and_takes_a_turn_back(approvals):
    agent, start = Agent("codex"), files()
    agent.prompt()
    agent.run("touch made")
    agent.run("touch asked")
    [proposal] = approvals.pending()
    token = "sam-0123456789abcdef"
    http = httpx2.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False)

    with served(inbox_app(approvals, tokens=token)) as url, http:
        assert "Let Codex run touch asked?" in http.get(url).text
        assert http.post(f"{url.rstrip('/')}/api/runs/{proposal.run_id}/undo", json={}).status_code == 200

    assert files() == start
    assert approvals.pending() == []


def test_no_worker_runs_what_the_hook_holds(approvals):
    write("holdgate.toml", 'builtin = true\n[permissions]\nask = ["Bash(touch asked*)"]')
    Agent("codex").judge("touch asked")
    command("approve", approvals.pending()[0].id)
    command("worker", "--once")

    assert [record.status for record in records()] == ["approved"]
    assert not os.path.exists("asked")


def test_approving_always_stops_the_question_for_the_session(approvals):
    agent = Agent("codex")
    agent.judge("cat /etc/hosts")
    command("approve", "--always", approvals.pending()[0].id)

    assert [agent.judge("cat /etc/hosts").word for _ in range(2)] == [None, None]
    assert Agent("codex", session="s-2").judge("cat /etc/hosts").word == "deny"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_hosts_own_question_is_held_too(name, approvals):
    agent = Agent(name, "--wait", "0")

    def attempt():
        call = agent.shell_call("touch made")
        assert agent.send("PreToolUse", **call).word is None
        return call, agent.send("PermissionRequest", **call)

    assert attempt()[1].word == "deny"
    approvals.approve((proposal := approvals.pending()[0]).id)
    call, reply = attempt()
    assert reply.word == "allow"
    write("made", "")
    agent.report(call)
    assert approvals.proposal(proposal.id).status == "applied"
    assert attempt()[1].word == "deny"
    command("undo", "--last")
    assert not os.path.exists("made")


def test_no_grant_lets_a_command_out_of_codexs_sandbox(approvals):
    agent = Agent("codex", "--wait", "0")
    agent.judge("cat /etc/hosts")
    command("approve", "--always", approvals.pending()[0].id)
    agent.run("cat /etc/hosts")
    reply = agent.send("PermissionRequest", **agent.shell_call("cat /etc/hosts", description="Outside"))

    assert reply.word == "deny"
    assert "To stop being asked" not in reply.reason


@pytest.mark.slow
def test_a_proposal_is_withdrawn_once_the_user_has_answered_the_hosts_dialog(approvals):
    agent = Agent("claude", "--wait", "90")
    agent.send("PreToolUse", **(call := agent.shell_call("touch made")))
    with waiting(agent, call, "PermissionRequest"):
        eventually(approvals.pending)
    write("made", "")
    agent.report(call)

    assert [record.status for record in records()] == ["applied", "rejected"]


def test_a_question_that_the_model_puts_to_the_user_is_not_a_reviewers():
    agent = Agent("claude", "--wait", "90")

    assert agent.send("PermissionRequest", **agent.call("AskUserQuestion", {"questions": []})).json == {}
