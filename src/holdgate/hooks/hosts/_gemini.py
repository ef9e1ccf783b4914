"""Gemini CLI."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from holdgate.core._call import ToolCall
from holdgate.core._errors import HoldgateError
from holdgate.core._paths import within
from holdgate.core._text import quote
from holdgate.hooks._host import Fault, Host, HostAnswer, HostEvent, Json, Moment, renamed, table_in, text

if TYPE_CHECKING:
    from holdgate.hooks.settings._files import SettingsFiles
    from holdgate.hooks.settings._sandbox import Sandbox

_SEARCH = {"dir_path": "path", "include_pattern": "glob"}
_TOOLS = {
    "run_shell_command": ("Bash", {"is_background": "run_in_background"}),
    "read_file": ("Read", {}),
    "write_file": ("Write", {}),
    "replace": ("Edit", {"allow_multiple": "replace_all"}),
    "list_directory": ("LS", {"dir_path": "path"}),
    "glob": ("Glob", {"dir_path": "path"}),
    "grep_search": ("Grep", _SEARCH),
    "search_file_content": ("Grep", _SEARCH),
    "google_web_search": ("WebSearch", {}),
    "activate_skill": ("Skill", {"name": "skill"}),
    "invoke_agent": ("Agent", {"agent_name": "subagent_type"}),
}
_EDIT_SECONDS = 0.5
_IGNORE_FILE = ".geminiignore"
_HEADLESS = r"\s(-[a-z]*p|--prompt|--acp|--experimental-acp)(\s|=|$)"


class GeminiCli(Host):
    name, title = "gemini", "Gemini CLI"
    events: Mapping[str, Moment] = {
        "BeforeTool": "before",
        "AfterTool": "after",
        "BeforeAgent": "prompt",
        "SessionStart": "start",
        "AfterAgent": "stop",
        "SessionEnd": "end",
    }
    project_settings = ".gemini/settings.json"
    settings_have_comments = reads_only_where_started = True
    timeout_unit = 1000
    after_installing = "Gemini CLI uses it from its next session, if you have told it to trust this folder."
    why_no_rehearsal = "Gemini CLI would apply its own rules and prompts to the rewritten command, not to the real one"

    def process_group(self) -> int:
        return os.getpgrp()  # Its hooks share it.

    def user_folder(self) -> str:
        return os.path.join(os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~"), ".gemini")

    def hook_files(self, start: str) -> list[str]:
        system = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
        strongest = os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or f"{system}/settings.json"
        weakest = os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or f"{system}/system-defaults.json"
        return [strongest, os.path.join(start, self.project_settings), self.user_settings(), weakest]

    def why_not_called(self, files: "SettingsFiles", start: str, commands: Sequence[str]) -> Iterator[Fault]:
        is_on, path = files.strongest(self.hook_files(start), "hooksConfig", "enabled")
        if is_on is False:
            yield Fault(f"{path} switches all of Gemini CLI's hooks off", "take hooksConfig.enabled out of that file")
        for path in self.hook_files(start):
            files[path].check({"*": object, "hooksConfig": {"*": object, "disabled": [str]}})
            if not set(commands).isdisjoint(files[path].get("hooksConfig", "disabled") or ()):
                yield Fault(f"{path} switches the hook off", "take it out of hooksConfig.disabled there")

    def awaited_trust(self, files: "SettingsFiles", start: str, path: str, command: str) -> str:
        strongest, _, *others = self.hook_files(start)
        if files.strongest([strongest, *others], "security", "folderTrust", "enabled")[0] is False:
            return ""
        listing = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or f"{self.user_folder()}/trustedFolders.json"
        said = [
            (len(folder), level)
            for folder, level in files[listing].values.items()
            if within(start, os.path.realpath(os.path.dirname(folder) if level == "TRUST_PARENT" else folder))
        ]
        is_trusted = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true" or (said and max(said)[1] != "DO_NOT_TRUST")
        return "" if is_trusted else "start `gemini` here, and trust the folder"

    def sandbox_is_on(self, files: "SettingsFiles", start: str) -> bool:
        return files.strongest(self.hook_files(start), "security", "toolSandboxing")[0] is True

    def why_no_sandbox(self, files: "SettingsFiles", start: str) -> str:
        from holdgate.hooks.settings._sandbox import why_no_sandbox

        return why_no_sandbox(["bwrap"], "--proc /proc")

    def plan_sandbox(self, files: "SettingsFiles", sandbox: "Sandbox", checkout: str | None) -> None:
        from holdgate.hooks.settings._git_excludes import ignore_pattern

        sandbox.remarks.append(
            "Gemini CLI's sandbox hides nothing outside the project, and takes no list of paths to open or to protect. "
            "So in it, a program can read secrets at home and holdgate's state, can write holdgate.toml and hooks, and "
            "cannot write caches. The hook asks if a command's text would print a secret or write those files."
        )
        variables = ("security", "environmentVariableRedaction")
        sandbox.settings[os.path.join(checkout, self.project_settings) if checkout else self.user_settings()] = {
            ("security", "toolSandboxing"): True,
            (*variables, "enabled"): True,
            (*variables, "blocked"): sandbox.hidden_variables,
            (*variables, "allowed"): ["HOLDGATE_LEDGER"],  # It hides the same from the hook.
        }
        if checkout is None:
            sandbox.placeholders.append(_IGNORE_FILE)
            return
        sandbox.remarks.append("The sandbox is on only if you start Gemini CLI in that folder.")
        # Its sandbox hides what that file lists, and makes the file if there is none.
        listing, hidden = f"{checkout}/{_IGNORE_FILE}", [each for each in sandbox.hidden if within(each, checkout)]
        sandbox.settings[listing] = {("hidden",): [ignore_pattern(os.path.relpath(each, checkout)) for each in hidden]}
        sandbox.placeholders += hidden if files[listing].get("hidden") else [listing, *hidden]

    def mcp_servers(self, project: str) -> Iterator[tuple[Json, bool]]:
        yield table_in(self.user_settings(), "mcpServers", has_comments=True), False
        yield table_in(os.path.join(project, self.project_settings), "mcpServers", has_comments=True), True

    def sent(self, raw: Json) -> bool:
        return raw.get("hook_event_name") in ("BeforeTool", "AfterTool", "BeforeAgent")

    def can_ask(self) -> bool:
        """Look for its screen. Headless, it waits for an answer for ever, and no event says whether it is."""
        import subprocess
        import termios

        try:
            with open("/dev/tty", "rb", buffering=0) as terminal:
                if termios.tcgetattr(terminal)[3] & termios.ICANON:  # Nothing reads single keys.
                    return False
            process = str(os.getppid())
            for _ in range(3):  # A shell or two may stand between.
                ps = ["ps", "-ww", "-o", "ppid=", "-o", "args=", "-p", process]
                found = subprocess.run(ps, capture_output=True, text=True, errors="replace", timeout=5, check=True)
                process, line = found.stdout.split(None, 1)
                if "gemini" in line and "--agent" not in line:
                    return not re.search(_HEADLESS, line)
        except (OSError, ValueError, termios.error, subprocess.SubprocessError):
            pass
        return False

    def read(self, raw: Json, moment: Moment) -> HostEvent:
        event = super().read(raw, moment)
        event.started_in, call = event.cwd, event.call
        if isinstance(mcp := raw.get("mcp_context"), dict):
            call = renamed(call, f"mcp__{text(mcp, 'server_name')}__{text(mcp, 'tool_name')}", {})
        elif call.name in _TOOLS:
            call = renamed(call, *_TOOLS[call.name])
        event.call, event.parts = call, _parts(call, event.cwd) or [call]
        if call.name == "Bash":
            event.cwd = os.path.normpath(os.path.join(event.cwd, text(call.args, "dir_path")))
        if call.name in ("Edit", "Write"):  # It tells no times, but an edit is over in a moment.
            event.seconds = _EDIT_SECONDS
        if call.name == "Edit" and moment == "before" and call.args.get("old_string"):
            _refuse_guessed_file(event)
        if isinstance(event.output, dict):
            event.error, event.output = _error(call, event.output), event.output.get("llmContent")
        if call.name == "Bash" and moment == "after":
            said = str(event.output).removeprefix("<untrusted_context>").lstrip()
            event.in_background = not event.error and bool(
                re.match("Command (moved to|is running in) background", said)
            )
            if re.match("Command was (automatically )?cancelled", said):
                event.error, event.interrupted = event.error or "it was cancelled", True
        return event

    def write(self, raw: Json, moment: Moment, answer: HostAnswer) -> Json:
        if moment == "prompt":
            return super().write(raw, moment, answer)
        if answer.word == "ask":
            return {"decision": "ask", "reason": answer.reason, "systemMessage": answer.reason}
        decision = {"decision": answer.word, "reason": answer.reason} if answer.word else {}
        return {"systemMessage": answer.warning, **decision} if answer.warning else decision


def _parts(call: ToolCall, cwd: str) -> list[ToolCall]:
    if call.name == "web_fetch":
        words = f"{text(call.args, 'url')} {text(call.args, 'prompt')}".split()
        return [ToolCall("WebFetch", {"url": word}) for word in words if "://" in word]
    if call.name == "read_many_files":
        return [ToolCall("Grep", {"glob": pattern}) for pattern in call.arg_list("include")]
    key = "path" if call.name in ("LS", "Glob", "Grep") else "file_path"
    if call.name.startswith("mcp__") or not isinstance(path := call.args.get(key), str):
        return []
    return [ToolCall(call.name, {**call.args, key: spelling}) for spelling in _spellings(path, cwd)]


def _spellings(path: str, cwd: str) -> list[str]:
    """The files that Gemini CLI may take a path for: it drops a leading @ and file://, and decodes %2e."""
    paths = [path, path[1:].lstrip("/")] if path.startswith("@") else [path]
    if "%" in path or path.startswith("file://"):
        from urllib.parse import unquote

        paths += [unquote(each.removeprefix("file://")) for each in paths]
        paths += [unquote(each) for each in paths]  # Some of its tools resolve a path twice.
    # It takes `..` by name, whatever links lie on the way.
    paths += [os.path.normpath(os.path.join(cwd, each)) for each in paths if ".." in each]
    return list(dict.fromkeys(paths))


def _refuse_guessed_file(event: HostEvent) -> None:
    """Refuse a relative path that leads nowhere, since Gemini CLI would edit any file whose path ends so."""
    paths = [text(part.args, "file_path") for part in event.parts]
    if not os.path.isabs(paths[0]) and not any(os.path.exists(os.path.join(event.cwd, path)) for path in paths):
        raise HoldgateError(f"there is no file {quote(paths[0])}; give its whole path from the project's folder")


def _error(call: ToolCall, response: Mapping[str, Any]) -> str:
    if error := response.get("error"):
        return str(error.get("message", error) if isinstance(error, dict) else error)
    # The exit status is only in the text for the model, after the output, and only if it is not 0.
    ending = str(response.get("llmContent"))[-300:] if call.name == "Bash" else ""
    found = re.search(r"^(Exit Code: \d+|Signal: \w+)$", ending, re.MULTILINE)
    return found[0] if found else ""


HOST = GeminiCli()
