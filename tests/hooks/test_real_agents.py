"""The hook in the real Claude Code, Codex and Gemini CLI. Every command touches only the test's own project."""

import json
import sys
import time

import pytest

from tests.changes.support import sh
from tests.hooks.desk import LENIENT, RULES, Desk
from tests.hooks.real_agents import STREAMING, new_file, shell
from tests.policy.support import write
from tests.support import ROOT, eventually, unavailable

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("agent", LENIENT)
def test_a_read_passes_a_denial_holds_a_question_never_passes_and_the_turn_is_undone(agent, tmp_path):
    desk = Desk(agent, tmp_path)
    desk.holdgate("hook", "--install", "--agent", agent)
    before = desk.files()
    calls = [
        "cat notes.txt",
        "touch denied",
        new_file(agent, desk.project / "locked/a.txt", "no"),
        "mktemp askedXXX",
        new_file(agent, desk.project / "new.txt", "new"),
        "sed -i s/first/second/ notes.txt && mv src/old.txt src/moved.txt && false",
    ]
    with desk.start(calls) as run:
        told = run.told()

    assert "first" in told[0]
    assert "the deny rule Bash(touch denied*)" in told[1]
    assert "the deny rule Edit(locked/**)" in told[2]
    assert "the ask rule Bash(mktemp asked*)" in told[3]
    assert desk.files() == {
        "holdgate.toml": RULES,
        "notes.txt": "second\n",
        "src/moved.txt": "old\n",
        "new.txt": "new\n",
    }
    assert "+second" in desk.holdgate("diff")
    desk.holdgate("undo", "--last")
    assert desk.files() == before


@pytest.mark.parametrize("agent", [*LENIENT, "copilot"])
def test_a_turn_with_a_commit_and_an_ignored_file_is_undone_and_redone(agent, tmp_path):
    desk = Desk(agent, tmp_path)
    write(desk.state / "home/.gitconfig", "[user]\nname = A\nemail = a@example.com\n")
    write(desk.project / ".gitignore", "*.db\n")
    write(desk.project / "data.db", "rows\n")
    sh("git add -A; git commit -qm start", desk.project)
    desk.holdgate("hook", "--install", "--agent", "claude" if agent == "copilot" else agent)

    def state():
        return desk.files(), sh("git log --format=%s%H; git status -sb", desk.project)

    start = state()
    calls = [
        new_file(agent, desk.project / "new.txt", "new"),
        "echo wiped > data.db",
        "git add -A && git commit -qm work",
    ]
    # Codex's sandbox keeps git's folder read-only.
    with desk.start(calls, {"codex": ["--sandbox", "danger-full-access"], "copilot": []}.get(agent)) as run:
        run.told()
    end = state()

    assert (end[0]["data.db"], end[1][:4]) == ("wiped\n", "work")
    desk.holdgate("undo", "--last")
    assert state() == start
    desk.holdgate("redo")
    assert state() == end


@pytest.mark.parametrize("agent", LENIENT)
def test_a_held_call_runs_once_when_another_process_approves_it(agent, tmp_path):
    desk = Desk(agent, tmp_path)
    desk.holdgate("hook", "--install", "--agent", agent, "--wait", "200")

    with desk.start(["mktemp askedXXX", "mktemp askedXXX"]) as run:
        approved = desk.next_proposal(run)
        assert not list(desk.project.glob("asked*"))
        desk.holdgate("approve", approved)
        desk.holdgate("reject", desk.next_proposal(run), "one is enough")
        told = run.told()

    [made] = desk.project.glob("asked*")
    assert made.name in told[0]
    assert "one is enough" in told[1]
    assert json.loads(desk.holdgate("show", approved, "--format", "json"))["proposal"]["status"] == "applied"


def test_claude_code_tells_of_a_refused_call_and_one_in_the_background_and_hears_of_an_undo(tmp_path):
    desk = Desk("claude", tmp_path)
    desk.holdgate("hook", "--install")
    before = desk.files()
    calls = [shell("claude", "sleep 1; touch late; exit 3", run_in_background=True), "sleep 3", "mktemp askedXXX"]
    with desk.start(calls) as run:
        run.told()

    log = desk.holdgate("log")
    assert ("exit code 3" in log, 'declined   Bash command="mktemp' in log, log.count("\n> ")) == (True, True, 1)
    assert ("removed  late" in desk.holdgate("undo", "--last"), desk.files()) == (True, before)
    with desk.start([], ["--continue"]) as run:
        run.process.wait(300)
    [transcript] = desk.state.glob("home/.claude/projects/*/*.jsonl")
    assert "the user has run `holdgate undo`" in transcript.read_text()


