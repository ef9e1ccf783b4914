"""Which turns and files `undo`, `redo` and `diff` take, and what they say."""

import io
import json
import os
import re
import sys
from pathlib import Path

import pytest

from holdgate import Approvals, Gate, Policy, ToolCall
from holdgate.builtin import builtin_registry
from holdgate.changes import _progress
from holdgate.cli._main import main
from holdgate.core._errors import ProposalError
from holdgate.guards import Budget
from tests.changes.support import git_state, sh
from tests.hooks.support import AGENTS, Agent, command, files
from tests.policy.support import write
from tests.undo.support import begin, run_of, text


def three_turns(agent):
    """The files before each turn, and after the last."""
    states = [files()]
    agent.write("app.txt", "two\n")
    agent.run("echo scratch > scratch.txt")
    states.append(files())
    agent.prompt("Second.")
    agent.run("rm scratch.txt; mv src/lib.txt src/moved.txt; echo three > app.txt")
    states.append(files())
    agent.prompt("Third.")
    agent.write("new/er.txt", "new\n")
    return [*states, files()]


def test_undo_and_redo_walk_back_and_forth_turn_by_turn(agent):
    states = three_turns(agent)

    for state in states[-2::-1]:
        command("undo", "--last")
        assert files() == state
    assert "no run of this project" in command("undo", "--last", code=1)
    for state in states[1:]:
        command("redo")
        assert files() == state
    assert "no undo of this project" in command("redo", code=1)
    assert "undone" not in command("log")


def test_from_takes_back_a_turn_and_all_later_ones_and_one_redo_brings_them_back(agent):
    states = three_turns(agent)

    command("undo", "--from", run_of("Second.")[:8])
    assert files() == states[1]
    command("redo")
    assert files() == states[3]


def test_from_takes_back_nothing_if_one_file_has_changed_since_unless_it_is_forced(agent):
    states = three_turns(agent)
    write("app.txt", "mine\n")
    mine = files()

    assert "app.txt has changed since" in command("undo", "--from", run_of("Do the good work."), code=1)
    assert files() == mine
    assert "replaced newer work in app.txt" in command("undo", "--from", run_of("Do the good work."), "--force")
    assert files() == states[0]
    command("redo")
    assert files() == mine


def test_from_takes_back_nothing_if_one_call_had_no_checkpoint(agent, monkeypatch):
    agent.write("app.txt", "two\n")
    agent.prompt()
    with monkeypatch.context() as full:
        full.setenv("HOLDGATE_UNDO_MB", "0")
        agent.run("rm -r src")

    assert "`rm -r src`" in command("undo", "--from", run_of("Do the good work."), code=1)
    assert text("app.txt") == "two\n"


def test_from_a_turn_that_only_read_takes_back_what_came_after(agent):
    agent.write("app.txt", "two\n")
    agent.prompt("Explain.")
    agent.prompt()
    agent.write("later.txt", "later\n")

    command("undo", "--from", run_of("Explain."))
    assert (text("app.txt"), text("later.txt")) == ("two\n", None)


def test_only_takes_back_some_files_and_the_rest_can_be_undone_later(agent, monkeypatch):
    start = files()
    agent.run("echo two > app.txt; rm src/lib.txt; echo new > new.txt")
    end = files()

    with monkeypatch.context() as inside:
        inside.chdir("src")
        command("undo", "--last", "--only", ".", "--only", "../new.txt")
    assert files() == {**start, "app.txt": "two\n"}
    assert ("+two" in (shown := command("diff")), "new.txt" in shown) == (True, False)
    assert "nothing that still stands has changed nope" in command("undo", "--last", "--only", "nope", code=1)
    command("undo", "--last")
    assert files() == start
    command("redo")
    command("redo")
    assert files() == end


def test_a_dry_run_shows_the_net_diff_and_changes_nothing(agent):
    three_turns(agent)
    before, trail = files(), command("log", "--format", "json")

    said = command("undo", "--from", run_of("Do the good work."), "--dry-run")

    assert ("-one\n+three\n" in said, "+two" in said, "scratch.txt\n" in said) == (True, False, False)
    assert (files(), command("log", "--format", "json")) == (before, trail)
    assert "no undo of this project" in command("redo", code=1)


