"""An MCP server with one tool. It uses no SDK, so that the tool's contract stays as the stored ledgers have it."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}

for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        about = {"name": "post", "version": "1"}
        answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    elif request["method"] == "tools/list":
        answer = {"result": {"tools": [{"name": "post", "description": "Post a text.", "inputSchema": SCHEMA}]}}
    elif request["method"] == "tools/call":
        with open("posted.txt", "a") as posted:
            print(request["params"]["arguments"]["text"], file=posted)
        answer = {"result": {"content": [{"type": "text", "text": "posted"}]}}
    else:
        answer = {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
