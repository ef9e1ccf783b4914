"""Prepares each call of the Bash tool with `rehearse`.

    a provisional call              is rehearsed. Its changes are then kept, set aside for a person, or discarded.
    an approved rehearsal           is loaded, and judged again. The command does not run a second time.
    a call that its text proves     gets its checkpoint now. If that falls short, it is decided without the proof.
    any other call                  runs on the real files, as it does without `rehearse`.

A provisional decision never lets a command run on the real files. Unless a person approved it, such a command is first
decided as it would be without rehearsal.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from holdgate.builtin._bash import Bash, PreparedCommand, bash_tool, missing_folder, move_to, seconds, with_facts
from holdgate.builtin._commands import Cancellation, commands_of, in_thread
from holdgate.changes._model import ChangesError
from holdgate.core._context import CallContext
from holdgate.core._decide import Decision, Subject, Verdict, is_provisional, needs_checkpoint, tighter
from holdgate.core._errors import describe
from holdgate.core._prepared import UNREAD, PreparedCall, Reading
from holdgate.core._result import Report
from holdgate.core._tiers import Tier
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.tools._tool import Tool, evolve
from holdgate.process._bash import Started, command_env
from holdgate.rehearsal._driver import rehearse, why_no_rehearsal
from holdgate.rehearsal._fallback import Fallback, Fallbacks
from holdgate.rehearsal._outcome import Rehearsal, take_up
from holdgate.runtime._session import GateContext, behind_gate

_NOT_PREPARED = "not run: it could not be rehearsed"
_MEMORY = "rehearsals"
_FOR_REAL = UNREAD._replace(audit={"rehearsed": False})


def rehearsing_bash_tool(confine: str, hidden_env: Sequence[str]) -> Tool:
    return evolve(bash_tool(_RehearsingBash(confine, hidden_env)), rehearses=lambda scope: why_no_rehearsal() is None)


class _RehearsingBash(Bash):
    async def prepare(self, ctx: CallContext) -> PreparedCall:
        # It is in place before the work starts, so that a cancelled call is discarded too.
        ctx.prepared = prepared = _RehearsedCommand(behind_gate(ctx), self)
        if ctx.pace.inline:
            prepared.prepare(Cancellation())
        else:
            await in_thread(prepared.prepare)
        return prepared


class _RehearsedCommand(PreparedCommand):
    """Refuses to run until `prepare` has found a way in which it may."""

    def __init__(self, ctx: GateContext, settings: Bash) -> None:
        super().__init__(ctx, settings)
        self.reading = UNREAD._replace(refusal=_NOT_PREPARED)
        self._rehearsal: Rehearsal | None = None
        self._busy = threading.Lock()

    def prepare(self, cancellation: Cancellation) -> None:
        ctx = self._ctx
        with self._busy:
            try:
                if ctx.shown is not None and ctx.shown.changes_id:
                    self._rehearsal = take_up(ctx.shown, self._rulebook, ctx.session.scope)
                    self.reading = self._rehearsal.reading
                elif is_provisional(ctx.decision) and (not ctx.approved or self._is_edited()):
                    self.reading = self._rehearse(cancellation)
                else:
                    self.reading = self._for_real()
                if self._rehearsal is None and not self.reading.refusal:
                    self.name_checkpoint()
                if (found := self.reading.decision) is not None:
                    # An approval lifts the verdict. It is stale if the tier has risen past the one that was shown.
                    ctx.decision = (
                        ctx.decision._replace(tier=found.tier) if ctx.approved else tighter(ctx.decision, found)
                    )
            except Exception as error:
                self.reading = UNREAD._replace(refusal=f"{_NOT_PREPARED}: {describe(error)}")

    def carry_out(self, cancellation: Cancellation) -> Report:
        with self._busy:
            if self.reading.refusal:
                return Report(error=self.reading.refusal)
            if self._rehearsal is not None:
                return self._keep(self._rehearsal)
            return with_facts(super().carry_out(cancellation), rehearsed=False)

    def set_aside(self, record_id: str) -> None:
        if self._rehearsal is not None:
            self._rehearsal.set_aside(record_id)

    def discard(self) -> None:
        with self._busy:
            if self._rehearsal is not None:
                self._rehearsal.discard()
            if self._point is not None:
                self._point.discard()

    @property
    def _fallbacks(self) -> Fallbacks:
        """What the thread's rehearsals have found so far."""
        session = self._ctx.session
        return Fallbacks(partial(session.recall, _MEMORY), partial(session.update, _MEMORY))

    def _is_edited(self) -> bool:
        """Whether an approver edited the command. Nobody has found the new one to need the real world."""
        record = self._ctx.session.setup.ledger.get(self._ctx.idempotency_key)
        return record is not None and "asked" in record.request

    def _rehearse(self, cancellation: Cancellation) -> Reading:
        ctx = self._ctx
        if why := missing_folder(ctx.cwd):
            return UNREAD._replace(refusal=why)
        text, known = ctx.call.arg_str("command"), self._fallbacks
        if fallback := known.recall(text, ctx.cwd):
            return self._for_real(fallback)

        @contextmanager
        def watch(command: Started) -> Iterator[None]:
            with commands_of(ctx).foreground(cancellation.launch(lambda: command)):
                yield

        rehearsal = rehearse(
            text,
            self._rulebook,
            ctx.session.scope,
            env=command_env(self._settings.hidden_env),
            timeout=seconds(ctx.call),
            ledger=ctx.session.setup.storage.url,
            watch=watch,
        )
        if fallback := rehearsal.fallback:
            if rehearsal.report.audit["rehearsed"]:
                known.remember(text, ctx.cwd, fallback)
            return self._for_real(fallback)
        self._rehearsal = rehearsal
        if rehearsal.changes is not None:
            return rehearsal.reading
        # With nothing to keep, there is nothing to ask about either.
        return UNREAD if ctx.decision.verdict is Verdict.APPLY else UNREAD._replace(refusal=str(rehearsal.report.error))

    def _for_real(self, fallback: Fallback | None = None) -> Reading:
        ctx = self._ctx
        if ctx.decision.tier is Tier.READ_ONLY:
            return _FOR_REAL
        entry = catalog_of(ctx.session.setup.tools).find(ctx.call.name)
        assert entry
        plain = self._unrehearsed(entry.subject._replace(rehearses=None), fallback)
        if fallback:
            decision = fallback.decide(plain)
            runs = ctx.approved or decision.verdict is Verdict.APPLY
            return _FOR_REAL._replace(decision=decision, note=str(fallback) if runs else "")
        # Where a guard holds it, the guard's reason stands.
        held = ctx.decision.verdict is plain.verdict and ctx.decision.tier < plain.tier
        return _FOR_REAL._replace(decision=ctx.decision._replace(tier=plain.tier) if held else plain)

    def _unrehearsed(self, subject: Subject, fallback: Fallback | None) -> Decision:
        """The decision without rehearsal. A proof counts only for a call that runs now, with a checkpoint for it."""
        ctx, lacking = self._ctx, ""
        proven = ctx.session.decide(subject, ctx.call.args)
        if not needs_checkpoint(proven):
            return proven
        verdict = tighter(ctx.decision, fallback.decide(proven) if fallback else proven).verdict
        if verdict is Verdict.APPLY and not ctx.approved:
            try:
                self._point = self._cover(None, proven.must_hold) if proven.must_hold else None
                return proven
            except ChangesError as error:
                lacking = f"{error}; "
        plain = ctx.session.decide(subject._replace(checkpoints=False), ctx.call.args)
        return plain._replace(reason=lacking + plain.reason)

    def _keep(self, rehearsal: Rehearsal) -> Report:
        report = rehearsal.keep()
        self.reading = rehearsal.reading
        if rehearsal.conflict:
            self._fallbacks.note_conflict(self._ctx.call.arg_str("command"), self._ctx.cwd, rehearsal.conflict)
        elif rehearsal.changes is not None:
            move_to(self._ctx, rehearsal.folder)
        return report
