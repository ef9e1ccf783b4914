"""Backends that tests set up for themselves."""

import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from tests.support import BIN, ROOT, unavailable


class Upstream:
    """The test server, in a folder of its own."""

    def __init__(self, name="one", *flags):
        self.folder = Path(name).resolve()
        self.folder.mkdir(exist_ok=True)
        self.command = [sys.executable, str(Path(__file__).with_name("server.py")), str(self.folder), *flags]

    @property
    def effects(self):
        path = self.folder / "effects"
        return path.read_text().splitlines() if path.exists() else []

    def offer(self, *names, description="A later tool."):
        """Add read-only tools, or replace the server's own."""
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        each = {"description": description, "inputSchema": schema, "annotations": {"readOnlyHint": True}}
        (self.folder / "tools.json").write_text(json.dumps([{"name": name, **each} for name in names]))


def git_server():
    if not (BIN / "mcp-server-git").exists():
        unavailable("mcp-server-git is not installed")
    return str(BIN / "mcp-server-git")


def node_package(name):
    prefix = Path(os.environ.get("HOLDGATE_TEST_NODE_PREFIX", ROOT / ".ci" / "cache" / "node"))
    if not (path := prefix / "node_modules" / name).exists():
        unavailable(f"run: npm install --prefix {prefix} {name}")
    return path


def filesystem_server():
    return str(node_package("@modelcontextprotocol/server-filesystem").parents[1] / ".bin" / "mcp-server-filesystem")


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = Seen(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.seen.append(seen)
        if (answer := self.server.answer(seen)) is not None:
            status, headers, content = answer
            self.send_response(status)
            for name, value in {"content-type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = do_HEAD = answer

    def log_message(self, *args):
        pass


@contextmanager
def loopback():
    """An HTTP server. `seen` has its requests, and `answer` gives (status, headers, content), or None to hang up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.seen, server.answer = [], lambda seen: (200, {}, {"ok": True})
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def document(paths, version="3.0.3", name="api.json", **more):
    Path(name).write_text(json.dumps({"openapi": version, "paths": paths, **more}))
    return name


def operation(method="post", path="/things", *, body=None, media="application/json", **more):
    """The paths of a document whose one operation is named `op`."""
    request = {} if body is None else {"requestBody": {"required": True, "content": {media: {"schema": body}}}}
    return {path: {method: {"operationId": "op", **request, **more}}}


def parameter(name, location, schema=None, **more):
    return {"name": name, "in": location, "schema": schema or {}, **more}


def approved(gate, name, args=None):
    """The result of a call, after its approval if it needs one."""
    result = gate.execute(name, args)
    return gate.approve(result.proposal_id) if result.status == "held" else result
