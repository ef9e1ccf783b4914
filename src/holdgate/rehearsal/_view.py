"""Starts a command in a view, where it sees the machine's files, and what it writes goes into layers of its own.

It has no network but its own loopback, and no other process, socket, pipe or device to reach. It needs no privilege.
`_mount_plan.py` plans its file system, and `_inside/` builds it and runs the command.
"""

import errno
import marshal
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from holdgate.process._bash import BASH, PLACE, STARTUP, Shell, ShellStart, Started
from holdgate.process._bpf import MACHINES, this_machine
from holdgate.process._runner import GRACE, UNHEARD, Finished, Hearing
from holdgate.rehearsal._inside._main import DISK_FULL
from holdgate.rehearsal._inside._mounts import SCRATCH
from holdgate.rehearsal._mount_plan import MountPlan
from holdgate.rehearsal._reach import reached_for
from holdgate.rehearsal._seccomp import call_numbers, view_filter

_START = (
    "import os, sys; sys.path.append(sys.argv[1]); from holdgate.rehearsal._inside._main import main; "
    "sys.path.pop(); main(os.fsencode(sys.argv[2]))"
)
_ABOVE_PACKAGE = os.path.abspath(os.path.join(__file__, "..", "..", ".."))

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


class Obstacle(NamedTuple):
    """Why there is no view, and what would cure that."""

    cause: str
    cure: str


class Seen(NamedTuple):
    """What came of a command in a view. Its layers hold a finished command's work only if it is `complete`."""

    end: Finished
    complete: bool = False
    filled_disk: bool = False
    obstacle: Obstacle | None = None
    """With this, the command never started."""
    reached: tuple[str, ...] = ()
    last_folder: bytes = b""


class Places(NamedTuple):
    """Real paths. `layers` and `scaffold` are private folders on one file system, which `hidden` must cover."""

    writable: Iterable[str]
    hidden: Iterable[str]
    layers: str
    """Gets the upper folders."""
    scaffold: str
    """Gets what is of no use once the command has been waited for."""


class ViewedCommand(Started):
    """A command that has been started in a view."""

    confined = True

    def __init__(
        self,
        text: str,
        cwd: str,
        env: Mapping[str, str],
        timeout: float | None,
        places: Places,
        hearing: Hearing = UNHEARD,
        shell: Shell = BASH,
    ) -> None:
        super().__init__(timeout)
        capabilities = _capabilities() if os.geteuid() == 0 else 0
        everyone = capabilities & _MAPPING_CAPABILITIES == _MAPPING_CAPABILITIES
        mounts = MountPlan(places.writable, places.layers, places.scaffold, everyone=everyone)
        self._layers = {real: (upper, os.stat(upper).st_mode) for real, upper in mounts.layers.items()}
        self._folder = folder = places.scaffold
        bash = ShellStart(text, cwd, {**env, **_OFFLINE}, os.fsdecode(SCRATCH), shell)
        known = range(int(_setting("kernel.cap_last_cap") or 63) + 1)
        plan = {
            "argv": [os.fsencode(argument) for argument in bash.argv],
            "cwd": os.fsencode(cwd),
            "env": {os.fsencode(name): os.fsencode(value) for name, value in bash.env.items()},
            "files": {os.fsencode(STARTUP): bash.startup},
            "answer": os.fsencode(PLACE),
            "mounts": mounts.steps,
            "hidden": [os.fsencode(path) for path in places.hidden],
            "everyone": everyone,
            "dropped": [number for number in known if not capabilities & _HARMLESS_CAPABILITIES & 1 << number],
            "filter": view_filter(this_machine()),
            "calls": call_numbers(this_machine()),
            "grace": GRACE,
        }
        os.mkdir(f"{folder}/root")
        with open(f"{folder}/plan", "wb") as file:
            marshal.dump(plan, file)
        self.launch([sys.executable, "-I", "-S", "-c", _START, _ABOVE_PACKAGE, folder], "/", dict(env), hearing=hearing)

    def used_layers(self) -> dict[str, str]:
        """The upper folder of each real folder that the command changed. What became of the others is no matter."""
        layers = self._layers.items()
        return {real: upper for real, (upper, mode) in layers if os.stat(upper).st_mode != mode or os.listdir(upper)}

    def wait(self) -> Seen:
        end = self.process.wait()
        assert end
        report: dict[str, Any] = {}
        with suppress(OSError, EOFError, ValueError), open(f"{self._folder}/report", "rb") as file:
            report = marshal.load(file)
        if end.timed_out or end.stopped or end.signal:
            return Seen(end)
        if end.exit_code == DISK_FULL:
            return Seen(end._replace(exit_code=None, stopped=True), filled_disk=True)
        if "errno" in report:
            return Seen(end, obstacle=_obstacle(report["step"], report["errno"]))
        if "status" not in report:
            why = end.spawn_error or end.stderr.text.strip().rpartition("\n")[2] or "its first process was killed"
            return Seen(end, obstacle=Obstacle(f"the view broke down: {why}", f"check that {sys.executable} starts"))
        code = os.waitstatus_to_exitcode(report["status"])
        end = end._replace(exit_code=code if code >= 0 else None, signal=-code if code < 0 else None)
        output = [part.decode(errors="replace") for each in (end.stderr, end.stdout) for part in (each.data, each.tail)]
        reached = tuple(reached_for(report["tried"], report["bound"], output))
        return Seen(end, complete=True, reached=reached, last_folder=report["answer"])


