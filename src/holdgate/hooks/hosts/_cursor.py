"""Cursor, which loads the hooks in Claude Code's settings and sends them its own events. It does not enforce "ask"."""

import os
from collections.abc import Mapping

from holdgate.config._load import load_config
from holdgate.hooks._host import Host, HostAnswer, HostEvent, Json, Moment, renamed, table_in, text
from holdgate.policy._rules._rule import server_of
from holdgate.policy._settings._gather import gather

_PATH = {"path": "file_path"}
_TOOLS = {"Shell": ("Bash", {}), "Read": ("Read", _PATH), "Write": ("Write", _PATH), "Delete": ("Edit", _PATH)}


class Cursor(Host):
    name, title = "cursor", "Cursor"
    events: Mapping[str, Moment] = {
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "beforeSubmitPrompt": "prompt",
        "sessionEnd": "end",
    }

    def sent(self, raw: Json) -> bool:
        return "workspace_roots" in raw and text(raw, "hook_event_name") in self.events

    def read(self, raw: Json, moment: Moment) -> HostEvent:
        roots = raw.get("workspace_roots")
        root = str(roots[0]) if isinstance(roots, list) and roots else ""
        event = super().read({**raw, "cwd": raw.get("cwd") or root}, moment)
        event.started_in, event.turn = root, text(raw, "generation_id")
        event.session = text(raw, "conversation_id") or event.session
        if event.call.name in _TOOLS:
            event.call = renamed(event.call, *_TOOLS[event.call.name])
            event.parts = [event.call]
        elif event.call.name.startswith("MCP:"):
            server, _, tool = event.call.name.removeprefix("MCP:").rpartition(":")
            servers = [server] if server else _servers_for(tool, root or event.cwd)
            event.parts = [renamed(event.call, f"mcp__{server}__{tool}", {}) for server in servers]
            event.call = renamed(event.call, f"mcp__{'unknown' if servers[1:] else servers[0]}__{tool}", {})
        if raw["hook_event_name"] == "postToolUseFailure":
            event.error = text(raw, "error_message") or "it failed"
        return event

    def write(self, raw: Json, moment: Moment, answer: HostAnswer) -> Json:
        if answer.word != "deny":  # Its own prompts stay its own.
            return {}
        return {"permission": "deny", "user_message": answer.reason, "agent_message": answer.reason}


def _servers_for(tool: str, project: str) -> list[str]:
    """Each server whose tool this may be, since the event names none.

    Those are the servers in Cursor's files. A plugin can add others, so one counts too if a rule restricts this tool
    of it, or if a rule restricts all of it and the files list no server.
    """
    files = (f"{folder}/.cursor/mcp.json" for folder in (project, os.path.expanduser("~")))
    listed = [name for file in files for name in table_in(file, "mcpServers", has_comments=True)]
    ruled = [
        server.removeprefix("mcp__")
        for rule in gather(load_config(project), project).rules
        if rule.effect != "allow"
        and (server := server_of(rule.tool)).startswith("mcp__")
        and rule.names(f"{server}__{tool}".casefold())
        and not (listed and rule.tool in (server, f"{server}__*"))
    ]
    return list(dict.fromkeys([*listed, *ruled])) or ["unknown"]


HOST = Cursor()
