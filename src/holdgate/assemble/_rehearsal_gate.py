"""Makes the gate through which a person's own rehearsal is recorded, and kept or held. It needs no configuration."""

from holdgate.builtin._declaring import filled, tool
from holdgate.changes._store import is_stored
from holdgate.config._load import load_config
from holdgate.core._context import CallContext
from holdgate.core._prepared import UNREAD, PreparedCall
from holdgate.core._result import Status
from holdgate.core._text import shorten, visible
from holdgate.core._tiers import Tier
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._premises import Preparer
from holdgate.ledger._records import Door, Record
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._settings._gather import gather
from holdgate.rehearsal._outcome import Rehearsal, take_up
from holdgate.runtime._gate import Gate, gate_of
from holdgate.runtime._session import behind_gate
from holdgate.runtime._setup import Options, make_setup

TOOL = "Rehearse"


def rules_in(folder: str) -> Rulebook:
    """The project's rules. Its mode is for agents, and a person's own reversible command needs nobody's leave."""
    return gather(load_config(folder)).rulebook("tiered")


def rehearsal_gate(project: str, ledger: str | None, rehearsal: Rehearsal | None = None) -> Gate:
    """Make a project's gate for rehearsals. Without `rehearsal`, it can only carry out an approval."""
    premise = _Keeping(rehearsal)
    keep = tool(
        TOOL,
        "Keep what a rehearsed command did.",
        Tier.REVERSIBLE,
        {"command": filled("The command.")},
        premise.keep,
        premise=premise,
        undo=premise.undo,
        ask=lambda call: f"Keep what `{visible(shorten(call.arg_str('command'), 200))}` changed?",
    )
    options = Options(ledger=ledger, name=f"{Door.REHEARSE}:{project}")
    return gate_of(make_setup(Registry([keep]), options, project, door=Door.REHEARSE))


def keep_if_approved(record: Record, ledger: str) -> None:
    """Keep the changes of an approved `holdgate rehearse`, if this user's store on this machine has them."""
    if record.door is Door.REHEARSE and record.status is Status.APPROVED and is_stored(record.changes_id or record.id):
        assert record.project
        with rehearsal_gate(record.project, ledger) as gate:
            gate.wait_for(record.id, 0)


class _Keeping(Preparer):
    def __init__(self, rehearsal: Rehearsal | None) -> None:
        super().__init__(["command"])
        self._rehearsal = rehearsal

    async def prepare(self, ctx: CallContext) -> PreparedCall:
        if ctx.shown is not None:
            return take_up(ctx.shown, rules_in(ctx.cwd), behind_gate(ctx).session.scope)
        if ctx.approved or self._rehearsal is None:
            return PreparedCall(UNREAD._replace(refusal="a rehearsal cannot be edited; rehearse the new command"))
        return self._rehearsal
