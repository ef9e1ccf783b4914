"""The user goes on working while a dialog is open, or while a command runs."""

import json
import os
import pty
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from holdgate.changes import _own_changes, _start
from holdgate.changes._store_folder import names_in
from holdgate.hooks._host import named_host
from tests.builtin.support import gate_with
from tests.changes import support
from tests.changes.support import sh
from tests.hooks.support import Agent, command, files, send
from tests.policy.support import write
from tests.rehearsal.support import need
from tests.support import eventually
from tests.undo.support import Transcript, begin, run_of, text


@pytest.fixture(autouse=True)
def played_hosts(monkeypatch):
    """Where a test plays the host, the processes around it tell nothing, and a busy machine may delay its events."""
    monkeypatch.setattr(_start, "_LONGEST_DELAY", 600)
    for name in ("codex", "gemini"):
        monkeypatch.setattr(type(named_host(name)), "process_group", lambda host: 0)


def state():
    return files(), sorted(map(str, Path().glob("[!.]*"))), sh("git log --format=%s%H; git status -sb", ".")


def in_dialog(agent, script, *mine):
    """Run a script once the user has done some work in its dialog. Returns the state in which it found the project."""
    write("x.sh", script)
    transcript = Transcript(agent, "sh x.sh")
    for work in mine:
        sh(work, ".")
        wait_for_a_look()
    start = state()
    time.sleep(0.15)
    transcript.add(type="call-started")
    sh("sh x.sh", ".")
    transcript.add(toolUseResult={})
    agent.report({**transcript.call, "transcript_path": str(transcript.path)})
    return start


def checkpoint_id():
    [id] = [name for name in names_in("points") if "." not in name]
    return id


def wait_for_a_look():
    support.wait_for_a_look(checkpoint_id())


def write_until_it_is_not_copied(file):
    """A file that stays open is copied only at first."""
    while not _start.renewal_of(_start.looks_of(checkpoint_id()), 0, time.time()).unheld:
        print("mine", file=file, flush=True)
        wait_for_a_look()


def renewers():
    store = os.environ["HOME"].encode()
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"\0renew\0" in (line := (process / "cmdline").read_bytes()) and store in line:
                found.append(process)
        except OSError:
            continue
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("mine", "script"), [
    (["rm app.txt"], "echo made > made.txt"),
    (["rm -r src"], "git checkout -qb other; touch made.txt"),
    (["echo mine >> app.txt"], "echo theirs >> app.txt"),
    (["echo mine >> app.txt", "echo more >> app.txt; chmod 600 app.txt"], "git reset -q --hard"),
    (["mkdir notes; head -c 999 /dev/zero > notes/a"], "git clean -fdq -e x.sh"),
    (["echo mine > new.txt"], "mv new.txt src"),
    (["rm app.txt"], "git checkout app.txt"),
    (["true"], "mv src lib"),
    (["mv src old; mkdir src; echo mine > src/lib.txt"], "rm -r src; mv old src"),
    (["mkdir -p src/deep; echo mine > src/deep/a"], "mv src lib"),
    (["echo mine > app.txt; git commit -qam mine"], "git commit -q --allow-empty -m theirs"),
    (["echo mine > app.txt; git commit -qam mine"], "rm -rf .git"),
])  # fmt: skip
def test_an_undo_goes_back_to_what_the_user_left_in_the_dialog(agent, mine, script):
    start = in_dialog(agent, script, *mine)
    end = files()

    command("undo", "--last")
    assert state() == start
    command("redo")
    assert files() == end


@pytest.mark.slow
def test_a_file_that_the_user_removed_in_the_dialog_is_named_and_can_be_had_back(agent):
    in_dialog(agent, "touch made.txt", "rm app.txt; git commit -qam mine; git gc -q")

    said = command("undo", "--last")
    assert "app.txt (it changed before the command started)" in said
    assert ("objects" in said, "EDITMSG" in said) == (False, False)
    command("undo", run_of("Do the good work."), "--only", "app.txt", "--force")
    assert text("app.txt") == "one\n"


@pytest.mark.slow
def test_what_a_renewal_sees_after_the_start_is_the_commands_work(agent):
    start, transcript = files(), Transcript(agent, "sh x.sh")
    wait_for_a_look()
    hidden = Transcript.__new__(Transcript)  # The host writes its rows late, so the renewals go on.
    hidden.path, hidden.call = Path.home() / "late.jsonl", transcript.call
    hidden.add(type="call-started")
    sh("echo half > app.txt; rm -r src", ".")
    wait_for_a_look()
    write("app.txt", "whole\n")
    hidden.add(toolUseResult={})
    agent.report({**transcript.call, "transcript_path": str(hidden.path)})

    command("undo", "--last")
    assert files() == start


