"""Withdrawing the calls that a conversation has moved on from. That is no vote, so it needs no role."""

from collections.abc import Callable, Iterable

from holdgate.core._result import Status
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Ending, Record, Transition
from holdgate.runtime._setup import Setup

SUPERSEDED = "superseded"
"""The audit fact of a call that was withdrawn because its user wrote again."""
UNSTARTED = (Status.HELD, Status.APPROVED)

Find = Callable[[], Iterable[Record]]


def withdraw(setup: Setup, find: Find, by: str, ending: Ending) -> None:
    """Withdraw the unstarted proposals among some records."""
    while changes := [Transition(record, Step.WITHDRAW, by, ending) for record in find() if record.status in UNSTARTED]:
        if setup.ledger.advance(*changes) is not None:
            return


def supersede(setup: Setup, find: Find) -> None:
    ending = Ending(reason="the user sent a new message before it could run", audit={SUPERSEDED: True})
    withdraw(setup, find, "agent", ending)
