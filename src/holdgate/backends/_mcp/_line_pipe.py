"""MCP's stdio framing, towards a client and towards a server: one message a line, and no line past a limit."""

import asyncio
import json
import os
import re
import select
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NamedTuple

import anyio

_CHUNK = 1 << 16
_EDGE = 1024
"""How many bytes at each end of a line are searched for its id."""

_STRING = rb'"(?:[^"\\]|\\.)*"'
_MEMBER = rb"\s*%b\s*:\s*(?:%b|-?[0-9]+)\s*" % (_STRING, _STRING)
_FIRST_MEMBERS = re.compile(rb"\s*\{((?:%b,)+)" % _MEMBER)
_LAST_MEMBERS = re.compile(rb"((?:,%b)+)\}\s*\Z" % _MEMBER)


class Envelope(NamedTuple):
    """What the two ends of a line say of the message in it, when the whole cannot be read."""

    id: int | str | None
    is_response: bool


def envelope_of(start: bytes, end: bytes) -> Envelope:
    """Read a message's id from the two ends of its line.

    SDKs write the id either before the payload or after it, so the payload itself is not needed.
    """
    members: dict[str, Any] = {}
    for found in (_FIRST_MEMBERS.match(start[:_EDGE]), _LAST_MEMBERS.search(end[-_EDGE:])):
        if found:
            with suppress(ValueError):
                members |= json.loads(b"{%b}" % found[1].strip(b","))
    return Envelope(members.get("id"), is_response="jsonrpc" in members and "method" not in members)


class LinePipe:
    """Two file descriptors, waited for on the event loop. The SDK's stdio uses worker threads, three times a call."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading = reading
        self._writing = writing
        self._ended = False
        self._peeked = b""
        self._wake = asyncio.Event()
        self._one_writer = asyncio.Lock()

    def end(self) -> None:
        """Act as if the other side had closed the pipe."""
        self._ended = True
        self._wake.set()

    def peek(self, seconds: float) -> bytes:
        """The start of the first line, if it comes within `seconds`. It blocks, and `lines` still gives that line."""
        with suppress(OSError):
            if select.select([self._reading], [], [], seconds)[0]:
                self._peeked = os.read(self._reading, _CHUNK)
        return self._peeked.partition(b"\n")[0]

    async def lines(self, limit: int) -> AsyncGenerator[bytes | Envelope, None]:
        """The lines that are not blank. One of over `limit` bytes is thrown away, and its envelope comes instead.

        The envelope comes as soon as the limit is passed, and again if only the line's end says whose it is.
        """
        line = bytearray()
        start, reported = b"", None  # Of a line that is past the limit. `line` then keeps only its last bytes.
        while chunk := await self._read():
            pieces = chunk.split(b"\n")
            for number, piece in enumerate(pieces, start=1):
                line += piece
                if reported is None and len(line) > limit:
                    start = bytes(line[:_EDGE])
                    yield (reported := envelope_of(start, b""))
                if reported is not None:
                    del line[:-_EDGE]
                if number == len(pieces):
                    break
                whole, line = bytes(line), bytearray()
                if reported is None:
                    if whole.strip():
                        yield whole
                elif (envelope := envelope_of(start, whole)) != reported:
                    yield envelope
                reported = None

    async def write(self, text: str) -> None:
        data = memoryview(text.encode())
        async with self._one_writer:
            while data and not self._ended:
                try:
                    data = data[os.write(self._writing, data) :]
                except BlockingIOError:
                    with anyio.move_on_after(1):
                        await anyio.wait_writable(self._writing)
                except OSError:
                    self.end()

    async def flush(self) -> None:
        """Do nothing, since nothing is buffered."""

    async def _read(self) -> bytes:
        if peeked := self._peeked:
            self._peeked = b""
            return peeked
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # A file cannot be waited for, and need not be.
            loop.add_reader(self._reading, self._wake.set)
            try:
                await self._wake.wait()
            finally:
                loop.remove_reader(self._reading)
        if not self._ended:
            self._wake.clear()
            with suppress(OSError):
                return os.read(self._reading, _CHUNK)
        return b""
