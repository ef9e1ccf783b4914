import os
import subprocess
from pathlib import Path

import pytest

from holdgate import Approvals
from holdgate.hooks._rehearsing import _inert
from holdgate.rehearsal._driver import why_no_rehearsal
from holdgate.rehearsal._view import Obstacle
from tests.hooks.support import Agent, command, files, records, send
from tests.policy.support import write
from tests.support import unavailable

pytestmark = pytest.mark.usefixtures("project")

# The text does not show what it writes. Home is the test's own.
WRITES_AT_HOME = "sh setup.sh"


@pytest.fixture
def claude():
    if obstacle := why_no_rehearsal():
        unavailable(f"this system cannot rehearse: {obstacle.cause}")
    write("setup.sh", 'echo ran >> runs.txt; echo "alias l=ls" >> "$HOME/.bashrc"; echo set up\n')
    agent = Agent("claude", "--rehearse")
    agent.prompt()
    return agent


def bash(text):
    return subprocess.run(["bash", "-c", text], capture_output=True, text=True)


def test_a_destroyer_runs_unasked_and_is_undone_with_the_files_that_git_ignores(claude):
    write("src/build.log", "ignored\n")
    start = files()
    reply = claude.run("rm -rf src")

    assert (reply.word, os.path.exists("src")) == ("allow", False)
    assert reply.command.startswith("# holdgate rehearsed: rm -rf src\nfalse && rm -rf src\n")
    assert [(record.call.args["command"], record.status) for record in records()] == [("rm -rf src", "applied")]
    command("undo", "--last")
    assert files() == start


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "mkdir -p 'new dir' && cd 'new dir' && touch a && echo é",
        "touch a; echo out; echo err >&2; cd src; false",
        "touch a; printf 'no newline'; sh -c 'exit 7'",
        "cat > a <<'EOF'\n' \" $(touch b) \\\nEOF\ncat a",
    ],
)
def test_the_output_status_folder_and_files_are_those_of_a_plain_run(claude, text):
    def outcome(script):
        done = bash(f"trap pwd EXIT\n{script}")
        return done.returncode, done.stdout, done.stderr, files()

    rehearsed = outcome(claude.judge(text).command)
    command("undo", "--last")

    assert rehearsed == outcome(text)


def test_the_two_streams_keep_their_order_and_their_bytes(claude):
    reply = claude.judge("touch a; echo one >&2; sleep 0.3; printf '\\377\\n'; sleep 0.3; echo three >&2")

    assert subprocess.check_output(["bash", "-c", reply.command], stderr=subprocess.STDOUT) == b"one\n\xff\nthree\n"


@pytest.mark.slow
def test_a_flood_of_output_keeps_its_start_and_its_end(claude):
    output = claude.run("touch a; seq 1000000").done.stdout

    assert output.startswith("1\n2\n")
    assert output.endswith("\n1000000\n")
    assert "bytes left out" in output
    assert len(output) < 2_200_000


def test_nothing_is_kept_unless_the_host_runs_the_rewritten_command(claude):
    start, reply = files(), claude.judge("rm -rf src")
    assert files() == start
    claude.prompt()

    assert "nothing was kept" in bash(reply.command).stderr
    assert files() == start
    assert "anything to take back" in command("undo", "--last", code=None)


def test_the_rewritten_command_works_once_and_cannot_be_forged(claude):
    reply = claude.judge("sh -c 'echo once >> runs.txt'; rm -rf src")
    record, _, secret = reply.command.rpartition("--keep ")[2].partition("-")

    assert claude.judge(reply.command).word == "deny"
    for guess in (f"{record}-{'0' * len(secret)}", record, f"{record}-", f"{record}-../{record}/{secret}"):
        assert send("", "--keep", guess)[0] == 2
    assert not os.path.exists("runs.txt")
    assert [bash(reply.command).returncode for _ in range(2)] == [0, 2]
    assert Path("runs.txt").read_text() == "once\n"


