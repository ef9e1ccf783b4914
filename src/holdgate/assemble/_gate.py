"""A gate from holdgate.toml."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from holdgate.assemble._for_commands import names_tools
from holdgate.assemble._importing import import_guard, import_tools, loaded_files
from holdgate.assemble._webhooks import on_event_of, on_hold_of
from holdgate.config._load import Config, load_config
from holdgate.config._project import FILE_NAME, project_of
from holdgate.config._trust import note_own_ledger
from holdgate.core._errors import ConfigError, WiringError
from holdgate.core.registries._registry import Registry
from holdgate.ledger._records import Door
from holdgate.policy._policy import configured_policy, origin_of
from holdgate.policy._rules._agent_tools import KINDS
from holdgate.policy._rules._rule import parse_rule
from holdgate.runtime._gate import Gate, gate_of, setup_of
from holdgate.runtime._memory import LocalMemory
from holdgate.runtime._setup import Options, Setup, check_guards, check_tools, make_setup, warn_of_idle_rules

if TYPE_CHECKING:
    from holdgate.guards._guard import Guard

BindSources = Callable[[Config, Registry], Callable[[], None]]
"""Adds the backends' tools to a registry, and returns what closes the backends."""


def load_gate(path: str | os.PathLike[str] | None = None, *, ledger: str | None = None) -> Gate:
    """The gate that a holdgate.toml describes: by default the nearest one. It is the gate that the command uses."""
    return gate_from(load_config(path, runs_tools=True), ledger)


def gate_from(
    config: Config, ledger: str | None = None, *, name: str | None = None, bind_sources: BindSources | None = None
) -> Gate:
    """Wire the configured gate. A gateway brings its own default `name`, and binds the backends itself."""
    if not names_tools(config) and bind_sources is None:
        where = config.path or f"there is no {FILE_NAME} in or above {config.folder}"
        raise ConfigError(f'{where}: no tools are named; put tools = ["FILE.py:NAME"] or builtin = true in {FILE_NAME}')
    named = [import_tools(config, entry) for entry in config.values.get("tools", ())]
    gates = [item for item in named if isinstance(item, Gate)]
    if len(gates) > 1:
        raise config.error(("tools",), "more than one Gate is named; keep one, and name the others' registries")
    tools = Registry()
    for registry in [item.tools if isinstance(item, Gate) else item for item in named] + _registries(config):
        tools |= registry
    memory = LocalMemory()
    try:
        if bind_sources is not None:
            memory.on_close(bind_sources(config, tools))
        elif config.values.get("mcp") or config.values.get("openapi"):
            from holdgate.backends._configured_sources import register_sources

            memory.on_close(register_sources(config, tools))
        check_tools(tools)
        setup = _configured(tools, setup_of(gates[0]).options if gates else Options(), config, ledger, name)
        # A guard may be meant for a back end's tool that is yet to come, or for a coding agent's, through the hook.
        check_guards(setup, tools_change=bool(bind_sources or config.values.get("mcp") or _guards_a_host(config)))
    except BaseException:
        memory.close()
        raise
    warn_of_idle_rules(setup)
    if config.ledger and config.trusted:
        note_own_ledger(config.folder, config.ledger)
    if bind_sources is not None:  # A gateway's calls belong where its client works, wherever its settings lie.
        setup = setup._replace(door=Door.GATEWAY, project=project_of())
    return gate_of(setup._replace(memory=memory))


def _registries(config: Config) -> list[Registry]:
    registries: list[Registry] = []
    if config.values.get("builtin"):
        from holdgate.builtin._registry import registry_from_config

        registries.append(registry_from_config(config))
    for profile in config.values.get("profiles", ()):
        from holdgate.intent import profile_tools

        registries.append(profile_tools(config.resolve(profile) if profile.endswith(".toml") else profile))
    return registries


def _configured(tools: Registry, given: Options, config: Config, ledger: str | None, name: str | None) -> Setup:
    """Lay the file's settings over a gate's. What both set, and differently, is an error: neither may be ignored."""
    values = config.values
    clashes = {
        "permissions": given.policy and "permissions" in values and origin_of(given.policy) != config.path,
        "ledger": given.ledger and config.ledger not in (None, given.ledger),
        "name": given.name and values.get("name", given.name) != given.name,
    }
    if key := next((key for key, clash in clashes.items() if clash), None):
        raise config.error((key,), "the Gate that `tools` names sets this too; keep only one of the two")
    options = given._replace(
        policy=given.policy or configured_policy(config),
        ledger=ledger or config.ledger or given.ledger,
        name=given.name or values.get("name") or name,
        limits=given.limits._replace(**values.get("limits", {})),
        guards=(*given.guards, *_guards(config)),
        on_hold=(*given.on_hold, *on_hold_of(config)),
        on_event=(*given.on_event, *on_event_of(config)),
        **values.get("approvals", {}),
    )
    code = loaded_files(config.folder) if config.code else []
    try:
        protected = [*config.as_trusted().named_files(), *code]
        return make_setup(tools, options, config.folder if config.path else None, protected, project=config.folder)
    except WiringError as error:
        raise config.error((), str(error)) from None


def _guards(config: Config) -> list["Guard"]:
    if not config.values.get("guards"):
        return []
    from holdgate.guards._config import guards_from

    return guards_from(config, partial(import_guard, config) if config.trusted else None)


def _guards_a_host(config: Config) -> bool:
    named = (table.get(key, ()) for table in config.values.get("guards", ()) for key in ("tools", "earlier"))
    tools = (
        parse_rule(text, "deny").tool for rules in named for text in ([rules] if isinstance(rules, str) else rules)
    )
    return any(tool in KINDS or tool.startswith("mcp__") for tool in tools)
