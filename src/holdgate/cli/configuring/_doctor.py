"""`holdgate doctor`, which says what works here and how to mend the rest."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from holdgate.changes._store_folder import AGE_VARIABLE, SIZE_VARIABLE, bound, room, store_folder, used
from holdgate.cli._open_gate import GateOptions, ReportOptions
from holdgate.cli._output import Styled, emit, fail_unless, say
from holdgate.cli.configuring._trust import waiting_for_trust
from holdgate.config._load import Config
from holdgate.config._locations import ledger_url, shown_url, sqlite_path
from holdgate.config._project import FILE_NAME, project_of
from holdgate.core._decide import Scope
from holdgate.core._errors import HoldgateError
from holdgate.core._result import Status
from holdgate.core._text import plural, shorten
from holdgate.hooks._host import installable_hosts
from holdgate.hooks._installed import Installation, awaited_trust, faults_of, installed
from holdgate.policy._policy import Policy, rulebook_of
from holdgate.policy._settings._gather import gather
from holdgate.process._sandbox import landlock_version
from holdgate.rehearsal._driver import rehearse, why_no_rehearsal
from holdgate.runtime._former_names import adopters_in, lies_within
from holdgate.runtime.review._approvals import Approvals, storage_of

_COLOURS = {"ok": "green", "off": "yellow", "broken": "red"}
_MEGABYTE = 1 << 20


class _Check(NamedTuple):
    state: Literal["ok", "off", "broken"]
    """What is off leaves holdgate working without it. What is broken keeps it from doing as it was told."""
    finding: str
    cure: str = ""
    commands: str = ""
    """Lines to paste, which are printed as they are."""


def doctor(options: ReportOptions) -> None:
    """Show what works on this machine and in this project, and the cure for what does not."""
    checks = list(_checks(options))
    if options.as_json:
        emit({"checks": [{"name": name, **check._asdict()} for name, check in checks]})
    else:
        for name, (state, finding, cure, commands) in checks:
            say(Styled(state.ljust(8), _COLOURS[state], bold=True), name.ljust(13), finding)
            if cure:
                say(" " * 21, Styled(f"To cure it, {cure}.", "cyan"))
            for line in commands.splitlines():
                say(line)
    fail_unless(all(check.state != "broken" for _, check in checks))


def _checks(options: GateOptions) -> Iterator[tuple[str, _Check]]:
    hooks, builtin = installed(os.getcwd()), {}
    try:
        config = options.settings
    except HoldgateError as error:
        yield "settings", _Check("broken", str(error))
    else:
        yield "settings", _Check("ok", config.path or f"There is no {FILE_NAME} in or above this folder.")
        yield "rules", _tried(_rules, config, bool(hooks))
        yield "ledger", _tried(_ledger, config, options.ledger)
        yield from (("old name", check) for check in _old_names(config, options.ledger))
        if isinstance(table := config.as_trusted().values.get("builtin"), dict):
            builtin = table
    yield from _hooks(hooks)
    yield "rehearsal", _tried(_rehearsal, builtin.get("rehearse") or any(each.options.rehearse for each in hooks))
    yield "undo data", _tried(_undo_data)
    yield "sandbox", _sandbox(builtin.get("confine", "auto"))


def _tried(check: Callable[..., _Check], *arguments: object) -> _Check:
    try:
        return check(*arguments)
    except HoldgateError as error:  # Its message names the cure.
        return _Check("broken", str(error))


def _rules(config: Config, has_hook: bool) -> _Check:
    # A project's own tools are run, and their calls decided, under all of its file and without trust.
    own_tools = config.left_out("tools", "builtin", "profiles")
    if own_tools and not has_hook and not config.left_out("mcp", "openapi", "gateway", "slack"):
        config = config.as_trusted()
    gathered = gather(config)
    finding = f"{plural(len(gathered.rules), 'rule')}, in {gathered.mode or 'tiered'} mode."
    waiting = [power for powers in waiting_for_trust(config).values() for power in powers]
    if set(waiting) - set(own_tools):
        asked = f"{plural(len(waiting), 'permission')} more: {shorten('; '.join(waiting), 300)}"
        return _Check("off", f"{finding} The project's own files ask for {asked}.", "run `holdgate trust`")
    if own_tools:
        finding += " Its tools run and are approved without trust; only a gateway or Slack would need it for them."
    if gathered.skipped:
        return _Check("off", f"{finding} Left out: {'; '.join(gathered.skipped)}")
    return _Check("ok", finding)


def _ledger(config: Config, given: str | None) -> _Check:
    url = ledger_url(given or config.ledger)
    if (path := sqlite_path(url)) and not os.path.exists(path):
        if os.access(folder := _nearest_existing(path), os.W_OK) and os.path.isdir(folder):
            return _Check("ok", f"{path} will be made when it is first needed.")
        return _Check("broken", f"{path} cannot be made in {folder}.", "set HOLDGATE_LEDGER to a file that can be")
    with Approvals(url) as approvals:
        waiting = approvals.pending(limit=1)
    return _Check("ok", f"{shown_url(url)}{', where `holdgate pending` has something for you' if waiting else ''}")


def _old_names(config: Config, given: str | None) -> Iterator[_Check]:
    """The default names from before ledger format 0003 that no gate has adopted, and this project's would not."""
    url = ledger_url(given or config.ledger)
    if (path := sqlite_path(url)) and not os.path.exists(path):
        return
    with suppress(HoldgateError), Approvals(url) as approvals:  # The check of the ledger has said what is wrong.
        here = config.folder if config.path else project_of()
        for name, adopter in adopters_in(storage_of(approvals).ledger).items():
            if adopter is None and os.path.isabs(name) and not lies_within(name, here):
                waiting = approvals.proposals([Status.HELD, Status.APPROVED, Status.IN_DOUBT], gate=name)
                finding = f"No gate has adopted the budgets and calls of {name}, of which {len(waiting)} still wait."
                yield _Check("off", finding, f"start a gate of that project, or give one name={name!r}")


