"""Which files git would print lines of, in a patch, an archive or a search, although they may not be read unasked.

git is asked for their names. Where it cannot be, any tracked file may be among them.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise

from holdgate.core._decide import Finding
from holdgate.core._paths import within
from holdgate.policy._files._git import repository_root
from holdgate.policy._files._judge import Files
from holdgate.policy._files._repository import NoAnswer, Repository
from holdgate.policy._files._secrets import is_secret
from holdgate.policy._leaks._searched_files import leak_by_search, leak_of
from holdgate.policy._shell._model import Search
from holdgate.policy._shell._programs._table import PROGRAMS

_PATCH = (
    r"-c|-[a-z]*[puUW]\w*|--(patch|unified|cc$|dd$|binary|word-diff|color-words|function-context|(re|diff-)merge).*"
)
_NO_PATCH = r"-s|--(no-patch|stat|numstat|shortstat|dirstat|compact-summary|summary|raw|quiet)\b.*"
_WORDING = r"-s|--(format|pretty|oneline|graph|color|check$|no-patch|exit-code|quiet).*"
_NOT_PASSED_ON = ("--ou", "--ext-", "--textc", "--show-sig")
"""With these, even a list of names would write a file or run a program."""
_OBJECT = r"(?!-|:[(/!^])([^{:]|\{[^}]*\})*:"
_HISTORIES = ("git log", "git whatchanged", "git stash list", "git reflog")
_ASKED_FOR_NAMES = (
    r"git (diff(-tree|-index|-files)?|show|log|whatchanged|stash (show|list)|reflog( show| HEAD)?|status)"
)
_WITH_FLAGS = {
    "status|commit": r"-[a-z]*v[a-z]*|--verbose|-[a-z]*p|--(patch|interactive)",
    "add|stage|checkout|reset|restore|stash( push| save)?": r"-[a-zA-Z]*[pie]|--(patch|interactive|edit)",
    "am|rebase": r"--show-current-patch.*",
    "cat-file": r"--batch(-command)?(=.*)?|.*[$`].*|\{\}|",
    "bundle": "-|/dev/stdout",
    "archive|format-patch|range-diff|difftool|fast-export|pack-objects|merge-tree|unpack-file|checkout-index|rerere"
    "|request-pull|diff-pairs|!": None,
}
"""The other subcommands that print from files, with the words that make them. `!` is an alias that runs a shell."""
_TAKE_OBJECTS = ("git show", "git cat-file", "git diff", "git diff-tree", "git grep", "git archive")
_PRINT_THE_PRESENT = ("git diff", "git add", "git checkout", "git reset", "git restore", "git stash", "git status")
_MOST_COMMITS, _MOST_OBJECTS = 1000, 20


def prints_files(name: str, arguments: Sequence[str]) -> bool:
    """Whether a subcommand prints from files that it finds by itself."""
    for names, flags in _WITH_FLAGS.items():
        if re.fullmatch(f"git ({names})", name):
            return flags is None or _has(flags, arguments)
    if _has("--name-only|--name-status", arguments) or not re.fullmatch(_ASKED_FOR_NAMES, name):
        return False
    usually = name in ("git diff", "git show")
    return _has(_PATCH, arguments) or (usually and not _has(_NO_PATCH, arguments))


class GitOutput:
    """What git prints in a folder. `arguments` are None unless they are all known, and those of a proven read."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder, self._git = files, folder, Repository(folder)
        self._root = repository_root(folder)

    def alias(self, name: str) -> list[str]:
        """The subcommand that an alias stands for, and then its arguments. There are none for any other name."""
        words: list[str] = []
        seen = {*PROGRAMS}
        with suppress(NoAnswer):
            while name not in seen and (value := self._git.setting(name.lower().replace("git ", "alias.", 1)).strip()):
                seen.add(name)
                first, *rest = ["!"] if value.startswith(("!", "-")) else value.split()
                words = [name := f"git {first}", *rest, *words[1:]]
        return words

    def named(self, name: str, arguments: Sequence[str]) -> Finding | None:
        """Object to a file or a folder that is given as `REVISION:PATH`, or by its id."""
        if name not in _TAKE_OBJECTS or (name == "git cat-file" and _has("-[tse]", arguments)):
            return None
        names = []
        for word in [word for word in arguments if not word.startswith("-")][:_MOST_OBJECTS]:
            start, _, path = word.partition(":")
            found = re.fullmatch(r"([0-9a-fA-F]{4,64})(\^\{\w*\})?", start)
            kind = self._git.text("cat-file", "-t", found[1]) if found else ""
            goes_through = name not in ("git show", "git cat-file")
            if found and kind == "blob":
                names += self._names_of(found[1])
            elif kind == "tree" and (path or goes_through):  # It may be that of any folder.
                names += [each for each in self._tracked() if each.endswith(path)]
            elif path and not path.startswith(("./", "../")) and name != "git grep":
                names.append(path.rpartition(":")[2])
            if path and goes_through and self._git.text("cat-file", "-t", word) == "tree":
                names += self._git.names("ls-files", "--full-name", "--", path if path[0] == "." else f":/{path}")
        return self._leak(names, "it shows")

    def patch(self, name: str, arguments: Sequence[str] | None, written: Sequence[str] = ()) -> Finding | None:
        if arguments is None or any(word.startswith(_NOT_PASSED_ON) for word in arguments):
            if name != "git commit":
                return self._leak([*self._tracked(), *self._removed(name)])
            last = self._git.names("diff-tree", "-r", "--root", "--name-only", "HEAD") if "--amend" in written else []
            return self.recorded(name, ["-a"]) or self._leak(last)
        paths = [os.path.realpath(os.path.join(self._folder, word)) for word in arguments if word[:1] != "-"]
        # git compares two folders by itself if it is told to, or if one of them is not in the repository.
        outside = len(paths) == 2 and not all(self._root and within(path, self._root) for path in paths)
        if name == "git diff" and (outside or "--no-index" in arguments):
            return next(filter(None, (leak_by_search(self._files, path, Search(())) for path in paths)), None)
        if (names := self._in_patch(name, arguments)) is None:
            return self._leak([*self._tracked(arguments), *self._removed(name, arguments)])
        top = self._folder if _has("--relative.*", arguments) else ""
        return self._leak((os.path.join(top, name) for name in names), "it shows changes to")

    def search(self, arguments: Sequence[str]) -> Finding | None:
        """Object to `git grep`, which may search other revisions."""
        try:
            printed = self._git.ask("grep", "-lz", "--full-name", *arguments) or ""
        except NoAnswer:
            return self._leak(self._tracked())
        found = printed.split("\0")[:-1]
        return self._leak({*found, *(name.partition(":")[2] for name in found)}, "it searches")

    def fetched(self, arguments: Sequence[str] | None) -> Finding | None:
        """Object to printing from revisions that an earlier part has yet to bring in or to check out.

        Only rules count here, since many projects track a file such as `.npmrc`, which holds no secret there.
        """
        tracked = [f"{self._root}/{name}" for name in self._tracked(arguments)]
        return self._leak(self._files.under_read_rules(tracked))

    def recorded(self, name: str, arguments: Sequence[str] | None) -> Finding | None:
        """Object to printing what `add`, `commit` or `stash` has yet to put into the index or the history."""
        words = ["-af", ":/"] if arguments is None else arguments
        untracked = ["--others"] if _has(r"-[a-zA-Z]*f\w*|--force", words) else ["--others", "--exclude-standard"]
        if name in ("git add", "git stage"):
            paths = [word for word in words if word[:1] != "-"] or [":/"]
            names = self._git.names("ls-files", "--full-name", "--modified", *untracked, "--", *paths)
        else:
            named = any(os.path.lexists(os.path.join(self._folder, word)) for word in words)
            whole = name != "git commit" or named or _has(r"-[a-z]*a\w*|--all", words)
            names = self._git.names("diff", "--name-only", "--no-renames", "HEAD" if whole else "--cached")
            if name != "git commit" and _has(r"-[a-z]*[ua]\w*|--include-untracked|--all", words):
                names += self._git.names("ls-files", "--full-name", *untracked, ":/")
        return self._leak(names)

    def _in_patch(self, name: str, arguments: Sequence[str]) -> list[str] | None:
        if not re.fullmatch(_ASKED_FOR_NAMES, name):
            return None
        kept = [word for word in arguments if not re.fullmatch(_WORDING, word)]
        if name == "git status":
            twice = "".join(word for word in kept if word.startswith("-")).count("v") > 1
            name, kept = "git diff", ["HEAD" if twice else "--cached"]
        # `REVISION:PATH` names its file, and prints it whatever the flags are. A flag's value may look like one.
        operands = [word for before, word in pairwise(["", *kept]) if not re.fullmatch(r"-[SGI]|--[\w-]*", before)]
        if name == "git show" and (objects := [word for word in operands if re.match(_OBJECT, word)]):
            kept = [word for word in kept if word not in objects]
            if all(word.startswith("-") for word in kept):
                return []
        listing = ["--name-only", "-z", "--no-ext-diff", "--no-textconv", "--no-renames"]
        listing += ["--format=", f"--max-count={_MOST_COMMITS}"] if name.startswith(_HISTORIES) else []
        listing += {"git show": ["--format="], "git diff-tree": ["-r", "--no-commit-id"]}.get(name, [])
        try:
            printed = self._git.ask(*name.split()[1:], *listing, *kept)
        except NoAnswer:
            return None
        return None if printed is None else [path.strip("\n") for path in printed.split("\0")]

    def _tracked(self, arguments: Sequence[str] | None = None) -> list[str]:
        """The tracked files, or those of them that the paths after a `--` pick."""
        picks = arguments and "--" in arguments and not _has("--follow|--full-diff", arguments)
        paths = arguments[arguments.index("--") + 1 :] if arguments and picks else ()
        return self._git.names("ls-files", "--full-name", "--", *(paths or [":/"]))

    def _removed(self, name: str, arguments: Sequence[str] | None = None) -> list[str]:
        """The files of the latest commits, for a subcommand that prints from the history. Some may be gone since."""
        if name in _PRINT_THE_PRESENT or (arguments and "--" in arguments):
            return []
        return self._git.names("log", "--all", "--format=", "--name-only", f"-{_MOST_COMMITS}")

    def _names_of(self, blob: str) -> list[str]:
        """The paths of a blob. One that was never committed may be that of any secret file."""
        listed = (entry.partition("\t") for entry in self._git.names("ls-files", "--stage", "--full-name", ":/"))
        names = [name for facts, _, name in listed if facts[7:].startswith(blob.lower())]
        in_history = ("--all", "--reflog", "--format=", "--name-only", "-1", f"--find-object={blob}")
        names = names or self._git.names("log", *in_history)
        return names or [*self._tracked(), *self._git.names("ls-files", "--others", "--directory", "--full-name", ":/")]

    def _leak(self, names: Iterable[str], does: str = "it may show") -> Finding | None:
        paths = [os.path.join(self._root, name.strip("\n")) for name in set(names) if name] if self._root else []
        suspects = sorted([*filter(is_secret, paths), *self._files.under_read_rules(paths)])
        return next(filter(None, (leak_of(self._files, path, does) for path in suspects)), None)


def _has(pattern: str, words: Sequence[str]) -> bool:
    return any(re.fullmatch(pattern, word) for word in words)
