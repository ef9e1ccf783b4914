"""Codex. It runs a call that a hook asks about, and takes a bare "allow" for a fault, so it is told neither."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from holdgate.config._locations import state_folder
from holdgate.core._call import ToolCall
from holdgate.core._errors import HoldgateError
from holdgate.core._paths import within
from holdgate.hooks._host import Fault, Host, HostAnswer, HostEvent, Json, Moment, from_home, table_in, text
from holdgate.policy._files._git import checkouts, git_folders, main_checkout, repository_root
from holdgate.policy._rules._paths import upwards

if TYPE_CHECKING:
    from holdgate.hooks.settings._files import SettingsFiles
    from holdgate.hooks.settings._sandbox import Sandbox

_HEADERS = {"Add File": "Write", "Update File": "Edit", "Delete File": "Edit", "Move to": "Write"}
"""Those of the patches that OpenAI's models write for `apply_patch`, each with the tool that it amounts to."""
_PROFILE = "holdgate"
_SWITCHES = {
    "network_access": (("network", "enabled"), True),
    "exclude_slash_tmp": (("filesystem", ":slash_tmp"), "read"),
    "exclude_tmpdir_env_var": (("filesystem", ":tmpdir"), "read"),
}
"""What each of the older sandbox's switches is in a profile."""
_SIGN_INS = (".ssh", ".gnupg", ".git-credentials", ".config/git/credentials", ".config/gh", "Library/Keychains")
"""What a push needs. What Codex hides stays hidden even from a command that the user lets out of the sandbox."""


