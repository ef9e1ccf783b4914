"""A project's guards at work on a host's call. This is loaded only where holdgate.toml has some."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from holdgate.config._load import Config
from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Scope, Verdict
from holdgate.core._result import Result, Status
from holdgate.core._steps import JudgedCall
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.core._tiers import Tier
from holdgate.guards._config import guards_from
from holdgate.guards._guard import reaches
from holdgate.guards._guarded_call import Setting
from holdgate.guards._objections import Objection
from holdgate.guards._program_guards import Guarding
from holdgate.hooks._judge import HostTool, host_subject
from holdgate.ledger._records import Charge
from holdgate.runtime.review._reviewers import system_user

if TYPE_CHECKING:
    from holdgate.ledger._ledger import Ledger

Judged = JudgedCall[HostTool]


class HostGuards:
    def __init__(self, config: Config, gate: str, thread: str, scope: Scope, ledger: Callable[[], "Ledger"]) -> None:
        self._guards, self.principal = guards_from(config, None), system_user()
        self._setting = Setting(gate, thread, self.principal, BLOCKING, lambda: scope, ledger, principal_is_owner=True)
        self._guarding = Guarding(self._guards, self._setting, "default")
        self._judged: Sequence[Judged] = ()

    def reach(self, parts: Sequence[ToolCall]) -> bool:
        """Whether any guard could judge or count one of these calls."""
        return any(
            reaches(guard, host_subject(name)) for name in {part.name for part in parts} for guard in self._guards
        )

    async def judge(self, calls: list[Judged]) -> list[Judged]:
        """Guard the calls, also those that only a mode refuses, since the host may still run them."""
        self._guarding = Guarding(self._guards, self._setting, "default")
        self._judged = [call if call.decision.forbidden else _undecided(call) for call in calls]
        guarded = await self._guarding.judge(self._judged)
        return [new if self._guarding.objections(new) else old for old, new in zip(calls, guarded, strict=True)]

    def take_notice(self) -> bool:
        """Whether any guard counts the call as it starts, or objects to it, even without enforcing that."""
        reports = self._guarding.reports.values()
        return any(report.objections for report in reports) or bool(reports and self.charges())

    def objections(self) -> list[Objection]:
        """Those that are enforced."""
        return [objection for call in self._judged for objection in self._guarding.objections(call)]

    def charges(self, waived: Sequence[str] = ()) -> list[Charge]:
        """What the call adds to the counters as it starts. Its parts start as one, so their amounts are added up."""
        each_part = [self._guarding.charges(call, waived) for call in self._judged if not call.decision.forbidden]
        sums: dict[str, Fraction] = {}
        for charges in each_part:
            for counter, amount in {charge.counter: charge.amount for charge in charges}.items():
                sums[counter] = sums.get(counter, Fraction()) + (amount or 0)
        distinct = dict.fromkeys(charge for charges in each_part for charge in charges)
        return [
            charge if charge.amount is None else charge._replace(amount=sums[charge.counter]) for charge in distinct
        ]

    def note_objections(self, run_id: str) -> None:
        for call in self._judged:
            finish(self._guarding.record(Result(call.call, Status.SKIPPED, ""), call.position, run_id))

    def note_success(self, parts: Sequence[ToolCall], record_id: str, output: Any) -> None:
        ran = Decision(Verdict.APPLY, Tier.EXTERNAL_REVERSIBLE, "it ran")
        for position, part in enumerate(parts):
            judged = JudgedCall(position, HostTool(host_subject(part.name)), part, None, ran)
            finish(
                self._guarding.applied(judged, record_id, _data(output) if part.name.startswith("mcp__") else output)
            )

    def note_prompt(self, text: str) -> None:
        self._guarding.record_prompt(text)


def _undecided(call: Judged) -> Judged:
    return call._replace(decision=call.decision._replace(verdict=Verdict.APPLY))


def _data(output: Any) -> Any:
    """An MCP tool's output, with the JSON that it holds as text read, so that a guard can find its fields."""
    if isinstance(output, list):
        return list(map(_data, output))
    if isinstance(output, dict):
        wrapped = "text" in output and output.get("type", "text") == "text"
        return (
            _data(output["text"])
            if wrapped
            else {key: _data(v) if key == "content" else v for key, v in output.items()}
        )
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(output)
    return output
