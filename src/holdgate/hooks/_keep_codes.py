"""One-time codes, each of which lets the wrapper take up one recorded call.

The hook answers before the host has made up its mind, so it runs and keeps nothing itself. It gives the host a command
that holds a code: the path of a file in the state folder, which rehearsals cannot see.
"""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from holdgate.config._locations import state_folder
from holdgate.core._errors import HoldgateError

CODE = r"/codes/[0-9a-f]{16}/[0-9a-f]{24}\b"
"""The pattern of a code's end."""
OWN_SETTINGS = r"HOME$|HOLDGATE_|XDG_(STATE|CONFIG)_HOME$|CLAUDE_(CONFIG|PROJECT)_DIR$|CODEX_HOME$"
"""The variables by which holdgate finds its rules and state. A code carries the hook's, whatever the shell has."""
_IN_USE = "in-use"


def issue_code(record_id: str, contents: dict[str, Any]) -> str:
    os.makedirs(folder := _folder(record_id), mode=0o700)
    with open(code := os.path.join(folder, os.urandom(12).hex()), "x", encoding="ascii") as file:
        json.dump(contents, file)
    return code


@contextmanager
def using_code(code: str) -> Iterator[dict[str, Any]]:
    """Give what a code was issued with. Of several processes that try at once, one gets it."""
    in_use = os.path.join(os.path.dirname(code), _IN_USE)
    with ExitStack() as stack:
        try:
            if not re.search(f"{CODE}$", code):
                raise FileNotFoundError
            file = stack.enter_context(open(code, "rb"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rename(code, in_use)
        except OSError:
            raise HoldgateError("this code is used up or void, so nothing ran; send the same command again") from None
        stack.callback(_remove, in_use)
        yield dict(json.load(file))


def has_been_taken_up(command: str) -> bool:
    """Whether a command is a wrapper whose code is gone. The wrapper then ends the call, or it was ended before."""
    found = re.search(f" (/\\S*{CODE})$| '(/[^'\n]*{CODE})'$", command[-5000:])
    return bool(found and not os.path.exists(found[1] or found[2]))


def void_code(record_id: str) -> bool:
    """Make a call's code useless. False if a wrapper that still runs has used it, and will end the call itself."""
    with suppress(FileNotFoundError):
        for name in set(os.listdir(_folder(record_id))) - {_IN_USE}:
            os.remove(os.path.join(_folder(record_id), name))
    try:
        with suppress(FileNotFoundError), open(in_use := os.path.join(_folder(record_id), _IN_USE), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    _remove(in_use)
    return True


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)
    with suppress(FileNotFoundError):
        os.rmdir(os.path.dirname(path))


def _folder(record_id: str) -> str:
    return os.path.join(state_folder(), "codes", record_id)
