"""Starts a project's first checkpoint ahead of its first command, in a process of its own."""

import os
import subprocess
import sys
from contextlib import suppress

from holdgate.config._project import marked_project

_QUICK_FILES, _QUICK_BYTES = 500, 32 << 20
"""The first checkpoint of a project with less than this keeps nobody waiting."""


def warm_in_background(folder: str) -> None:
    """Only a folder that is marked as a project is copied unasked, and never home. Nothing fails for this."""
    with suppress(OSError):
        project = marked_project(folder)
        if project and project != os.path.realpath(os.path.expanduser("~")) and not _is_small(project):
            quiet = subprocess.DEVNULL
            command = [sys.executable, "-P", "-m", __name__, project]
            subprocess.Popen(command, cwd="/", stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True).wait()


def _is_small(project: str) -> bool:
    files = size = 0
    for folder, _, names in os.walk(project):
        if (files := files + len(names)) > _QUICK_FILES:
            return False
        if (size := size + sum(os.lstat(os.path.join(folder, name)).st_size for name in names)) > _QUICK_BYTES:
            return False
    return True


if __name__ == "__main__" and not os.fork():  # Whoever started it waits only for the parent.
    from holdgate.changes._checkpoint import warm

    os.nice(10)
    warm(sys.argv[1:])
