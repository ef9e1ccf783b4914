"""Kills at every step, and full disks. The next start finds the old state or the new one, and never a mix."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from holdgate import Approvals
from holdgate.changes._journal import recover
from holdgate.changes._model import ChangesError
from holdgate.changes._store import load, stands
from holdgate.changes._store_folder import store_folder
from holdgate.changes._undo import undo
from tests.changes.support import checkpointed, git_state, kept, rehearsed, script_gate, sh, tree
from tests.support import ROOT, unavailable

COMMAND = "echo ours >a.txt; rm -r src link; mkdir link; echo n >link/n; chmod 555 link; chmod 700 dist; touch run.sh"
WRITES = ("rename", "replace", "link", "unlink", "rmdir", "mkdir", "symlink", "chmod", "utime")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def fault_at(number, fault):
    """Have `fault` happen just before this process's `number`th change to the disk."""
    count = itertools.count(1)

    def counted(function):
        def call(*args, **options):
            if next(count) == number:
                fault()
            return function(*args, **options)

        return call

    for name in WRITES:
        setattr(os, name, counted(getattr(os, name)))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def no_space():
    Path("../faulted").touch()
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def in_child(action, number, fault=die):
    """Run `action` in a copy of this process. Returns its exit code: 1 for a `ChangesError`."""
    if (child := os.fork()) == 0:
        code = 2
        try:
            os.sync = os.fsync = lambda *_: None  # Only a power cut would show the difference.
            fault_at(number, fault)
            action()
            code = 0
        except ChangesError:
            code = 1
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.fixture(params=["one file system", "two file systems"])
def store(request, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sync", lambda: None)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if request.param == "one file system":
        yield
        return
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        unavailable("there is no second file system at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.setenv("XDG_STATE_HOME", folder)
        yield


class Trial:
    """One keep or undo, brought back to its start as often as needed."""

    def __init__(self, project, action):
        self.project, self.action, start = project, action, tree(project)
        changes = kept(COMMAND, project)
        self.old, self.new = (start, tree(project)) if action == "keep" else (tree(project), start)
        undo([changes])
        self.renew()

    def renew(self):
        self.changes = (rehearsed if self.action == "keep" else kept)(COMMAND, self.project)

    def run(self):
        load(self.changes.id).keep() if self.action == "keep" else undo([load(self.changes.id)])

    def check(self):
        """The tree is old or new, the store agrees, and what was rolled back can be tried again."""
        now = tree(self.project)
        assert now in (self.old, self.new)
        assert stands(self.changes.id) == ((now == self.new) == (self.action == "keep"))
        assert not os.path.exists(f"{store_folder()}/journal")
        if now == self.old:
            return "old"
        if self.action == "keep":
            undo([self.changes])
        self.renew()
        return "new"


@pytest.mark.slow
@pytest.mark.parametrize("action", ["keep", "undo"])
def test_a_kill_at_any_step_leaves_the_old_tree_or_the_new_one(project, store, action):
    trial, found, mixed = Trial(project, action), [], 0
    for number in itertools.count(1):
        code = in_child(trial.run, number)
        mixed += int(tree(project) not in (trial.old, trial.new))
        recover()
        found.append(trial.check())
        if code != -signal.SIGKILL:
            break
    assert (code, found[0], found[-2], mixed > 5) == (0, "old", "new", True)


@pytest.mark.slow
def test_a_killed_undo_of_a_commit_leaves_files_and_refs_in_step(project):
    def state():
        return Path("a.txt").read_text(), git_state("."), stands(changes.id)

    def die_at_git(number, run=subprocess.run):
        count = itertools.count(1)
        subprocess.run = lambda *args, **options: (run(*args, **options), next(count) == number and die())[0]
        undo([changes])

    sh("git init -q --template=; git add .; git commit -qm one; echo 1 >a.txt; git stash -q", project)
    start = git_state(".")
    changes = checkpointed("git checkout -qb x; git stash pop -q; git commit -qam two", project)
    end = state()
    for number in itertools.count(1):
        code = in_child(partial(die_at_git, number), 0)
        recover()
        if code == 0:
            break
        assert state() == end
    assert (state(), number > 5) == (("a\n", start, False), True)


@pytest.mark.slow
def test_a_kill_at_any_step_of_the_recovery_is_recovered_from(project):
    trial = Trial(project, "keep")

    def die_before_the_commit():
        replace = os.replace
        os.replace = lambda draft, path: die() if path.endswith("/stage") else replace(draft, path)
        trial.run()

    for number in itertools.count(1):
        assert (in_child(die_before_the_commit, 0), tree(project)) == (-signal.SIGKILL, trial.new)
        code = in_child(recover, number)
        recover()
        assert trial.check() == "old"
        if code == 0:
            break
    assert number > 8


@pytest.mark.slow
@pytest.mark.parametrize("action", ["keep", "undo"])
def test_an_error_at_any_step_is_rolled_back_and_reported(project, store, action):
    trial, faulted = Trial(project, action), project.parent / "faulted"
    for number in itertools.count(1):
        code = in_child(trial.run, number, no_space)
        if not faulted.exists():
            break
        faulted.unlink()
        Approvals()
        assert (code, trial.check()) in ((1, "old"), (0, "new"))
    assert number > 15


@pytest.mark.slow
def test_work_done_between_a_kill_and_the_next_start_is_not_lost(project):
    changes = rehearsed("rm -r dist src", project)
    for number in itertools.count(1):
        recover()
        assert in_child(changes.keep, number) == -signal.SIGKILL
        if not os.path.exists("dist"):
            break
    sh("mkdir dist; echo theirs >dist/mine", project)
    recover()
    assert sh("cat dist/mine dist.holdgate-*/1.js src/b.txt", project) == "theirs\n1\nb\n"


@pytest.mark.slow
@pytest.mark.parametrize("action", ["keep", "undo"])
def test_a_run_that_was_killed_at_any_step_can_be_undone_at_the_next_start(project, action):
    before = tree(project)
    for number in itertools.count(1, 5):
        with script_gate() as gate:
            run = gate.execute("Try", {"script": COMMAND}).run_id if action == "undo" else None

        def killed(run=run):
            gate = script_gate()
            gate.undo(run) if run else gate.execute("Try", {"script": COMMAND})

        code = in_child(killed, number)
        with script_gate() as gate, Approvals() as approvals:
            if tree(project) != before:
                assert gate.undo(approvals.proposals(newest_first=True, limit=1)[0].run_id).ok
        assert tree(project) == before
        if code == 0:
            break


FULL_DISK = """
import json, os, sys
from holdgate.changes._model import ChangesError
from holdgate.changes._undo import undo
from tests.changes.support import rehearsed, sh, tree

project, full = os.path.abspath("disk/project" if sys.argv[1] != "store" else "project"), "disk/filler"
os.makedirs(project)
os.environ["XDG_STATE_HOME"] = os.path.abspath("disk/state" if sys.argv[1] != "project" else "state")
sh("mkdir d; for f in a b d/c; do head -c 9000 /dev/zero >$f; done", project)
old, changes = tree(project), rehearsed("echo 1 >>a; echo 2 >>b; mv d e", project)
failures = []
for name, action in {"keep": changes.keep, "undo": lambda: undo([changes])}.items():
    start = tree(project)
    sh(f"cat /dev/zero >{full} || true", ".")
    while True:
        try:
            action()
            break
        except ChangesError as error:
            failures.append([name, "no space left" in str(error), tree(project) == start])
            os.truncate(full, os.path.getsize(full) - 4096)
    os.unlink(full)
    failures.append(["done", True, (tree(project) == old) == (name == "undo")])
print(json.dumps(failures))
"""


@pytest.mark.slow
@pytest.mark.parametrize("full", ["store", "project", "both"])
def test_a_full_disk_leaves_the_old_tree(full):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        unavailable("this user cannot have a mount namespace, and so no tiny disk")
    os.mkdir("disk")
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=256k tmpfs disk && exec "$@"', "sh"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([*sys.path[1:], str(ROOT)])}
    done = subprocess.run(
        [*mounted, sys.executable, "-c", FULL_DISK, full], capture_output=True, text=True, env=environment
    )
    assert done.stderr == ""
    assert {tuple(each) for each in json.loads(done.stdout)} == {
        (step, True, True) for step in ("keep", "undo", "done")
    }
