"""Settings that look as if they protect something, and do not."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from holdgate.config._load import load_config
from holdgate.core._errors import ConfigError, WiringError
from holdgate.core._limits import DEFAULT_LIMITS
from holdgate.core.tools._catalog import catalog_of
from holdgate.policy._policy import rulebook_of
from holdgate.policy._unknown_names import unknown_rules
from holdgate.runtime._setup import Options, Setup

_aside = ContextVar("settings_aside", default=False)


@contextmanager
def settings_aside() -> Iterator[None]:
    """A `Gate` that is made in here is not expected to follow holdgate.toml."""
    token = _aside.set(True)
    try:
        yield
    finally:
        _aside.reset(token)


def warn_of_idle_rules(setup: Setup) -> None:
    """A rule that names no known tool or argument protects nothing, so its author is told."""
    catalog = catalog_of(setup.tools)
    subjects = [entry.subject for entry in catalog.entries]
    for rule in unknown_rules(rulebook_of(setup.policy), subjects, catalog.arguments()):
        warnings.warn(rule.message, stacklevel=3)


def check_guards(setup: Setup, *, tools_change: bool = False) -> None:
    """A guard that names no known tool or argument is a mistake. Where tools come and go it may not be one."""
    if not (guards := setup.options.guards):
        return
    from holdgate.guards._budget import check_counters
    from holdgate.guards._guard import Guard
    from holdgate.guards._unknown_names import naming_faults

    if strays := [guard for guard in guards if not isinstance(guard, Guard)]:
        raise WiringError(f"{strays[0]!r} is not a guard; wrap a function in one: Guard(tools, function)")
    check_counters(guards)
    faults = list(naming_faults(guards, catalog_of(setup.tools)))
    if faults and not tools_change:
        raise WiringError("\n".join(faults))
    for fault in faults:
        warnings.warn(fault, stacklevel=3)


def warn_of_unused_settings(path: str, given: Options) -> None:
    """The command would follow the file's settings, and the application silently would not."""
    try:
        values = {} if _aside.get() else load_config(path).values
    except ConfigError:
        return
    own = {
        "permissions": given.policy,
        "ledger": given.ledger,
        "name": given.name,
        "limits": given.limits is not DEFAULT_LIMITS,
        "approvals": given.expires_after or given.record_reads or given.remind_after,
        "webhook": given.on_hold or given.on_event,
        "guards": given.guards,
    }
    if values.get("tools") and (unused := [key for key, is_set in own.items() if key in values and not is_set]):
        example = ", as in policy=Policy.load()" if "permissions" in unused else ""
        cure = f"use load_gate(), or give it the same{example}"
        warnings.warn(f"this Gate does not follow {', '.join(unused)} in {path}; {cure}", stacklevel=3)
