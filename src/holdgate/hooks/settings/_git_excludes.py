"""Keeping an installation's files out of git, in a block of an exclude file that `--uninstall` can find again."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from holdgate.config._files import write_whole
from holdgate.core._paths import within
from holdgate.core._text import visible
from holdgate.policy._files._git import checkouts, git_folders
from holdgate.policy._files._repository import Repository

_END = "# end of holdgate's lines\n"


def git_paths(folder: str, *words: str) -> list[str]:
    """The paths that a git command lists there, made absolute. There are none outside a repository."""
    return [
        os.path.join(folder, name) for name in Repository(folder).text(words[0], "-z", *words[1:]).split("\0") if name
    ]


def keep_out_of_git(
    project: str, title: str, files: Iterable[str], placeholders: Iterable[str], *, for_user: bool
) -> Iterator[str]:
    """Exclude files that name this machine's paths, where only this clone or user sees it, and say what was done."""
    if for_user:
        usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")
        exclude = Repository("/").text("config", "--global", "--includes", "--path", "core.excludesFile") or usual
    elif folders := git_folders(project):
        exclude = f"{folders[-1]}/info/exclude"
    else:
        return

    def top_of(path: str) -> str | None:
        return max((top for top in checkouts(project) if within(path, top)), key=len, default=None)

    names = [os.path.relpath(path, project) for path in dict.fromkeys(files) if top_of(path) == project]
    for name in filter(lambda name: git_paths(project, "ls-files", "--", name), names):
        cure = "leave this change out of your commits, or move the hook to your own settings with --user"
        yield f"Warning: git tracks {name}, which now names a path on this machine; {cure}."
    relative = (os.path.relpath(path, top) if (top := top_of(path)) else path for path in placeholders)
    placeholders = [name for name in dict.fromkeys(relative) if not os.path.isabs(name) and name not in names]
    try:
        is_new = _set_block(exclude, None if for_user else project, title, names, placeholders)
    except OSError as error:
        yield f"Warning: {visible(exclude)} cannot be written ({error.strerror}); look before you run `git add -A`."
        return
    if is_new and names:
        yield "The settings name a path on this machine, so git now ignores them in this clone."
    if placeholders:
        yield f"So that `git add -A` works in the sandbox, {visible(exclude)} lists: {visible(' '.join(placeholders))}"
        yield "To commit a real file of such a name, use `git add -f`."


def _set_block(path: str, checkout: str | None, title: str, names: list[str], placeholders: list[str]) -> bool:
    """Replace the block that has this title, and tell whether that changed the file. Raises `OSError`.

    A placeholder is only ever a file, so a real folder of its name stays visible to git.
    """
    before, path, heading = "", os.path.realpath(path), f"# holdgate: {ascii(title)[1:-1]}\n"
    with suppress(FileNotFoundError), open(path, "rb") as file:
        before = os.fsdecode(file.read())
    rest = re.sub(f"(?s){re.escape(heading)}.*?{_END}", "", before)
    if rest != before:
        write_whole(path, os.fsencode(rest))
    lines = [ignore_pattern(name) for name in names]
    for name in placeholders:
        # This file outranks the user's own, so it must not bring back a folder which that one ignores.
        is_ignored = checkout and Repository(checkout).text("check-ignore", "--no-index", "--", f"{name}/")
        lines += [ignore_pattern(name)] if is_ignored else [ignore_pattern(name), f"!{ignore_pattern(name)}/"]
    # A later line outranks an earlier one, so the user's come last.
    after = "".join([heading, *(f"{line}\n" for line in lines), _END, rest]) if lines else rest
    if after != rest:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_whole(path, os.fsencode(after))
    return after != before


def ignore_pattern(name: str) -> str:
    """The line of an ignore file that matches only this path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?")
