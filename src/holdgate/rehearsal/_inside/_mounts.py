"""Builds the view's file system from the steps that `rehearsal/_mount_plan.py` planned, and enters it."""

from __future__ import annotations

import errno
import os
import stat
import struct

from holdgate.process._libc import libc
from holdgate.rehearsal._inside._notes import PROCESSES, SCRATCH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_READ_ONLY, _NO_SET_ID, _NO_DEVICES, _NO_PROGRAMS = 1, 2, 4, 8  # The same for `mount` and `mount_setattr`.
_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_PLAIN = _NO_SET_ID | _NO_DEVICES
_MOUNT_SETATTR, _HERE, _WHOLE_TREE = 442, -100, 0x8000
_FSPICK, _CLOSE_ON_EXEC, _FSCONFIG, _RECONFIGURE = 433, 1, 431, 7

_DEVICES = (b"null", b"zero", b"full", b"random", b"urandom", b"tty")
_DEVICE_LINKS = {
    b"fd": b"/proc/self/fd",
    b"stdin": b"/proc/self/fd/0",
    b"stdout": b"/proc/self/fd/1",
    b"stderr": b"/proc/self/fd/2",
    b"ptmx": b"pts/ptmx",
}
OUT_OF_SIGHT = (errno.ENOENT, errno.EACCES, errno.ENOTDIR)


def build(stage: bytes, steps: list[tuple[Any, ...]]) -> list[int]:
    """Put a new root together in memory at `stage`, and make it this process's root. Returns what `refresh` needs."""
    _mount(None, b"/", None, _RECURSIVE | _PRIVATE)
    _mount(b"tmpfs", stage, b"tmpfs", _PLAIN, b"mode=755")
    umask = os.umask(0o022)
    builder = _Builder(stage)
    builder.add_system_folders()
    for name, *arguments in steps:
        getattr(builder, name)(*arguments)
    for frame in builder.frames:
        _restrict(frame, _READ_ONLY)
    os.umask(umask)
    # The kernel refuses a user namespace to a process with a changed root, so nothing inside can mount anything.
    os.chroot(builder.root)
    os.chdir("/")
    return builder.layers


def refresh(layers: list[int]) -> None:
    """Show the files that the outside has made or replaced meanwhile, since the command may be waiting for one.

    An overlay remembers what it has looked up, until it is configured again. That can renumber its folders, so it is
    not for a command that is working through them.
    """
    for layer in layers:
        try:  # noqa: SIM105
            libc("syscall", _FSCONFIG, layer, _RECONFIGURE, None, None, 0)
        except OSError:
            pass


