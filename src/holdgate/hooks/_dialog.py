"""Tells from outside an agent whether a call may still be waiting in its dialog."""

import subprocess
import time
from contextlib import suppress

from holdgate.changes._file_state import being_written
from holdgate.changes._store_folder import DAY
from holdgate.core._call import ToolCall
from holdgate.runtime.undo._transcripts import trace_of


class AgentDialog:
    """The dialog of a call that was made at the time `since`. `group` is the agent's process group, or 0."""

    def __init__(self, host: str, transcript: str, call: ToolCall, since: float, group: int) -> None:
        self._host, self._transcript, self._call, self._since, self._group = host, transcript, call, since, group
        # Codex sends no event when its terminal is closed, but it has its transcript open for as long as it lives.
        self._holds_transcript = host == "codex" and bool(being_written([transcript]))
        self._is_alive: bool | None = None

    def may_be_open(self) -> bool:
        if self._holds_transcript:
            self._is_alive = bool(being_written([self._transcript]))
        if not (time.time() < self._since + DAY if self._is_alive is None else self._is_alive):
            return False
        return trace_of(self._host, self._transcript, self._call, self._since).ran is None

    def is_idle(self) -> bool:
        """An agent gives each command a process group of its own. Its older children are servers, or other calls."""
        if not (self._group and (processes := _processes())):
            return False
        members = {id for id, _, group, _ in processes if group == self._group}
        ages = [age for _, parent, group, age in processes if parent in members and group != self._group]
        self._is_alive = bool(members)
        return self._is_alive and self._call.name == "Bash" and all(age > time.time() - self._since + 1 for age in ages)


def _processes() -> list[tuple[int, int, int, int]]:
    """The id, parent, group and age in seconds of each process, or nothing if `ps` does not tell."""
    with suppress(OSError, ValueError, subprocess.CalledProcessError):
        listed = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "etime="])
        rows = map(bytes.split, listed.splitlines())
        return [(int(id), int(parent), int(group), _seconds(age.decode())) for id, parent, group, age in rows]
    return []


def _seconds(age: str) -> int:
    """Reads `[[days-]hours:]minutes:seconds`."""
    parts = reversed(age.replace("-", ":").split(":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, DAY), strict=False))
