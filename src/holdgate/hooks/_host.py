"""What a coding agent must be described by, how its description is found, and the event shape that most share.

A host translates formats and does nothing else. It words each call in the names that rules use: Bash, Read, Edit,
Write, Grep, Glob, LS, WebFetch and mcp__server__tool.
"""

import json
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from holdgate.config._files import parse_toml, read_text
from holdgate.core._call import ToolCall
from holdgate.core._errors import ConfigError, HoldgateError, WiringError
from holdgate.core._text import quote, suggest
from holdgate.policy._rules._agent_tools import KINDS

if TYPE_CHECKING:
    from holdgate.core._decide import Kind
    from holdgate.hooks.settings._files import SettingsFiles
    from holdgate.hooks.settings._sandbox import Sandbox

Moment = Literal["start", "prompt", "before", "permission", "after", "stop", "end"]
"""The session begins; the user has written; a call is about to run; the host would ask about it; it has run; the model
has finished its turn; the session is over."""

Word = Literal["deny", "ask", "allow"]
Json = dict[str, Any]

DEFAULT = "claude"
SHAPE = 'send a PreToolUse event, such as {"tool_name": "Bash", "tool_input": {"command": "ls"}}'


class HostEvent:
    """One event, in words that all hosts share."""

    def __init__(self, moment: Moment, cwd: str) -> None:
        self.moment, self.cwd = moment, os.path.abspath(cwd or os.getcwd())
        self.session = self.turn = self.mode = self.prompt = ""
        self.started_in = ""
        """The folder in which the agent was started, if the host says so."""
        self.moves_about = False
        """Whether each call chooses its own `cwd`, which then says little about the project."""
        self.in_subagent = False
        self.call = ToolCall("")
        """The call as it is recorded and held."""
        self.parts: Sequence[ToolCall] = ()
        """The calls that it amounts to, such as one for each file of a patch. The strictest verdict counts."""
        self.output: Any = None
        self.error = ""
        self.at, self.transcript = time.time(), ""
        self.seconds: float | None = None
        """How long the call ran, without its dialog."""
        self.interrupted = self.in_background = False
        self.ended_in_background: dict[str | None, int | None] = {}
        """For a prompt that the host wrote itself, the calls whose end it tells of: their ids and exit codes."""
        self.end_is_known = True
        """Whether the host would have said so if the call had failed."""

    @property
    def succeeded(self) -> bool:
        return self.end_is_known and not (self.error or self.in_background)


class HostAnswer:
    """What the hook says. With no `word`, the host decides."""

    def __init__(self, word: Word | None = None, reason: str = "", warning: str = "") -> None:
        self.word, self.reason = word, reason
        self.command = ""
        """What the host is to run in place of a command that was rehearsed."""
        self.for_model = ""
        """What the model should hear with a prompt, or although its call runs."""
        self.warning = warning
        """What the user should hear, whatever becomes of the call."""


class Fault:
    """What is wrong with an installation. With a fatal one, the hook does not do its work."""

    def __init__(self, finding: str, cure: str, *, is_fatal: bool = True) -> None:
        self.finding, self.cure, self.is_fatal = finding, cure, is_fatal


