"""`holdgate hook --install`: putting the hook into a host's settings, and taking it out.

1. Take back what an earlier installation has set, so that only the user's own settings count.
2. Choose the means of confinement.
3. Put in the hook, and the sandbox's settings.
4. Save the record of those, and then the files. A fault before this step has changed nothing.
5. Read the files again, as `holdgate doctor` does, and say what does not work.
"""

import os
from collections.abc import Iterator
from itertools import starmap
from typing import Any

from holdgate.config._load import load_config
from holdgate.config._trust import is_trusted
from holdgate.core._text import visible
from holdgate.hooks._background import warm_in_background
from holdgate.hooks._deadline import JUDGING_SECONDS, RECORDING_SECONDS
from holdgate.hooks._host import Host, Json, Moment, named_host
from holdgate.hooks._installed import faults_of, installed, only_below, scope_of
from holdgate.hooks._options import HookOptions, hook_command
from holdgate.hooks.settings._files import MadeSettings, SettingsFiles
from holdgate.hooks.settings._git_excludes import keep_out_of_git
from holdgate.hooks.settings._sandbox import Sandbox, set_stand_ins
from holdgate.policy._files._git import checkouts, repository_root

_HOOKS: Any = [{"*": object, "hooks": [{"*": object}]}]
_ABOUT_A_CALL = ("before", "permission", "after")
_RESTORED = "The settings of the sandbox are as they were before the hook's installation."
_QUICK_SECONDS = 3  # Hosts do not wait long for a hook as they exit.


def set_up(options: HookOptions) -> str:
    """Change only what is ours, and say what was done and what is left to do."""
    installer = _Installer(named_host(options.agent), options)
    return "\n".join(installer.uninstall() if options.uninstall else installer.install())


class _Installer:
    def __init__(self, host: Host, options: HookOptions) -> None:
        self.host, self.options = host, options
        self.project = repository_root(os.getcwd()) or os.getcwd()
        self.checkouts = [] if options.user else host.checkouts(self.project)
        self.hook_files = [os.path.join(top, host.project_settings) for top in self.checkouts] or [host.user_settings()]
        self.owner = self.checkouts[0] if self.checkouts else host.user_settings()
        """What the installation is recorded under."""
        self.files = SettingsFiles(have_comments=host.settings_have_comments)
        self.made = MadeSettings(host.name, self.owner, self.files)

    def install(self) -> list[str]:
        host, options = self.host, self.options
        notes = list(self._choose_means()) if options.consents else []
        had_ours = self._set_hooks()
        sandbox = self._set_sandbox() if options.sandbox else None
        self.made.stand_ins = set_stand_ins(sandbox.stand_ins if sandbox else (), self.made.stand_ins)
        is_changed = self.made.save(is_first=not (had_ours or self.made.earlier))
        warm_in_background(os.getcwd())
        if sandbox:
            notes += sandbox.described()
        elif self.made.earlier:
            notes.append(_RESTORED)
        if host.reads_only_where_started and host.user_settings() not in self.hook_files:
            notes.append(self._about_subfolders())
        notes += self._keep_out_of_git(sandbox)
        faults = list(faults_of(host, os.getcwd()))
        notes += [f"Warning: {'; '.join(filter(None, (fault.finding, fault.cure)))}." for fault in faults]
        if not is_changed:
            return [f"The hook is already in {self._where}.", *notes]
        done = f"{'Updated the hook in' if had_ours else 'Added the hook to'} {self._where}."
        if any(fault.is_fatal for fault in faults):
            return [done, *notes, "The hook cannot work until you have mended that. `holdgate doctor` checks it."]
        return [done, *notes, host.after_installing, *_advice(options, self.project)]

    def uninstall(self) -> list[str]:
        had_sandbox = any("--sandbox" in self.files[path].text for path in self.hook_files)
        had_ours = self._set_hooks()
        self.made.stand_ins = set_stand_ins((), self.made.stand_ins)
        self.made.save(is_last=True)
        lines = [f"Removed the hook from {self._where}." if had_ours else f"The hook is not in {self._where}."]
        if self.made.earlier:
            lines.append(_RESTORED)
        elif had_ours and had_sandbox:
            lines.append("No settings of the sandbox are recorded as made for this folder, so they stay as they are.")
        for other in dict.fromkeys(each.host for each in installed(os.getcwd()) if each.host is not self.host):
            lines.append(f"{other.title} still calls it; `holdgate hook --uninstall --agent {other.name}` ends that.")
        return [*lines, *self._keep_out_of_git()]

    @property
    def _where(self) -> str:
        return " and ".join(map(visible, self.hook_files))

    @property
    def _serves_subfolders(self) -> bool:
        """Whether the user's own settings need an entry for this project."""
        users = os.path.realpath(self.host.user_settings())
        # A host that has no such file has never been set up, and might take ours for a sign that it has.
        may_write = os.path.exists(users) or os.getcwd() != self.project
        return self.host.reads_only_where_started and may_write and users not in map(os.path.realpath, self.hook_files)

    def _about_subfolders(self) -> str:
        fact, users = f"{self.host.title} reads a project's settings only at its top.", self.host.user_settings()
        if self._serves_subfolders:
            return f"{fact} For the project's subfolders, the hook is in {visible(users)} too."
        return f"{fact} In a subfolder it does not call the hook, until you run this command in one."

    def _choose_means(self) -> Iterator[str]:
        """Leave in the options the one means that is to be used, if any, and say which."""
        options, title = self.options, self.host.title
        is_open = not (options.rehearse or options.sandbox)
        obstacles = []
        if options.rehearse or is_open:
            why = self.host.why_no_rehearsal or self._why_no_view()
            options.rehearse, options.sandbox = not why, bool(why) and is_open
            obstacles += [f"commands will not be rehearsed: {why}"] if why else []
        if options.sandbox and (why := self.host.why_no_sandbox(self.files, self._start)):
            options.sandbox = False
            obstacles.append(f"{title}'s sandbox was not set up, since it cannot start here: {why}")
        if options.rehearse:
            yield "What can be undone now runs unasked. Commands are rehearsed, to see what they do."
        elif options.sandbox:
            yield f"What can be undone now runs unasked. Other programs are left to {title} and its own sandbox."
        else:
            yield from (f"Warning: {obstacle}. The rest is installed." for obstacle in obstacles)
            yield f"What can be undone by its text now runs unasked. Other programs are left to {title}."

    def _why_no_view(self) -> str:
        from holdgate.rehearsal._driver import why_no_rehearsal

        if any(self.files[path].get("sandbox", "enabled") is True for path in self.host.hook_files(self._start)):
            return f"{self.host.title}'s own sandbox is on; `--ask-less` uses that"
        obstacle = why_no_rehearsal()
        return f"{obstacle.cause}; {obstacle.cure}".rstrip(".") if obstacle else ""

    @property
    def _start(self) -> str:
        """The folder whose settings count. The user's own must suit every project."""
        return os.path.expanduser("~") if self.options.user else self.project

    def _set_hooks(self) -> bool:
        """Put our entries in, or take them out, and tell whether there were any."""
        scopes = dict.fromkeys(self.hook_files, "")
        if self._serves_subfolders:
            scopes[self.host.user_settings()] = self.project
        had_ours = False
        for path, scope in scopes.items():
            file = self.files[path]
            file.check({"*": object, "hooks": {"*": object, **dict.fromkeys(self.host.events, _HOOKS)}})
            before = file.get("hooks") or {}
            entries = [entry for name in self.host.events for entry in before.get(name, ())]
            had_ours |= any(_without_ours(entry, scope) != entry for entry in entries)
            if after := _with_ours(before, self.host, self.options, scope):
                file.values["hooks"] = after
            elif before:
                del file.values["hooks"]
        return had_ours

    def _set_sandbox(self) -> Sandbox:
        sandbox = Sandbox(self.checkouts and checkouts(self.project))
        for checkout in self.checkouts or (None,):
            self.host.plan_sandbox(self.files, sandbox, checkout)
        for path, settings in sandbox.settings.items():
            self.made.settings += filter(None, starmap(self.files[path].make, settings.items()))
        return sandbox

    def _keep_out_of_git(self, sandbox: Sandbox | None = None) -> Iterator[str]:
        paths = [*self.hook_files, *(sandbox.settings if sandbox else ())] if self.options.install else []
        own = [path for path in paths if not (self.options.user or path.endswith("ignore"))]
        title, placeholders = f"{self.host.name} in {self.owner}", sandbox.placeholders if sandbox else []
        return keep_out_of_git(self.project, title, own, placeholders, for_user=self.options.user)