def test_a_diff_is_net_unless_it_is_asked_call_by_call(agent):
    three_turns(agent)
    first = run_of("Do the good work.")

    net, calls = command("diff", "--from", first), command("diff", "--from", first, "--calls")

    assert ("-one\n+three\n" in net, "scratch" in net) == (True, False)
    assert ("-one\n+two\n" in calls, "-two\n+three\n" in calls, "+scratch" in calls) == (True, True, True)
    assert json.loads(command("diff", "--from", first, "--format", "json"))["changes"]["added"] == 2


def test_a_secret_or_denied_file_is_named_and_never_shown(agent):
    write(".claude/settings.json", {"permissions": {"deny": ["Read(private.txt)"]}})
    write("fill.sh", "echo hunter2-1 > .env; echo hunter2-2 > private.txt; mv id_rsa old; cat *.pem > n; rm b.pem")
    write("b.pem", "TOKEN=hunter2-four\n")
    write("id_rsa", "hunter2-three")
    write("a.pem", "PRIVATE KEY\nhunter2" + "A" * 50 + "\n")
    agent.run("sh fill.sh")

    shown = [command("diff"), command("diff", "--calls"), command("diff", "--format", "json")]
    shown += [command("undo", "--last", "--dry-run")]
    command("undo", "--last")
    shown += [command("redo", "--dry-run")]
    with Approvals() as approvals:
        shown += [approvals.proposals()[0].diff]

    assert all(".env" in each and "private.txt" in each and "hunter2" not in each for each in shown)


def test_a_forced_redo_can_be_taken_back_too(agent):
    agent.write("app.txt", "the agent's\n")
    command("undo", "--last")
    write("app.txt", "mine\n")

    assert "app.txt has changed since" in command("redo", code=1)
    said = command("redo", "--force")
    assert text("app.txt") == "the agent's\n"
    command(*re.findall(r"holdgate (redo \w+)", said)[0].split())
    assert text("app.txt") == "mine\n"


def test_a_forced_undo_names_the_newer_ignored_file_that_it_replaces(agent):
    agent.run("echo theirs > out.log")
    write("out.log", "mine\n")

    assert "replaced newer work in out.log" in command("undo", "--last", "--force")
    command("redo")
    assert text("out.log") == "mine\n"


def test_what_force_cannot_get_past_is_refused_in_a_forced_dry_run_too(agent):
    agent.run("git commit -qm mine --allow-empty")
    write(".git/index.lock")

    said = command("undo", "--last", "--force", "--dry-run", code=1)
    assert ("git is at work" in said, "--force" in said) == (True, False)


def test_last_names_the_turns_that_it_passes_over(agent):
    agent.write("app.txt", "two\n")
    agent.prompt("Run the tests.")
    agent.run("sh -c true")
    agent.prompt("Explain.")

    said = command("undo", "--last")

    assert text("app.txt") == "one\n"
    assert re.findall(r'Passed over run \w+ \("(.*)"\)', said) == ["Explain.", "Run the tests."]


def no_checkpoint(agent, monkeypatch):
    with monkeypatch.context() as full:
        full.setenv("HOLDGATE_UNDO_MB", "0")
        assert "will miss this call" in agent.run("rm -r src").warning
    assert "it cannot be undone: it ran without a checkpoint" in command("log")


def maybe_declined(agent, monkeypatch):
    begin(agent, "sh half.sh")
    write("half.txt", "half\n")


def outward(agent, monkeypatch):
    agent.report(begin(agent, "git push"))


def on_a_server(agent, monkeypatch):
    agent.send("PreToolUse", **(call := agent.call("mcp__mail__send", {"to": "ann"})))
    agent.report(call)


@pytest.mark.parametrize("last_turn", [no_checkpoint, maybe_declined, outward, on_a_server])
def test_last_stops_at_a_turn_that_it_cannot_take_back_and_gives_the_id_before(agent, last_turn, monkeypatch):
    agent.write("wanted.txt", "good work\n")
    agent.prompt("Go on.")
    last_turn(agent, monkeypatch)

    said = command("undo", "--last", code=1)

    assert (text("wanted.txt"), '("Go on.")' in said) == ("good work\n", True)
    assert said.endswith(f"holdgate undo {run_of('Do the good work.')}\n")


def test_last_does_not_reach_past_a_call_that_the_ledger_could_not_record(agent, monkeypatch):
    agent.write("wanted.txt", "good work\n")
    with monkeypatch.context() as broken:
        broken.setenv("HOLDGATE_LEDGER", str(write("~/broken.db", "not a database, " * 100)))
        assert "will miss this call" in agent.judge("rm -r src").warning

    assert "the ledger could not record it" in command("undo", "--last", code=1)
    assert text("wanted.txt") == "good work\n"