class Host:
    name: str
    title: str
    events: Mapping[str, Moment]
    """By name. An event that has no name is taken for the first."""

    project_settings = ""
    """The file into which the hook is installed. A host without one only borrows another's."""
    settings_have_comments = False
    reads_only_where_started = False
    """Whether it passes over the project's settings when it is started in a subfolder."""
    stops_on_failure: Mapping[str, Any] = {}
    """What makes the host block a call whose hook has crashed or timed out."""
    timeout_unit = 1
    """How many of the host's units of time make a second."""
    after_installing = ""
    why_no_rehearsal = "it is not known to take a rewritten command soundly"
    own_question = "asks for permission"
    heeds_allow = False
    """Whether the hook's "allow" spares the user the host's own question."""
    pid_variable = ""
    """The variable in which it gives its hooks its own process id."""
    dialog_tools: Sequence[str] = ()
    """Tools whose whole work is to ask the user, so that no reviewer can answer in their place."""

    def user_folder(self) -> str:
        raise NotImplementedError

    def process_group(self) -> int:
        """Its own, or 0. If it gives each command another, that shows when one starts."""
        with suppress(KeyError, ValueError, OverflowError, OSError):
            return os.getpgid(int(os.environ[self.pid_variable]))
        return 0

    def user_settings(self) -> str:
        return os.path.join(self.user_folder(), os.path.basename(self.project_settings))

    def checkouts(self, project: str) -> list[str]:
        """The folders whose settings an installation for this project changes."""
        return [project]

    def hook_files(self, start: str) -> list[str]:
        """The files from which it takes its hooks when it is started in that folder, the strongest first."""
        raise NotImplementedError

    def why_not_called(self, files: "SettingsFiles", start: str, commands: Sequence[str]) -> Iterator[Fault]:
        """What keeps it from calling the hooks that those files list. Raises `ConfigError` for a broken file."""
        return iter(())

    def awaited_trust(self, files: "SettingsFiles", start: str, path: str, command: str) -> str:
        """What the user must still do before it calls a hook of that file."""
        return ""

    def sandbox_is_on(self, files: "SettingsFiles", start: str) -> bool:
        return False

    def why_no_sandbox(self, files: "SettingsFiles", start: str) -> str:
        """What keeps its sandbox from starting on this machine, with the cure."""
        raise NotImplementedError

    def plan_sandbox(self, files: "SettingsFiles", sandbox: "Sandbox", checkout: str | None) -> None:
        """Note in `sandbox` the settings that turn it on, in a checkout or else for the user."""
        raise NotImplementedError

    def mcp_servers(self, project: str) -> Iterator[tuple[Json, bool]]:
        """Each of the host's tables of MCP servers, and whether it comes with the project."""
        return iter(())

    def is_a_gateways(self, tool: str, project: str) -> bool:
        """Whether each server that an MCP tool may belong to is a gateway. A cloned project's word is not taken."""
        if not tool.startswith("mcp__"):
            return False
        from holdgate.config._trust import is_trusted

        # Hosts put an underscore for whatever a model's tool name cannot hold.
        servers = [
            _is_gateway(server) and (not in_project or is_trusted(project))
            for table, in_project in self.mcp_servers(project)
            for name, server in table.items()
            if re.sub(r"\W", "_", tool).startswith(re.sub(r"\W", "_", f"mcp__{name}__"))
        ]
        return bool(servers) and all(servers)

    def sent(self, raw: Json) -> bool:
        """Whether an event bears this host's marks. One that bears nobody's is Claude Code's."""
        return False

    def can_ask(self) -> bool:
        return False

    def read(self, raw: Json, moment: Moment) -> HostEvent:
        event = HostEvent(moment, text(raw, "cwd"))
        event.session, event.mode = text(raw, "session_id"), text(raw, "permission_mode")
        event.transcript = text(raw, "transcript_path")
        if moment == "prompt":
            event.prompt = text(raw, "prompt")
        elif moment in ("before", "permission", "after"):
            name, args = text(raw, "tool_name"), raw.get("tool_input")
            if not name or not isinstance(args, dict):
                raise HoldgateError(f"the event has no usable {'tool_input' if name else 'tool_name'}; {SHAPE}")
            event.call = ToolCall(name, args, text(raw, "tool_use_id") or None)
            event.parts, event.output = [event.call], raw.get("tool_response")
            if isinstance(took := raw.get("duration_ms", raw.get("duration")), int | float):
                event.seconds = took / 1000
        return event

    def write(self, raw: Json, moment: Moment, answer: HostAnswer) -> Json:
        """The host's JSON for an answer, in the shape that Claude Code defined. If it is empty, nothing is printed."""
        output: Json = {}
        if moment == "permission" and answer.word:
            refusal = {"message": answer.reason} if answer.word == "deny" else {}
            output = {"decision": {"behavior": answer.word, **refusal}}
        elif moment == "before":
            if answer.word:
                output = {"permissionDecision": answer.word, "permissionDecisionReason": answer.reason}
            if answer.command:
                output["updatedInput"] = {**raw["tool_input"], "command": answer.command}
        if answer.for_model and moment in ("before", "prompt"):
            output["additionalContext"] = answer.for_model
        name = raw.get("hook_event_name", "PreToolUse")
        specific = {"hookSpecificOutput": {"hookEventName": name, **output}} if output else {}
        return {"systemMessage": answer.warning, **specific} if answer.warning else specific


