"""What a Temporal worker does for `run_gated`.

Temporal retries activities. Each attempt repeats one keyed run, so a call starts at most once, and one whose worker
died is in doubt.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import starmap
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from holdgate.adapters._temporal_history import ADVANCE, WITHDRAW, fitted, signal_name
from holdgate.core._call import ToolCall
from holdgate.core._errors import LedgerError, Problem, WiringError, describe
from holdgate.core._program import Program
from holdgate.core._result import ON_ITS_WAY, Outcome, Status
from holdgate.core._sync_async import YIELDING
from holdgate.core.tools._tool import approved_schema
from holdgate.ledger._records import Event, Record
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime._life import withdraw
from holdgate.runtime._memory import memory_key
from holdgate.runtime.events._following import Subscription
from holdgate.runtime.review._carry_out import wait_for
from holdgate.runtime.review._worker import Worker
from holdgate.runtime.run._keys import first_run

T = TypeVar("T")
_PAUSE = 0.5
_LOOK_FOR_LEFT = 2.0
_GONE_ON = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.COMPLETED)
_RESUMED = "resumed"
_NO_NEWS = ("held", "voted", "started", "objected", "reminded")


class GateActivities:
    def __init__(self, gate: Gate, client: Client) -> None:
        self._gate, self._setup, self._client = gate, setup_of(gate), client
        self._subscription = Subscription(self._setup.storage, f"temporal {client.namespace} {gate.name}")

    @activity.defn(name=ADVANCE)
    async def advance(self, request: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        """Run the program, or whatever of it has been approved since.

        Returns the outcome, if the request has the program and that is over, and whether any call waits.
        """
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
            ids = [event.record_id] if event.record_id else [record.id for record in self._approved()]
            for workflow_id, key in {(waiter[0], waiter[1]) for id in ids for waiter in self._waiters_of(id)}:
                asyncio.run_coroutine_threadsafe(self._signal(workflow_id, key), loop).result(60)

        def has_news(event: Event) -> bool:
            if event.record_id is None:
                return event.event == _RESUMED
            return event.gate == self._gate.name and event.event not in _NO_NEWS

        worker = Worker(self._setup, YIELDING)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_for_ever(self._run_left_behind, _LOOK_FOR_LEFT, "calls could not be taken over"))
            tasks.create_task(_for_ever(worker.tell_people, _PAUSE, "people could not be told"))
            deliver = partial(YIELDING.block, self._subscription.deliver, has_news, wake)
            tasks.create_task(_for_ever(deliver, _PAUSE, "workflows could not be woken"))

    async def _run_left_behind(self) -> None:
        """Run the approved calls whose workflow has continued as new, and so no longer waits for them."""
        for record in await YIELDING.block(self._approved):
            if await self._is_left_behind(await YIELDING.block(self._waiters_of, record.id)):
                await wait_for(self._setup, YIELDING, record.id, 0)

    async def _is_left_behind(self, waiters: list[list[str]]) -> bool:
        continued = False
        for workflow_id, _, *runs in waiters:
            try:
                latest = await self._client.get_workflow_handle(workflow_id).describe()
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:
                    raise
                continue
            if runs and latest.run_id == runs[0] and latest.status is WorkflowExecutionStatus.RUNNING:
                return False
            is_later = bool(runs) and latest.run_id != runs[0] and latest.raw_info.first_run_id == runs[1]
            continued |= is_later and latest.status in _GONE_ON
        return continued

    async def _advance(self, request: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        await YIELDING.block(self._subscription.begin)
        if "program" not in request:
            waiting = await YIELDING.block(self._waiting, request["key"])
            # The workflow registered for them when it sent the program, so those that are held need no look.
            decided = [record.id for record in waiting if record.status is not Status.HELD]
            return {}, await self._run_approved(request, decided) or len(decided) < len(waiting)
        outcome = await self._outcome(request)
        while any(result.status is Status.RUNNING for result in outcome):
            await asyncio.sleep(_PAUSE)  # An earlier attempt is still at work, or its lease has yet to end.
            outcome = await self._outcome(request)
        if ids := [str(result.proposal_id) for result in outcome if result.status in ON_ITS_WAY]:
            return {}, await self._run_approved(request, ids)
        return fitted(outcome.to_dict()), False

    async def _run_approved(self, request: dict[str, Any], ids: list[str]) -> bool:
        """Run those of a program's proposals that are approved. Returns whether any still waits."""
        info = activity.info()
        waiter = [info.workflow_id, request["key"], info.workflow_run_id, request.get("first_run_id")]
        results = []
        for id in ids:
            # Register before reading the result, so that a decision is either read now or signalled later.
            await YIELDING.block(self._note_waiter, id, waiter)
            results.append(await wait_for(self._setup, YIELDING, id, None, through=[Status.RUNNING]))
        return any(result.status in ON_ITS_WAY for result in results)

    def _waiting(self, key: str) -> list[Record]:
        first = first_run(self._setup, key)
        records = self._setup.ledger.program(first.run_id) if first else ()
        return [record for record in records if record.status in ON_ITS_WAY]

    def _approved(self) -> list[Record]:
        return self._setup.ledger.find(statuses=[Status.APPROVED], gate=self._gate.name)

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
        if first := first_run(self._setup, key):
            ledger, why = self._setup.ledger, "withdrawn, because its workflow was cancelled"
            withdraw(ledger, partial(ledger.find, run_id=first.run_id), "Temporal", why)

    def _note_waiter(self, id: str, waiter: list[str | None]) -> None:
        if waiter not in self._waiters_of(id):
            self._setup.ledger.memory.update(
                self._waiters(id), lambda old: [*(each for each in old or () if each[:2] != waiter[:2]), waiter]
            )

    def _waiters_of(self, id: str) -> list[list[Any]]:
        """Who waits for a proposal: a workflow's id, the program's key, that workflow's run, and its first run."""
        return list(self._setup.ledger.memory.get(self._waiters(id)) or ())

    def _waiters(self, id: str) -> str:
        return memory_key(self._gate.name, f"\0temporal {self._client.namespace}", id)

    async def _signal(self, workflow_id: str, key: str) -> None:
        try:
            await self._client.get_workflow_handle(workflow_id).signal(signal_name(key))
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:  # That workflow has ended.
                raise


def refuse_secrets(gate: Gate) -> None:
    """Raise for tools with secret arguments. By the time that a call arrives, Temporal has stored them for good."""
    if names := [tool.name for tool in setup_of(gate).tools if approved_schema(tool).has_secrets]:
        raise WiringError(
            f"{', '.join(names)}: a secret argument would stay in Temporal's history as plain text; give the client a "
            "payload codec that encrypts, or have the tool look the secret up, or pass secrets_in_history=True"
        )


async def _for_ever(work: Callable[[], Awaitable[object]], pause: float, trouble: str) -> None:
    while True:
        try:
            await work()
        except Exception as error:
            logging.getLogger("holdgate").warning("%s; trying again: %s", trouble, describe(error))
        await asyncio.sleep(pause)


async def _with_heartbeat(work: Awaitable[T]) -> T:
    task, timeout = asyncio.ensure_future(work), activity.info().heartbeat_timeout
    try:
        while not task.done():
            activity.heartbeat()
            await asyncio.wait([task], timeout=timeout.total_seconds() / 4 if timeout else None)
    finally:
        task.cancel()
    return task.result()
