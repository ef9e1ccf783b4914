"""Full disks, kills, swapped paths and crowds of threads."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from holdgate.builtin import _edit, _read
from holdgate.changes import _edits, _swap
from holdgate.policy._rulebook import Rulebook
from holdgate.runtime._session import Session
from tests.builtin.support import bash, edit, gate_with, seen, tree, write

WRITER = """
import os, resource, signal
from holdgate import Gate
from holdgate.builtin import default_registry
from holdgate.changes import _exact_path

def limited(*args, stage=_exact_path._stage):
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    try:
        stage(*args)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

def die(*args, **options):
    os.kill(os.getpid(), signal.SIGKILL)

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
gate = Gate(default_registry())
{fault}
gate.execute("Read", dict(file_path="disk/f"))
print(gate.execute("Write", dict(file_path="disk/f", content="new " * 100_000)).error)
print(os.listdir("disk"), open("disk/f").read())
"""


def run_writer(fault, *wrapper):
    os.mkdir("disk")
    Path("disk/f").write_text("old")
    command = [*wrapper, sys.executable, "-c", WRITER.format(fault=fault)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.slow
def test_a_full_disk_leaves_the_old_file_whole():
    # A tiny disk that only this child sees.
    mount = 'mount -t tmpfs -o size=64k tmpfs disk && printf old >disk/f && exec "$@"'
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot have a mount namespace; the test of a write that fails halfway stands in")
    done = run_writer("", "unshare", "-rm", "sh", "-c", mount, "sh")
    assert done.stdout == "cannot write disk/f: no space left on device\n['f'] old\n"


@pytest.mark.slow
@pytest.mark.parametrize("system", ["", "vars(os).pop('O_TMPFILE', None)"])
def test_a_write_that_fails_halfway_leaves_the_old_file_whole_and_no_litter(system):
    assert (
        run_writer(f"_exact_path._stage = limited; {system}").stdout
        == "cannot write disk/f: file too large\n['f'] old\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "number", "tidy"),
    [
        ("_exact_path._stage = limited; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)", signal.SIGXFSZ, True),
        ("os.fsync = die", signal.SIGKILL, True),
        ("os.rename = die", signal.SIGKILL, False),
    ],
    ids=["halfway", "before the sync", "before the rename"],
)
def test_a_kill_during_a_write_leaves_the_old_file_whole(fault, number, tidy):
    assert (run_writer(fault).returncode, Path("disk/f").read_text()) == (-number, "old")
    if tidy and sys.platform == "linux":
        assert os.listdir("disk") == ["f"]


def after_first(monkeypatch, owner, name, action):
    original, pending = getattr(owner, name), [action]

    def wrapped(*args):
        result = original(*args)
        while pending:
            pending.pop()()
        return result

    monkeypatch.setattr(owner, name, wrapped)


MOMENTS = {
    "after the decision": (Rulebook, "review"),
    "after the path is resolved": (None, "resolve"),
    "after the second decision": (Session, "decide_again"),
}


@pytest.mark.slow
@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("swapped", ["sub", "sub/f"])
@pytest.mark.parametrize("where", ["outside", "denied"])
@pytest.mark.parametrize("tool", ["Read", "Edit", "Write", "Create"])
def test_a_path_swapped_for_a_symlink_does_not_escape(monkeypatch, outside, moment, swapped, where, tool):
    gate = gate_with(deny=["Read(vault/**)"])
    target = outside if where == "outside" else Path("vault").absolute()
    target.mkdir(exist_ok=True)
    os.mkdir("sub")
    if tool != "Create":
        seen(gate, "sub/f", b"hush")
        (target / "f").write_bytes(b"hush")
        # Even a thread that has read the target, as it might have with a person's leave, gains nothing.
        monkeypatch.setattr(_edit, "last_read", lambda ctx, path: _edit._hash(b"hush"))
    before = tree(target)

    def swap():
        if os.path.exists(swapped):
            os.rename(swapped, "aside")
        os.symlink(target if swapped == "sub" else target / "f", swapped)

    owner, name = MOMENTS[moment]
    after_first(monkeypatch, owner or (_read if tool == "Read" else _edit), name, swap)
    more = {"Read": {}, "Edit": {"old_string": "hush", "new_string": "x"}}.get(tool, {"content": "x"})
    result = gate.execute(tool.replace("Create", "Write"), {"file_path": "sub/f", **more})
    assert os.path.islink(swapped)
    assert (result.ok, result.output, tree(target)) == (False, None, before)


def test_a_change_between_the_plan_and_the_write_is_not_overwritten(gate, monkeypatch):
    path = seen(gate, "f", b"a")
    after_first(monkeypatch, Session, "decide_again", lambda: path.write_bytes(b"theirs"))
    assert (edit(gate, path, "a", "b").status, path.read_bytes(), os.listdir()) == ("stale", b"theirs", ["f"])


@pytest.mark.parametrize(("step", "left"), [("store_edit", b"a"), ("replace", b"b")])
def test_an_edit_that_is_interrupted_at_either_step_can_be_undone(gate, monkeypatch, step, left):
    def interrupt():
        raise KeyboardInterrupt

    path = seen(gate, "f", b"a")
    after_first(monkeypatch, _edits, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        edit(gate, path, "a", "b")
    [doubtful] = gate.approvals.proposals(["in_doubt"])
    assert path.read_bytes() == left
    assert (gate.undo(doubtful.run_id).ok, path.read_bytes()) == (True, b"a")


@pytest.mark.parametrize("moment", ["just after the edit", "just before the undo"])
def test_undo_never_destroys_another_writers_work(gate, monkeypatch, moment):
    path = seen(gate, "f", b"a")
    if moment == "just after the edit":
        after_first(monkeypatch, _edits, "replace", lambda: path.write_bytes(b"theirs"))
    result = edit(gate, path, "a", "b")
    if moment == "just before the undo":
        after_first(monkeypatch, _swap, "identity_of", lambda: path.write_bytes(b"theirs"))
    assert ([undone.status for undone in gate.undo(result.run_id)], path.read_bytes()) == (["stale"], b"theirs")


@pytest.mark.slow
@pytest.mark.parametrize("threads", [False, True])
def test_32_threads_lose_no_result_and_no_side_effect(gate, threads):
    def work(number):
        thread, name = f"t{number}" if threads else None, f"out/{number}"
        results = [write(gate, name, "first\n", thread=thread), edit(gate, name, "first", f"n{number}", thread=thread)]
        diffs = [gate.pop_side_effect(result.call.id)["diff"].splitlines()[-1] for result in results]
        task = gate.execute("TaskCreate", {"subject": name, "description": ""}, thread=(threads and "all") or None)
        return diffs, bash(gate, f"cat {name}", thread=thread).output, task.audit["task_id"]

    with ThreadPoolExecutor(32) as pool:
        done = list(pool.map(work, range(64)))
    assert [each[:2] for each in done] == [(["+first", f"+n{number}"], f"n{number}\n") for number in range(64)]
    assert sorted(int(each[2]) for each in done) == list(range(1, 65))


def test_threads_that_edit_one_file_lose_no_applied_edit(gate):
    path = seen(gate, "f", "".join(f"old {number}\n" for number in range(32)).encode())
    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(lambda number: edit(gate, path, f"old {number}\n", f"new {number}\n"), range(32)))
    words = [{"applied": "new", "stale": "old"}[result.status] for result in results]
    assert "new" in words
    assert path.read_text().splitlines() == [f"{word} {number}" for number, word in enumerate(words)]
