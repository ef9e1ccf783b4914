"""Claude Code."""

import os
from collections.abc import Iterator, Mapping

from holdgate.hooks._host import Host, HostAnswer, HostEvent, Json, Moment, json_table, specific_output, text
from holdgate.policy._files._git import main_checkout, repository_root
from holdgate.policy._rules._paths import upwards


class ClaudeCode(Host):
    name, title = "claude", "Claude Code"
    events: Mapping[str, Moment] = {
        "PreToolUse": "before",
        "PermissionRequest": "permission",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "UserPromptSubmit": "prompt",
        "SessionEnd": "end",
    }
    project_settings = ".claude/settings.local.json"
    stops_on_failure: Mapping[str, str] = {"onFailure": "block"}
    after_installing = "Claude Code uses it from its next session."
    why_no_rehearsal = ""
    heeds_allow = True
    dialog_tools = ("AskUserQuestion", "ExitPlanMode", "EnterPlanMode")

    def user_settings(self) -> str:
        from holdgate.policy._files._places import claude_folder

        return os.path.join(claude_folder(), "settings.json")

    def settings_files(self, project: str) -> list[str]:
        own, *users = super().settings_files(project)
        return list(dict.fromkeys([own, os.path.join(project, ".claude/settings.json"), *users]))

    def hooks_switched_off(self, project: str) -> str:
        said = ((path, json_table(path).get("disableAllHooks")) for path in self.settings_files(project))
        return next((path if off else "" for path, off in said if off is not None), "")

    def mcp_servers(self, project: str) -> Iterator[tuple[Json, bool]]:
        own = os.path.join(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~"), ".claude.json")
        yield json_table(own, "mcpServers"), False
        for folder in {project, main_checkout(repository_root(project) or project)}:
            yield json_table(own, "projects", folder, "mcpServers"), False
        for folder in upwards(project):
            yield json_table(f"{folder}/.mcp.json", "mcpServers"), True

    def sent(self, raw: Json) -> bool:
        return "prompt_id" in raw

    def can_ask(self) -> bool:
        """With nobody there, it refuses the call by itself."""
        return True

    def read(self, raw: Json, moment: Moment) -> HostEvent:
        event = super().read(raw, moment)
        event.turn, event.started_in = text(raw, "prompt_id"), os.environ.get("CLAUDE_PROJECT_DIR", "")
        event.in_subagent = "agent_id" in raw
        if raw.get("hook_event_name") == "PostToolUseFailure":
            event.error = text(raw, "error") or "it failed"
        return event

    def write(self, raw: Json, moment: Moment, answer: HostAnswer) -> Json:
        return specific_output(raw, moment, answer)


HOST = ClaudeCode()
