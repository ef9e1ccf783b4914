"""Tells whether any of a child's descendants is left, and signals them all.

Each inherits the reading end of a pipe, the token, whose writing end stays here. So the pipe tells when the last of
them has gone, shows in /proc who they are, and lets the kernel end them if this process is killed.
"""

import fcntl
import os
import select
import signal
from contextlib import suppress

_FIRST_TOKEN = 100  # Clear of the descriptors that scripts open by number.


class Family:
    def __init__(self) -> None:
        self._leader: int | None = None
        # `_descends` needs the kept end to have the higher number, and to be in place before the token is.
        self.token = _moved(os.open(os.devnull, os.O_RDONLY), _FIRST_TOKEN)
        try:
            reading, writing = os.pipe()
        except OSError:
            os.close(self.token)
            raise
        self._kept = _moved(writing, self.token + 1)
        os.dup2(reading, self.token, inheritable=False)
        os.close(reading)
        self._name = f"pipe:[{os.fstat(self._kept).st_ino}]"

    def found(self, leader: int) -> None:
        """Note the child that has inherited the token. It leads a session."""
        self._leader = leader
        with suppress(AttributeError, OSError):  # Only Linux can choose the signal.
            fcntl.fcntl(self.token, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(self.token, fcntl.F_SETOWN, -leader)
            fcntl.fcntl(self.token, fcntl.F_SETFL, os.O_ASYNC)
        os.close(self.token)

    def wait(self, seconds: float) -> bool:
        """Whether every holder of the token has gone by then."""
        poller = select.poll()
        poller.register(self._kept, select.POLLHUP)
        return bool(poller.poll(seconds * 1000))

    def signal(self, number: int, *, search: bool) -> None:
        """Signal the process group, and with `search` those that have left it, as `timeout` and `setsid` do."""
        assert self._leader
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader, number)
        if search and os.path.isdir("/proc/self"):
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                with suppress(OSError):
                    if os.getpgid(pid) != self._leader and (os.getsid(pid) == self._leader or self._descends(pid)):
                        os.kill(pid, number)

    def close(self) -> None:
        if self._leader is None:
            os.close(self.token)
        os.close(self._kept)

    def _descends(self, pid: int) -> bool:
        # A fork of this process that was made during the spawn holds the token too, but with the other end. Before it
        # runs its own program it closes both, from the lowest up. So once it lacks that end, it lacks the token too.
        return not self._holds(pid, self._kept) and self._holds(pid, self.token)

    def _holds(self, pid: int, descriptor: int) -> bool:
        try:
            return os.readlink(f"/proc/{pid}/fd/{descriptor}") == self._name
        except FileNotFoundError:
            return False


def _moved(descriptor: int, lowest: int) -> int:
    """The descriptor under a number from `lowest` on, if the limit on open files allows that."""
    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, lowest)
    except OSError:
        return descriptor
    os.close(descriptor)
    return moved