@pytest.mark.slow
def test_a_start_that_is_only_reckoned_from_a_late_event_hides_nothing(agent):
    transcript = Transcript(agent, "sh x.sh")
    wait_for_a_look()
    began = time.time()
    write("app.txt", "half\n")
    time.sleep(0.3)
    write("app.txt", "whole\n")
    lasted = time.time() - began
    time.sleep(0.7)
    agent.report({**transcript.call, "transcript_path": str(transcript.path), "duration_ms": lasted * 1000})

    command("undo", "--last")
    assert text("app.txt") == "one\n"


@pytest.mark.slow
def test_a_sub_agents_dialog_is_followed_although_only_the_commands_length_is_told(agent):
    transcript = Transcript(agent, "sh x.sh")
    sh("echo mine >> app.txt; rm -r src; git commit -qam mine; echo draft > draft.txt", ".")
    start = state()
    wait_for_a_look()
    time.sleep(2)
    began = time.time()
    sh("echo theirs >> app.txt; rm draft.txt", ".")
    lasted = time.time() - began
    agent.report({**transcript.call, "transcript_path": str(transcript.path), "duration_ms": lasted * 1000})

    command("undo", "--last")
    assert state() == start


@pytest.mark.slow
def test_a_change_that_may_lie_before_a_reckoned_start_is_uncertain(agent):
    transcript = Transcript(agent, "sh x.sh")
    write("app.txt", "mine\n")
    time.sleep(0.6)
    agent.report({**transcript.call, "transcript_path": str(transcript.path), "duration_ms": 5})

    assert uncertain() == ["app.txt"]


@pytest.mark.slow
def test_cursors_dialog_is_followed_by_the_length_that_it_tells():
    call = {"tool_name": "Shell", "tool_input": {"command": "sh x.sh"}, "tool_use_id": "1", "conversation_id": "c"}
    call |= {"workspace_roots": [os.getcwd()], "transcript_path": str(write("~/chat.jsonl"))}
    send({**call, "hook_event_name": "preToolUse"})
    write("app.txt", "mine\n")
    wait_for_a_look()
    time.sleep(0.3)
    write("app.txt", "theirs\n")
    send({**call, "hook_event_name": "postToolUse", "duration": 5})

    command("undo", "--last")
    assert text("app.txt") == "mine\n"


def codex_ends(agent, call, item, began, ended):
    """Write the row with which Codex ends a call, and report that end."""
    times = {"started_at_ms": began * 1000, "completed_at_ms": ended * 1000}
    item |= {"id": call["tool_use_id"], "status": "completed"}
    write(call["transcript_path"], json.dumps({"payload": {"item": item, **times}}))
    agent.report(call)


def begins(name, make_call, **options):
    agent = Agent(name, **options)
    agent.prompt()
    write("~/rollout.jsonl", "")
    call = {**make_call(agent), "transcript_path": str(Path.home() / "rollout.jsonl")}
    agent.send("PreToolUse", **call)
    return agent, call


@pytest.mark.slow
@pytest.mark.parametrize(("dialog", "lag"), [(True, 0.2), (False, 1)])
def test_what_a_command_does_before_codex_starts_its_clock_is_its_own(dialog, lag):
    agent, call = begins("codex", lambda agent: agent.shell_call("sh x.sh"))
    asked = time.time()
    time.sleep(dialog)
    write("app.txt", "theirs\n")
    ended = os.path.getctime("app.txt") + lag
    time.sleep(lag)
    item = {"type": "CommandExecution", "exit_code": 0, "duration": {"secs": 0, "nanos": 1}}
    codex_ends(agent, call, item, asked if dialog else ended, ended)

    command("undo", "--last")
    assert text("app.txt") == "one\n"


@pytest.mark.slow
def test_a_save_in_the_dialog_of_codexs_patch_outlasts_its_undo():
    agent, call = begins("codex", lambda agent: agent.write_call("app.txt", "theirs\n"))
    asked = time.time()
    write("app.txt", "mine\n")
    wait_for_a_look()
    time.sleep(1.2)
    write("app.txt", "theirs\n")
    codex_ends(agent, call, {"type": "FileChange"}, asked, os.path.getctime("app.txt"))

    command("undo", "--last")
    assert text("app.txt") == "mine\n"


