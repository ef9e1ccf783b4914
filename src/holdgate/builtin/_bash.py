"""The Bash tool. It runs a call on the real files: confined if it only reads, and otherwise under a checkpoint."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from holdgate.builtin._commands import Cancellation, cancellable, commands_of, mask_of
from holdgate.builtin._declaring import filled, flag, text, tool, whole
from holdgate.changes._hidden import Hidden
from holdgate.changes._model import ChangesError
from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext, Context
from holdgate.core._errors import HoldgateError, LedgerError, ToolError
from holdgate.core._ids import new_id
from holdgate.core._prepared import UNREAD, PreparedCall, Reading
from holdgate.core._result import Report, Status
from holdgate.core._text import shorten, visible
from holdgate.core._tiers import Tier
from holdgate.core.tools._premises import Preparer
from holdgate.core.tools._tool import Tool
from holdgate.policy._files._secret_values import MaskedStream
from holdgate.policy._policy import rulebook_of
from holdgate.policy._rules._agent_tools import UNCONFINED
from holdgate.process._bash import MOST_OUTPUT, Command, command_env
from holdgate.process._runner import Hearing
from holdgate.runtime._session import GateContext, behind_gate, session_of

if TYPE_CHECKING:
    from holdgate.changes._checkpoint import Checkpoint
    from holdgate.changes._store import StoredChanges

DEFAULT_TIMEOUT, LONGEST_TIMEOUT = 120_000, 600_000

_REFUSAL = re.compile(rb"permission denied|operation not permitted|EACCES", re.IGNORECASE)


class Bash(Preparer):
    """The tool's premise. `builtin_registry` describes the settings."""

    def __init__(self, confine: str, hidden_env: Sequence[str]) -> None:
        super().__init__(["command"])
        self.confine, self.hidden_env = confine, hidden_env

    async def prepare(self, ctx: CallContext) -> PreparedCall:
        prepared = PreparedCommand(behind_gate(ctx), self)
        prepared.name_checkpoint()
        return prepared


def bash_tool(premise: Bash) -> Tool:
    return tool(
        "Bash",
        "Run a bash command. Each call is a fresh shell without stdin; only the working folder carries over, and "
        f"nothing keeps running unless run_in_background is set. Output is cut to {MOST_OUTPUT:,} bytes. A command "
        "that only reads runs at once, and others may wait for a person, so read and change files with Read, Edit and "
        "Write.",
        Tier.EXTERNAL_REVERSIBLE,
        {
            "command": filled("The command."),
            "description?": text("What it does, in a few words."),
            "timeout?": whole(
                f"Milliseconds until it is stopped. By default {DEFAULT_TIMEOUT}, and in the background no limit.",
                minimum=1,
                maximum=LONGEST_TIMEOUT,
            ),
            "run_in_background?": flag("Return at once, with a task id for TaskOutput and TaskStop."),
            f"{UNCONFINED}?": flag("Ask to run a read-only command unconfined, after confinement has made it fail."),
        },
        _run,
        premise=premise,
        undo=premise.undo,
        check=_check,
        ask=_ask,
        kind="shell",
        is_async=True,
    )


def _run(ctx: Context[Any], call: ToolCall) -> Any:
    if not isinstance(prepared := behind_gate(ctx).prepared, PreparedCommand):
        raise ToolError("not run: it was not prepared")
    return cancellable(ctx, prepared.carry_out)


def _check(call: ToolCall) -> None:
    if "\0" in call.arg_str("command"):
        raise ValueError("command holds a NUL character, which bash cannot be given; write it as an escape")


def _ask(call: ToolCall) -> str:
    # The model's description is left to the arguments: the question shows what runs, not what is claimed.
    ways = {"run_in_background": " in the background", UNCONFINED: ", unconfined"}
    how = "".join(words for name, words in ways.items() if call.args.get(name))
    return f"Run `{visible(shorten(call.arg_str('command'), 200))}`{how}?"