def test_a_command_that_is_interrupted_in_claude_code_is_undone_and_a_later_save_stays(tmp_path):
    desk = Desk("claude", tmp_path)
    write(desk.project / "tidy.sh", "rm -r src; echo half > half.txt; sleep 200; touch late\n")
    desk.holdgate("hook", "--install")
    before = desk.files()

    with desk.start(["sh tidy.sh"], [*LENIENT["claude"], STREAMING]) as run:
        run.say(type="user", message={"role": "user", "content": "Tidy up."})
        eventually((desk.project / "half.txt").exists, 200)
        run.say(type="control_request", request_id="1", request={"subtype": "interrupt"})
        eventually(lambda: '"type":"result"' in (desk.state / "output.txt").read_text(), 200)
        time.sleep(1)
        write(desk.project / "notes.txt", "mine\n")
        run.process.communicate(timeout=200)

    assert 'stopped    Bash command="sh tidy.sh"' in desk.holdgate("log")
    assert "notes.txt (it changed after the command ended)" in desk.holdgate("undo", "--last")
    assert desk.files() == before | {"notes.txt": "mine\n"}


def test_what_the_user_does_while_claude_codes_dialog_is_open_outlasts_the_undo_of_a_reset(tmp_path):
    desk = Desk("claude", tmp_path)
    desk.holdgate("hook", "--install")
    desk.commit()

    def said(kind):
        lines = (desk.state / "output.txt").read_text().splitlines()
        return next((json.loads(line) for line in lines if f'"type":"{kind}"' in line and line.endswith("}")), None)

    asking = ["--permission-mode", "manual", "--permission-prompt-tool", "stdio", STREAMING]
    with desk.start(["git checkout notes.txt && git clean -fd && touch made.txt"], asking) as run:
        run.say(type="user", message={"role": "user", "content": "Start afresh."})
        dialog = eventually(lambda: said("control_request"), 200)
        [looks] = eventually(lambda: list(desk.state.glob("home/**/points/*.copies/looks")))
        sh("echo mine >> notes.txt; echo draft > draft.txt; mv src/old.txt old.txt", desk.project)
        mine = desk.files()
        eventually(lambda: f"{desk.project}/old.txt".encode() in looks.read_bytes())
        time.sleep(0.2)
        answer = {"behavior": "allow", "updatedInput": dialog["request"]["input"]}
        reply = {"subtype": "success", "request_id": dialog["request_id"], "response": answer}
        run.say(type="control_response", response=reply)
        eventually(lambda: said("result"), 200)
        run.process.communicate(timeout=200)

    assert ("draft.txt" in desk.files(), desk.files()["notes.txt"]) == (False, "first\n")
    desk.holdgate("undo", "--last")
    assert desk.files() == mine


def test_claude_codes_own_question_waits_for_a_reviewer_too(tmp_path):
    desk = Desk("claude", tmp_path)
    desk.holdgate("hook", "--install", "--wait", "200")

    with desk.start(["mktemp otherXXX"], ["--permission-mode", "manual"]) as run:
        desk.holdgate("approve", desk.next_proposal(run))
        told = run.told()

    [made] = desk.project.glob("other*")
    assert made.name in told[0]
    desk.holdgate("undo", "--last")
    assert not made.exists()


def test_claude_code_rehearses_with_its_own_folder_status_and_rules_intact(tmp_path):
    desk = rehearsing_desk(tmp_path)
    write(desk.project / "setup.sh", 'echo "alias l=ls" >> "$HOME/.bashrc"\n')
    before = desk.files()
    calls = [
        "sh setup.sh",
        "rm -rf src",
        "mkdir made && cd made",
        "pwd > here; cat here; sh -c 'exit 3'",
        "touch flagged",
    ]

    with desk.start(calls, ["--permission-mode", "manual", "--disallowedTools", "Bash(touch flagged)"]) as run:
        told = run.told()

    assert "also writes ~/.bashrc" in told[0]
    assert not (desk.state / "home/.bashrc").exists()
    assert told[3].startswith(f"Exit code 3\n{desk.project}/made")
    assert "denied" in told[4]
    assert desk.files().keys() == before.keys() - {"src/old.txt"} | {"made/here"}
    desk.holdgate("undo", "--last")
    assert desk.files() == before