@pytest.mark.slow
def test_a_save_in_the_dialog_of_geminis_edit_outlasts_its_undo():
    agent, call = begins("gemini", lambda agent: agent.write_call("app.txt", "theirs\n"))
    write("app.txt", "mine\n")
    wait_for_a_look()
    time.sleep(0.8)
    write("app.txt", "theirs\n")
    agent.report(call)

    command("undo", "--last")
    assert text("app.txt") == "mine\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["app.txt", "new.txt"])
def test_a_save_in_the_dialog_that_could_not_be_copied_is_named_once_it_is_gone(agent, name):
    transcript = Transcript(agent, "sh x.sh")
    with open(name, "w") as file:
        write_until_it_is_not_copied(file)
        time.sleep(0.15)
        transcript.add(type="call-started")
        sh(f"rm {name}; touch made", ".")
    reply = agent.send("PostToolUse", **transcript.call, transcript_path=str(transcript.path), tool_response="")

    assert "cannot be wholly undone" in reply.warning
    assert f"{name} as it was saved during the dialog (no copy" in command("undo", "--last")
    assert (text(name)[:5], text("made")) == ("mine\n", None)


HOST = """
import json, os, subprocess, sys
os.environ["CLAUDE_PID"] = str(os.getpid())
for line in sys.stdin:
    if isinstance(step := json.loads(line), dict):
        hook = [sys.executable, "-m", "holdgate", "hook", "--agent", sys.argv[1]]
        subprocess.run(hook, input=line.encode(), stdout=2, start_new_session=sys.argv[1] != "gemini")
    else:
        command = subprocess.Popen(["bash", "-c", step], stdout=2, start_new_session=True)
        step.startswith("exec cat") or command.wait()
    print(flush=True)
"""
"""Starts hooks and commands as the coding agents do."""


@contextmanager
def host(name):
    """Gives a way to have the host send an event, or run a command."""
    need("ps")
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOST, name], **streams, start_new_session=True) as process:

        def does(step):
            began = time.time()
            print(json.dumps(step), file=process.stdin, flush=True)
            process.stdout.readline()
            return time.time() - began

        yield does


@pytest.mark.slow
@pytest.mark.parametrize("name", ["claude", "gemini"])
@pytest.mark.parametrize("script", ["rm app.txt", "echo 1 > app.txt; touch made; sleep 1; date > app.txt; sleep 3"])
def test_a_command_whose_start_is_not_told_is_known_to_have_started_by_its_process(name, script):
    agent = Agent(name)
    agent.prompt()
    call = {**agent.shell_call(script), "transcript_path": str(write("~/chat.jsonl"))}
    os.mkfifo(server := Path.home() / "server")
    with host(name) as does, open(server, "r+b", 0):
        does(f"exec cat {server}")
        time.sleep(3)
        does(agent.event("PreToolUse", **call))
        sh("echo mine > app.txt; rm -r src", ".")
        start = files()
        wait_for_a_look()
        eventually(lambda: _start.looks_of(checkpoint_id())[-1].was_idle)
        time.sleep(0.3)
        took = {"duration_ms": does(script) * 1000}
        does(agent.event("PostToolUse", **call, tool_response={"llmContent": ""}, **took if name == "claude" else {}))

    command("undo", "--last")
    assert files() == start


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")
def test_a_session_that_keeps_no_transcript_is_followed_and_a_piped_event_is_not(agent):
    agent.send("PreToolUse", **agent.shell_call("sh x.sh"))
    assert not renewers()
    agent.prompt()

    with host("claude") as does:
        does(agent.event("PreToolUse", **agent.shell_call("sh x.sh"), transcript_path=f"{Path.home()}/none.jsonl"))
        write("app.txt", "mine\n")
        wait_for_a_look()
        assert renewers()


