"""Shared by the tests of changes. Layers are made by hand, so that these tests need no overlay."""

import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from holdgate import Capability, Gate, Registry, Report, Tier, Tool
from holdgate.builtin import default_registry
from holdgate.builtin._declaring import object_of, text
from holdgate.changes._checkpoint import begin_checkpoint
from holdgate.changes._renewal import renew
from holdgate.changes._start import looks_of, renewal_of
from holdgate.changes._store import load
from holdgate.changes._store_folder import Workspace
from holdgate.core._prepared import PreparedCall, Reading
from holdgate.core.tools._premises import Preparer
from holdgate.rehearsal._layers import read_layers
from tests.support import ROOT, eventually, unavailable

GIT = "git -c user.name=A -c user.email=a@example.com -c init.defaultBranch=main"


def tree(folder):
    """Every entry under a folder, with its mode and its content or target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            found[str(path.relative_to(folder))] = mode, content
    return found


def sh(command, folder):
    """Run a test's own command in a test's own folder."""
    script = f'git() {{ command {GIT} "$@"; }}; set -e; {command}'
    return subprocess.run(["bash", "-c", script], cwd=folder, check=True, capture_output=True, text=True).stdout


def git_state(folder):
    """What git says of a sound repository. Objects that nothing refers to, and the reflog, are no part of that."""
    return sh(
        "export GIT_OPTIONAL_LOCKS=0; git fsck --no-dangling --no-reflogs --connectivity-only 2>&1; "
        "git status --porcelain=v2 --branch; git status | tail -n +2; "
        "git for-each-ref; git stash list --format='%H %gs'; git ls-files --stage; git config --local --list",
        folder,
    )


def need_reftable(monkeypatch):
    monkeypatch.setenv("PATH", f"{ROOT}/.ci/cache/git/bin:{os.environ['PATH']}")
    if "ref-format" not in sh("git init -h 2>&1 || true", "."):
        unavailable("git is older than 2.45, and has no reftable")


def whiteout(path):
    mode = path.parent.stat().st_mode
    path.parent.chmod(0o700)
    try:
        os.mknod(path, stat.S_IFCHR, 0)
        path.parent.chmod(mode)
    except PermissionError:
        unavailable("this system does not let a user make an overlay's whiteouts")


def new_layer(root):
    if sys.platform != "linux":
        pytest.skip("only Linux has an overlay's layers")
    work = Workspace()
    upper = Path(work.folder, "upper")
    upper.mkdir()
    upper.chmod(stat.S_IMODE(os.stat(root).st_mode))
    return work, upper


def rehearsed(command, root, meanwhile="", **options):
    """The changes of a command. Its layer is a whole copy, as if every file had been opened for writing."""
    work, upper = new_layer(root)
    sh(f"cp -a . '{upper}'", root)
    sh(command, upper)
    for parent, folders, files in os.walk(root):
        if (copy := upper / Path(parent).relative_to(root)).is_dir() and copy.resolve() == copy:
            for name in set(folders + files) - set(os.listdir(copy)):
                whiteout(copy / name)
    if meanwhile:
        time.sleep(0.02)  # A file's clock lags by up to one tick.
        sh(meanwhile, root)
    return read_layers(work, {str(root): str(upper)}, **options)


def kept(command, root, **options):
    changes = rehearsed(command, root, **options)
    changes.keep()
    return changes


def names(paths):
    return sorted(map(os.path.relpath, paths))


def checkpointed(command, root, **options):
    point = begin_checkpoint([str(root)], **options)
    sh(command, root)
    return point.finish()


class _Running(PreparedCall):
    def __init__(self, ctx):
        self.ctx, self.point = ctx, begin_checkpoint([ctx.cwd])
        super().__init__(Reading(True, changes_id=self.point.id))

    def keep(self):
        done = subprocess.run(["bash", "-c", self.ctx.call.args["script"]], cwd=self.ctx.cwd)
        changes = self.point.finish()
        self.reading = changes.reading(self.ctx.cwd)
        return Report(error=f"exit {done.returncode}" if done.returncode else None, audit={"changes": changes.summary})


class _Rehearsing(PreparedCall):
    def __init__(self, ctx):
        self.changes = load(ctx.shown.changes_id) if ctx.shown else rehearsed(ctx.call.args["script"], ctx.cwd)
        super().__init__(self.changes.reading(ctx.cwd))

    def keep(self):
        self.changes.keep()
        return Report(audit={"changes": self.changes.summary})

    def set_aside(self, record_id):
        self.changes.set_aside(record_id)

    def discard(self):
        self.changes.discard()


class _Preparing(Preparer):
    def __init__(self, kind):
        super().__init__(["script"])
        self.kind = kind

    async def prepare(self, ctx):
        return self.kind(ctx)


def script_gate(**options):
    """A gate with the file tools, and three that run a test's script: checkpointed, rehearsed, and held."""
    kinds = [("Run", _Running, "reversible"), ("Try", _Rehearsing, "reversible")]
    tools = [
        Tool(
            Capability(name, name, tier=Tier(tier), schema=object_of({"script": text("")})),
            Preparer.keep,
            premise=_Preparing(kind),
            undo=Preparer.undo,
        )
        for name, kind, tier in [*kinds, ("Ask", _Rehearsing, "external_reversible")]
    ]
    return Gate(default_registry() | Registry(tools), **options)


def wait_for_a_look(id):
    """Return once the renewal of a checkpoint has seen all that has happened so far."""
    since = time.time_ns() + 20_000_000
    eventually(lambda: renewal_of(looks_of(id), 0, time.time()).whole_at > since)


@contextmanager
def renewing(point):
    """Renew a checkpoint in a thread, as if its dialog were open. Gives a way to wait for a look."""
    is_over = threading.Event()
    dialog = SimpleNamespace(may_be_open=lambda: not is_over.is_set(), is_idle=lambda: True)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(renew, point.id, point.coverage, point.before, dialog)
        try:
            yield partial(wait_for_a_look, point.id)
        finally:
            is_over.set()
            done.result()
