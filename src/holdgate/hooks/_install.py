"""`holdgate hook --install`: putting the hook into a host's settings, and taking it out."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any, NamedTuple

from holdgate.config._files import write_whole
from holdgate.config._load import load_config
from holdgate.config._trust import is_trusted
from holdgate.core._errors import ConfigError
from holdgate.core._text import visible
from holdgate.hooks._deadline import JUDGING_SECONDS, LONGEST_REHEARSAL, RECORDING_SECONDS
from holdgate.hooks._host import Host, Json, Moment, json_table
from holdgate.hooks._hosts import DEFAULT, installable_hosts, named_host
from holdgate.hooks._options import HookOptions, hook_command
from holdgate.policy._files._git import repository_root
from holdgate.policy._settings._claude import read_settings

_OURS = re.compile(r"""holdgate['"]? hook( --[\w =-]+)?( \|\| exit 2)?$""")
_HOOKS: Any = [{"*": object, "hooks": [{"*": object}]}]
_ABOUT_A_CALL = ("before", "permission", "after")
_QUICK_SECONDS = 3  # Hosts do not wait long for a hook as they exit.


class Installation(NamedTuple):
    host: Host
    path: str
    command: str
    hears_ends: bool
    """Whether the file also has the hook called after a call, without which nothing can be undone."""

    @property
    def rehearses(self) -> bool:
        return "--rehearse" in self.command


def set_up(options: HookOptions) -> str:
    """Change only our own entries, and say what was done and what is left to do."""
    host = named_host(options.agent or DEFAULT)
    repository = repository_root(os.getcwd())
    project = repository or os.getcwd()
    path = host.user_settings() if options.user else os.path.join(project, host.project_settings)
    settings: Json = {}
    if os.path.lexists(path):
        document, settings = read_settings(path)
        document.check(settings, {"*": object, "hooks": {"*": object, **dict.fromkeys(host.events, _HOOKS)}})
    notes = []
    if options.install and options.rehearse and (why := host.why_no_rehearsal or _why_no_view()):
        notes.append(f"Warning: commands will not be rehearsed: {why}. The rest is installed.")
        options.rehearse = False
    before = settings.get("hooks", {})
    after = _with_ours(before, host, options)
    if after != before:
        changed = {key: value for key, value in {**settings, "hooks": after}.items() if key != "hooks" or after}
        _replace(os.path.realpath(path), json.dumps(changed, indent=2, ensure_ascii=False) + "\n")
    if options.uninstall:
        return f"Removed the hook from {visible(path)}." if after != before else f"The hook is not in {visible(path)}."
    if repository and not options.user:
        notes += _keep_out_of_git(repository, host)
    notes += [f"Warning: {fault}; {cure}." for fault, cure in conflicts(project)]
    if after == before:
        return "\n".join([f"The hook is already in {visible(path)}.", *notes])
    had_ours = any(_without_ours(entry) != entry for name in host.events for entry in before.get(name, ()))
    done = f"{'Updated the hook in' if had_ours else 'Added the hook to'} {visible(path)}."
    return "\n".join([done, *notes, host.after_installing, *_advice(options, project)])


def installed(folder: str) -> list[Installation]:
    """Every entry that has a host call the hook before a call there."""
    project, found = repository_root(folder) or folder, []
    for host in installable_hosts():
        for path in host.settings_files(project):
            hears_ends = bool(_commands(host, path, "after"))
            found += [Installation(host, path, command, hears_ends) for command in _commands(host, path, "before")]
    return found


def conflicts(folder: str) -> Iterator[tuple[str, str]]:
    """What keeps an installed hook from working there, each with its cure."""
    found, project = installed(folder), repository_root(folder) or folder
    for host in dict.fromkeys(each.host for each in found):
        own = [each for each in found if each.host is host]
        if len({each.command for each in own}) > 1:  # Each would record the call, and void the other's rehearsal.
            files = " and ".join(dict.fromkeys(visible(each.path) for each in own))
            cure = "keep one: `holdgate hook --uninstall` takes out the project's, and with `--user` your own"
            yield f"{host.title} calls the hook twice, in different ways: {files}", cure
        if path := host.hooks_switched_off(project):
            yield f"{visible(path)} switches all of {host.title}'s hooks off", "take disableAllHooks out of that file"


def _commands(host: Host, path: str, moment: Moment) -> list[str]:
    """Our commands among those that a settings file lists for a moment."""
    name = next(name for name, each in host.events.items() if each == moment)
    try:
        hooks = [hook for entry in json_table(path, "hooks").get(name, ()) for hook in entry.get("hooks", ())]
        return [hook["command"] for hook in hooks if _is_ours(hook)]
    except (TypeError, AttributeError):  # The file is of another shape.
        return []


def _is_ours(hook: Json) -> bool:
    return bool(_OURS.search(str(hook.get("command", ""))))


def _with_ours(hooks: Json, host: Host, options: HookOptions) -> Json:
    after = dict(hooks)
    for name, moment in host.events.items():
        wanted = options.install and (moment != "permission" or options.wait is not None)
        ours = _entry(host, moment, options) if wanted else None
        # An entry that is already right stays in its place, so that a host which has been told to trust it still does.
        entries = [kept for entry in hooks.get(name, ()) if (kept := entry if entry == ours else _without_ours(entry))]
        if ours is not None and ours not in entries:
            entries.append(ours)
        if entries or hooks.get(name) == []:
            after[name] = entries
        else:
            after.pop(name, None)
    return after


def _entry(host: Host, moment: Moment, options: HookOptions) -> Json:
    words = ["--agent", host.name]
    seconds = _QUICK_SECONDS if moment == "end" else 2 * (JUDGING_SECONDS + RECORDING_SECONDS) + 60
    if options.consents and moment in ("before", "permission"):
        words.append("--rehearse" if options.rehearse else "--sandbox" if options.sandbox else "--ask-less")
    if options.rehearse and moment == "before":
        seconds += LONGEST_REHEARSAL + RECORDING_SECONDS
    if options.wait is not None and moment in ("before", "permission"):
        words += ["--wait", str(options.wait)]
        seconds += options.wait
    hook: Json = {"type": "command", "command": hook_command(*words), "timeout": seconds * host.timeout_unit}
    if moment == "before":  # If the program is ever gone, the shell still blocks.
        hook |= {"command": f"{hook['command']} || exit 2", **host.stops_on_failure}
    return {"matcher": "*", "hooks": [hook]} if moment in _ABOUT_A_CALL else {"hooks": [hook]}


def _without_ours(entry: Json) -> Json | None:
    hooks = entry.get("hooks", [])
    others = [hook for hook in hooks if not _is_ours(hook)]
    return entry if others == hooks else {**entry, "hooks": others} if others else None


def _why_no_view() -> str:
    from holdgate.rehearsal._driver import why_no_rehearsal

    obstacle = why_no_rehearsal()
    return f"{obstacle.cause}; {obstacle.cure}".rstrip(".") if obstacle else ""


def _advice(options: HookOptions, project: str) -> list[str]:
    lines = ["`holdgate log` shows what the agent does, and `holdgate undo --last` takes back its last turn."]
    if options.wait is not None:
        lines.append("Answer its questions with `holdgate pending` and `holdgate approve`, or in `holdgate inbox`.")
    if options.user or not is_trusted(load_config(project).folder):
        lines.append("A project's own allow rules count once you run `holdgate trust` in it.")
    return lines


def _keep_out_of_git(repository: str, host: Host) -> list[str]:
    """The file now names a path of this machine. It is excluded where only this clone sees it."""

    def git(*words: str) -> subprocess.CompletedProcess[Any]:
        quiet = ["-c", "core.fsmonitor=false"]
        return subprocess.run(["git", *quiet, *words], cwd=repository, capture_output=True, check=False)

    file = host.project_settings
    if shutil.which("git") is None or (found := git("rev-parse", "--git-path", "info/exclude")).returncode != 0:
        return []
    if git("ls-files", "--error-unmatch", "--", file).returncode == 0:
        cure = "leave this change out of your commits, or move the hook to your own settings with --user"
        return [f"Warning: git tracks {file}, which now names a path on this machine; {cure}."]
    if git("check-ignore", "--quiet", "--", file).returncode == 0:
        return []
    exclude = os.path.join(repository, os.fsdecode(found.stdout.rstrip(b"\n")))
    try:
        os.makedirs(os.path.dirname(exclude), exist_ok=True)
        with open(exclude, "a", encoding="utf-8") as lines:
            lines.write(f"\n/{file}\n")
    except OSError as error:
        return [f"Warning: {visible(exclude)} cannot be written ({error.strerror}); keep {file} out of your commits."]
    return ["The file names a path on this machine, so git now ignores it in this clone."]


def _replace(path: str, text: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_whole(path, text.encode(errors="backslashreplace"), mode=0o600)
    except OSError as error:
        raise ConfigError(f"{path}: cannot write the file: {error.strerror}; check its folder's rights") from None
