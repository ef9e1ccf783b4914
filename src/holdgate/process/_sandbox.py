"""Confines a child with Landlock: it may write in one folder only, and has no network.

Landlock, seccomp and capabilities all bind the thread that sets them, and its children. So a thread that lives only
for this confines itself and spawns. No Python runs between fork and exec, as it would in a `preexec_fn`.
"""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

from holdgate.process import _bpf as bpf
from holdgate.process._libc import libc

T = TypeVar("T")

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_SET_SECCOMP, _SECCOMP_FILTER, _SET_NO_NEW_PRIVS = 22, 2, 38

_WRITE_FILE, _TRUNCATE, _MAKE_DEVICE = 1 << 1, 1 << 14, 1 << 6 | 1 << 11
# What each version of Landlock's interface adds to the three sets of rights: files, network, and scopes.
_RIGHTS = {
    1: (_WRITE_FILE | 0b1_1111_1111_0000, 0, 0),  # Writing a file; making and removing every kind of entry.
    2: (1 << 13, 0, 0),  # Moving and linking between folders.
    3: (_TRUNCATE, 0, 0),
    4: (0, 0b11, 0),  # TCP.
    5: (1 << 15, 0, 0),  # Commands to devices.
    6: (0, 0, 0b11),  # Abstract Unix sockets and signals that lead outside.
    9: (1 << 16, 0, 0),  # Unix sockets by path.
    10: (0, 0b1100, 0),  # UDP.
}
_SINKS = ("/dev/null", "/dev/zero", "/dev/full")

_CAPABILITIES_V3 = 0x20080522
_READING_CAPABILITIES = 1 << 1 | 1 << 2 | 1 << 34  # DAC_OVERRIDE, DAC_READ_SEARCH and SYSLOG.

# A seccomp filter refuses what Landlock lets through: a file's mode, owner and times, and sockets on older kernels.
# io_uring would do all that behind the filter's back. For a moment the thread that spawns is as confined as its child,
# so Landlock would let ptrace and its kin reach the gate.
_REFUSED = """chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat setxattr lsetxattr
    fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat file_setattr truncate io_uring_setup ptrace
    process_vm_readv process_vm_writev pidfd_getfd""".split()

# Calls that are refused unless these arguments have these values.
_NARROWED = {
    "socket": {0: 16},  # Netlink alone, over which `ip addr` and `ss` ask the kernel.
    "utimensat": {1: 0, 2: 0},  # An open file and the present time: what `touch` needs in the temporary folder.
}

# A pair of datagram sockets can still send to any named socket, so only the connected kinds are allowed.
_KIND_BITS, _STREAM, _SEQUENCED = 0xF, 1, 5


@cache
def landlock_version() -> int:
    """The version of the kernel's Landlock interface, or 0 if it has none."""
    if sys.platform == "linux":
        with suppress(OSError):
            return libc("syscall", _CREATE_RULESET, 0, 0, 1)
    return 0


def confined(scratch: str, spawn: Callable[[], T]) -> T:
    """Call `spawn` so that its children can write only under `scratch`. If that cannot be had, it is not called."""
    made: list[T] = []
    failures: list[BaseException] = []

    def confine_and_spawn() -> None:
        try:
            try:
                _confine_this_thread(scratch)
            except OSError as error:
                raise OSError(f"it could not be confined: {error}") from None
            made.append(spawn())
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=confine_and_spawn, name="holdgate-confine")
    thread.start()
    thread.join()
    if failures:
        raise failures[0]
    return made[0]


def _confine_this_thread(scratch: str) -> None:
    files = network = scopes = 0
    for version, rights in _RIGHTS.items():
        if version <= landlock_version():
            files, network, scopes = files | rights[0], network | rights[1], scopes | rights[2]
    handled = struct.pack("=QQQ", files, network, scopes)
    ruleset = libc("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        _allow(ruleset, scratch, files & ~_MAKE_DEVICE)
        for sink in _SINKS:
            with suppress(FileNotFoundError):
                _allow(ruleset, sink, files & (_WRITE_FILE | _TRUNCATE))
        libc("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        libc("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
    _drop_capabilities()
    if program := _seccomp_filter(bpf.this_machine()):
        buffer = ctypes.create_string_buffer(program)
        libc("prctl", _SET_SECCOMP, _SECCOMP_FILTER, struct.pack("HP", len(program) // 8, ctypes.addressof(buffer)))


@cache
def _seccomp_filter(machine: str) -> bytes:
    """The filter as classic BPF. It is empty for a machine whose call numbers are not listed."""
    if machine not in bpf.MACHINES:
        return b""
    calls = {name: [bpf.REFUSE] for name in _REFUSED}
    for name, values in _NARROWED.items():
        checks = []
        for index, value in values.items():
            for high, half in ((False, value), (True, 0)):
                checks += [bpf.load(index, high=high), bpf.step(bpf.IF_EQUAL, half, skip_if_so=1), bpf.REFUSE]
        calls[name] = [*checks, bpf.ALLOW]
    calls["socketpair"] = [bpf.load(1), bpf.step(bpf.AND, _KIND_BITS), *bpf.allowing(_STREAM, _SEQUENCED), bpf.REFUSE]
    return bpf.program(machine, calls)


def _allow(ruleset: int, path: str, rights: int) -> None:
    place = os.open(path, os.O_PATH)
    try:
        libc("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
    finally:
        os.close(place)


def _drop_capabilities() -> None:
    """Leave root only what it needs to read. With no new privileges allowed, an exec cannot bring the rest back."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    libc("capget", header, sets)
    if any(sets):
        for index in range(6):  # Three sets for the low 32 capabilities, then three for the high ones.
            sets[index] &= _READING_CAPABILITIES >> (index // 3 * 32)
        libc("capset", header, sets)