def _hooks(found: list[Installation]) -> list[tuple[str, _Check]]:
    here, checks = os.getcwd(), []
    for host in installable_hosts():
        wrong = list(faults_of(host, here))
        if not any(fault.is_fatal for fault in wrong):
            checks += [check for each in found if each.host is host for check in _hook(each, here)]
        checks += [("hook", _Check("broken" if each.is_fatal else "off", each.finding, each.cure)) for each in wrong]
    cure = "run `holdgate hook --install`, if you use one"
    return checks or [("hook", _Check("off", "No coding agent calls it here.", cure))]


def _hook(hook: Installation, here: str) -> Iterator[tuple[str, _Check]]:
    title, again = hook.host.title, f"run `holdgate hook --install --agent {hook.host.name}` again"
    where = f", with {hook.options.consent_flag}: {hook.path}" if hook.options.consents else f": {hook.path}"
    if not shutil.which(hook.program):
        yield "hook", _Check("broken", f"{hook.path} names a program that is gone: {hook.command}", again)
    elif not hook.hears_ends:
        finding = f"{title} never tells it how a call ends, so nothing can be undone: {hook.path}"
        yield "hook", _Check("off", finding, again)
    elif step := awaited_trust(hook, here):
        yield "hook", _Check("ok", f"It is installed for {title}{where}")
        yield "hook trust", _Check("off", f"{title} does not call it before you trust it.", step)
    else:
        yield "hook", _Check("ok", f"{title} calls it{where}")


def _rehearsal(wanted: bool) -> _Check:
    state: Literal["off", "broken"] = "broken" if wanted else "off"
    meanwhile = "Commands are decided by their text alone."
    if obstacle := why_no_rehearsal():
        return _Check(
            state, f"This system cannot rehearse: {obstacle.cause}. {meanwhile}", obstacle.cure, obstacle.commands
        )
    cwd = os.getcwd()
    trial = rehearse("test -w .", rulebook_of(Policy()), Scope(cwd, (cwd,)), timeout=30)
    trial.discard()
    if trial.report.error:
        why = trial.fallback or "the view cannot write in it"
        return _Check(state, f"A trial failed in this folder: {why}.", "work in a folder of your own, on a local disk")
    if wanted:
        return _Check("ok", "Commands are rehearsed here.")
    ways = "`holdgate rehearse`, `holdgate hook --install --rehearse`, or `rehearse = true` under [builtin]"
    return _Check("ok", f"Commands can be rehearsed here, with {ways}.")


def _undo_data() -> _Check:
    store, size, days = store_folder(), bound(SIZE_VARIABLE), plural(bound(AGE_VARIABLE), "day")
    if not os.access(_nearest_existing(store), os.W_OK):
        return _Check("broken", f"{store} cannot be written.", "point XDG_STATE_HOME at a folder that can be")
    finding = f"{used() / _MEGABYTE:,.0f} of {size:,} MB are used in {store}, and kept for {days}."
    if room() < size * _MEGABYTE // 10:
        return _Check("off", f"{finding} What would not fit is held.", f"set {SIZE_VARIABLE} higher")
    if os.stat(_nearest_existing(store)).st_dev != os.stat(".").st_dev:
        finding += " That is another file system than this folder's, so changes are copied, which is slower."
    return _Check("ok", finding)


def _sandbox(confine: str) -> _Check:
    if confine == "off":
        return _Check("off", "Read-only commands run unconfined, as the settings say.", 'set confine = "auto"')
    if version := landlock_version():
        return _Check("ok", f"Read-only commands are confined by Landlock, version {version}.")
    cure = "use Linux 5.13 or later, with landlock among the kernel's security modules"
    if confine == "required":
        return _Check("broken", "This system has no Landlock, so read-only commands are denied.", cure)
    return _Check("off", "This system has no Landlock, so read-only commands run unconfined.", cure)


def _nearest_existing(path: str) -> str:
    """The path, or the nearest above it that exists."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
