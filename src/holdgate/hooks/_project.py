"""The project that an event belongs to: its folder, its configuration and its ledger."""

import os
import re
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from holdgate.config._load import Config, ledger_url, load_config, state_folder
from holdgate.core._decide import Scope
from holdgate.core._errors import HoldgateError
from holdgate.core._ids import new_id
from holdgate.core._text import quote
from holdgate.hooks._host import HostEvent
from holdgate.policy._files._git import repository_root
from holdgate.policy._rules._paths import upwards

if TYPE_CHECKING:
    from holdgate.hooks._guards import HostGuards
    from holdgate.hooks._history import History
    from holdgate.ledger._records import Record


class Project:
    """`by` is the host's name."""

    def __init__(self, event: HostEvent, by: str) -> None:
        self._event, self._by = event, by
        _check_folder(event.cwd)
        # The agent can change its cwd, and must not thereby leave its project's rules behind.
        known = event.started_in or (event.cwd if event.moment == "prompt" else remembered_start(event.session))
        self.start = known or (event.moves_about and _repository(event.cwd)) or event.cwd
        self.config = self._load()
        own = self.config.path is not None and self.config.folder != os.path.expanduser("~")
        # A host that does not name its project may be anywhere inside it.
        self.folder = self.config.folder if own and not event.started_in else self.start
        """The working folder."""
        self.scope = Scope(event.cwd, (self.folder,))
        root = self.config.folder if own else _repository(self.start) or os.path.realpath(self.start)
        self.gate = f"hook:{root}"
        """No gate that has tools bears such a name, so no worker takes up what the hook holds."""
        self.ledger = ledger_url(self.config.ledger)

    @property
    def is_trusted(self) -> bool:
        return self.config.trusted

    @cached_property
    def history(self) -> "History":
        from holdgate.hooks._history import History

        return History(self.ledger, self.gate, self._event, self._by)

    @cached_property
    def guards(self) -> "HostGuards | None":
        if not self.config.values.get("guards"):
            return None
        from holdgate.hooks._guards import HostGuards

        return HostGuards(self.config, self.history, self.scope)

    def end_call(self, record: "Record | None") -> None:
        """Record how the event's call ended, and let the guards count on it if it succeeded."""
        event = self._event
        try:
            if record is not None:
                self.history.end_call(record)
        finally:
            if self.guards and event.succeeded and self.guards.reach(event.parts):
                self.guards.note_success(event.parts, record.id if record else new_id(), event.output)

    def reload(self) -> None:
        """Read the configuration again, after a wait."""
        self.config = self._load()
        vars(self).pop("guards", None)

    def close(self) -> None:
        if "history" in vars(self):
            self.history.close()

    def _load(self) -> Config:
        return load_config(next(folder for folder in upwards(self.start) if os.path.isdir(folder)))


def remember_start(session: str, folder: str) -> None:
    """Note where a session was started. It is a file, so that judging a read opens no database."""
    os.makedirs(state_folder(), mode=0o700, exist_ok=True)
    os.makedirs(os.path.dirname(path := _note(session)), exist_ok=True)
    with open(draft := f"{path}.{os.getpid()}", "wb") as file:
        file.write(os.fsencode(folder))
    os.replace(draft, path)


def remembered_start(session: str) -> str:
    """Empty unless the hook has heard one of the session's prompts."""
    try:
        with open(_note(session), "rb") as file:
            return os.fsdecode(file.read()) if session else ""
    except OSError:
        return ""


def forget_start(session: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(_note(session))


def _note(session: str) -> str:
    return os.path.join(state_folder(), "sessions", "_" + re.sub(r"[^A-Za-z0-9-]", "_", session[:200]))


def _check_folder(folder: str) -> None:
    try:
        usable = b"\0" not in os.fsencode(folder)
    except UnicodeError:
        usable = False
    if not usable:
        raise HoldgateError(f"no folder can be named {quote(folder)}; send the call with a real one")


def _repository(folder: str) -> str | None:
    """A repository of dotfiles at home is not the project of every folder below it."""
    root = repository_root(os.path.realpath(folder))
    return None if root == os.path.realpath(os.path.expanduser("~")) else root
