"""Telling people of new proposals. A proposal is in the ledger before anyone is told, so a failure loses nothing."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from importlib import import_module

from holdgate.core._errors import LedgerError, describe
from holdgate.core._result import Status
from holdgate.core._sync_async import BLOCKING, Pace, finish
from holdgate.ledger._records import Record
from holdgate.runtime._memory import memory_key
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._setup import Setup
from holdgate.runtime.events._webhook import Webhook

_SENDER = "notices"
_GRACE = 0.3


async def notify(setup: Setup, pace: Pace, record: Record) -> None:
    """Call each of the gate's `on_hold` functions. Those that fail are noted for `notify_again`."""
    for index, function in enumerate(setup.options.on_hold):
        if isinstance(function, Webhook):
            await pace.block(_sender(setup).send, partial(_post, setup, index, record))
        else:
            await _notify_one(setup, pace, index, record)


def _post(setup: Setup, index: int, record: Record) -> None:
    finish(_notify_one(setup, BLOCKING, index, record))


async def _notify_one(setup: Setup, pace: Pace, index: int, record: Record) -> None:
    if not await _tell(setup, pace, index, record):
        with suppress(LedgerError):
            await pace.block(_mark, setup, [record.id, index], unsent=True)


class _Sender:
    """Posts from other threads, so that a slow receiver delays no call. They finish before the process ends."""

    def __init__(self) -> None:
        import_module("httpx2")
        self.pool, self.process = ThreadPoolExecutor(8, "holdgate-webhook"), os.getpid()
        self._last: Future[object] | None = None

    def send(self, post: Callable[[], object]) -> None:
        before, self._last = self._last, self.pool.submit(post)
        if before is None or before.done():  # A prompt receiver has been told by the time that the caller is.
            wait([self._last], _GRACE)


def _sender(setup: Setup) -> _Sender:
    def close(sender: _Sender) -> None:
        setup.memory.update(_SENDER, lambda _: None)
        sender.pool.shutdown()

    def create(present: _Sender | None) -> _Sender:
        if present is None or present.process != os.getpid():
            setup.memory.on_close(partial(close, present := _Sender()))
        return present

    sender: _Sender = setup.memory.update(_SENDER, create)
    return sender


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
