"""Finds the changes to files that records name. They can be shown and undone with no tool and no gate."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from holdgate.changes._eviction import waiting_proposals
from holdgate.changes._hidden import Hidden
from holdgate.changes._model import ChangesError
from holdgate.changes._store import StoredChanges, load, release
from holdgate.core._decide import Scope
from holdgate.core._errors import HoldgateError, LedgerError
from holdgate.core._result import Status
from holdgate.ledger._lifecycle import UNFINISHED
from holdgate.ledger._records import Record
from holdgate.policy._files._secret_values import SecretMask, mask_for
from holdgate.runtime._storage import Storage


def carries_changes(record: Record | None) -> bool:
    """Whether a record names changes. An edit or a rehearsal that failed and left nothing to undo has none."""
    if record is None or record.changes_id is None:
        return False
    audit = record.ending.get("audit", {})
    ran_for_real = "changes" in audit and not audit.get("rehearsed")  # It may have changed what is not covered.
    return ran_for_real or not (record.status is Status.FAILED and audit.get("undoable") is False)


def had_changes(record: Record) -> bool:
    """Whether a call ended with changes in effect. One that was killed, or runs in the background, may have none."""
    ended = record.status in (Status.APPLIED, Status.FAILED, Status.IN_DOUBT)
    return ended and any(record.ending.get("audit", {}).get("changes", {}).values())


def changes_of(storage: Storage, record: Record) -> StoredChanges:
    """The changes of a record that carries some. Raises `ChangesError` if the store does not have them."""
    assert record.changes_id
    if record.changes_id == record.id:
        from holdgate.runtime._old_changes import store_old_changes

        store_old_changes(storage, record)
    return load(record.changes_id)


def hidden_from(record: Record, mask: SecretMask | None = None) -> Hidden:
    """What a call's diff never shows: secret files, those under a `Read` deny rule, and the values of secrets.

    Pass the project's `mask` if it is at hand.
    """
    folders = record.request.get("folders") or [record.request["cwd"]]
    folder, find_mask = folders[0], cache(lambda: mask or mask_for(folders))

    @cache
    def test() -> Callable[[str], bool]:
        from holdgate.config._load import load_config
        from holdgate.policy._settings._gather import gather

        try:
            rulebook = gather(load_config(folder), folder).rulebook("default")
        except (HoldgateError, OSError):  # Rules that cannot be read may deny any file.
            return lambda path: True
        return rulebook.files(Scope(folder, (folder,))).is_confidential

    return Hidden(lambda path: test()(path), lambda text: find_mask().text(text))


def release_set_aside(storage: Storage) -> None:
    """Remove the set-aside work of this ledger's proposals that can no longer be approved. Nothing fails for this."""
    with suppress(OSError, ChangesError, LedgerError):
        for id, proposal in waiting_proposals().items():
            if (record := storage.ledger.get(proposal)) and record.status not in UNFINISHED:
                release(id)
