"""Settings that look as if they protect something, and do not."""

import warnings
from collections.abc import Collection

from holdgate.config._load import load_config
from holdgate.core._errors import ConfigError
from holdgate.runtime._setup import Setup

_SETTINGS = {"policy": ("permissions", "policy=Policy.load()"), "ledger": ("ledger", "the same ledger=")}


class UnusedSettings(UserWarning):
    """A gate made in code does not follow the holdgate.toml beside it."""


def warn_of_idle_rules(setup: Setup) -> None:
    """A rule that names no known tool or argument protects nothing, so its author is told."""
    catalog = setup.tools._catalog
    for message in setup.policy._unknown_rules([entry.subject for entry in catalog.entries], catalog.arguments()):
        warnings.warn(message, stacklevel=3)


def warn_of_unused_settings(path: str, given: Collection[str]) -> None:
    """The command would follow the file's rules and ledger, and the application silently would not."""
    try:
        values = load_config(path).values
    except ConfigError:
        return
    for option, (key, cure) in _SETTINGS.items():
        if values.get("tools") and key in values and option not in given:
            message = f"{path} sets `{key}`, which this Gate does not follow; use load_gate(), or pass {cure}"
            warnings.warn(message, UnusedSettings, stacklevel=3)
