"""Runs the three processes of a view.

    keeper      makes the namespaces, stays outside the view's processes, and watches the disk
    process 1   builds the file system, enters it, starts the command, attends to its calls, and makes notes
    command     has no capability that reaches past files, and no descriptor but its output

What must stay true:

- The command starts only after every step of its confinement has succeeded.
- When the keeper ends by itself, no process of the view is left to write in the layers.
- Inside the view, process 1 holds no folder of the outside and loads no code, since the command controls both.
"""

from __future__ import annotations

import marshal
import os
import struct
import sys

from holdgate.process._libc import libc, write_setting
from holdgate.rehearsal._inside import _notes as kinds
from holdgate.rehearsal._inside._calls import Calls
from holdgate.rehearsal._inside._hiding import HiddenFiles, HiddenProcesses
from holdgate.rehearsal._inside._mounts import build, refresh
from holdgate.rehearsal._inside._notes import DISK_FULL, PROCESSES, Notebook
from holdgate.rehearsal._inside._tracked import TrackedFiles
from holdgate.rehearsal._inside._watching import WATCHED, WATCHED_WITH, Watcher, arguments_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any
else:
    import _signal as signal

_NAMESPACES = 0x10000000 | 0x00020000 | 0x40000000 | 0x20000000 | 0x08000000  # User, mount, network, PID and IPC.
_SET_PARENT_DEATH_SIGNAL, _SET_DUMPABLE, _DROP_FROM_BOUNDING_SET, _SET_NO_NEW_PRIVS = 1, 4, 24, 38
_CLOSE_RANGE, _ON_EXEC = 436, 4
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_RESERVE = 1 << 30
_RESERVED_FILES = 10_000


def main(folder: bytes) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(folder + b"/plan", "rb") as file:
        plan = marshal.load(file)
    os.unlink(folder + b"/plan")  # It holds the environment.
    notes = Notebook(os.open(folder + b"/notes", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        least = _least_room(folder)
        _enter_namespaces(plan["everyone"])
        outer_pid = os.getpid()
        if first := os.fork():
            os._exit(_keep(first, folder, least))
        libc("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        # Scripts name temporary files after `$$`, which would otherwise be the same for every command.
        processes = HiddenProcesses(notes, last=outer_pid)
        layers = build(folder + b"/root", plan["mounts"])
        hidden = _confine(plan)
        calls = Calls(WATCHED, WATCHED_WITH)
        watcher = Watcher(notes, processes, plan["argv"][1:3], everyone=plan["everyone"])
        tracked = [TrackedFiles(calls, plan["env"], *each) for each in plan["tracked"]]
        hidden.start_watching()
        watcher.shell = calls.start(plan["argv"], plan["env"], plan["cwd"], watcher)
    except OSError as error:
        notes.add(kinds.OBSTACLE, error.errno, os.fsdecode(error.filename or ""))
        os._exit(1)
    while (status := calls.wait(watcher.shell, 1)) is None:
        processes.note_looks()
        if not watcher.is_busy:
            refresh(layers)
        watcher.is_busy = False
    if calls.any_outlasts(plan["grace"]):
        for pid in map(int, filter(bytes.isdigit, os.listdir(PROCESSES))):
            if pid != 1 and (arguments := arguments_of(pid)):
                notes.add(kinds.LEFT, arguments)
        calls.end_all(plan["grace"])
    processes.note_looks(at_end=True)
    _note_unmet(notes)
    for each in tracked:
        each.restore(notes)
    calls.end_all(0)
    for path in hidden.opened():
        notes.add(kinds.OPENED, path)
    notes.add(kinds.ENDED, status, watcher.last_folder if os.path.isdir(watcher.last_folder) else b"")
    os._exit(0)


def _enter_namespaces(everyone: bool) -> None:
    """Enter new namespaces, with the same ids. With `everyone`, as for root, other users' ids exist there too."""
    if not everyone:
        user, group = os.geteuid(), os.getegid()
        libc("unshare", _NAMESPACES, about="making namespaces")
        try:
            write_setting("/proc/self/setgroups", b"deny")
            write_setting("/proc/self/uid_map", b"%d %d 1" % (user, user))
            write_setting("/proc/self/gid_map", b"%d %d 1" % (group, group))
        except OSError as error:
            raise OSError(error.errno, error.strerror, "mapping ids") from None
        return
    # Only a process that stays outside may write such a map.
    keeper, (waiting, entered) = os.getpid(), os.pipe()
    if (mapper := os.fork()) == 0:
        code = 1
        try:
            os.close(entered)
            os.read(waiting, 1)
            for name in ("uid_map", "gid_map"):
                with open(f"/proc/self/{name}", "rb") as file:
                    ranges = [line.split() for line in file]
                write_setting(f"/proc/{keeper}/{name}", b"\n".join(b" ".join([r[0], r[0], r[2]]) for r in ranges))
            code = 0
        finally:
            os._exit(code)
    try:
        libc("unshare", _NAMESPACES, about="making namespaces")
    finally:
        os.close(entered)
        failed = os.waitpid(mapper, 0)[1]
    if failed:
        raise OSError(1, os.strerror(1), "mapping ids")


def _least_room(folder: bytes) -> tuple[int, int]:
    """The free blocks and inodes that the command must leave. On a disk that is nearly full, it may use half."""
    disk = os.statvfs(folder)
    blocks = min(_RESERVE // disk.f_frsize, disk.f_blocks // 10, disk.f_bavail // 2)
    return blocks, min(_RESERVED_FILES, disk.f_files // 10, disk.f_favail // 2)


def _keep(first: int, folder: bytes, least: tuple[int, int]) -> int:
    """Wait for process 1, which ends only when all of the view's processes have."""
    while True:
        heard = signal.sigtimedwait([signal.SIGTERM, signal.SIGCHLD], 0.02)
        ended = os.waitpid(first, os.WNOHANG)[0]
        disk = os.statvfs(folder)
        full = disk.f_bavail < least[0] or disk.f_favail < least[1]
        if not ended and (full or (heard and heard.si_signo == signal.SIGTERM)):
            os.kill(first, signal.SIGKILL)
            ended = os.waitpid(first, 0)[0]
        if ended:
            return DISK_FULL if full else 0


def _confine(plan: dict[str, Any]) -> HiddenFiles:
    about = "starting the loopback interface"
    probe = libc("socket", 2, 2, 0, about=about)
    libc("ioctl", probe, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP), about=about)
    os.close(probe)
    sys.meta_path.clear()
    hidden = HiddenFiles(plan["hidden"])
    with open(plan["startup"][0], "wb") as file:
        file.write(plan["startup"][1])
    # Through the outside's /dev/null, root could change that device's mode.
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    libc("syscall", _CLOSE_RANGE, 3, 0xFFFFFFFF, _ON_EXEC, about="closing descriptors")
    for capability in plan["dropped"]:
        libc("prctl", _DROP_FROM_BOUNDING_SET, capability, 0, 0, 0, about="dropping capabilities")
    libc("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    libc("prctl", _SET_DUMPABLE, 0, 0, 0, 0)
    return hidden


def _note_unmet(notes: Notebook) -> None:
    for source, target, _, is_link in list(notes.of(kinds.CROSSED)):
        if os.path.lexists(source) and not (is_link and os.path.lexists(target)):
            notes.add(kinds.UNMET, source)
