"""Finds what a rehearsal must not be able to read."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from holdgate.changes._model import shown_path
from holdgate.changes._store_folder import store_folder
from holdgate.config._locations import ledger_url, sqlite_path
from holdgate.core._decide import Scope
from holdgate.policy._files._places import hidden_stores, is_hidden_store
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._paths import PathPattern, inside, outermost

_MOST_HIDDEN_APART = 500
_REFUSAL = re.compile(
    r"^.*(?:permission denied|EACCES|unsupported file type|regular files).*$", re.IGNORECASE | re.MULTILINE
)


def hidden_paths(rulebook: Rulebook, scope: Scope, ledger: str | None = None) -> list[str]:
    """The real files and folders to hide, none inside another. `ledger` is the URL of the gate's own.

    Only a `Read` deny rule with a wildcard, or one that matches at any depth, makes this search a folder.
    """
    files = rulebook.files(scope)
    databases = filter(None, [sqlite_path(ledger_url()), sqlite_path(ledger or "")])
    paths = [*hidden_stores(), *(path + end for path in databases for end in ("", "-wal", "-shm", "-journal"))]
    denied = [rule for rule in files.rules if rule.tool == "read" and rule.effect == "deny" and not rule.bare]
    searches: dict[tuple[str, int | None], list[PathPattern]] = {}
    for pattern in map(files.pattern, denied):
        if set(pattern.segments) == {"**"}:
            paths += filter(pattern.matches, pattern.starts)
        else:
            for place in _places_to_search(pattern, files.folders):
                searches.setdefault(place, []).append(pattern)
    for (folder, depth), patterns in searches.items():
        names, folders = _walk(folder, depth)
        paths += [path for pattern in patterns for path in pattern.among(names)]
        paths += filter(_is_shut, folders)
    real = (_in_sight(os.path.realpath(path)) for path in outermost(paths))
    return outermost(filter(None, real))


def paths_to_cover(rulebook: Rulebook, scope: Scope, ledger: str | None) -> list[str]:
    """What the view covers in order to hide those, and the store.

    A folder of the project is hidden file by file. If it looked empty, `git commit -a` would record that.
    """
    working = rulebook.files(scope).folders
    hidden = [store_folder()]  # It may be a link to another disk.
    for path in hidden_paths(rulebook, scope, ledger):
        if any(inside(path, folder) for folder in working) and os.path.isdir(path) and not is_hidden_store(path):
            files = list(islice(_files_in(path), _MOST_HIDDEN_APART + 1))
            hidden += files if len(files) <= _MOST_HIDDEN_APART else [path]
        else:
            hidden.append(path)
    return hidden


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


def failed_on(hidden: Sequence[str], output: str, cwd: str) -> list[str]:
    """The hidden files that a command's output says it was refused."""
    refusals = "\n".join(_REFUSAL.findall(output))
    named = (path for path in hidden if os.path.basename(path) in refusals and os.path.isfile(path))
    return [shown_path(path, os.path.realpath(cwd)) for path in named]


def _is_shut(folder: str) -> bool:
    """Whether a folder cannot be looked into now, though a command could open it with `chmod`."""
    with suppress(OSError):
        return not os.access(folder, os.R_OK | os.X_OK) and os.stat(folder).st_uid == os.geteuid()
    return False


def _in_sight(path: str) -> str | None:
    """The path if it exists, or else the shut folder that it may lie in."""
    try:
        os.stat(path)
    except PermissionError:
        above = _in_sight(os.path.dirname(path))
        return above if above and _is_shut(above) else None
    except OSError:
        return None
    return path


def _places_to_search(pattern: PathPattern, working: Sequence[str]) -> Iterable[tuple[str, int | None]]:
    """Folders, each with how deep to look. No rule has the whole disk or all of home searched before each command."""
    home, segments = os.path.realpath(os.path.expanduser("~")), pattern.segments[:-1]
    for start in outermost(map(os.path.realpath, pattern.starts)):
        if "**" not in segments:
            yield start, len(segments)
        elif inside(home, start):
            yield home, len(segments) - segments.count("**")
            yield from ((folder, None) for folder in outermost(working) if inside(folder, start))
        else:
            yield start, None


def _walk(top: str, depth: int | None) -> tuple[list[str], list[str]]:
    """All that lies up to `depth` levels below `top`, and the folders that were to be listed. No link is followed."""
    names, folders = [], [(top, 1)]
    for folder, level in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                names.append(entry.path)
                if level != depth and entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, level + 1))
    return names, [folder for folder, _ in folders]
