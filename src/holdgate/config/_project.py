"""What a project is. Calls are recorded, undone and trusted by project, so every door asks here."""

import os
from contextlib import suppress

FILE_NAME = "holdgate.toml"


def project_of(folder: str | os.PathLike[str] = ".") -> str:
    """The nearest folder with a holdgate.toml or a git work tree, or else the folder itself, as a real path."""
    return marked_project(folder) or os.path.realpath(folder)


def has_config(folder: str) -> bool:
    """Whether a folder has a holdgate.toml. An empty, read-only one is what a host's sandbox puts in place of none."""
    try:
        status = os.lstat(os.path.join(folder, FILE_NAME))
    except (OSError, ValueError):
        return False
    return bool(status.st_size or status.st_mode & 0o200)


def marked_project(folder: str | os.PathLike[str]) -> str | None:
    """The nearest folder with a holdgate.toml or a git work tree.

    Home is passed over for the folders below it: dotfiles or settings there do not make them all one project.
    """
    start = here = os.path.realpath(folder)
    while not (has_config(here) or os.path.lexists(os.path.join(here, ".git"))):
        here, child = os.path.split(here)
        if not child:
            return None
    return None if start != here == os.path.realpath(os.path.expanduser("~")) else here


def pointed_at(path: str) -> str:
    """The real path that one of git's pointers holds, such as a `.git` file or `commondir`. `""` if git finds none."""
    folder, name = os.path.split(path)
    label = b"gitdir:" if name == ".git" else b""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                if (text := file.read(5000)).startswith(label):
                    return os.path.realpath(os.path.join(folder, os.fsdecode(text.removeprefix(label).strip())))
    return ""
