"""The record of a call that a gate runs itself: what only a gate knows of it, and beginning it safely."""

from collections.abc import Callable, Sequence

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Subject
from holdgate.core._result import Status
from holdgate.core._sync_async import Pace
from holdgate.core.contracts._secrets import find_secrets, masked
from holdgate.core.tools._tool import Tool, approved_schema, can_undo
from holdgate.guards._objections import Objection
from holdgate.ledger._records import Record, Request
from holdgate.policy._policy import rulebook_of
from holdgate.runtime import _life as life
from holdgate.runtime._recorded_calls import traits_for
from holdgate.runtime._session import Session
from holdgate.runtime._setup import Setup

_CANCELLED = life.Refusal(Status.FAILED, "not run: its caller was cancelled just before it could start")


def new_record(
    session: Session,
    id: str,
    run_id: str,
    position: int,
    tool: Tool,
    call: ToolCall,
    decision: Decision,
    by: str,
    objections: Sequence[Objection] = (),
    subject: Subject | None = None,
) -> Record:
    setup = session.setup
    where = setup.door, setup.name, setup.project, session.given_thread, session.principal
    caller = life.Caller(*where, by, session.scope, rulebook_of(setup.policy))
    facts: Request = {
        "secrets": find_secrets(approved_schema(tool), call.args),
        "contract": tool.capability.fingerprint,
        "own_state": session.own_state,
        "undoable": can_undo(tool, decision.tier),
    }
    if subject is not None:
        facts["judged_by"] = {"tool": traits_for(subject, masked(call.args, facts["secrets"]))}
    return life.new_record(caller, id, run_id, position, tool.name, call, decision, objections, facts)


async def claim(setup: Setup, pace: Pace, id: str, begin: Callable[[], Record | None]) -> Record | None:
    """Call `begin` for the call with this id. If the caller is cancelled meanwhile, the call ends unrun."""

    def abandon(begun: Record | None) -> None:
        if begun is not None and begun.id == id:
            life.refuse(setup.ledger, begun, _CANCELLED)

    return await pace.claim(begin, abandon)