class _Builder:
    """Carries out the steps, each by the method of its name. A path is the same inside the view and outside."""

    def __init__(self, stage: bytes) -> None:
        self.root, self._empty, self._stand_ins = stage + b"/root", stage + b"/empty", stage + b"/stand-ins"
        self.frames: list[bytes] = []
        self.layers: list[int] = []
        os.mkdir(self._empty)
        self.frame(b"")

    def _folder(self, path: bytes) -> None:
        os.makedirs(self.root + path, exist_ok=True)

    def link(self, path: bytes, target: bytes) -> None:
        os.symlink(target, self.root + path)

    def dead_socket(self, path: bytes) -> None:
        """A client that finds it will try it, and so be noticed."""
        os.mknod(self.root + path, stat.S_IFSOCK | 0o666)

    def frame(self, path: bytes) -> None:
        """An empty folder that later steps may fill. As a mount of its own, it is no part of any layer."""
        self._folder(path)
        _mount(b"tmpfs", self.root + path, b"tmpfs", _PLAIN, b"mode=755")
        self.frames.append(self.root + path)

    def bind(self, path: bytes, is_folder: bool) -> None:
        """Show the very file or folder, read-only."""
        target = self.root + path
        try:
            if os.path.lexists(path) and not os.path.lexists(target):
                os.mkdir(target) if is_folder else os.mknod(target)
            _mount(path, target, None, _BIND | _RECURSIVE)
        except OSError as error:
            if error.errno not in OUT_OF_SIGHT:
                raise
        else:
            _restrict(target, _READ_ONLY | _PLAIN, _WHOLE_TREE)

    def mirror(self, path: bytes) -> None:
        """Show a folder through a read-only overlay, in which its sockets and pipes lead nowhere."""
        self._folder(path)
        try:
            self._overlay(path, _READ_ONLY, b"lowerdir=%s:%s", self._empty, path)
        except OSError:
            self.frame(path)

    def layer(self, path: bytes, upper: bytes, work: bytes, entries: dict[bytes, str] | None) -> None:
        """Show a folder through a writable overlay.

        With `entries`, the overlay lies on stand-ins: each is a "copy", or a "folder" or "file" to mount on.
        """
        self._folder(path)
        lower = path
        if entries is not None:
            lower = b"%s/%s" % (self._stand_ins, os.path.basename(upper))
            os.makedirs(lower)
            # A mount point is made even if its entry has gone by now. Else its step would make it in the upper folder.
            for name, kind in entries.items():
                if kind == "copy":
                    _copy(path + b"/" + name, lower + b"/" + name)
                else:
                    (os.mkdir if kind == "folder" else os.mknod)(lower + b"/" + name)
        # Without `volatile`, taking the overlay down would wait for the whole disk to be synced.
        try:
            self._overlay(path, 0, b"lowerdir=%s,upperdir=%s,workdir=%s,volatile", lower, upper, work)
            self.layers.append(libc("syscall", _FSPICK, _HERE, self.root + path, _CLOSE_ON_EXEC, about="mounting"))
        except FileNotFoundError:  # It has been removed since the plan was made.
            self.frame(path)

    def add_system_folders(self) -> None:
        devices = self.root + b"/dev"
        for path in (b"/dev/pts", b"/dev/shm", SCRATCH):
            self._folder(path)
        _mount(b"devpts", devices + b"/pts", b"devpts", _NO_SET_ID | _NO_PROGRAMS, b"newinstance,ptmxmode=666")
        _mount(b"tmpfs", devices + b"/shm", b"tmpfs", _PLAIN, b"mode=1777,size=25%")
        _mount(b"tmpfs", self.root + SCRATCH, b"tmpfs", _PLAIN, b"mode=700,size=64m")
        for path in (b"/proc", PROCESSES):
            self._folder(path)
            # Read-only, since root needs no capability to write the kernel's settings there.
            _mount(b"proc", self.root + path, b"proc", _READ_ONLY | _PLAIN | _NO_PROGRAMS, about="mounting /proc")
        for name in _DEVICES:
            if os.path.exists(b"/dev/" + name):
                os.mknod(devices + b"/" + name)
                _mount(b"/dev/" + name, devices + b"/" + name, None, _BIND)
                _restrict(devices + b"/" + name, _READ_ONLY)
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, devices + b"/" + name)

    def _overlay(self, path: bytes, flags: int, options: bytes, *folders: bytes) -> None:
        # Named by descriptor, a folder may have commas and colons in its path.
        opened: list[int] = []
        try:
            opened.extend(os.open(folder, os.O_PATH | os.O_DIRECTORY) for folder in folders)
            options = options % tuple(b"/proc/self/fd/%d" % number for number in opened) + b",userxattr"
            about = f"mounting an overlay on {os.fsdecode(path)}"
            _mount(b"overlay", self.root + path, b"overlay", flags | _PLAIN, options, about)
        finally:
            for number in opened:
                os.close(number)


def _copy(real: bytes, copy: bytes) -> None:
    try:
        status = os.lstat(real)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(real), copy)
            return
        with open(real, "rb") as source, open(copy, "wb") as target:
            target.write(source.read())
    except OSError as error:
        if error.errno not in OUT_OF_SIGHT:
            raise
        return
    os.chmod(copy, stat.S_IMODE(status.st_mode))
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def cover_folder(path: bytes) -> None:
    _mount(b"tmpfs", path, b"tmpfs", _READ_ONLY | _PLAIN, b"mode=755")


def cover_file(path: bytes, stand_in: bytes) -> None:
    _mount(stand_in, path, None, _BIND)


def _mount(
    source: bytes | None, target: bytes, kind: bytes | None, flags: int, options: bytes | None = None, about: str = ""
) -> None:
    libc("mount", source, target, kind, flags, options, about=about or "mounting")


def _restrict(path: bytes, flags: int, reach: int = 0) -> None:
    attributes = struct.pack("=QQQQ", flags, 0, 0, 0)
    libc("syscall", _MOUNT_SETATTR, _HERE, path, reach, attributes, len(attributes), about="making mounts read-only")
