"""A gate's guards at work on one program: judging its calls, and counting those that start."""

import logging
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Subject, Verdict
from holdgate.core._errors import LedgerError, describe
from holdgate.core._result import Result, without_secrets
from holdgate.core._steps import JudgedCall, K
from holdgate.guards._guard import Guard, counted, denies, examine, is_waived, lost_race, objection_of, reads_prompts
from holdgate.guards._guarded_call import GuardedCall, Setting
from holdgate.guards._objections import Deny, Objection, with_objections
from holdgate.guards._prompts import erase_secrets, store_prompt
from holdgate.ledger._limits import cut_arguments
from holdgate.ledger._records import Charge, OverLimit


class GuardReport(NamedTuple):
    """What all the guards make of one call."""

    objections: list[Objection]
    """Those that are not enforced are among them."""
    charges: dict[Charge, Guard]
    remarks: list[str]


class Guarding:
    """Applies a gate's guards to one program, whose calls it knows by position. `mode` is the policy's."""

    def __init__(self, guards: Sequence[Guard], setting: Setting, mode: str) -> None:
        self._guards, self._setting, self._mode = guards, setting, mode
        self.reports: dict[int, GuardReport] = {}
        """The latest on each call that was not denied before the guards were asked."""
        self._unrecorded: dict[int, dict[str, Objection]] = {}
        self._recorded: set[tuple[int, str]] = set()
        self._unguarded: dict[tuple[int, Decision], Decision] = {}
        """The policy's own decision behind each that was made here, since a call is guarded more than once."""

    async def judge(self, calls: Sequence[JudgedCall[K]]) -> list[JudgedCall[K]]:
        """Guard a whole program, counting each call's predecessors as done."""
        assumed: dict[str, Fraction] = {}
        earlier: list[ToolCall] = []
        guarded = []
        for judged in calls:
            case = GuardedCall(self._setting, judged.entry.subject, judged.call, assumed, earlier)
            guarded.append(await self._guard(judged, case))
            if judged is not calls[-1] and (report := self.reports.get(judged.position)):
                as_done = [*counted(self._guards, case, "started"), *counted(self._guards, case, "applied")]
                _assume(assumed, [*report.charges, *as_done])
                earlier.append(judged.call)
        return guarded

    async def judge_again(
        self, judged: JudgedCall[K], awaited: Iterable[tuple[Subject, ToolCall]] = ()
    ) -> JudgedCall[K]:
        """Guard a call by what has really happened. One that is about to be held may rely on `awaited` proposals."""
        assumed: dict[str, Fraction] = {}
        for held in awaited if judged.decision.verdict is Verdict.PROPOSE else ():
            _assume(assumed, counted(self._guards, GuardedCall(self._setting, *held), "held"))
        return await self._guard(judged, GuardedCall(self._setting, judged.entry.subject, judged.call, assumed))

    def unguarded(self, judged: JudgedCall[K]) -> Decision:
        """A call's decision as it would be without the guards."""
        return self._unguarded.get((judged.position, judged.decision), judged.decision)

    def objections(self, judged: JudgedCall[K]) -> list[Objection]:
        """A call's enforced objections, as last found."""
        report = self.reports.get(judged.position)
        return [objection for objection in report.objections if objection.enforced] if report else []

    def charges(self, judged: JudgedCall[K], waived: Collection[str] = ()) -> list[Charge]:
        """What a call adds to the counters as it starts. A limit whose objection is in `waived` does not stop it."""
        own = [
            charge._replace(limit=None) if waived and is_waived(guard, waived) else charge
            for charge, guard in self.reports[judged.position].charges.items()
        ]
        return [*own, *counted(self._guards, GuardedCall(self._setting, judged.entry.subject, judged.call), "started")]

    async def over_limit(self, judged: JudgedCall[K], over: OverLimit) -> JudgedCall[K]:
        """The call under the objection of a budget whose room another call took just before this one could start."""
        report = self.reports[judged.position]
        report.objections.append(await lost_race(report.charges[over.charge], self._setting, over))
        return self._under(judged, report)

    async def applied(self, judged: JudgedCall[K], call_id: str, output: Any) -> None:
        """Count a call that has succeeded. If that fails, a guard is only stricter later."""
        setting, case = self._setting, GuardedCall(self._setting, judged.entry.subject, judged.call, output=output)
        try:
            if charges := counted(self._guards, case, "applied"):
                await setting.pace.settle(lambda: setting.ledger().counters.add(call_id, charges))
        except Exception as error:
            logging.getLogger("holdgate").warning("the guards could not note %s: %s", case.call.name, describe(error))

    async def record(self, result: Result, position: int, run_id: str, known: Collection[str] = ()) -> None:
        """Put every objection to a call into the audit trail, enforced or not. Those `known` are there already."""
        setting, call = self._setting, result.call
        about = {"run_id": run_id, "record_id": result.proposal_id, "gate": setting.gate, "thread": setting.thread}
        about["principal"] = setting.recorded_principal

        def note(objection: Objection) -> None:
            verdict = "deny" if isinstance(objection.answer, Deny) else "hold"
            detail = {"guard": objection.guard, "verdict": verdict, "enforced": objection.enforced}
            detail["reason"] = without_secrets(result, objection.answer.reason)
            detail["args"] = cut_arguments(result.to_dict()["call"]["args"])
            setting.ledger().trail.note("objected", None, detail, tool=call.name, **about)

        with suppress(LedgerError):
            for objection in self._unrecorded.pop(position, {}).values():
                if objection.key not in known and (position, objection.key) not in self._recorded:
                    await setting.pace.block(note, objection)
                    self._recorded.add((position, objection.key))

    def record_prompt(self, text: str) -> None:
        """Remember the user's own words, if any guard asks where values come from. It blocks."""
        if any(map(reads_prompts, self._guards)):
            store_prompt(self._setting, text)

    async def erase_from_prompts(self, secrets: Collection[str]) -> None:
        """Take a program's secret arguments out of the user's stored words."""
        if any(map(reads_prompts, self._guards)):
            with suppress(LedgerError):  # The guard then cannot read them either, and denies.
                await self._setting.pace.block(erase_secrets, self._setting, secrets)

    async def _guard(self, judged: JudgedCall[K], case: GuardedCall) -> JudgedCall[K]:
        if judged.decision.verdict is Verdict.DENY:
            return judged
        report = self.reports[judged.position] = await self._examine(case)
        return self._under(judged, report)

    def _under(self, judged: JudgedCall[K], report: GuardReport) -> JudgedCall[K]:
        if not report.objections:
            return judged
        self._unrecorded.setdefault(judged.position, {}).update((each.key, each) for each in report.objections)
        if not (objections := self.objections(judged)):
            return judged
        own = self.unguarded(judged)
        guarded = with_objections(own, objections, self._mode)
        self._unguarded[judged.position, guarded] = own
        return judged._replace(decision=guarded)

    async def _examine(self, case: GuardedCall) -> GuardReport:
        found = GuardReport([], {}, [])
        for guard in self._guards:
            answer, charge, remark = await examine(guard, case)
            if answer is not None:
                found.objections.append(objection_of(guard, self._setting, answer))
            # Of two budgets that differ only in what they then do, the one that denies must keep its limit.
            if charge is not None and not (charge in found.charges and denies(found.charges[charge])):
                found.charges[charge] = guard
            if remark:
                found.remarks.append(f"{remark} (guard {guard.name})")
            # A later guard may take for granted what this one has refused, and tell the model what it must not learn.
            if guard.enforce and isinstance(answer, Deny):
                break
        return found


def _assume(assumed: dict[str, Fraction], charges: Iterable[Charge]) -> None:
    for counter, amount in {charge.counter: charge.amount for charge in charges}.items():
        assumed[counter] = assumed.get(counter, Fraction()) + (amount or 0)
