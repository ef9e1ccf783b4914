"""Compares absolute paths by their text alone."""

from collections.abc import Iterable


def within(path: str, folder: str) -> bool:
    """Whether a path is the folder, or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def outermost(paths: Iterable[str]) -> list[str]:
    """The paths without those that lie within another."""
    found: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not (found and within(path, found[-1])):
            found.append(path)
    return found


def folded(path: str) -> str:
    """The same text for all spellings that a file system may take for one name: of any case, with any accents' form."""
    if path.isascii():
        return path.lower()
    from unicodedata import normalize

    return normalize("NFC", path.casefold())
