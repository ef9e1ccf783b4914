"""Finding the secrets that a shell command would print without naming their files."""

import os
import re
from collections.abc import Iterator, Sequence

from holdgate.core._decide import Finding
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._command_paths import PathFinder
from holdgate.policy._files._git import repository_root
from holdgate.policy._files._judge import Files, caution
from holdgate.policy._files._secrets import is_secret_setting
from holdgate.policy._leaks._git_output import GitOutput, prints_files
from holdgate.policy._leaks._patterns import may_match
from holdgate.policy._leaks._searched_files import leak_by_file, leak_by_search
from holdgate.policy._leaks._settings import printed_secret
from holdgate.policy._shell._model import ENVIRONMENT, UNKNOWN, FileAccess, Invocation, Search, literal

_GIT_PRINTS_NO_FILE = (
    r"git( (branch|tag|remote.*|config.*|fetch|pull|push|merge|merge-base|rev-parse|rev-list|ls-files|ls-tree|ls-remote"
    r"|describe|switch|worktree.*|clone|init|mv|rm|clean|blame|shortlog|check-ignore|for-each-ref|show-ref))?"
)
"""The everyday subcommands, about which git need not be asked."""
_GIT_RECORDS = r"git (add|stage|commit|stash.*)"
_GIT_NAMES = r"git (branch|tag|push|config.*|remote.*)"
_COPY_FOLDERS = ("cp", "rsync", "git clone", "git worktree add")
_TRACKED = Search([literal(":/")], prints=False, ignored=False, untracked=False)
_EVERYTHING = Search([literal(":/")], prints=False)
_MOST_SEARCHES = 50