class PreparedCommand(PreparedCall):
    """One Bash call."""

    def __init__(self, ctx: GateContext, settings: Bash) -> None:
        super().__init__(UNREAD)
        self._ctx, self._settings, self._rulebook = ctx, settings, rulebook_of(ctx.session.setup.policy)
        self._point: Checkpoint | None = None
        """A checkpoint on which the decision rests, until the command takes it over."""

    def name_checkpoint(self) -> None:
        """Have the call's record name its checkpoint from the start, so that a killed command can be undone."""
        if self._ctx.decision.tier is not Tier.READ_ONLY:
            self.reading = self.reading._replace(changes_id=self._point.id if self._point else new_id())

    def carry_out(self, cancellation: Cancellation) -> Report:
        ctx, storage = self._ctx, self._ctx.session.setup.storage
        if ctx.decision.tier is Tier.READ_ONLY:
            return self._run(cancellation)
        from holdgate.runtime.undo._settling import finish_checkpoint

        try:
            point, self._point = self._point or self._cover(self.reading.changes_id), None
        except ChangesError as error:
            return self._without_undo(self._run(cancellation), f"it ran without a checkpoint: {error}")

        def finish() -> "StoredChanges":
            record = storage.ledger.get(ctx.idempotency_key)
            return finish_checkpoint(storage.ledger, record, point) if record else point.finish()

        def finish_quietly() -> None:
            with suppress(HoldgateError):  # An undo will try again, or say that the changes are not in the store.
                finish()

        try:
            report = self._run(cancellation, finish_quietly if in_background(ctx.call) else None)
        except BaseException:
            finish_quietly()
            raise
        if in_background(ctx.call):
            self.reading = Reading(True, changes_id=point.id)
            return report
        try:
            changes = finish()
        except (ChangesError, LedgerError) as error:
            return self._without_undo(report, f"what it changed could not be found: {error}")
        hidden = Hidden(self._rulebook.files(ctx.session.scope).is_confidential, mask_of(ctx).text)
        self.reading = changes.reading(ctx.cwd, hidden=hidden)
        report = with_facts(report, changes=changes.summary)
        return report._replace(reason=f"it cannot be wholly undone; {changes.caveat}") if changes.missed else report

    def _cover(self, id: str | None, must_hold: Sequence[str] = ()) -> "Checkpoint":
        from holdgate.runtime.undo._command_checkpoint import cover_command

        ctx = self._ctx
        folders, ledger = self._rulebook.files(ctx.session.scope).folders, ctx.session.setup.storage.url
        return cover_command(ctx.call.arg_str("command"), ctx.cwd, folders, self._rulebook, ledger, id, must_hold)

    def _without_undo(self, report: Report, why: str) -> Report:
        self.reading = UNREAD
        return with_facts(report, no_undo=why)._replace(reason=f"it cannot be undone: {why}")

    def _run(self, cancellation: Cancellation, later: Callable[[], object] | None = None) -> Report:
        """`later` is called once a command in the background has ended."""
        ctx, settings, confined = self._ctx, self._settings, False
        if ctx.decision.tier is Tier.READ_ONLY and settings.confine != "off":
            from holdgate.process._sandbox import landlock_version

            confined = landlock_version() > 0
            if settings.confine == "required" and not confined:
                why = 'confine is "required", and this system has no Landlock; use Linux 5.13 or later, or "auto"'
                return Report(error=f"not run: {why}", status=Status.DENIED, audit={"confined": False})
        if why := missing_folder(cwd := ctx.cwd):
            raise ToolError(why)

        masked, env = Hearing(rewriter=partial(MaskedStream, mask_of(ctx))), command_env(settings.hidden_env)

        def make() -> Command:
            command = Command(ctx.call.arg_str("command"), cwd, env, seconds(ctx.call), masked, confine=confined)
            if later is not None:
                command.when_ended(later)
            return command

        commands = commands_of(ctx)
        if in_background(ctx.call):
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


def with_facts(report: Report, **facts: Any) -> Report:
    return report._replace(audit={**report.audit, **facts})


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
