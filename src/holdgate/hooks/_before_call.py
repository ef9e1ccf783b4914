"""Takes a judged call that the host is about to run, or to ask about, through the steps of `runtime/_life.py`.

    1. Have a command rehearsed if that is to decide. If it was rehearsed before, go by what that found.
    2. Hold a question that the host cannot ask, or that is to wait for a reviewer. Once it is approved, recheck it.
    3. Record a denial, or begin a question or a change. The host runs the call, and a later event ends it.

A proposal outlasts the wait: once it is approved, the same call passes when it is next sent.

What must stay true:

- A question never passes unasked. Where it can be neither asked nor held, the hook fails, which blocks the call.
- Trouble with recording never loosens a verdict. Unless it is recorded, no rehearsal is kept and no guarded call runs.
- A command that is allowed for its checkpoint is allowed only once that is taken, holds its paths, and is recorded.
- An approval is used up by the one hook that begins the proposal.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from typing import TYPE_CHECKING

from holdgate.core._call import ToolCall
from holdgate.core._decide import is_provisional
from holdgate.core._errors import HoldgateError, LedgerError, PauseError, describe
from holdgate.core._ids import new_id
from holdgate.core._json import thaw
from holdgate.core._prepared import UNREAD
from holdgate.core._result import ON_ITS_WAY, Status, unrun
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.core._text import visible
from holdgate.core._tiers import Tier
from holdgate.hooks._background import renew_in_background
from holdgate.hooks._deadline import JUDGING_SECONDS, RECORDING_SECONDS, Overdue, deadline
from holdgate.hooks._host import HostAnswer, kind_of, target_of
from holdgate.hooks._keep_codes import CODE
from holdgate.hooks._question import lifting_rules, question, request_to_reviewers
from holdgate.hooks._ruling import Rules, Ruling
from holdgate.hooks._turns import WEEK, Turns
from holdgate.ledger._limits import cut_arguments
from holdgate.ledger._pauses import Paused
from holdgate.ledger._records import Door, OverLimit, Record, Request
from holdgate.runtime import _life as life
from holdgate.runtime._memory import grants_of

if TYPE_CHECKING:
    from holdgate.changes._checkpoint import Checkpoint
    from holdgate.rehearsal._fallback import Fallback

_MISSED = "`holdgate undo` will miss this call"
_USED = "the approval of proposal {} was for one call, and another has used it"


class _Refused(Exception):
    """A held call may not run. The model is told the message."""


class BeforeCall:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.options, self.session = rules, rules.options, rules.session
        self.host, self.event = rules.session.host, rules.event
        self.asked_by_host = self.event.moment == "permission"

    @property
    def turns(self) -> Turns:
        return self.session.turns

    def answer(self, ruling: Ruling) -> HostAnswer:
        try:
            if ruling.word == "deny":
                return self._deny(ruling)
            if self.asked_by_host:
                return self._hold(self._hosts_own_question(ruling))
            return self._rehearse(ruling) if is_provisional(ruling.decision) else self._settle(ruling)
        except PauseError as paused:  # An approval of the call goes on waiting.
            ruling.word, ruling.reason = "deny", str(paused)
            if isinstance(paused, Paused):
                ruling.decision = paused.decision(ruling.decision.tier)
            return self._deny(ruling, ends_approval=False)

    def _settle(self, ruling: Ruling) -> HostAnswer:
        if ruling.word == "deny":
            return self._deny(ruling)
        if ruling.word == "ask" and (self.options.wait is not None or ruling.needs_others or not self.host.can_ask()):
            return self._hold(ruling)
        return self._tell(ruling)

    def _deny(self, ruling: Ruling, *, ends_approval: bool = True) -> HostAnswer:
        """Record a denial, and end any approval that waited for the call."""
        try:
            with deadline(RECORDING_SECONDS, "recorded"):
                record = self._record(ruling)
                life.note(self.turns.ledger, record, unrun(record.call, Status.DENIED, ruling.reason))
                if ends_approval and (proposal := self.turns.proposal()) and proposal.status is Status.APPROVED:
                    life.refuse(self.turns.ledger, proposal, life.Refusal(Status.DENIED, ruling.reason))
        except (Exception, Overdue) as error:
            self.session.warning = f"{_MISSED}: {describe(error)}"
        return HostAnswer("deny", ruling.reason)

    def _tell(self, ruling: Ruling) -> HostAnswer:
        """Give the host a ruling that it can act on by itself."""
        found = HostAnswer(ruling.word, ruling.reason)
        try:
            if ruling.needs_record:
                with self._checkpoint(ruling) as point:  # It comes first, so a question promises only what it holds.
                    if ruling.word == "ask":
                        found.reason = question(self.rules, ruling, point)
                    record = self._begin_new(ruling, found.reason)
                if point and not self._has_no_dialog(ruling):
                    renew_in_background(point.id, self.host, self.event)
                found.command = self._stand_in(record, ruling)
        except PauseError:
            raise
        except (Exception, Overdue) as error:
            if ruling.decision.must_hold:
                return self._without_checkpoint(describe(error))
            if ruling.rehearsal or ruling.guards:
                raise
            self.session.warning = f"{_MISSED}: {describe(error)}"
            if ruling.may_change:
                from holdgate.runtime.undo._turns import note_missed

                note_missed(self.session.project)
            if ruling.word == "ask":
                found.reason = question(self.rules, ruling, None)
        return found

    def _without_checkpoint(self, why: str) -> HostAnswer:
        """Decide a command by its text alone, since an undo could not take back all that it is proven to change."""
        with deadline(JUDGING_SECONDS, "judged"):
            ruling = self.rules.rule()
        ruling.reason = f"{ruling.reason}, and {why}"
        return self._settle(ruling)

    # Rehearsal.

    def _rehearse(self, provisional: Ruling) -> HostAnswer:
        from holdgate.hooks._rehearsing import plan_rehearsal
        from holdgate.rehearsal._fallback import Fallback

        # If the call is held already, its approval is for what the earlier rehearsal found.
        if self.options.wait is not None and (proposal := self.turns.proposal()):
            return self._await(proposal)
        found, rehearsal = None, None
        try:
            with deadline(RECORDING_SECONDS, "judged"):
                planned = plan_rehearsal(self.rules, provisional)
            if not isinstance(planned, Fallback):
                rehearsal = planned.rehearsal
                return (found := self._settle(planned))
        except LedgerError as error:
            planned = Fallback(f"its rehearsal could not be recorded: {error}", "an earlier one may have found more")
        finally:
            if rehearsal and not (found and found.command):
                rehearsal.discard()
        return self._fall_back(planned)

    def _fall_back(self, fallback: "Fallback") -> HostAnswer:
        """Decide a command as without rehearsal, and say why."""
        with deadline(JUDGING_SECONDS, "judged"):
            ruling = self.rules.rule(checkpoints=not fallback.must_ask)
            lifting = " and ".join(lifting_rules(self.rules, ruling)) if ruling.word is None else ""
        ruling.reason = f"{fallback}; {ruling.reason}" if ruling.word else str(fallback)
        if fallback.must_ask and ruling.word != "deny":
            ruling.word = "ask"
        found = self._settle(ruling)
        if found.word is None:  # If the host asks, its own dialog has no place for the reason.
            cure = lifting and f". To stop being asked, allow {lifting}."
            self.session.warning = self.session.warning or f"{fallback}{cure}"
        return found

    def _stand_in(self, record: Record, ruling: Ruling) -> str:
        """What the host is to run in place of a command that is to be, or was, rehearsed."""
        if ruling.rehearsal is None:
            return ""
        from holdgate.hooks._rehearsing import wrapped

        return wrapped(record, ruling.reading, self.rules)

    # Holding.

    def _hosts_own_question(self, ruling: Ruling) -> Ruling:
        """The ruling as a question of the host's. The call's record may know more, such as what it reached for."""
        first = self.turns.running()
        found = first.request["decision"]["reason"] if first else ruling.decision.cause
        ruling.word = "ask"
        ruling.reason = "; ".join(filter(None, [f"{self.host.title} {self.host.own_question}", found]))
        ruling.is_the_hosts = not self.host.heeds_allow
        return ruling

    def _hold(self, ruling: Ruling) -> HostAnswer:
        session = self.session
        with deadline(RECORDING_SECONDS, "held"):
            grants = grants_of(self.turns.storage, session.gate, session.thread) if ruling.yields_to_a_rule else ()
            if allowed := self.rules.under_grants(tuple(grants)):
                return HostAnswer("allow", allowed.reason) if self.asked_by_host else self._tell(allowed)
            proposal = self.turns.proposal() or self._propose(ruling)
        return self._await(proposal)

    def _propose(self, ruling: Ruling) -> Record:
        # The host runs the call as the model wrote it, so a reviewer cannot edit it.
        fixed = {name: {"const": thaw(value)} for name, value in self.event.call.args.items()}
        lifting = lifting_rules(self.rules, ruling)
        facts: Request = {
            "ask": request_to_reviewers(self.event, self.host.title),
            "schema": {"type": "object", "properties": fixed, "required": [*fixed], "additionalProperties": False},
            "suggested_rule": lifting[0] if len(lifting) == 1 else None,
            "files": self._files(),
        }
        record = self._record(ruling, facts, question(self.rules, ruling, None, is_held=True))
        if ruling.rehearsal:
            ruling.rehearsal.set_aside(record.id)
        ledger, wait = self.turns.ledger, self.session.config.values.get("approvals", {}).get("expires_after", WEEK)
        return life.hold(ledger, record, ruling.reading, fingerprint=self.turns.fingerprint, expires_after=wait)

    def _await(self, proposal: Record) -> HostAnswer:
        from holdgate.hooks._after_call import give_up

        seconds = self.options.wait or 0
        try:
            with deadline(seconds + RECORDING_SECONDS, "held"):
                proposal = self._approved(proposal, seconds)
                self.session.reload()
                self.rules = Rules(self.session, self.options)
                first = self.turns.running() if self.asked_by_host else None  # It began before the host asked.
            record, ruling = self._begin_approved(proposal, first)
        except _Refused as refusal:
            if self.asked_by_host and (first := self.turns.running()):
                give_up(self.session, first, life.Refusal(Status.DENIED, str(refusal)))
            return HostAnswer("deny", str(refusal))
        if first:
            went_on = life.Refusal(Status.DENIED, f"it waited for a reviewer, and goes on as {record.id}")
            give_up(self.session, first, went_on)
        found = HostAnswer("allow", f"proposal {proposal.id} was {proposal.ending['reason']}")
        found.for_model, found.command = f"holdgate: {found.reason}", self._stand_in(record, ruling)
        return found

    def _approved(self, proposal: Record, seconds: float) -> Record:
        """Wait until a proposal is approved, and return it. Raises `_Refused` for any other end."""

        async def look() -> Record:
            return self.turns.ledger.get(proposal.id) or proposal

        now = finish(life.wait(BLOCKING, look, lambda record: record.status is not Status.HELD, seconds))
        if now.status is Status.APPROVED:
            return now
        if now.status is Status.HELD:
            nobody = f"Nobody answered within {seconds:g} s" if seconds else "A person must approve it first"
            raise _Refused(
                f"{now.ending['reason']} {nobody}, so the call has not run, and is held as proposal {now.id}. Do not "
                f"try another way. Ask the user to run `holdgate approve {now.id}`, and then send the same call again."
            )
        if now.status in (*ON_ITS_WAY, Status.APPLIED, Status.FAILED, Status.SKIPPED):
            raise _Refused(_USED.format(now.id))
        raise _Refused(f"proposal {now.id} did not run: {now.ending.get('reason', now.status)}")

    def _begin_approved(self, proposal: Record, first: Record | None) -> tuple[Record, Ruling]:
        """Judge an approved call again, and use its approval up. Raises `_Refused` if it may not run."""
        with deadline(RECORDING_SECONDS, "started"):
            life.check_pauses(self.turns.ledger, proposal)
            ruling, refusal = self._recheck(proposal)
        if refusal is None:
            with suppress(OverLimit):
                return self._take_up(proposal, ruling, first), ruling
            refusal = life.Refusal(Status.DENIED, "another call has used up a guard's limit meanwhile")
        life.refuse(self.turns.ledger, proposal, refusal)
        raise _Refused(f"proposal {proposal.id} was approved, but did not run: {refusal.reason}")

    def _recheck(self, proposal: Record) -> tuple[Ruling, life.Refusal | None]:
        ruling = self.rules.rule()
        if ruling.word == "deny":
            return ruling, life.Refusal(Status.DENIED, ruling.reason)
        if proposal.changes_id and (shown := life.shown_reading(proposal)):
            from holdgate.rehearsal._outcome import take_up

            ruling.rehearsal = take_up(shown, self.rules.consented, self.rules.scope)
            if why := ruling.reading.refusal:
                return ruling, life.Refusal(Status.STALE, f"{why}; ask again")
            ruling.decision = ruling.reading.decision or ruling.decision
        changed = "files" in proposal.request and proposal.request["files"] != self._files()
        return ruling, life.recheck(proposal, ruling.decision, ruling.objections, state_changed=changed)

    def _take_up(self, proposal: Record, ruling: Ruling, first: Record | None) -> Record:
        request: Request = {**proposal.request, "call_id": first.request["call_id"] if first else self.turns.call_id}
        request["no_dialog"] = self.asked_by_host or self.host.heeds_allow
        record = proposal._replace(request=request)
        if proposal.run_id != self.turns.present_run():  # It must be undone with the turn in which it runs.
            if not (carried := life.carry_over(self.turns.ledger, record, *self.turns.next_place())):
                raise _Refused(_USED.format(proposal.id))
            record = carried
            if ruling.rehearsal:
                ruling.rehearsal.set_aside(record.id)
        with self._checkpoint(ruling), deadline(RECORDING_SECONDS, "recorded"):
            return self._begin(record, ruling, life.seen_objections(proposal))

    def _files(self) -> dict[str, str | None]:
        """Where the paths that the call names really lead, with a digest of each file that it would change."""
        files: dict[str, str | None] = {}
        for part in self.event.parts:
            if kind_of(part) in ("read", "edit"):
                files[path := os.path.realpath(self._path_of(part))] = None
                if kind_of(part) == "edit" and os.path.isfile(path) and os.access(path, os.R_OK):
                    with open(path, "rb") as file:
                        files[path] = file_digest(file, "sha256").hexdigest()
        return files

    # Recording.

    @contextmanager
    def _checkpoint(self, ruling: Ruling) -> Iterator["Checkpoint | None"]:
        """Hold the files that the call may change, and name them in the ruling's `cover`, while the call is begun.

        Without a checkpoint the call still runs, and the user is warned, unless the ruling rests on one.
        """
        point = None
        try:
            if point := self._take_checkpoint(ruling):
                ruling.cover = UNREAD._replace(changes_id=point.id)
        except (Exception, Overdue) as error:
            if ruling.decision.must_hold:
                raise
            self.session.warning = f"{_MISSED}: {describe(error)}"
            ruling.cover = UNREAD._replace(audit={"no_undo": f"it ran without a checkpoint: {describe(error)}"})
        try:
            yield point
        except BaseException:
            if point:
                point.discard()
            raise

    def _take_checkpoint(self, ruling: Ruling) -> "Checkpoint | None":
        event, rulebook = self.event, self.rules.rulebook
        command = target_of(event.call) if kind_of(event.call) == "shell" else ""
        is_wrapper = self.asked_by_host and re.search(CODE, command)
        if ruling.rehearsal or is_wrapper or ruling.decision.tier is Tier.READ_ONLY:
            return None
        from holdgate.changes._checkpoint import begin_checkpoint
        from holdgate.hooks._after_call import give_up_rehearsals

        with deadline(RECORDING_SECONDS, "recorded"):
            if all(kind_of(part) == "edit" for part in event.parts):  # It names its files, wherever they lie.
                return begin_checkpoint(files=map(self._path_of, event.parts))
            from holdgate.runtime.undo._command_checkpoint import cover_command

            give_up_rehearsals(self.session)
            folders, ledger = rulebook.files(self.rules.scope).folders, self.session.ledger_url
            return cover_command(command, event.cwd, folders, rulebook, ledger, must_hold=ruling.decision.must_hold)

    def _begin_new(self, ruling: Ruling, told: str) -> Record:
        """Record that the host is about to run the call, once it has `told` its user of any question."""
        with deadline(RECORDING_SECONDS, "recorded"):
            record = self._record(ruling, {"no_dialog": True} if self._has_no_dialog(ruling) else None)
            if ruling.word == "ask":  # It is no proposal, since no reviewer can answer the host's own dialog.
                from holdgate.runtime.undo._history import note_about

                detail = {"args": cut_arguments(record.request["args"]), "reason": told}
                if rule := ruling.decision.rule:
                    detail["rule"] = rule
                note_about(self.turns.ledger, record, "asked", self.host.name, Status.HELD, **detail)
            try:
                return self._begin(record, ruling, [objection.key for objection in ruling.objections])
            except OverLimit:
                raise HoldgateError("another call has just used up a guard's limit; send this one again") from None

    def _has_no_dialog(self, ruling: Ruling) -> bool:
        is_unasked = ruling.word != "ask" and self.event.mode == "bypassPermissions"
        return is_unasked or (ruling.word == "allow" and self.host.heeds_allow)

    def _begin(self, record: Record, ruling: Ruling, waived: list[str]) -> Record:
        charges = ruling.guards.charges(waived) if ruling.guards else ()
        if begun := life.begin(self.turns.ledger, record, ruling.reading, charges, lease=WEEK):
            return begun
        raise _Refused(_USED.format(record.id))

    def _record(self, ruling: Ruling, facts: Request | None = None, why: str = "") -> Record:
        session, event, decision = self.session, self.event, ruling.as_decision()
        principal = ruling.guards.principal if ruling.guards else None
        where = session.gate, session.project, session.thread, principal, session.by
        caller = life.Caller(Door.HOOK, *where, self.rules.scope, self.rules.rulebook)
        changes_files = decision.tier is not Tier.READ_ONLY and kind_of(event.parts[0]) in ("shell", "edit")
        facts = {**(facts or {}), "undoable": changes_files}
        facts["judged_by"] = {"tool": {"names": list(dict.fromkeys(call.name for call in (event.call, *event.parts)))}}
        if event.in_subagent:
            facts["in_subagent"] = True
        if event.transcript:
            facts["transcript"] = event.transcript
        run_id, position = self.turns.next_place()
        if ruling.guards:
            ruling.guards.note_objections(run_id)
        call = ToolCall(event.call.name, event.call.args, self.turns.call_id)
        decision = decision._replace(reason=why or decision.reason)
        return life.new_record(
            caller, new_id(), run_id, position, visible(call.name), call, decision, ruling.objections, facts
        )

    def _path_of(self, part: ToolCall) -> str:
        return os.path.join(self.event.cwd, os.path.expanduser(target_of(part)))
