"""Claude Code."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from holdgate.core._call import ToolCall
from holdgate.hooks._host import Fault, Host, HostEvent, Json, Moment, from_home, table_in, text

if TYPE_CHECKING:
    from holdgate.hooks.settings._files import SettingsFiles
    from holdgate.hooks.settings._sandbox import Sandbox

_PLACEHOLDERS = """.bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc .vscode .zprofile
    .zshrc .claude/agents .claude/commands .claude/hooks .claude/launch.json .claude/loop.md .claude/output-styles
    .claude/routines .claude/scheduled_tasks.json .claude/settings.json .claude/settings.local.json .claude/skills
    .claude/workflows"""
"""Where nothing has one of these names, its sandbox on Linux makes a file while a command runs."""
_HIDINGS = frozenset(("deny", "mask"))
_MODES = frozenset("default manual acceptEdits plan auto dontAsk bypassPermissions".split())
_SANDBOX: Any = {
    "*": object,
    **dict.fromkeys(["enabled", "autoAllowBashIfSandboxed", "allowUnsandboxedCommands", "failIfUnavailable"], bool),
    **dict.fromkeys(["enableWeakerNestedSandbox", "enableWeakerNetworkIsolation"], bool),
    "excludedCommands": [str],
    "filesystem": {"*": object, "allowWrite": [str], "denyWrite": [str], "allowRead": [str], "denyRead": [str]},
    "credentials": {"*": object, **{key: [{"*": object, "mode": _HIDINGS}] for key in ("envVars", "files")}},
    "network": {
        "*": object,
        **{key: [str] for key in ("allowedDomains", "deniedDomains", "allowUnixSockets")},
        **dict.fromkeys(["allowAllUnixSockets", "allowLocalBinding", "strictAllowlist"], bool),
        **dict.fromkeys(["httpProxyPort", "socksProxyPort"], int),
    },
}
_SETTINGS: Any = {
    "*": object,
    "sandbox": _SANDBOX,
    "permissions": {"*": object, "defaultMode": _MODES},
    **dict.fromkeys(["model", "outputStyle", "apiKeyHelper"], str),
    **dict.fromkeys(["disableAllHooks", "enableAllProjectMcpServers", "includeCoAuthoredBy"], bool),
    **{key: [str] for key in ("enabledMcpjsonServers", "disabledMcpjsonServers")},
}
"""The settings that people often write. One mistyped value makes Claude Code pass over its whole file, hooks too."""


class ClaudeCode(Host):
    name, title = "claude", "Claude Code"
    events: Mapping[str, Moment] = {
        "PreToolUse": "before",
        "PermissionRequest": "permission",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "UserPromptSubmit": "prompt",
        "SessionStart": "start",
        "Stop": "stop",
        "SessionEnd": "end",
    }
    project_settings = ".claude/settings.local.json"
    stops_on_failure: Mapping[str, str] = {"onFailure": "block"}
    pid_variable = "CLAUDE_PID"
    after_installing = "Claude Code uses it from its next session."
    why_no_rehearsal = ""
    heeds_allow = True
    dialog_tools = ("AskUserQuestion", "ExitPlanMode", "EnterPlanMode")

    def user_settings(self) -> str:
        from holdgate.policy._files._places import claude_folder

        return os.path.join(claude_folder(), "settings.json")

    def hook_files(self, start: str) -> list[str]:
        from holdgate.policy._settings._gather import claude_files

        return [file.path for file in claude_files(start, start)]

    def why_not_called(self, files: "SettingsFiles", start: str, commands: Sequence[str]) -> Iterator[Fault]:
        from holdgate.policy._files._places import MANAGED_FOLDERS

        paths = self.hook_files(start)
        managed = [path for path in paths if path.startswith(MANAGED_FOLDERS)]
        for key, among in (("disableAllHooks", paths), ("allowManagedHooksOnly", managed)):
            is_off, path = files.strongest(among, key)
            if is_off:
                yield Fault(f"{path} switches all of Claude Code's hooks off", f"take {key} out of that file")
        for path in paths:
            if "holdgate" in json.dumps(files[path].get("hooks")):
                files[path].check(_SETTINGS)

    def sandbox_is_on(self, files: "SettingsFiles", start: str) -> bool:
        return files.strongest(self.hook_files(start), "sandbox", "enabled")[0] is True

    def why_no_sandbox(self, files: "SettingsFiles", start: str) -> str:
        from holdgate.hooks.settings._sandbox import why_no_sandbox

        is_weaker = files.strongest(self.hook_files(start), "sandbox", "enableWeakerNestedSandbox")[0]
        flags = "--unshare-user" if is_weaker else "--unshare-user --proc /proc"
        return why_no_sandbox(["bwrap", "socat"], flags, "claude-http-0123456789abcdef.sock")

    def plan_sandbox(self, files: "SettingsFiles", sandbox: "Sandbox", checkout: str | None) -> None:
        from holdgate.hooks.settings._sandbox import is_vacant

        path = os.path.join(checkout, self.project_settings) if checkout else self.user_settings()
        files[path].check(_SETTINGS)
        settings = sandbox.settings[path] = {("sandbox", "enabled"): True}
        switch = "autoAllowBashIfSandboxed"
        said, where = files.strongest(self.hook_files(checkout) if checkout else [path], "sandbox", switch)
        if said is False:
            sandbox.remarks.append(f"Claude Code still asks about other programs, since {switch} is false in {where}.")
        else:
            settings["sandbox", switch] = True
        # It protects its own settings, and keeps worktrees beside them.
        read_only = [place for place in sandbox.read_only if os.path.basename(place) != ".claude"]
        for key, places in (("allowWrite", sandbox.writable), ("denyRead", sandbox.hidden), ("denyWrite", read_only)):
            settings["sandbox", "filesystem", key] = [*map(from_home, places)]
        variables = ("sandbox", "credentials", "envVars")
        known = {each.get("name") for each in files[path].get(*variables) or ()}
        settings[variables] = [{"name": name, "mode": "deny"} for name in sandbox.hidden_variables if name not in known]
        own = [os.path.join(top, name) for top in sandbox.checkouts for name in _PLACEHOLDERS.split()]
        absent = [place for place in (*own, *read_only) if is_vacant(place)]
        sandbox.placeholders += [*absent, *sandbox.hidden] if checkout else _PLACEHOLDERS.split()

    def mcp_servers(self, project: str) -> Iterator[tuple[Json, bool]]:
        from holdgate.policy._files._git import main_checkout, repository_root
        from holdgate.policy._rules._paths import upwards

        own = os.path.join(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~"), ".claude.json")
        yield table_in(own, "mcpServers"), False
        for folder in {project, main_checkout(repository_root(project) or project)}:
            yield table_in(own, "projects", folder, "mcpServers"), False
        for folder in upwards(project):
            yield table_in(f"{folder}/.mcp.json", "mcpServers"), True

    def sent(self, raw: Json) -> bool:
        return "prompt_id" in raw

    def can_ask(self) -> bool:
        """It always can, since with nobody there it refuses the call by itself."""
        return True

    def read(self, raw: Json, moment: Moment) -> HostEvent:
        event = super().read(raw, moment)
        event.turn, event.started_in = text(raw, "prompt_id"), os.environ.get("CLAUDE_PROJECT_DIR", "")
        event.in_subagent = "agent_id" in raw
        if event.call.name == "Grep":  # Unless told otherwise, it prints only names.
            event.parts = [ToolCall("Grep", {"output_mode": "files_with_matches", **event.call.args}, event.call.id)]
        if raw.get("hook_event_name") == "PostToolUseFailure":
            event.error, event.interrupted = text(raw, "error") or "it failed", raw.get("is_interrupt") is True
        elif moment == "after":
            was_moved = isinstance(event.output, dict) and event.output.get("backgroundTaskId")
            event.in_background = event.call.name == "Bash" and bool(
                was_moved or event.call.args.get("run_in_background")
            )
        if event.in_subagent and event.transcript:
            event.transcript = f"{event.transcript.removesuffix('.jsonl')}/subagents/agent-{raw['agent_id']}.jsonl"
        if moment == "prompt":
            from holdgate.runtime.undo._transcripts import ended_in_background

            event.ended_in_background = ended_in_background(event.prompt)
        return event


HOST = ClaudeCode()
