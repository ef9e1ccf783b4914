"""What keeps a waiting call from running, however people decide: a pause, or a deploy."""

from collections.abc import Iterable
from functools import cache, partial

from holdgate.ledger._records import Record
from holdgate.runtime._contracts import is_outdated, latest_contracts
from holdgate.runtime._life import UNSTARTED
from holdgate.runtime._recorded_calls import stops
from holdgate.runtime._storage import Storage


def hindrances(storage: Storage, records: Iterable[Record]) -> dict[str, str]:
    """By id, why a held or approved call could not start now. It blocks."""
    waiting = [record for record in records if record.status in UNSTARTED]
    pauses, latest = storage.ledger.pauses.present() if waiting else [], cache(partial(latest_contracts, storage))
    found = {}
    for record in waiting:
        said = [pause.text for pause in pauses if stops(record, pause)]
        if is_outdated(record, latest(record.gate)):
            said.append(
                f"The version of its gate that started last has another contract for {record.tool}. Unless one with "
                "this call's contract is still running, it can no longer run: reject it."
            )
        if said:
            found[record.id] = " ".join(said)
    return found
