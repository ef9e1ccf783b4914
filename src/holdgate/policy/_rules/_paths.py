"""Path patterns in the style of gitignore, with Claude Code's four anchors."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from holdgate.core._paths import folded, within
from holdgate.policy._rules._rule import Rule

MOST_READ = 1 << 20


def escape(text: str) -> str:
    """A glob that matches only `text`."""
    return re.sub(r"([*?\[])", r"[\1]", text) if has_magic(text) else text


def has_magic(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def spellings_of(path: str, cwd: str) -> tuple[str, ...]:
    """A path as written and, where it differs, as its symlinks resolve."""
    path = os.path.join(cwd, path)
    written, real = "/" + os.path.abspath(path).lstrip("/"), os.path.realpath(path)
    return (written,) if written == real else (written, real)


def upwards(folder: str) -> list[str]:
    """A folder, and then each that holds it."""
    names = os.path.abspath(folder).split("/")
    return ["/".join(names[:count]) or "/" for count in range(len(names), 0, -1)]


def entries_of(folder: str) -> list[os.DirEntry[str]]:
    """What a folder holds. One that cannot be listed holds nothing."""
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def start_of(path: str) -> str:
    """Up to `MOST_READ` characters of a file. What is no plain file, or cannot be read, has none."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, errors="surrogateescape", encoding="utf-8", newline="") as file:
            return file.read(MOST_READ)
    return ""


def ignores_case(path: str) -> bool:
    """Whether a file system on the way to a path finds a name under another case, as most of macOS's do."""
    for folder in upwards(os.path.dirname(path)):
        with suppress(OSError):
            names = set(os.listdir(folder))
            other = next((name.swapcase() for name in names if name.isascii() and name.swapcase() not in names), None)
            if other and os.path.lexists(f"{folder}/{other}"):
                return True
    return False


class PathPattern:
    """The pattern of one rule, tied to the folders at which it starts.

    An allow rule is read narrowly and any other widely, so that doubt never permits. With `copy`, what the pattern
    covers in the first of those two folders, it also covers in the second.
    """

    def __init__(self, rule: Rule, folders: Sequence[str], cwd: str, copy: tuple[str, str] | None = None) -> None:
        self.wide = rule.effect != "allow"
        pattern = re.sub(r"\\(.)", lambda found: escape(found[1]), rule.pattern)
        roots, pattern, anywhere = self._anchor(rule, pattern, folders, cwd)
        segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
        # A pattern that names a folder covers what is in it.
        if self.wide or pattern.endswith("/") or not segments or not has_magic(segments[-1]):
            segments.append("**")
        if anywhere:
            segments.insert(0, "**")
        fixed = next((index for index, segment in enumerate(segments) if has_magic(segment)), len(segments))
        head, self.segments = "/".join(segments[:fixed]), segments[fixed:]
        # Allowing `src/**` must not allow wherever a link named src leads, so only its root is resolved.
        starts = [os.path.join(spelling, head) for root in roots for spelling in spellings_of(root, "/")]
        if self.wide or rule.pattern.startswith(("//", "~")):
            starts += [os.path.realpath(start) for start in starts]
        starts += [copy[1] + start[len(copy[0]) :] for start in starts if within(start, copy[0])] if copy else []
        self.starts = {os.path.normpath(start) for start in starts}
        self._folded = {folded(start) for start in self.starts}, [folded(segment) for segment in self.segments]
        # An exception permits, so it is read narrowly.
        narrow = rule._replace(effect="allow", exceptions=())
        self._exceptions = [PathPattern(narrow._replace(pattern=text), folders, cwd, copy) for text in rule.exceptions]

    def _anchor(self, rule: Rule, pattern: str, folders: Sequence[str], cwd: str) -> tuple[Iterable[str], str, bool]:
        """The folders at which a pattern starts, the rest of it, and whether it matches at any depth."""
        if pattern.startswith("//"):
            return ["/"], pattern, False
        if pattern == "~" or pattern.startswith("~/"):
            return [os.path.expanduser("~")], pattern[1:], False
        if pattern.startswith("/"):
            roots = [rule.origin.anchor] if rule.origin.anchor else list(folders)
            # People mean an absolute path by one slash often enough that a deny rule honours both.
            return [*roots, "/"] if self.wide and not has_magic(pattern.split("/")[1]) else roots, pattern, False
        if not self.wide:
            return folders, pattern, "/" not in pattern.rstrip("/")
        pattern = pattern.removeprefix("./")
        if pattern.startswith("**/") or ("/" not in pattern.rstrip("/") and pattern.strip("*./")):
            # A name such as `build` must not match a folder that the project itself lies in.
            return [*folders, cwd] if "." not in pattern else ["/"], pattern, True
        single = pattern.count("/") == 1 and pattern.endswith("/**") and not pattern.startswith("..")
        return {*folders, cwd, *filter(None, [rule.origin.anchor])}, pattern, single

    def among(self, paths: Iterable[str]) -> list[str]:
        """Those of many paths that match. Most lack the pattern's longest plain piece, and are passed over at once."""
        starts, segments = tuple(self._folded[0]), self._folded[1]
        plain = (piece for segment in segments if "[" not in segment for piece in re.split(r"[*?]", segment))
        piece = max(plain, key=len, default="")
        return [
            path for path in paths if piece in (name := folded(path)) and name.startswith(starts) and self.matches(path)
        ]

    def matches(self, path: str) -> bool:
        if not self._covers(path):
            return False
        # As in gitignore, nothing can be taken out of a folder that is covered as a whole.
        return not any(each.matches(path) for each in self._exceptions) or self._covers(os.path.dirname(path))

    def _covers(self, path: str) -> bool:
        if _is_under(self.starts, self.segments, path):
            return True
        if not self.wide:
            return False
        # Even where macOS heeds the case, it ignores how accents are composed.
        return _is_under(*self._folded, folded(path)) and (not path.isascii() or ignores_case(path))


def _is_under(starts: Iterable[str], segments: Sequence[str], path: str) -> bool:
    return any(
        segments_match(segments, [name for name in path[len(start) :].split("/") if name])
        for start in starts
        if within(path, start)
    )


def segments_match(segments: Sequence[str], names: Sequence[str]) -> bool:
    """Match a path's names against a pattern's, where `**` spans any number of them."""
    at = index = 0
    retry: tuple[int, int] | None = None
    while index < len(names):
        if at < len(segments) and segments[at] == "**":
            at += 1
            retry = (at, index)
        elif at < len(segments) and _name_matches(segments[at], names[index]):
            at, index = at + 1, index + 1
        elif retry is not None:
            at, index = retry = (retry[0], retry[1] + 1)
        else:
            return False
    return all(segment == "**" for segment in segments[at:])


def _name_matches(segment: str, name: str) -> bool:
    # A folder may really be called `[id]`.
    return segment == name or (has_magic(segment) and fnmatchcase(name, segment))
