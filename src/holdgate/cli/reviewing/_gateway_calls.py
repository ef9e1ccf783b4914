"""What the commands say of a call that a gateway holds."""

import re

from holdgate.core._result import ON_ITS_WAY, Status
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.ledger._records import Record
from holdgate.runtime._life import wait
from holdgate.runtime._lookup import find_record
from holdgate.runtime._storage import Storage

_PATIENCE = 2.0
"""A gateway looks for approved calls twice a second."""


def gate_in_words(gate: str) -> str:
    """A gate's name, or for a gateway the servers behind it, without the digest that keeps its name apart."""
    found = re.fullmatch("gateway:(.+):[0-9a-f]{8}", gate)
    return f"the gateway to {found[1].replace('+', ', ')}" if found else gate


def what_its_gateway_does(storage: Storage, approved: Record) -> str:
    """Watch for a moment whether a gateway takes a call up. Only that shows that one is running which may run it."""

    async def look() -> Record:
        return find_record(storage, approved.id)

    record = finish(wait(BLOCKING, look, lambda now: now.status not in ON_ITS_WAY, _PATIENCE))
    if record.status is Status.RUNNING:
        return "Its gateway is running it now."
    if record.status is not Status.APPROVED:
        return f"Its gateway took it up, and it is {record.status.replace('_', ' ')}: holdgate show {record.id}"
    if storage.ledger.find(statuses=[Status.RUNNING], gate=record.gate, limit=1):
        return "It has not run yet. Its gateway is busy with another call, and runs it in its turn."
    folder = record.request.get("client_folder")
    return (
        f"It has not run yet, and no gateway has taken it up, so {gate_in_words(record.gate)} seems not to be running. "
        f"The call runs at its next start{f' in {folder}' if folder else ''}."
    )
