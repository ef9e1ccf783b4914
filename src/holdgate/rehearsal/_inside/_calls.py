"""Runs programs in the view under the seccomp filter, and attends to the system calls that it reports.

Safety rests on the namespaces, and on the calls that are refused whatever their attendant says, so fooling that gains
nothing. Process 1 itself is not under the filter.
"""

from __future__ import annotations

import _socket
import ctypes
import errno
import marshal
import os
import select
import struct
import time

from holdgate.process import _bpf as bpf
from holdgate.process._libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable

    Attendant = Callable[[str, int, list[int]], int | None]
    """Is given a call's name, its thread and its arguments. The call goes on, unless it returns an error number."""
else:
    import _signal as signal

_SET_FILTER, _NEW_LISTENER, _ONLY_FATAL_SIGNALS = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS, _WAKE_AT_ONCE, _CONTINUE = 0xC0502100, 0xC0182101, 0x40082104, 1, 1
_NOTICE = struct.Struct("=QIIiIQ6Q")

FOREIGN = "foreign"
"""The name of every call of another architecture."""
REFUSALS = {
    FOREIGN: (errno.EACCES, "32-bit system calls"),
    "io_uring_setup": (errno.ENOSYS, "io_uring"),  # It would make sockets behind the filter's back.
    "socket": (errno.EAFNOSUPPORT, "a special kind of socket"),
    **dict.fromkeys(["add_key", "request_key", "keyctl"], (errno.ENOSYS, "the kernel's keyrings")),
}
"""The reported calls that never run, since namespaces do not contain them, each with its error and its words."""
# Unix, IPv4, IPv6 and netlink. Others, such as a virtual machine's line to its host, ignore network namespaces.
_FAMILIES = (1, 2, 10, 16)