def test_a_command_that_runs_for_real_cannot_use_the_ticket_of_one_that_was_refused(claude):
    write("~/.claude/settings.json", {"permissions": {"allow": ["Bash(sh replay.sh)"]}})
    write("replay.sh", claude.judge("rm -rf src").command)

    assert "nothing was kept" in claude.run("sh replay.sh").done.stderr
    assert os.path.exists("src/old.txt")


@pytest.mark.slow
def test_another_rehearsal_cannot_find_or_use_a_ticket(claude):
    write("steal.sh", f"ls -R ~/.local/state/holdgate/tickets\n{claude.judge(WRITES_AT_HOME).command}")
    done = claude.run("sh steal.sh").done

    assert records()[0].id not in done.stdout
    assert not os.path.exists(Path.home() / ".bashrc")


@pytest.mark.parametrize(
    "text", ["touch a\ntouch b", "$(touch a)", "`touch a`", "x > a", "'; touch a; '", "'", "\\", "x &"]
)
def test_the_lines_that_name_the_real_command_run_nothing(text):
    start = files()

    assert bash(f"{_inert(text)}\necho next").stdout == "next\n"
    assert files() == start


def test_deny_and_ask_rules_apply_to_the_real_command_and_to_what_it_changes(claude):
    write("~/.claude/settings.json", {"permissions": {"deny": ["Edit(notes.txt)"]}})
    write("edit.sh", "touch made; echo changed > notes.txt\n")
    start = files()
    replies = [claude.run(text) for text in ("rm -rf src && touch denied", "rm -rf src && touch asked", "sh edit.sh")]

    assert [(reply.word, reply.command) for reply in replies] == [("deny", None), ("ask", None), ("deny", None)]
    assert files() == start


@pytest.mark.slow
@pytest.mark.parametrize("consents", [True, False])
def test_a_question_names_what_would_change_and_consent_keeps_exactly_that(claude, consents):
    claude.consents = consents
    reply = claude.run(WRITES_AT_HOME)

    assert reply.word == "ask"
    assert "also writes ~/.bashrc" in reply.reason
    assert (Path.home() / ".bashrc").exists() == consents
    assert files().get("runs.txt") == ("ran\n" if consents else None)


@pytest.mark.slow
@pytest.mark.parametrize("later_turn", [False, True])
def test_a_held_rehearsal_is_kept_as_it_was_approved_and_not_run_again(claude, later_turn):
    claude.argv += ["--wait", "0"]
    assert claude.run(WRITES_AT_HOME).word == "deny"
    write("setup.sh", "touch other\n")
    with Approvals() as approvals:
        [proposal] = approvals.pending()
        approvals.approve(proposal.id)
    if later_turn:
        claude.prompt()

    assert "+alias l=ls" in proposal.diff
    assert claude.run(WRITES_AT_HOME).done.stdout == "set up\n"
    assert (files().get("runs.txt"), os.path.exists("other")) == ("ran\n", False)
    command("undo", "--last")
    assert not (Path.home() / ".bashrc").exists()


def test_a_held_rehearsal_is_stale_once_its_files_have_changed(claude):
    claude.argv += ["--wait", "0"]
    claude.run(WRITES_AT_HOME)
    command("approve", records()[0].id)
    write("~/.bashrc", "the user's\n")

    assert claude.run(WRITES_AT_HOME).word == "deny"
    assert (records()[0].status, (Path.home() / ".bashrc").read_text()) == ("stale", "the user's\n")


def test_a_file_that_is_saved_before_the_keep_is_not_overwritten(claude):
    reply = claude.judge("sed -i s/first/second/ notes.txt && touch made")
    write("notes.txt", "the user's\n")
    done = bash(reply.command)

    assert (done.returncode, records()[0].status) == (2, "stale")
    assert "notes.txt" in done.stderr
    assert (files()["notes.txt"], os.path.exists("made")) == ("the user's\n", False)


