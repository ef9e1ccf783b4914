"""What git would print unasked for: a secret file's lines in a patch, or the password in a remote's address."""

import os
import re
from collections.abc import Sequence

from holdgate.core._decide import Finding
from holdgate.core._tiers import Tier
from holdgate.policy._files._git import git_folders, repository_root
from holdgate.policy._files._judge import Files
from holdgate.policy._leaks._searched_files import leak_by_search, leak_of
from holdgate.policy._shell._model import Search

_PATCHES = ("git diff", "git show")
_PATCHES_IF_TOLD = ("git log", "git whatchanged", "git stash show", "git diff-tree", "git diff-index", "git diff-files")
_PATCH = r"-[a-z]*[puUW]\w*|--(patch|unified|cc$|binary|word-diff|color-words|function-context|diff-merges).*"
_NO_PATCH = (
    r"-s|--(no-patch|stat|numstat|shortstat|dirstat|compact-summary|summary|name-only|name-status|raw|quiet)\b.*"
)
_WORDING = ("--format", "--pretty", "--oneline", "--graph", "--color")
_MOST_COMMITS = 1000
_CREDENTIAL = r"(?i)://[^\s/:@]*:[^\s/@]+@|https?://\w{20,}@|extraheader"


def leak_by_git(files: Files, folder: str, name: str, arguments: Sequence[str]) -> Finding | None:
    """Judge a proven read, such as `git diff`, whose arguments are all known."""
    if name in ("git remote", "git remote get-url", "git remote show", "git config", "git config list"):
        return _password(folder) if name != "git config" or {"-l", "--list"} & {*arguments} else None
    told = any(re.fullmatch(_PATCH, word) for word in arguments)
    usually = name in _PATCHES and not any(re.fullmatch(_NO_PATCH, word) for word in arguments)
    if not (usually or (told and name in (*_PATCHES, *_PATCHES_IF_TOLD))):
        return None
    if "--no-index" in arguments:
        roots = (os.path.join(folder, word) for word in arguments)
        return next(filter(None, (leak_by_search(files, root, Search(())) for root in roots)), None)
    if (root := repository_root(folder)) is None:
        return None
    top = folder if any(word.startswith("--relative") for word in arguments) else root
    paths = (os.path.join(top, path) for path in _files_in_patch(folder, name, arguments))
    return next(
        filter(None, (leak_of(files, path, "it shows changes to") for path in _suspects(files, [*paths]))), None
    )


def _files_in_patch(folder: str, name: str, arguments: Sequence[str]) -> set[str]:
    from holdgate.policy._files._repository import NoAnswer, Repository

    kept = [word for word in arguments if not word.startswith(_WORDING)]
    if name == "git show":  # `REV:PATH` names its file, and prints it whatever the flags are.
        kept = [word for word in kept if ":" not in word or word.startswith(("-", ":("))]
        if len(kept) < len([word for word in arguments if not word.startswith(_WORDING)]):
            kept = kept if any(not word.startswith("-") for word in kept) else ["--no-patch"]
    wording = ["--format=", f"--max-count={_MOST_COMMITS}"] if name in ("git log", "git whatchanged") else []
    wording += ["--format="] if name == "git show" else []
    listing = [*name.split()[1:], "--name-only", "-z", "--no-ext-diff", "--no-textconv", "--no-renames", *wording]
    repository = Repository(folder)
    try:
        printed = repository.ask(*listing, *(word for word in kept if word != "--exit-code")) or ""
    except NoAnswer:  # It is slow, so any file may be in it.
        printed = "\0".join(_tracked(folder))
    return {path.strip("\n") for path in printed.split("\0")} - {""}


def _tracked(folder: str) -> list[str]:
    from holdgate.policy._files._repository import NoAnswer, Repository

    try:
        return Repository(folder).entries("ls-files", "--full-name", ":/")
    except NoAnswer:
        return []


def _suspects(files: Files, paths: list[str]) -> list[str]:
    from holdgate.policy._files._secrets import is_secret

    rules = [rule for rule in files.rules if rule.tool == "read" and rule.effect != "allow" and not rule.bare]
    return sorted([*filter(is_secret, paths), *(path for rule in rules for path in files.pattern(rule).among(paths))])


def _password(folder: str) -> Finding | None:
    root = repository_root(folder)
    for shared in git_folders(root)[-1:] if root else ():
        if os.path.isfile(f"{shared}/config"):
            with open(f"{shared}/config", errors="replace") as file:
                if re.search(_CREDENTIAL, file.read(1 << 20)):
                    reason = "it prints git's settings, which hold a password"
                    return Finding(Tier.READ_ONLY, "caution", reason, volatile=True)
    return None
