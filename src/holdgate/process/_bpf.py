"""Assembles seccomp filters."""

import errno
import os
import struct
import sys

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_CALLS = """add_key:248:217 bind:49:200 chmod:90: chown:92: chroot:161:51 clock_settime:227:112 clone:56:220
    connect:42:203 creat:85: execve:59:221 exit_group:231:94 fchmod:91:52 fchmodat:268:53 fchmodat2:452:452 fchown:93:55
    fchownat:260:54 file_setattr:469:469 finit_module:313:273 flock:73:32 fremovexattr:199:16 fsetxattr:190:7
    futimesat:261: io_uring_setup:425:425 keyctl:250:219 kill:62:129 lchown:94: link:86: linkat:265:37
    lremovexattr:198:15 lsetxattr:189:6 mkdir:83: mkdirat:258:34 mknod:133: mknodat:259:33 mount:165:40 open:2:
    openat:257:56 openat2:437:437 pidfd_getfd:438:438 pidfd_open:434:434 process_vm_readv:310:270
    process_vm_writev:311:271 ptrace:101:117 removexattr:197:14 removexattrat:466:466 rename:82: renameat:264:38
    renameat2:316:276 request_key:249:218 rmdir:84: seccomp:317:277 sendto:44:206 sethostname:170:161 setns:308:268
    setpriority:141:140 setxattr:188:5 setxattrat:463:463 socket:41:198 socketpair:53:199 swapon:167:224 symlink:88:
    symlinkat:266:36 truncate:76:45 umount2:166:39 unlink:87: unlinkat:263:35 unshare:272:97 utime:132: utimensat:280:88
    utimes:235:""".split()
"""Each system call that a filter names, with its number on each of these machines that has it."""

_LOAD, IF_EQUAL, _IF_AT_LEAST, IF_ANY_BIT, AND, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x54, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_X32 = 1 << 30


def this_machine() -> str:
    return os.uname().machine if sys.maxsize > 2**32 else ""


def call_numbers(machine: str) -> dict[str, int]:
    column = list(MACHINES).index(machine)
    rows = (call.split(":") for call in _CALLS)
    return {name: int(numbers[column]) for name, *numbers in rows if numbers[column]}


def step(code: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_so, skip_if_not, value)


def failing(number: int) -> bytes:
    return step(_RETURN, 0x00050000 | number)


ALLOW, REPORT, REFUSE = step(_RETURN, 0x7FFF0000), step(_RETURN, 0x7FC00000), failing(errno.EACCES)


def load(argument: int, *, high: bool = False) -> bytes:
    """The step that loads the low half of a call's argument, or else the high one."""
    return step(_LOAD, _ARGUMENTS + 8 * argument + 4 * high)


def allowing(*values: int) -> list[bytes]:
    """Steps that allow the call if what is loaded is one of these values."""
    return [each for value in values for each in (step(IF_EQUAL, value, skip_if_not=1), ALLOW)]


def program(machine: str, calls: dict[str, list[bytes]], foreign: bytes = REFUSE) -> bytes:
    """A filter that takes each named call through its steps, which must end by returning, and allows the others.

    `foreign` meets every call of another architecture.
    """
    steps = [step(_LOAD, _ARCHITECTURE), step(IF_EQUAL, MACHINES[machine], skip_if_so=1), foreign]
    steps += [step(_LOAD, _NUMBER), step(_IF_AT_LEAST, _X32, skip_if_not=1), foreign]
    numbers = call_numbers(machine)
    for name, own in calls.items():
        if name in numbers:
            steps += [step(IF_EQUAL, numbers[name], skip_if_not=len(own)), *own]
    return b"".join([*steps, ALLOW])
