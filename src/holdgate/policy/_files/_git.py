"""Where a repository keeps its data, and which of it ordinary work changes."""

import os
import re

from holdgate.config._project import pointed_at
from holdgate.policy._rules._paths import start_of

_ORDINARY = (
    r"(objects(?!/info/(http-)?alternates)|refs|logs|reftable|rr-cache|rebase-merge|rebase-apply|sequencer|lfs)(/.*)?"
    r"|[A-Z_]+|(index|packed-refs|shallow|HEAD)(\.lock)?|sharedindex\.\w+|gc\.(log|pid)"
    r"|info/(refs|exclude|sparse-checkout)"
)
_REMOTE = r"(?m)^\[remote [^\[]*?\surl = (?:file://)?(.+?)(?:/?\.git)?/?$"
_RUNS_PROGRAMS = frozenset({"config", "config.worktree", "hooks", "attributes", "commondir", "gitdir", "alternates"})


def is_ordinary_work(name: str) -> bool:
    """Whether a path within a git folder holds only history or state. Anything else could make git run a program."""
    names = name.split("/")
    if "/.git/" in f"/{name.casefold()}/" or name.casefold() in _RUNS_PROGRAMS:
        return False
    if re.fullmatch(_ORDINARY, name):
        return True
    # A submodule's name may hold slashes, so it cannot be told where its own folder starts.
    if names[0] not in ("worktrees", "modules") or not _RUNS_PROGRAMS.isdisjoint(names):
        return False
    return any(re.fullmatch(_ORDINARY, "/".join(names[at:])) for at in range(2, len(names)))


def repository_root(folder: str) -> str | None:
    while not os.path.lexists(os.path.join(folder, ".git")):
        folder, child = os.path.split(folder)
        if not child:
            return None
    return folder


def git_folders(root: str) -> list[str]:
    """The real git folder of a checkout. For a linked worktree, the one that it shares comes last."""
    own = pointed_at(path := os.path.join(root, ".git")) or os.path.realpath(path)
    if not os.path.isfile(os.path.join(own, "HEAD")):
        return []
    return [own, *filter(None, [pointed_at(f"{own}/commondir")])]


def main_checkout(root: str) -> str:
    """The checkout that a linked worktree was made from. Any other checkout is its own."""
    folders = git_folders(root)
    if len(folders) < 2 or os.path.basename(folders[1]) != ".git":
        return root
    # Anyone can write a `.git` file, so the repository must name this worktree in turn.
    back = pointed_at(f"{folders[0]}/gitdir")
    registered = os.path.dirname(folders[0]) == f"{folders[1]}/worktrees" and back == os.path.realpath(f"{root}/.git")
    return os.path.dirname(folders[1]) if registered else root


def checkouts(root: str) -> list[str]:
    """The main checkout of a repository, and then its linked worktrees."""
    main = main_checkout(root)
    listing = f"{main}/.git/worktrees"
    names = sorted(os.listdir(listing)) if os.path.isdir(listing) else []
    linked = [os.path.dirname(file) for name in names if (file := pointed_at(f"{listing}/{name}/gitdir"))]
    return [main, *(folder for folder in linked if folder != main and main_checkout(folder) == main)]


def is_copy(root: str, original: str) -> bool:
    """Whether two checkouts hold one project: as worktrees of one repository, as clone and origin, or as two clones."""
    return not _origins(root).isdisjoint(_origins(original))


def _origins(root: str) -> set[str]:
    """A checkout's repository, and its remotes: each as a real folder, or as the last two names of its address."""
    found = {os.path.realpath(main_checkout(root))}
    for shared in git_folders(root)[-1:]:
        for url in re.findall(_REMOTE, start_of(f"{shared}/config")):
            is_local = url.startswith(("/", "."))
            found.add(os.path.realpath(os.path.join(root, url)) if is_local else "/".join(re.split("[:/]", url)[-2:]))
    return found


def has_branch(folder: str, name: str) -> bool:
    """Whether the repository around `folder` is seen to have a branch of this name."""
    root = repository_root(folder)
    if root is None or name.startswith((".", "/")) or "/." in name:
        return False
    for shared in git_folders(root)[-1:]:
        if os.path.isfile(f"{shared}/refs/heads/{name}"):
            return True
        if os.path.isfile(packed := f"{shared}/packed-refs"):
            with open(packed, "rb") as lines:
                return any(line.endswith(os.fsencode(f" refs/heads/{name}\n")) for line in lines)
    return False