class Codex(Host):
    name, title = "codex", "Codex"
    events: Mapping[str, Moment] = {
        "PreToolUse": "before",
        "PermissionRequest": "permission",
        "PostToolUse": "after",
        "UserPromptSubmit": "prompt",
        "SessionStart": "start",
        "Stop": "stop",
        "SessionEnd": "end",
    }
    project_settings = ".codex/hooks.json"
    stops_on_failure: Mapping[str, str] = {"onFailure": "block"}
    after_installing = (
        "Start `codex` once and trust the hook when it asks. Until you do, `codex exec` skips it without a word.\n"
        "It skips it in a worktree that you add later too, until you install again there.\n"
        "Codex cannot ask for a hook, so a question is held for `holdgate approve`."
    )
    own_question = "asks for more than its own sandbox or rules allow"
    why_no_rehearsal = "a rehearsed command would get round Codex's own sandbox and rules"

    def process_group(self) -> int:
        """A hook's group is led by a child of Codex's."""
        import subprocess

        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            return os.getpgid(int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(os.getpgrp())])))
        return 0

    def user_folder(self) -> str:
        return os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")

    def checkouts(self, project: str) -> list[str]:
        return checkouts(project)

    def hook_files(self, start: str) -> list[str]:
        """Those of the `.codex` folders. In a linked worktree, each stands for the one in the main checkout."""
        root = repository_root(start) or start
        own = [main_checkout(root) + folder.removeprefix(root) for folder in _project_folders(start)]
        return [*(f"{folder}/hooks.json" for folder in own), self.user_settings()]

    def _configs(self, start: str | None) -> list[str]:
        folders = [*(_project_folders(start) if start else ()), self.user_folder(), "/etc/codex"]
        return [f"{folder}/config.toml" for folder in folders]

    def why_not_called(self, files: "SettingsFiles", start: str, commands: Sequence[str]) -> Iterator[Fault]:
        for path in self._configs(start):
            listed = files[path].get("permissions", _PROFILE, "filesystem") or {}
            for place, access in ((os.path.expanduser(place), access) for place, access in listed.items()):
                needed = place if access == "read" else os.path.dirname(place)
                if os.path.isabs(place) and not os.path.lexists(needed):
                    finding = f"{path} needs {needed}, which is gone, so Codex may fail to start or to run a command"
                    yield Fault(finding, "run `holdgate hook --install --agent codex --sandbox` again", is_fatal=False)
        for key in ("hooks", "codex_hooks"):
            is_on, path = files.strongest(self._configs(start), "features", key)
            if is_on is False:
                yield Fault(f"{path} switches all of Codex's hooks off", f"take {key} = false out of its [features]")
            if is_on is not None:
                return

    def awaited_trust(self, files: "SettingsFiles", start: str, path: str, command: str) -> str:
        import hashlib

        config, root = files[f"{self.user_folder()}/config.toml"], repository_root(start) or start
        levels = (config.get("projects", folder, "trust_level") for folder in (root, main_checkout(root)))
        if path != self.user_settings() and next(filter(None, levels), None) != "trusted":
            return "start `codex` here, and trust the folder and the hook"
        for group, entry in enumerate(files[path].get("hooks", "PreToolUse")):
            for index, hook in enumerate(entry.get("hooks", ())):
                state = ("hooks", "state", f"{path}:pre_tool_use:{group}:{index}")
                known = {**entry, "event_name": "pre_tool_use", "hooks": [{"async": False, "timeout": 600, **hook}]}
                written = json.dumps(known, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
                digest = f"sha256:{hashlib.sha256(written.encode()).hexdigest()}"
                if hook.get("command") == command and config.get(*state, "trusted_hash") == digest:
                    return "switch it on under `/hooks` in Codex" if config.get(*state, "enabled") is False else ""
        return "start `codex` here, and trust the hook when it asks"

    def sandbox_is_on(self, files: "SettingsFiles", start: str) -> bool:
        return self._chosen(files, start) != ":danger-full-access"

    def why_no_sandbox(self, files: "SettingsFiles", start: str) -> str:
        from holdgate.hooks.settings._sandbox import why_no_sandbox

        return why_no_sandbox([], "--unshare-user --proc /proc")

    def _chosen(self, files: "SettingsFiles", start: str | None) -> str:
        """The permission profile that the settings choose, by its name or by the older `sandbox_mode`."""
        for path in self._configs(start):
            if (mode := files[path].get("sandbox_mode")) or files[path].get("default_permissions"):
                return str(files[path].get("default_permissions") or f":{mode}").removesuffix("-write")
        return ":workspace"

    def plan_sandbox(self, files: "SettingsFiles", sandbox: "Sandbox", checkout: str | None) -> None:
        from holdgate.hooks.settings._sandbox import is_vacant

        path = os.path.join(f"{checkout}/.codex" if checkout else self.user_folder(), "config.toml")
        profile, base = ("permissions", _PROFILE), self._chosen(files, checkout)
        settings = sandbox.settings[path] = {("default_permissions",): _PROFILE}
        if base != _PROFILE:
            settings[*profile, "extends"] = ":workspace" if base == ":danger-full-access" else base

        def older(key: str) -> Any:
            """One of the older settings, for which a profile stands in."""
            return files.strongest(self._configs(checkout), "sandbox_workspace_write", key)[0]

        settings |= {(*profile, *keys): value for key, (keys, value) in _SWITCHES.items() if older(key) is True}
        roots = older("writable_roots") or ()
        gits = git_folders(checkout) if checkout else []
        runs_programs = [f"{git}/{name}" for git in gits for name in ("config", "config.worktree", "hooks", "modules")]
        writable = [] if base == ":read-only" else [*map(str, roots), *sandbox.writable, *gits]
        hidden = [place for place in sandbox.hidden if from_home(place).removeprefix("~/") not in _SIGN_INS]
        remark = "The sign-ins of git and gh stay readable, since Codex would hide them from an approved push too."
        own_network = files.strongest(self._configs(checkout), "permissions", base, "network", "enabled")[0]
        if True not in (older("network_access"), own_network):
            hidden = []
            remark = (
                "Programs can still read secret files and holdgate's state: once Codex hides any file, it keeps even "
                "an approved push or install off the network. They are hidden if its sandbox has network_access. "
                "The hook asks if a command's text would print one."
            )
        others = [top for top in sandbox.checkouts if checkout and not within(checkout, top)]

        def is_listed(place: str) -> bool:
            """Codex may fail to start if a listed path's folder is missing, as that of another checkout soon is."""
            stands = os.path.lexists(place) or os.path.dirname(place) == checkout or place == state_folder()
            return stands and (place in runs_programs or not any(within(place, top) for top in others))

        hidden, read_only = [*filter(is_listed, hidden)], [*filter(is_listed, [*sandbox.read_only, *runs_programs])]
        for access, places in (("write", writable), ("read", read_only), ("deny", hidden)):
            settings |= {(*profile, "filesystem", from_home(place)): access for place in places}
        settings["shell_environment_policy", "exclude"] = sandbox.hidden_variables
        at_top = (place for place in read_only if os.path.dirname(place) == checkout and place != os.path.dirname(path))
        absent = list(filter(is_vacant, at_top))
        sandbox.placeholders += [*absent, *hidden] if checkout else []
        sandbox.stand_ins += absent  # Each command removes Codex's own placeholders, from under any other that starts.
        sandbox.remarks.append(remark)

    def mcp_servers(self, project: str) -> Iterator[tuple[Json, bool]]:
        yield table_in(f"{self.user_folder()}/config.toml", "mcp_servers"), False
        yield table_in(f"{project}/.codex/config.toml", "mcp_servers"), True

    def sent(self, raw: Json) -> bool:
        return "turn_id" in raw

    def read(self, raw: Json, moment: Moment) -> HostEvent:
        event = super().read(raw, moment)
        event.turn, event.in_subagent = text(raw, "turn_id"), "agent_id" in raw
        event.moves_about, call = True, event.call
        if call.name == "apply_patch":
            event.parts = parts_of_patch(text(call.args, "command"), event.cwd)
        elif call.name == "Bash":
            event.parts = [call, *_patched_by(call.arg_str("command"), event.cwd)]
            if moment == "after":
                from holdgate.runtime.undo._transcripts import trace_of

                status = trace_of(self.name, event.transcript, call).exit_code  # The event does not have it.
                event.error, event.end_is_known = f"exit code {status}" if status else "", status is not None
        elif call.name == "view_image":
            event.parts = [ToolCall("Read", {"file_path": call.args.get("path")})]
        return event

    def write(self, raw: Json, moment: Moment, answer: HostAnswer) -> Json:
        if moment == "before" and answer.word == "allow":
            answer.word = None
        return super().write(raw, moment, answer)


def _project_folders(start: str) -> list[str]:
    """The `.codex` folders from `start` up to the top of its checkout."""
    root = repository_root(start) or start
    return [path for folder in upwards(start) if within(folder, root) and os.path.isdir(path := f"{folder}/.codex")]


def _patched_files(patch: str, folder: str) -> list[ToolCall]:
    """A call for each file that a patch may touch. Any line that looks like a header counts, wherever it stands."""
    calls: dict[tuple[str, str], ToolCall] = {}
    for line in patch.split("\n"):
        header, _, path = line.lstrip().partition(": ")
        if header.startswith("*** ") and (name := _HEADERS.get(header[4:])):
            for spelling in filter(None, (path.rstrip(), path.strip())):
                calls[name, spelling] = ToolCall(name, {"file_path": os.path.join(folder, spelling)})
    return list(calls.values())


def parts_of_patch(patch: str, folder: str) -> list[ToolCall]:
    """The same for the patch of a tool that does nothing else, which must name a file."""
    if not (parts := _patched_files(patch, folder)):
        raise HoldgateError("the patch names no file; start each with a line such as '*** Update File: PATH'")
    return parts


def _patched_by(command: str, cwd: str) -> list[ToolCall]:
    """The calls that a command's patch amounts to, since Codex puts `apply_patch` on its shell's path too."""
    if "*** Begin Patch" not in command or not (program := re.search(r"\bapply_?patch\b", command)):
        return []
    moves = re.findall(r"""\bcd\s+(?:'([^']*)'|"([^"]*)"|([^\s;&|]+))""", command[: program.start()])
    return _patched_files(command, os.path.join(cwd, *map("".join, moves)))


HOST = Codex()