def test_gits_state_is_listed_by_its_meaning(agent):
    agent.run("git checkout -qb tidy; git rm -q app.txt; git commit -qm tidy; git tag v1")
    tip = sh("git rev-parse --short=8 HEAD", ".").strip()

    assert command("diff", "--stat").splitlines()[2:7] == [
        "removed  app.txt",
        "changed  git's HEAD, on tidy",
        f"added    git's branch tidy, at {tip}",
        f"added    git's tag v1, at {tip}",
        "changed  git's index",
    ]
    assert [line.strip() for line in command("undo", "--last").splitlines()[3:-1]] == [
        "restored app.txt",
        "restored git's HEAD, on main",
        "removed  git's branch tidy",
        "removed  git's tag v1",
        "restored git's index",
    ]


@pytest.mark.parametrize("script", ["git commit -qam mine --allow-empty", "mkdir ignored; echo x > ignored/x"])
def test_a_turn_that_only_committed_or_changed_ignored_files_is_the_last_turn(agent, script):
    agent.write("wanted.txt", "good work\n")
    state = sh("git log --oneline; ls", ".")
    agent.prompt()
    agent.run(script)

    command("undo", "--last")
    assert sh("git log --oneline; ls", ".") == state


@pytest.mark.parametrize("name", AGENTS)
def test_the_agent_hears_once_at_its_next_prompt_which_files_were_put_back(name):
    agent = Agent(name)
    agent.prompt()
    agent.run("echo two > app.txt; touch made.txt")
    command("undo", "--last")
    if name != "gemini":  # A session that is resumed hears of it too.
        agent.send("SessionEnd")

    assert agent.prompt().splitlines()[1:] == ["put back app.txt", "removed made.txt"]
    assert (agent.prompt(), Agent(name, session="new").prompt()) == ("", "")
    command("redo")
    assert "put back made.txt" in agent.prompt()


def test_a_gate_takes_the_same_choices(ledger):
    with Gate(builtin_registry(), ledger=ledger) as gate:
        first = gate.run([ToolCall("Write", {"file_path": name, "content": "1"}) for name in "ab"])
        shown = gate.undo(first, onward=True, dry_run=True)
        gate.execute("Write", {"file_path": "c", "content": "1"})

        assert (shown.ok, "+1" in shown.diff, shown.undo_id) == (True, True, None)
        with pytest.raises(ProposalError, match="more has happened"):
            gate.undo(first, onward=True, pin=shown.pin)
        assert gate.undo(first, only=Path("a")).files == [("removed", os.path.abspath("a"))]
        undone = gate.undo(first, onward=True, pin=gate.undo(first, onward=True, dry_run=True).pin)
        assert (undone.ok, [name for name in "abc" if os.path.exists(name)]) == (True, [])
        assert gate.redo(undone).ok
        assert [name for name in "abc" if os.path.exists(name)] == ["b", "c"]
        assert (gate.redo(first.id).ok, text("a")) == (True, "1")
        with pytest.raises(ProposalError, match="no undo of the files"):
            gate.redo(first.id)


@pytest.mark.anyio
async def test_a_redo_charges_again_what_its_undo_gave_back(ledger):
    options = {"ledger": ledger, "policy": Policy(allow=["Write"]), "guards": [Budget("Write", 1, per="1d")]}
    async with Gate(builtin_registry(), **options) as gate:

        async def write_file(name):
            return await gate.aexecute("Write", {"file_path": name, "content": "1"})

        first = await write_file("a")
        await gate.aundo(first.run_id)
        await gate.aredo(first.run_id)
        assert ((await write_file("b")).status, text("a"), text("b")) == ("denied", "1", None)
        await gate.aundo(first.run_id)
        assert ((await write_file("b")).status, text("a"), text("b")) == ("applied", None, "1")


