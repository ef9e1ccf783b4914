"""Finding and loading holdgate.toml. Nothing here imports the code that the file names."""

import os
from typing import Any, NamedTuple

from holdgate.config._files import parse_toml, read_text
from holdgate.config._keys import KEYS
from holdgate.config._locations import ledger_url, shown_url, sqlite_path
from holdgate.config._project import FILE_NAME, has_config
from holdgate.config._shape import Document, Keys
from holdgate.config._trust import harmless_part, is_trusted, own_ledgers, powers
from holdgate.core._errors import ConfigError

LOCK_NAME = "holdgate.lock"


class Config(NamedTuple):
    """A checked holdgate.toml, or the empty one of a folder that has none."""

    folder: str
    """Relative paths in the file start here."""
    values: dict[str, Any]
    """What counts."""
    document: Document | None = None
    written: dict[str, Any] | None = None
    """All that the file says, if it is not trusted."""

    @property
    def trusted(self) -> bool:
        return self.written is None

    def as_trusted(self) -> "Config":
        return self if self.written is None else Config(self.folder, self.written, self.document)

    def left_out(self, *keys: str) -> list[str]:
        """What the file, or these keys of it, would do if it were trusted."""
        return [
            power
            for key, value in (self.written or {}).items()
            if (not keys or key in keys) and not (key == "ledger" and key in self.values)
            for power in powers(key, value)
        ]

    def untrusted_words(self, powers: list[str]) -> str:
        """Name what is left out, with the cure."""
        listed = "; ".join(powers)
        return f"{self.folder} is not trusted, so its files may not: {listed}. To let them, run `holdgate trust` there"

    @property
    def path(self) -> str | None:
        return self.document.origin if self.document else None

    def error(self, keys: Keys, message: str) -> ConfigError:
        """An error that names the file and line of a key."""
        return self.document.error(keys, message) if self.document else ConfigError(message)

    def resolve(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.folder, os.path.expanduser(path)))

    @property
    def ledger(self) -> str | None:
        """The ledger that the file names, as a URL."""
        return ledger_url(self.values["ledger"], self.folder) if "ledger" in self.values else None

    @property
    def lock(self) -> str:
        return self.resolve(self.values.get("lock", LOCK_NAME))

    @property
    def code(self) -> list[str]:
        """The Python objects that the file names, each as `MODULE:NAME`."""
        return [
            *self.values.get("tools", ()),
            *(each["use"] for each in self.values.get("guards", ()) if "use" in each),
        ]

    def named_files(self) -> list[str]:
        """The files that make up this project's gate, whether they exist yet or not."""
        files = [self.lock, *filter(None, [self.path, sqlite_path(self.ledger or "")])]
        for entry in self.code:
            module = entry.rpartition(":")[0] or entry
            stem = module.replace(".", os.sep)
            files += [module] if module.endswith(".py") else [f"{stem}.py", stem, f"src/{stem}.py", f"src/{stem}"]
        files += [entry for entry in self.values.get("profiles", ()) if entry.endswith(".toml")]
        specs = (source.get("spec", "") for source in self.values.get("openapi", {}).values())
        files += [spec for spec in specs if spec and "://" not in spec]
        files += filter(None, [self.values.get("gateway", {}).get("servers")])
        return [self.resolve(file) for file in files]


def find_config(start: str | os.PathLike[str] | None = None) -> str | None:
    """The nearest holdgate.toml in or above `start`, which is by default the current folder."""
    folder = os.path.realpath(start or os.getcwd())
    while not has_config(folder):
        folder, child = os.path.split(folder)
        if not child:
            return None
    return os.path.join(folder, FILE_NAME)


def load_config(path: str | os.PathLike[str] | None = None, *, runs_tools: bool = False) -> Config:
    """Load the given file, or the nearest holdgate.toml in or above the given folder, or the current one.

    Of a file that is only found, no more counts than the user's trust allows. Whoever names the file, or `runs_tools`
    of the project on purpose, has chosen all of it.
    """
    if path is not None and not os.path.isdir(path):
        return _read(path)
    config = _read(found) if (found := find_config(path)) else Config(os.path.realpath(path or "."), {})
    if runs_tools or is_trusted(config.folder):
        return config
    values = harmless_part(config.values)
    if config.ledger and shown_url(config.ledger) in own_ledgers(config.folder):
        values["ledger"] = config.values["ledger"]
    return config._replace(values=values, written=config.values)


def _read(path: str | os.PathLike[str]) -> Config:
    folder, name = os.path.split(os.path.abspath(path))
    folder = os.path.realpath(folder)
    document = Document(os.path.join(folder, name), read_text(path))
    values = parse_toml(document.text, document.origin)
    document.check(values, KEYS)
    return Config(folder, values, document)
