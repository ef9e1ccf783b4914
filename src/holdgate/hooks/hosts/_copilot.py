"""Copilot CLI, which loads the hooks in a project's Claude Code settings and sends them its own events."""

import json
import os
from collections.abc import Mapping

from holdgate.core._call import ToolCall
from holdgate.core._errors import HoldgateError
from holdgate.hooks._host import Host, HostAnswer, HostEvent, Json, Moment, renamed, text
from holdgate.hooks.hosts._codex import parts_of_patch

_FILE_TOOLS = {"view": "Read", "read": "Read", "create": "Write", "write": "Write", "edit": "Edit"}
_SEARCHES = {"grep": "Grep", "rg": "Grep", "glob": "Glob"}


class CopilotCli(Host):
    name, title = "copilot", "Copilot CLI"
    events: Mapping[str, Moment] = {
        "PreToolUse": "before",
        "preToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "UserPromptSubmit": "prompt",
        "SessionEnd": "end",
    }
    pid_variable = "COPILOT_LOADER_PID"

    def sent(self, raw: Json) -> bool:
        if "toolName" in raw:
            return "toolResult" not in raw
        return "timestamp" in raw and "permission_mode" not in raw and text(raw, "hook_event_name") in self.events

    def can_ask(self) -> bool:
        return True

    def read(self, raw: Json, moment: Moment) -> HostEvent:
        args = raw.get("toolArgs", raw.get("tool_input"))
        if isinstance(args, str):
            try:
                args = json.loads(args) if args.startswith("{") else {"input": args}
            except ValueError as error:
                raise HoldgateError(f"the call's arguments are not JSON ({error}); send the call again") from None
        event = super().read({"tool_name": raw.get("toolName"), **raw, "tool_input": args}, moment)
        event.session = event.session or text(raw, "sessionId")
        home = os.environ.get("COPILOT_HOME") or os.path.expanduser("~/.copilot")
        event.transcript = os.path.join(home, "session-state", os.path.basename(event.session), "events.jsonl")
        name = event.call.name.casefold()
        given = event.call.args
        # Under Claude Code's names, a patch comes as an edit that names no file.
        if name == "apply_patch" or (name == "edit" and "input" in given and not {"path", "file_path"} & given.keys()):
            event.call = renamed(event.call, "apply_patch", {"input": "command", "patch": "command"})
            event.parts = parts_of_patch(text(event.call.args, "command"), event.cwd)
        elif name in _FILE_TOOLS:
            event.call = renamed(event.call, _FILE_TOOLS[name], {"path": "file_path"})
            event.parts = [event.call]
        elif name in _SEARCHES:
            event.call = renamed(event.call, _SEARCHES[name], {})
            event.parts = _searches(event.call)
        if raw.get("hook_event_name") == "PostToolUseFailure":
            event.error = "it failed"
        return event

    def write(self, raw: Json, moment: Moment, answer: HostAnswer) -> Json:
        if answer.word in (None, "allow"):  # Its own prompts stay its own.
            return {}
        own = {"permissionDecision": answer.word, "permissionDecisionReason": answer.reason}
        return own | super().write(raw, moment, answer)


def _searches(call: ToolCall) -> list[ToolCall]:
    """One search for each place that the call names."""
    named = [call.args.get(key) or [] for key in ("paths", "path")]
    paths = [path for each in named for path in (each if isinstance(each, list) else [each])]
    args = {"output_mode": "files_with_matches", **call.args} if call.name == "Grep" else call.args
    return [ToolCall(call.name, {**args, "path": path}) for path in paths or ["."]]


HOST = CopilotCli()
