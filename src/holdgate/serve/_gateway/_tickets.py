"""Held calls at the gateway: waiting for a decision, running what is approved, and redeeming tickets."""

import asyncio
import os
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from holdgate.backends._mcp._callers import CALLER
from holdgate.core._errors import ToolError, describe
from holdgate.core._json import to_text
from holdgate.core._result import ON_ITS_WAY, Result, Status
from holdgate.core._sync_async import YIELDING
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import Arg, Capability
from holdgate.core.tools._tool import Tool
from holdgate.ledger._records import Record
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime._inputs import label
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import result_of
from holdgate.runtime.review._carry_out import CarriedOut, carry_out, entry_for
from holdgate.runtime.review._waiting import wait_for
from holdgate.runtime.review._worker import Worker
from holdgate.runtime.run._program import run_one
from holdgate.serve._gateway._clients import Client, OpenRequest, hides_text
from holdgate.serve._gateway._consent import Consent
from holdgate.serve._gateway._repeats import GatewayRun, mark_reported
from holdgate.serve._gateway._replies import raise_if_for_the_client, refusal, reply
from holdgate.serve._gateway._waiting import WaitingRequests

_WHILE_IDLE = 0.5
_MOST_AT_ONCE = 200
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
    """Approved calls run in tasks of their own, so a client that stops waiting does not cut one short.

    `lone` is the only client there is, over stdio.
    """

    def __init__(self, gate: Gate, holding: Holding, tell: Callable[[str], object], lone: Client | None) -> None:
        self._gate = gate
        self._setup = setup_of(gate)
        self._holding = holding
        self._tell = tell
        self._lone = lone
        self._folder = os.getcwd()
        self._consent = Consent(gate) if holding.elicit else None
        self._running: dict[str, asyncio.Task[None]] = {}
        self._waiting: WeakValueDictionary[str, WaitingRequests] = WeakValueDictionary()
        self._askers: WeakValueDictionary[str, Client] = WeakValueDictionary()
        self._adopted: set[str] = set()
        """The tickets from another folder that this gateway's own client has asked for."""

    async def call(self, request: OpenRequest, name: str, args: dict[str, Any] | None) -> dict[str, Any]:
        """Gate one call. If it is held, ask the person or wait a little for the decision."""
        run = GatewayRun(self._setup, request, self._tell, self._folder)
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

    async def redeem(self, request: OpenRequest, ticket: str) -> dict[str, Any]:
        id = ticket.strip().lower()
        record = await YIELDING.block(self._setup.ledger.get, id) if id.isascii() and id.isalnum() else None
        # Another principal's ticket is not even said to exist.
        if record is None or not record.proposal or record.principal != label(request.peer.principal):
            return refusal(f"There is no ticket {quote(ticket)}. Give it whole, as the held call returned it.")
        if record.gate != self._gate.name:
            return refusal(
                f"Ticket {id} belongs to another gateway. Use the holdgate_status of the server that gave it. "
                "If that is this one, its command or environment has changed since: tell the user."
            )
        result, notes = await self._outcome(id, request)
        return reply(result, *notes, held_text=self._holding.text, hides_text=hides_text(request.ctx))

    async def work(self) -> None:
        """Run what is approved while no request waits for it, until cancelled."""

        async def hand_over(record: Record) -> CarriedOut:
            while len(self._running) >= _MOST_AT_ONCE:
                await asyncio.wait(self._running.values(), return_when=asyncio.FIRST_COMPLETED)
            if record.id in self._adopted or not self._is_from_another_folder(record):
                self._start(record)
            return CarriedOut(result_of(record))

        await Worker(self._setup, YIELDING, advance=hand_over).work(_WHILE_IDLE, self._tell)

    async def finish(self, grace: float) -> None:
        """Let the calls that have started end. Any that take longer are left in doubt."""
        if tasks := list(self._running.values()):
            await asyncio.wait(tasks, timeout=grace)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _outcome(self, id: str, request: OpenRequest, consent: Consent | None = None) -> tuple[Result, list[str]]:
        waiting = self._waiting.setdefault(id, WaitingRequests())
        asked = consent is not None and await consent.ask(id, request)
        with waiting.joined_by(request):
            record = await self._await_end(id, waiting, 0 if asked else self._holding.wait)
        if record.status in ON_ITS_WAY:
            if self._is_from_another_folder(record):
                self._adopted.add(id)
            return result_of(record), []
        self._askers.pop(id, None)
        await YIELDING.block(mark_reported, self._setup, record)
        edit = f"The approver changed the arguments to {to_text(record.shown_args())}."
        return result_of(record), [edit] if "asked" in record.request else []

    async def _await_end(self, id: str, waiting: WaitingRequests, wait: float) -> Record:
        give_up = time.monotonic() + self._holding.wait

        async def advance(record: Record) -> CarriedOut:
            if record.status is Status.APPROVED:
                self._start(record)
            if (task := self._running.get(id)) is not None and record.status in ON_ITS_WAY:
                # However short the wait for people is, an approved call gets a moment to run, also after a question.
                await asyncio.wait([task], timeout=max(give_up - time.monotonic(), _MOMENT))
                while not task.done() and time.monotonic() < waiting.last_asked + _MOMENT:
                    await asyncio.wait([task], timeout=1)
                record = await YIELDING.block(find_record, self._setup.storage, id)
            return CarriedOut(result_of(record))

        await wait_for(self._setup, YIELDING, id, wait, advance=advance)
        return await YIELDING.block(find_record, self._setup.storage, id)

    def _is_from_another_folder(self, record: Record) -> bool:
        return record.request.get("client_folder", self._folder) != self._folder

    def _start(self, record: Record) -> None:
        async def run(waiting: WaitingRequests) -> None:
            waiting.run_for(record, self._askers.pop(record.id, None), self._lone)
            CALLER.set(waiting)
            try:
                result, settled = await carry_out(self._setup, YIELDING, record)
                if settled:
                    self._tell(f"{record.tool} ({record.id}) was approved, and is {result.status}")
            except Exception as error:
                self._tell(f"{record.tool} ({record.id}) could not be started: {describe(error)}")
            finally:
                del self._running[record.id]

        if record.id not in self._running and entry_for(self._setup, record) is not None:
            waiting = self._waiting.setdefault(record.id, WaitingRequests())
            self._running[record.id] = asyncio.create_task(run(waiting), context=Context())
