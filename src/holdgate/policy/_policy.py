"""`Policy`: rules, a mode and working folders."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

from holdgate.config._load import Config, load_config
from holdgate.core._errors import WiringError
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._rule import EFFECTS, Effect, parse_rule


class Policy:
    """Permission rules. Deny beats ask, which beats allow and the mode; nothing lifts an irreversible call.

    `programs` extends the table of shell programs, in the shape of `[permissions.programs]`.
    """

    _origin: str | None = None

    def __init__(
        self,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        deny: Iterable[str] = (),
        mode: str = "tiered",
        additional_directories: Iterable[str | os.PathLike[str]] = (),
        *,
        programs: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        given: dict[Effect, Iterable[str]] = {"deny": deny, "ask": ask, "allow": allow}
        rules = (parse_rule(text, effect) for effect in EFFECTS for text in listed(given[effect], effect))
        directories = map(os.fspath, listed(additional_directories, "additional_directories"))
        self._rulebook = Rulebook(rules, mode, directories, programs)

    @property
    def mode(self) -> str:
        return self._rulebook.mode

    @property
    def additional_directories(self) -> tuple[str, ...]:
        return self._rulebook.directories

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """The policy of a holdgate.toml or of a folder, by default the current one, with Claude Code's settings."""
        return _following(cls(), load_config(path, runs_tools=True))

    def __repr__(self) -> str:
        rules = self._rulebook.rules
        lists = (f"{effect}={[rule.text for rule in rules if rule.effect == effect]}" for effect in EFFECTS[::-1])
        return f"Policy({', '.join(lists)}, mode={self.mode!r})"


AnyPolicy = TypeVar("AnyPolicy", bound=Policy)


def rulebook_of(policy: Policy) -> Rulebook:
    return policy._rulebook


def configured_policy(config: Config) -> Policy:
    return _following(Policy(), config)


def origin_of(policy: Policy) -> str | None:
    """The holdgate.toml that a policy was loaded from, if any."""
    return policy._origin


def _following(policy: AnyPolicy, config: Config) -> AnyPolicy:
    from holdgate.policy._settings._gather import gather

    policy._rulebook, policy._origin = gather(config).rulebook(), config.path
    return policy


def listed(items: Iterable[Any], name: str) -> Iterable[Any]:
    """A setting that takes a list. One text in its place is refused, since it would pass for its letters."""
    if isinstance(items, str | os.PathLike):
        raise WiringError(f"{name} takes a list; write {name}=[{str(items)!r}]")
    return items
