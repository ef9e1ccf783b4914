"""What becomes of the calls that still wait when a conversation goes on with a new message.

A framework's tool runs only in its paused run, which nobody will now resume. So what has not started is withdrawn.

Under `on_new_message="keep"` it goes on waiting. Each later run of the thread then first runs what is approved, and
tells its model of all that has ended. The ledger remembers of which calls the model has yet to hear.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from holdgate.adapters._call import FrameworkCall
from holdgate.adapters._tools import Wiring, parent_call
from holdgate.core._call import ToolCall
from holdgate.core._errors import InvalidProgram, WiringError
from holdgate.core._limits import Scan
from holdgate.core._result import ON_ITS_WAY, Result, Status
from holdgate.core._sync_async import Pace
from holdgate.core.tools._tool import asked_schema
from holdgate.core.verification._verify import conform
from holdgate.ledger._records import Record
from holdgate.models._wording import tell
from holdgate.runtime._gate import setup_of
from holdgate.runtime._inputs import label, root_of
from holdgate.runtime._life import UNSTARTED, supersede
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import result_of
from holdgate.runtime._session import Session
from holdgate.runtime._setup import Setup
from holdgate.runtime.review._carry_out import wait_for

NO_RESULT = "There is no result, since the user sent a new message first. Look at the present state before you go on."
_MOST_RECORDS = 1000
_KEY = "kept calls"


def keeps_calls_of(wiring: Wiring, thread: object) -> bool:
    """Whether this run keeps its thread's calls. A sub-agent's task is no message of the user's."""
    if wiring.keeps_calls and thread is None and parent_call() is None:
        raise WiringError('on_new_message="keep" finds the calls by their thread, and this run has none; give it one')
    return wiring.keeps_calls and parent_call() is None


class KeptCalls:
    """Those of one thread."""

    def __init__(self, wiring: Wiring, thread: object) -> None:
        self._wiring, self._setup = wiring, setup_of(wiring.gate)
        self._session = Session(self._setup, wiring.thread(thread))

    async def catch_up(self, pace: Pace, context: Any, means: Callable[[ToolCall], FrameworkCall]) -> list[Result]:
        """Run those that are approved, oldest first, and return the present result of each."""
        results = []
        for record in await pace.block(self._records, label(self._wiring.principal(context))):
            setup = self._setup._replace(tools=means(record.call).tools_for(record.tool))
            state = self._wiring.state(context)
            results.append(await wait_for(setup, pace, record.id, None, state, through=[Status.RUNNING]))
        return results

    async def heard(self, pace: Pace, results: Iterable[Result]) -> None:
        """Forget those that have ended, now that the model has their results."""
        if ended := {result.proposal_id for result in results if result.status not in ON_ITS_WAY}:
            await pace.block(
                self._session.update, _KEY, lambda ids: [id for id in ids or () if id not in ended] or None
            )

    def _records(self, principal: str | None) -> list[Record]:
        ledger, ids = self._setup.ledger, self._session.recall(_KEY) or []
        waiting = ledger.find(statuses=ON_ITS_WAY, gate=self._setup.name, thread=self._session.thread)
        if new := [record.id for record in waiting if record.proposal and record.id not in ids]:
            ids = self._session.update(_KEY, lambda old: list(dict.fromkeys([*(old or ()), *new])))
        return [record for record in map(ledger.get, ids) if record and record.principal in (None, principal)]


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
