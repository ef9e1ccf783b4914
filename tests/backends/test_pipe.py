"""Lines on stdio, and the child process at the other end."""

import json
import os
import sys
import tracemalloc
from pathlib import Path

import anyio
import pytest
from mcp import types

from holdgate.backends._mcp._line_pipe import Envelope, LinePipe, envelope_of
from holdgate.backends._mcp._stdio import Stdio

pytestmark = pytest.mark.anyio


async def lines_of(data, limit):
    Path("input").write_bytes(data)
    with open("input", "rb") as file:
        return [line async for line in LinePipe(file.fileno(), -1).lines(limit)]


async def test_a_line_at_the_limit_passes_and_one_byte_more_does_not():
    assert await lines_of(b"12345\n\n123456\n \nnext\n", 5) == [b"12345", Envelope(None, False), b"next"]


async def test_a_line_past_the_limit_is_not_buffered():
    data = b"x" * 20_000_000 + b"\nnext\n"
    tracemalloc.start()
    try:
        lines, (_, peak) = await lines_of(data, 100_000), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert (lines, peak < 2_000_000) == ([Envelope(None, False), b"next"], True)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"jsonrpc": "2.0", "id": 3, "result": {"id": 9}}, (3, True)),
        ({"result": {"a": 1, "id": 9}, "jsonrpc": "2.0", "id": 'a"b'}, ('a"b', True)),
        ({"jsonrpc": "2.0", "id": 3, "method": "roots/list", "params": {}}, (3, False)),
        ({"jsonrpc": "2.0", "method": "log", "params": {"a": ',"id":9}', "id": 9}}, (None, False)),
        ({"id": 3, "level": "info"}, (3, False)),
    ],
)
def test_only_the_messages_own_id_is_taken_from_its_ends(message, expected):
    line = json.dumps(message).encode()

    assert envelope_of(line, line) == expected


async def test_a_stray_line_is_ignored_and_an_unreadable_answer_fails_its_request(caplog):
    script = r"""print("Starting"); print(r'{"jsonrpc":"2.0","id":4,"result":{"text":"\x"}}')"""
    async with Stdio([sys.executable, "-c", script], ".", {}, ()).open() as (read, _):
        messages = [each.message async for each in read]

    assert [(message.id, message.error.code) for message in messages] == [(4, types.PARSE_ERROR)]
    assert "Starting" in caplog.text


async def test_a_server_that_ignores_sigterm_is_killed_even_after_a_cancellation(monkeypatch):
    monkeypatch.setattr("holdgate.backends._mcp._stdio._EXIT_SECONDS", 0.3)
    script = """
import json, os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(json.dumps({"jsonrpc": "2.0", "id": os.getpid(), "result": {}}), flush=True)
time.sleep(20)
"""
    with anyio.CancelScope() as scope:
        async with Stdio([sys.executable, "-c", script], ".", {}, ()).open() as (read, _):
            pid = (await read.receive()).message.id
            scope.cancel()
            await anyio.sleep_forever()

    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
