"""Tells what a rehearsed command reached for and could not have: the network, a service, or a read-only place."""

import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress

from holdgate.core._text import shorten
from holdgate.rehearsal._inside._calls import Address

_NAME_SERVICE = 53
_RESOLVERS = ("/systemd/resolve/", "/avahi-daemon/")
# The C library asks these in passing, and does without them.
_IN_PASSING = ("/nscd/", "/systemd/userdb/", "/sss/pipes/", "/winbindd/", "/nslcd/", "/systemd/journal/", "/dev/log")
_A_NAME = "the network (a name look-up)"

# Watching every write would slow a build, so these are known by what programs say of them.
_REFUSALS = {
    "a read-only place": r"read-only file ?system|\bEROFS\b",
    # Another user's file, a folder that is a mount point in the view alone, and a move between two overlays.
    "a change that a rehearsal cannot make": (
        r"value too large for defined data type|device or resource busy|\bEBUSY\b|cross-device link"
    ),
}
_LISTENING, _UNCONNECTED = "0A", "07"


def reached_for(tried: Collection[Address], bound: Collection[Address], output: Iterable[str]) -> list[str]:
    """Each thing once, in words that follow "it reached for"."""
    found = _addresses(tried, bound) if tried else []
    text = "\n".join(output)
    for what, pattern in _REFUSALS.items():
        if refusal := re.search(pattern, text, re.IGNORECASE):
            line = text[text.rfind("\n", 0, refusal.start()) + 1 :].partition("\n")[0]
            found.append(f"{what} ({shorten(line.strip(), 160)})")
    return found


def _addresses(tried: Collection[Address], bound: Collection[Address]) -> list[str]:
    from ipaddress import ip_address

    found, local_ports, own_ports = set(), set(), {port for _, port in bound}
    for host, port in tried:
        if port < 0:
            found.add("" if (host, port) in bound else _socket(os.fsdecode(host)))
        elif len(host) in (4, 16):
            address = ip_address(host)
            address = getattr(address, "ipv4_mapped", None) or address
            local = address.is_loopback or address.is_unspecified
            if local and port in own_ports:
                continue
            if port == _NAME_SERVICE:
                found.add(_A_NAME)
            elif local:
                local_ports.add(port)
            else:
                found.add(f"the network ({address}, port {port})")
    # A port on which nothing listens would have refused the command outside the view too.
    found.update(f"the service on local port {port}" for port in local_ports and local_ports & _served_ports())
    return sorted(found - {""})


def _socket(name: str) -> str:
    if any(part in name for part in _IN_PASSING):
        return ""
    if any(part in name for part in _RESOLVERS):
        return _A_NAME
    with suppress(OSError):
        if name.startswith("\0"):
            name = name.replace("\0", "@")
            served = any(row[-1] == name for row in _table("unix"))
        else:
            served = stat.S_ISSOCK(os.stat(name).st_mode)
        if served:
            return f"the service at {name}"
    return ""


def _served_ports() -> set[int]:
    tables = {"tcp": _LISTENING, "tcp6": _LISTENING, "udp": _UNCONNECTED, "udp6": _UNCONNECTED}
    return {int(row[1][-4:], 16) for name, state in tables.items() for row in _table(name) if row[3] == state}


def _table(name: str) -> list[list[str]]:
    with suppress(OSError), open(f"/proc/net/{name}", errors="surrogateescape") as file:
        return [row for line in file if len(row := line.split()) > 3]
    return []
