"""Runs git's plumbing in a user's repository, and finds repositories and what they ignore.

Only commands that apply no filter are run, with hooks, the file monitor and the network off. So none of a repository's
settings can start a program.
"""

import os
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

from holdgate.changes._model import ChangesError
from holdgate.changes._store_folder import make_folder
from holdgate.config._files import write_whole
from holdgate.config._project import pointed_at

_INHERITED = ("PATH", "HOME", "XDG_CONFIG_HOME", "DEVELOPER_DIR", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")
_QUIET = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_COMMITTER_NAME": "holdgate",
    "GIT_COMMITTER_EMAIL": "holdgate@localhost",
    "LC_ALL": "C",
}
_NO_PROGRAMS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")


class GitFailed(ChangesError):
    """Git is missing, or refused."""


def git(folder: str, arguments: Sequence[str], given: bytes = b"", *, tree: str = "", fine: int = 0) -> bytes:
    """What git prints for the repository in `folder`. `fine` is an exit code that is no failure."""
    import subprocess

    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment |= {**_QUIET, "GIT_DIR": folder, "GIT_WORK_TREE": tree or folder}
    try:
        done = subprocess.run(
            [_program(), *_NO_PROGRAMS, *arguments], input=given, capture_output=True, env=environment, cwd=tree or "/"
        )
    except OSError as error:
        raise GitFailed(f"git cannot be started: {error.strerror}") from None
    if done.returncode not in (0, fine):
        raise GitFailed(f"git failed: {done.stderr[:300].decode(errors='replace').strip()}")
    return done.stdout


def work_tree_of(folder: str) -> str:
    """The git work tree that a folder is in, or `""`."""
    return next((each for each in _project_folders(folder) if git_folders_of(each)), "")


def git_folders_of(tree: str) -> list[str]:
    """Where git keeps a work tree's own state, and that which it shares with others."""
    own = pointed_at(f"{tree}/.git") or os.path.realpath(f"{tree}/.git")
    folders = (own, pointed_at(f"{own}/commondir"))
    return [folder for folder in folders if folder and os.path.isfile(f"{folder}/HEAD")]


def ignored(paths: Collection[str]) -> set[str]:
    """Those of the paths that git ignores. Outside a repository, `.gitignore` files still count."""
    by_root: dict[str, list[str]] = {}
    root_of = cache(lambda folder: work_tree_of(folder) or _outermost_rules(folder))
    for path in paths:
        if root := root_of(path.rpartition("/")[0] or "/"):
            by_root.setdefault(root, []).append(path[len(root) + 1 :])
    found: set[str] = set()
    for root, names in by_root.items():
        folder = f"{root}/.git" if git_folders_of(root) else _empty_repository()
        given = os.fsencode("".join(f"./{name}\0" for name in names))
        with suppress(GitFailed):
            output = git(folder, ["check-ignore", "-z", "--stdin"], given, tree=root, fine=1)
            found.update(root + name[1:] for name in os.fsdecode(output).split("\0")[:-1])
    return found


def tracked(tree: str, patterns: Sequence[str]) -> list[str]:
    """The names that a work tree or its submodules track and that match a pattern, in which `*` matches slashes."""
    with suppress(GitFailed):
        names = git(f"{tree}/.git", ["ls-files", "-z", "--recurse-submodules", "--", *patterns], tree=tree)
        return os.fsdecode(names).split("\0")[:-1]
    return []


def missing_object(folder: str, ids: Mapping[str, str]) -> str:
    """Says which of the objects that `ids` maps to a path is not in a repository, if any is."""
    if not ids:
        return ""
    answers = git(folder, ["cat-file", "--batch-check"], "".join(f"{id}\n" for id in ids).encode()).decode()
    return next((line.split()[0] for line in answers.splitlines() if line.endswith(" missing")), "")


def is_partial(folder: str) -> bool:
    """Whether a repository was fetched with a filter, and so lacks files that are not checked out."""
    packs = f"{folder}/objects/pack"
    return os.path.isdir(packs) and any(name.endswith(".promisor") for name in os.listdir(packs))


def git_folder_of_object(path: str) -> str:
    """The git folder whose objects a path is among, or `""`."""
    start = path.find("/.git/")
    end = path.find("/objects/", start) if start >= 0 else -1
    # A branch may be called objects/x, and `alternates` is a setting.
    return "" if end < 0 or "/refs/" in path[start : end + 1] or path.endswith("alternates") else path[:end]


def is_index(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return name == "index" and (".git/" in path or "/.bare/" in path or os.path.lexists(f"{folder}/HEAD"))


def _project_folders(folder: str) -> Iterator[str]:
    """A folder and those around it, short of a home or a folder that all users share, such as /tmp."""
    home = os.path.realpath(os.path.expanduser("~"))
    while folder not in ("/", home):
        with suppress(OSError):
            if os.stat(folder).st_mode & stat.S_ISVTX:
                return
        yield folder
        folder = os.path.dirname(folder)


def _outermost_rules(folder: str) -> str:
    return min((each for each in _project_folders(folder) if os.path.exists(f"{each}/.gitignore")), default="")


def _empty_repository() -> str:
    folder = make_folder("empty.git")
    if not os.path.exists(head := os.path.join(folder, "HEAD")):
        for name in ("objects", "refs"):
            os.makedirs(os.path.join(folder, name), exist_ok=True)
        write_whole(head, b"ref: refs/heads/none\n")
    return folder


def _program() -> str:
    """Find git. Relative folders on the PATH are passed over, since they would let a project bring its own."""
    folders = filter(os.path.isabs, os.get_exec_path())
    if found := next((path for folder in folders if os.access(path := f"{folder}/git", os.X_OK)), None):
        return found
    raise GitFailed("git is not installed, and it takes git to put a branch back; install it")
