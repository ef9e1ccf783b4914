"""What Read, Edit and Write share: where a path leads, whether the rules allow that, and what a thread has read."""

import os
from typing import Any

from holdgate.builtin._declaring import filled
from holdgate.changes._model import Moved
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._decide import Verdict
from holdgate.core._errors import ToolError
from holdgate.core._result import Report, Status
from holdgate.core._text import shorten, visible
from holdgate.runtime._session import behind_gate, session_of

FILE_PATH = filled("The file's path: absolute, or relative to the working folder.")
_LONGEST_PATH = 4096


class Forbidden(ToolError):
    """The rules do not allow the place that a path leads to."""


def check_path(call: ToolCall) -> None:
    if "\0" in call.arg_str("file_path"):
        raise ValueError("file_path holds a NUL character, which no path can; remove it")
    if len(call.arg_str("file_path")) > _LONGEST_PATH:
        raise ValueError(f"file_path is longer than {_LONGEST_PATH:,} characters, which no path can be; shorten it")


def shown(call: ToolCall) -> str:
    return visible(shorten(call.arg_str("file_path"), 300))


def resolve(ctx: Context[Any]) -> str:
    """Where the call's path leads now."""
    return os.path.realpath(os.path.join(ctx.cwd, os.path.expanduser(ctx.call.arg_str("file_path"))))


def judge_again(ctx: Context[Any], path: str) -> None:
    """Raise `Forbidden` unless the call could have run had it named `path`, the file that will really be opened."""
    ctx = behind_gate(ctx)
    now = ctx.session.decide_again(ctx.call.name, {**ctx.call.args, "file_path": path})
    if now.forbidden or now.tier > ctx.decision.tier or not (ctx.approved or now.verdict is Verdict.APPLY):
        raise Forbidden(f"it leads to {visible(path)}, and {now.reason}")


def failure(verb: str, call: ToolCall, error: OSError | ToolError) -> Report:
    why = (error.strerror or str(error)).lower() if isinstance(error, OSError) else str(error)
    status = Status.DENIED if isinstance(error, Forbidden) else Status.STALE if isinstance(error, Moved) else None
    return Report(error=f"cannot {verb} {shown(call)}: {why}", status=status)


def last_read(ctx: Context[Any], path: str) -> str | None:
    """The hash of the file as this thread last saw it."""
    seen: str | None = session_of(ctx).recall(_mark(path))
    return seen


def mark_read(ctx: Context[Any], path: str, digest: str) -> None:
    if last_read(ctx, path) != digest:
        session_of(ctx).update(_mark(path), lambda _: digest)


def _mark(path: str) -> str:
    return f"read:{path!a}"
