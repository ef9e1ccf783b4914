"""`holdgate hook --run CODE`: rehearses a call in the host's own shell, and ends its record.

`wrapper.sh` starts it, with the shell's state on stdin and descriptor 3 for the folder in which the command ends. So
the environment, the streaming and the timeout are the host's. It never runs a command on the real files.

    all that it did can be undone    keep it, and end as the command did
    a deny rule covers a change      discard it
    a change needs a person          let it wait: the hook asks when the command is sent again
    it needed the real world         discard it: the hook decides without rehearsal when it is sent again
"""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from holdgate.core._decide import Verdict
from holdgate.core._errors import HoldgateError, LedgerError, describe
from holdgate.core._prepared import Reading
from holdgate.core._result import Status
from holdgate.hooks._host import HostEvent, named_host
from holdgate.hooks._keep_codes import OWN_SETTINGS, using_code
from holdgate.hooks._session import AgentSession
from holdgate.ledger._records import Record
from holdgate.policy._settings._gather import gather
from holdgate.process._bash import Shell, Started, users_shell
from holdgate.process._terminal import Terminal
from holdgate.rehearsal._driver import rehearse
from holdgate.rehearsal._fallback import Fallback

if TYPE_CHECKING:
    from holdgate.rehearsal._outcome import Rehearsal

_FOLDER_DESCRIPTOR = 3
_PATIENCE = 0.9
"""The share of its timeout for which a command may wait for what the view lacks."""
_AGAIN = "send the same command again"
_LATE = (
    "this is a rehearsal: its changes appear when it ends, and nothing outside can reach a server in it; "
    "if it is meant to go on running, stop it and start it with run_in_background"
)


def run(code: str) -> int:
    """Take up a code's call, and return its exit status. A bad code raises `HoldgateError`, and nothing runs."""
    with using_code(code) as issued:
        env = _shells_environment()
        for name in [name for name in os.environ if re.match(OWN_SETTINGS, name)]:
            del os.environ[name]
        os.environ.update(issued["settings"])
        event = HostEvent("after", issued["cwd"])
        event.session, event.started_in = issued["session"], issued["started_in"]
        with closing(AgentSession(named_host(issued["by"]), event)) as session:
            record = session.turns.ledger.get(issued["record"])
            if record is None or record.status is not Status.RUNNING:
                raise HoldgateError(f"this call has been given up, so nothing ran; {_AGAIN}")
            event.call, event.parts = record.call, [record.call]
            call = _WrappedCall(session, record)
            return call.keep_approved(issued["shown"]) if issued["shown"] else call.rehearse(env, issued["timeout"])


