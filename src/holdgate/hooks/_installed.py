"""Finding the hook in the hosts' settings, and what keeps a host from calling it."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from holdgate.core._errors import ConfigError
from holdgate.core._paths import within
from holdgate.core._text import visible
from holdgate.hooks._host import Fault, Host, Json, Moment, installable_hosts, table_in
from holdgate.hooks._options import HookOptions
from holdgate.policy._files._git import main_checkout, repository_root
from holdgate.policy._rules._paths import upwards

_OURS = re.compile(r"""holdgate['"]? hook( --[\w =-]+?)?(?: --below (.+?))?( \|\| exit 2)?(;; esac)?$""")


class Installation(NamedTuple):
    host: Host
    path: str
    command: str
    hears_ends: bool
    """Whether the file also has the hook called after a call, without which nothing can be undone."""

    @property
    def program(self) -> str:
        found = re.match(r"""(?:case .*?/\*\) )?(?:'([^']*)'|"([^"]*)"|(\S*))""", self.command)
        return os.path.expanduser(os.path.expandvars(found[found.lastindex or 0])) if found else ""

    @property
    def options(self) -> HookOptions:
        """Those that choose what runs unasked."""
        found = _OURS.search(self.command)
        flags = re.findall(r"--(?:ask-less|rehearse|sandbox)\b", found[1] or "") if found else []
        return HookOptions(flags[:1])


def scope_of(hook: Json) -> str | None:
    """None for a hook that is not ours. Otherwise the folder below which it works, which is empty for most."""
    if found := _OURS.search(str(hook.get("command", ""))):
        return "".join(shlex.split(found[2] or ""))
    return None


def only_below(folder: str, command: str) -> str:
    """A command for the user's own settings, which starts nothing outside one project."""
    return f"case $(pwd -P) in {shlex.quote(folder)}/*) {command};; esac"


def answers_below(host: Host, top: str, start: str) -> bool:
    """Whether the entry for the folders below `top` is the one to answer. Any other installation comes first."""
    between = [folder for folder in upwards(os.path.realpath(start)) if within(folder, top) and folder != top]
    files = [host.user_settings(), *(os.path.join(folder, host.project_settings) for folder in between)]
    return bool(between) and not any(scope == "" for file in files for scope, _ in _commands(host, file, "before"))


def installed(folder: str) -> list[Installation]:
    """Every entry that has a host call the hook before a call, if the host is started in that folder."""
    return [each for host in installable_hosts() for each in _installed(host, folder)]


def faults_of(host: Host, folder: str) -> Iterator[Fault]:
    """What keeps an installed hook from working, if the host is started in that folder."""
    from holdgate.hooks.settings._files import SettingsFiles

    project = repository_root(folder) or folder
    if not (own := _installed(host, folder)):
        nearby = [os.path.join(top, host.project_settings) for top in (project, main_checkout(project))]
        if path := next((path for path in nearby if _commands(host, path, "before")), None):
            cure = f"run `holdgate hook --install --agent {host.name}` here"
            yield Fault(f"{host.title} does not read {visible(path)} when it is started in this folder", cure)
        return
    if len({each.command for each in own}) > 1:  # Each would record the call, and void the other's rehearsal.
        paths = " and ".join(dict.fromkeys(visible(each.path) for each in own))
        cure = "keep one: `holdgate hook --uninstall` takes out the project's, and with `--user` your own"
        yield Fault(f"{host.title} calls the hook twice, in different ways: {paths}", cure)
    files = SettingsFiles(have_comments=host.settings_have_comments)
    try:
        yield from host.why_not_called(files, folder, [each.command for each in own])
        is_on = host.sandbox_is_on(files, folder)
    except ConfigError as error:
        yield Fault(f"{host.title} passes over a file with a fault, and the hooks in it: {error}", "")
        return
    if own[0].options.rehearse and not host.why_no_rehearsal and is_on:
        cure = "run `holdgate hook --install --ask-less`, which uses that sandbox"
        yield Fault(f"No command is rehearsed, since {host.title}'s own sandbox is on", cure, is_fatal=False)
    elif own[0].options.sandbox and not is_on:
        cure = f"run `holdgate hook --install --agent {host.name} --ask-less` in the folder in which you start it"
        yield Fault(f"{host.title}'s sandbox is off here, though the hook was installed with it", cure, is_fatal=False)
    elif own[0].options.consents and is_on and (why := host.why_no_sandbox(files, folder)):
        yield Fault(f"{host.title}'s sandbox is on, but cannot start: {why}", "", is_fatal=False)


def awaited_trust(installation: Installation, folder: str) -> str:
    """What the user must still tell the host before it calls the hook."""
    from holdgate.hooks.settings._files import SettingsFiles

    host = installation.host
    files = SettingsFiles(have_comments=host.settings_have_comments)
    try:
        return host.awaited_trust(files, folder, installation.path, installation.command)
    except ConfigError:  # It is among the faults.
        return ""


def _installed(host: Host, folder: str) -> list[Installation]:
    found = []
    for path in dict.fromkeys(host.hook_files(folder)):
        ends = {scope for scope, _ in _commands(host, path, "after")}
        for scope, command in _commands(host, path, "before"):
            if not scope or answers_below(host, scope, folder):
                found.append(Installation(host, path, command, scope in ends))
    return found


def _commands(host: Host, path: str, moment: Moment) -> list[tuple[str, str]]:
    """Our commands among those that a settings file lists for a moment, each after its scope."""
    name = next(name for name, each in host.events.items() if each == moment)
    try:
        entries = table_in(path, "hooks", has_comments=host.settings_have_comments).get(name, ())
        hooks = [hook for entry in entries for hook in entry.get("hooks", ())]
        return [(scope, hook["command"]) for hook in hooks if (scope := scope_of(hook)) is not None]
    except (TypeError, AttributeError, ValueError):  # The file is of another shape.
        return []
