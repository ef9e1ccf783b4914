"""Tells why a system gives no view, and what would cure that."""

import errno
import os
import sys
from contextlib import suppress
from typing import NamedTuple

from holdgate.core._json import digest
from holdgate.process._bpf import MACHINES, this_machine

_ABOVE_PACKAGE = os.path.abspath(os.path.join(__file__, "..", "..", ".."))
_START = (
    f"import os, sys; sys.path.append({_ABOVE_PACKAGE!a}); from holdgate.rehearsal._inside._main import main; "
    "sys.path.pop(); main(os.fsencode(sys.argv[1]))"
)
_LAUNCHERS = "/usr/local/libexec"
_WITHOUT_ROOT = "without root, `holdgate hook --install --ask-less` asks less with no rehearsal"


class Obstacle(NamedTuple):
    """Why there is no view, and what would cure that."""

    cause: str
    cure: str
    commands: str = ""
    """Lines that are ready to paste into a shell."""


def unfit_system() -> Obstacle | None:
    """What rules out a view without a trial."""
    if sys.platform != "linux":
        return Obstacle("it needs Linux", "run the agent in a Linux virtual machine or container")
    if this_machine() not in MACHINES:
        return Obstacle(f"it needs a 64-bit Python on {' or '.join(MACHINES)}", "use such a machine")
    return None


def view_program() -> list[str]:
    """The arguments that start `_inside/`: the launcher that AppArmor knows, if the user has installed it."""
    return [_launcher()] if os.access(_launcher(), os.X_OK) else [sys.executable, "-IS", "-c", _START]


def kernel_setting(name: str) -> str:
    with suppress(OSError), open(f"/proc/sys/{name.replace('.', '/')}") as file:
        return file.read().strip()
    return ""


def obstacle_at(step: str, number: int) -> Obstacle:
    """The obstacle that made a step fail with this error number."""
    failure = f"{step or 'starting the command'} failed: {os.strerror(number)}"
    refused = number in (errno.EPERM, errno.EACCES, errno.ENOSPC)
    if refused and step == "making namespaces":
        for name, wanted in (("user.max_user_namespaces", 15000), ("kernel.unprivileged_userns_clone", 1)):
            if kernel_setting(name) == "0":
                cure = f"run `sysctl {name}={wanted}` as root; {_WITHOUT_ROOT}"
                return Obstacle(f"user namespaces are switched off ({name} is 0)", cure)
    if refused and kernel_setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return Obstacle(
            f"AppArmor restricts user namespaces ({failure})",
            f"allow them to holdgate's launcher alone, with the lines that `holdgate doctor` prints; {_WITHOUT_ROOT}",
            _apparmor_commands(),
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
    if step.startswith("finding "):
        return Obstacle(failure, "install it, or put it on the PATH")
    return Obstacle(failure, "use Linux 5.12 or later, with user namespaces, overlayfs and seccomp")


def _launcher() -> str:
    """The launcher's path. Each installation has its own, since it names the Python and the package."""
    return f"{_LAUNCHERS}/holdgate-view-{digest([os.path.realpath(sys.executable), _START])[:8]}"


def _apparmor_commands() -> str:
    """AppArmor ties a profile to a script's path, so other programs that this Python runs gain nothing."""
    launcher = _launcher()
    name = os.path.basename(launcher)
    return f"""\
sudo install -D -m 755 /dev/stdin {launcher} <<'END'
#!{os.path.realpath(sys.executable)} -IS
{_START}
END
sudo install -m 644 /dev/stdin /etc/apparmor.d/{name} <<'END'
abi <abi/4.0>,
profile {name} {launcher} flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser -r /etc/apparmor.d/{name}"""
