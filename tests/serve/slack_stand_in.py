"""Slack's Web API and Socket Mode on loopback, with the limits that Slack documents."""

import json
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support import eventually

BOT_TOKEN, APP_TOKEN, CHANNEL = "xoxb-for-this-test", "xapp-for-this-test", "C1"


class Slack:
    def __init__(self):
        self.messages, self.ephemeral, self.acknowledged, self.sockets = {}, [], set(), []
        self.rate_limited = 0
        self.refusal = lambda method, body: None

    def answer(self, method, token, body):
        if token != f"Bearer {APP_TOKEN if method == 'apps.connections.open' else BOT_TOKEN}":
            return {"ok": False, "error": "invalid_auth"}
        if not method.startswith("chat."):
            return {"ok": True, "url": self.socket_url}
        if body["channel"] != CHANNEL:
            return {"ok": False, "error": "channel_not_found"}
        if error := self.refusal(method, body):
            return {"ok": False, "error": error}
        sections = [block["text"]["text"] for block in body["blocks"] if block["type"] == "section"]
        if len(body["blocks"]) > 50 or not all(0 < len(text) <= 3000 for text in sections):
            return {"ok": False, "error": "invalid_blocks"}
        if method == "chat.postEphemeral":
            self.ephemeral.append((body["user"], sections[0]))
        elif method == "chat.update" and body["ts"] not in self.messages:
            return {"ok": False, "error": "message_not_found"}
        else:
            self.messages[body.setdefault("ts", f"1700000000.{len(self.messages):06}")] = body
        return {"ok": True, "channel": CHANNEL, "ts": body.get("ts")}

    def about(self, id, saying=""):
        """The message about a proposal, once it says this."""
        return eventually(
            lambda: next((m for m in list(self.messages.values()) if id in m["text"] and saying in json.dumps(m)), None)
        )

    def click(self, message, label, user, arrives=True):
        action = {key: value for key, value in buttons(message)[label].items() if key in ("action_id", "value", "type")}
        container = {"type": "message", "channel_id": CHANNEL, "message_ts": message["ts"]}
        payload = {"type": "block_actions", "user": {"id": user}, "container": container, "actions": [action]}
        envelope = {"envelope_id": uuid.uuid4().hex, "type": "interactive", "payload": payload}
        eventually(lambda: self.sockets)[-1].send(json.dumps({**envelope, "accepts_response_payload": False}))
        eventually(lambda: not arrives or envelope["envelope_id"] in self.acknowledged)

    def talk(self, socket):
        socket.send(json.dumps({"type": "hello"}))
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            for text in socket:
                self.acknowledged.add(json.loads(text)["envelope_id"])
        self.sockets.remove(socket)


def buttons(message):
    rows = [block for block in message["blocks"] if block["type"] == "actions"]
    return {button["text"]["text"]: button for row in rows for button in row["elements"]}


@contextmanager
def stand_in():
    slack = Slack()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            method, data = self.path.rpartition("/")[2], self.rfile.read(int(self.headers["content-length"] or 0))
            if limited := slack.rate_limited > 0 and method.startswith("chat."):
                slack.rate_limited -= 1
                answer = {"ok": False, "error": "ratelimited"}
            elif "json" in self.headers["content-type"]:
                answer = slack.answer(method, self.headers["authorization"], json.loads(data or "{}"))
            else:
                form = {key: json.loads(value) if key == "blocks" else value for key, value in parse_qsl(data.decode())}
                answer = slack.answer(method, self.headers["authorization"], form)
            self.send_response(429 if limited else 200)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after", "1")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web, serve(slack.talk, "127.0.0.1", 0) as sockets:
        slack.url = f"http://127.0.0.1:{web.server_port}/api/"
        slack.socket_url = f"ws://127.0.0.1:{sockets.socket.getsockname()[1]}/link"
        threading.Thread(target=web.serve_forever, args=[0.01]).start()
        threading.Thread(target=sockets.serve_forever).start()
        try:
            yield slack
        finally:
            web.shutdown()
