"""MCP servers that tests set up: one that asks its client things, and ones that answer exactly as they are told."""

import json
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from holdgate.serve._listener import Listener
from tests.backends.fixtures import Upstream, loopback

GREETING = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"}}
FIND = {"name": "find", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}}
OK = {"content": [{"type": "text", "text": "ok"}]}

_SCRIPT = """
import json, sys
answers = json.loads(sys.argv[1])
for message in map(json.loads, sys.stdin):
    if "id" in message:
        method, cursor = message["method"], message.get("params", {}).get("cursor")
        result = answers.get(f"{method} {cursor}", answers.get(method, {"error": {"code": -32601, "message": "no"}}))
        body = result if "error" in result else {"result": result}
        print(answers.get("stray text", "").replace("REQUEST", json.dumps(message)), end="")
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
"""


def scripted(answers=None):
    """The command of a server whose answer to each method, or to a method and cursor, is given."""
    usual = {"initialize": GREETING, "tools/list": {"tools": [FIND]}, "tools/call": OK}
    return [sys.executable, "-c", _SCRIPT, json.dumps(usual | (answers or {}))]


@contextmanager
def scripted_over_http():
    """A server of the handshake era. Its `on_call(id)` gives the status, headers and content of a call's answer."""

    def answer(seen):
        message = json.loads(seen.body or "{}")
        if message.get("method") == "tools/call":
            server.calls.append(seen)
            return server.on_call(message["id"])
        result = {"initialize": GREETING, "tools/list": {"tools": [FIND]}}.get(message.get("method"))
        if result is None:
            return (400 if "id" in message or message.get("method") == "notifications/cancelled" else 202), {}, b""
        return 200, {}, {"jsonrpc": "2.0", "id": message["id"], "result": result}

    with loopback() as server:
        server.answer, server.calls = answer, []
        server.on_call = lambda id: (200, {}, {"jsonrpc": "2.0", "id": id, "result": OK})
        yield server


class Asking(Upstream):
    def __init__(self, *flags):
        super().__init__("asking", *flags)
        self.command[1] = str(Path(__file__).with_name("asking_server.py"))

    @property
    def starts(self):
        return len((self.folder / "starts").read_text())


@contextmanager
def served(make_app):
    """Serve the ASGI app that `make_app(url)` gives, on loopback."""
    import uvicorn

    listener = Listener(port=0)
    server = uvicorn.Server(
        uvicorn.Config(make_app(listener.url), log_config=None, timeout_graceful_shutdown=1, ws="none")
    )
    thread = threading.Thread(target=server.run, args=[[listener.socket]])
    thread.start()
    try:
        yield listener.url
    finally:
        server.should_exit = True
        thread.join()
        listener.socket.close()
