"""The Edit and Write tools.

Preparing works out the whole change, so that an approver has a diff. Keeping stores the changes and puts those very
bytes in place. The runtime undoes them from the store, as it does all changes to files.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

from holdgate.builtin._declaring import flag, text, tool
from holdgate.builtin._files import FILE_PATH, check_path, failure, judge_again, last_read, mark_read, resolve, shown
from holdgate.builtin._old_string import substitute
from holdgate.changes._diff import diff_of
from holdgate.changes._edits import edit_file
from holdgate.changes._encoding import decode, is_binary, printable, with_endings
from holdgate.changes._exact_path import LARGEST, TOO_LARGE, content
from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._errors import LedgerError, ToolError
from holdgate.core._ids import new_id
from holdgate.core._prepared import PreparedCall, Reading
from holdgate.core._result import Report
from holdgate.core._text import plural, quote
from holdgate.core._tiers import Tier
from holdgate.core.tools._premises import Preparer

NewBytes = Callable[[bytes | None, ToolCall], tuple[bytes, str]]
"""From a file's bytes, or None if there is no file, to its new bytes and a remark for the model."""

_DIFF_LINES = 20_000
"""An approver has no other way to read what a held edit would do."""


class _NewContent(PreparedCall):
    """A file's next bytes, ready to be put in place."""

    def __init__(
        self, tool: "_Rewriter", ctx: CallContext, path: str, old: bytes | None, new: bytes, remark: str
    ) -> None:
        self._tool, self._ctx, self._path, self._old, self._new, self._remark = tool, ctx, path, old, new, remark
        self._diff = diff_of(printable(path.removeprefix(os.path.join(ctx.cwd, ""))), old, new, _DIFF_LINES)
        self._id = new_id()
        before, after = _state(path, old), _state(path, new)
        super().__init__(Reading(new != old, before, after, diff=self._diff.text, changes_id=self._id))

    def keep(self) -> Report:
        ctx, path, old, new, diff, remark = self._ctx, self._path, self._old, self._new, self._diff, self._remark
        try:
            judge_again(ctx, path)
            changes = edit_file(self._id, path, old, new)
        except (OSError, ToolError) as error:
            return failure(self._tool.verb, ctx.call, error)
        ctx.emit({"kind": "diff", "file_path": printable(path), "diff": diff.text})
        with suppress(LedgerError):  # The file is written, and a lost mark costs only another Read.
            seen = last_read(ctx, path)
            if old is None or self._tool.blind or seen == _hash(old):
                mark_read(ctx, path, sha256(new).hexdigest())
            elif seen is not None:
                remark += "\nWarning: the file had changed since it was read. Read it again to see the rest."
        done = "Created" if old is None else "Wrote" if self._tool.blind else "Edited"
        facts = {"added": diff.added, "removed": diff.removed, "file_size": len(new), "created": old is None}
        return Report(f"{done} {shown(ctx.call)}: {remark}", audit={**facts, "changes": changes.summary})


class _Rewriter(Preparer):
    """Prepares the calls of a tool that rewrites one file."""

    def __init__(self, verb: str, rewrite: NewBytes, inputs: tuple[str, ...], *, blind: bool) -> None:
        super().__init__(inputs)
        self.verb = verb
        self.rewrite = rewrite
        self.blind = blind
        """It replaces the file whatever that holds, so it needs to have seen the latest of it."""

    async def observe(self, ctx: CallContext) -> Any:
        return await ctx.pace.block(lambda: _state(path := resolve(ctx), content(path)))

    async def prepare(self, ctx: CallContext) -> PreparedCall:
        return await ctx.pace.block(self._prepare, ctx)

    def _prepare(self, ctx: CallContext) -> PreparedCall:
        call, path, before = ctx.call, resolve(ctx), None
        try:
            old = content(path)
            before = _state(path, old)
            # A miss shows lines of the file, so Edit asks for a Read before it even looks.
            if not self.blind:
                self._check_seen(ctx, path, old)
            new, remark = self.rewrite(old, call)
            if self.blind and new != old:
                self._check_seen(ctx, path, old)
            if new != old:
                _check_writable(call, path, old, new)
        except (OSError, ToolError) as error:
            refusal = str(failure(self.verb, call, error).error)
            return PreparedCall(Reading(True, before, known=before is not None, refusal=refusal))
        return _NewContent(self, ctx, path, old, new, remark)

    def _check_seen(self, ctx: CallContext, path: str, old: bytes | None) -> None:
        # A reviewed call carries the hash that the approver saw, and may run far from its thread's marks.
        if old is None or ctx.reviewed:
            return
        if (seen := last_read(ctx, path)) is None and ctx.approved:
            raise ToolError("it exists, and nobody has been shown what it holds; choose a new file")
        if seen is None:
            hint = "" if ctx.thread else " (a Read by another process counts only in the same thread, as with --thread)"
            raise ToolError(f"it has not been read yet; Read it first{hint}")
        if self.blind and seen != _hash(old):
            raise ToolError("it has changed since it was read; Read it again")


