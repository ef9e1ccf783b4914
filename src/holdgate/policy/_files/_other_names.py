"""Finding the other names of a real path: those that links give it, and those under which git obeys it.

Rules and protected places go by those names too.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from holdgate.core._paths import outermost, within
from holdgate.policy._files._git import git_folders
from holdgate.policy._files._places import GIT, may_be_protected, protected_name, real_home
from holdgate.policy._rules._paths import PathPattern, entries_of, segments_match, start_of

_MOST_HOPS = 40
_MOST_SEARCHED = 100_000
_NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages"})
_SETTINGS = ("config", "config.worktree", "commondir", "hooks")
_MOST_FILES = 20
_LINE = r'(?im)^\s*(?:\[(\w+).*?\])?[ \t]*(?:(hookspath|path)[ \t]*=[ \t]*(?:"(.*?)"|([^#;\n]*)))?'


class Aliases:
    """What git's settings name, and what the links among protected settings lead to, around the working folders."""

    def __init__(self, working: Sequence[str], roots: Sequence[str]) -> None:
        self.named_by_git = [place for root in roots for place in _named_by_settings(root)]
        self._working = working
        self._links = list(_protected_links({real_home(), *working, *roots}))

    def among(self, paths: Collection[str]) -> Iterator[tuple[str, str]]:
        """Those of some real paths that are protected under another name, each with what it is."""
        for name, path in other_names(paths, [*self._links, *self.named_by_git], self._working).items():
            what = GIT if any(within(name, place) for place in self.named_by_git) else protected_name(name)
            if what and "/.git/" not in path:
                yield path, what

    def what(self, path: str) -> str | None:
        """What makes a write to one real path protected, if anything."""
        if any(in_bare_repository([path])):
            return GIT
        return next((what for _, what in self.among([path])), None)


def in_bare_repository(paths: Collection[str]) -> Iterator[tuple[str, str]]:
    """The paths that change or complete the settings of a folder with a `HEAD`, each with that folder.

    git takes such a folder for a repository whatever it is called, even the top of a project whose `.git` is broken.
    """
    endings = ("/HEAD", *_SETTINGS)
    changed = {path for path in paths if (path.endswith(endings) or "/hooks/" in path) and "/.git/" not in path}

    def is_there(path: str) -> bool:
        return path in changed or os.path.lexists(path)

    for path in changed:
        folder, _, name = path.rpartition("/")
        if name == "HEAD" and not os.path.isfile(path) and any(is_there(f"{folder}/{each}") for each in _SETTINGS):
            yield path, folder
        holders = [path[: found.start()] for found in re.finditer("/hooks(?=/)", path)]
        for holder in [*holders, folder] if name in _SETTINGS else holders:
            if is_there(f"{holder}/HEAD"):
                yield path, holder


def _named_by_settings(root: str) -> list[str]:
    """The files that a checkout's settings include, and the folder of hooks that they name. They need not exist."""
    files = [f"{folder}/{name}" for folder in git_folders(root) for name in ("config", "config.worktree")]
    files += map(os.path.expanduser, ["~/.gitconfig", "~/.config/git/config"])
    hooks = []
    for file in files:
        section = ""
        for heading, key, quoted, plain in re.findall(_LINE, start_of(file)):
            section, value = heading.lower() or section, os.path.expanduser(quoted or plain.strip())
            if not value or "\0" in value:
                continue
            if (section, key.lower()) == ("core", "hookspath"):
                hooks.append(os.path.join(root, value))
            elif section in ("include", "includeif") and len(files) < _MOST_FILES:
                files.append(os.path.join(os.path.dirname(file), value))
    return [*files, *hooks]


def steps_to(places: Iterable[str]) -> set[str]:
    """Every real path that is passed on the way to these places. A link at any of them decides where they lie."""
    steps: set[str] = set()
    for place in places:
        real, names, hops = "", os.path.abspath(place).split("/")[::-1], 0
        while names and hops < _MOST_HOPS:
            if (name := names.pop()) == "..":
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                steps.add(step := f"{real}/{name}")
                try:
                    target = os.readlink(step)
                except OSError:
                    real = step
                else:
                    names += target.split("/")[::-1]
                    real, hops = "" if target.startswith("/") else real, hops + 1
    return steps


def leads_into(pattern: PathPattern, link: str) -> bool:
    """Whether a link stands for one of the folders that a pattern with wildcards names on its way."""
    segments = pattern.segments
    heads = [segments[:at] for at in range(1, len(segments)) if segments[at - 1] != "**" and {*segments[at:]} != {"**"}]
    below = (link[len(start) :].strip("/").split("/") for start in pattern.starts if within(link, start))
    return any(segments_match(head, names) for names in below for head in heads)


def links_in(folders: Sequence[str]) -> list[str]:
    """The links in some folders, but not those in git's data or in installed packages. The shallow come first."""
    links, waiting, seen = [], outermost(folders), 0
    for folder in waiting:
        for entry in entries_of(folder):
            seen += 1
            if entry.is_symlink():
                links.append(entry.path)
            elif entry.name not in _NOT_SEARCHED and entry.is_dir():
                waiting.append(entry.path)
        if seen > _MOST_SEARCHED:
            break
    return links


def _protected_links(folders: Iterable[str]) -> Iterator[str]:
    """The links among the settings and hooks at the top of some folders, such as `.git/hooks/pre-commit`."""
    for top in (entry for folder in folders for entry in entries_of(folder) if may_be_protected(entry.name)):
        inner = ("/hooks",) if top.name == ".git" else ("", "/hooks", "/git")
        links = [entry.path for name in inner for entry in entries_of(top.path + name) if entry.is_symlink()]
        yield from filter(protected_name, links)


def other_names(paths: Iterable[str], links: Iterable[str], working: Sequence[str]) -> Mapping[str, str]:
    """Each name that one of the links gives to one of the paths, with that path.

    A link to a whole working folder, such as a package's link to itself, gives none.
    """
    names: dict[str, list[str]] = {}
    for link in links:
        target = os.path.realpath(link)
        if not any(within(folder, target) for folder in working):
            names.setdefault(target, []).append(link)
    found, targets = {}, tuple(names)
    for path in [path for path in paths if path.startswith(targets)] if targets else ():
        above = path
        while above:
            found.update({link + path[len(above) :]: path for link in names.get(above, ())})
            above = above.rpartition("/")[0]
    return found
