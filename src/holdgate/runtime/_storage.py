"""A ledger that is opened on first use, so that a gate which only reads needs no database."""

import threading

from holdgate.changes._journal import recover
from holdgate.config._locations import ledger_url, shown_url
from holdgate.core._errors import WiringError
from holdgate.core._text import quote
from holdgate.ledger._ledger import Ledger
from holdgate.runtime._former_names import Adopters, DefaultName, adopt_names, adopters_in, names_adopted_by
from holdgate.runtime._inputs import Folder, seconds

DEFAULT_LEASE = 30.0


class Storage:
    """`gate` names the gate that it serves, if any. That gate adopts its former names as the ledger is opened."""

    def __init__(self, ledger: Folder, lease: float, gate: str | DefaultName | None = None) -> None:
        self._gate = gate
        self._adopters: Adopters = {}
        self.url = ledger_url(ledger)
        if self.url.partition("://")[0] not in ("sqlite", "postgres", "postgresql", "postgresql+psycopg") or (
            self.url.startswith("sqlite://") and self.url[9:10] not in ("", "/")
        ):
            raise WiringError(f"{quote(shown_url(self.url))} is not a ledger; use sqlite:///path or postgresql://...")
        self.lease = seconds(lease, "lease")
        recover()  # A keep or an undo of files that was killed half-way is rolled back by the next start.
        self._opening = threading.Lock()
        self._ledger: Ledger | None = None

    @property
    def ledger(self) -> Ledger:
        """Opening it blocks, so async callers reach it only from inside `Pace.block`."""
        if self._ledger is None:
            with self._opening:
                if self._ledger is None:
                    ledger = Ledger(self.url, self.lease)
                    self._adopters = adopters_in(ledger) if self._gate is None else adopt_names(ledger, self._gate)
                    self._ledger = ledger
        return self._ledger

    def former_names(self, gate: str) -> list[str]:
        """The names that a gate has adopted. It blocks."""
        self.ledger  # noqa: B018 - opening it finds them
        return names_adopted_by(gate, self._adopters)

    def name_as_before(self) -> str | None:
        """The name that an earlier release gave this gate in this folder, if the ledger knows it. It blocks."""
        self.ledger  # noqa: B018 - opening it finds them
        name = self._gate.as_before if isinstance(self._gate, DefaultName) else None
        return name if name in self._adopters else None

    @property
    def is_open(self) -> bool:
        return self._ledger is not None

    def close(self) -> None:
        if self._ledger is not None:
            self._ledger.database.close()
