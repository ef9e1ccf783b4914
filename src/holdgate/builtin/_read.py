"""The Read tool."""

import codecs
import os
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain
from typing import Any, BinaryIO

from holdgate.builtin._declaring import tool, whole
from holdgate.builtin._files import FILE_PATH, check_path, failure, judge_again, mark_read, resolve, shown
from holdgate.builtin._old_string import LONGEST_LINE, numbered
from holdgate.changes._encoding import UTF8, decode_unmarked, is_binary, marked, printable
from holdgate.changes._exact_path import LARGEST, chunks, folder_of, open_file
from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext, Context
from holdgate.core._errors import ToolError
from holdgate.core._prepared import PreparedCall, Reading
from holdgate.core._result import Report
from holdgate.core._text import nearest, plural, visible
from holdgate.core._tiers import Tier
from holdgate.core.tools._premises import Preparer
from holdgate.runtime._session import behind_gate

DEFAULT_LINES = 2000
MOST_BYTES = 256 * 1024
_KEPT_OF_A_LINE = 4 * (LONGEST_LINE + 2)


class _Destination(Preparer):
    """Ties a held Read to the file that its path led to when the approver was asked."""

    async def observe(self, ctx: CallContext) -> Any:
        return printable(await ctx.pace.block(resolve, ctx))

    async def prepare(self, ctx: CallContext) -> PreparedCall:
        return _FoundFile(ctx, await ctx.pace.block(resolve, ctx))


class _FoundFile(PreparedCall):
    def __init__(self, ctx: CallContext, path: str) -> None:
        super().__init__(Reading(True, printable(path), diff=f"The file is {printable(path)}"))
        self._ctx, self._path = ctx, path

    def keep(self) -> Report:
        return _read_file(self._ctx, self._ctx.call, self._path)


def _read(ctx: Context[Any], call: ToolCall) -> Report:
    """Read a file for the model. Without its premise, as in a tool that wraps this one, it finds the file itself."""
    return Preparer.keep(ctx, call) if behind_gate(ctx).prepared else _read_file(ctx, call, resolve(ctx))


def _read_file(ctx: Context[Any], call: ToolCall, path: str) -> Report:
    try:
        judge_again(ctx, path)
        with folder_of(path) as folder, open_file(folder, os.path.basename(path)) as file:
            # The hash comes first: if the file changes meanwhile, the mark is stale rather than too new.
            digest = _digest(file)
            report = _excerpt(file, call)
    except FileNotFoundError:
        return failure("read", call, ToolError(_missing(path, ctx.cwd)))
    except (OSError, ToolError) as error:
        return failure("read", call, error)
    if digest:
        mark_read(ctx, path, digest)
    return report


def _digest(file: BinaryIO) -> str | None:
    """The file's hash, unless it is too large ever to be changed."""
    digest, size = sha256(), 0
    if os.fstat(file.fileno()).st_size > LARGEST:
        return None
    for chunk in chunks(file):
        digest.update(chunk)
        if (size := size + len(chunk)) > LARGEST:  # A file in /proc claims to be empty.
            break
    file.seek(0)
    return digest.hexdigest() if size <= LARGEST else None


def _excerpt(file: BinaryIO, call: ToolCall) -> Report:
    first, limit = max(1, call.arg_int("offset") or 1), call.arg_int("limit") or DEFAULT_LINES
    size, stream = os.fstat(file.fileno()).st_size, chunks(file)
    head = next(stream, b"")
    if is_binary(head):
        note = f"[{shown(call)} is a binary file of {plural(size, 'byte')}; its content is not shown]"
        return Report(note, audit={"lines": 0, "file_size": size, "binary": True})
    encoding = marked(head) or UTF8
    stream = chain([head[len(encoding.mark) :]], stream)
    if encoding.wide:
        stream = (text.encode() for text in codecs.iterdecode(stream, encoding.name, "replace"))
    shown_lines: list[str] = []
    note, cut, room, total = "", False, MOST_BYTES, 0
    for total, line in _lines(stream, first):
        if line is None:
            break
        if len(shown_lines) == limit or room <= 0:
            note = f"[more follows; to go on, Read with offset {total}]"
            break
        text = _decode(line.removesuffix(b"\r"))
        cut |= len(text) > LONGEST_LINE
        shown_lines.append(numbered(total, text))
        room -= len(shown_lines[-1].encode()) + 1
    truncated = cut or bool(note)
    if not shown_lines:
        past = f"has {plural(total, 'line')}, so offset {first} is past its end"
        note = f"[{shown(call)} {past if total else 'is empty'}]"
    facts = {"lines": len(shown_lines), "file_size": size, "truncated": truncated}
    return Report("\n".join([*shown_lines, note] if note else shown_lines), audit=facts)


def _decode(line: bytes) -> str:
    return line.decode() if line.isascii() else decode_unmarked(line)[0]


def _lines(stream: Iterator[bytes], first: int) -> Iterator[tuple[int, bytes | None]]:
    """Each line's number and beginning, from line `first` on. The last item is the count of all lines, and None."""
    number, line, begun = 1, b"", False
    for chunk in filter(None, stream):
        begun = not chunk.endswith(b"\n")
        if number + (breaks := chunk.count(b"\n")) < first:
            number += breaks
            continue
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            if number >= first:
                yield number, (line + end)[:_KEPT_OF_A_LINE]
            number, line = number + 1, b""
        line += rest[: _KEPT_OF_A_LINE - len(line)]
    if begun and number >= first:
        yield number, line
    yield number - (not begun), None


def _missing(path: str, cwd: str) -> str:
    folder, name = os.path.split(path)
    try:
        near = nearest(name, os.listdir(folder)[:5000])
    except OSError:
        near = None
    return "there is no such file" + (f"; did you mean {near!r}?" if near else f" (working folder: {visible(cwd)})")


READ = tool(
    "Read",
    f"Read a text file. Each line comes with its number and a tab, which are not part of the file. It gives up to "
    f"{DEFAULT_LINES} lines unless told otherwise, and says where to go on. To list or search, use Bash.",
    Tier.READ_ONLY,
    {
        "file_path": FILE_PATH,
        "offset?": whole("The first line to read, counting from 1.", minimum=0),
        "limit?": whole("How many lines to read.", minimum=1),
    },
    _read,
    premise=_Destination(("offset", "limit")),
    check=check_path,
    ask=lambda call: f"Read {shown(call)}?",
    kind="read",
)
