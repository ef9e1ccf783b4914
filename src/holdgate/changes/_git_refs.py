"""Reads and sets HEAD, branches, tags and the stash, however git stores them.

They are read from the files, since git cannot be asked about a state that is no longer in place, or whose objects it
has pruned. They are set by git, which takes its own locks and notes the step in the reflog.

A ref's value is an object's id, or `ref: NAME`. The stash's has a line for each entry: its id and its message.
"""

import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from holdgate.changes._git import GitFailed, git, is_partial
from holdgate.changes._git_index import varint

STASH, STASH_LOG, TABLES = "refs/stash", "logs/refs/stash", "reftable/tables.list"
SYMBOLIC = "ref: "
_REASON = "holdgate undo"


def holds_refs(name: str) -> bool:
    """Whether a path within a git folder is part of how it stores its refs."""
    return name in ("HEAD", "packed-refs", STASH_LOG) or name.partition("/")[0] in ("refs", "reftable")


def ref_files(folder: str) -> dict[str, str]:
    """The files that hold a git folder's refs now: their names within it, and their paths."""
    paths = [f"{folder}/{name}" for name in ("HEAD", "packed-refs", STASH_LOG)]
    for top in ("refs", "reftable"):
        paths += [f"{parent}/{name}" for parent, _, names in os.walk(f"{folder}/{top}") for name in names]
    return {path[len(folder) + 1 :]: path for path in paths if not path.endswith(".lock")}


def read_refs(files: Mapping[str, str]) -> dict[str, str]:
    """The refs that these files hold."""
    if tables := _read(files.get(TABLES, "")):
        refs, stash = _from_tables([_read(files.get(f"reftable/{name}", "")) for name in os.fsdecode(tables).split()])
    else:
        packed = (line.partition(" ") for line in _lines(files.get("packed-refs", "")) if line[0] not in "#^")
        refs = {name: id for id, _, name in packed}
        for name, path in files.items():
            if (name == "HEAD" or name.startswith("refs/")) and (lines := _lines(path)):
                refs[name] = lines[0]
        logged = (line.partition("\t") for line in _lines(files.get(STASH_LOG, "")))
        stash = [f"{start.split(' ')[1]} {message}" for start, _, message in logged if " " in start]
    if STASH in refs:
        refs[STASH] = "".join(f"{line.strip()}\n" for line in stash or [refs[STASH]])
    return refs


def set_refs(folder: str, wanted: Mapping[str, str | None]) -> None:
    """Give refs these values, unless they have them. None removes one."""
    now = read_refs(ref_files(folder))
    wanted = {name: value for name, value in wanted.items() if now.get(name) != value}
    # One step may not remove a/b and make a, nor move both HEAD and its branch.
    _update(folder, [f"delete {name}" for name, value in wanted.items() if value is None or name == STASH])
    values = {name: value for name, value in wanted.items() if value and name != STASH}
    direct = {name: value for name, value in values.items() if not value.startswith(SYMBOLIC)}
    _update(folder, [f"update {name} {id}" for name, id in direct.items() if name != "HEAD"])
    _update(folder, [f"update HEAD {direct['HEAD']}"] if "HEAD" in direct else [])
    for name in values.keys() - direct.keys():
        git(folder, ["symbolic-ref", "-m", _REASON, "--", name, values[name].removeprefix(SYMBOLIC)])
    for id, _, message in (line.partition(" ") for line in (wanted.get(STASH) or "").split("\n")[:-1]):
        git(folder, ["update-ref", "--create-reflog", "-m", message or _REASON, "--", STASH, id])


def needed_by_fetched(folder: str, old: Mapping[str, str], whole: Collection[str]) -> Iterator[str]:
    """Those of `shallow` and `config` that must stay, since they tell git which objects a fetch has left out.

    `old` has the paths of the versions that are to come back. The commits in `whole` are known to lack nothing.
    """
    if "shallow" in old and (ends := set(_lines(f"{folder}/shallow")).difference(_lines(old["shallow"]), whole)):
        try:
            git(folder, ["--shallow-file", old["shallow"], "rev-list", "--quiet", "--ignore-missing", *ends, "--"])
        except GitFailed:
            yield "shallow"
    then, now = (_read(path).count(b"promisor") for path in (old.get("config", ""), f"{folder}/config"))
    if "config" in old and now > then and is_partial(folder):
        yield "config"


def objects_of(value: str) -> list[str]:
    return [] if value.startswith(SYMBOLIC) else [line.partition(" ")[0] for line in value.split("\n") if line]


def _update(folder: str, lines: list[str]) -> None:
    if lines:
        git(folder, ["update-ref", "--no-deref", "-m", _REASON, "--stdin"], os.fsencode("\n".join([*lines, ""])))


def _read(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
    return b""


def _lines(path: str) -> list[str]:
    return list(filter(None, os.fsdecode(_read(path)).split("\n")))


def _from_tables(tables: list[bytes]) -> tuple[dict[str, str], list[str]]:
    """The refs and the stash's entries in a stack of reftables, of which the latest comes last."""
    refs: dict[bytes, str] = {}
    log: dict[bytes, str] = {}
    for table in tables:
        with suppress(IndexError, zlib.error):
            for kind, key, value in _records(table):
                if kind == b"r":
                    refs[key] = value
                elif key.startswith(STASH.encode() + b"\0"):
                    log[key] = value
    # A log's keys sort its latest entry first.
    stash = [log[key] for key in sorted(log, reverse=True) if log[key].partition(" ")[0].strip("0")]
    return {os.fsdecode(name): value for name, value in refs.items() if value}, stash


def _records(table: bytes) -> Iterator[tuple[bytes, bytes, str]]:
    """Each record of a table's ref and log blocks: the block's kind, its key, and its value, or `""` for a removal."""
    header = 24 if table[4] == 1 else 28
    size, footer = 32 if table[24:header] == b"s256" else 20, len(table) - header - 44
    start, at = 0, header
    while at < footer and table[at : at + 1] == b"r":
        end = start + int.from_bytes(table[at + 1 : at + 4])
        yield from _block(b"r", table[at + 4 : end], size)
        start = at = max(end, at + 4)
        while at < footer and table[at] == 0:
            start = at = at + 1
    at = int.from_bytes(table[footer + header + 24 : footer + header + 32]) or header
    while at < footer and table[at : at + 1] == b"g":
        inflater = zlib.decompressobj()
        yield from _block(b"g", inflater.decompress(table[at + 4 : footer]), size)
        at = footer - len(inflater.unused_data)


def _block(kind: bytes, data: bytes, size: int) -> Iterator[tuple[bytes, bytes, str]]:
    at, key, end = 0, b"", len(data) - 2 - 3 * int.from_bytes(data[-2:])

    def text() -> str:
        nonlocal at
        length, start = varint(data, at)
        at = start + length
        return os.fsdecode(data[start:at])

    while at < end:
        shared, at = varint(data, at)
        mixed, at = varint(data, at)
        key, at, form, value = key[:shared] + data[at : at + (mixed >> 3)], at + (mixed >> 3), mixed & 7, ""
        if kind == b"r":
            at = varint(data, at)[1]
            if form == 3:
                value = SYMBOLIC + text()
            elif form:  # A tag has two ids: its own, and its commit's.
                value, at = data[at : at + size].hex(), at + form * size
        elif form:
            id, at = data[at + size : at + 2 * size].hex(), at + 2 * size
            _name, _address = text(), text()
            at = varint(data, at)[1] + 2
            value = f"{id} {text()}"
        yield kind, key, value
