"""What a premise reads, and the work that a tool makes ready, before a call is held or run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from holdgate.core._decide import Decision
from holdgate.core._json import EMPTY
from holdgate.core._result import Report


class Reading(NamedTuple):
    """What a premise found. `before` and `after` are JSON, and cover only what the call is about."""

    changes: bool
    before: Any = None
    after: Any = None
    known: bool = True
    """False when nothing was read. Such a reading makes no proposal stale and supports no undo."""
    note: str = ""
    diff: str = ""
    changes_id: str | None = None
    """Names, in the store, what the call does to files. Its record holds this."""
    refusal: str = ""
    """Why the call cannot work at all. It then fails without running or being held."""
    decision: Decision | None = None
    """How the call is decided in the light of what was found. It counts only where it is stricter."""
    audit: Mapping[str, Any] = EMPTY
    """Facts for the result of a call that is then held or refused."""


UNREAD = Reading(changes=True, known=False)


class PreparedCall:
    """A call's work, made ready and not yet in effect. Its methods may block."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    def keep(self) -> Report:
        """Put the work into effect. Work whose effect is known only afterwards then renews `reading`."""
        return Report(error=self.reading.refusal)

    def set_aside(self, record_id: str) -> None:
        """Make the work outlast this process, since the call is about to be held under this id."""

    def discard(self) -> None:
        """Let go of whatever was neither kept nor set aside. This comes last, whether or not `keep` was called."""
