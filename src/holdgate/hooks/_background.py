"""Does the work on checkpoints for which no hook can wait, each time in a process of its own. Nothing fails for it."""

import json
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from holdgate.hooks._host import Host, HostEvent

_QUICK_FILES, _QUICK_BYTES = 500, 32 << 20
"""The first checkpoint of a project with less than this keeps nobody waiting."""
NO_DIALOG = 0.5
"""Nobody saves a file and answers a dialog in fewer seconds."""


def warm_in_background(folder: str) -> None:
    """Take a project's first checkpoint ahead of its first command. Home and unmarked folders are not copied."""
    from holdgate.config._project import marked_project

    with suppress(OSError):
        project = marked_project(folder)
        if project and project != os.path.realpath(os.path.expanduser("~")) and not _is_small(project):
            _start("warm", project)


def renew_in_background(checkpoint_id: str, host: "Host", event: "HostEvent") -> None:
    """Keep a checkpoint up to date until its call has started or was declined."""
    from holdgate.changes._store_folder import checkpoint_file

    # Whoever only pipes an event into the hook may never tell its end. An agent has a transcript, or starts it apart.
    is_from_agent = host.pid_variable in os.environ and os.getpgrp() in (os.getpid(), os.getppid())
    with suppress(OSError, ValueError):
        if os.path.isfile(transcript := os.path.abspath(event.transcript)) or (event.transcript and is_from_agent):
            call = json.dumps([host.name, transcript, event.call.name, event.call.id, host.process_group()])
            _start("renew", checkpoint_id, call, if_still=checkpoint_file(checkpoint_id))


def _is_small(project: str) -> bool:
    files = size = 0
    for folder, _, names in os.walk(project):
        if (files := files + len(names)) > _QUICK_FILES:
            return False
        if (size := size + sum(os.lstat(os.path.join(folder, name)).st_size for name in names)) > _QUICK_BYTES:
            return False
    return True


def _start(*argv: str, if_still: str = "") -> None:
    """With `if_still`, nothing starts unless that file outlasts a call without a dialog."""
    import subprocess

    quiet = subprocess.DEVNULL
    script = f'(sleep {NO_DIALOG}; test -e "$0" && exec "$@") &' if if_still else '"$@" &'
    command = ["/bin/sh", "-c", script, if_still, sys.executable, "-P", "-m", __name__, *argv]
    subprocess.run(command, cwd="/", stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True, check=False)


def _warm(project: str) -> None:
    from holdgate.changes._checkpoint import warm

    warm([project])


def _renew(checkpoint_id: str, call: str) -> None:
    from holdgate.changes._checkpoint import find_checkpoint
    from holdgate.changes._renewal import renew
    from holdgate.core._call import ToolCall
    from holdgate.hooks._dialog import AgentDialog

    if point := find_checkpoint(checkpoint_id):
        host, transcript, name, id, group = json.loads(call)
        dialog = AgentDialog(host, transcript, ToolCall(name, {}, id), point.before.at / 1e9, group)
        renew(point.id, point.coverage, point.before, dialog)


if __name__ == "__main__":
    os.nice(10)
    if sys.argv[1] == "warm":
        _warm(*sys.argv[2:])
    else:
        _renew(*sys.argv[2:])
