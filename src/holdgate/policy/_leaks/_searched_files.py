"""Finding a file that a search would print from, although it may not be read unasked."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from holdgate.core._decide import Finding
from holdgate.core._text import quote
from holdgate.policy._files._git import repository_root
from holdgate.policy._files._judge import CAUTIONS, Files, caution
from holdgate.policy._files._repository import Repository
from holdgate.policy._files._secrets import SETTINGS_NAMES, is_secret, may_be_secret
from holdgate.policy._leaks._patterns import may_match
from holdgate.policy._rules._paths import MOST_READ, entries_of, start_of, upwards
from holdgate.policy._shell._model import Search

_MOST_ENTRIES = 300_000
_FEW_ENTRIES = 5000
"""Up to so many, to look at all of them is quicker than to ask git which it ignores."""
_PACKAGES = ("node_modules", "site-packages")
"""What is named like a secret in these is a package's sample or its list of certificates."""


class TooManyFiles(Exception):
    pass


def leak_by_search(files: Files, root: str, *searches: Search) -> Finding | None:
    """Object to a search of a folder. Each of several searches goes through what the one before it has found."""
    if not os.path.isdir(root):
        return None
    top, first, later = os.path.realpath(root), searches[0], searches[1:]
    deep = any(search.deep for search in later)
    if deep:
        first = first._replace(hidden=first.hidden or later[0].hidden)
    try:
        for path in (searched := SearchedFolder(top, first)).restricted(files):
            # A search that is handed a folder goes through all of it.
            steps = path.removeprefix(os.path.dirname(top)).split("/")[1:] if deep else [os.path.basename(path)]
            if all(_prints_from(search, path, steps) for search in searches):
                return leak_of(files, path, "it searches")
    except TooManyFiles:
        return caution(f"it searches {quote(root)}, which holds too many files to check for secrets", root)
    return next((found for link in searched.exits if (found := files.judge(link, "file")).effect in CAUTIONS), None)


def leak_by_file(files: Files, path: str, *searches: Search) -> Finding | None:
    """Object to a file whose name one program is given and hands on, as in `ls .env | xargs cat`."""
    found = leak_of(files, path, "it reads")
    return found if found and all(_prints_from(search, path, [os.path.basename(path)]) for search in searches) else None


def leak_by_tool(files: Files, folder: str, args: Mapping[str, Any]) -> Finding | None:
    """Object to a call of a coding agent's Grep tool, which passes over what git ignores unless a glob picks it."""
    if args.get("output_mode") in ("files_with_matches", "count"):
        return None
    pattern, picked = args.get("pattern"), str(args.get("glob") or "").split()
    only = [] if any(glob.startswith("!") for glob in picked) else picked
    search = Search(
        (),
        patterns=[pattern] if isinstance(pattern, str) else None,
        fixed=bool(args.get("fixed_strings")),
        only=[each for glob in only for each in ([glob] if "{" in glob else glob.split(","))],
        ignored=bool(args.get("no_ignore")),
        overrides=any(not glob.startswith("!") for glob in picked),
    )
    return leak_by_search(files, os.path.join(files.cwd, os.path.expanduser(folder)), search)


def leak_of(files: Files, path: str, does: str) -> Finding | None:
    """Object to printing from a file that the call does not name. Even a deny rule only asks, for that reason."""
    found, shown = files.judge(path, "file", roams=True), path.removeprefix(f"{files.folders[0]}/")
    if found.effect not in ("deny", "ask", "caution"):
        return None
    why = f"is under the {found.effect} rule {found.rule}" if found.rule else "may hold secrets"
    return caution(f"{does} {quote(shown)}, which {why}", shown)


