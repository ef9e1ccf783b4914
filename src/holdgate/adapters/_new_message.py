"""What becomes of the calls that still wait when a conversation goes on with a new message.

A framework's tool runs only in its paused run, which nobody will now resume. So what has not started is withdrawn.

Under `on_new_message="keep"` it goes on waiting. Each later run of the thread then first runs what is approved, and
tells its model of all that has ended. The ledger remembers of which calls the model has yet to hear.
"""

from collections.abc import Callable, Iterable, Sequence

from holdgate.adapters._agent_run import AgentRun, ToolRunner
from holdgate.adapters._tools import PARENT
from holdgate.core._call import ToolCall
from holdgate.core._result import ON_ITS_WAY, Result
from holdgate.ledger._records import Record
from holdgate.models._new_messages import NOTICE
from holdgate.models._wording import tell
from holdgate.runtime._inputs import root_of
from holdgate.runtime._life import UNSTARTED, supersede
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import result_of
from holdgate.runtime._session import Session

_NO_RESULT = "There is no result, since the user sent a new message first. Look at the present state before you go on."
_MOST_RECORDS = 1000
_KEY = "kept calls"


class AgentThread:
    """A framework's conversation, as one run of its agent finds it. `name` is the framework's own for it."""

    def __init__(self, run: AgentRun, name: object) -> None:
        self._run, self._name, self._setup = run, name, run.wiring.setup
        self._thread = run.wiring.thread(name)

    @property
    def keeps_calls(self) -> bool:
        return self._run.wiring.keeps_calls_in(self._name)

    async def record_prompts(self, texts: Iterable[str]) -> None:
        """Tell the guards the user's words. A sub-agent's task is not among them, since a model wrote it."""
        if self._run.wiring.has_guards and self._name is not None and PARENT.get() is None:
            session = Session(self._setup, self._name, principal=self._run.principal)
            for text in (text for text in texts if not text.startswith(NOTICE)):
                await self._run.pace.block(session.record_prompt, text)

    async def catch_up(self, runner_for: Callable[[ToolCall], ToolRunner]) -> list[Result]:
        """Run the kept calls that are approved, oldest first, and return the present result of each kept call."""
        records = await self._run.pace.block(self._kept) if self.keeps_calls else []
        return [await self._run.carry_out(r, runner_for(r.call)) for r in records if self._run.may_act_on(r)]

    async def heard(self, results: Iterable[Result]) -> None:
        """Forget the kept calls that have ended, now that the model has their results."""
        if ended := {result.proposal_id for result in results if result.status not in ON_ITS_WAY}:
            update = Session(self._setup, self._thread).update
            await self._run.pace.block(update, _KEY, lambda ids: [id for id in ids or () if id not in ended] or None)

    def move_on(self, calls: Sequence[ToolCall]) -> list[str]:
        """Withdraw what the conversation waits for. Returns what the model is to hear of each call. It blocks.

        Where calls are kept, only those of sub-agents are withdrawn, whose tools no later run has.
        """
        ledger, gate, thread, keeps = self._setup.ledger, self._setup.name, self._thread, self.keeps_calls

        def is_ours(record: Record) -> bool:
            if not self._run.may_act_on(record):
                return False
            if thread is not None:
                return thread in (record.thread, root_of(record.thread))
            # Without a thread only the call itself tells conversations apart, and some servers number calls from 0.
            return record.thread is None and any(_is_for(record, c) and self._has_args(record, c) for c in calls)

        def abandoned() -> list[Record]:
            waiting = ledger.find(statuses=UNSTARTED, gate=gate)
            return [record for record in waiting if is_ours(record) and not (keeps and record.thread == thread)]

        supersede(ledger, abandoned)
        latest = ledger.find(gate=gate, thread=thread, newest_first=True, limit=_MOST_RECORDS)
        # Only what did not run is told without a thread, since an output might be another conversation's.
        own = [record for record in latest if is_ours(record) and (thread is not None or "output" not in record.ending)]
        return [self._told(next((record for record in own if _is_for(record, call)), None)) for call in calls]

    def move_on_unseen(self) -> list[tuple[ToolCall, str]]:
        """`move_on` for a history that lacks its open calls, which only the thread can find. Returns the calls too."""
        if self._thread is None or PARENT.get() is not None:  # A sub-agent's task is no new message of the user's.
            return []
        waiting = self._setup.ledger.find(statuses=UNSTARTED, gate=self._setup.name, thread=self._thread)
        own = filter(self._run.may_act_on, waiting)
        calls = [ToolCall(record.tool, record.shown_args(), record.request.get("call_id")) for record in own]
        return list(zip(calls, self.move_on(calls), strict=True)) if calls else []

    def _kept(self) -> list[Record]:
        ledger, session = self._setup.ledger, Session(self._setup, self._thread)
        ids = session.recall(_KEY) or []
        waiting = ledger.find(statuses=ON_ITS_WAY, gate=self._setup.name, thread=self._thread)
        if new := [record.id for record in waiting if record.proposal and record.id not in ids]:
            ids = session.update(_KEY, lambda old: list(dict.fromkeys([*(old or ()), *new])))
        return list(filter(None, map(ledger.get, ids)))

    def _has_args(self, record: Record, call: ToolCall) -> bool:
        args = self._run.wiring.normalised(call)
        return args is not None and args == record.request.get("asked", record.request["args"])

    def _told(self, record: Record | None) -> str:
        if record is None:
            return _NO_RESULT
        same_as = record.request.get("same_as")
        return tell(result_of(find_record(self._setup.storage, same_as) if same_as else record))


def _is_for(record: Record, call: ToolCall) -> bool:
    return (record.tool, record.request.get("call_id")) == (call.name, call.id)
