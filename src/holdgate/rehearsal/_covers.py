"""Finds what a rehearsal must not be able to read, and what it is shown instead."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

from holdgate.changes._store_folder import store_folder
from holdgate.config._locations import ledger_url, sqlite_path
from holdgate.core._decide import Scope
from holdgate.core._paths import outermost, within
from holdgate.policy._files._git import git_folders, repository_root
from holdgate.policy._files._judge import Files
from holdgate.policy._files._places import hidden_stores, is_hidden_store
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._paths import PathPattern

_MOST_HIDDEN_APART = 500
_LARGEST_TRACKED = 1 << 20
_STAND_IN = b"# holdgate hides this file from a rehearsal.\n"
_NPM_STAND_IN = b"# holdgate hides this file's secrets from a rehearsal.\n"
_NPM_SETTING = rb"(?i)(?![^=]*(auth|passw|token|key|secret|cert|user|email|otp))[\w@:.\[\]-]+\s*=[^@]*"


class Covers:
    """The hidden paths, none inside another."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self.texts = dict.fromkeys(outermost(paths), _STAND_IN)
        """For each, what it shows if it is a file."""
        self._npmrc, self._netrc = (os.path.realpath(os.path.expanduser(name)) for name in ("~/.npmrc", "~/.netrc"))
        self._npmrc_is_whole = False

    def show_npm_settings(self) -> None:
        """Show `~/.npmrc` without its secrets. Every run of npm reads it, and needs those only for the network."""
        if self._npmrc in self.texts:
            with suppress(OSError), open(self._npmrc, "rb") as file:
                lines = [line for line in file if line.strip() and not line.lstrip().startswith((b"#", b";"))]
                settings = [line for line in lines if re.fullmatch(_NPM_SETTING, line)]
                self._npmrc_is_whole = settings == lines
                self.texts[self._npmrc] = _NPM_STAND_IN + b"".join(settings)

    def hides(self, path: str) -> bool:
        return any(within(path, hidden) for hidden in self.texts)

    def holds_a_secret(self, path: str) -> bool:
        return not (path == self._npmrc and self._npmrc_is_whole)

    def is_read_in_passing(self, path: str, *, uses_sockets: bool) -> bool:
        """Whether to open a file is no need in itself. HTTP clients read `~/.netrc` before every request."""
        return self.texts.get(path, b"").startswith(_NPM_STAND_IN) or (path == self._netrc and uses_sockets)

    @cached_property
    def _in_work_trees(self) -> dict[tuple[str, str], dict[str, bytes]]:
        """For each work tree and its index, the hidden files that it may track, with their content."""
        trees: dict[tuple[str, str], dict[str, bytes]] = {}
        for path in filter(os.path.isfile, self.texts):
            if not is_hidden_store(path) and (root := repository_root(os.path.dirname(path))):
                for folder in git_folders(root)[:1]:
                    with suppress(OSError), open(path, "rb") as file:
                        trees.setdefault((root, f"{folder}/index"), {})[path] = file.read(_LARGEST_TRACKED)
        return trees

    def tracked(self, command: str) -> Iterator[tuple[bytes, bytes, dict[bytes, list[bytes]]]]:
        """Each work tree with hidden files that the command does not name, its index, and their ids as git's blobs."""
        for (root, index), files in self._in_work_trees.items():
            unnamed = (path for path in files if os.path.basename(path) not in command)
            if blobs := {os.fsencode(os.path.relpath(path, root)): _blob_ids(files[path]) for path in unnamed}:
                yield os.fsencode(root), os.fsencode(index), blobs

    def tracked_lines(self) -> Iterator[str]:
        """The lines of the hidden files that git tracks. It can print them from its history, so they are masked."""
        for (_, index), files in self._in_work_trees.items():
            with suppress(OSError), open(index, "rb") as file:
                names = file.read()
                for path, content in files.items():
                    if os.fsencode(os.path.basename(path)) + b"\0" in names and b"\0" not in content:
                        yield from content.decode(errors="replace").splitlines()


def _blob_ids(content: bytes) -> list[bytes]:
    import hashlib

    blob = b"blob %d\0%s" % (len(content), content)
    return [hashlib.new(kind, blob).hexdigest().encode() for kind in ("sha1", "sha256")]