def rehearsing_desk(tmp_path, *options):
    desk = Desk("claude", tmp_path)
    if "will not be rehearsed" in (said := desk.holdgate("hook", "--install", "--rehearse", *options)):
        unavailable(said)
    return desk


def test_a_rehearsal_in_claude_code_has_its_environment_and_outlasts_its_timeout_in_the_background(tmp_path):
    desk = rehearsing_desk(tmp_path)
    start = {"type": "command", "command": 'echo "export APP_ENV=test" >> "$CLAUDE_ENV_FILE"'}
    write(desk.project / ".claude/settings.json", {"hooks": {"SessionStart": [{"hooks": [start]}]}})
    write(desk.state / "home/.bashrc", "greet() { echo hello; }\n")
    write(desk.project / "slow.sh", "echo early; sleep 3; echo done >> slow.txt\n")
    write(desk.project / "wait.sh", "until [ -e slow.txt ]; do sleep 0.1; done\n")
    # The last is not rehearsed, so it sees the real files.
    waiting = shell("claude", "sh wait.sh", dangerouslyDisableSandbox=True)
    calls = ['echo "$APP_ENV $(greet)" > env.txt', shell("claude", "sh slow.sh", timeout=1000), waiting]

    with desk.start(calls, ["--permission-mode", "manual", "--allowedTools", "Bash(sh wait.sh)"]) as run:
        told = run.told()

    assert "background" in told[1]
    assert (desk.files()["env.txt"], desk.files()["slow.txt"]) == ("test hello\n", "done\n")


def test_a_held_rehearsal_in_claude_code_is_kept_as_the_reviewer_saw_it(tmp_path):
    desk = rehearsing_desk(tmp_path, "--wait", "200")
    write(desk.project / "setup.sh", 'date +%N | tee -a runs.txt "$HOME/.profile"\n')

    with desk.start(["sh setup.sh"] * 2, ["--permission-mode", "manual"]) as run:
        shown = desk.holdgate("show", held := desk.next_proposal(run))
        assert "runs.txt" not in desk.files()
        desk.holdgate("approve", held)
        told = run.told()

    assert ("writes ~/.profile" in told[0], "send the same command again" in told[0]) == (True, True)
    [number] = desk.files()["runs.txt"].split()
    assert [number in text for text in (*told, shown, (desk.state / "home/.profile").read_text())] == [True] * 4


@pytest.mark.parametrize(("options", "folder"), [([], "."), (["--wait", "200"], "."), ([], "src")])
def test_behind_the_hook_and_a_gateway_one_change_is_asked_about_once(options, folder, tmp_path):
    desk, effects = Desk("claude", tmp_path), tmp_path / "effects"
    desk.holdgate("hook", "--install", *options)
    desk.holdgate("trust")
    server = [sys.executable, str(ROOT / "tests/backends/server.py"), str(tmp_path)]
    gateway = {"command": sys.executable, "args": ["-m", "holdgate", "gateway", "--trust", "--wait=200", "--", *server]}
    project = {"hasTrustDialogAccepted": True, "mcpServers": {"desk": gateway}}
    write(desk.state / "home/.claude.json", {"projects": {str(desk.project): project}})
    calls = [{"name": f"mcp__desk__{name}", "input": {"text": "hello"}} for name in ("echo", "send")]
    desk.project /= folder

    # With nobody there, a question of Claude Code's own would be a refusal.
    with desk.start(calls, ["--permission-mode", "manual"]) as run:
        held = desk.next_proposal(run)
        assert not effects.exists()
        desk.holdgate("approve", held)
        told = run.told()

    trail = json.loads(desk.holdgate("log", "--format", "json"))["events"]
    assert ["hello" in text for text in told] == [True, True]
    assert [event["event"] for event in trail] == ["prompted", "held", "approved", "started", "applied"]
    assert "applied    send text=" in desk.holdgate("log")
    assert len(effects.read_text().splitlines()) == 1
