"""Makes the view's seccomp filter, for the calls that process 1 attends to and those that namespaces do not contain."""

import errno
from functools import cache

from holdgate.process._bpf import ALLOW, ARGUMENTS, IF_EQUAL, LOAD, MACHINES, RETURN, failing, for_call, program, step
from holdgate.rehearsal._inside._calls import OWN_CALL

_CALLS = {
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "connect": (42, 203),
    "bind": (49, 200),
    "sendto": (44, 206),
    "socket": (41, 198),
    "seccomp": (317, 277),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),
}
# The user's keyrings are shared with the outside, and io_uring would make sockets behind the filter's back.
_ABSENT = ("add_key", "request_key", "keyctl", "io_uring_setup")
# Unix, IPv4, IPv6 and netlink. Others, such as a virtual machine's line to its host, ignore network namespaces.
_FAMILIES = (1, 2, 10, 16)
_NOTIFY = step(RETURN, 0x7FC00000)


def call_numbers(machine: str) -> dict[str, int]:
    column = list(MACHINES).index(machine)
    return {name: number for name, numbers in _CALLS.items() if (number := numbers[column]) is not None}


@cache
def view_filter(machine: str) -> bytes:
    number = call_numbers(machine).get
    steps = [each for name in _ABSENT for each in for_call(number(name), failing(errno.ENOSYS))]
    for name in ("rename", "renameat", "connect", "bind"):
        steps += for_call(number(name), _NOTIFY)
    steps += for_call(number("renameat2"), *_allowed_if(5, [OWN_CALL]), _NOTIFY)
    steps += for_call(number("sendto"), *_allowed_if(5, [0]), _NOTIFY)  # It names no address.
    steps += for_call(number("socket"), *_allowed_if(0, list(_FAMILIES)), failing(errno.EAFNOSUPPORT))
    return program(machine, steps)


def _allowed_if(argument: int, values: list[int]) -> list[bytes]:
    checks = [each for value in values for each in (step(IF_EQUAL, value, skip_if_not=1), ALLOW)]
    return [step(LOAD, ARGUMENTS + 8 * argument), *checks]