class Calls:
    """The filter reports the refused calls, the `watched` ones, and those whose argument has one of the given bits."""

    def __init__(self, watched: list[str], watched_with: dict[str, tuple[int, int]]) -> None:
        calls = {
            name: [bpf.load(argument), bpf.step(bpf.IF_ANY_BIT, bits, skip_if_not=1), bpf.REPORT, bpf.ALLOW]
            for name, (argument, bits) in watched_with.items()
        }
        calls["socket"] = [bpf.load(0), *bpf.allowing(*_FAMILIES), bpf.REPORT]
        calls |= {name: [bpf.REPORT] for name in (*watched, *REFUSALS) if name not in calls}
        self._program = bpf.program(machine := bpf.this_machine(), calls, foreign=bpf.REPORT)
        self._architecture, self._numbers = bpf.MACHINES[machine], bpf.call_numbers(machine)
        self._names = {number: name for name, number in self._numbers.items()}
        self._children = libc("signalfd", -1, struct.pack("=Q120x", 1 << (signal.SIGCHLD - 1)), os.O_CLOEXEC)
        self._poller = select.poll()
        self._poller.register(self._children, select.POLLIN)
        self._attendants: dict[int, Attendant] = {}
        self._statuses: dict[int, int | None] = {}
        self._anyone_left = False

    def start(
        self, argv: list[bytes], env: dict[bytes, bytes], cwd: bytes, attendant: Attendant, output: int | None = None
    ) -> int:
        """Start a program, and return its process id. It starts only once the filter is in place."""
        program, (ours, theirs) = _found(argv[0], env), _socket.socketpair()
        if (pid := os.fork()) == 0:
            try:
                _prepare_child(cwd, output)
                listener = struct.pack("i", self._install_filter())
                theirs.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener)])
                os.execve(program, argv, env)
            except OSError as error:
                os.write(2, b"%s: %s\n" % (argv[0], os.strerror(error.errno or 0).encode()))
                theirs.send(marshal.dumps((error.errno, "", error.filename)))
            finally:
                os._exit(126)
        theirs.close()
        said, sent, _, _ = ours.recvmsg(8192, 64, _socket.MSG_CMSG_CLOEXEC)
        ours.close()
        if not sent:
            raise OSError(*marshal.loads(said)) if said else OSError(errno.ECHILD, "")
        [descriptor] = struct.unpack("i", sent[0][2])
        _ask(descriptor, _SET_FLAGS, _WAKE_AT_ONCE)
        self._poller.register(descriptor, select.POLLIN)
        self._attendants[descriptor], self._statuses[pid], self._anyone_left = attendant, None, True
        return pid

    def wait(self, pid: int, seconds: float) -> int | None:
        """The wait status of a program that was started, unless it still runs after this time."""
        deadline = time.monotonic() + seconds
        while self._statuses[pid] is None and (left := deadline - time.monotonic()) > 0:
            self._step(left * 1000)
        return self._statuses[pid]

    def any_outlasts(self, seconds: float) -> bool:
        """Whether some process is still left after this time."""
        deadline = time.monotonic() + seconds
        while self._anyone_left and (left := deadline - time.monotonic()) > 0:
            self._step(left * 1000)
        return self._anyone_left

    def end_all(self, grace: float) -> None:
        """Return once no process is left. SIGTERM comes first, so that they can remove their locks."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            try:  # noqa: SIM105
                os.kill(-1, number)
            except ProcessLookupError:
                pass
            self.any_outlasts(grace if number == signal.SIGTERM else 3600)

    def _install_filter(self) -> int:
        buffer = ctypes.create_string_buffer(self._program)
        header = struct.pack("HP", len(self._program) // 8, ctypes.addressof(buffer))
        seccomp, about = self._numbers["seccomp"], "installing a seccomp filter"
        try:
            return libc("syscall", seccomp, _SET_FILTER, _NEW_LISTENER | _ONLY_FATAL_SIGNALS, header)
        except OSError:  # Before Linux 5.19.
            return libc("syscall", seccomp, _SET_FILTER, _NEW_LISTENER, header, about=about)

    def _step(self, milliseconds: float) -> None:
        for descriptor, events in self._poller.poll(milliseconds):
            if descriptor == self._children:
                self._reap()
            elif events & select.POLLIN:
                self._answer(descriptor)
            else:  # Nobody is under this filter any more.
                self._poller.unregister(descriptor)

    def _reap(self) -> None:
        os.read(self._children, 4096)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._statuses:
                    self._statuses[ended[0]] = ended[1]
        except ChildProcessError:
            self._anyone_left = False

    def _answer(self, listener: int) -> None:
        notice = ctypes.create_string_buffer(_NOTICE.size)
        if not _ask(listener, _RECEIVE, notice):
            return
        id, pid, _, number, architecture, _, *arguments = _NOTICE.unpack(notice.raw)
        name = self._names.get(number, FOREIGN) if architecture == self._architecture else FOREIGN
        try:
            error = self._attendants[listener](name, pid, arguments)
        except (OSError, ValueError, LookupError, OverflowError, RecursionError, struct.error):
            error = None  # The call itself will tell the command what is wrong.
        error = REFUSALS[name][0] if name in REFUSALS else error
        _ask(listener, _SEND, struct.pack("=QqiI", id, 0, -(error or 0), 0 if error else _CONTINUE))


def _ask(listener: int, request: int, argument: object) -> bool:
    """False if the caller has gone meanwhile, or the kernel is too old for the request."""
    try:
        libc("ioctl", listener, request, argument)
    except OSError:
        return False
    return True


def _found(name: bytes, env: dict[bytes, bytes]) -> bytes:
    for folder in env.get(b"PATH", os.fsencode(os.defpath)).split(b":"):
        if os.path.isfile(path := os.path.join(folder, name)) and os.access(path, os.X_OK):
            return path
    raise OSError(errno.ENOENT, "", b"finding " + name)


def _prepare_child(cwd: bytes, output: int | None) -> None:
    os.setsid()  # In a session of its own, its `kill 0` cannot reach the keeper.
    os.chdir(cwd)
    if output is not None:
        os.dup2(output, 1)
        os.dup2(0, 2)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
