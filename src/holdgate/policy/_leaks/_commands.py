"""Finding the secrets that a shell command would print without naming their files."""

import os
import re
from collections.abc import Iterator, Sequence

from holdgate.core._decide import Finding
from holdgate.core._tiers import Tier
from holdgate.policy._command_paths import PathFinder
from holdgate.policy._files._git import repository_root
from holdgate.policy._files._judge import Files
from holdgate.policy._files._secrets import is_secret_setting
from holdgate.policy._leaks._searched_files import leak_by_search
from holdgate.policy._shell._model import ENVIRONMENT, UNKNOWN, FileAccess, Invocation, Search, literal

_GIT_PRINTS_FILES = ("git diff", "git show", "git log", "git whatchanged", "git stash show", "git remote", "git config")
_TRACKED = Search([literal(":/")], prints=False, ignored=False, untracked=False)
_MOST_SEARCHES = 50


class LeakReview:
    """The commands of one script."""

    def __init__(self, files: Files, finder: PathFinder, commands: Sequence[Invocation]) -> None:
        self._files, self._finder, self._commands = files, finder, commands
        self._searched: dict[str, Finding | None] = {}

    def of(self, command: Invocation) -> Finding | None:
        return next(filter(None, self._findings(command)), None)

    def _findings(self, command: Invocation) -> Iterator[Finding | None]:
        if command.reveals and (secret := self._revealed(command)):
            yield Finding(Tier.READ_ONLY, "caution", f"it prints {secret}, which looks secret", part=command.text)
        if command.search and not command.search.prints:
            return
        if command.search:
            yield from self._search(command, command.search)
        handed = {access.word.shape for access in command.accesses if access.use == "file" and access.word.listed}
        for shape in handed if not command.program.endswith(("sum", "md5", "cmp")) else ():
            own = (command.search or Search(()))._replace(only=[shape.replace(UNKNOWN, "*")])
            for lister in self._listers:
                yield from self._search(lister, lister.search or _TRACKED, own)
        name, arguments = command.read_as[-1] if command.read_as else ("", ())
        if name.startswith(_GIT_PRINTS_FILES) and command.tier is Tier.READ_ONLY and _is_spelled_out(command):
            yield from self._git(command, name, arguments)

    @property
    def _listers(self) -> list[Invocation]:
        """The commands that may have found the names which another is handed."""
        quiet = [each for each in self._commands if each.search and not each.search.prints]
        return quiet + [each for each in self._commands if each.lists and not each.search and each.program == "git"]

    def _search(self, command: Invocation, *searches: Search) -> Iterator[Finding | None]:
        for word in searches[0].roots:
            if word.value == ":/":
                roots = [repository_root(folder) or folder for folder in self._finder.folders(command.moves) if folder]
            else:
                roots = list(self._finder.named(FileAccess(word, "file", command.moves)))
            for root in filter(os.path.isdir, roots):
                key = repr([root, *(search[1:] for search in searches)])
                if key not in self._searched and len(self._searched) >= _MOST_SEARCHES * len(self._commands):
                    yield Finding(Tier.READ_ONLY, "caution", "it searches too many folders to check for secrets")
                if key not in self._searched:
                    self._searched[key] = leak_by_search(self._files, root, *searches)
                yield self._searched[key]

    def _git(self, command: Invocation, name: str, arguments: Sequence[str]) -> Iterator[Finding | None]:
        from holdgate.policy._leaks._git_output import leak_by_git

        for folder in filter(None, self._finder.folders(command.moves)):
            if (key := repr([folder, name, arguments])) not in self._searched:
                self._searched[key] = leak_by_git(self._files, folder, name, arguments)
            yield self._searched[key]

    def _revealed(self, command: Invocation) -> str:
        """The secret that a command prints. Of the whole environment, that is one which this process has too."""
        if command.reveals != ENVIRONMENT:
            return command.reveals
        secrets = [name for name, value in os.environ.items() if is_secret_setting(name, value)]
        for reader in (each for each in self._commands if command in each.stdin.sources and each.program != "sort"):
            if reader.program == "wc" or re.fullmatch(r"cut -d ?= -f ?1", reader.text):
                return ""
            if (search := reader.search) and not search.roots and not search.context:
                from holdgate.policy._leaks._patterns import may_match

                lines = {name: f"{name}={os.environ[name]}" for name in secrets if search.prints}
                secrets = [name for name, line in lines.items() if may_match(search.patterns, line, fixed=search.fixed)]
            break
        return f"${min(secrets)}" if secrets else ""


def _is_spelled_out(command: Invocation) -> bool:
    return all(word.value == word.text or word.is_glob for word in command.words or ())