@pytest.mark.slow
def test_nothing_is_missed_of_two_equal_calls_whose_ends_cannot_be_told_apart():
    agent = Agent("gemini")
    agent.prompt()
    start, script = files(), "mktemp aXXXX; echo theirs >> app.txt"
    call = {**agent.shell_call(script), "transcript_path": str(write("~/chat.jsonl"))}
    before, after = agent.event("PreToolUse", **call), agent.event("PostToolUse", **call, tool_response={})
    with host("gemini") as does:
        for step in (before, script, before, after):
            does(step)
        time.sleep(3)
        does(script)
        does(after)

    command("undo", "--last")
    assert files() == start


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")
@pytest.mark.parametrize(("name", "has_ps"), [("claude", True), ("codex", True), ("gemini", True), ("gemini", False)])
def test_renewing_ends_when_the_host_is_gone(monkeypatch, name, has_ps):
    if not has_ps:
        write("~/bin/ps", "#!/bin/sh\nexit 127\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{Path.home()}/bin:{os.environ['PATH']}")
    agent = Agent(name)
    with host(name) as does:
        does(agent.event("PreToolUse", **agent.shell_call("sh x.sh"), transcript_path=str(write("~/chat.jsonl"))))
        wait_for_a_look()
        assert renewers()

    eventually(lambda: not renewers())


@pytest.mark.slow
@pytest.mark.parametrize("script", ["echo theirs >> app.txt", "git checkout app.txt"])
def test_a_save_that_follows_an_undo_in_the_dialog_comes_back(agent, script):
    agent.write("app.txt", "two\n")
    agent.prompt()
    in_dialog(agent, script, f"{sys.executable} -m holdgate undo {run_of('Do the good work.')}; echo mine >> app.txt")

    command("undo", "--last")
    assert text("app.txt") == "one\nmine\n"


@pytest.mark.slow
def test_a_large_file_from_the_dialog_is_not_taken_for_one_that_the_command_made(agent):
    write("x.sh", "echo more >> big.bin; touch made.txt")
    transcript = Transcript(agent, "sh x.sh")
    sh("truncate -s 300M big.bin; mkdir -p node_modules/a", ".")
    wait_for_a_look()
    time.sleep(0.15)
    transcript.add(type="call-started")
    sh("sh x.sh; rm -r node_modules", ".")
    reply = agent.send("PostToolUse", **transcript.call, transcript_path=str(transcript.path))

    assert "cannot be wholly undone" in reply.warning
    assert "big.bin (it is larger than 16 MiB, and it was changed)" in command("undo", "--last")
    assert [os.path.exists(path) for path in ("big.bin", "made.txt", "node_modules")] == [True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("script", ["rm -r data", "touch made.txt"])
def test_a_write_to_a_large_file_in_the_dialog_is_neither_lost_nor_blamed_on_the_command(agent, script):
    sh("mkdir data; head -c 17000000 /dev/zero > data/big.bin", ".")
    transcript = Transcript(agent, script)
    sh("echo mine >> data/big.bin", ".")
    wait_for_a_look()
    time.sleep(0.15)
    transcript.add(type="call-started")
    sh(script, ".")
    reply = agent.send("PostToolUse", **transcript.call, transcript_path=str(transcript.path))

    assert not reply.warning
    assert "larger than" not in command("undo", "--last")
    assert os.path.getsize("data/big.bin") == 17_000_005


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_kept_open", "lines"), [("a.log", False, 0), ("a", True, 0), ("a", False, 6)])
def test_what_a_server_writes_does_not_date_a_sub_agents_command(agent, monkeypatch, name, is_kept_open, lines):
    monkeypatch.setattr(_start, "LATELY", 600)
    transcript = Transcript(agent, "sh x.sh")
    with open(name if is_kept_open else os.devnull, "w") as file:
        if is_kept_open:
            write_until_it_is_not_copied(file)
        for _ in range(lines):
            sh(f"echo in the dialog >> {name}", ".")
            wait_for_a_look()
        write("app.txt", "theirs\n")
        time.sleep(0.5)
        write(name, "while the event is on its way\n")
        agent.report({**transcript.call, "transcript_path": str(transcript.path), "duration_ms": 1})

    command("undo", "--last")
    assert text("app.txt") == "one\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mode"), [("claude", "default"), ("codex", "default"), ("codex", "bypassPermissions")]
)
def test_a_command_during_which_the_machine_slept_is_undone_whole(monkeypatch, name, mode):
    agent, call = begins(name, lambda agent: agent.shell_call("sh x.sh"), mode=mode)
    asked = time.time()
    if mode == "default":
        wait_for_a_look()
    write("app.txt", "theirs\n")
    time.sleep(1.2)
    write("made.txt")
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() - 30)  # It has stood still, as has the host's clock.
    item = {"type": "CommandExecution", "exit_code": 0, "duration": {"secs": 0, "nanos": 1}}
    if name == "codex":
        codex_ends(agent, call, item, asked, time.time())
    else:
        agent.report({**call, "duration_ms": 1})

    command("undo", "--last")
    assert (text("app.txt"), text("made.txt")) == ("one\n", None)


