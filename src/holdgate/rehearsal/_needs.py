"""Works out, from the notes on a command and from its changes, whether the view made a difference to it.

    a need               the real world would have answered otherwise, so the command falls back
    reached in passing   it did without, as after an update check; that is a need only if that part of it failed

A part is a program that the command's own shell started, so `migrate | tail` fails in its first part.
"""

import os
import re
import shlex
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from holdgate.changes._file_state import being_written, is_open, status_of
from holdgate.changes._model import FILE, PathChange, is_by_product, shown_path
from holdgate.changes._store_folder import store_folder
from holdgate.core._text import listing, shorten, visible
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._paths import upwards
from holdgate.rehearsal._covers import Covers, walk
from holdgate.rehearsal._inside import _notes as kinds
from holdgate.rehearsal._inside._notes import Notes
from holdgate.rehearsal._reach import Outside

# Tools start these by themselves, and start them again when they need them.
_HELPERS = (
    r"\bgit\S* .*\b(gc|maintenance|fsmonitor--daemon|credential-cache--daemon)\b|GradleDaemon|KotlinCompileDaemon"
    r"|\b(sccache|watchman|mspdbsrv)\b|VBCSCompiler|MSBuild.*nodemode|\b(turbo|nx)\b.*\bdaemon\b|telemetry"
    r"|esbuild --service|update-notifier|resource_tracker"
)
_SHARED_COPIES = r"/(node_modules|site-packages|\.git|target)/"
_MOST_NAMED = 3


class Needs:
    """`failed` says whether the command did as a whole."""

    def __init__(self, notes: Notes, covers: Covers, cwd: str, *, failed: bool, output: str = "") -> None:
        self._notes, self._covers, self._cwd = notes, covers, os.path.realpath(cwd)
        self._failed, self._output = failed, output
        self._found: dict[str, list[str]] = {}
        self.in_passing: list[str] = []
        """What it reached for, and did without."""
        self.secrets: list[str] = []
        """The hidden things that it went for."""
        self.refused: list[str] = []
        """The paths that it tried to change, and could not in the view."""

    def __bool__(self) -> bool:
        return bool(self._found)

    def __str__(self) -> str:
        """What the command did, in words that follow "it"."""
        said = (words.format(listing(things, _MOST_NAMED)) for words, things in self._found.items())
        return visible(" and ".join(said))

    def add(self, words: str, thing: str = "") -> None:
        """Note a need. `words` has a place for the things that are named with it."""
        if thing not in (things := self._found.setdefault(words, [])):
            things.append(thing)

    def add_path(self, words: str, path: str) -> None:
        self.add(words, shorten(shown_path(path, self._cwd), 200))

    def look_outside(self, env: Mapping[str, str], rulebook: Rulebook) -> None:
        """Find all that does not depend on the changes."""
        self._addresses(env, rulebook)
        self._hidden()
        self._refusals()
        self._processes()

    def look_at(self, entries: Sequence[PathChange], in_a_cache: Callable[[str], bool]) -> None:
        """Find the changes that would not reach a program or a name that they reach outside the view."""
        replaced = {e.path: e for e in entries if e.before and e.before.kind == FILE and not in_a_cache(e.path)}
        in_place = [path for path in self._paths(kinds.IN_PLACE) if not in_a_cache(path) and os.path.isfile(path)]
        rewritten = [path for path in in_place if path in replaced and replaced[path].after]
        sources = set(self._paths(kinds.MOVED))
        moved = [path for path in replaced if not sources.isdisjoint(upwards(path))] if sources else []
        in_use = being_written({*in_place, *moved, *(path for path, entry in replaced.items() if entry.after)})
        for path in sorted(in_use.union(filter(is_open, rewritten))):
            self.add_path("changed {}, which another program has open", path)
        # Installers link their packages only to save room.
        for path in _with_other_names([*rewritten, *(path for path in moved if not re.search(_SHARED_COPIES, path))]):
            self.add_path("changed {}, which has another name by a hard link", path)
        for folder in _working_folders() if any(map(os.path.isdir, sources)) else ():
            if not sources.isdisjoint(upwards(folder)) and not in_a_cache(folder):
                self.add_path("moved {}, in which another program works", folder)

    def _addresses(self, env: Mapping[str, str], rulebook: Rulebook) -> None:
        outside = Outside(set(self._of(kinds.BOUND)), env.get("SSH_AUTH_SOCK", ""))
        for _, port in self._of(kinds.BOUND):
            if outside.listens_on(port):
                self.add("served port {}, which is taken outside", str(port))
        for host, port, part, callers in self._of(kinds.TRIED):
            if reach := outside.at(host, port):
                is_needed = reach.is_service or any(_installs(caller, rulebook) for caller in callers)
                self._reached(reach.words, part, is_needed=is_needed)
                if reach.holds_keys:
                    self.secrets.append(reach.words)
        for what, part, is_needed in self._of(kinds.LACKED):
            self._reached(what, part, is_needed=is_needed)

    def _reached(self, what: str, part: int, *, is_needed: bool = False) -> None:
        if is_needed or self._has_failed(part):
            self.add("reached for {}", what)
        elif (what := visible(what)) not in self.in_passing:
            self.in_passing.append(what)

    def _has_failed(self, part: int) -> bool:
        return self._failed or (part,) in self._of(kinds.FAILED)

    def _hidden(self) -> None:
        # A git that was told to pass over a file says so by its name, where that is in its way.
        in_the_way = [path for path in self._paths(kinds.UNSEEN_BY_GIT) if os.path.basename(path) in self._output]
        for path in [*self._paths(kinds.OPENED), *(in_the_way if self._failed or self._of(kinds.FAILED) else ())]:
            if self._covers.holds_a_secret(path):
                self.secrets.append(shown_path(path, self._cwd))
                if not self._covers.is_read_in_passing(path, uses_sockets=bool(self._of(kinds.BOUND, kinds.TRIED))):
                    self.add_path("opened {}, which is hidden from it", path)

    def _refusals(self) -> None:
        for name, in_folder in self._of(kinds.REFUSED):
            path = os.fsdecode(name)
            if _would_succeed(path, in_folder=in_folder) and not is_by_product(path):
                self.refused.append(path)
                self.add_path("tried to change {}, which only the real command can", path)
                if self._covers.hides(path):
                    self.secrets.append(shown_path(path, self._cwd))
        unmet = self._paths(kinds.UNMET)
        for source, target, part, _ in self._of(kinds.CROSSED):
            if (os.fsdecode(source) in unmet or self._has_failed(part)) and _on_one_disk(source, target):
                self.add_path("moved or linked {} in a way that only the real command can", os.fsdecode(source))
        if any(group in os.getgroups() for (group,) in self._of(kinds.REGROUPED)):
            self.add("gave a file to another group")

    def _processes(self) -> None:
        if (0,) in (sought := self._of(kinds.SOUGHT)):
            self.add("listed the running processes")
        else:
            for (pid,) in sought:
                self.add("looked for process {} of the outside", str(pid))
        for arguments in self._paths(kinds.LEFT):
            if not re.search(_HELPERS, text := arguments.replace("\0", " ").strip()):
                self.add("left {} running", f"`{shorten(text, 80)}`")
        for path in _locked(self._paths(kinds.LOCKED)):
            self.add_path("locked {}, which another program has locked", path)
        for path in self._paths(kinds.IN_PLACE):
            with suppress(OSError):
                if stat.S_ISFIFO(os.lstat(path).st_mode):
                    self.add_path("wrote to the pipe {}", path)

    def _of(self, *wanted: str) -> list[Any]:
        return [facts for kind in wanted for facts in self._notes.get(kind, ())]

    def _paths(self, kind: str) -> list[str]:
        return [os.fsdecode(facts[0]) for facts in self._of(kind)]


