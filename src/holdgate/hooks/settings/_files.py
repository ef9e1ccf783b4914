"""Changing a host's settings files, so that every change can be taken back and the rest stays as it was written."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from holdgate.config._files import parse_toml, read_text, write_whole
from holdgate.config._json_text import with_values, without_comments
from holdgate.config._locations import state_folder
from holdgate.config._shape import Document, Shape
from holdgate.core._errors import ConfigError
from holdgate.policy._settings._claude import parse_settings

Json = dict[str, Any]


class SettingsFile:
    """A JSON or TOML file, whose `values` can be changed and then saved. An ignore file has its lines as `hidden`."""

    def __init__(self, path: str, *, has_comments: bool) -> None:
        self.path = path
        self.text = read_text(path) if os.path.lexists(path) else ""
        if path.endswith(".toml"):
            self.values = parse_toml(self.text, path)
        elif path.endswith("ignore"):
            self.values = {"hidden": self.text.splitlines()} if self.text else {}
        else:
            self.values = parse_settings(Document(path, without_comments(self.text) if has_comments else self.text))
        self.as_read = copy.deepcopy(self.values)

    def get(self, *keys: str) -> Any:
        value: Any = self.values
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def check(self, shape: Shape) -> None:
        Document(self.path, self.text).check(self.values, shape)

    def make(self, keys: tuple[str, ...], value: Any) -> Json | None:
        """Set a value, or add a list's items. Returns the note by which `take_back` reverses that, if it is new."""
        was = self.get(*keys)
        shape: Shape = [object] if isinstance(value, list) else type(value)
        self.check(reduce(lambda inner, key: {"*": object, key: inner}, reversed(keys), shape))
        new = [item for item in value if item not in (was or ())] if isinstance(value, list) else value
        if new in ([], was):
            return None
        present = next(count for count in range(len(keys), -1, -1) if self.get(*keys[:count]) is not None)
        table = reduce(lambda table, key: table.setdefault(key, {}), keys[:-1], self.values)
        table[keys[-1]] = [*(was or ()), *new] if isinstance(value, list) else value
        return {"path": self.path, "keys": keys, "new": new, "was": was, "present": present}

    def take_back(self, note: Json) -> None:
        """Reverse a setting, except where the user has changed it since."""
        keys, new = note["keys"], note["new"]
        table, now = self.get(*keys[:-1]), self.get(*keys)
        if isinstance(new, list) and isinstance(now, list):
            table[keys[-1]] = [item for item in now if item not in new]
        elif now == new:
            table[keys[-1]] = {} if note["was"] is None else note["was"]
        for count in range(len(keys), note["present"], -1):
            if self.get(*keys[:count]) in ([], {}):
                del self.get(*keys[: count - 1])[keys[count - 1]]

    def save(self) -> None:
        if self.path.endswith("ignore"):
            self.text = "".join(f"{line}\n" for line in self.values.get("hidden", ()))
        else:
            self.text = (_toml_with_values if self.path.endswith(".toml") else with_values)(self.text, self.values)
        _replace_text(self.path, self.text)


class SettingsFiles:
    """One host's files, each read once. Nothing is written before `save`."""

    def __init__(self, *, have_comments: bool) -> None:
        self._have_comments = have_comments
        self._files: dict[str, SettingsFile] = {}

    def __getitem__(self, path: str) -> SettingsFile:
        if (real := os.path.realpath(path)) not in self._files:
            self._files[real] = SettingsFile(path, has_comments=self._have_comments)
        return self._files[real]

    def strongest(self, paths: Iterable[str], *keys: str) -> tuple[Any, str]:
        """A value and its file, from the first of the files that has it."""
        return next(((value, path) for path in paths if (value := self[path].get(*keys)) is not None), (None, ""))

    def changed(self) -> list[SettingsFile]:
        return [file for file in self._files.values() if file.values != file.as_read]