@pytest.mark.parametrize(("is_a_terminal", "patience"), [(True, 0), (True, 60), (False, 0)])
def test_only_a_slow_undo_in_a_terminal_shows_its_progress(agent, is_a_terminal, patience, monkeypatch):
    agent.run("rm -r src")
    monkeypatch.setattr(_progress, "PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty = lambda: is_a_terminal

    assert (main(["undo", "--last"]), text("src/lib.txt")) == (0, "lib\n")
    shown = screen.getvalue()
    assert ("Undoing" in shown and shown.endswith("\r\x1b[K")) if is_a_terminal and not patience else not shown


def test_force_is_not_offered_where_it_cannot_help(agent):
    sh("git init -q; git add -A", ".")
    agent.run("git rm -qrf --cached .")
    Path(".git/index.lock").touch()

    said = command("undo", "--last", code=1)
    assert ("git is at work" in said, "--force" in said) == (True, False)


def test_a_project_that_was_moved_is_told_how_to_get_at_its_history(monkeypatch):
    old = os.path.expanduser("~/old")
    sh("git clone -q . ~/old", ".")
    monkeypatch.chdir(old)
    command("hook", "--install")
    agent = Agent("claude")
    agent.prompt("Add it.")
    agent.write("new.txt", "new\n")
    os.rename(old, f"{old}er")

    for words in (["undo", "--last"], ["redo"], ["diff"], ["log"]):
        assert "was at ~/old, move it back" in command(*words, code=int(words[0].endswith("do")))
    for force in ([], ["--force"]):
        said = command("undo", run_of("Add it."), *force, code=1)
        assert ("~/old is gone" in said, "--force" in said, os.path.exists(old)) == (True, False, False)
    os.rename(f"{old}er", old)
    command("undo", "--last")
    assert text("new.txt") is None


def test_folders_that_were_not_looked_at_are_named_where_a_program_may_have_changed_them(agent):
    sh("mkdir node_modules; touch node_modules/a.js; echo 'echo x >> node_modules/a.js' > patch.sh", ".")
    agent.run("mv app.txt moved.txt && git add -u")
    assert "looked at" not in command("log") + command("diff") + command("undo", "--last", "--dry-run")
    agent.prompt("Patch it.")
    agent.run("sh patch.sh")

    for words in (["log"], ["diff", run_of("Patch it.")], ["undo", run_of("Patch it.")], ["undo", "--last"]):
        assert "ot looked at, so any change there stays: node_modules" in command(*words)


@pytest.mark.parametrize("index_is_held", [True, False])
def test_force_names_the_later_commit_that_it_drops_and_the_index_follows(agent, index_is_held):
    sh("git checkout -qb feature; echo two > src/lib.txt; git commit -qam two", ".")
    for script in ["git checkout main", "git merge feature"] if index_is_held else ["git commit --allow-empty -m x"]:
        agent.run(script)
    agent.write("app.txt", "the agent's\n")
    sh("git commit -qam 'my own'", ".")
    mine = sh("git log --oneline -1; git status -sb", ".")

    said = command("undo", "--last", "--force")
    assert (f"leave the branch too: {mine[:7]} my own" in said, "stay staged" in said) == (True, not index_is_held)
    assert sh("git status -sb", ".") == "## feature\n" + ("" if index_is_held else "MM app.txt\n")
    command("redo")
    assert sh("git log --oneline -1; git status -sb", ".") == mine


def test_a_dry_run_says_whose_diff_it_shows_and_cuts_a_long_file_short(agent):
    agent.run("seq 5000 > a.csv; echo last > z.txt")

    said = command("undo", "--last", "--dry-run")
    assert ("would be taken back:" in said, "+last" in said, said.count("\n") < 130) == (True, True, True)


def test_a_call_whose_every_file_is_chosen_is_undone_and_not_in_part(agent):
    agent.run("rm -r src")
    assert "in part" not in command("undo", "--last", "--only", "src")


def test_a_secret_that_an_undo_has_taken_out_of_its_file_is_not_shown_in_another(agent):
    write(".env", "PORT=3000\n")
    agent.run("echo TOKEN=made-up-0123456789 | tee -a .env > copy.txt")
    command("undo", "--last")

    for said in (command("redo", "--dry-run"), command("diff", run_of("Do the good work."))):
        assert ("+++ copy.txt" in said, "made-up-0123456789" in said.partition("+++")[2]) == (True, False)


def test_a_denied_file_that_was_moved_is_not_shown_by_a_later_call_or_a_part_of_the_undo(agent):
    write(".claude/settings.json", {"permissions": {"deny": ["Read(private.txt)"]}})
    write("private.txt", "hunter2\n")
    write("move.sh", "mv private.txt moved.txt")
    agent.run("sh move.sh")
    agent.run("mv moved.txt open.txt")
    agent.run("echo more >> open.txt")

    shown = [command("diff"), command("diff", "--calls"), command("diff", "--format", "json")]
    shown += [command("undo", "--last", "--only", "open.txt", "--only", "moved.txt", "--dry-run")]
    shown += [command("undo", "--last", "--only", "open.txt", "--dry-run")]
    command("undo", "--last", "--only", "open.txt")
    shown += [command("redo", "--dry-run")]

    assert [("+++ open.txt" in each, "hunter2" in each) for each in shown] == [(True, False)] * len(shown)


@pytest.mark.parametrize("hashed", [0, 100])
def test_a_denied_file_is_not_shown_although_it_was_moved_with_more_than_a_diff_holds(agent, monkeypatch, hashed):
    monkeypatch.setattr("holdgate.changes._diff._MOST_FILES", 2)
    monkeypatch.setattr("holdgate.changes._file_state._HASHED_FILES", hashed)
    write(".claude/settings.json", {"permissions": {"deny": ["Read(private/**)"]}})
    sh("mkdir private; for n in 1 2 3; do echo hunter2-$n > private/$n; done; echo 'mv private open' > move.sh", ".")
    agent.run("sh move.sh")

    with Approvals() as approvals:
        shown = [command("diff"), approvals.proposals()[0].diff]
    assert [("+++ open/" in each, "hunter2" in each) for each in shown] == [(True, False)] * 2


@pytest.mark.parametrize("left", ["app.txt", ".git"])
def test_what_was_left_of_several_turns_can_be_taken_back_afterwards(agent, left):
    start = files(), git_state(".")
    for number in (2, 3):
        agent.run(f"echo {number} > app.txt; touch made-{number}; git add -A; git commit -qm {number}")
        agent.prompt()
    first = run_of("Do the good work.")

    command("undo", "--from", first, "--leave", left)
    command("undo", "--from", first, "--only", left)
    assert (files(), git_state(".")) == start


@pytest.mark.parametrize(
    "since", ["git add mine.txt", "git add mine.txt; git commit -qm mine", "git checkout -qb mine"]
)
def test_where_git_is_in_the_way_the_refusal_says_to_leave_all_of_it(agent, since, monkeypatch):
    agent.write("app.txt", "two\n")
    agent.run("git commit -qam two")
    sh(f"touch mine.txt; {since}", ".")
    staged = sh("git log --oneline; git ls-files --stage", ".")
    monkeypatch.chdir("src")

    (advice,) = re.findall(r"`(--leave .*?)`", command("undo", "--last", code=1))
    command("undo", "--last", *advice.split())
    assert (text("../app.txt"), sh("git log --oneline; git ls-files --stage", "..")) == ("one\n", staged)


def test_leave_is_not_offered_where_it_cannot_help(agent):
    agent.run("rm app.txt; mkdir app.txt; touch app.txt/new other.txt")
    write("app.txt/mine", "mine\n")

    said = command("undo", "--last", code=1)
    assert ("--force" in said, "--leave" in said) == (True, False)


def test_force_does_not_claim_to_replace_a_head_that_it_leaves(agent):
    agent.run("echo two > app.txt; git commit -qam two")
    sh("git checkout -qb mine", ".")

    assert "replaced newer work" not in command("undo", "--last", "--force")


def test_a_forced_redo_names_the_later_commit_that_it_drops(agent):
    agent.run("echo two > app.txt; git commit -qam two")
    command("undo", "--last")
    mine = sh("git commit -q --allow-empty -m mine; git log --oneline -1", ".").strip()

    for dry_run in (["--dry-run"], []):
        assert f"leave the branch too: {mine}" in command("redo", "--force", *dry_run)


@pytest.mark.parametrize("script", ["mv id_rsa k.txt", "cp .env k.txt"])
def test_a_secret_that_an_earlier_turn_took_elsewhere_is_not_shown_once_its_file_is_gone(agent, script):
    write("id_rsa", "hunter2\n")
    write(".env", "API_TOKEN=hunter2-0123456789\n")
    write("x.sh", script)
    agent.run("sh x.sh")
    os.remove(".env")
    agent.prompt("Go on.")
    agent.run("echo more >> k.txt")

    with Approvals() as approvals:
        shown = [proposal.diff for proposal in approvals.proposals()]
    shown += [command("diff"), command("diff", run_of("Do the good work.")), command("undo", "--last", "--dry-run")]
    assert [("+++ k.txt" in each, "hunter2" in each) for each in shown] == [(True, False)] * 5
