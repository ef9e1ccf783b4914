"""Reads from a coding agent's transcript whether a call ran, and from when to when.

No host documents its transcript, so whatever cannot be read only means that nothing is known.
"""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from holdgate.core._call import ToolCall

_TAIL = 8 << 20
_NOTICE = "<task-notification>"
_CODEX_LAG, _CODEX_PATCH = 0.5, 0.5
"""Codex starts its clock once a command has run for 0.15 seconds, or later on a busy machine. A patch is not timed."""
Row = dict[str, Any]


class Trace(NamedTuple):
    """What a host tells of one call. None means that it does not tell."""

    ran: bool | None = None
    started: float | None = None
    ended: float | None = None
    interrupted: bool = False
    exit_code: int | None = None
    reported: float | None = None
    """When its end was reported, where `started` is only reckoned from that, and may be too early."""
    lasted: float | None = None
    waits: bool = False
    """The model has asked for it, and nothing says that it has started, so its dialog is probably open."""


def trace_of(host: str, transcript: str, call: ToolCall, since: float = 0) -> Trace:
    """What the transcript at this path says of a call that the hook saw at the time `since`."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        if host in _READERS and os.path.isfile(transcript):
            return _READERS[host](transcript, call, since)
    return Trace()


def ended_in_background(text: str) -> dict[str | None, int | None]:
    """If Claude Code wrote this text to tell that commands have ended, the ids of their calls and their exit codes."""
    ended: dict[str | None, int | None] = {}
    for notice in text.split(_NOTICE)[1:] if text.startswith(_NOTICE) else ():
        call, code = re.search("<tool-use-id>([^<]*)<", notice), re.search(r"exit code (\d{1,3})\b", notice)
        ended[call and call[1]] = int(code[1]) if code else None
    return ended


def _claude(transcript: str, call: ToolCall, since: float) -> Trace:
    trace = Trace()
    for row in _rows(transcript, call.id):
        result = row.get("toolUseResult")
        if row.get("type") == "call-started":
            trace = Trace(ran=True, started=_time(row))
        elif row.get("type") == "assistant":
            trace = trace._replace(waits=trace.ran is None)
        elif row.get("toolCallEnded") == "stopped_during_run":
            trace = trace._replace(ran=True, ended=_time(row), interrupted=True)
        elif row.get("type") == "declined-call" or row.get("toolDenialKind") or row.get("toolDenialByPerson"):
            trace = trace._replace(ran=bool(trace.ran))
        elif isinstance(result, dict) and result.get("backgroundTaskId"):
            trace = trace._replace(ran=True)
        elif row.get("operation") == "enqueue" and call.id in (ended := ended_in_background(row["content"])):
            return trace._replace(ran=True, ended=_time(row), exit_code=ended[call.id])
        elif trace.ran and result is not None:
            trace = trace._replace(ended=_time(row))
    return trace


def _codex(transcript: str, call: ToolCall, since: float) -> Trace:
    trace = Trace()
    for payload in (row["payload"] for row in _rows(transcript, call.id)):
        item = payload.get("item", {})
        if item.get("id") == call.id and item.get("status") == "declined":
            return Trace(ran=False)
        if item.get("id") == call.id and item.get("type") == "FileChange" and item.get("status") == "completed":
            return Trace(ran=True, started=_codex_times(payload, _CODEX_PATCH)[0])
        if item.get("id") == call.id and item.get("type") == "CommandExecution":
            took = item.get("duration")
            started, ended = _codex_times(payload, took["secs"] + took["nanos"] / 1e9 if took else math.inf)
            code = item["exit_code"] if type(item.get("exit_code")) is int else None
            return trace._replace(ran=True, started=started, ended=ended, exit_code=code, reported=started and ended)
        if payload.get("type") == "function_call_output" and payload.get("call_id") == call.id:
            # Either way the command runs on, and its item comes when it ends. A declined one's item has come by now.
            head = str(payload["output"]).partition("Output:")[0]
            if "aborted by user" in head or "Process running" in head:
                trace = Trace(ran=True, interrupted="aborted" in head)
    return trace


def _codex_times(payload: Row, took: float) -> tuple[float | None, float | None]:
    """When an item's work started and ended. The item begins with its dialog, and only after one is the start told."""
    began, ended = (payload.get(key, 0) / 1000 for key in ("started_at_ms", "completed_at_ms"))
    if not math.isfinite(ended):
        raise ValueError(ended)
    started = ended - took - _CODEX_LAG
    return started if started > began else None, ended or None


def _gemini(transcript: str, call: ToolCall, since: float) -> Trace:
    """Whether a call was declined. The events give it no id, so it is known by its command or file, and its time."""
    key = "command" if "command" in call.args else "file_path"
    for row in _rows(transcript, "User denied execution"):
        for each in row.get("toolCalls", ()):
            is_ours = key in call.args and each["args"].get(key) == call.args[key] and _time(each) >= since
            if is_ours and each["status"] == "cancelled" and "User denied execution" in json.dumps(each["result"]):
                return Trace(ran=False)
    return Trace()


def _copilot(transcript: str, call: ToolCall, since: float) -> Trace:
    """Its events give a call no id either, so it is the last before the hook with that command, patch or file."""
    id, trace, target = None, Trace(), call.args.get("command") or call.args["file_path"]
    for row in _rows(transcript, "toolCallId", "abort"):
        kind, data = row["type"], row["data"]
        if kind == "tool.execution_start" and _time(row) <= since:
            given = data["arguments"]
            if target in (given.values() if isinstance(given, dict) else [given]):
                id, trace = data["toolCallId"], Trace()
        elif id is None or data.get("toolCallId", id) != id or _time(row) <= since or trace.ended:
            continue
        elif kind == "permission.completed":
            trace = Trace(True, _time(row)) if data["result"]["kind"].startswith("approved") else Trace(ran=False)
        elif kind in ("abort", "tool.execution_complete") and trace.ran:
            trace = trace._replace(ended=_time(row), interrupted=kind == "abort")
    return trace


_READERS = {"claude": _claude, "codex": _codex, "copilot": _copilot, "gemini": _gemini}


def _rows(transcript: str, *texts: str | None) -> Iterator[Row]:
    """The whole rows near the end with one of `texts`. An id is sought as it is enclosed, as it may begin another."""
    forms = (form for text in texts if text for form in ([text] if " " in text else [json.dumps(text), f">{text}<"]))
    sought = [form.encode(errors="replace") for form in forms]
    with open(transcript, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL, 0))
        for line in file:
            if any(each in line for each in sought):
                with suppress(ValueError):
                    yield json.loads(line)


def _time(row: Row) -> float:
    return datetime.fromisoformat(row["timestamp"]).timestamp()
