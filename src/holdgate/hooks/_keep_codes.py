"""One-time codes, each of which lets one rehearsal be kept.

The hook answers before the host has made up its mind, so it keeps nothing itself. It gives the host a command that
holds a code. The secret half is in that command and in the state folder, which rehearsals cannot see.
"""

import json
import os
from contextlib import suppress
from typing import Any

from holdgate.config._locations import state_folder
from holdgate.core._errors import HoldgateError
from holdgate.core._ids import is_id


def issue_code(record_id: str, contents: dict[str, Any]) -> str:
    secret = os.urandom(12).hex()
    os.makedirs(folder := _folder(record_id), mode=0o700)
    with open(os.path.join(folder, secret), "x", encoding="ascii") as file:
        json.dump(contents, file)
    return f"{record_id}-{secret}"


def use_code(code: str) -> dict[str, Any]:
    """What a code was issued with. Of several processes that try at once, one gets it."""
    record_id, _, secret = code.partition("-")
    if is_id(record_id) and secret.isascii() and secret.isalnum():
        with suppress(FileNotFoundError), open(path := os.path.join(_folder(record_id), secret), "rb") as file:
            os.remove(path)
            void_code(record_id)
            return dict(json.load(file))
    raise HoldgateError("no rehearsal waits under this code, so nothing was kept; run the command itself again")


def void_code(record_id: str) -> None:
    with suppress(FileNotFoundError):
        for name in os.listdir(folder := _folder(record_id)):
            os.remove(os.path.join(folder, name))
        os.rmdir(folder)


def _folder(record_id: str) -> str:
    return os.path.join(state_folder(), "codes", record_id)
