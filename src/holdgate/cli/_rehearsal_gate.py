"""The gate through which a person's own rehearsal is recorded, and kept or held. It needs no configuration."""

from holdgate.builtin._contracts import contract, filled
from holdgate.builtin._rehearsal import Rehearsed, take_up
from holdgate.config._load import load_config
from holdgate.core._context import CallContext
from holdgate.core._prepared import UNREAD, PreparedCall, Reading
from holdgate.core._result import Report
from holdgate.core._text import shorten, visible
from holdgate.core._tiers import Tier
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._premises import Preparer
from holdgate.core.tools._tool import Tool
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._settings._gather import gather
from holdgate.runtime._gate import Gate, gate_of
from holdgate.runtime._proposal import REHEARSAL_GATE
from holdgate.runtime._session import behind_gate
from holdgate.runtime._setup import Options, make_setup

TOOL = "Rehearse"

_CONTRACT = contract(TOOL, "Keep what a rehearsed command did.", Tier.REVERSIBLE, {"command": filled("The command.")})


def rules_in(folder: str) -> Rulebook:
    """The project's rules. Its mode is for agents, and a person's own reversible command needs nobody's leave."""
    return gather(load_config(folder)).rulebook("tiered")


def rehearsal_gate(name: str, ledger: str | None, rehearsed: Rehearsed | None = None) -> Gate:
    """Without `rehearsed`, the gate can only carry out an approval."""
    premise = _Keeping(rehearsed)
    tool = Tool(
        _CONTRACT,
        premise.keep,
        premise=premise,
        undo=premise.undo,
        ask=lambda call: f"Keep what `{visible(shorten(call.arg_str('command'), 200))}` changed?",
    )
    return gate_of(make_setup(Registry([tool]), Options(ledger=ledger, name=name), name.removeprefix(REHEARSAL_GATE)))


class _Keeping(Preparer):
    def __init__(self, rehearsed: Rehearsed | None) -> None:
        super().__init__(["command"])
        self._rehearsed = rehearsed

    async def prepare(self, ctx: CallContext) -> PreparedCall:
        if ctx.shown is not None:
            return _Ready(*take_up(ctx.shown, rules_in(ctx.cwd), behind_gate(ctx).session.scope), ctx)
        if ctx.approved or self._rehearsed is None:
            return PreparedCall(UNREAD._replace(refusal="a rehearsal cannot be edited; rehearse the new command"))
        return _Ready(self._rehearsed, self._rehearsed.reading(), ctx)


class _Ready(PreparedCall):
    def __init__(self, rehearsed: Rehearsed | None, reading: Reading, ctx: CallContext) -> None:
        super().__init__(reading)
        self._rehearsed, self._record_id = rehearsed, ctx.idempotency_key

    def keep(self) -> Report:
        assert self._rehearsed
        report = self._rehearsed.keep()
        self.reading = self.reading._replace(after=self.reading.before) if self._rehearsed.changes else UNREAD
        return report

    def set_aside(self) -> None:
        if self._rehearsed is not None and self._rehearsed.changes is not None:
            self._rehearsed.changes.set_aside(self._record_id)