@pytest.mark.slow
def test_a_save_that_cannot_be_told_from_a_plain_commands_work_is_uncertain():
    agent, call = begins("claude", lambda agent: agent.shell_call("echo theirs | tee -a app.txt src/lib.txt"))
    write("app.txt", "mine\n")
    wait_for_a_look()
    sh("echo theirs | tee -a app.txt src/lib.txt", ".")
    agent.report(call)

    assert uncertain() == ["app.txt"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")
@pytest.mark.parametrize("end", ["call-started", "declined-call", "the next prompt"])
def test_renewing_ends_with_the_dialog_and_leaves_nothing_in_the_store(agent, end):
    transcript = Transcript(agent, "sh x.sh")
    write("app.txt", "mine\n")
    wait_for_a_look()
    assert renewers()

    agent.prompt() if end == "the next prompt" else transcript.add(type=end)

    eventually(lambda: not renewers())
    agent.prompt()
    assert names_in("points") == []


@pytest.fixture
def slow_commands(monkeypatch):
    """Each command counts as long enough for the user to have saved a file."""
    monkeypatch.setattr(_own_changes, "_TIME_TO_SAVE", 0)


def saved_during(agent, script, mine):
    call = begin(agent, script)
    sh(f"{mine}; {script}", ".")
    agent.report(call)


def uncertain():
    found = json.loads(command("undo", "--last", "--dry-run", "--format", "json"))["uncertain"]
    return [os.path.relpath(path) for path in found]


def at_a_terminal(*argv, typed, meanwhile=None):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([sys.executable, "-m", "holdgate", *argv], **streams) as process, open(ours, "r+b", 0) as tty:
        os.close(theirs)
        said = b""
        if meanwhile:
            while b"Which" not in said:
                said += tty.read(4096)
            meanwhile()
        tty.write(typed.encode())
        try:
            while chunk := tty.read(4096):
                said += chunk
        except OSError:  # Linux tells so that the other end has closed.
            pass
    return process.returncode, said.decode()


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "code", "after"), [
    ("1\n", 0, {"app.txt": "mine\n", "made.txt": None, "src/lib.txt": "lib\n"}),
    ("7\nyes\n3, 1\n", 0, {"app.txt": "mine\n", "made.txt": None, "src/lib.txt": None}),
    ("all\n", 0, {"app.txt": "mine\n", "made.txt": "", "src/lib.txt": None}),
    ("\n", 0, {"app.txt": "one\n", "made.txt": None, "src/lib.txt": "lib\n"}),
    ("\x04", 1, {"app.txt": "mine\n", "made.txt": "", "src/lib.txt": None}),
])  # fmt: skip
def test_at_a_terminal_an_undo_asks_which_files_are_the_users_own(agent, slow_commands, typed, code, after):
    write("test.sh", "touch made.txt")
    saved_during(agent, "sh test.sh", "echo mine > app.txt; rm -r src")

    exit_code, said = at_a_terminal("undo", "--last", typed=typed)

    assert ("1  app.txt" in said, "3  src" in said, "Uncertain" in said) == (True, True, False)
    assert (exit_code, {path: text(path) for path in after}) == (code, after)


@pytest.mark.slow
def test_the_question_comes_again_if_the_turn_goes_on_while_it_is_open(agent, slow_commands):
    write("test.sh", "touch made.txt")
    saved_during(agent, "sh test.sh", "true")

    def go_on():
        saved_during(agent, "sh test.sh", "echo mine > app.txt")

    assert at_a_terminal("undo", "--last", typed="none\n1\n", meanwhile=go_on)[0] == 0
    assert (text("app.txt"), text("made.txt")) == ("mine\n", None)


@pytest.mark.slow
def test_a_script_that_really_lasts_is_uncertain_and_a_plain_command_is_not_asked_about(agent):
    agent.run("sleep 2; sh -c 'touch made.txt'; echo x | xargs touch")
    assert "x" in uncertain()
    agent.prompt()
    agent.run("sleep 2; rm app.txt")

    assert (at_a_terminal("undo", "--last", typed="\x04")[0], text("app.txt")) == (0, "one\n")


