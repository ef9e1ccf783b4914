"""Held calls at the gateway: waiting for a decision, running what is approved, and redeeming tickets."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from holdgate.backends._mcp._callers import CALLER
from holdgate.core._errors import LedgerError, ToolError, describe
from holdgate.core._json import to_text
from holdgate.core._result import ON_ITS_WAY, Result, Status
from holdgate.core._sync_async import YIELDING
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import Arg, Capability
from holdgate.core.tools._tool import Tool
from holdgate.ledger._records import Record
from holdgate.runtime import _life as life
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime._inputs import label
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import result_of
from holdgate.runtime._recorded_calls import stops
from holdgate.runtime.review._carry_out import CarriedOut, carry_out, entry_for
from holdgate.runtime.review._worker import Worker
from holdgate.runtime.run._program import run_one
from holdgate.serve._gateway._clients import Client, OpenRequest, hides_text
from holdgate.serve._gateway._consent import Consent
from holdgate.serve._gateway._principals import Party
from holdgate.serve._gateway._repeats import GatewayRun, mark_reported
from holdgate.serve._gateway._replies import raise_if_for_the_client, refusal, reply
from holdgate.serve._gateway._waiting_requests import WaitingRequests

_WHILE_IDLE = 0.5
_MOMENT = 5.0
_REPEATED = "This is the outcome of the identical call that was held as ticket {id}. It was not run again."


def _only_at_the_gateway(ctx: object, call: object) -> None:
    raise ToolError("only the gateway itself redeems tickets")


STATUS_TOOL = Tool(
    Capability(
        "holdgate_status",
        "Get the outcome of a call that was held for a person's approval: its result once it has run, or why it has "
        "not. It waits a little for a decision. It cannot approve a call, and never runs one twice.",
        tier=Tier.READ_ONLY,
        args=[Arg("ticket", "string", required=True, description="The ticket that the held call returned.")],
    ),
    _only_at_the_gateway,
)
"""It stands in the gate's registry so that no upstream can take its name."""


class Holding(NamedTuple):
    """What the gateway does with a held call."""

    wait: float
    """How many seconds it waits for a decision."""
    elicit: bool = False
    """Whether the person at the client is asked."""
    text: str | None = None
    """What the model is told, in place of the usual words."""


