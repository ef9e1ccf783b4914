"""A scripted model on loopback. It speaks Anthropic Messages, OpenAI Responses and Gemini generateContent.

It makes the scripted calls one per turn, then says "done", and keeps what the agent answered to each.
A call is {"name": ..., "input": ...}. For Codex, a string input is a freeform call (apply_patch), and
"namespace" is passed on (MCP tools). A call is sent once more if its answer has the text under "resend_on".
"""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockModel(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, calls, on_change=lambda model: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.on_change = calls, on_change
        self.told = []  # {"call", "text", "is_error", "beside", "seconds"} for each answered call
        self.last_request = None
        self.sent_at = None  # When the unanswered call went out
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def turn(self, request, results):
        """Note the newest result. Return (id, call) for the next call, or None to answer with text."""
        if not request.get("tools") or request.get("text", {}).get("format"):  # A side request, such as for a title
            return None
        self.last_request = request
        if self.sent_at is not None and len(results) > len(self.told):
            seconds = round(time.monotonic() - self.sent_at, 2)
            self.told.append({"call": self.calls[len(self.told)], **results[-1], "seconds": seconds})
            self.sent_at = None
            if (call := self.told[-1]["call"]).get("resend_on", "\0") in results[-1]["text"]:
                self.calls.insert(len(self.told), {key: call[key] for key in ("name", "input")})
        self.on_change(self)
        index = len(self.told)
        if index >= len(self.calls):
            return None
        self.sent_at = time.monotonic()
        return f"call_{index:04}", self.calls[index]


def _text(content):
    if isinstance(content, list):
        return "\n".join(part.get("text", json.dumps(part)) for part in content)
    return content if isinstance(content, str) else json.dumps(content)


def anthropic(model, request):
    results = []
    for message in request["messages"]:
        blocks = message["content"] if isinstance(message["content"], list) else [{"text": message["content"]}]
        for block in blocks:
            if block.get("type") == "tool_result":
                results.append(
                    {"text": _text(block.get("content")), "is_error": bool(block.get("is_error")), "beside": []}
                )
            elif results and message["role"] != "assistant":
                results[-1]["beside"].append(block.get("text"))
    step = model.turn(request, results)
    if step:
        start = {"type": "tool_use", "id": f"toolu_{step[0]}", "name": step[1]["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1]["input"])}
    else:
        start, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    stop, usage = "tool_use" if step else "end_turn", {"input_tokens": 10, "output_tokens": 10}
    message = {
        "id": f"msg_{time.time_ns()}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "usage": usage,
    }
    if not request.get("stream"):
        block = {**start, "input": step[1]["input"]} if step else {**start, "text": "done"}
        return {**message, "content": [block], "stop_reason": stop}
    return [
        {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(model, request):
    results = []
    for item in request["input"]:
        if item.get("type", "").endswith("call_output"):
            results.append({"text": _text(item["output"]), "is_error": None, "beside": []})
        elif results and item.get("role") in ("user", "developer"):
            results[-1]["beside"].append(_text(item["content"]))
    step = model.turn(request, results)
    if not step:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    elif isinstance(step[1]["input"], str):
        item = {"type": "custom_tool_call", "call_id": step[0], **step[1]}
    else:
        call = dict(step[1])
        item = {"type": "function_call", "call_id": step[0], "arguments": json.dumps(call.pop("input")), **call}
    response = {"id": f"resp_{time.time_ns()}", "usage": {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20}}
    return [
        {"type": "response.created", "response": {"id": response["id"]}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**response, "status": "completed", "output": [item]}},
    ]


def gemini(model, request, stream):
    answers = [
        p["functionResponse"]["response"] for c in request["contents"] for p in c["parts"] if "functionResponse" in p
    ]
    results = [
        {"text": _text(a.get("error") or a.get("output", a)), "is_error": "error" in a, "beside": []} for a in answers
    ]
    step = model.turn(request, results)
    part = (
        {"functionCall": {"id": step[0], "name": step[1]["name"], "args": step[1]["input"]}}
        if step
        else {"text": "done"}
    )
    reply = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 10, "totalTokenCount": 20},
    }
    return [reply] if stream else reply


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = self.path.split("?")[0]
        if path.endswith("/messages"):
            self._send(anthropic(self.server, request))
        elif path.endswith("/responses"):
            self._send(responses(self.server, request))
        elif path.endswith("enerateContent"):
            self._send(gemini(self.server, request, stream=":stream" in path))
        elif path.endswith(("count_tokens", "countTokens")):
            self._send({"input_tokens": 10, "totalTokens": 10})
        elif path == "/hook/deny":  # Stands in for an HTTP hook
            answer = {
                "hookEventName": "PreToolUse",
                "permissionDecision": "deny",
                "permissionDecisionReason": "no, by HTTP",
            }
            self._send({"hookSpecificOutput": answer})
        else:
            self.send_error(404)

    def do_GET(self):
        self.send_error(404)

    def _send(self, reply):
        """A list goes out as server-sent events, and anything else as JSON."""
        if isinstance(reply, list):
            events = ((f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in reply)
            kind, body = "text/event-stream", "".join(events).encode()
        else:
            kind, body = "application/json", json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