def _installs(arguments: bytes, rulebook: Rulebook) -> bool:
    """Whether a process is an installer, perhaps as its interpreter's script, or under a title of its own."""
    from holdgate.policy._shell._classify import analyse

    words = os.fsdecode(arguments).replace("\0", " ").split()
    texts = (shlex.join([os.path.basename(words[at]), *words[at + 1 :]]) for at in range(min(len(words), 2)))
    return any(command.installs for text in texts for command in analyse(text, rulebook.programs))


def _would_succeed(path: str, *, in_folder: bool) -> bool:
    if path.startswith(("/proc/", "/sys/")) or (in_folder and os.path.ismount(path)):
        return False
    is_device = path.startswith("/dev/") and os.path.exists(path)
    return os.access(os.path.dirname(path) if in_folder and not is_device else path, os.W_OK)


def _on_one_disk(*paths: bytes) -> bool:
    """Whether the real paths, which need not exist, lie on one file system."""

    def device(path: bytes) -> int:
        while not os.path.exists(path := os.path.dirname(path)):
            pass
        return os.stat(path).st_dev

    return len(set(map(device, paths))) == 1


def _working_folders() -> Iterator[str]:
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            yield os.readlink(f"/proc/{process}/cwd")


def _locked(paths: Collection[str]) -> list[str]:
    if not paths:
        return []
    with open("/proc/locks") as file:
        inodes = set(map(int, re.findall(r"FLOCK.* \w+:\w+:(\d+) ", file.read())))
    return [path for path in paths if os.path.exists(path) and os.stat(path).st_ino in inodes]


def _with_other_names(paths: Iterable[str]) -> list[str]:
    """Those of the files that have another hard link, apart from the ones by which the store holds them."""
    linked = {path: status for path in paths if (status := status_of(path)) and status.st_nlink > 1}
    ours = Counter(entry.inode() for entry in (walk(store_folder())[0] if linked else ()))
    device = os.stat(store_folder()).st_dev
    return [path for path, it in linked.items() if it.st_nlink > 1 + (ours[it.st_ino] if it.st_dev == device else 0)]