def test_without_a_terminal_the_doubt_is_named_and_its_cure_works(agent, slow_commands):
    agent.write("src/lib.txt", "good\n")
    agent.prompt()
    write("test.sh", "touch made.txt")
    saved_during(agent, "sh test.sh", "echo mine > app.txt")

    said = command("undo", "--last")
    assert ("Uncertain: app.txt, made.txt;" in said, "--leave PATH" in said) == (True, True)
    command("redo")
    assert "app.txt (you chose to leave it)" in command("undo", "--last", "--leave", "app.txt")
    assert (text("app.txt"), text("made.txt")) == ("mine\n", None)
    command("undo", "--last")
    assert (text("app.txt"), text("src/lib.txt")) == ("mine\n", "lib\n")


@pytest.mark.parametrize(("script", "mine", "expected"), [
    ("sh build.sh", "true", []),
    ("sh build.sh", "echo mine >> local.log", ["local.log"]),
    ("sh build.sh > out.txt", "rm -r src; mkdir new; touch new/a", ["new", "src"]),
    ("sh build.sh", "git commit -q --allow-empty -m mine", [".git"]),
    ("sh build.sh; git commit -q --allow-empty -m theirs", "true", []),
    ("npm install; true", "echo {} > package-lock.json; echo mine > app.txt", ["app.txt"]),
    ("sed -i s/lib/x/ src/*", "echo mine > app.txt", []),
])  # fmt: skip
def test_only_what_a_person_may_have_changed_is_uncertain(agent, slow_commands, script, mine, expected):
    write("build.sh", "date +%N > ignored/report; date > new.log; head -c 9 /dev/zero >> object.log")
    sh("mkdir ignored; echo old | tee ignored/report local.log; head -c 9 /dev/zero > object.log", ".")
    call = begin(agent, script)
    sh(f"{mine}; {'true' if 'npm' in script else script}", ".")
    agent.report(call)

    assert uncertain() == expected


def test_a_removal_in_a_dialog_that_nobody_watched_is_uncertain(monkeypatch):
    monkeypatch.setattr(_own_changes, "_TIME_TO_SAVE", 0.001)
    agent = Agent("claude")
    agent.prompt()
    call = begin(agent, "sh x.sh")
    sh("rm app.txt; touch made.txt", ".")
    monkeypatch.setattr("holdgate.hooks._after_call.NO_DIALOG", -1)
    agent.report({**call, "duration_ms": 0.5})

    assert uncertain() == ["app.txt"]


def test_the_users_commit_during_a_script_can_be_left(agent, slow_commands):
    write("test.sh", "touch made.txt")
    saved_during(agent, "sh test.sh", "echo mine > app.txt; git commit -qam mine")

    command("undo", "--last", "--leave", ".git", "--leave", "app.txt")
    assert sh("git log -1 --format=%s; git status -s", ".") == "mine\n?? test.sh\n"


def test_a_file_that_has_changed_since_can_be_left_so_that_the_rest_is_undone(agent):
    agent.run("echo bad > app.txt; mkdir new; touch new/a new/b; rm -r src")
    sh("echo mine | tee app.txt new/a", ".")

    assert "`--leave PATH`" in command("undo", "--last", code=1)
    assert "has changed app.text" in command("undo", "--last", "--leave", "app.text", code=1)
    assert text("src/lib.txt") is None
    with gate_with() as gate:
        assert gate.undo(run_of("Do the good work."), leave=["app.txt", Path("new/a")]).ok
    assert [text(path) for path in ("app.txt", "new/a", "new/b", "src/lib.txt")] == ["mine\n", "mine\n", None, "lib\n"]
    command("redo")
    assert [text(path) for path in ("app.txt", "new/a", "new/b", "src/lib.txt")] == ["mine\n", "mine\n", "", None]


def test_a_database_that_is_left_keeps_its_log(agent):
    agent.run("echo pages > app.db; echo frames > app.db-wal; touch other")

    command("undo", "--last", "--leave", "app.db")
    assert (text("app.db-wal"), text("other")) == ("frames\n", None)


def test_not_even_force_removes_what_is_to_be_left(agent):
    agent.run("rm app.txt; mkdir app.txt; echo mine > app.txt/a")

    assert "app.txt/a cannot be left" in command("undo", "--last", "--leave", "app.txt/a", "--force", code=1)
    assert text("app.txt/a") == "mine\n"