class SearchedFolder:
    """A real folder, as one search goes through it. Its methods raise `TooManyFiles`."""

    def __init__(self, root: str, search: Search) -> None:
        if not (search.hidden and search.ignored) and search.untracked and _has_own_settings(root):
            search = search._replace(hidden=True, ignored=True)
        self._root, self._search, self._count = root, search, 0
        self.exits: list[str] = []
        """The links to other folders that it has followed."""

    def restricted(self, files: Files) -> Iterator[str]:
        """The files that the search looks at, and that may not be read unasked."""
        for folder, entries in self._walk(passed_over=(".git",) if files.read_rules else (".git", *_PACKAGES)):
            secret = is_secret(folder)
            found = [entry.path for entry in entries if secret or may_be_secret(entry.name) or entry.is_symlink()]
            found += [entry.path for entry in entries if entry.name in SETTINGS_NAMES]
            if any(f"/{name}/" in f"{folder[len(self._root) :]}/" for name in _PACKAGES):
                found = []
            found += files.under_read_rules([entry.path for entry in entries])
            yield from (path for path in found if leak_of(files, path, "") and not self._is_skipped(path))

    def listed(self, *, with_folders: bool) -> Iterator[str]:
        """All whose names the search may print, whatever they hold. It follows no link."""
        search, waiting = self._search, [(self._root, os.path.isdir(self._root))]
        for path, is_folder in waiting:
            # No pattern matches in git's objects, which are compressed.
            is_gits = path.endswith("/.git/objects") if search.patterns and search.ignored else False
            if is_gits or self._is_skipped(path) or (path == f"{self._root}/.git" and not search.ignored):
                continue
            if (with_folders or not is_folder) and _picks(search, os.path.basename(path)):
                yield path
            for entry in self._entries(path) if is_folder else ():
                if not (is_inner := entry.is_dir(follow_symlinks=False)) or self._may_enter(entry):
                    waiting.append((entry.path, is_inner))

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        entries = [entry for entry in entries_of(folder) if self._search.hidden or entry.name[0] != "."]
        self._count += len(entries)
        if self._count > _MOST_ENTRIES:
            raise TooManyFiles
        return entries

    def _walk(self, passed_over: Sequence[str]) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
        """Each folder, with its files."""
        search, folders = self._search, [self._root]
        seen = set(folders)
        for folder in folders:
            if self._count > _FEW_ENTRIES and self._is_skipped(folder):
                continue
            files = []
            for entry in self._entries(folder):
                if entry.is_file(follow_symlinks=False):
                    files.append(entry)
                elif not os.path.isdir(entry.path):
                    # A program that is handed a link's name reads through it.
                    files += [entry] if search.follows or not search.prints else []
                elif entry.name == ".git" and search.ignored and self._may_enter(entry):
                    files += [each for each in entries_of(entry.path) if each.name == "config"]
                elif entry.name not in passed_over and self._may_enter(entry):
                    real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                    folders += [] if real in seen else [real]
                    self.exits += [entry.path] if entry.is_symlink() else []
                    seen.add(real)
            yield folder, files

    def _may_enter(self, folder: os.DirEntry[str]) -> bool:
        left_out = any(fnmatchcase(folder.name, glob.rstrip("/")) for glob in self._search.but_folders)
        left_out = left_out or folder.path[len(self._root) + 1 :] in self._search.but_paths
        return not left_out and (self._search.follows or not folder.is_symlink())

    def _is_skipped(self, path: str) -> bool:
        """Whether the search passes over a path because git ignores it, or does not track it."""
        return bool(self._skipped) and not self._skipped.isdisjoint(upwards(path))

    @cached_property
    def _skipped(self) -> set[str]:
        search = self._search
        if (search.ignored and search.untracked) or repository_root(self._root) is None:
            return set()
        ignored = ["--ignored", "--exclude-standard"] if search.untracked else []
        names = Repository(self._root).names("ls-files", "--others", "--directory", *ignored)
        # A folder that is listed along with its files is not ignored itself.
        paths = {f"{self._root}/{name.rstrip('/')}" for name in names if name != "./"}
        paths -= {os.path.dirname(path) for path in paths}
        return {path for path in paths if not (search.overrides and _picks(search, os.path.basename(path)))}


def _has_own_settings(root: str) -> bool:
    """Whether ripgrep may be told to look at what it would pass over."""
    listed = (f"{folder}/{name}" for folder in upwards(root) for name in (".ignore", ".rgignore"))
    return bool(os.environ.get("RIPGREP_CONFIG_PATH")) or any("\n!" in f"\n{start_of(path)}" for path in listed)


def _prints_from(search: Search, path: str, names: Sequence[str]) -> bool:
    return any(_picks(search, name) for name in names) and may_match_in(search, path)


def _picks(search: Search, name: str) -> bool:
    if any(fnmatchcase(name, glob) for glob in search.but):
        return False
    choices = (choice.rpartition("/")[2].casefold() for glob in search.only for choice in _choices(glob))
    globs = [re.sub(r"(?<!\\)\[[\w-]+\]", "?", choice) for choice in choices]
    return not globs or any(re.search(r"[{}\\\[]", glob) or fnmatchcase(name.casefold(), glob) for glob in globs)


def _choices(glob: str) -> Sequence[str]:
    """The globs that one pair of braces stands for."""
    found = re.fullmatch(r"([^{}]*)\{([^{}]*)\}([^{}]*)", glob)
    return [f"{found[1]}{choice}{found[3]}" for choice in found[2].split(",")] if found else [glob]


def may_match_in(search: Search, path: str) -> bool:
    text = start_of(path)
    return bool(text) and (len(text) >= MOST_READ or may_match(search.patterns, text, fixed=search.fixed))
