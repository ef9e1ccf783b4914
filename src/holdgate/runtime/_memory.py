"""What is remembered between programs: by a gate in this process, or for a thread in the ledger, as its grants are."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from holdgate.core._errors import ProposalError
from holdgate.core._json import digest
from holdgate.core._text import quote, suggest
from holdgate.policy._rules._rule import parse_rule
from holdgate.runtime._inputs import label, person
from holdgate.runtime._storage import Storage

GRANTS = "grants"
MOST_SIDE_EFFECTS = 10_000


class LocalMemory:
    """The memory of calls that name no thread. It lasts as long as its gate."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._values: dict[str, Any] = {}
        self._cleanups: list[Callable[[], object]] = []

    def on_close(self, cleanup: Callable[[], object]) -> None:
        """Have something done when the gate is closed."""
        with self._lock:
            self._cleanups.append(cleanup)

    def close(self) -> None:
        with self._lock:
            cleanups, self._cleanups = self._cleanups, []
        for cleanup in cleanups:
            cleanup()

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def update(self, key: str, change: Callable[[Any], Any]) -> Any:
        with self._lock:
            value = self._values[key] = change(self._values.get(key))
            if value is None:
                del self._values[key]
        return value


class SideEffects:
    """What handlers emitted, by call id. When nobody fetches them, the oldest give way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._emitted: OrderedDict[str | None, tuple[Any, ...]] = OrderedDict()

    def put(self, call_id: str | None, emitted: tuple[Any, ...]) -> None:
        with self._lock:
            self._emitted[call_id] = emitted
            self._emitted.move_to_end(call_id)
            if len(self._emitted) > MOST_SIDE_EFFECTS:
                self._emitted.popitem(last=False)

    def pop(self, call_id: str | None) -> Any:
        with self._lock:
            emitted = self._emitted.pop(call_id, (None,))
        return emitted[0] if len(emitted) == 1 else list(emitted)


def grants_of(storage: Storage, gate: str, thread: str) -> list[str]:
    """The allow rules that people have granted to a thread."""
    return list(storage.ledger.memory.get(thread_key(storage, gate, thread, GRANTS)) or ())


def memory_key(gate: str, thread: str, key: str) -> str:
    """Where the ledger keeps one of a thread's values."""
    return digest([gate, thread, key])


def thread_key(storage: Storage, gate: str, thread: str, key: str) -> str:
    """`memory_key`, after a value that was kept under a former name of the gate has been moved there. It blocks."""
    memory, present = storage.ledger.memory, memory_key(gate, thread, key)
    for name in storage.former_names(gate):
        if (old := memory.get(former := memory_key(name, thread, key))) is not None:
            memory.update(present, partial(_or_else, old))
            memory.update(former, lambda _: None)
    return present


def _or_else(fallback: Any, value: Any) -> Any:
    return fallback if value is None else value


def change_grant(
    storage: Storage, local: LocalMemory, gate: str, thread: str | None, rule: str, by: str | None, *, granted: bool
) -> None:
    """Grant or revoke a rule. That of no thread is kept in `local`."""

    def change(old: list[str] | None) -> list[str] | None:
        if not granted and rule not in (old or ()):
            raise ProposalError(f"{quote(rule)} is not granted to this thread; {suggest(rule, old or ())}")
        others = [other for other in old or () if other != rule]
        return [*others, rule] if granted else others or None

    parse_rule(rule)
    ledger, thread = storage.ledger, label(thread)
    if thread is None:
        local.update(GRANTS, change)
    else:
        ledger.memory.update(thread_key(storage, gate, thread, GRANTS), change)
    ledger.trail.note("granted" if granted else "revoked", person(by), {"rule": rule}, gate=gate, thread=thread)