def hidden_paths(rulebook: Rulebook, scope: Scope, ledger: str | None = None) -> list[str]:
    """The real files and folders to hide, none inside another. `ledger` is the URL of the gate's own.

    Only a `Read` deny rule with a wildcard, or one that matches at any depth, makes this search a folder.
    """
    files = rulebook.files(scope)
    databases = filter(None, [sqlite_path(ledger_url()), sqlite_path(ledger or "")])
    paths = [*hidden_stores(), *(path + end for path in databases for end in ("", "-wal", "-shm", "-journal"))]
    searches: dict[tuple[str, int | None], list[PathPattern]] = {}
    for pattern in _denied(files):
        if set(pattern.segments) == {"**"}:
            paths += filter(pattern.matches, pattern.starts)
        else:
            for place in _places_to_search(pattern, files.folders):
                searches.setdefault(place, []).append(pattern)
    for (folder, depth), patterns in searches.items():
        entries, folders = walk(folder, depth)
        paths += [path for pattern in patterns for path in pattern.among(entry.path for entry in entries)]
        paths += filter(_is_shut, folders)
    real = (_in_sight(os.path.realpath(path)) for path in outermost(paths) if not _is_absent(path))
    return outermost(filter(None, real))


def covers_for(rulebook: Rulebook, scope: Scope, ledger: str | None) -> Covers:
    """What the view covers in order to hide those, and the store.

    A folder of the project is hidden file by file. Otherwise git would look into it with every command.
    """
    files = rulebook.files(scope)
    hidden = [store_folder()]  # It may be a link to another disk.
    for path in hidden_paths(rulebook, scope, ledger):
        if any(within(path, folder) for folder in files.folders) and os.path.isdir(path) and not is_hidden_store(path):
            apart = list(islice(_files_in(path), _MOST_HIDDEN_APART + 1))
            hidden += apart if len(apart) <= _MOST_HIDDEN_APART else [path]
        else:
            hidden.append(path)
    covers = Covers(hidden)
    if not any(pattern.among([os.path.expanduser("~/.npmrc")]) for pattern in _denied(files)):
        covers.show_npm_settings()
    return covers


def _denied(files: Files) -> list[PathPattern]:
    rules = (rule for rule in files.rules if rule.tool == "read" and rule.effect == "deny" and not rule.bare)
    return list(map(files.pattern, rules))


def _files_in(folder: str) -> Iterator[str]:
    """Its files, and the folders that cannot be listed."""
    try:
        with os.scandir(folder) as found:
            entries = list(found)
    except OSError:
        yield folder
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(entry.path)
        elif not entry.is_symlink():
            yield entry.path


def _is_shut(folder: str) -> bool:
    """Whether a folder cannot be looked into now, though a command could open it with `chmod`."""
    with suppress(OSError):
        return not os.access(folder, os.R_OK | os.X_OK) and os.stat(folder).st_uid == os.geteuid()
    return False


def _is_absent(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def _in_sight(path: str) -> str | None:
    """The path if it exists, or else the shut folder that it may lie in."""
    if os.path.exists(path):
        return path
    above = None if _is_absent(path) else _in_sight(os.path.dirname(path))
    return above if above and _is_shut(above) else None


def _places_to_search(pattern: PathPattern, working: Sequence[str]) -> Iterable[tuple[str, int | None]]:
    """Folders, each with how deep to look. No rule has the whole disk or all of home searched before each command."""
    home, segments = os.path.realpath(os.path.expanduser("~")), pattern.segments[:-1]
    for start in outermost(map(os.path.realpath, pattern.starts)):
        if "**" not in segments:
            yield start, len(segments)
        elif within(home, start):
            yield home, len(segments) - segments.count("**")
            yield from ((folder, None) for folder in outermost(working) if within(folder, start))
        else:
            yield start, None


def walk(top: str, depth: int | None = None) -> tuple[list[os.DirEntry[str]], list[str]]:
    """All that lies up to `depth` levels below `top`, and the folders that were to be listed. No link is followed."""
    found, folders = [], [(top, 1)]
    for folder, level in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                found.append(entry)
                if level != depth and entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, level + 1))
    return found, [folder for folder, _ in folders]
