"""Asking git about a repository, in a way that changes nothing and runs none of its hooks or filters."""

import os
from functools import cached_property

from holdgate.core._text import quote

_SECONDS = 5
_INERT = ("core.fsmonitor=false", "core.hooksPath=/dev/null", "core.quotePath=false", "diff.autoRefreshIndex=false")
_ENVIRONMENT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


class NoAnswer(Exception):
    """git is missing, or took too long."""


class Repository:
    """The repository that git finds from `folder`. Whatever asks git raises `NoAnswer`, but `text` and `names`."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    @cached_property
    def settings(self) -> list[tuple[str, str]]:
        """Every setting that git obeys there, the strongest last."""
        entries = (self._run(["config", "--list", "-z"]) or "").split("\0")[:-1]
        return [(key, value if given else "true") for key, given, value in (each.partition("\n") for each in entries)]

    def setting(self, key: str) -> str:
        """A setting's value. `key` has its section and its last name in lower case."""
        return next((value for each, value in reversed(self.settings) if each == key), "")

    def is_on(self, key: str) -> bool:
        return self.setting(key).lower() not in ("", "false", "no", "off", "0")

    def subsections(self, section: str, *names: str) -> list[str]:
        """The subsections that set one of some names, such as the remotes that have a `url`."""
        keys = (key.partition(".") for key, _ in self.settings)
        found = (rest.rpartition(".") for first, _, rest in keys if first == section)
        return list(dict.fromkeys(middle for middle, _, name in found if middle and name in names))

    def ask(self, *arguments: str) -> str | None:
        """What git prints, or None if it fails."""
        filters = self.subsections("filter", "clean", "smudge", "process")
        if any("=" in name for name in filters):
            raise NoAnswer("one of git's filters cannot be switched off")
        off = [f"filter.{name}.{key}=" for name in filters for key in ("clean", "smudge", "process", "required")]
        return self._run([*(word for setting in (*_INERT, *off) for word in ("-c", setting)), *arguments])

    def text(self, *arguments: str) -> str:
        """What git prints, less the last line break. Without an answer, it is empty."""
        try:
            return (self.ask(*arguments) or "").rstrip("\n")
        except NoAnswer:
            return ""

    def names(self, subcommand: str, *arguments: str) -> list[str]:
        """What a subcommand lists under `-z`. Without an answer, that is nothing."""
        return self.text(subcommand, "-z", *arguments).split("\0")[:-1]

    def entries(self, subcommand: str, *arguments: str) -> list[str]:
        """What a subcommand lists under `-z`. If it fails there is no answer."""
        if (printed := self.ask(subcommand, "-z", *arguments)) is None:
            raise NoAnswer(f"git {subcommand} fails in {quote(self.folder)}")
        return printed.split("\0")[:-1]

    def _run(self, arguments: list[str]) -> str | None:
        import subprocess  # Most of the hook's events ask git nothing.

        try:
            done = subprocess.run(
                ["git", "-C", self.folder, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=os.environ | _ENVIRONMENT,
                timeout=_SECONDS,
                check=False,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise NoAnswer(f"git gives no answer about {quote(self.folder)}") from error
        return None if done.returncode else os.fsdecode(done.stdout)
