"""What one gate is made of, and the checks for settings that look as if they protect something, and do not."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from holdgate.config._load import load_config
from holdgate.config._locations import sqlite_path
from holdgate.core._errors import ConfigError, WiringError
from holdgate.core._limits import DEFAULT_LIMITS, Limits
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.verification._verifiers import RulesVerifier, Verifier, VerifierChain, has_rules
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._records import Door
from holdgate.policy._policy import Policy, rulebook_of
from holdgate.policy._unknown_names import unknown_rules
from holdgate.runtime._former_names import DefaultName
from holdgate.runtime._inputs import Folder, label, seconds
from holdgate.runtime._memory import LocalMemory, SideEffects
from holdgate.runtime._proposal import Proposal
from holdgate.runtime._storage import DEFAULT_LEASE, Storage

if TYPE_CHECKING:
    from holdgate.guards._guard import Guard

_aside = ContextVar("settings_aside", default=False)
OnEvent = Callable[[Any], Any]


class Options(NamedTuple):
    """The arguments of `Gate`, which describes them. None stands for one that was not given."""

    policy: Policy | None = None
    ledger: Folder = None
    name: str | None = None
    state: Any = None
    load_state: Callable[..., Any] | None = None
    verifiers: tuple[Verifier, ...] = ()
    limits: Limits = DEFAULT_LIMITS
    expires_after: float | timedelta | None = None
    lease: float = DEFAULT_LEASE
    on_hold: tuple[Callable[[Proposal], Any], ...] = ()
    record_reads: bool = False
    guards: "tuple[Guard, ...]" = ()
    on_event: tuple[OnEvent, ...] = ()
    remind_after: float | timedelta | None = None


class Setup(NamedTuple):
    tools: Registry
    options: Options
    policy: Policy
    storage: Storage
    name: str
    door: Door
    project: str
    """The project that its calls belong to."""
    folder: str | None
    """A working folder of all its calls: that of its holdgate.toml, if it has one."""
    protected: tuple[str, ...]
    limits: Limits
    verifier: RulesVerifier | None
    loads_by_principal: bool
    """Whether `load_state` has a parameter named `principal`."""
    expires_after: float | None
    remind_after: float | None
    side_effects: SideEffects
    memory: LocalMemory

    @property
    def ledger(self) -> Ledger:
        return self.storage.ledger


def make_setup(
    tools: Registry,
    options: Options,
    folder: str | None,
    protected: Iterable[str] = (),
    *,
    project: str | None = None,
    door: Door = Door.GATE,
) -> Setup:
    """Check a gate's options, and fill in their defaults. `protected` names files that are part of the gate."""
    project = project or folder or os.getcwd()
    options.limits.check()
    name = label(options.name or project) or ""
    adopter = name if options.name else DefaultName(name, label(folder or os.getcwd()) or "")
    storage, chain = Storage(options.ledger, options.lease, adopter), VerifierChain(options.verifiers)
    return Setup(
        tools=tools,
        options=options,
        policy=Policy() if options.policy is None else options.policy,
        storage=storage,
        name=name,
        door=door,
        project=project,
        folder=folder,
        protected=tuple(filter(None, [sqlite_path(storage.url), *protected])),
        limits=options.limits,
        verifier=chain if has_rules(chain) else None,
        loads_by_principal=options.load_state is not None and _has_parameter(options.load_state, "principal"),
        expires_after=None if options.expires_after is None else seconds(options.expires_after, "expires_after"),
        remind_after=None if options.remind_after is None else seconds(options.remind_after, "remind_after"),
        side_effects=SideEffects(),
        memory=LocalMemory(),
    )


def check_tools(tools: Registry) -> None:
    if not isinstance(tools, Registry):
        raise WiringError(f"{type(tools).__name__} is not a registry; give the Gate a ToolSet, ActionSet or Registry")
    tools.validate()
    if idle := [tool.name for tool in tools if tool.handler is None]:
        raise WiringError(f"{', '.join(idle)}: an approval would have nothing to run; give the action a run=")


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    from inspect import signature

    with suppress(TypeError, ValueError):  # Some built-in callables do not tell.
        parameters = list(signature(function).parameters.values())[1:]
        return any(
            each.name == name and not (isinstance(function, partial) and name in function.keywords)
            for each in parameters
        )
    return False


@contextmanager
def settings_aside() -> Iterator[None]:
    """A `Gate` that is made in here is not expected to follow holdgate.toml."""
    token = _aside.set(True)
    try:
        yield
    finally:
        _aside.reset(token)


def warn_of_idle_rules(setup: Setup) -> None:
    """Warn of each rule that names no known tool or argument, since it protects nothing."""
    catalog = catalog_of(setup.tools)
    subjects = [entry.subject for entry in catalog.entries]
    for rule in unknown_rules(rulebook_of(setup.policy), subjects, catalog.arguments()):
        warnings.warn(rule.message, stacklevel=3)


def check_guards(setup: Setup, *, tools_change: bool = False) -> None:
    """Refuse a guard that names no known tool or argument. Where tools come and go, only warn of it."""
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
    """Warn where the command would follow the file's settings, and the application silently would not."""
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
