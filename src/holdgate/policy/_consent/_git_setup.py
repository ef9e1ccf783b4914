"""A project's repository as a proof needs it: whether it is the project's own, and what git would run in it."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from holdgate.core._paths import within
from holdgate.core._text import quote
from holdgate.policy._consent._effects import Unproven
from holdgate.policy._files._git import git_folders, repository_root
from holdgate.policy._files._repository import Repository
from holdgate.policy._rules._paths import start_of, upwards
from holdgate.policy._shell._model import Word

_BEFORE_THE_SUBCOMMAND = ("--no-pager", "-P", "--no-optional-locks")
_ANY_CHANGE = ("reference-transaction", "post-index-change", "pre-auto-gc")
_HOOKS = {
    "commit": ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-rewrite"),
    **dict.fromkeys(("checkout", "switch", "restore"), ("post-checkout",)),
}
_SIGNS = {"commit": ("commit.gpgsign",), "tag": ("tag.gpgsign", "tag.forcesignannotated")}
_READS_NO_FILE = ("branch", "tag", "fetch", "clean", "ls-remote", "remote")
_DECIDED_LATER = r"hook\..*|includeif\.onbranch:.*|attr\.tree|gc\.recentobjectshook"
"""Settings that name hooks, or that make others depend on what an earlier part has done."""
_SUBMODULE = "160000"


def subcommand_of(words: Sequence[Word]) -> tuple[str, Sequence[Word]]:
    """git's subcommand and its arguments. Only `-C` may change where or how it works."""
    at = 1
    while at < len(words) and words[at].value in ("-C", *_BEFORE_THE_SUBCOMMAND):
        at += 2 if words[at].value == "-C" else 1
    if at >= len(words) or words[at].value != words[at].text:
        raise Unproven
    return words[at].text, words[at + 1 :]


class OwnRepository(Repository):
    """The repository around `folder`, which must be that of a working folder, or lie in one."""

    def __init__(self, folder: str, working: Sequence[str]) -> None:
        super().__init__(os.path.realpath(folder))
        self.root = repository_root(self.folder) or ""
        self.git_folders = git_folders(self.root) if self.root and os.path.isdir(folder) else []
        shared = {own for root in filter(None, map(repository_root, working)) for own in git_folders(root)[-1:]}
        if not self.git_folders or not (self.git_folders[-1] in shared or any(within(self.root, w) for w in working)):
            raise Unproven(f"{quote(folder)} is in no repository of the project's")
        seen = self.ask("rev-parse", "--show-toplevel", "--absolute-git-dir") or ""
        if seen.splitlines() != [self.root, self.git_folders[0]] or "GIT_INDEX_FILE" in os.environ:
            raise Unproven("git is told to work elsewhere")

    @cached_property
    def index(self) -> list[tuple[str, str, str]]:
        """Each tracked file's tag as `git ls-files -v` gives it, its mode, and its real path."""
        entries = (entry.partition("\t") for entry in self.entries("ls-files", "-sv", "--full-name", ":/"))
        return [(facts[0], facts[2:8], f"{self.root}/{name}") for facts, _, name in entries]

    def untracked(self) -> list[str]:
        names = self.entries("ls-files", "--others", "--exclude-standard", "--full-name", ":/")
        return [f"{self.root}/{name.rstrip('/')}" for name in names]

    def what_it_runs(self, subcommand: str, changed: Iterable[str] = ()) -> str:
        """The first program, in words, that a subcommand would start besides git."""
        if key := next((key for key, _ in self.settings if re.fullmatch(_DECIDED_LATER, key)), None):
            return f"what the setting {key} names"
        named = os.path.expanduser(self.setting("core.hookspath"))
        hooks = os.path.join(self.root, named) if named else f"{self.git_folders[-1]}/hooks"
        for hook in (*_HOOKS.get(subcommand, ()), *_ANY_CHANGE):
            if os.access(f"{hooks}/{hook}", os.X_OK):
                return f"the hook {hook}"
        if any(map(self.is_on, _SIGNS.get(subcommand, ()))):
            return "a program that signs"
        if self.is_on("core.fsmonitor") and self.setting("core.fsmonitor") != "true":
            return "a program that watches files"
        if subcommand in _READS_NO_FILE:
            return ""
        return "a filter" if self._filters(changed) else self._in_submodules()

    def _filters(self, changed: Iterable[str]) -> bool:
        """Whether a filter is set up, as Git LFS is on many machines, and some file may be given to it."""
        if not self.subsections("filter", "clean", "smudge", "process"):
            return False
        tracked = [path for _, _, path in self.index]
        if any(path.endswith("/.gitattributes") for path in changed):
            return True
        if any(path.endswith("/.gitattributes") and not os.path.isfile(path) for path in tracked):
            return True
        holders = {os.path.dirname(path) for path in (*tracked, *self.untracked(), *changed)}
        folders = {above for folder in holders for above in upwards(folder) if within(above, self.root)}
        settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        own = os.path.expanduser(self.setting("core.attributesfile")) or f"{settings}/git/attributes"
        files = [os.path.join(self.root, own), "/etc/gitattributes", f"{self.git_folders[-1]}/info/attributes"]
        return any("filter" in start_of(file) for file in (*files, *(f"{folder}/.gitattributes" for folder in folders)))

    def _in_submodules(self) -> str:
        """git asks each submodule for its status, under that one's own settings."""
        for _, mode, path in self.index:
            if mode == _SUBMODULE and os.path.lexists(f"{path}/.git"):
                if self.is_on("submodule.recurse"):
                    raise Unproven("git would also change the submodules")
                if runs := OwnRepository(path, [self.root]).what_it_runs("status"):
                    return runs
        return ""
