"""Finding the program that makes a gate. Its project names the gate, whichever folder it is started in."""

import os
import sys
import sysconfig
import traceback
from contextlib import suppress
from functools import cache

from holdgate.config._load import find_config, load_config
from holdgate.config._project import marked_project
from holdgate.config._trust import note_own_ledger
from holdgate.core._errors import ConfigError
from holdgate.core._paths import within

sysconfig.get_config_vars()  # Before Python 3.12, its first call fails if threads make it together.


def calling_file() -> str | None:
    """The real path of the first caller outside installed packages. A prompt or a notebook has none."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        name = frame.f_code.co_filename
        if not name.startswith("<") and not _is_installed(name) and os.path.isfile(name):
            return os.path.realpath(name)
    return None


def project_of_file(file: str) -> str:
    """A program's project. Some hosts make an application's folder the home, so a holdgate.toml there counts too."""
    folder = os.path.dirname(file)
    return marked_project(folder) or os.path.dirname(find_config(folder) or file)


def note_ledger_of(file: str, url: str) -> None:
    """Let the command find a program's calls without importing it, if its holdgate.toml names it or its ledger."""
    with suppress(ConfigError):
        config = load_config(os.path.dirname(file))
        whole = config.as_trusted()
        if not config.trusted and (url == whole.ledger or any(within(file, named) for named in whole.named_files())):
            note_own_ledger(config.folder, url)


def _is_installed(file: str) -> bool:
    *folders, _ = file.split(os.sep)
    return file.startswith(_installed_folders()) or not {"site-packages", "dist-packages"}.isdisjoint(folders)


@cache
def _installed_folders() -> tuple[str, ...]:
    """Those of holdgate, of the standard library, and of the scripts that start packages, such as `uvicorn`."""
    scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    folders = [os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__), *scripts]
    return tuple({spelling + os.sep for folder in folders for spelling in (folder, os.path.realpath(folder))})
