"""Compares absolute paths by their text alone."""

from collections.abc import Iterable, Iterator


def within(path: str, folder: str) -> bool:
    """Whether a path is the folder, or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def upwards(path: str) -> Iterator[str]:
    """An absolute path, and each folder that it lies within. Looking those up in a set is quick for many folders."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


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
