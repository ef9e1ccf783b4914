"""The session that an event belongs to: its project, its configuration and its ledger."""

import os
import re
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from holdgate.config._files import write_whole
from holdgate.config._load import Config, load_config
from holdgate.config._locations import ledger_url, state_folder
from holdgate.config._project import marked_project, project_of
from holdgate.core._decide import Scope
from holdgate.core._errors import HoldgateError
from holdgate.core._text import quote, shorten, visible
from holdgate.hooks._host import Host, HostEvent
from holdgate.policy._rules._paths import upwards

if TYPE_CHECKING:
    from holdgate.hooks._guards import HostGuards
    from holdgate.hooks._turns import Turns
    from holdgate.rehearsal._fallback import Fallbacks


class AgentSession:
    """A coding agent's session, as one of its events meets it."""

    def __init__(self, host: Host, event: HostEvent) -> None:
        self.host, self.by, self.event = host, host.name, event
        self.thread = visible(shorten(event.session, 200)) or host.name
        _check_folder(event.cwd)
        # The agent can change its cwd, and must not thereby leave its project's rules behind.
        known = event.started_in or (event.cwd if event.moment == "prompt" else _remembered_start(event.session))
        self.start = known or (event.moves_about and marked_project(event.cwd)) or event.cwd
        self.project = project_of(self.start)
        self.config = self._load()
        own = self.config.path is not None and self.config.folder != os.path.expanduser("~")
        # A host that does not name its project may be anywhere inside it.
        working_folder = self.config.folder if own and not event.started_in else self.start
        self.scope = Scope(event.cwd, (os.path.realpath(working_folder),))
        self.gate = f"hook:{self.config.folder if own else self.project}"
        self.ledger_url = ledger_url(self.config.ledger)
        self.warning = ""
        """What the user should hear, whatever becomes of the event."""
        self.for_model = ""

    @cached_property
    def turns(self) -> "Turns":
        """The session in the ledger. Judging a read never needs it, so it is opened late."""
        from holdgate.hooks._turns import Turns

        turns = Turns(self.ledger_url, self.gate, self.thread, self.event)
        try:
            turns.tell_webhook(self.config)
        except HoldgateError as error:
            self.warning = f"the webhook is told nothing: {error}"
        return turns

    @cached_property
    def guards(self) -> "HostGuards | None":
        if not self.config.values.get("guards"):
            return None
        from holdgate.hooks._guards import HostGuards

        return HostGuards(self.config, self.gate, self.thread, self.scope, lambda: self.turns.ledger)

    @property
    def fallbacks(self) -> "Fallbacks":
        """What the session's rehearsals have found so far."""
        from holdgate.rehearsal._fallback import Fallbacks

        memory, key = self.turns.ledger.memory, f"rehearsals of {self.thread}"
        return Fallbacks(partial(memory.get, key), partial(memory.update, key))

    def reload(self) -> None:
        """Read the configuration again, after a wait."""
        self.config = self._load()
        vars(self).pop("guards", None)

    def remember_start(self) -> None:
        """Note where the session was started. It is a file, so that judging a read opens no database."""
        os.makedirs(state_folder(), mode=0o700, exist_ok=True)
        os.makedirs(os.path.dirname(path := _start_file(self.event.session)), exist_ok=True)
        write_whole(path, os.fsencode(self.start))

    def own_file(self, kind: str) -> str:
        """Where the session notes something that must be found without the ledger."""
        return f"{_start_file(self.event.session)}.{kind}"

    def forget_start(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(_start_file(self.event.session))

    def close(self) -> None:
        if "turns" in vars(self):
            self.turns.close()

    def _load(self) -> Config:
        return load_config(next(folder for folder in upwards(self.start) if os.path.isdir(folder)))


def _remembered_start(session: str) -> str:
    """Where a session was started. It is empty unless the hook has heard one of the session's prompts."""
    try:
        with open(_start_file(session), "rb") as file:
            return os.fsdecode(file.read()) if session else ""
    except OSError:
        return ""


def _start_file(session: str) -> str:
    return os.path.join(state_folder(), "sessions", "_" + re.sub(r"[^A-Za-z0-9-]", "_", session[:200]))


def _check_folder(folder: str) -> None:
    try:
        usable = b"\0" not in os.fsencode(folder)
    except UnicodeError:
        usable = False
    if not usable:
        raise HoldgateError(f"no folder can be named {quote(folder)}; send the call with a real one")
