"""Judging the recorded calls again, by the rules and guards of another configuration. Nothing runs or is written.

The trail is read in its order. Each call takes `judge` of `core/_steps.py` as it is first met, and is counted as it
starts, so budgets stand as they would have stood. A call that would now be denied is not counted. One that would now
be held is taken to be approved, if it ran.

A verdict may also rest on what the ledger does not keep, such as files or reads. Such a call is not listed as a
difference unless the configuration is plainly the cause. It is counted as not judged, with the reason.
"""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from holdgate.config._load import Config
from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Subject, Verdict, tighter
from holdgate.core._program import Program
from holdgate.core._result import Status
from holdgate.core._steps import Judge, JudgedCall, judge
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.core._tiers import Tier
from holdgate.guards._config import guards_from
from holdgate.guards._guard import counted, denies, examine, key_of, reaches, why_not_replayable
from holdgate.guards._guarded_call import GuardedCall, MissingInput, Setting
from holdgate.guards._objections import A_GUARD, Deny, Hold
from holdgate.guards._program_guards import Guarding
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._pauses import A_PAUSE
from holdgate.ledger._records import Door, Record
from holdgate.policy._policy import configured_policy, rulebook_of
from holdgate.runtime._inputs import root_of
from holdgate.runtime._proposal import Proposal, proposal_of
from holdgate.runtime._recorded_calls import recorded_scope, recorded_subject
from holdgate.runtime.review._past_counters import PastCounters

_TOOK_NO_EFFECT = (Step.FAIL, Step.DENY, Step.GO_STALE, Step.RESOLVE_FAILED, Step.RETRY)
_UNDONE = f"undo_{Step.SUCCEED}"
_EVENTS = (Status.HELD, Step.START, Step.SUCCEED, Step.DROP, _UNDONE, *_TOOK_NO_EFFECT)
_MOST_RUNS = 1000


class Difference(NamedTuple):
    """A call whose verdict `was` one thing and would `now` be another, for this `reason`."""

    id: str
    was: Verdict
    now: Verdict
    reason: str
    call: Proposal

    @property
    def overrules_a_person(self) -> bool:
        """Whether someone declined the call, and it would now run unasked."""
        return self.now is Verdict.APPLY and self.call.status in (Status.REJECTED, Status.REDIRECTED)

    def to_dict(self) -> dict[str, Any]:
        call = self.call
        what = {"tool": call.call.name, "args": call.call.to_dict()["args"], "status": call.status.value}
        return {"id": self.id, "was": self.was.value, "now": self.now.value, "reason": self.reason, **what}


@dataclass
class Replay:
    """What a configuration would have made of the recorded calls."""

    calls: int = 0
    differences: list[Difference] = field(default_factory=list)
    """First those that a person declined and that would now run, and then the rest, the loosest first."""
    not_judged: Counter[str] = field(default_factory=Counter)
    """How many calls could not be judged, or not wholly, for each reason."""

    def to_dict(self) -> dict[str, Any]:
        gaps = [{"reason": reason, "calls": calls} for reason, calls in self.not_judged.most_common()]
        return {"calls": self.calls, "differences": [each.to_dict() for each in self.differences], "not_judged": gaps}


def replay(ledger: Ledger, config: Config, since: float | None, gate: str | None) -> Replay:
    """Replay one gate's calls. By default those of the file's project or gate, and if it has none then all."""
    name = gate or config.values.get("name") or config.folder
    project = None if gate else config.folder
    takes_all = not (gate or ledger.find(gate=name, limit=1) or ledger.find(project=project, limit=1))
    with closing(PastCounters()) as counters:
        past = _Past(ledger, config, counters)
        for at, event, record in ledger.calls_by_event(_EVENTS, None if past.guards else since):
            if takes_all or record.gate == name or (project and record.project == project):
                counters.now = at
                finish(past.follow(event, record, is_wanted=since is None or record.created_at >= since))
    past.found.differences.sort(key=lambda each: (not each.overrules_a_person, list(Verdict).index(each.now)))
    return past.found


class _PastTool(NamedTuple):
    subject: Subject