class _WrappedCall:
    def __init__(self, session: AgentSession, record: Record) -> None:
        self._session, self._record = session, record
        self._command, self._cwd = record.call.arg_str("command"), session.event.cwd
        self._rulebook = gather(session.config, session.start).rulebook("acceptEdits")  # As `Rules.consented`.
        self._terminal = Terminal([signal.SIGINT, signal.SIGTERM, signal.SIGHUP])

    def rehearse(self, env: dict[str, str], timeout: float) -> int:
        try:
            rehearsal = rehearse(
                self._command,
                self._rulebook,
                self._session.scope,
                shell=_shell(sys.stdin.buffer.read(), env),
                env=env,
                patience=timeout * _PATIENCE,
                ledger=self._session.ledger_url,
                echo=self._terminal.write,
                watch=partial(self._watch, timeout),
                changes_id=self._record.changes_id,
            )
        except Exception as error:  # Otherwise the command would meet the same fault each time.
            from holdgate.rehearsal._outcome import unrehearsed

            fault = Fallback(f"its rehearsal failed: {describe(error)}", "what it changes is not known")
            rehearsal = unrehearsed(self._cwd, fault)
        decision, known = rehearsal.reading.decision, self._session.fallbacks
        if decision and decision.verdict is Verdict.PROPOSE:
            known.let_wait(self._command, self._cwd, rehearsal.reading)
            why = f"nothing is kept yet: {decision.cause}"
            return self._end(rehearsal, f"{why}. To have the user asked about exactly these changes, {_AGAIN}")
        if fallback := rehearsal.fallback:
            known.remember(self._command, self._cwd, fallback)
            why = f"nothing was kept: {fallback}"
            return self._end(rehearsal, f"{why}. To have it run for real, if that is allowed, {_AGAIN}")
        return self._end(rehearsal, str(rehearsal.report.error)) if decision is None else self._keep(rehearsal)

    @contextmanager
    def _watch(self, timeout: float, command: Started) -> Iterator[None]:
        late = threading.Timer(timeout, self._say, [_LATE])  # By then, the host has moved it to the background.
        try:
            with self._terminal.watch(command):
                late.start()  # Starting the command takes Linux longer in a process that has threads.
                import holdgate.hooks._after_call  # noqa: F401  # What records its end loads while the command runs.

                yield
        finally:
            late.cancel()

    def keep_approved(self, shown: dict[str, Any]) -> int:
        from holdgate.rehearsal._outcome import take_up

        reading = Reading(True, after=shown, changes_id=self._record.changes_id)
        rehearsal = take_up(reading, self._rulebook, self._session.scope)
        if why := rehearsal.reading.refusal:
            return self._refuse(Status.STALE, f"{why}; {_AGAIN}")
        self._terminal.write(1, str(rehearsal.report.output).encode(errors="replace"))
        return self._keep(rehearsal)

    def _keep(self, rehearsal: "Rehearsal") -> int:
        decision = rehearsal.reading.decision
        assert decision
        if decision.forbidden:
            return self._refuse(Status.DENIED, decision.cause or decision.reason)
        remarks = rehearsal.remarks
        rehearsal.keep()
        if rehearsal.conflict:
            self._session.fallbacks.note_conflict(self._command, self._cwd, rehearsal.conflict)
            return self._refuse(Status.STALE, f"{rehearsal.conflict}; {_AGAIN}")
        for remark in remarks:
            self._say(remark)
        if rehearsal.folder not in (None, os.path.realpath(self._cwd)):
            os.write(_FOLDER_DESCRIPTOR, os.fsencode(str(rehearsal.folder)))
        self._record_end(rehearsal, f"exit code {rehearsal.status}" if rehearsal.status else "", self._record)
        return rehearsal.status

    def _end(self, rehearsal: "Rehearsal", why: str) -> int:
        """End a call of which nothing was kept."""
        self._record_end(rehearsal, why, self._record._replace(changes_id=None))
        self._say(why)
        return rehearsal.status or 1

    def _refuse(self, status: Status, why: str) -> int:
        from holdgate.changes._store import release
        from holdgate.runtime import _life as life

        refusal = life.Refusal(status, f"nothing was kept: {why}")
        release(str(self._record.changes_id))
        life.refuse(self._session.turns.ledger, self._record, refusal)
        self._say(refusal.reason)
        return 1

    def _record_end(self, rehearsal: "Rehearsal", error: str, record: Record) -> None:
        from holdgate.hooks._after_call import end_call

        event, audit = self._session.event, {**rehearsal.report.audit, "rehearsed": True}
        event.output, event.error = rehearsal.report.output, error
        event.at, event.seconds = time.time(), time.time() - record.created_at
        if record.changes_id is None:
            audit.pop("changes", None)
        try:
            end_call(self._session, record._replace(ending={**record.ending, "audit": audit}))
        except LedgerError as failure:  # Whatever was kept stands, and its record already names it.
            self._say(f"its end could not be recorded: {failure}")

    def _say(self, remark: str) -> None:
        self._terminal.write_line(f"[holdgate: {remark}]")


def _shells_environment() -> dict[str, str]:
    """The environment as this process got it, since Python adds to its own."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    return {name: value for name, _, value in pairs if name and not name.startswith("HOLDGATE_")}


def _shell(state: bytes, env: dict[str, str]) -> Shell:
    """The shell that `wrapper.sh` has described."""
    hosts = "zsh" if state.startswith(b"# zsh") else "bash"
    program = users_shell(env, running=hosts)
    one_stream = os.path.sameopenfile(1, 2)
    own_state = state if os.path.basename(program).startswith(hosts) else b""
    return Shell(program, own_state, one_stream, heeds_errexit=not state.startswith(f"# {hosts} 0".encode()))
