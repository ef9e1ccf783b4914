"""Rehearsing a host's command, and the command that the host then runs in its place.

    # holdgate rehearsed: rm -rf dist && make
    false && rm -rf dist
    false && make
    holdgate hook --keep CODE && cd FOLDER && (exit 2)

The comment shows the user what ran. The lines after it never run: the host applies its own deny and ask rules to the
rewritten command, and these let it see the real one, also under rules that holdgate cannot read. The last line keeps
the changes, prints the output, and ends where and as the rehearsal did.
"""

import os
import shlex
import sys
from collections import deque
from contextlib import closing
from itertools import groupby

from holdgate.changes._model import ChangesError
from holdgate.changes._store import load
from holdgate.core._call import whole_number
from holdgate.core._decide import Decision, Verdict
from holdgate.core._errors import HoldgateError, LedgerError
from holdgate.core._result import Status
from holdgate.core._text import shorten, visible
from holdgate.core._tiers import Tier
from holdgate.hooks._after_call import end_call, give_up
from holdgate.hooks._deadline import LONGEST_REHEARSAL
from holdgate.hooks._host import HostEvent, Word
from holdgate.hooks._keep_codes import issue_code, use_code
from holdgate.hooks._options import hook_command
from holdgate.hooks._ruling import Rules, Ruling
from holdgate.hooks._session import AgentSession
from holdgate.ledger._records import Record
from holdgate.policy._shell._classify import analyse
from holdgate.rehearsal._driver import Rehearsal, rehearse
from holdgate.runtime._life import Refusal

_NOT_FOUND, _TIMED_OUT = 127, 124
_MOST_OUTPUT = 2_000_000
_LONGEST_COMMENT, _LONGEST_PART, _MOST_PARTS = 20_000, 400, 100


class Printed:
    """What a command printed to either stream, in the order in which it came. The middle of a flood is left out."""

    def __init__(self) -> None:
        self._head: list[tuple[int, bytes]] = []
        self._tail: deque[tuple[int, bytes]] = deque()
        self._head_size = self._tail_size = self._left_out = 0

    def hear(self, stream: int, data: bytes) -> None:
        if self._head_size < _MOST_OUTPUT // 2:
            self._head.append((stream, data))
            self._head_size += len(data)
            return
        self._tail.append((stream, data))
        self._tail_size += len(data)
        while self._tail_size > _MOST_OUTPUT // 2:
            size = len(self._tail.popleft()[1])
            self._tail_size, self._left_out = self._tail_size - size, self._left_out + size

    def pieces(self) -> list[tuple[int, str]]:
        """As text that `os.fsencode` turns back into the same bytes."""
        gap = [(1, f"\n[… {self._left_out:,} bytes left out …]\n".encode())] if self._left_out else []
        runs = groupby([*self._head, *gap, *self._tail], key=lambda piece: piece[0])
        return [(stream, os.fsdecode(b"".join(data for _, data in run))) for stream, run in runs]


def rehearse_call(rules: Rules) -> tuple[Rehearsal, Ruling]:
    """Rehearse the event's command, and rule on its changes. One that did not finish has none, and is only shown."""
    call, printed = rules.event.call, Printed()
    asked = whole_number(call.args.get("timeout")) or whole_number(os.environ.get("BASH_DEFAULT_TIMEOUT_MS")) or 120_000
    seconds, command = min(max(asked / 1000, 1), LONGEST_REHEARSAL), call.arg_str("command")
    rehearsal = rehearse(
        command, rules.consented, rules.scope, timeout=seconds, ledger=rules.session.ledger_url, echo=printed.hear
    )
    if rehearsal.end.exit_code == _NOT_FOUND and not rehearsal.needs_real:
        rehearsal.needs_real = "its rehearsal did not find a program, which may be an alias or function of your shell"
    decision = rehearsal.reading.decision or Decision(Verdict.APPLY, Tier.REVERSIBLE, "its rehearsal did not finish")
    word: Word = "allow" if decision.verdict is Verdict.APPLY else "deny" if decision.forbidden else "ask"
    ruling = Ruling(word, decision.cause or decision.reason, decision, call)
    ruling.rehearsal, ruling.printed = rehearsal, printed.pieces()
    return rehearsal, ruling


def stand_in(record: Record, rehearsal: Rehearsal, printed: list[tuple[int, str]] | None, rules: Rules) -> str:
    """The command that keeps a recorded rehearsal. One that was held has only its report to print."""
    session, event, command = rules.session, rules.event, rules.event.call.arg_str("command")
    status, remarks = rehearsal.report.audit.get("exit_code"), rehearsal.remarks
    if rehearsal.changes is None:
        status, remarks = _TIMED_OUT, [str(rehearsal.report.error)]
    elif status is None:
        status = 128 + (rehearsal.end.signal or 0)
    printed = [(1, rehearsal.report.output)] if printed is None else printed
    printed = [*printed, *((2, f"[holdgate: {remark}]\n") for remark in remarks)]
    where = {"session": event.session, "cwd": event.cwd, "start": session.start, "ledger": session.ledger_url}
    code = issue_code(record.id, {**where, "record": record.id, "by": session.by, "printed": printed, "status": status})
    comment = "\n# ".join(visible(shorten(command, _LONGEST_COMMENT), keep="\n").split("\n"))
    parts = dict.fromkeys(_inert(part.text) for part in analyse(command, rules.rulebook.programs) if part.text.strip())
    steps = [hook_command("--keep", code)]
    if rehearsal.folder not in (None, os.path.realpath(event.cwd)):
        steps.append(f"cd {shlex.quote(str(rehearsal.folder))}")
    if status:
        steps.append(f"(exit {status:d})")
    return "\n".join([f"# holdgate rehearsed: {comment}", *list(parts)[:_MOST_PARTS], " && ".join(steps)])


def keep(code: str) -> None:
    """`holdgate hook --keep`: keep the changes and print the output, or raise `HoldgateError` and do neither."""
    held = use_code(code)
    event = HostEvent("after", held["cwd"])
    event.session, event.started_in = held["session"], held["start"]
    event.output = "".join(text for _, text in held["printed"])
    event.error = f"exit code {held['status']}" if held["status"] else ""
    with closing(AgentSession(event, held["by"])) as session:
        session.ledger_url = held["ledger"]
        record = session.turns.ledger.get(held["record"])
        if record is None or record.status is not Status.RUNNING:
            raise HoldgateError("this rehearsal has been given up, so nothing was kept; run the command itself again")
        event.call, event.parts = record.call, [record.call]
        try:
            if record.changes_id:
                load(record.changes_id).keep()
        except ChangesError as error:
            why = f"nothing of the command was kept: {error}; run it again"
            give_up(session, record, Refusal(Status.STALE, why))
            raise HoldgateError(why) from None
        for number, text in held["printed"]:
            stream = sys.stdout if number == 1 else sys.stderr
            stream.buffer.write(os.fsencode(text))
            stream.flush()
        try:
            end_call(session, record)
        except LedgerError as error:  # The changes stand, and their record already names them.
            print(f"[holdgate: its end could not be recorded: {error}]", file=sys.stderr)


def _inert(part: str) -> str:
    """A line that names a simple command and cannot run it, whatever its text: every word of it is quoted."""
    text = shorten(part, _LONGEST_PART)
    try:
        words = shlex.split(text)
    except ValueError:
        words = text.split()
    return f"false && {shlex.join(map(visible, words or ['']))}"