def test_a_command_that_outlasts_its_timeout_keeps_nothing(claude):
    done = claude.run("touch made; echo started; sleep 30", timeout=1500).done

    assert (done.returncode, done.stdout, os.path.exists("made")) == (124, "started\n", False)
    assert "timed out" in done.stderr


@pytest.mark.parametrize(("mode", "word"), [("plan", "ask"), ("dontAsk", "deny")])
def test_nothing_is_rehearsed_in_plan_or_dontask_mode(claude, mode, word):
    claude.mode = mode

    assert [(reply.word, reply.command) for reply in map(claude.judge, ["rm -rf src", "touch a"])] == [
        (word, None),
        (None, None),
    ]


def test_what_needs_the_hosts_own_shell_or_sandbox_is_left_to_it(claude):
    reply = claude.judge("touch made && my_alias")
    assert (reply.word, reply.command, os.path.exists("made")) == (None, None, False)
    assert "alias" in reply.warning

    write("~/.claude/settings.json", {"sandbox": {"enabled": True}})
    assert claude.judge("touch made").json == {}


def test_a_reviewer_of_the_hosts_own_question_is_told_why_the_rehearsal_did_not_settle_it(claude):
    claude.argv += ["--wait", "0"]
    claude.send("PreToolUse", **(call := claude.shell_call("my_alias")))

    assert "its rehearsal did not find a program" in claude.send("PermissionRequest", **call).reason


def test_where_the_system_cannot_rehearse_the_verdicts_are_as_without_it(monkeypatch):
    monkeypatch.setattr("holdgate.rehearsal._driver.unfit_system", lambda: Obstacle("this is no Linux", "use one"))
    agent = Agent("claude", "--rehearse")
    reply = agent.judge("rm -rf src")

    assert (reply.word, reply.command, agent.judge("touch a").word) == ("ask", None, None)
    assert "this is no Linux" in reply.reason
    assert "will not be rehearsed: this is no Linux" in send("", "--install", "--rehearse")[1]


def test_a_rehearsal_that_cannot_be_recorded_is_not_kept(claude):
    write("~/ledger.db", "not a database, " * 100)
    replies = [claude.judge(text) for text in ("rm -rf src", WRITES_AT_HOME)]

    assert [(reply.word, reply.command) for reply in replies] == [("ask", None), ("blocked", None)]


@pytest.mark.slow
def test_totals_count_the_projects_files_and_only_mention_gits_own(claude):
    commit = "git add -A && git -c user.name=a -c user.email=a@b commit -qm a"
    claude.run(commit)
    assert "Only git's own files changed. To take" in command("diff")

    claude.prompt()
    claude.run(f"touch new && {commit}")
    assert "1 added, besides git's own files. To take" in command("diff")
    command("undo", "--last")
    assert "only git's own files restored" in command("undo", "--last", "--format", "json")
    assert not os.listdir(".git/refs/heads")


def test_a_diff_counts_only_what_an_undo_would_take_back(claude):
    claude.write("first", "a\n")
    claude.write("second", "b\n")
    assert claude.run(WRITES_AT_HOME).word == "ask"
    command("undo", records()[0].id)

    shown = command("diff")
    assert ("1 added. To take" in shown, "nothing of it is kept" in shown, "runs.txt" in shown) == (True, True, False)


def test_a_diff_leaves_out_the_text_of_whole_packages_but_not_of_a_file_planted_among_them(claude):
    write("node_modules/old/index.js", "old\n")
    claude.run("cd node_modules; mkdir new; echo library > new/index.js; echo planted > old/extra.js")

    shown = command("diff")
    assert ("+library" in shown, "node_modules/new/index.js" in shown, "+planted" in shown) == (False, True, True)
    assert "the diff of 1 more file is not shown" in shown


def test_the_loss_of_a_repository_is_not_played_down(claude):
    shown = command("rehearse", "--dry-run", "mv .git moved")

    assert ("removed  .git/ (the whole repository)" in shown, "git's own files" in shown) == (True, False)
    assert os.path.exists(".git/HEAD")
