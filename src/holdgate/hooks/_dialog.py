"""Tells from outside an agent whether a call may still be waiting in its dialog."""

import os
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

from holdgate.changes._store_folder import DAY
from holdgate.core._call import ToolCall
from holdgate.runtime.undo._transcripts import trace_of


class AgentDialog:
    """The dialog of a call that was made at the time `since`. `group` is the agent's process group, or 0."""

    def __init__(self, host: str, transcript: str, call: ToolCall, since: float, group: int) -> None:
        self._host, self._transcript, self._call, self._since, self._group = host, transcript, call, since, group

    def may_be_open(self) -> bool:
        return self._is_alive() and trace_of(self._host, self._transcript, self._call, self._since).ran is None

    def is_idle(self) -> bool:
        """Whether no command has come from the agent since the call. It gives each a process group of its own."""
        if not (self._group and self._call.name == "Bash" and (processes := _processes())):
            return False
        found = [process for process in processes if process.group == self._group]
        for parent in found:  # An older shell may be used again, so all that descends from the agent counts.
            found += [process for process in processes if process.parent == parent.id and process.group != self._group]
        new = {process.group for process in found if process.age <= time.time() - self._since + 1}
        return bool(found) and new <= {self._group, os.getpgrp()}

    def _is_alive(self) -> bool:
        """An agent that is killed sends no event. Where its life cannot be seen, a day is the limit."""
        if not self._group:
            return time.time() < self._since + DAY
        with suppress(OSError):
            os.killpg(self._group, 0)
            return True
        return False


class _Process(NamedTuple):
    id: int
    parent: int
    group: int
    age: int
    """In seconds."""


def _processes() -> list[_Process]:
    """There are none if `ps` does not tell."""
    with suppress(OSError, ValueError, subprocess.CalledProcessError):
        listed = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "etime="])
        rows = map(str.split, listed.decode().splitlines())
        return [_Process(int(id), int(parent), int(group), _seconds(age)) for id, parent, group, age in rows]
    return []


def _seconds(age: str) -> int:
    """Reads `[[days-]hours:]minutes:seconds`."""
    parts = reversed(age.replace("-", ":").split(":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, DAY), strict=False))
