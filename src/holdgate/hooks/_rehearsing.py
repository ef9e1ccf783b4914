"""The hook's side of a rehearsal: whether there is to be one, and the command that it gives the host to run.

    # holdgate rehearses: rm -rf dist && make
    false && rm -rf dist
    false && make
    . wrapper.sh PYTHON CODE

The comment shows the user what runs. The lines after it never run: the host applies its own deny and ask rules to the
rewritten command, and these let it see the real one, also under rules that holdgate cannot read. The last line starts
`_wrapper.py` in the host's own shell.
"""

import os
import re
import shlex
import sys

from holdgate.core._call import whole_number
from holdgate.core._decide import Verdict
from holdgate.core._ids import new_id
from holdgate.core._prepared import UNREAD, PreparedCall, Reading
from holdgate.core._text import shorten, visible
from holdgate.hooks._host import Word
from holdgate.hooks._keep_codes import OWN_SETTINGS, issue_code
from holdgate.hooks._ruling import Rules, Ruling
from holdgate.ledger._records import Record
from holdgate.policy._shell._classify import analyse
from holdgate.rehearsal._fallback import Fallback, foreseen, not_rehearsed

_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "wrapper.sh")
_DEFAULT_MILLISECONDS = 120_000
_LONGEST_COMMENT, _LONGEST_PART, _MOST_PARTS = 20_000, 400, 100


def plan_rehearsal(rules: Rules, provisional: Ruling) -> Ruling | Fallback:
    """The ruling on a command whose rehearsal is to decide, or why it is decided without one."""
    command, cwd, known = rules.event.call.arg_str("command"), rules.event.cwd, rules.session.fallbacks
    if (shown := known.take_waiting(command, cwd)) and (ruling := _on_changes(rules, shown)):
        ruling.guards = provisional.guards
        return ruling
    if fallback := known.recall(command, cwd) or foreseen(command, cwd, os.environ) or known.try_system(_trial):
        return fallback
    provisional.word, provisional.reason = "allow", provisional.decision.cause
    provisional.rehearsal = PreparedCall(UNREAD._replace(changes_id=new_id(), audit={"rehearsed": True}))
    return provisional


def _trial() -> Fallback | None:
    from holdgate.rehearsal._driver import why_no_rehearsal

    return not_rehearsed(obstacle.cause) if (obstacle := why_no_rehearsal()) else None


def _on_changes(rules: Rules, shown: Reading) -> Ruling | None:
    """The ruling on the changes of a rehearsal that waits. None if they can no longer be kept."""
    from holdgate.changes._store import release
    from holdgate.rehearsal._outcome import take_up

    rehearsal = take_up(shown, rules.consented, rules.scope)
    if (decision := rehearsal.reading.decision) is None:
        release(str(shown.changes_id))
        return None
    word: Word = "allow" if decision.verdict is Verdict.APPLY else "deny" if decision.forbidden else "ask"
    ruling = Ruling(word, decision.cause or decision.reason, decision, rules.event.call)
    ruling.rehearsal = rehearsal
    return ruling


def wrapped(record: Record, reading: Reading, rules: Rules) -> str:
    """The command that rehearses a call which has begun, or that keeps the changes which `reading` shows."""
    session, event, command = rules.session, rules.event, rules.event.call.arg_str("command")
    timeout = whole_number(event.call.args.get("timeout")) or whole_number(os.environ.get("BASH_DEFAULT_TIMEOUT_MS"))
    contents = {
        "record": record.id,
        "session": event.session,
        "by": session.by,
        "cwd": event.cwd,
        "started_in": event.started_in,
        "settings": {name: value for name, value in os.environ.items() if re.match(OWN_SETTINGS, name)},
        "timeout": (timeout or _DEFAULT_MILLISECONDS) / 1000,
        "shown": reading.after,
    }
    comment = "\n# ".join(visible(shorten(command, _LONGEST_COMMENT), keep="\n").split("\n"))
    parts = dict.fromkeys(_inert(part.text) for part in analyse(command, rules.rulebook.programs) if part.text.strip())
    start = shlex.join([".", _SCRIPT, sys.executable, issue_code(record.id, contents)])
    verb = "keeps what it rehearsed" if reading.after else "rehearses"
    return "\n".join([f"# holdgate {verb}: {comment}", *list(parts)[:_MOST_PARTS], start])


def _inert(part: str) -> str:
    """A line that names a simple command and cannot run it, whatever its text: every word of it is quoted."""
    text = shorten(part, _LONGEST_PART)
    try:
        words = shlex.split(text)
    except ValueError:
        words = text.split()
    return f"false && {shlex.join(map(visible, words or ['']))}"