class _Past(Judge[_PastTool]):
    """Follows the trail, and is the judge of one recorded call at a time."""

    _record: Record
    _subject: Subject

    def __init__(self, ledger: Ledger, config: Config, counters: PastCounters) -> None:
        self.permissions = self._rulebook = rulebook_of(configured_policy(config))
        self.found, self._counters = Replay(), counters
        self._stand_in = cast(Ledger, SimpleNamespace(counters=counters))
        guards = [guard for guard in guards_from(config, None) if guard.enforce]
        changes = [Subject((name,), Tier.IRREVERSIBLE) for name in ledger.tools(started=True)] if guards else []
        self._blind = {guard: why for guard in guards if (why := why_not_replayable(guard, changes))}
        self.guards = [guard for guard in guards if guard not in self._blind]
        self.has_guards, self._keeps_code = bool(self.guards), bool(config.values.get("tools"))
        self._changed: dict[str, Verdict] = {}
        self._held: OrderedDict[str, list[tuple[Subject, ToolCall]]] = OrderedDict()
        """For the latest runs, the calls that they have held, on which a later call of the run may rely."""

    async def follow(self, event: str, record: Record, *, is_wanted: bool) -> None:
        if record.undoes:
            if event == _UNDONE:
                self._counters.refund(record.undoes)
            return
        is_first = event == Status.HELD if record.proposal else event == Step.START or record.attempt is None
        if not (is_first or self.guards):
            return
        self._record, self._subject, self.scope = record, recorded_subject(record), recorded_scope(record)
        if is_first and is_wanted:
            await self._compare()
        if not self.guards:
            return
        if self._changed.get(record.id) is Verdict.APPLY:
            started = succeeded = is_first
        elif self._changed.get(record.id) is Verdict.DENY:
            return
        else:
            started, succeeded = event == Step.START or (is_first and event == Step.SUCCEED), event == Step.SUCCEED
            if event in _TOOK_NO_EFFECT:
                self._counters.refund(record.id)
        await self._count(started, succeeded)

    async def verify(self, program: Program) -> Sequence[tuple[_PastTool, ToolCall, None]]:
        """Take the call as it is, since it was verified when it was made."""
        return [(_PastTool(self._subject), program[0], None)]

    async def guard(self, calls: list[JudgedCall[_PastTool]]) -> list[JudgedCall[_PastTool]]:
        guarding = Guarding(self.guards, self._setting(), self._rulebook.mode)
        return [await guarding.judge_again(calls[0], self._held.get(self._record.run_id, ()))]

    async def _compare(self) -> None:
        record, request = self._record, self._record.request
        self.found.calls += 1
        if request.get("forgotten") or request["decision"]["source"] == A_PAUSE:
            why = "their arguments were erased" if request.get("forgotten") else "a pause refused them"
            self.found.not_judged[why] += 1
            return
        call = ToolCall(record.tool, request.get("asked", request["args"]))
        was, now = Verdict(request["decision"]["verdict"]), (await judge(self, Program([call]))).calls[0].decision
        if now.verdict is not Verdict.DENY:
            now = self._under_blind_guards(now)
        if now.verdict is Verdict.PROPOSE and self.guards:
            self._held.setdefault(record.run_id, []).append((self._subject, call))
            if len(self._held) > _MOST_RUNS:
                self._held.popitem(last=False)
        if now.verdict is was:
            return
        if why := self._other_cause(now):
            self.found.not_judged[why] += 1
        else:
            self._changed[record.id] = now.verdict
            self.found.differences.append(Difference(record.id, was, now.verdict, now.reason, proposal_of(record)))

    def _under_blind_guards(self, now: Decision) -> Decision:
        """A guard that cannot be asked about the past is taken to say what it said then."""
        made, judged_by = self._record.request["decision"], self._record.judged_by
        objected = {*judged_by.get("guard", ()), *([made["rule"]] if made["source"] == A_GUARD else [])}
        blind = {guard.name: why for guard, why in self._blind.items() if reaches(guard, self._subject)}
        if self._keeps_code:
            in_code = {*judged_by.get("guard_in_code", ())} - {guard.name for guard in self.guards}
            blind |= dict.fromkeys(in_code, "it is not in the file")
        for name, why in blind.items():
            self.found.not_judged[f"the guard {name} is taken to say what it said then, since {why}"] += 1
            if name in objected:
                denied = made["verdict"] == Verdict.DENY and made["rule"] == name
                verdict = Verdict.DENY if denied or self._rulebook.mode == "dontAsk" else Verdict.PROPOSE
                now = tighter(now, Decision(verdict, now.tier, f"the guard {name} objected", name, A_GUARD))
        return now

    def _other_cause(self, now: Decision) -> str:
        """What, if not the configuration, may be why a call's verdict differs."""
        record, made, judged_by = self._record, self._record.request["decision"], self._record.judged_by
        by_a_guard = A_GUARD in (now.source, made["source"])
        has_same_policy = judged_by.get("policy") == self._rulebook.fingerprint
        is_looser = list(Verdict).index(now.verdict) < list(Verdict).index(made["verdict"])
        if is_looser and made["source"] == A_GUARD and (record.position or not self._changed):
            named = [guard for guard in self.guards if guard.name == made["rule"]]
            keys = {key_of(guard, Deny("") if denies(guard) else Hold("")) for guard in named}
            if named and (
                made["rule"] not in judged_by.get("guard", ()) or keys & {*record.request.get("objections", ())}
            ):
                return f"the guard {made['rule']} counted calls that are not in the ledger, or had not run yet"
        if record.request.get("secrets") and (by_a_guard or has_same_policy):
            return "their secret arguments are erased"
        if record.door in (Door.HOOK, Door.REHEARSE) or judged_by.get("volatile") or self._subject.kind:
            why = "their verdict rested on files, on a rehearsal or on a coding agent's own settings"
        elif "tool" not in judged_by:
            why = "an earlier release recorded too little of their tool"
        elif has_same_policy and not by_a_guard:
            return "their tool's premise had a say"
        else:
            return ""
        known = {*(rule.text for rule in self._rulebook.rules), *(guard.name for guard in self.guards)}
        was_ours = made["source"] == A_GUARD or str(made["source"]).endswith(".toml")
        is_gone = was_ours and made["rule"] is not None and made["rule"] not in known
        is_new = now.rule is not None and (now.rule != made["rule"] or now.effect == "deny")
        is_new = is_new and (now.source == A_GUARD or not has_same_policy)
        return "" if is_gone or is_new else why

    async def _count(self, started: bool, succeeded: bool) -> None:
        record = self._record
        case = GuardedCall(self._setting(), self._subject, record.call)
        with suppress(MissingInput):
            if started:
                own = [charge for guard in self.guards if (charge := (await examine(guard, case)).charge)]
                self._counters.add(record.id, [*own, *counted(self.guards, case, "started")])
            if succeeded:
                self._counters.add(record.id, counted(self.guards, case, "applied"))

    def _setting(self) -> Setting:
        record = self._record
        whose = record.gate, root_of(record.thread), record.principal
        return Setting(*whose, BLOCKING, lambda: self.scope, lambda: self._stand_in)
