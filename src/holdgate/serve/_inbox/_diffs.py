"""Diffs as a page shows them. A record has only the start of a long one, and the store of changes has the rest."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from holdgate.changes._diff import LARGEST_SHOWN, content_at, diff_of, patch_of, worth_showing
from holdgate.changes._encoding import is_binary
from holdgate.changes._model import FILE, LINK, ChangesError
from holdgate.changes._store import StoredChanges
from holdgate.ledger._records import Record
from holdgate.runtime._changes import changes_of, hidden_from
from holdgate.runtime._life import UNSTARTED
from holdgate.runtime._storage import Storage
from holdgate.serve._inbox._shown_calls import ShownCall

_PART_FILES, _PART_CHARACTERS = 500, 1 << 20


class WholeDiff(NamedTuple):
    text: str
    remark: str = ""
    """What is missing from it, and where to read that."""
    next: int | None = None
    """The number of the file with which its next part starts."""


def whole_diff(storage: Storage, item: ShownCall, start: int) -> WholeDiff:
    """As much of a call's diff as can be had. That of a held rehearsal is complete, and comes in parts."""
    record, text, remark = item.record, item.proposal.diff, "No more of it was kept."
    if item.is_file_edit:
        remark = "The arguments above are whole, and the text that they replace is the file's."
    elif record.status in UNSTARTED:
        remark = "An inbox on the machine that has the call's files shows all of it."
    with suppress(ChangesError):
        if item.has_stored_changes:
            changes, cwd = changes_of(storage, record), os.path.realpath(record.request["cwd"])
            files = "".join(f"{word:8} {name}\n" for word, name in changes.listing(cwd, None)) + "\n"
            if record.status not in UNSTARTED:
                text = max(text, record.scrub(files + changes.patch(cwd, hidden_from(record))), key=len)
            elif conflict := changes.conflict():
                return WholeDiff(text, f"Its changes can no longer be kept: {conflict}")
            else:
                patch, next = _part(changes, record, cwd, start)
                return WholeDiff(record.scrub(patch if start else files + patch), next=next)
    return WholeDiff(text, f"This diff is cut where it says so. {remark}" if is_cut(text) else "")


def is_cut(diff: str) -> bool:
    return re.search(r"(?m)^…|… \[line cut\]$", diff) is not None


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    # In a hunk, +++ and --- are changed lines that start with ++ or --, unless no line of that hunk follows them.
    lines, in_hunk = diff.removesuffix("\n").split("\n"), False
    for at, line in enumerate(lines):
        ahead = [each[:3] for each in lines[at : at + 3]]
        if ahead[:-1] == ["---", "+++"] and not ahead[-1].startswith(("+", "-", " ", "\\")):
            in_hunk = False
        in_hunk = in_hunk or line.startswith("@@")
        meta = line.startswith("@@") or (not in_hunk and line.startswith(("+++", "---")))
        yield "meta" if meta else {"+": "added", "-": "removed", "…": "extent"}.get(line[:1], "same"), line


def _part(changes: StoredChanges, record: Record, cwd: str, start: int) -> tuple[str, int | None]:
    """The uncut diffs of some of the files that a rehearsal would change, and the number of the next file."""
    entries, hidden, own = changes.entries, hidden_from(record), {entry.path for entry in changes.own}
    with_text = [
        at
        for at, entry in enumerate(entries)
        if entry.path in own and any(state and state.kind in (FILE, LINK) for state in (entry.before, entry.after))
    ]
    gits = {entries[at].path: at for at in with_text if "/.git/" in entries[at].path}  # Its hooks run programs.
    order = list(dict.fromkeys([*gits.values(), *worth_showing(entries), *with_text]))
    hunks, room = dict[int, str](), _PART_CHARACTERS
    for at in order[start : start + _PART_FILES]:
        hunks[at] = _hunks(changes, at)
        if (room := room - len(hunks[at])) < 0:
            break
    end = start + len(hunks)
    # Every part needs the secret files, since it hides their text under any other name.
    hunks |= {at: _hunks(changes, at) for at in order if entries[at].before and hidden.covers(entries[at].path)}
    by_path = {entries[at].path: text for at, text in hunks.items()}
    return patch_of([entries[at] for at in hunks], by_path, cwd, gits, hidden), end if end < len(order) else None


def _hunks(changes: StoredChanges, position: int) -> str:
    entry, copy = changes.entries[position], changes.place(position, "after")
    with suppress(OSError):
        old, new = content_at(entry.path, entry.before), content_at(copy, entry.after)
        if not (is_binary(old or b"") or is_binary(new or b"")):
            return diff_of("", old, new, 4 * LARGEST_SHOWN).text.split("\n", 2)[2] or "No text differs.\n"
    where = f" On the call's machine, its new content is in {copy}" if entry.after else ""
    return f"… This file is {entry.word}, and is binary, unreadable or over {LARGEST_SHOWN >> 20} MB.{where}\n"
