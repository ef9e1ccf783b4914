"""Calling a gate's `on_hold` and `on_event`. The ledger is written first, so a failure loses nothing."""

import logging
from contextlib import suppress

from holdgate.core._errors import LedgerError, describe
from holdgate.core._result import Status
from holdgate.core._sync_async import Pace
from holdgate.ledger._listeners import EventListener
from holdgate.ledger._records import Record
from holdgate.runtime._memory import memory_key
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._setup import Setup
from holdgate.runtime.events._webhook import Webhook, WebhookDelivery


def listen(setup: Setup) -> EventListener:
    """Start telling a gate's functions and webhooks of its events. That goes on for as long as the result is kept."""
    delivery_of(setup)
    functions = [each for each in setup.options.on_event if not isinstance(each, Webhook)]
    return EventListener(setup.storage.url, setup.name, functions)


def delivery_of(setup: Setup) -> WebhookDelivery | None:
    """What posts to a gate's webhooks, if it has any."""
    on_hold, on_event = setup.options.on_hold, setup.options.on_event
    if not any(isinstance(each, Webhook) for each in (*on_hold, *on_event)):
        return None
    delivery: WebhookDelivery = setup.memory.update(
        f"webhooks of {setup.name}",
        lambda old: old or WebhookDelivery(setup.storage, setup.name, on_hold, on_event, setup.memory),
    )
    return delivery


async def notify(setup: Setup, pace: Pace, record: Record) -> None:
    """Call each of the gate's `on_hold` functions. Those that fail are noted for `notify_again`."""
    for index, function in enumerate(setup.options.on_hold):
        if not isinstance(function, Webhook) and not await _tell(setup, pace, index, record):
            with suppress(LedgerError):
                await pace.block(_mark, setup, [record.id, index], unsent=True)


async def notify_again(setup: Setup, pace: Pace) -> None:
    """Repeat the failed notices of proposals that are still held, up to the first that fails again."""
    for id, index in (
        setup.options.on_hold and await pace.block(lambda: setup.ledger.memory.get(_outbox(setup)))
    ) or ():
        record = await pace.block(setup.ledger.get, id)
        wanted = record is not None and record.status is Status.HELD and index < len(setup.options.on_hold)
        if record is not None and wanted and not await _tell(setup, pace, index, record):
            return
        await pace.block(_mark, setup, [id, index], unsent=False)


async def _tell(setup: Setup, pace: Pace, index: int, record: Record) -> bool:
    try:
        await pace.call(setup.options.on_hold[index], proposal_of(record))
    except Exception as error:
        logging.getLogger("holdgate").warning("%s is held, but its notice failed: %s", record.id, describe(error))
        return False
    return True


def _mark(setup: Setup, notice: list[object], *, unsent: bool) -> None:
    def change(old: list[object] | None) -> list[object]:
        others = [other for other in old or () if other != notice]
        return [*others, notice] if unsent else others

    setup.ledger.memory.update(_outbox(setup), change)


def _outbox(setup: Setup) -> str:
    """Unsent notices are remembered like a thread's values, under a name that `label` never gives to a real thread."""
    return memory_key(setup.name, "\0notices", "unsent")
