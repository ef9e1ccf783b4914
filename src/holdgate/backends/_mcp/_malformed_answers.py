"""Mending the malformed answers of real MCP servers.

The SDK refuses a whole answer over one odd part, and here only that part is lost.
"""

from typing import Any

from mcp_types.methods import validate_server_result
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION
from pydantic import ValidationError

from holdgate.core._json import to_text
from holdgate.core._text import dotted, shorten

Data = dict[str, Any]

_LISTS = {
    "tools/list": ("tools", ("name", "inputSchema")),
    "prompts/list": ("prompts", ("name",)),
    "resources/list": ("resources", ("name", "uri")),
    "resources/templates/list": ("resourceTemplates", ("name", "uriTemplate")),
}
"""For each list, the field of a page that holds it, and the fields that an item cannot do without."""
_USUAL: Data = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def tidied(method: str, result: Data, left_out: dict[str, str], *, stateless: bool) -> Data:
    """A result, mended. Each tool that cannot be mended is added to `left_out`, with the reason."""
    result = {**_USUAL, **_without_nulls(result)}
    if method == "initialize":
        return _greeting(result)
    if method == "tools/call" and result["resultType"] == "complete":
        content = result.get("content", [])
        result["content"] = [_block(block) for block in (content if isinstance(content, list) else [content])]
        if not stateless and not isinstance(result.get("structuredContent", {}), dict):
            result["structuredContent"] = {"result": result["structuredContent"]}
    elif method in _LISTS:
        field, _ = _LISTS[method]
        if isinstance(items := result.get(field, []), list):
            result[field] = [mended for item in items if (mended := _item(method, item, left_out))]
        if method == "tools/list" and not stateless and isinstance(items, list):
            result[field] = list(map(_without_other_output, result[field]))
        if isinstance(result.get("nextCursor"), int):
            result["nextCursor"] = str(result["nextCursor"])
    return result


def fault_in(error: ValidationError) -> str:
    """What is wrong with an answer, in one phrase."""
    first = max(error.errors(), key=lambda each: each["type"] != "missing")
    place = dotted(key for key in first["loc"] if not str(key)[:1].isupper())  # Those name the SDK's own classes.
    return f"{place} is missing" if first["type"] == "missing" else f"{place} is wrong ({shorten(first['msg'], 200)})"


def _greeting(result: Data) -> Data:
    about = _object(result.get("serverInfo"))
    offers = _object(result.get("capabilities", {"tools": {}}))
    return {
        "protocolVersion": result.get("protocolVersion", "2024-11-05"),
        "capabilities": {name: _object(offer) for name, offer in offers.items() if offer not in (None, False)},
        "serverInfo": {key: str(about.get(key) or "") for key in ("name", "version")},
        **({"instructions": result["instructions"]} if isinstance(result.get("instructions"), str) else {}),
    }


def _block(block: Any) -> Any:
    """A block of content. One of a kind that MCP does not have becomes text."""
    if isinstance(block, dict) and block.keys() == {"type", "text"} and isinstance(block["text"], str):
        return {"type": "text", "text": block["text"]}
    if _fault("tools/call", {"content": [block]}) is None:
        return block
    return {"type": "text", "text": block if isinstance(block, str) else to_text(block)}


def _item(method: str, listed: Any, left_out: dict[str, str]) -> Data | None:
    """An item of a list, less each field that makes no sense."""
    field, needed = _LISTS[method]
    item = _without_nulls(_object(listed))
    if method == "tools/list":
        item["inputSchema"] = _outline(item.get("inputSchema"))
    if _fault(method, {field: [item]}) is None:
        return item
    core = {key: item[key] for key in needed if key in item}
    if (fault := _fault(method, {field: [core]})) is not None:
        if method == "tools/list":
            left_out[str(item.get("name", "a tool with no name"))] = f"its listing does not follow MCP: {fault}"
        return None
    return {key: value for key, value in item.items() if _fault(method, {field: [{**core, key: value}]}) is None}


def _outline(published: Any) -> Data:
    """A tool's schema, with the top level that every revision of MCP demands."""
    schema: Data = {"type": "object", **_object(published)}
    if schema["type"] in ("", None) or (isinstance(schema["type"], list) and "object" in schema["type"]):
        schema["type"] = "object"
    if "properties" in schema:
        each = _object(schema["properties"]).items()
        schema["properties"] = {name: part if isinstance(part, dict | bool) else {} for name, part in each}
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    return schema


def _fault(method: str, result: Data) -> str | None:
    """What is wrong with an answer for a client of either protocol era, if anything."""
    try:
        validate_server_result(method, LATEST_MODERN_VERSION, _USUAL | result)
        if method == "tools/list":  # Only the stateless era has output that is no object.
            result = {"tools": [_without_other_output(tool) for tool in result["tools"]]}
        validate_server_result(method, LATEST_HANDSHAKE_VERSION, result)
    except ValidationError as error:
        return fault_in(error)
    return None


def _without_other_output(tool: Data) -> Data:
    return tool if tool.get("outputSchema", {}).get("type") == "object" else {**tool, "outputSchema": None}


def _object(value: Any) -> Data:
    return value if isinstance(value, dict) else {}


def _without_nulls(data: Data) -> Data:
    return {key: value for key, value in data.items() if value is not None}
