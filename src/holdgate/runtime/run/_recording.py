"""Making and storing the record of a call."""

import time
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision
from holdgate.core._prepared import Reading
from holdgate.core._result import Result, Status
from holdgate.core._sync_async import Pace
from holdgate.core.contracts._secrets import find_secrets
from holdgate.core.tools._tool import Tool, approved_schema, can_undo
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Door, Ending, Record, Request, Transition
from holdgate.runtime._inputs import label
from holdgate.runtime._session import Session
from holdgate.runtime._setup import Setup


def new_record(
    session: Session, id: str, run_id: str, position: int, tool: Tool, call: ToolCall, decision: Decision, by: str
) -> Record:
    """A call about to run. Other kinds of record are made from this one."""
    request: Request = {
        "call_id": call.id,
        "args": dict(call.args),
        "secrets": find_secrets(approved_schema(tool), call.args),
        "by": by,
        "decision": decision.to_dict(),
        "contract": tool.capability.fingerprint,
        "cwd": session.scope.cwd,
        "folders": list(session.scope.folders),
        "own_state": session.own_state,
        "undoable": can_undo(tool, decision.tier),
    }
    if session.given_thread != session.thread:
        request["thread"] = session.given_thread
    if session.setup.door is Door.AGENT:
        request["in_agent"] = True
    if (principal := label(session.principal)) != session.principal:
        request["principal"] = session.principal
    place, now = (session.setup.name, session.thread), time.time()
    ending: Ending = {"reason": decision.reason}
    return Record(
        id,
        run_id,
        position,
        *place,
        tool.name,
        Status.RUNNING,
        False,
        request,
        ending,
        now,
        now,
        principal=principal,
        door=session.setup.door,
        project=session.setup.project,
    )


def ending_of(result: Result) -> Ending:
    return {"reason": result.reason, "output": result.output, "error": result.error, "audit": result.audit}


def as_read(reading: Reading) -> Ending:
    return {"before": reading.before} if reading.known else {}


def as_shown(reading: Reading) -> dict[str, Any]:
    return {"before": reading.before, "after": reading.after, "diff": reading.diff}


def abandon(setup: Setup, record: Record) -> None:
    """End a call that this process has just recorded as started, and whose caller is gone."""
    if record.status is Status.RUNNING:
        why = "not run: its caller was cancelled just before it could start"
        setup.ledger.finish(Transition(record, Step.FAIL, ending={"reason": why, "error": why}))


async def add_record(setup: Setup, pace: Pace, record: Record, **options: Any) -> Record:
    """`Ledger.add`, for a record that may be leased."""
    return await pace.claim(
        lambda: setup.ledger.add(record, **options),
        lambda stored: abandon(setup, stored) if stored.id == record.id else None,
    )
