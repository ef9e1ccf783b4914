import asyncio
import os
import shutil
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import anyio
import pytest

from holdgate import Gate, Tier, ToolCall
from holdgate.builtin import builtin_registry
from holdgate.policy import Policy
from holdgate.process import _sandbox
from tests.builtin.support import alive, bash, gate_with, need_landlock, pid_in, tree

SLEEPER = "sleep 60 & echo $! >pid; wait"


@pytest.fixture
def free():
    with gate_with(allow=["Bash"]) as gate:
        yield gate


@pytest.fixture(autouse=True)
def no_temporary_folder_is_left(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("an odd $TMP'")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert os.listdir(folder) == []


def test_a_read_runs_and_anything_else_waits_for_a_person(gate):
    result = bash(gate, "echo hello")
    assert (result.status, result.output, result.audit["tier"]) == ("applied", "hello\n", "read_only")
    held = bash(gate, "touch made", description="Only looks")
    assert (held.status, os.listdir(), gate.proposal(held.proposal_id).ask) == ("held", [], "Run `touch made`?")
    assert (gate.approve(held.proposal_id).audit["confined"], os.listdir()) == (False, ["made"])


def test_a_redirects_target_is_judged_as_an_edit(outside):
    Path("a").touch()
    assert bash(gate_with(allow=["Bash(wc *)"]), f"wc -l a > {outside}/out").status == "held"
    assert os.listdir(outside) == []


def test_a_failure_carries_both_streams_apart(free):
    result = bash(free, "echo err >&2; printf out; exit 3")
    assert (result.status, result.output) == ("failed", "out\n[stderr]\nerr\n")
    assert (result.error, result.audit["exit_code"]) == ("the command ended with exit code 3", 3)


def test_the_shell_has_no_stdin_and_its_errors_quote_only_the_command(free):
    assert bash(free, "cat; echo $?; printf '\\xff'").output == "0\n\ufffd"
    assert bash(free, "\nno-such-program").output == "[stderr]\nbash: line 2: no-such-program: command not found\n"
    assert bash(free, "set -x; true").output == "[stderr]\n+ true\n"
    assert bash(free, "echo a\0b").status == "invalid"


def test_the_working_folder_persists_for_its_own_thread_and_nothing_else_does(free, tmp_path):
    os.mkdir("a b")
    moved = bash(free, "cd 'a b'; X=1; exit 1", thread="t")
    assert free.pop_side_effect(moved.call.id) == {"kind": "cwd", "cwd": str(tmp_path / "a b")}
    stayed = bash(gate_with(allow=["Bash"]), 'pwd; echo "[$X]"', thread="t")
    assert stayed.output == f"{tmp_path}/a b\n[]\n"
    assert bash(free, "pwd", thread="other").output == f"{tmp_path}\n"
    free.execute("Write", {"file_path": "f", "content": ""}, thread="t")
    assert os.listdir("a b") == ["f"]
    shutil.rmtree("a b")
    assert bash(free, "pwd", thread="t").output == f"{tmp_path}\n"
    assert "does not exist" in bash(free, "pwd", cwd="absent").error


def test_moving_out_of_the_working_folders_does_not_make_edits_there_reversible(free, outside):
    calls = [ToolCall("Bash", {"command": f"cd {outside}"}), ToolCall("Write", {"file_path": "f", "content": ""})]
    assert [result.status for result in free.run(calls)] == ["applied", "held"]
    assert os.listdir(outside) == []


def test_a_timeout_ends_everything_and_keeps_the_output(free):
    result = bash(free, f"echo begun; {SLEEPER}", timeout=1000)
    assert (result.status, result.output, result.audit["timed_out"]) == ("failed", "begun\n", True)
    assert result.error == "the command timed out after 1 s, and was stopped"
    assert not alive(pid_in("pid"))


def test_long_output_keeps_its_start_and_end_and_room_for_stderr(free):
    result = bash(free, "seq 100000; echo trouble >&2")
    assert result.output.startswith("1\n2\n")
    assert result.output.endswith("99999\n100000\n[stderr]\ntrouble\n")
    assert (result.audit["truncated"], result.audit["stdout_bytes"]) == (True, 588_895)
    assert "[… 558,903 bytes left out …]" in result.output
    assert not bash(free, "head -c 30000 /dev/zero").audit["truncated"]


def test_endless_output_takes_bounded_memory(free):
    bash(free, "true")
    tracemalloc.start()
    try:
        result = bash(free, "yes >&2 & yes", timeout=1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.audit["stdout_bytes"] + result.audit["stderr_bytes"] > 4 << 20 > peak
    assert len(result.output) < 30_200


def test_the_gates_secrets_and_the_shells_hooks_are_not_inherited(monkeypatch):
    Path("hook").write_text("echo hooked")
    hidden = {"HOLDGATE_INBOX_TOKEN": "hush", "MY_API_KEY": "hush", "BASH_FUNC_env%%": "() { echo hush; }"}
    for name, value in {**hidden, "BASH_ENV": os.path.abspath("hook"), "KEPT": "yes"}.items():
        monkeypatch.setenv(name, value)
    output = bash(gate_with(allow=["Bash"], settings={"hidden_env": ["*_KEY"]}), "env").output
    assert "KEPT=yes" in output
    assert [word for word in ("hush", "hooked", "HOLDGATE_", "BASH_ENV") if word in output] == []


def test_a_background_command_is_read_bit_by_bit_and_stopped(free):
    started = bash(free, f"echo one; {SLEEPER}", run_in_background=True)
    handle, pid = free.pop_side_effect(started.call.id), pid_in("pid")
    task = {"task_id": handle["task_id"]}
    assert handle["task_id"] in started.output
    assert free.execute("TaskOutput", {**task, "timeout": 300}).output == "one\n[the command is still running]"
    assert free.execute("BashOutput", task).output == "[the command is still running]"
    assert free.execute("TaskStop", task, thread="another").status == "failed"
    assert alive(pid)
    assert free.execute("TaskStop", task).output == "[the command was stopped]"
    assert not alive(pid)


@pytest.mark.parametrize(
    ("command", "timeout", "output"),
    [
        ("sleep 0.2; echo done; exit 2", 60_000, "done\n[the command ended with exit code 2]"),
        ("sleep 60", 100, "[the command timed out after 0.1 s, and was stopped]"),
    ],
)
def test_a_background_command_can_be_waited_for(free, command, timeout, output):
    id = bash(free, command, run_in_background=True, timeout=timeout).audit["task_id"]
    assert free.execute("TaskOutput", {"task_id": id, "block": True}).output == output


def test_closing_the_gate_ends_its_background_commands_each_time(free):
    for _ in range(2):
        bash(free, SLEEPER, run_in_background=True)
        pid = pid_in("pid")
        free.close()
        assert not alive(pid)
        os.unlink("pid")


@pytest.mark.anyio
@pytest.mark.parametrize("way", ["asyncio", "anyio"])
async def test_cancelling_ends_the_command_and_the_loop_runs_meanwhile(free, way):
    if way == "asyncio":
        task = asyncio.ensure_future(free.aexecute("Bash", {"command": SLEEPER}))
        pid = await asyncio.to_thread(pid_in, "pid")
        task.cancel()
        await asyncio.wait([task])
    else:
        async with anyio.create_task_group() as group:
            group.start_soon(free.aexecute, "Bash", {"command": SLEEPER})
            pid = await asyncio.to_thread(pid_in, "pid")
            group.cancel_scope.cancel()
    assert not alive(pid)
    assert (await free.aexecute("Bash", {"command": "echo next"})).output == "next\n"
    assert free.execute("Bash", {"command": "echo sync"}).output == "sync\n"


def test_a_writer_forced_through_as_read_only_is_stopped_by_the_kernel():
    need_landlock()
    Path("old").write_text("old")
    before = tree()
    mistaken = {"touch": {"tier": "read_only", "flags": "", "operands": "text..."}}
    gate = Gate(builtin_registry(), policy=Policy(programs=mistaken))
    result = bash(gate, "touch new")
    assert (result.status, result.audit["tier"], result.audit["confined"]) == ("failed", Tier.READ_ONLY, True)
    assert "dangerouslyDisableSandbox" in result.error
    started = bash(gate, "touch new", run_in_background=True)
    assert "denied" in gate.execute("TaskOutput", {"task_id": started.audit["task_id"], "block": True}).output
    assert tree() == before
    unconfined = Gate(builtin_registry(confine="off"), policy=gate.policy)
    assert (bash(unconfined, "touch new").audit["confined"], os.path.exists("new")) == (False, True)


def test_a_repository_whose_config_names_a_program_cannot_write(gate):
    need_landlock()
    subprocess.run("git init -q && touch f && git add f", shell=True, check=True)
    subprocess.run(["git", "config", "core.fsmonitor", "echo hook ran >&2; touch planted; false"], check=True)
    result = bash(gate, "git status --short")
    assert (result.status, result.audit["confined"], os.path.exists("planted")) == ("applied", True, False)
    assert "A  f" in result.output
    assert "hook ran" in result.output


def test_ordinary_reads_work_confined(gate):
    need_landlock()
    Path("a").write_text("2\n1\n")
    command = f"sort a | head -1; diff <(cat a) a; ls no 2>/dev/null; wc -c <<'END'\n{'x' * 70_000}\nEND"
    result = bash(gate, command)
    assert (result.output, result.audit["confined"]) == ("1\n70001\n", True)


def test_leaving_confinement_needs_a_person(gate):
    held = bash(gate, "ls", dangerouslyDisableSandbox=True)
    assert held.status == "held"
    assert gate.approve(held.proposal_id).audit["confined"] is False


def test_without_landlock_a_read_runs_unconfined_unless_confinement_is_required(gate, monkeypatch):
    monkeypatch.setattr(_sandbox, "landlock_version", lambda: 0)
    assert (bash(gate, "echo a").output, bash(gate, "echo a").audit["confined"]) == ("a\n", False)
    result = bash(gate_with(settings={"confine": "required"}), "echo a")
    assert (result.status, result.output) == ("denied", None)


def test_a_command_that_should_be_confined_and_cannot_be_does_not_run(gate, monkeypatch):
    need_landlock()
    monkeypatch.setattr(_sandbox, "_PATH_BENEATH", 999)
    result = bash(gate, "echo a")
    assert (result.status, result.output) == ("failed", "")
    assert "could not be confined" in result.error


def test_a_secret_that_a_cut_or_a_look_divides_is_masked(free, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "fake-secret-1")
    Path("long.sh").write_text("printf '%19993s%s%40000s%s%9994s' '' $SOME_TOKEN '' $SOME_TOKEN ''")
    Path("slow.sh").write_text("printf 'is fake-se'; echo $$ >pid; until [ -e go ]; do sleep 0.01; done; echo cret-1")

    cut = bash(free, "sh long.sh").output
    task = {"task_id": bash(free, "sh slow.sh", run_in_background=True).audit["task_id"]}
    pid_in("pid")
    news = free.execute("TaskOutput", {**task, "timeout": 50}).output
    Path("go").touch()
    news += free.execute("TaskOutput", {**task, "block": True}).output

    assert ("left out" in cut, "fake" in cut, "ret-1" in cut) == (True, False, False)
    assert ("[secret]" in news, "fake" in news, "ret-1" in news) == (True, False, False)


def test_secret_values_are_masked_in_what_a_command_prints(free, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "fake-secret-1")
    Path(".env").write_text("KEY=fake-secret-2\nPORT=3000\n")
    Path("show.sh").write_text("echo $SOME_TOKEN; cat .env")

    assert bash(free, "sh show.sh").output == "[secret]\nKEY=[secret]\nPORT=3000\n"
    task = bash(free, "sh show.sh", run_in_background=True).audit["task_id"]
    news = free.run([ToolCall("TaskOutput", {"task_id": task, "block": True})]).results[0].output
    assert news.startswith("[secret]\nKEY=[secret]\n")
