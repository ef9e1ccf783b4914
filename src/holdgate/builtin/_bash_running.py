"""Runs a Bash call on the real files."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from holdgate.builtin._background import commands_of, mask_of
from holdgate.builtin._shell import Cancellation
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import ToolError
from holdgate.core._result import Report, Status
from holdgate.core._text import visible
from holdgate.core._tiers import Tier
from holdgate.policy._files._secret_values import MaskedStream
from holdgate.policy._rules._agent_tools import UNCONFINED
from holdgate.process._bash import Command, command_env
from holdgate.process._runner import Hearing
from holdgate.runtime._session import behind_gate, session_of

DEFAULT_TIMEOUT = 120_000

_REFUSAL = re.compile(rb"permission denied|operation not permitted|EACCES", re.IGNORECASE)


class Running(NamedTuple):
    """The tool's settings, which `builtin_registry` describes."""

    confine: str
    hidden_env: Sequence[str]

    def run(self, ctx: Context[Any], cancellation: Cancellation, later: Callable[[], object] | None = None) -> Report:
        """`later` is called once a command in the background has ended."""
        call, cwd, confined = ctx.call, ctx.cwd, False
        if behind_gate(ctx).decision.tier is Tier.READ_ONLY and self.confine != "off":
            from holdgate.process._sandbox import landlock_version

            confined = landlock_version() > 0
            if self.confine == "required" and not confined:
                why = 'confine is "required", and this system has no Landlock; use Linux 5.13 or later, or "auto"'
                return Report(error=f"not run: {why}", status=Status.DENIED, audit={"confined": False})
        if why := missing_folder(cwd):
            raise ToolError(why)

        masked = Hearing(rewriter=partial(MaskedStream, mask_of(ctx)))

        def make() -> Command:
            command = Command(
                call.arg_str("command"), cwd, command_env(self.hidden_env), seconds(call), masked, confine=confined
            )
            if later is not None:
                command.when_ended(later)
            return command

        commands = commands_of(ctx)
        if in_background(call):
            return commands.start(ctx, partial(cancellation.launch, make))
        with commands.foreground(command := cancellation.launch(make)):
            end = command.process.wait()
            folder = command.last_folder()
        assert end
        move_to(ctx, folder)
        report = command.report(end.stdout, end.stderr, end)
        if end.exit_code == 0:
            return report
        error = f"the command {command.ending(end)}"
        if confined and _REFUSAL.search(end.stderr.data):
            error += f"; judged read-only, it ran with no writes and no network; if it needs them, set {UNCONFINED}"
        return report._replace(error=error)


def in_background(call: ToolCall) -> bool:
    return bool(call.args.get("run_in_background"))


def seconds(call: ToolCall) -> float | None:
    """How long the command may take."""
    timeout = call.arg_int("timeout") or (None if in_background(call) else DEFAULT_TIMEOUT)
    return timeout and timeout / 1000


def missing_folder(cwd: str) -> str:
    return "" if os.path.isdir(cwd) else f"the working folder {visible(cwd)} does not exist"


def move_to(ctx: Context[Any], folder: str | None) -> None:
    """Carry the folder in which a command ended over to the thread's next one."""
    if folder is not None and folder not in (ctx.cwd, os.path.realpath(ctx.cwd)) and os.path.isdir(folder):
        session_of(ctx).move(folder)
        ctx.emit({"kind": "cwd", "cwd": folder})
