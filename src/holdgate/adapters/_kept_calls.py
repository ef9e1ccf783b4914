"""The calls that go on waiting after a new message, under `on_new_message="keep"`.

Their own run is never resumed. So each later run of the thread first runs those that are approved, and then tells its
model of all that have ended. The ledger remembers of which the model has yet to hear.
"""

from collections.abc import Callable, Iterable
from typing import Any

from holdgate.adapters._call import FrameworkCall
from holdgate.adapters._sub_agents import parent_call
from holdgate.adapters._tools import Wiring
from holdgate.core._call import ToolCall
from holdgate.core._errors import WiringError
from holdgate.core._result import ON_ITS_WAY, Result, Status
from holdgate.core._sync_async import Pace
from holdgate.ledger._records import Record
from holdgate.runtime._gate import setup_of
from holdgate.runtime._inputs import label
from holdgate.runtime._session import Session
from holdgate.runtime.review._waiting import wait_for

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
