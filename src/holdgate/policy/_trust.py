"""The folders whose own allow rules count. Each is one file in the state folder, so writers never clash."""

import os

from holdgate.config._load import state_folder
from holdgate.core._errors import ConfigError

_MARK = ".holdgate-trusted"


def _store() -> str:
    return os.path.join(state_folder(), "trusted")


def _mark(folder: str) -> str:
    return os.path.join(_store(), os.path.realpath(folder).lstrip("/"), _MARK)


def is_trusted(folder: str) -> bool:
    """Trust is for one folder: a repository cloned below it does not inherit it."""
    return os.path.isfile(_mark(folder))


def set_trust(folder: str, trusted: bool) -> None:
    mark = _mark(folder)
    try:
        if trusted:
            os.makedirs(state_folder(), mode=0o700, exist_ok=True)
            os.makedirs(os.path.dirname(mark), exist_ok=True)
            open(mark, "w").close()
        elif os.path.exists(mark):
            os.remove(mark)
    except OSError as error:
        raise ConfigError(f"{mark}: cannot record the trust: {error.strerror}; check the folder's rights") from None


def trusted_folders() -> list[str]:
    store = _store()
    return sorted(folder[len(store) :] or "/" for folder, _, files in os.walk(store) if _MARK in files)
