"""`holdgate hook --keep TICKET`: what a host runs in place of a command that was rehearsed."""

import os
import sys
from contextlib import closing

from holdgate.changes._model import ChangesError
from holdgate.changes._store import load
from holdgate.core._errors import HoldgateError, LedgerError
from holdgate.core._result import Status
from holdgate.hooks._host import HostEvent
from holdgate.hooks._project import Project
from holdgate.hooks._tickets import use_ticket
from holdgate.ledger._lifecycle import Step


def keep(ticket: str) -> None:
    """Keep the changes and print the output, or raise `HoldgateError` and do neither."""
    held = use_ticket(ticket)
    event = HostEvent("after", held["cwd"])
    event.session, event.started_in = held["session"], held["start"]
    event.output = "".join(text for _, text in held["printed"])
    event.error = f"exit code {held['status']}" if held["status"] else ""
    project = Project(event, held["by"])
    project.ledger = held["ledger"]
    with closing(project.history) as history:
        record = next((each for each in history.unfinished(Status.RUNNING) if each.id == held["record"]), None)
        if record is None:
            raise HoldgateError("this rehearsal has been given up, so nothing was kept; run the command itself again")
        event.call, event.parts = record.call, [record.call]
        try:
            if record.changes_id:
                load(record.changes_id).keep()
        except ChangesError as error:
            history.abandon(record, Step.GO_STALE, why := f"nothing of the command was kept: {error}; run it again")
            raise HoldgateError(why) from None
        for number, text in held["printed"]:
            stream = sys.stdout if number == 1 else sys.stderr
            stream.buffer.write(os.fsencode(text))
            stream.flush()
        try:
            project.end_call(record)
        except LedgerError as error:  # The changes stand, and their record already names them.
            print(f"[holdgate: its end could not be recorded: {error}]", file=sys.stderr)
