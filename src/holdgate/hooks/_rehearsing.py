"""Rehearsing a host's command, and the command that the host then runs in its place.

    # holdgate rehearsed: rm -rf dist && make
    false && rm -rf dist
    false && make
    holdgate hook --keep TICKET && cd FOLDER && (exit 2)

The comment shows the user what ran. The lines after it never run: the host applies its own deny and ask rules to the
rewritten command, and these let it see the real one, also under rules that holdgate cannot read. The last line keeps
the changes, prints the output, and ends where and as the rehearsal did.
"""

import os
import shlex
from collections import deque
from itertools import groupby
from typing import Any

from holdgate.core._call import whole_number
from holdgate.core._decide import Decision, Verdict
from holdgate.core._text import shorten, visible
from holdgate.core._tiers import Tier
from holdgate.hooks._deadline import LONGEST_REHEARSAL
from holdgate.hooks._host import Word
from holdgate.hooks._options import hook_command
from holdgate.hooks._ruling import Rules, Ruling
from holdgate.hooks._tickets import issue_ticket
from holdgate.ledger._records import Record
from holdgate.policy._shell._classify import analyse
from holdgate.rehearsal._driver import Rehearsal, rehearse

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


def rehearse_call(rules: Rules, printed: Printed) -> Rehearsal:
    call = rules.event.call
    asked = whole_number(call.args.get("timeout")) or whole_number(os.environ.get("BASH_DEFAULT_TIMEOUT_MS")) or 120_000
    seconds, command = min(max(asked / 1000, 1), LONGEST_REHEARSAL), call.arg_str("command")
    rehearsed = rehearse(
        command, rules.consented, rules.scope, timeout=seconds, ledger=rules.project.ledger, echo=printed.hear
    )
    if rehearsed.end.exit_code == _NOT_FOUND and not rehearsed.needs_real:
        rehearsed.needs_real = "its rehearsal did not find a program, which may be an alias or function of your shell"
    return rehearsed


def ruling_on(rehearsed: Rehearsal, printed: Printed, rules: Rules) -> Ruling:
    """What the changes deserve. A rehearsal that did not finish has none, so only its output is passed on."""
    decision = rehearsed.reading.decision or Decision(Verdict.APPLY, Tier.REVERSIBLE, "its rehearsal did not finish")
    word: Word = "allow" if decision.verdict is Verdict.APPLY else "deny" if decision.forbidden else "ask"
    ruling = Ruling(word, decision.cause or decision.reason, decision, rules.event.call)
    ruling.rehearsal = _shown(rehearsed, printed)
    return ruling


def stand_in(record: Record, rehearsal: dict[str, Any], rules: Rules) -> str:
    """The command that keeps a recorded rehearsal."""
    event, replay, command = rules.event, rehearsal["replay"], rules.event.call.arg_str("command")
    where = {"session": event.session, "cwd": event.cwd, "start": rules.project.start, "ledger": rules.project.ledger}
    ticket = issue_ticket(record.id, {**where, "record": record.id, "by": record.request["by"], **replay})
    comment = "\n# ".join(visible(shorten(command, _LONGEST_COMMENT), keep="\n").split("\n"))
    parts = dict.fromkeys(_inert(part.text) for part in analyse(command, rules.rulebook.programs) if part.text.strip())
    steps = [hook_command("--keep", ticket)]
    if replay["folder"] not in (None, os.path.realpath(event.cwd)):
        steps.append(f"cd {shlex.quote(replay['folder'])}")
    if replay["status"]:
        steps.append(f"(exit {replay['status']:d})")
    return "\n".join([f"# holdgate rehearsed: {comment}", *list(parts)[:_MOST_PARTS], " && ".join(steps)])


def _shown(rehearsed: Rehearsal, printed: Printed) -> dict[str, Any]:
    """What a record holds of a rehearsal: what a reviewer sees, and what the model is to get."""
    end, report = rehearsed.end, rehearsed.report
    status = end.exit_code if end.exit_code is not None else 128 + (end.signal or 0)
    remarks = rehearsed.remarks
    if rehearsed.changes is None:
        status, remarks = _TIMED_OUT, [str(report.error)]
    pieces = [*printed.pieces(), *((2, f"[holdgate: {remark}]\n") for remark in remarks)]
    replay = {"printed": pieces, "status": status, "folder": rehearsed.folder}
    shown: dict[str, Any] = {"replay": replay, "audit": dict(report.audit)}
    if rehearsed.changes is not None:
        reading = rehearsed.reading
        shown |= {
            "before": reading.before,
            "after": reading.after,
            "diff": reading.diff,
            "changes_id": reading.changes_id,
        }
    return shown


def _inert(part: str) -> str:
    """A line that names a simple command and cannot run it, whatever its text: every word of it is quoted."""
    text = shorten(part, _LONGEST_PART)
    try:
        words = shlex.split(text)
    except ValueError:
        words = text.split()
    return f"false && {shlex.join(map(visible, words or ['']))}"