class Tickets:
    """Answers calls and tickets. One worker runs the approved calls, one at a time and oldest first.

    A request only waits for that worker, so a client that leaves cuts no call short, and none can jump the queue.
    `lone` is the only client there is, over stdio.
    """

    def __init__(self, gate: Gate, holding: Holding, tell: Callable[[str], object], lone: Client | None) -> None:
        self._setup = setup_of(gate)
        self._holding = holding
        self._tell = tell
        self._lone = lone
        self._folder = os.getcwd()
        self._consent = Consent(gate) if holding.elicit else None
        self._wake = asyncio.Event()
        self._waiting: WeakValueDictionary[str, WaitingRequests] = WeakValueDictionary()
        self._askers: WeakValueDictionary[str, Client] = WeakValueDictionary()
        self._adopted: set[str] = set()
        """The tickets from another folder that this gateway's own client has asked for."""

    async def call(self, request: OpenRequest, party: Party, name: str, args: dict[str, Any] | None) -> dict[str, Any]:
        """Gate one call. If it is held, ask the person or wait a little for the decision."""
        run = GatewayRun(self._setup, request, party, self._tell, self._folder)
        result = await run_one(run, name, args)
        notes: list[str] = []
        if (id := result.proposal_id) is not None and (run.repeats or result.status in ON_ITS_WAY):
            if result.status is Status.HELD:
                self._askers[id] = request.peer
            result, notes = await self._outcome(id, request, self._consent)
            if run.repeats and result.status not in ON_ITS_WAY:
                notes.insert(0, _REPEATED.format(id=id))
        raise_if_for_the_client(result, request.peer)
        return reply(result, *notes, held_text=self._holding.text, hides_text=hides_text(request.ctx))

    async def redeem(self, request: OpenRequest, party: Party, ticket: str) -> dict[str, Any]:
        id = ticket.strip().lower()
        record = await YIELDING.block(self._setup.ledger.get, id) if id.isascii() and id.isalnum() else None
        # Another principal's ticket is not even said to exist.
        if record is None or not record.proposal or record.principal != label(party.principal):
            return refusal(f"There is no ticket {quote(ticket)}. Give it whole, as the held call returned it.")
        if record.gate != self._setup.name:
            return refusal(
                f"Ticket {id} belongs to another gateway. Use the holdgate_status of the server that gave it. "
                "If that is this one, its command or environment has changed since: tell the user."
            )
        result, notes = await self._outcome(id, request)
        return reply(result, *notes, held_text=self._holding.text, hides_text=hides_text(request.ctx))

    @asynccontextmanager
    async def working(self, grace: float) -> AsyncIterator[None]:
        """Run what is approved meanwhile. Afterwards no call starts, and the running one has `grace` seconds to end."""
        stop = threading.Event()
        worker = Worker(self._setup, YIELDING, advance=self._run, stop=stop)
        task = asyncio.create_task(worker.work(_WHILE_IDLE, self._tell, self._pause))
        try:
            yield
        finally:
            stop.set()
            self._wake.set()
            await asyncio.wait([task], timeout=grace)
            task.cancel()
            await asyncio.wait([task])

    async def _pause(self, seconds: float) -> None:
        await _until(self._wake, seconds)
        self._wake.clear()

    async def _outcome(self, id: str, request: OpenRequest, consent: Consent | None = None) -> tuple[Result, list[str]]:
        waiting = self._waiting.setdefault(id, WaitingRequests())
        asked = consent is not None and await consent.ask(id, request)
        with waiting.joined_by(request):
            record = await self._await_end(id, waiting, 0 if asked else self._holding.wait)
        if record.status in ON_ITS_WAY:
            self._adopt(record)
            pauses = await YIELDING.block(self._setup.ledger.pauses.present)
            stopping = (pause.text for pause in pauses if stops(record, pause) and record.status is not Status.RUNNING)
            return result_of(record), [f"It cannot start for now. {text}" for text in stopping]
        self._askers.pop(id, None)
        await YIELDING.block(mark_reported, self._setup, record)
        edit = f"The approver changed the arguments to {to_text(record.shown_args())}."
        return result_of(record), [edit] if "asked" in record.request else []

    async def _await_end(self, id: str, waiting: WaitingRequests, wait: float) -> Record:
        give_up = time.monotonic() + self._holding.wait

        async def look() -> Record:
            record = await YIELDING.block(find_record, self._setup.storage, id)
            if record.status in (Status.APPROVED, Status.RUNNING) and entry_for(self._setup, record) is not None:
                self._adopt(record)
                waiting.tried.clear()
                self._wake.set()
                # However short the wait for people is, an approved call gets a moment to run, also after a question.
                end = max(give_up, time.monotonic() + _MOMENT)
                while record.status in (Status.APPROVED, Status.RUNNING) and not waiting.tried.is_set():
                    if time.monotonic() >= max(end, waiting.last_asked + _MOMENT):
                        break
                    await _until(waiting.tried, _WHILE_IDLE)
                    record = await YIELDING.block(find_record, self._setup.storage, id)
            return record

        await life.wait(YIELDING, look, lambda record: record.status not in ON_ITS_WAY, wait)
        return await YIELDING.block(find_record, self._setup.storage, id)  # It may have ended during the last look.

    def _is_from_another_folder(self, record: Record) -> bool:
        return record.request.get("client_folder", self._folder) != self._folder

    def _adopt(self, record: Record) -> None:
        if self._is_from_another_folder(record):
            self._adopted.add(record.id)

    async def _run(self, record: Record) -> CarriedOut:
        """Run an approved call for whoever waits for it."""
        if self._is_from_another_folder(record) and record.id not in self._adopted:
            return CarriedOut(result_of(record))
        waiting = self._waiting.setdefault(record.id, WaitingRequests())
        waiting.run_for(record, self._askers.pop(record.id, None), self._lone)
        caller = CALLER.set(waiting)
        try:
            carried = await carry_out(self._setup, YIELDING, record)
        except LedgerError:
            raise  # The worker rides it out, and no later call overtakes this one.
        except Exception as error:
            self._tell(f"{record.tool} ({record.id}) could not be started: {describe(error)}")
            return CarriedOut(result_of(record))
        finally:
            CALLER.reset(caller)
            waiting.tried.set()
        if carried.settled:
            self._tell(f"{record.tool} ({record.id}) was approved, and is {carried.result.status}")
        return carried


async def _until(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
