"""The built-in tools as a registry, with those that other packages add."""

import os
import threading
import warnings
from collections.abc import Iterable
from typing import Any, Literal

from holdgate.builtin._bash import Bash, bash_tool
from holdgate.builtin._commands import TASK_OUTPUT, TASK_STOP
from holdgate.builtin._edit import EDIT, WRITE
from holdgate.builtin._question import ASK_USER_QUESTION
from holdgate.builtin._read import READ
from holdgate.builtin._skill import skill_tool
from holdgate.builtin._tasks import TASK_TOOLS
from holdgate.builtin._web._fetch import webfetch_tool
from holdgate.config._keys import CONFINE
from holdgate.config._load import Config
from holdgate.core._errors import WiringError, describe
from holdgate.core._text import quote, suggest
from holdgate.core.registries._registry import Registry
from holdgate.policy._policy import listed

ENTRY_POINTS = "holdgate.tools"

_lock = threading.RLock()
_default: Registry | None = None


def builtin_registry(
    tools: Iterable[str] | None = None,
    *,
    confine: Literal["auto", "required", "off"] = "auto",
    hidden_env: Iterable[str] = (),
    private_hosts: Iterable[str] = (),
    skill_folders: Iterable[str | os.PathLike[str]] | None = None,
    rehearse: bool = False,
) -> Registry:
    """A new registry of the built-in tools. The settings are those of `[builtin]` in holdgate.toml.

    Args:
        tools: The names to keep. By default all, with those of the entry-point group `holdgate.tools`.
        confine: Whether read-only commands run under Landlock: where the kernel has it, or else not at all, or never.
        hidden_env: Variables that commands do not inherit, besides `HOLDGATE_*`. A star matches anything.
        private_hosts: Names, addresses and networks that WebFetch may reach although they are not public.
        skill_folders: Where skills are. By default `.claude/skills` and `.agents/skills`, in the project and at home.
        rehearse: Whether a command runs on a copy-on-write view, and is judged by what it changed there.
    """
    if confine not in CONFINE:
        raise WiringError(f"confine: {quote(str(confine))} is not known; {suggest(str(confine), sorted(CONFINE))}")
    if not isinstance(rehearse, bool):
        raise WiringError(f"rehearse is {rehearse!r}; give True or False")
    hidden_env = list(listed(hidden_env, "hidden_env"))
    if rehearse:
        from holdgate.builtin._bash_rehearsing import rehearsing_bash_tool

        bash = rehearsing_bash_tool(confine, hidden_env)
    else:
        bash = bash_tool(Bash(confine, hidden_env))
    fetch = webfetch_tool(listed(private_hosts, "private_hosts"))
    skill = skill_tool(None if skill_folders is None else listed(skill_folders, "skill_folders"))
    registry = Registry([READ, EDIT, WRITE, bash, TASK_OUTPUT, TASK_STOP, fetch, *TASK_TOOLS, skill, ASK_USER_QUESTION])
    registry.alias("BashOutput", "TaskOutput")
    registry.alias("KillShell", "TaskStop")
    wanted = None if tools is None else list(listed(tools, "tools"))
    if wanted is None or not all(name in registry for name in wanted):
        registry = _with_plugins(registry)
    return registry if wanted is None else _keep(registry, wanted)


def default_registry() -> Registry:
    """This process's one shared registry. It starts as `builtin_registry()`."""
    global _default
    with _lock:
        if _default is None:
            _default = builtin_registry()
        return _default


def set_default_registry(registry: Registry) -> None:
    """Have `default_registry()` return this one, as a test may want."""
    global _default
    if not isinstance(registry, Registry):
        raise WiringError(f"{type(registry).__name__} is not a registry; give a Registry or a ToolSet")
    with _lock:
        _default = registry


def reset_default_registry() -> None:
    """Have `default_registry()` start afresh."""
    global _default
    with _lock:
        _default = None


def _with_plugins(registry: Registry) -> Registry:
    from importlib.metadata import entry_points

    for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        try:
            registry |= _as_registry(point.load())
        except Exception as error:
            # One broken package must not take every gate on the machine with it.
            where = f"the {ENTRY_POINTS} entry point {point.name!r} ({point.value})"
            warnings.warn(f"{where} is left out: {describe(error)}", stacklevel=3)
    return registry


def _as_registry(found: Any) -> Registry:
    if callable(found):
        found = found()
    return found if isinstance(found, Registry) else Registry(found if isinstance(found, Iterable) else [found])


def _keep(registry: Registry, names: list[str]) -> Registry:
    kept: set[str] = set()
    for name in names:
        tool = registry.get(name)
        if tool is None:
            raise WiringError(f"{quote(name)} is not a built-in tool; {suggest(name, registry.names())}")
        kept.add(tool.name)
    for name in set(registry.names()) - kept:
        registry.unregister(name)
    return registry


def registry_from_config(config: Config) -> Registry:
    value = config.values["builtin"]
    settings: dict[str, Any] = {**value} if isinstance(value, dict) else {} if value is True else {"tools": value}
    if "skill_folders" in settings:
        settings["skill_folders"] = [config.resolve(folder) for folder in settings["skill_folders"]]
    if secret := config.values.get("webhook", {}).get("secret_env"):
        settings["hidden_env"] = [*settings.get("hidden_env", ()), secret]
    try:
        return builtin_registry(**settings)
    except WiringError as error:
        raise config.error(("builtin",), str(error)) from None
