"""Reading from a command's text what its checkpoint must look at."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from holdgate.core._paths import within
from holdgate.core._tiers import Tier
from holdgate.policy._command_paths import PathFinder, entry_of
from holdgate.policy._files._judge import WRITES
from holdgate.policy._shell._classify import analyse
from holdgate.policy._shell._model import FileAccess, Invocation
from holdgate.policy._shell._programs._spec import ProgramSpec


class NamedChanges(NamedTuple):
    """What a command's text says that it changes. It may change more. No path has a link above its last name."""

    written: Sequence[str] = ()
    """The files, links and whole folders that it makes, or may write in place. They need not exist."""
    removed: Sequence[str] = ()
    """Those that it only removes or moves away."""
    handed: Sequence[str] = ()
    """The existing paths that it hands to programs of which nothing is known."""
    installs: bool = False
    """Whether it is known to install or remove packages."""
    folders: Sequence[str] = ()
    """The folders in which its changing parts run, after `cd` or `git -C`."""
    git_runs_in: Sequence[str] = ()
    """Those of them in which git does."""


def named_changes(text: str, cwd: str, programs: Mapping[str, ProgramSpec] | None = None) -> NamedChanges:
    """Find what a command's text says that it changes. A `**` is taken as zsh takes it, which names the most."""
    commands, finder = analyse(text, programs or {}), PathFinder(cwd, recursive=True)
    written: list[str] = []
    removed: list[str] = []
    handed: list[str] = []
    folders: list[str] = []
    git_runs_in: list[str] = []
    for command in commands:
        if command.tier is not Tier.READ_ONLY:
            runs_in = list(map(os.path.realpath, filter(None, finder.folders(command.git_at or command.moves))))
            folders += runs_in
            git_runs_in += runs_in if command.program in ("git", "gh") else ()
        for access in (*command.accesses, *_work_trees(command)):
            if access.use in WRITES and not access.linked:
                changed = removed if _removes(command, access) else written
                changed += [found for path in finder.named(access) for found in _changed(command, access, path)]
            elif access.use == "other":
                handed += [os.path.realpath(path) for path in finder.named(access) if os.path.lexists(path)]
    for use, changed in (("tree", removed), ("written", written)):
        found = (os.path.realpath(path) for access in _searched(commands, use) for path in finder.named(access))
        changed += [path for path in found if not within(os.path.realpath(cwd), path)]
    return NamedChanges(
        [path for path in dict.fromkeys(written) if not within(path, "/dev") or within(path, "/dev/shm")],
        list(dict.fromkeys(removed)),
        list(dict.fromkeys(handed)),
        any(command.installs for command in commands),
        [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)],
        git_runs_in,
    )


def _searched(commands: Sequence[Invocation], use: str) -> list[FileAccess]:
    """The folders that `find` goes through, if what it finds may be put to this use, by itself or by another part."""
    is_used = any(access.use == use and access.word.value is None for each in commands for access in each.accesses)
    finds = (each for each in commands if each.program == "find")
    acting = (each for each in finds if is_used or (use == "tree" and each.tier is Tier.IRREVERSIBLE))
    return [access for each in acting for access in each.accesses if access.use == "name"]


def _work_trees(command: Invocation) -> list[FileAccess]:
    """The folders that `git worktree` makes, moves or removes."""
    words = list(command.words or ()) if command.program == "git" else []
    values = [word.value for word in words]
    start = values.index("worktree") + 2 if "worktree" in values[:-1] else 0
    if not start or values[start - 1] not in ("add", "move", "remove"):
        return []
    after = zip(values[start - 1 :], words[start:], strict=False)
    operands = [word for last, word in after if last not in ("-b", "-B", "--reason") and word.shape[:1] != "-"]
    folders = operands[: 2 if values[start - 1] == "move" else 1]
    return [FileAccess(word, "tree", command.git_at or command.moves) for word in folders]


def _removes(command: Invocation, access: FileAccess) -> bool:
    """Whether an access takes a file out of its folder, and writes nothing into it."""
    return access.use == "tree" and access.within is None and command.program in ("rm", "mv", "git", "rimraf")


def _changed(command: Invocation, access: FileAccess, path: str) -> Iterator[str]:
    """What one write changes. A folder that is only written into is left out, since its new entry is named too."""
    written_through = not _removes(command, access)
    for entry in dict.fromkeys([entry_of(path), *([os.path.realpath(path)] if written_through else [])]):
        whole = access.use == "tree" or command.tier is Tier.IRREVERSIBLE or command.program == "rmdir"
        if os.path.islink(entry) or whole or not os.path.isdir(entry):
            while not os.path.lexists(above := os.path.dirname(entry)):
                entry = above
            if os.path.isdir(above):
                yield entry
