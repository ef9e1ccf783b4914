"""Withdrawing and answering the calls that have no result when a conversation goes on with a new message.

A framework's tool runs only in its paused run, which nobody will now resume. So what has not started is withdrawn,
unless the adapter was told to keep it.
"""

from collections.abc import Sequence
from typing import Any

from holdgate.adapters._kept_calls import keeps_calls_of
from holdgate.adapters._sub_agents import parent_call
from holdgate.adapters._tools import Wiring
from holdgate.core._call import ToolCall
from holdgate.core._errors import InvalidProgram
from holdgate.core._limits import Scan
from holdgate.core.tools._tool import asked_schema
from holdgate.core.verification._verify import conform
from holdgate.ledger._records import Record
from holdgate.models._wording import tell
from holdgate.runtime._gate import setup_of
from holdgate.runtime._inputs import label, root_of
from holdgate.runtime._life import UNSTARTED, supersede
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import result_of
from holdgate.runtime._setup import Setup

NO_RESULT = "There is no result, since the user sent a new message first. Look at the present state before you go on."
_MOST_RECORDS = 1000


def move_on(wiring: Wiring, thread: object, context: Any, calls: Sequence[ToolCall]) -> list[str]:
    """Withdraw what the conversation waits for. Returns what the model is to hear of each call. It blocks.

    Where calls are kept, only those of sub-agents are withdrawn, whose tools no later run has.
    """
    setup, thread, principal = setup_of(wiring.gate), wiring.thread(thread), label(wiring.principal(context))
    keeps = keeps_calls_of(wiring, thread)

    def is_ours(record: Record) -> bool:
        if record.principal not in (None, principal):
            return False
        if thread is not None:
            return thread in (record.thread, root_of(record.thread))
        # Without a thread only the call itself tells conversations apart, and some servers number calls from 0.
        return record.thread is None and any(_is_for(record, call) and _has_args(setup, record, call) for call in calls)

    def abandoned() -> list[Record]:
        waiting = setup.ledger.find(statuses=UNSTARTED, gate=setup.name)
        return [record for record in waiting if is_ours(record) and not (keeps and record.thread == thread)]

    supersede(setup.ledger, abandoned)
    latest = setup.ledger.find(gate=setup.name, thread=thread, newest_first=True, limit=_MOST_RECORDS)
    # Only what did not run is told without a thread, since an output might be another conversation's.
    own = [record for record in latest if is_ours(record) and (thread is not None or "output" not in record.ending)]
    return [_told(setup, next((record for record in own if _is_for(record, call)), None)) for call in calls]


def move_on_unseen(wiring: Wiring, thread: object, context: Any) -> list[tuple[ToolCall, str]]:
    """`move_on` for a history that lacks its open calls, which only the thread can find. Returns the calls too."""
    if thread is None or parent_call() is not None:  # A sub-agent's task is no new message of the user's.
        return []
    setup, principal = setup_of(wiring.gate), label(wiring.principal(context))
    waiting = setup.ledger.find(statuses=UNSTARTED, gate=setup.name, thread=label(thread))
    own = [record for record in waiting if record.principal in (None, principal)]
    calls = [ToolCall(record.tool, record.shown_args(), record.request.get("call_id")) for record in own]
    return list(zip(calls, move_on(wiring, thread, context, calls), strict=True)) if calls else []


def _is_for(record: Record, call: ToolCall) -> bool:
    return (record.tool, record.request.get("call_id")) == (call.name, call.id)


def _has_args(setup: Setup, record: Record, call: ToolCall) -> bool:
    try:
        tool = setup.tools.get(call.name)
        args = tool and conform(asked_schema(tool), call.args, Scan(setup.limits))
    except InvalidProgram:
        return False
    return args == record.request.get("asked", record.request["args"])


def _told(setup: Setup, record: Record | None) -> str:
    if record is None:
        return NO_RESULT
    same_as = record.request.get("same_as")
    return tell(result_of(find_record(setup.storage, same_as) if same_as else record))