class MadeSettings:
    """The record of what one installation has set and created. It lies in the state folder, out of an agent's reach.

    What an earlier installation has set is taken back in `files` at once, so that only the user's own settings count.
    """

    def __init__(self, host: str, folder: str, files: SettingsFiles) -> None:
        self._path = os.path.join(state_folder(), "installed", os.path.realpath(folder).lstrip("/"), f".{host}.json")
        try:
            record = json.loads(read_text(self._path)) if os.path.exists(self._path) else {}
        except ValueError:
            raise ConfigError(f"{self._path}: the record of what was set is damaged; remove the file") from None
        self._files, self._created = files, record.get("created", [])
        self._texts = {path: texts for path, texts in record.get("texts", {}).items() if _exact_text(path) == texts[1]}
        """Each file as it was before the first installation, and as the latest left it, unless others changed it."""
        self.earlier: list[Json] = record.get("settings", [])
        self.settings: list[Json] = []
        self.stand_ins: list[str] = record.get("stand_ins", [])
        for note in reversed(self.earlier):
            files[note["path"]].take_back(note)

    def save(self, *, is_first: bool = False, is_last: bool = False) -> bool:
        """Write the record and the files, and tell whether any file has changed."""
        changed = self._files.changed()
        self._created += [file.path for file in changed if not os.path.lexists(file.path)]
        if changed:  # If a file cannot be written, the record must cover both what was set and what was to be.
            self._write([*self.earlier, *self.settings])
        for file in changed:
            if is_first and os.path.exists(file.path):
                self._texts[file.path] = [_exact_text(file.path)]
            file.save()
            if file.path in self._created and file.text.strip() in ("", "{}"):
                os.remove(file.path)
                with suppress(OSError):
                    os.rmdir(os.path.dirname(file.path))
        if is_last:  # The files get their very bytes back, with any byte order mark, empty table or odd line end.
            for path, (original, _) in self._texts.items():
                with suppress(OSError):  # Its values are right already.
                    write_whole(os.path.realpath(path), original.encode("latin-1"))
            self._texts, self._created = {}, []
        self._texts = {path: [texts[0], _exact_text(path)] for path, texts in self._texts.items()}
        self._created = [*filter(os.path.lexists, self._created)]
        self._write(self.settings)
        return bool(changed)

    def _write(self, settings: list[Json]) -> None:
        record = {"settings": settings, "created": self._created, "texts": self._texts, "stand_ins": self.stand_ins}
        if any(record.values()):
            with suppress(OSError):  # The next line names the fault.
                os.makedirs(state_folder(), mode=0o700, exist_ok=True)
            _replace_text(self._path, json.dumps(record))
        else:
            with suppress(FileNotFoundError):
                os.remove(self._path)


def _exact_text(path: str) -> str:
    """A file's bytes, in a form that JSON can hold."""
    with suppress(OSError), open(path, encoding="latin-1", newline="") as file:
        return file.read()
    return ""


def _replace_text(path: str, text: str) -> None:
    """Write a file through any link to it, with the line ends that it has."""
    real = os.path.realpath(path)
    try:
        with suppress(FileNotFoundError), open(real, "rb") as file:
            text = text.replace("\n", "\r\n") if file.readline().endswith(b"\r\n") else text
        os.makedirs(os.path.dirname(real), exist_ok=True)
        write_whole(real, text.encode(errors="backslashreplace"), mode=0o600)
    except OSError as error:
        raise ConfigError(f"{path}: cannot write the file: {error.strerror}; check its folder's rights") from None


def _toml_with_values(text: str, values: Json) -> str:
    import tomlkit

    def update(table: Any, new: Mapping[str, Any]) -> None:
        for key in [key for key in table if key not in new]:
            del table[key]
        for key, value in new.items():
            if isinstance(value, dict) and isinstance(table.get(key), dict):
                update(table[key], value)
            elif table.get(key) != value:
                table[key] = value

    update(document := tomlkit.parse(text), values)
    return str(tomlkit.dumps(document)).rstrip("\n") + "\n"
