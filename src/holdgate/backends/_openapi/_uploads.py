"""Files in a request: how a call names one, and reading those that it names by path."""

import mimetypes
import os
import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

from holdgate.changes._exact_path import chunks, folder_of, open_file
from holdgate.core._context import CallContext
from holdgate.core._decide import with_uploads
from holdgate.core._errors import ToolError
from holdgate.core._prepared import UNREAD, PreparedCall, Reading
from holdgate.core._text import plural, quote, visible
from holdgate.core.tools._premises import Preparer
from holdgate.runtime._session import behind_gate

LARGEST_UPLOAD = 100 * 1024 * 1024
BINARY = "application/octet-stream"

FILE_SCHEMA: Mapping[str, Any] = {
    "type": "object",
    "description": "A file. Give exactly one of path, text and base64.",
    "properties": {
        "path": {
            "type": "string",
            "description": "A file on this machine: absolute, or relative to the working folder.",
        },
        "text": {"type": "string", "description": "The content, as text."},
        "base64": {"type": "string", "description": "The content, in base64."},
        "filename": {"type": "string", "description": "The name to send. By default, that of the path."},
        "content_type": {"type": "string", "description": "The media type. By default, what the name suggests."},
    },
    "additionalProperties": False,
}
_SOURCES = ("path", "text", "base64")
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", re.ASCII)

Contents = Mapping[str, bytes]
"""What was read for each path of a call."""


def is_upload(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() <= FILE_SCHEMA["properties"].keys()


def upload_of(value: Mapping[str, str], accepted: list[str], contents: Contents | None) -> tuple[str, str, bytes]:
    """Turn an argument into the name, media type and content of a file to send.

    `accepted` has the media types that the document names. With no `contents`, a path stands for no bytes.
    """
    if len(value.keys() & _SOURCES) != 1:
        raise ValueError("a file needs exactly one of path, text and base64")
    if "path" in value:
        if not value["path"].strip() or "\0" in value["path"]:
            raise ValueError("a file's path is empty or holds a NUL character; give a real one")
        content = b"" if contents is None else contents[value["path"]]
    elif "text" in value:
        content = value["text"].encode()
    else:
        try:
            content = b64decode("".join(value["base64"].split()), validate=True)
        except ValueError:
            raise ValueError("a file's base64 cannot be decoded; send plain content as text") from None
    filename = value.get("filename") or os.path.basename(value.get("path", "")) or "file"
    media_type = value.get("content_type") or _media_type(filename, accepted)
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise ValueError(f"{quote(media_type)} is not a media type; write one such as image/png")
    return filename, media_type, content


def _media_type(filename: str, accepted: list[str]) -> str:
    guess, compression = mimetypes.guess_type(filename)
    if guess and not compression and any(fnmatchcase(guess, each) for each in accepted or ["*"]):
        return guess
    return next((each for each in accepted if "*" not in each), BINARY)


class ReadFiles(PreparedCall):
    def __init__(self, reading: Reading, contents: Contents) -> None:
        super().__init__(reading)
        self.contents = contents


class FilesToUpload(Preparer):
    """Reads a call's files once, so that the bytes which are sent are those which were judged and approved."""

    def __init__(self, paths: Callable[[Mapping[str, Any]], list[str]]) -> None:
        super().__init__()
        self._paths = paths

    async def observe(self, ctx: CallContext) -> Any:
        return (await self.prepare(ctx)).reading.before

    async def prepare(self, ctx: CallContext) -> ReadFiles:
        paths = self._paths(ctx.call.args)
        return await ctx.pace.block(_read_all, ctx, paths) if paths else ReadFiles(UNREAD, {})


def _read_all(ctx: CallContext, paths: list[str]) -> ReadFiles:
    real = {path: os.path.realpath(os.path.join(ctx.cwd, os.path.expanduser(path))) for path in paths}
    # A link may have changed since the call was decided, so the rules are asked about what will really be opened.
    decision = with_uploads(behind_gate(ctx).decision, real.values(), behind_gate(ctx).session.decide)
    if decision.forbidden:
        return ReadFiles(UNREAD._replace(decision=decision), {})
    contents, room = {}, LARGEST_UPLOAD
    for path, target in real.items():
        try:
            contents[path] = _read(target, room)
        except (OSError, ToolError) as error:
            why = (error.strerror or str(error)).lower() if isinstance(error, OSError) else str(error)
            refusal = f"not sent: cannot read {quote(path)}: {why}"
            return ReadFiles(Reading(True, refusal=refusal, decision=decision), {})
        room -= len(contents[path])
    seen = {visible(real[path]): sha256(content).hexdigest() for path, content in contents.items()}
    lines = [f"Uploads {visible(real[path])} ({plural(len(content), 'byte')})" for path, content in contents.items()]
    return ReadFiles(Reading(True, seen, seen, diff="\n".join(lines), decision=decision), contents)


def _read(path: str, room: int) -> bytes:
    data = bytearray()
    with folder_of(path) as folder, open_file(folder, os.path.basename(path)) as file:
        for chunk in chunks(file):
            data += chunk
            if max(len(data), os.fstat(file.fileno()).st_size) > room:
                raise ToolError(f"one call uploads at most {LARGEST_UPLOAD:,} bytes")
    return bytes(data)
