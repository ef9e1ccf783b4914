"""A host's call on its way through the steps of `runtime/_life.py`.

The host runs the call, so the hook only begins it, and a later event ends it. An approval is used up by the one hook
that begins the proposal. A proposal outlasts the wait: once it is approved, the same call passes when it is next sent.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import file_digest
from typing import TYPE_CHECKING, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._errors import HoldgateError, PauseError, describe
from holdgate.core._ids import new_id
from holdgate.core._json import thaw
from holdgate.core._prepared import UNREAD, Reading
from holdgate.core._result import ON_ITS_WAY, Status, unrun
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.core._text import visible
from holdgate.core._tiers import Tier
from holdgate.hooks._background import renew_in_background
from holdgate.hooks._deadline import RECORDING_SECONDS, Deadline, Overdue
from holdgate.hooks._host import Host, kind_of, target_of
from holdgate.hooks._hosts import named_host
from holdgate.hooks._keep_codes import CODE
from holdgate.hooks._ruling import Rules, Ruling
from holdgate.ledger._limits import cut_arguments
from holdgate.ledger._pauses import Paused
from holdgate.ledger._records import Door, OverLimit, Record, Request
from holdgate.runtime import _life as life
from holdgate.runtime._memory import grants_of

if TYPE_CHECKING:
    from holdgate.changes._checkpoint import Checkpoint

_WEEK = 7 * 24 * 3600.0
"""How long a call may take, and by default wait. No process watches over it, and its dialog may stay open for days."""
_USED = "was for one call, and another has used it"


class Refused(Exception):
    """A held call may not run. The model is told the message."""


class Cover(NamedTuple):
    """The checkpoint of a call that is about to run, or why it has none. One that changes nothing has neither."""

    point: "Checkpoint | None" = None
    failure: str = ""

    @property
    def reading(self) -> Reading:
        if self.point:
            return UNREAD._replace(changes_id=self.point.id)
        return UNREAD._replace(audit={"no_undo": self.failure}) if self.failure else UNREAD


class HostCall:
    """The event's call, as `rules` judge it. Its methods raise `LedgerError`."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._session, self._event = rules, rules.session, rules.session.event
        self._turns = rules.session.turns

    def grants(self) -> tuple[str, ...]:
        """The allow rules that reviewers have granted to the session."""
        return tuple(grants_of(self._turns.storage, self._session.gate, self._session.thread))

    def deny(self, ruling: Ruling) -> None:
        """Record a denial, which also ends an approval that waited for the call."""
        with Deadline(RECORDING_SECONDS, "recorded"):
            self._note_denial(ruling)
            if (proposal := self._turns.proposal()) and proposal.status is Status.APPROVED:
                life.refuse(self._turns.ledger, proposal, life.Refusal(Status.DENIED, ruling.reason))

    def note_pause(self, ruling: Ruling, paused: PauseError) -> None:
        """Record that a pause has refused the call. An approval of it goes on waiting."""
        ruling.word, ruling.reason = "deny", str(paused)
        if isinstance(paused, Paused):
            ruling.decision = paused.decision(ruling.decision.tier)
        with Deadline(RECORDING_SECONDS, "recorded"):
            self._note_denial(ruling)

    def cover(self, ruling: Ruling) -> Cover:
        """Hold the files that the call may change. If that fails the call still runs, and the user is warned.

        But where the ruling rests on the checkpoint, the failure is raised.
        """
        session, parts, must_hold = self._session, self._event.parts, ruling.decision.must_hold
        if ruling.rehearsal or ruling.decision.tier is Tier.READ_ONLY:
            return Cover()
        if self._event.moment == "permission" and re.search(CODE, self._command):  # The host asks about the wrapper.
            return Cover()
        from holdgate.changes._checkpoint import begin_checkpoint
        from holdgate.hooks._after_call import give_up_rehearsals

        try:
            with Deadline(RECORDING_SECONDS, "recorded"):
                if all(kind_of(part) == "edit" for part in parts):  # It names its files, wherever they lie.
                    return Cover(begin_checkpoint(files=map(self._path_of, parts)))
                from holdgate.runtime.undo._cover import cover_command

                give_up_rehearsals(session)
                where = self._event.cwd, self._rules.rulebook.files(self._rules.scope).folders
                rulebook, ledger = self._rules.rulebook, session.ledger_url
                return Cover(cover_command(self._command, *where, rulebook, ledger, must_hold=must_hold))
        except (Exception, Overdue) as error:
            if must_hold:
                raise
            session.warning = f"`holdgate undo` will miss this call: {describe(error)}"
            return Cover(failure=f"it ran without a checkpoint: {describe(error)}")

    def begin(self, ruling: Ruling, cover: Cover, question: str = "") -> Record:
        """Record that the host is about to run the call, if its user says yes to `question`."""
        with _discarding_on_failure(cover), Deadline(RECORDING_SECONDS, "recorded"):
            record = self._record(ruling, {"no_dialog": True} if self._has_no_dialog(ruling) else None)
            if question:
                self._note_question(record, question)
        try:
            begun = self._begin(record, ruling, cover, [objection.key for objection in ruling.objections])
        except OverLimit:
            raise HoldgateError("another call has just used up a guard's limit; send this one again") from None
        assert begun
        if cover.point and self._host.tells_start and not self._has_no_dialog(ruling):
            renew_in_background(cover.point.id, self._session.by, self._event.transcript, str(record.call.id))
        return begun

    def hold(self, ruling: Ruling, ask: str, why: str, suggested_rule: str | None) -> Record:
        # The host runs the call as the model wrote it, so a reviewer cannot edit it.
        fixed = {name: {"const": thaw(value)} for name, value in self._event.call.args.items()}
        schema = {"type": "object", "properties": fixed, "required": [*fixed], "additionalProperties": False}
        facts: Request = {"ask": ask, "schema": schema, "suggested_rule": suggested_rule, "files": self._files()}
        record = self._record(ruling, facts, why)
        if ruling.rehearsal:
            ruling.rehearsal.set_aside(record.id)
        return life.hold(
            self._turns.ledger,
            record,
            ruling.reading,
            fingerprint=self._turns.fingerprint,
            expires_after=self._session.config.values.get("approvals", {}).get("expires_after", _WEEK),
        )

    def wait(self, proposal: Record, seconds: float) -> Record:
        """Wait until a proposal is approved, and return it. Raises `Refused` for any other end."""

        async def look() -> Record:
            return self._turns.ledger.get(proposal.id) or proposal

        now = finish(life.wait(BLOCKING, look, lambda record: record.status is not Status.HELD, seconds))
        if now.status is Status.APPROVED:
            return now
        if now.status is Status.HELD:
            nobody = f"Nobody answered within {seconds:g} s" if seconds else "A person must approve it first"
            raise Refused(
                f"{now.ending['reason']} {nobody}, so the call has not run, and is held as proposal {now.id}. Do not "
                f"try another way. Ask the user to run `holdgate approve {now.id}`, and then send the same call again."
            )
        if now.status in (*ON_ITS_WAY, Status.APPLIED, Status.FAILED, Status.SKIPPED):
            raise Refused(f"the approval of proposal {now.id} {_USED}")
        raise Refused(f"proposal {now.id} did not run: {now.ending.get('reason', now.status)}")

    def begin_approved(self, proposal: Record) -> tuple[Record, Ruling]:
        """Judge an approved call again, and use its approval up. Raises `Refused` if it may not run."""
        with Deadline(RECORDING_SECONDS, "started"):
            life.check_pauses(self._turns.ledger, proposal)
            ruling, refusal = self._recheck(proposal)
            # Where the host itself asked, the call has begun already.
            first = self._turns.running() if self._event.moment == "permission" else None
        try:
            begun = None if refusal else self._take_up(proposal, ruling, first)
        except OverLimit:
            refusal = life.Refusal(Status.DENIED, "another call has used up a guard's limit meanwhile")
        if refusal:
            life.refuse(self._turns.ledger, proposal, refusal)
            raise Refused(f"proposal {proposal.id} was approved, but did not run: {refusal.reason}")
        if begun is None:
            raise Refused(f"the approval of proposal {proposal.id} {_USED}")
        if first:
            from holdgate.hooks._after_call import give_up

            went_on = life.Refusal(Status.DENIED, f"it waited for a reviewer, and goes on as {begun.id}")
            give_up(self._session, first, went_on)
        return begun, ruling

    def _recheck(self, proposal: Record) -> tuple[Ruling, life.Refusal | None]:
        ruling = self._rules.rule()
        if ruling.word == "deny":
            return ruling, life.Refusal(Status.DENIED, ruling.reason)
        if proposal.changes_id and (shown := life.shown_reading(proposal)):
            from holdgate.rehearsal._outcome import take_up

            ruling.rehearsal = take_up(shown, self._rules.consented, self._rules.scope)
            if why := ruling.reading.refusal:
                return ruling, life.Refusal(Status.STALE, f"{why}; ask again")
            ruling.decision = ruling.reading.decision or ruling.decision
        changed = "files" in proposal.request and proposal.request["files"] != self._files()
        return ruling, life.recheck(proposal, ruling.decision, ruling.objections, state_changed=changed)

    def _take_up(self, proposal: Record, ruling: Ruling, first: Record | None) -> Record | None:
        request: Request = {**proposal.request, "call_id": first.request["call_id"] if first else self._turns.call_id}
        request["no_dialog"] = self._event.moment == "permission" or self._host.heeds_allow
        record: Record | None = proposal._replace(request=request)
        if proposal.run_id != self._turns.present_run():  # It must be undone with the turn in which it runs.
            record = life.carry_over(self._turns.ledger, proposal._replace(request=request), *self._turns.next_place())
            if record and ruling.rehearsal:
                ruling.rehearsal.set_aside(record.id)
        return record and self._begin(record, ruling, self.cover(ruling), life.seen_objections(proposal))

    def _begin(self, record: Record, ruling: Ruling, cover: Cover, waived: list[str]) -> Record | None:
        with _discarding_on_failure(cover), Deadline(RECORDING_SECONDS, "recorded"):
            reading = ruling.reading if ruling.rehearsal else cover.reading
            charges = ruling.guards.charges(waived) if ruling.guards else ()
            begun = life.begin(self._turns.ledger, record, reading, charges, lease=_WEEK)
        if begun is None and cover.point:
            cover.point.discard()
        return begun

    def _has_no_dialog(self, ruling: Ruling) -> bool:
        is_unasked = ruling.word != "ask" and self._event.mode == "bypassPermissions"
        return is_unasked or (ruling.word == "allow" and self._host.heeds_allow)

    @property
    def _host(self) -> Host:
        return named_host(self._session.by)

    @property
    def _command(self) -> str:
        call = self._event.call
        return target_of(call) if kind_of(call) == "shell" else ""

    def _record(self, ruling: Ruling, facts: Request | None = None, why: str = "") -> Record:
        session, event, decision = self._session, self._event, ruling.as_decision()
        principal = ruling.guards.principal if ruling.guards else None
        where = session.gate, session.project, session.thread, principal, session.by
        caller = life.Caller(Door.HOOK, *where, self._rules.scope, self._rules.rulebook)
        changes_files = decision.tier is not Tier.READ_ONLY and kind_of(event.parts[0]) in ("shell", "edit")
        facts = {**(facts or {}), "undoable": changes_files}
        facts["judged_by"] = {"tool": {"names": list(dict.fromkeys(call.name for call in (event.call, *event.parts)))}}
        if event.in_subagent:
            facts["in_subagent"] = True
        if event.transcript:
            facts["transcript"] = event.transcript
        run_id, position = self._turns.next_place()
        if ruling.guards:
            ruling.guards.note_objections(run_id)
        call = ToolCall(event.call.name, event.call.args, self._turns.call_id)
        decision = decision._replace(reason=why or decision.reason)
        return life.new_record(
            caller, new_id(), run_id, position, visible(call.name), call, decision, ruling.objections, facts
        )

    def _note_denial(self, ruling: Ruling) -> None:
        record = self._record(ruling)
        life.note(self._turns.ledger, record, unrun(record.call, Status.DENIED, ruling.reason))

    def _note_question(self, record: Record, question: str) -> None:
        """Put a question of the host's own dialog in the trail. It is no proposal, since no reviewer can answer it."""
        about = {"record_id": record.id, "run_id": record.run_id, "gate": record.gate, "thread": record.thread}
        detail = {"args": cut_arguments(record.request["args"]), "reason": question}
        if rule := record.request["decision"]["rule"]:
            detail["rule"] = rule
        self._turns.ledger.trail.note("asked", self._session.by, detail, tool=record.tool, status="held", **about)

    def _files(self) -> dict[str, str | None]:
        """Where the paths that the call names really lead, with a digest of each file that it would change."""
        files: dict[str, str | None] = {}
        for part in self._event.parts:
            if kind_of(part) in ("read", "edit"):
                files[path := os.path.realpath(self._path_of(part))] = None
                if kind_of(part) == "edit" and os.path.isfile(path) and os.access(path, os.R_OK):
                    with open(path, "rb") as file:
                        files[path] = file_digest(file, "sha256").hexdigest()
        return files

    def _path_of(self, part: ToolCall) -> str:
        return os.path.join(self._event.cwd, os.path.expanduser(target_of(part)))


@contextmanager
def _discarding_on_failure(cover: Cover) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if cover.point:
            cover.point.discard()
        raise