def _hash(data: bytes | None) -> str | None:
    return None if data is None else sha256(data).hexdigest()


def _state(path: str, data: bytes | None) -> dict[str, str | None]:
    return {"path": printable(path), "sha256": _hash(data)}


def _check_writable(call: ToolCall, path: str, old: bytes | None, new: bytes) -> None:
    if call.arg_str("file_path").endswith("/"):
        raise ToolError("the path ends in a slash, so it names a folder")
    if len(new) > LARGEST:
        raise ToolError(TOO_LARGE)
    # Replacing a file needs only the folder's permission, which would get round the file's own.
    if old is not None and not os.access(path, os.W_OK):
        raise ToolError("it is read-only")


def _edited(old: bytes | None, call: ToolCall) -> tuple[bytes, str]:
    if old is None:
        raise ToolError("there is no such file; to create one, use Write")
    before, encoding = decode(old)
    strings = call.arg_str("old_string"), call.arg_str("new_string")
    after, count = substitute(before, *strings, bool(call.args.get("replace_all")))
    try:
        return encoding.encode(after), plural(count, "replacement")
    except UnicodeEncodeError as error:
        raise ToolError(
            f"it is not UTF-8, and its encoding is taken to be Windows-1252, which has no {quote(after[error.start])}; "
            "use an escape for that character, or convert the file first"
        ) from None


def _written(old: bytes | None, call: ToolCall) -> tuple[bytes, str]:
    new = call.arg_str("content")
    remark = plural(new.removesuffix("\n").count("\n") + 1 if new else 0, "line")
    if old is None or is_binary(old):
        return new.encode(), remark
    before, encoding = decode(old)
    new = with_endings(new.removeprefix("\ufeff") if encoding.mark else new, before, "\n")
    try:
        return encoding.encode(new), remark
    except UnicodeEncodeError:
        return new.encode(), f"{remark}, now in UTF-8, since the file's old encoding cannot hold them"


def _check_edit(call: ToolCall) -> None:
    check_path(call)
    if call.args["old_string"] == call.args["new_string"]:
        raise ValueError("old_string and new_string are the same; put the changed text in new_string")


_editing = _Rewriter("edit", _edited, ("old_string", "new_string", "replace_all"), blind=False)
_writing = _Rewriter("write", _written, ("content",), blind=True)

EDIT = tool(
    "Edit",
    "Replace text in a file. Read the file first. old_string must match the file exactly, indentation included, "
    "without Read's line numbers, and in one place only unless replace_all is set.",
    Tier.REVERSIBLE,
    {
        "file_path": FILE_PATH,
        "old_string": text("The text to replace.", minLength=1),
        "new_string": text("What to put in its place."),
        "replace_all?": flag("Replace every occurrence."),
    },
    _editing.keep,
    premise=_editing,
    undo=Preparer.undo,
    check=_check_edit,
    ask=lambda call: f"Edit {shown(call)}?",
    kind="edit",
)

WRITE = tool(
    "Write",
    "Create a file and its folders, or replace all of a file. An existing file must be Read first, and keeps its "
    "line endings and encoding. To change part of a file, use Edit.",
    Tier.REVERSIBLE,
    {"file_path": FILE_PATH, "content": text("The file's whole content.")},
    _writing.keep,
    premise=_writing,
    undo=Preparer.undo,
    check=check_path,
    ask=lambda call: f"Write {shown(call)}?",
    kind="edit",
)