def _with_ours(hooks: Json, host: Host, options: HookOptions, scope: str) -> Json:
    after = dict(hooks)
    for name, moment in host.events.items():
        wanted = options.install and (moment != "permission" or options.wait is not None)
        ours = _entry(host, moment, options, scope) if wanted else None
        # An entry that is already right stays in its place, so that a host which has been told to trust it still does.
        listed = (entry if entry == ours else _without_ours(entry, scope) for entry in hooks.get(name, ()))
        entries = [entry for entry in listed if entry is not None]
        if ours is not None and ours not in entries:
            entries.append(ours)
        if entries or hooks.get(name) == []:
            after[name] = entries
        else:
            after.pop(name, None)
    return after


def _entry(host: Host, moment: Moment, options: HookOptions, scope: str) -> Json:
    words = ["--agent", host.name]
    seconds = _QUICK_SECONDS if moment == "end" else 2 * (JUDGING_SECONDS + RECORDING_SECONDS) + 60
    if options.consents and moment in ("before", "permission"):
        words.append(options.consent_flag)
    if options.wait is not None and moment in ("before", "permission"):
        words += ["--wait", str(options.wait)]
        seconds += options.wait
    command = hook_command(*words, *(["--below", scope] if scope else []))
    if moment == "before":  # If the program is ever gone, the shell still blocks.
        command += " || exit 2"
    hook: Json = {"type": "command", "command": only_below(scope, command) if scope else command}
    hook |= {"timeout": seconds * host.timeout_unit, **(host.stops_on_failure if moment == "before" else {})}
    return {"matcher": "*", "hooks": [hook]} if moment in _ABOUT_A_CALL else {"hooks": [hook]}


def _without_ours(entry: Json, scope: str) -> Json | None:
    hooks = entry.get("hooks", [])
    others = [hook for hook in hooks if scope_of(hook) != scope]
    return entry if others == hooks else {**entry, "hooks": others} if others else None


def _advice(options: HookOptions, project: str) -> list[str]:
    lines = ["`holdgate log` shows what the agent does, and `holdgate undo --last` takes back its last turn."]
    if options.wait is not None:
        lines.append("Answer its questions with `holdgate pending` and `holdgate approve`, or in `holdgate inbox`.")
    if options.user and options.sandbox:
        lines.append("To have the sandbox protect a project's own files too, run this in it without `--user`.")
    if options.user or not is_trusted(load_config(project).folder):
        lines.append("A project's own allow rules count once you run `holdgate trust` in it.")
    return lines
