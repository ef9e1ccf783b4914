"""Shared by the tests of rehearsal."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

from holdgate.rehearsal._driver import why_no_rehearsal
from tests.builtin.support import gate_with
from tests.support import unavailable


def rehearsing_gate(**rules):
    return gate_with(settings={"rehearse": True}, **rules)


def need_view():
    if obstacle := why_no_rehearsal():
        unavailable(f"this system cannot rehearse: {obstacle.cause}")


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed")


def sh(command, **options):
    return subprocess.run(["bash", "-ec", command], check=True, capture_output=True, text=True, **options).stdout


def script(text):
    """A command whose own text says nothing of what it does."""
    Path("job.sh").write_text(text + "\n")
    return "bash job.sh"


def snapshot(folder=".", skip=lambda path: False):
    """Every entry under a folder, with its kind, mode and content."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            if not skip(path):
                mode = os.lstat(path).st_mode
                content = Path(path).read_bytes() if stat.S_ISREG(mode) else stat.S_ISLNK(mode) and os.readlink(path)
                found[path] = (stat.filemode(mode), content)
    return found


def left_in_store():
    """The changes that the store holds, kept or not."""
    return list(Path.home().glob(".local/state/holdgate/changes/calls/*"))


def in_namespace(setup, *argv):
    """An argv that runs after `setup`, which is root in a user namespace and a mount namespace of their own."""
    need("unshare")
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{setup}\nexec "$@"', "sh", *map(str, argv)]