class LeakReview:
    """The commands of one script."""

    def __init__(self, files: Files, finder: PathFinder, commands: Sequence[Invocation]) -> None:
        self._files, self._finder, self._commands = files, finder, commands
        self._searched: dict[str, Finding | None] = {}

    def of(self, command: Invocation) -> Finding | None:
        return min(filter(None, self._findings(command)), key=lambda found: found.effect == "outside", default=None)

    def _findings(self, command: Invocation) -> Iterator[Finding | None]:
        if secret := self._revealed(command):
            yield caution(f"it prints {secret}, which looks secret", command.text)
        if not command.read_as or (command.search and not command.search.prints):
            return
        name, entered = command.read_as[-1][0], self._finder.folders(command.moves)
        folders = [each if each and os.path.isdir(each) else self._files.cwd for each in entered]
        for secret in filter(None, (printed_secret(command, folder) for folder in folders)):
            yield caution(f"it prints {secret}", command.text)
        if command.program == "git" and not re.fullmatch(_GIT_PRINTS_NO_FILE, name):
            for folder in folders:
                yield from self._git(command, name, folder)
        elif command.search:
            yield from self._search(command, command.search)
        handed = {access.word.shape for access in command.accesses if access.use == "file" and access.word.listed}
        for shape in handed if not command.program.endswith(("sum", "md5", "cmp")) else ():
            own = (command.search or Search((), deep=False))._replace(only=[shape.replace(UNKNOWN, "*")])
            for lister in filter(_finds_names, self._commands):
                listed = lister.search or (_EVERYTHING if "--show-toplevel" in lister.text else _TRACKED)
                yield from self._search(lister, listed, own)

    def _search(self, command: Invocation, *searches: Search) -> Iterator[Finding | None]:
        for word in searches[0].roots:
            if UNKNOWN in word.shape and not word.listed and len(searches) > 1:
                yield caution(f"it reads what it finds in {quote(word.text)}, which may be any folder")
            if word.value == ":/":
                roots = [repository_root(folder) or folder for folder in self._finder.folders(command.moves) if folder]
            else:
                roots = list(self._finder.named(FileAccess(word, "file", command.moves)))
            if not all(map(os.path.lexists, roots)):
                yield from self._originals(command, searches)
            for named in roots:
                if not os.path.isdir(root := os.path.realpath(named)):
                    yield leak_by_file(self._files, named, *searches) if len(searches) > 1 else None
                    continue
                key = repr([root, *(search[1:] for search in searches)])
                if key not in self._searched:
                    if len(self._searched) >= _MOST_SEARCHES * len(self._commands):
                        yield caution("it searches too many folders to check for secrets")
                    self._searched[key] = leak_by_search(self._files, root, *searches)
                yield self._searched[key]

    def _originals(self, command: Invocation, searches: Sequence[Search]) -> Iterator[Finding | None]:
        """Judge a search of a folder that is not there yet by the folders that earlier parts copy."""
        for each in self._commands[: self._commands.index(command)]:
            if each.read_as and (name := each.read_as[-1][0]) in _COPY_FOLDERS:
                first = searches[0]._replace(untracked=False) if each.program == "git" else searches[0]
                for folder in filter(None, self._finder.folders(each.moves)):
                    for word in ["."] if name == "git worktree add" else each.read_as[-1][1][:-1]:
                        yield leak_by_search(self._files, os.path.join(folder, word), first, *searches[1:])

    def _git(self, command: Invocation, name: str, folder: str) -> Iterator[Finding | None]:
        written, output = command.read_as[-1][1], GitOutput(self._files, folder)
        known = self._arguments(command, folder) if command.tier is Tier.READ_ONLY else None
        if command.search:
            yield output.named(name, written)
            # Only git knows what a revision holds, and what a pattern for paths picks.
            if command.search.untracked or not any(each.use == "file" for each in command.accesses):
                yield from self._search(command, command.search)
            elif known:
                yield output.search(known)
            else:
                yield from self._search(command, command.search._replace(patterns=None))
        else:
            defines_one = any(word.lower().startswith("alias.") for word in command.read_as[0][1])
            if alias := ["git !"] if defines_one else output.alias(name):
                name, written, known = alias[0], [*alias[1:], *written], None
            yield output.named(name, written)
            if not prints_files(name, written):
                return
            if (key := repr([folder, name, written, known])) not in self._searched:
                self._searched[key] = output.patch(name, known, written)
            yield self._searched[key]
        yield from self._earlier_changes(command, output, known)

    def _earlier_changes(
        self, command: Invocation, output: GitOutput, known: list[str] | None
    ) -> Iterator[Finding | None]:
        """Judge what earlier parts add to a patch, as in `git add -A && git diff --cached`."""
        earlier = self._commands if command.unordered else self._commands[: self._commands.index(command)]
        for each in (each for each in earlier if each.program == "git" and each.tier is not Tier.READ_ONLY):
            name, written = each.read_as[-1]
            if not re.fullmatch(_GIT_RECORDS, name):
                names_only = re.fullmatch(_GIT_NAMES, name) or (len(written) == 2 and written[0] in ("-b", "-c"))
                yield None if names_only else output.fetched(known)
                continue
            for folder in filter(None, self._finder.folders(each.moves)):
                arguments = written if name == "git commit" else self._arguments(each, folder)
                if (key := repr([folder, "recorded", name, arguments])) not in self._searched:
                    self._searched[key] = GitOutput(self._files, folder).recorded(name, arguments)
                yield self._searched[key]

    def _arguments(self, command: Invocation, folder: str) -> list[str] | None:
        """The words after a subcommand, if they are all known. A glob is left to git."""
        if command.words is None:
            return None
        found = []
        for word in command.words[len(command.words) - len(command.read_as[-1][1]) :]:
            if word.value == word.text or word.is_glob:
                found.append(word.text)
            elif word.value is None and word.single and UNKNOWN not in word.shape and word.head == "/":
                found += self._finder.paths(word, folder) or ()
            else:
                return None
        return found

    def _revealed(self, command: Invocation) -> str:
        """The secret that a command prints. Of the whole environment, that is one which this process has too."""
        if command.given and any(_traces(each) for each in self._commands):
            return command.given
        if command.reveals != ENVIRONMENT:
            return command.reveals
        secrets = [name for name, value in os.environ.items() if is_secret_setting(name, value)]
        for reader in (each for each in self._commands if command in each.stdin.sources and each.program != "sort"):
            if reader.program == "wc" or re.fullmatch(r"cut -d ?= -f ?1", reader.text):
                return ""
            if (search := reader.search) and not search.roots and not search.context:
                lines = {name: f"{name}={os.environ[name]}" for name in secrets if search.prints}
                secrets = [name for name, line in lines.items() if may_match(search.patterns, line, fixed=search.fixed)]
            break
        return f"${min(secrets)}" if secrets else ""


def _finds_names(command: Invocation) -> bool:
    """Whether a command may have found the names which another is handed."""
    return command.feeds and (not command.search.prints if command.search else command.program == "git")


def _traces(command: Invocation) -> bool:
    """Whether a command has the shell print the words of those that follow."""
    flags = command.read_as[0][1] if command.program in ("set", "bash", "sh", "zsh") else ()
    return any(re.fullmatch(r"-[a-z]*x[a-z]*|xtrace", flag) for flag in flags)
