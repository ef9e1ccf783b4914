"""An MCP server for tests: `server.py FOLDER [--handshake] [--http]`.

It appends each effect to FOLDER/effects, and takes further tools, or other versions of its own, from FOLDER/tools.json.
"""

import json
import os
import sys
from pathlib import Path

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated, ToolsListChanged

FOLDER = Path(sys.argv[1])
READ, UNDOABLE = {"readOnlyHint": True}, {"destructiveHint": False}
PIXEL = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
LIST = {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "private"}
bus = InMemorySubscriptionBus()


def tool(name, annotations=None, **more):
    schema = {"type": "object", "properties": {"text": {"type": "string"}, "seconds": {"type": "number"}}}
    hints = {"annotations": annotations} if annotations else {}
    return {"name": name, "description": f"The tool {name}.", "inputSchema": schema, **hints, **more}


def tools():
    own = [
        tool("echo", READ, title="Echo", outputSchema={"type": "object", "required": ["text"]}),
        *(tool(name, READ) for name in ("picture", "linger", "announce", "die", "getenv", "complain", "touch")),
        tool("draft", UNDOABLE),
        tool("send", outputSchema={"type": "object", "required": ["text"]}),
        tool("send_and_die"),
        {"name": "listOldThings", "inputSchema": {"type": "object"}},
        tool("broken", inputSchema={"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}),
    ]
    extra = json.loads((FOLDER / "tools.json").read_text()) if (FOLDER / "tools.json").exists() else []
    return list({each["name"]: each for each in own + extra}.values())


def record(effect):
    with open(FOLDER / "effects", "a") as file:
        file.write(effect + "\n")


async def list_tools(ctx, params):
    # The cursor of the second page is the empty string.
    start = 0 if params is None or params.cursor is None else int(params.cursor or 5)
    more = {"nextCursor": str(start + 5) if start else ""} if start + 5 < len(tools()) else {}
    return {"tools": tools()[start : start + 5], **more, **LIST}


async def call_tool(ctx, params):
    name, args = params.name, params.arguments or {}
    text, modern = args.get("text", ""), ctx.protocol_version >= "2026"
    if name in ("draft", "send", "send_and_die") or name.startswith("late"):
        record(f"{name} {text}")
    if name.endswith("die"):
        os._exit(1)
    if "seconds" in args:
        try:
            await ctx.session.report_progress(1, 2, "half")
            await anyio.sleep(args["seconds"])
        except anyio.get_cancelled_exc_class():
            record("cancelled")
            raise
    if name == "announce":
        await (bus.publish(ToolsListChanged()) if modern else ctx.session.send_tool_list_changed())
    if name == "touch":
        await (bus.publish(ResourceUpdated(text)) if modern else ctx.session.send_resource_updated(text))
    text = os.environ.get(text, "unset") if name == "getenv" else text
    if text == "flood":
        text = "x" * (33 << 20)  # It is sent twice.
    content = [{"type": "text", "text": text}, *[PIXEL] * (name == "picture")]
    structured = {"text": text, "nothing": None, "era": ctx.protocol_version}
    return {
        "content": content,
        "structuredContent": structured,
        "isError": name == "complain",
        "resultType": "complete",
    }


async def list_resources(ctx, params):
    return {"resources": [{"name": "note", "uri": f"note://{FOLDER.name}"}], **LIST}


async def read_resource(ctx, params):
    if params.uri.startswith("env://"):
        return {"contents": [{"uri": params.uri, "text": os.environ[params.uri[6:]]}], **LIST}
    if params.uri not in (f"note://{FOLDER.name}", f"unlisted://{FOLDER.name}"):
        raise MCPError(types.INVALID_PARAMS, "no such resource")
    return {"contents": [{"uri": params.uri, "text": f"in {FOLDER.name}"}], **LIST}


async def list_prompts(ctx, params):
    return {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}], **LIST}


async def get_prompt(ctx, params):
    said = {"type": "text", "text": f"{params.name} {params.arguments['who']} from {FOLDER.name}"}
    return {"messages": [{"role": "user", "content": said}], "resultType": "complete"}


async def complete(ctx, params):
    return {"completion": {"values": [f"{params.ref.name} {params.argument.value}ia"]}, "resultType": "complete"}


async def subscribe(ctx, params):
    return {}


server = Server(
    "Test Server",
    instructions="Be brief.",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_read_resource=read_resource,
    on_subscribe_resource=subscribe,
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_subscriptions_listen=ListenHandler(bus),
)


async def on_stdio():
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with stdio_server() as (read, write):
        if "--handshake" in sys.argv:
            await serve_loop(server, read, write, lifespan_state={}, init_options=options)
        else:
            await server.run(read, write, options)


def on_http():
    from holdgate.serve._access import RequireToken
    from holdgate.serve._listener import Listener
    from holdgate.serve._tokens import Tokens

    if "--handshake" in sys.argv:
        del server._request_handlers["server/discover"]
    listener = Listener(port=int(os.environ.get("PORT", 0)))
    print(listener.url + "/mcp", flush=True)
    listener.serve(RequireToken(server.streamable_http_app(), Tokens(os.environ["TOKEN"])))


on_http() if "--http" in sys.argv else anyio.run(on_stdio)