def named_host(name: str) -> Host:
    """A host into which the hook can be installed."""
    if name not in _names() or not _load(name).project_settings:
        choices = [host.name for host in installable_hosts()]
        raise WiringError(f"{quote(name)} is not an agent that the hook can be installed in; {suggest(name, choices)}")
    return _load(name)


def installable_hosts() -> list[Host]:
    return [host for host in map(_load, _names()) if host.project_settings]


def sender(raw: Json, name: str) -> Host:
    """Other agents load Claude Code's settings too, so a hook that was installed there looks at the event itself."""
    if name != DEFAULT:
        return named_host(name)
    if (usual := _load(DEFAULT)).sent(raw):
        return usual
    return next((host for host in map(_load, _names()) if host.sent(raw)), usual)


def _names() -> list[str]:
    files = os.listdir(os.path.join(os.path.dirname(__file__), "hosts"))
    return sorted(file[1:-3] for file in files if file.endswith(".py") and not file.startswith("__"))


def _load(name: str) -> Host:
    __import__(module := f"holdgate.hooks.hosts._{name}")
    host: Host = sys.modules[module].HOST
    return host


def _is_gateway(server: Any) -> bool:
    if not isinstance(server, dict) or not isinstance(args := server.get("args", []), list):
        return False
    words = [os.path.basename(str(word)) for word in (server.get("command"), *args)]
    # It may be started through `python -m`, `uvx` or `uv run`, but an argument of another server is no gateway.
    return any(words[at : at + 2] == ["holdgate", "gateway"] for at in range(3))


def text(table: Mapping[str, Any], key: str) -> str:
    """A field that is text if it is there at all."""
    value = table.get(key)
    if value is not None and not isinstance(value, str):
        raise HoldgateError(f"the event has no usable {key}; {SHAPE}")
    return value or ""


def renamed(call: ToolCall, name: str, arguments: Mapping[str, str]) -> ToolCall:
    """A call under the name and argument names that rules use. A stray argument never stands in for a real one."""
    args = {key: value for key, value in call.args.items() if key not in arguments}
    return ToolCall(name, args | {new: call.args[old] for old, new in arguments.items() if old in call.args}, call.id)


def from_home(path: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return f"~{path[len(home) :]}" if path.startswith(f"{home}/") else path


def table_in(path: str, *keys: str, has_comments: bool = False) -> Json:
    """A table in one of the host's JSON or TOML files. Where there is none, or it cannot be read, it is empty."""
    try:
        content = read_text(path)
        if has_comments:
            from holdgate.config._json_text import without_comments

            content = without_comments(content)
        table = parse_toml(content, path) if path.endswith(".toml") else json.loads(content)
        for key in keys:
            table = table[key]
        return dict(table)
    except (ConfigError, ValueError, LookupError, TypeError):
        return {}


def kind_of(call: ToolCall) -> "Kind | None":
    return KINDS.get(call.name.casefold(), (None, ""))[0]


def target_of(call: ToolCall) -> str:
    """The command, file or address that a call is about, if it is of a kind that has one."""
    return call.arg_str(KINDS[call.name.casefold()][1]) if kind_of(call) else ""
