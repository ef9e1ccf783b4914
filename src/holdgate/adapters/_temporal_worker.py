"""What a Temporal worker does for `run_gated`.

Temporal retries activities. Each attempt repeats one keyed run, so a call starts at most once, and one whose worker
died is in doubt.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable
from itertools import starmap
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from holdgate.adapters._temporal_names import ADVANCE, WITHDRAW, signal_name
from holdgate.core._call import ToolCall
from holdgate.core._errors import LedgerError, Problem, WiringError, describe
from holdgate.core._json import to_text
from holdgate.core._program import Program
from holdgate.core._result import ON_ITS_WAY, Outcome, Status
from holdgate.core._sync_async import YIELDING
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Ending, Event, Transition
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime._memory import memory_key
from holdgate.runtime.events._following import Subscription
from holdgate.runtime.review._waiting import wait_for
from holdgate.runtime.review._worker import Worker
from holdgate.runtime.run._keys import first_run

T = TypeVar("T")
_PAUSE = 0.5
_MOST_BYTES, _KEPT_CHARACTERS = 1_500_000, 1000
_NO_NEWS = ("held", "voted", "started", "objected", "reminded")


class GateActivities:
    def __init__(self, gate: Gate, client: Client) -> None:
        self._gate, self._setup, self._client = gate, setup_of(gate), client
        self._subscription = Subscription(self._setup.storage, f"temporal {client.namespace} {gate.name}")

    @activity.defn(name=ADVANCE)
    async def advance(self, request: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        """Run the program, or whatever of it has been approved since. Returns the outcome, unless any waits."""
        try:
            return await _with_heartbeat(self._advance(request))
        except WiringError as error:
            raise ApplicationError(str(error), type="WiringError", non_retryable=True) from None

    @activity.defn(name=WITHDRAW)
    async def withdraw(self, request: dict[str, Any]) -> None:
        await _with_heartbeat(YIELDING.block(self._withdraw, request["key"]))

    async def wake_workflows(self) -> None:
        """Signal each workflow whose proposal has news, until cancelled."""
        loop = asyncio.get_running_loop()

        def wake(event: Event) -> None:
            for workflow_id, key in self._setup.ledger.memory.get(self._waiters(str(event.record_id))) or ():
                asyncio.run_coroutine_threadsafe(self._signal(workflow_id, key), loop).result(60)

        def has_news(event: Event) -> bool:
            return event.gate == self._gate.name and event.record_id is not None and event.event not in _NO_NEWS

        worker = Worker(self._setup, YIELDING)
        while True:
            try:
                await YIELDING.block(self._subscription.deliver, has_news, wake)
                await worker.tell_people()
            except Exception as error:
                logging.getLogger("holdgate").warning("workflows could not be woken; trying again: %s", describe(error))
            await asyncio.sleep(_PAUSE)

    async def _advance(self, request: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        await YIELDING.block(self._subscription.begin)
        outcome = await self._outcome(request)
        while any(result.status is Status.RUNNING for result in outcome):
            await asyncio.sleep(_PAUSE)  # An earlier attempt is still at work, or its lease has yet to end.
            outcome = await self._outcome(request)
        waiting = [str(result.proposal_id) for result in outcome if result.status in ON_ITS_WAY]
        waiter = [activity.info().workflow_id, request["key"]]
        for id in waiting:
            # Register before reading the outcome, so that a decision is either read now or signalled later.
            await YIELDING.block(self._note_waiter, id, waiter)
            await wait_for(self._setup, YIELDING, id, None, through=[Status.RUNNING])
        if waiting:  # A refused program has no key, so another look would judge and record it again.
            outcome = await self._outcome(request)
        waits = any(result.status in ON_ITS_WAY for result in outcome)
        return {} if waits else _fitted(outcome.to_dict()), waits

    async def _outcome(self, request: dict[str, Any]) -> Outcome:
        """The run's present outcome. Trouble with the ledger is raised, so that Temporal tries again."""
        calls, faults = [ToolCall(**call) for call in request["program"]], starmap(Problem, request["faults"])
        outcome = await self._gate.arun(Program(calls, faults=faults), key=request["key"], **request["options"])
        first = await YIELDING.block(first_run, self._setup, request["key"])
        refused = all(result.status is not Status.FAILED for result in outcome)
        if first.run_id != outcome.id if first else not refused:
            raise LedgerError(outcome.results[0].reason)
        return outcome

    def _withdraw(self, key: str) -> None:
        ledger, first = self._setup.ledger, first_run(self._setup, key)
        ending = Ending(reason="withdrawn, because its workflow was cancelled")
        while first and (unstarted := ledger.find(run_id=first.run_id, statuses=[Status.HELD, Status.APPROVED])):
            ledger.advance(*(Transition(record, Step.WITHDRAW, "Temporal", ending) for record in unstarted))

    def _note_waiter(self, id: str, waiter: list[str | None]) -> None:
        self._setup.ledger.memory.update(
            self._waiters(id), lambda old: [*(w for w in old or () if w != waiter), waiter]
        )

    def _waiters(self, id: str) -> str:
        return memory_key(self._gate.name, f"\0temporal {self._client.namespace}", id)

    async def _signal(self, workflow_id: str, key: str) -> None:
        try:
            await self._client.get_workflow_handle(workflow_id).signal(signal_name(key))
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:  # That workflow has ended.
                raise


def _fitted(outcome: dict[str, Any]) -> dict[str, Any]:
    """Cut an outcome's largest outputs to fit. Temporal refuses a result of over 2 MB, and would retry for ever."""
    excess = len(json.dumps(outcome)) - _MOST_BYTES
    for size, result in sorted(((len(json.dumps(r["output"])), r) for r in outcome["results"]), key=lambda x: -x[0]):
        if excess > 0 and size > _KEPT_CHARACTERS:
            output = result["output"]
            result["output"] = (output if isinstance(output, str) else to_text(output))[:_KEPT_CHARACTERS]
            result["reason"] += "; the output is cut, because it is too large for Temporal"
            excess -= size - len(json.dumps(result["output"]))
    return outcome


async def _with_heartbeat(work: Awaitable[T]) -> T:
    task, timeout = asyncio.ensure_future(work), activity.info().heartbeat_timeout
    try:
        while not task.done():
            activity.heartbeat()
            await asyncio.wait([task], timeout=timeout.total_seconds() / 4 if timeout else None)
    finally:
        task.cancel()
    return task.result()
