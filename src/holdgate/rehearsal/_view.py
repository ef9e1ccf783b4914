"""Starts a command in a view, where it sees the machine's files, and what it writes goes into layers of its own.

It has no network but its own loopback, and no other process, socket, pipe or device to reach. It needs no privilege.
`_mount_plan.py` plans its file system, and `_inside/` builds it and runs the command.
"""

import marshal
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from holdgate.process._bash import BASH, STARTUP, Shell, ShellStart, Started, start
from holdgate.process._runner import GRACE, UNHEARD, Finished, Hearing
from holdgate.rehearsal._covers import Covers
from holdgate.rehearsal._inside._notes import DISK_FULL, ENDED, OBSTACLE, SCRATCH, Notes, read_notes
from holdgate.rehearsal._mount_plan import MountPlan
from holdgate.rehearsal._obstacles import Obstacle, kernel_setting, obstacle_at, view_program

# What root keeps in the view: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE.
_HARMLESS_CAPABILITIES = 0b100_1111_1011
_MAPPING_CAPABILITIES = 0b1100_0000

_OFFLINE = {
    # A look for updates would make a failing test seem to have needed the network.
    "npm_config_update_notifier": "false",
    "NO_UPDATE_NOTIFIER": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "YARN_DISABLE_SELF_UPDATE_CHECK": "true",
    "YARN_ENABLE_TELEMETRY": "0",
    "DENO_NO_UPDATE_CHECK": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "CHECKPOINT_DISABLE": "1",
    "DO_NOT_TRACK": "1",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "NEXT_TELEMETRY_DISABLED": "1",
    "NG_CLI_ANALYTICS": "false",
    "STORYBOOK_DISABLE_TELEMETRY": "1",
    # Installers would try again for a minute before they gave up.
    "npm_config_fetch_retries": "0",
    "PIP_RETRIES": "0",
    "UV_HTTP_RETRIES": "0",
    "CARGO_NET_RETRY": "0",
    "YARN_HTTP_RETRY": "0",
}


class Seen(NamedTuple):
    """What came of a command in a view. Its layers hold a finished command's work only if it is `complete`."""

    end: Finished
    notes: Notes
    complete: bool = False
    filled_disk: bool = False
    obstacle: Obstacle | None = None
    """With this, the command never started."""
    last_folder: bytes = b""


class ViewedCommand(Started):
    """A command that has been started in a view. `folder` is a private one for the layers, which `covers` must hide."""

    def __init__(
        self,
        text: str,
        cwd: str,
        env: Mapping[str, str],
        timeout: float | None,
        writable: Iterable[str],
        covers: Covers,
        folder: str,
        hearing: Hearing = UNHEARD,
        shell: Shell = BASH,
    ) -> None:
        self.env, self.covers, self._folder = env, covers, folder
        capabilities = _capabilities() if os.geteuid() == 0 else 0
        everyone = capabilities & _MAPPING_CAPABILITIES == _MAPPING_CAPABILITIES
        mounts = MountPlan(writable, folder, everyone=everyone)
        self._layers = {real: (upper, _traits(upper)) for real, upper in mounts.layers.items()}
        bash = ShellStart(text, cwd, {**env, **_OFFLINE}, os.fsdecode(SCRATCH), shell)
        known = range(int(kernel_setting("kernel.cap_last_cap") or 63) + 1)
        plan = {
            "argv": [os.fsencode(argument) for argument in bash.argv],
            "cwd": os.fsencode(cwd),
            "env": {os.fsencode(name): os.fsencode(value) for name, value in bash.env.items()},
            "startup": (SCRATCH + b"/" + os.fsencode(STARTUP), bash.startup),
            "mounts": mounts.steps,
            "hidden": {os.fsencode(path): text for path, text in covers.texts.items()},
            "tracked": list(covers.tracked(text)),
            "everyone": everyone,
            "dropped": [number for number in known if not capabilities & _HARMLESS_CAPABILITIES & 1 << number],
            "grace": GRACE,
        }
        os.mkdir(f"{folder}/root")
        with open(f"{folder}/plan", "wb") as file:
            marshal.dump(plan, file)
        process = start([*view_program(), folder], cwd="/", env=env, timeout=timeout, hearing=hearing)
        super().__init__(process, confined=True)

    def used_layers(self) -> dict[str, str]:
        """The upper folder of each real folder that the command changed. What became of the others is no matter."""
        layers = self._layers.items()
        return {real: upper for real, (upper, traits) in layers if _traits(upper) != traits or os.listdir(upper)}

    def notes(self) -> Notes:
        """What has been noted of the command so far."""
        return read_notes(f"{self._folder}/notes")

    def wait(self) -> Seen:
        end = self.process.wait()
        assert end
        notes = self.notes()
        if end.timed_out or end.stopped or end.signal:
            return Seen(end, notes)
        if end.exit_code == DISK_FULL:
            return Seen(end._replace(exit_code=None, stopped=True), notes, filled_disk=True)
        for number, step in notes.get(OBSTACLE, ()):
            return Seen(end, notes, obstacle=obstacle_at(step, number))
        for status, last_folder in notes.get(ENDED, ()):
            code = os.waitstatus_to_exitcode(status)
            end = end._replace(exit_code=code if code >= 0 else None, signal=-code if code < 0 else None)
            return Seen(end, notes, complete=True, last_folder=last_folder)
        why = end.spawn_error or end.stderr.text.strip().rpartition("\n")[2] or "its first process was killed"
        return Seen(end, notes, obstacle=Obstacle(f"the view broke down: {why}", f"check that {sys.executable} starts"))


def _traits(folder: str) -> tuple[Any, ...]:
    status, attributes = os.stat(folder), []
    with suppress(OSError):  # The command may have shut it.
        attributes = [name for name in os.listxattr(folder) if ".overlay." not in name]
    return status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, attributes


def _capabilities() -> int:
    with open("/proc/self/status", errors="replace") as file:
        return next(int(line.split()[1], 16) for line in file if line.startswith("CapEff:"))
