"""Proving what a git command changes. Its text names few of the files, so git is asked which differ."""

import os
import re
from collections.abc import Callable, Sequence

from holdgate.core._text import quote
from holdgate.policy._command_paths import PathFinder
from holdgate.policy._consent._effects import Effects, Unproven, expand, sort_arguments, values
from holdgate.policy._consent._file_programs import FileProof
from holdgate.policy._consent._git_setup import OwnRepository
from holdgate.policy._shell._model import Word

_LINK, _SUBMODULE = "120000", "160000"
_FIELDS_BEFORE_THE_PATH = {"1": 8, "u": 10}
"""In the second format of `git status --porcelain`, by the kind of the entry."""


class GitProof:
    """Adds to `effects` what a subcommand does. It is `late` if another may have changed the repository before it."""

    def __init__(self, effects: Effects, finder: PathFinder, repository: OwnRepository, late: bool) -> None:
        self._effects, self._finder, self._git, self._late = effects, finder, repository, late

    def add(self, words: Sequence[Word]) -> None:
        self._paths(sort_arguments("-AuvN --all --update --verbose --intent-to-add", words).operands)

    def commit(self, words: Sequence[Word]) -> None:
        flags = "-aqsn -m= -F= --message= --file= --all --quiet --signoff --no-verify --amend --no-edit --allow-empty"
        found = sort_arguments(f"{flags} --author= --date= --reset-author --no-gpg-sign", words)
        self._paths(found.operands)
        if not found.has("-m -F --message --file --no-edit"):
            self._effects.runs = "an editor"
        if self._git.is_on("rerere.enabled") or os.path.isdir(f"{self._git.git_folders[-1]}/rr-cache"):
            self._differing_from_head([], only_unmerged=True)
        if any(os.path.exists(f"{folder}/MERGE_AUTOSTASH") for folder in self._git.git_folders):
            raise Unproven

    def branch(self, words: Sequence[Word]) -> None:
        flags = "-dDmMfqt -u= --delete --move --force --quiet --track --no-track --set-upstream-to= --unset-upstream"
        values(sort_arguments(flags, words).operands)

    def tag(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-adf -m= --annotate --delete --force --message=", words)
        values(found.operands)
        if found.has("-a --annotate") and not found.has("-m --message"):
            self._effects.runs = "an editor"

    def reset(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-q --quiet --soft --mixed --hard", words)
        if not found.has("--hard"):
            self._paths(found.operands)
            return
        self._differing_from_head([])
        for revision in values(found.operands):
            self._differing_in(revision, [])

    def checkout(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-qft -bB= --quiet --force --track --no-track --detach --ours --theirs", words)
        operands = self._paths(found.operands)
        marker = next((at for at, word in enumerate(words) if word.value == "--"), None)
        if marker is not None:
            count = len(found.operands) - len(words[marker + 1 :])
        else:
            count = len([name for name in operands[:1] if self._commits(name)])
        revisions, paths = operands[:count], operands[count:]
        if paths or found.has("-f --force"):
            self._differing_from_head(paths)
        for revision in revisions:
            self._differing_in(revision, paths)

    def switch(self, words: Sequence[Word]) -> None:
        flags = "-qfdt -cC= --quiet --force --discard-changes --detach --track --no-track --create= --force-create="
        found = sort_arguments(flags, words)
        if found.has("-f --force --discard-changes"):
            self._differing_from_head([])
        for revision in values(found.operands):
            self._differing_in(revision, [])

    def restore(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-qSW -s= --quiet --staged --worktree --source= --ours --theirs", words)
        paths = self._paths(found.operands)
        if found.has("-W --worktree") or not found.has("-S --staged"):
            self._differing_from_head(paths)
            for revision in values(found.values_of("-s --source")):
                self._differing_in(revision, paths)

    def stash(self, words: Sequence[Word]) -> None:
        action = words[0].value if words and not words[0].head.startswith("-") else None
        if action in ("drop", "clear"):
            sort_arguments("-q --quiet", words[1:])
            return
        if action not in ("push", None):
            raise Unproven
        found = sort_arguments("-qku -m= --quiet --keep-index --include-untracked --message=", words[bool(action) :])
        self._differing_from_head(self._paths(found.operands))
        if found.has("-u --include-untracked"):
            self._replaces(self._git.untracked())
            self._cleaned(["-d"])

    def clean(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-fdxXq -e= --force --quiet --exclude=", words)
        if self._late or found.flags.count("-f") + found.flags.count("--force") > 1:
            raise Unproven
        left_out = [f"--exclude={pattern}" for pattern in values(found.values_of("-e --exclude"))]
        self._cleaned([*filter(found.has, ("-d", "-x", "-X")), *left_out, "--", *self._paths(found.operands)])

    def rm(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-rfq --force --quiet --cached --ignore-unmatch", words)
        paths = self._paths(found.operands)
        if not found.has("--cached"):
            names = self._git.entries("ls-files", "--full-name", "--", *paths) if paths else []
            self._replaces([f"{self._git.root}/{name}" for name in names])
            self._differing_from_head([] if self._late else paths)

    def mv(self, words: Sequence[Word]) -> None:
        FileProof(self._effects, self._finder, self._git.folder).mv(words)

    def _paths(self, words: Sequence[Word]) -> list[str]:
        return [path for word in words for path in expand(self._finder, word, self._git.folder)]

    def _differing_from_head(self, paths: Sequence[str], only_unmerged: bool = False) -> None:
        """Note the files whose state in the work tree or in the index is not that of HEAD."""
        self._effects.asks_git = self._effects.asks_git or not only_unmerged
        options = ["--porcelain=v2", "--no-renames", "--untracked-files=no", "--ignore-submodules=dirty"]
        for entry in self._git.entries("status", *options, "--", *([] if self._late else paths)):
            if entry[0] in _FIELDS_BEFORE_THE_PATH and (entry[0] == "u" or not only_unmerged):
                *fields, name = entry.split(" ", _FIELDS_BEFORE_THE_PATH[entry[0]])
                self._differs(name, fields)
        if not only_unmerged:
            # git does not look at a file that it is told to assume unchanged, and overwrites it all the same.
            self._replaces([path for tag, _, path in self._git.index if tag not in "HM" and os.path.lexists(path)])
            self._replaces(self._git.untracked() if self._late else [])

    def _differing_in(self, name: str, paths: Sequence[str]) -> None:
        """Note the files that a revision has otherwise than HEAD. If there is no such revision, git changes nothing."""
        self._effects.asks_git = True
        for commit in self._commits(name):
            entries = self._git.entries("diff-tree", "-r", "--no-renames", "HEAD", commit, "--", *paths)
            for fields, path in zip(entries[::2], entries[1::2], strict=True):
                self._differs(path, fields[1:].split(" "))

    def _commits(self, name: str) -> list[str]:
        """What a name may stand for. A branch that only a remote has is made on the spot."""
        name = "@{-1}" if name == "-" else name
        remote = [f"refs/remotes/{each}/{name}" for each in self._git.subsections("remote", "url")]
        # Of a branch and a tag with one name, checkout takes the branch and every other command the tag.
        spellings = [name, f"refs/heads/{name}", *remote]
        if "..." in name or name.startswith(":"):
            raise Unproven
        found = [self._git.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{s}^{{tree}}") for s in spellings]
        return list(dict.fromkeys(tree.strip() for tree in (found[:2] if any(found[:2]) else found) if tree))

    def _differs(self, name: str, fields: Sequence[str]) -> None:
        path = f"{self._git.root}/{name}"
        if _SUBMODULE in fields:
            raise Unproven(f"it changes the submodule {quote(name)}")
        self._replaces([path])
        self._effects.links += [path] if _LINK in fields else []

    def _replaces(self, paths: Sequence[str]) -> None:
        """git also replaces a file or a link that stands where a folder is needed."""
        for path in paths:
            names = path[len(self._git.root) + 1 :].split("/")
            steps = (f"{self._git.root}/{'/'.join(names[:count])}" for count in range(1, len(names)))
            first = next((step for step in steps if os.path.islink(step) or not os.path.isdir(step)), path)
            self._effects.removed += filter(os.path.lexists, [first])
            self._effects.written += [path] if first == path or not os.path.islink(first) else []

    def _cleaned(self, arguments: Sequence[str]) -> None:
        self._effects.asks_git = True
        if (printed := self._git.ask("clean", "--dry-run", *arguments)) is None:
            raise Unproven
        for line in printed.split("\n")[:-1]:
            if found := re.fullmatch(r'Would remove ([^"].*)', line):
                self._effects.removed.append(os.path.normpath(f"{self._git.folder}/{found[1]}"))
            elif not line.startswith(("Would skip", "Would refuse")):
                raise Unproven


SUBCOMMANDS: dict[str, Callable[[GitProof, Sequence[Word]], None]] = {
    name: getattr(GitProof, name)
    for name in "add commit branch tag reset checkout switch restore stash clean rm mv".split()
}
