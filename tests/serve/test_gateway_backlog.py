"""Approved calls take effect one at a time, in the order in which they were asked."""

import asyncio
import sys
from pathlib import Path

import pytest

from holdgate import Approvals
from tests.serve.gateway_support import gateway, redeem, soon, status, ticket

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

# It takes any number of calls at once. Each notes its start, and ends once a file of its name is there.
SERVER = """
import json, os, sys, threading, time

def answer(message):
    info = {"name": "s", "version": "1"}
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if message["method"] == "tools/list":
        result = {"tools": [{"name": "save", "inputSchema": {"type": "object", "properties": {"text": {}}}}]}
    elif message["method"] == "tools/call":
        text = message["params"]["arguments"]["text"]
        with open("started", "a") as file:
            print(text, file=file)
        while not os.path.exists(text):
            time.sleep(0.02)
        result = {"content": []}
    reply = {"result": result} if message["method"] != "server/discover" else {"error": {"code": -32601, "message": ""}}
    os.write(1, json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode() + b"\\n")

for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        threading.Thread(target=answer, args=[message], daemon=True).start()
"""


def serving():
    Path("server.py").write_text(SERVER)
    return gateway("--wait", 0, "--", sys.executable, "server.py")


def started():
    return Path("started").read_text().split() if Path("started").exists() else []


async def approved(client, *texts):
    ids = [ticket(await client.call_tool("save", {"text": text})) for text in texts]
    for id in ids:
        Approvals().approve(id)
    return ids


async def test_a_later_call_waits_for_the_earlier_one_even_if_its_ticket_is_redeemed():
    async with serving() as client:
        Path("final").touch()
        _, final = await approved(client, "draft", "final")

        assert (status(await redeem(client, final)), started()) == ("approved", ["draft"])

        Path("draft").touch()
        await soon(lambda: Approvals().proposal(final).status == "applied")
    assert started() == ["draft", "final"]


async def test_an_orderly_exit_finishes_the_running_call_and_leaves_the_backlog_approved():
    texts = [f"call-{number}" for number in range(6)]
    async with serving() as client:
        ids = await approved(client, *texts)
        await soon(started)
    for text in texts:
        Path(text).touch()
    await soon(lambda: Approvals().proposal(ids[0]).status == "applied")
    await asyncio.sleep(1)

    assert [Approvals().proposal(id).status for id in ids] == ["applied", *["approved"] * 5]
    assert started() == texts[:1]

    async with serving():
        await soon(lambda: Approvals().proposal(ids[-1]).status == "applied")
    assert started() == texts
