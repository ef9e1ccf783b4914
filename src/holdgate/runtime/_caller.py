"""Finding the program that makes a gate. Its project names the gate, whichever folder it is started in."""

import os
import sys
import sysconfig
import traceback
from functools import cache

from holdgate.config._load import find_config
from holdgate.config._project import marked_project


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


def _is_installed(file: str) -> bool:
    *folders, _ = file.split(os.sep)
    return file.startswith(_installed_folders()) or not {"site-packages", "dist-packages"}.isdisjoint(folders)


@cache
def _installed_folders() -> tuple[str, ...]:
    """Those of holdgate, of the standard library, and of the scripts that start packages, such as `uvicorn`."""
    scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    folders = [os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__), *scripts]
    return tuple({spelling + os.sep for folder in folders for spelling in (folder, os.path.realpath(folder))})
