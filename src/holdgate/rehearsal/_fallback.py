"""Falling back: deciding a command as it would be decided without rehearsal, and remembering which commands need that.

What must stay true:

- A fallback never allows anything. It leaves the decision as it is, or turns it into a question.
- What a rehearsal would have asked about is still asked about, in every mode.

The hook loads this module in a cold process, so it imports nothing heavy.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from holdgate.core._decide import Decision, Verdict
from holdgate.core._json import digest
from holdgate.core._prepared import Reading

_MOST_REMEMBERED = 200
_SYSTEM = "system"
_SIGNING = r"\bgit\b[^|;&\n]*?\s(commit|merge|rebase|cherry-pick|revert|am|tag)\b([^|;&\n]*)"


class Fallback(NamedTuple):
    """Why a command needs the real world."""

    why: str
    must_ask: str = ""
    """Why a person must be asked before it runs there, if one must."""

    def __str__(self) -> str:
        return "; ".join(filter(None, self))

    def decide(self, plain: Decision) -> Decision:
        """What becomes of the decision that the command gets without rehearsal."""
        if plain.verdict is Verdict.DENY:
            return plain._replace(reason=f"{self}; {plain.reason}")
        if self.must_ask:
            return Decision(Verdict.PROPOSE, plain.tier, str(self), effect="caution", cause=str(self))
        return plain if plain.verdict is Verdict.APPLY else plain._replace(reason=f"{self}; {plain.reason}")


def not_rehearsed(cause: str) -> Fallback:
    return Fallback(f"it could not be rehearsed: {cause}")


def foreseen(command: str, cwd: str, env: Mapping[str, str]) -> Fallback | None:
    """The fallback of a command that would make git sign, for which it needs a key that a rehearsal hides."""
    for verb, flags in re.findall(_SIGNING, re.sub(r"""(?s)"[^"]*"|'[^']*'""", "''", command)):
        asked = r"\s(-\w*[su]\b|--sign|--local-user)" if verb == "tag" else r"\s(-S|--gpg-sign)"
        if re.search(r"--no-(gpg-)?sign|gpgsign=false", command, re.IGNORECASE):
            return None
        if re.search(asked, flags) or _signs(verb, cwd, env):
            return Fallback(f"git {verb} would sign with your key, which a rehearsal hides")
    return None


def _signs(verb: str, cwd: str, env: Mapping[str, str]) -> bool:
    from holdgate.process._runner import run

    # Reading a setting starts none of the programs that settings name. A project cannot bring its own git either.
    folders = [folder for folder in os.get_exec_path(env) if os.path.isabs(folder)]
    program = next(
        (path for folder in [*os.defpath.split(":"), *folders] if os.path.isfile(path := f"{folder}/git")), ""
    )
    setting = f"{'tag' if verb == 'tag' else 'commit'}.gpgsign"
    own = {name: value for name, value in env.items() if re.match(r"HOME$|XDG_CONFIG_HOME$|GIT_CONFIG", name)}
    return run([program, "config", "--type=bool", setting], cwd=cwd, env=own, timeout=5).stdout.data == b"true\n"


class Fallbacks:
    """What one agent's rehearsals have found, by each command's exact text and folder.

    `get` gives the JSON that holds it, and `update` replaces that atomically.
    """

    def __init__(self, get: Callable[[], Any], update: Callable[[Callable[[Any], Any]], Any]) -> None:
        self._update, self._known = update, get() or {}

    def recall(self, command: str, cwd: str) -> Fallback | None:
        found = self._known.get(_key(command, cwd), {})
        return Fallback(*found["fallback"]) if "fallback" in found else None

    def remember(self, command: str, cwd: str, fallback: Fallback) -> None:
        self._set(_key(command, cwd), {"fallback": list(fallback)})

    def note_conflict(self, command: str, cwd: str, why: str) -> None:
        """Note that someone else changed the command's files. Once may be chance; the second time, it falls back."""
        if "conflict" in self._known.get(_key(command, cwd), {}):
            self.remember(command, cwd, Fallback(f"another program keeps changing its files: {why}"))
        else:
            self._set(_key(command, cwd), {"conflict": why})

    def let_wait(self, command: str, cwd: str, reading: Reading) -> None:
        """Note changes that need a person, until the command is sent again."""
        self._set(_key(command, cwd), {"changes": reading.changes_id, "after": reading.after})

    def take_waiting(self, command: str, cwd: str) -> Reading | None:
        if "changes" not in (found := self._known.get(_key(command, cwd), {})):
            return None
        self._set(_key(command, cwd), None)
        return Reading(True, after=found["after"], changes_id=found["changes"])

    def try_system(self, trial: Callable[[], Fallback | None]) -> Fallback | None:
        """The fallback of every command, if this system cannot rehearse. One trial that succeeds is enough."""
        if _SYSTEM not in self._known:
            if fallback := trial():
                return fallback
            self._set(_SYSTEM, {})
        return None

    def forget(self) -> list[str]:
        """Forget it all. Returns the ids of the changes that still waited."""
        if self._known:
            self._update(lambda old: None)
        return [found["changes"] for found in self._known.values() if "changes" in found]

    def _set(self, key: str, found: dict[str, Any] | None) -> None:
        def change(old: dict[str, Any] | None) -> dict[str, Any]:
            others = [(name, value) for name, value in (old or {}).items() if name != key]
            return dict(others[-_MOST_REMEMBERED:] + ([] if found is None else [(key, found)]))

        self._known = self._update(change)


def _key(command: str, cwd: str) -> str:
    return digest([command, cwd])