def unfit_system() -> Obstacle | None:
    """What rules out a view without a trial."""
    if sys.platform != "linux":
        return Obstacle("it needs Linux", "run the agent in a Linux virtual machine or container")
    if this_machine() not in MACHINES:
        return Obstacle(f"it needs a 64-bit Python on {' or '.join(MACHINES)}", "use such a machine")
    return None


def _capabilities() -> int:
    with open("/proc/self/status", errors="replace") as file:
        return next(int(line.split()[1], 16) for line in file if line.startswith("CapEff:"))


def _setting(name: str) -> str:
    with suppress(OSError), open(f"/proc/sys/{name.replace('.', '/')}") as file:
        return file.read().strip()
    return ""


def _obstacle(step: str, number: int) -> Obstacle:
    failure = f"{step or 'starting the command'} failed: {os.strerror(number)}"
    refused = number in (errno.EPERM, errno.EACCES, errno.ENOSPC)
    if refused and step == "making namespaces":
        for name, wanted in (("user.max_user_namespaces", 15000), ("kernel.unprivileged_userns_clone", 1)):
            if _setting(name) == "0":
                return Obstacle(
                    f"user namespaces are switched off ({name} is 0)", f"run `sysctl {name}={wanted}` as root"
                )
    if refused and _setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return Obstacle(
            f"AppArmor restricts user namespaces ({failure})",
            f"give {os.path.realpath(sys.executable)} an AppArmor profile with the rule `userns,`, or run "
            "`sysctl kernel.apparmor_restrict_unprivileged_userns=0` as root",
        )
    if refused and step in ("making namespaces", "mapping ids", "mounting", "mounting /proc"):
        return Obstacle(
            f"a container or sandbox around this process refuses user namespaces, or mounts in them ({failure})",
            "run outside it, or start Docker with `--security-opt seccomp=unconfined --security-opt "
            "apparmor=unconfined --security-opt systempaths=unconfined`",
        )
    if step.startswith("mounting an overlay"):
        return Obstacle(
            failure,
            "use Linux 5.12 or later, and point XDG_STATE_HOME at a local disk (in Docker, a volume), since an overlay "
            "cannot keep its layers on a network file system or on another overlay",
        )
    return Obstacle(failure, "use Linux 5.12 or later, with user namespaces, overlayfs and seccomp")
