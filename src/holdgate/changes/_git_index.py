"""Reads what a git index says is staged, without the file times that `git status` renews.

Git itself could tell that only of an index that lies in its repository, beside its shared part.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

_HEADER, _MODE, _OBJECT = 12, 24, 40
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF
_HASH_SIZES = (20, 32)


class Staged(NamedTuple):
    name: bytes
    flags: int
    """The stage of a conflict, and marks such as "assume unchanged"."""
    mode: bytes
    id: bytes
    more_flags: bytes


def staged(data: bytes, folders: Sequence[str]) -> list[Staged] | None:
    """An index's entries, or None if it cannot be read. The shared part of a split one lies in one of `folders`."""
    for size in _HASH_SIZES:
        with suppress(ValueError, IndexError, struct.error):
            entries, link = _parsed(data, size)
            return _merged(entries, link, size, folders) if link[:size].strip(b"\0") else entries
    return None


def index_meaning(data: bytes, folders: Sequence[str]) -> bytes:
    """The same bytes for any two indexes that stage the same. In doubt, all of the file."""
    if (entries := staged(data, folders)) is None:
        return data
    return b"".join(
        each.mode + each.id + (each.flags | min(len(each.name), _NAME_LENGTH)).to_bytes(2) + each.more_flags + each.name
        for each in entries
    )


def _parsed(data: bytes, size: int) -> tuple[list[Staged], bytes]:
    """The entries and the `link` extension. Raises unless hashes have this size."""
    version, at, name, entries = int.from_bytes(data[4:8]), _HEADER, b"", []
    if data[:4] != b"DIRC":
        raise ValueError
    for _ in range(int.from_bytes(data[8:12])):
        after_id = at + _OBJECT + size
        flags = int.from_bytes(data[after_id : after_id + 2])
        start = after_id + (4 if flags & _EXTENDED else 2)
        mode, id, more = data[at + _MODE : at + _MODE + 4], data[at + _OBJECT : after_id], data[after_id + 2 : start]
        if version >= 4:
            dropped, start = varint(data, start)
            end = data.index(0, start)
            name, at = name[: len(name) - dropped] + data[start:end], end + 1
        else:
            end = data.index(0, start)
            name, at = data[start:end], at + (end - at + 8) // 8 * 8
        if min(len(name), _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError
        entries.append(Staged(name, flags & ~_NAME_LENGTH, mode, id, more))
    link = b""
    while at < len(data) - size:
        end = at + 8 + int.from_bytes(data[at + 4 : at + 8])
        link, at = data[at + 8 : end] if data[at : at + 4] == b"link" else link, end
    if at != len(data) - size:
        raise ValueError
    return entries, link


def _merged(own: list[Staged], link: bytes, size: int, folders: Sequence[str]) -> list[Staged]:
    paths = [path for folder in folders if os.path.isfile(path := f"{folder}/sharedindex.{link[:size].hex()}")]
    with open(paths[0], "rb") as file:
        shared = _parsed(file.read(), size)[0]
    deleted, at = _bitmap(link, size) if len(link) > size else ([], size)
    replaced = _bitmap(link, at)[0] if len(link) > at else []
    for position, entry in zip(replaced, own, strict=False):
        shared[position] = entry._replace(name=shared[position].name)
    gone = set(deleted)
    kept = [entry for position, entry in enumerate(shared) if position not in gone]
    return sorted({(each.name, each.flags & 0x3000): each for each in [*kept, *own[len(replaced) :]]}.values())


def _bitmap(data: bytes, at: int) -> tuple[list[int], int]:
    """The bits that are set in an EWAH bitmap, and where it ends."""
    count = int.from_bytes(data[at + 4 : at + 8])
    words: Iterator[int] = iter(struct.unpack_from(f">{count}Q", data, at + 8))
    bits: list[int] = []
    position = 0
    for marker in words:
        run = (marker >> 1 & 0xFFFFFFFF) * 64
        if marker & 1:
            bits += range(position, position + min(run, len(data) * 64))
        position += run
        for _, word in zip(range(marker >> 33), words, strict=False):
            bits += [position + bit for bit in range(64) if word >> bit & 1]
            position += 64
    return bits, at + 12 + 8 * count


def varint(data: bytes, at: int) -> tuple[int, int]:
    """A number in git's variable-length encoding, and where it ends."""
    value = data[at] & 0x7F
    while data[at] & 0x80:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
    return value, at + 1
