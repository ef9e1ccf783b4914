"""Does the work on checkpoints for which no hook can wait, each time in a process of its own. Nothing fails for it."""

import os
import sys
import time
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
    """Keep a checkpoint up to date until its call has started or was declined, if the start can be known."""
    group = os.getpgrp() if host.starts_commands_apart and event.call.name == "Bash" else 0
    with suppress(OSError, ValueError):
        if (host.tells_start or event.seconds is not None or group) and os.path.isfile(event.transcript):
            _start(
                "renew", checkpoint_id, host.name, os.path.abspath(event.transcript), event.call.id or "", str(group)
            )


def _is_small(project: str) -> bool:
    files = size = 0
    for folder, _, names in os.walk(project):
        if (files := files + len(names)) > _QUICK_FILES:
            return False
        if (size := size + sum(os.lstat(os.path.join(folder, name)).st_size for name in names)) > _QUICK_BYTES:
            return False
    return True


def _start(*argv: str) -> None:
    import subprocess

    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", __name__, *argv]
    subprocess.run(command, cwd="/", stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True, check=False)


def _warm(project: str) -> None:
    from holdgate.changes._checkpoint import warm

    warm([project])


def _renew(checkpoint_id: str, host: str, transcript: str, call_id: str, group: str) -> None:
    time.sleep(NO_DIALOG)
    from holdgate.changes._checkpoint import find_checkpoint
    from holdgate.changes._file_state import HAS_LEASES, being_written
    from holdgate.changes._renewal import renew
    from holdgate.core._call import ToolCall
    from holdgate.runtime.undo._transcripts import trace_of

    # Codex sends no event when its terminal is closed, but it has its transcript open for as long as it lives.
    shows_life = host == "codex" and HAS_LEASES and being_written([transcript])

    def may_wait() -> bool:
        if (shows_life and not being_written([transcript])) or (group != "0" and not _is_idle(group)):
            return False
        return trace_of(host, transcript, ToolCall("", {}, call_id)).ran is None

    if point := find_checkpoint(checkpoint_id):
        renew(point.id, point.coverage, point.before, may_wait)


def _is_idle(group: str) -> bool:
    """Whether a host's process group is alive, and has no child in another group, as a command would be."""
    import subprocess

    listed = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="], text=True)
    processes = [line.split() for line in listed.splitlines()]
    members = {id for id, _, own in processes if own == group}
    return bool(members) and not any(parent in members and own != group for _, parent, own in processes)


if __name__ == "__main__":
    os.nice(10)
    if sys.argv[1] == "warm":
        _warm(*sys.argv[2:])
    else:
        _renew(*sys.argv[2:])
