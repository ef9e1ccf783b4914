"""An MCP server's results: as JSON for another client, and as words for a model."""

from typing import TYPE_CHECKING, Any

from holdgate.core._json import parse_json, to_text
from holdgate.core._result import Result, facts_of

if TYPE_CHECKING:
    from mcp import types

SERVER_FACT = "mcp_server"
"""The audit fact that marks an output as an MCP result."""
ERROR_FACT = "mcp_error"
"""The audit fact that holds the `code` and `data` of a JSON-RPC error on which a client can act."""


def is_from_mcp(result: Result) -> bool:
    output = result.output
    return SERVER_FACT in facts_of(result) and isinstance(output, dict) and isinstance(output.get("content"), list)


def passed_on(result: "types.Result") -> dict[str, Any]:
    """A server's result as JSON, less what belongs to one connection and its protocol era."""
    data = result.model_dump(by_alias=True, mode="json", exclude_none=True)
    data.pop("resultType", None)
    meta = data.pop("_meta", {})
    meta.pop("io.modelcontextprotocol/serverInfo", None)
    return {**data, "_meta": meta} if meta else data


def words_of(output: dict[str, Any]) -> str:
    """What a tool's result says. Its structured content is left out where the text is a copy of it."""
    texts = list(map(_words_of_block, output["content"]))
    if "structuredContent" in output and not _is_copy(output["structuredContent"], texts):
        texts.append(to_text(output["structuredContent"]))
    return "\n".join(filter(None, texts))


def _is_copy(structured: Any, texts: list[str]) -> bool:
    """Whether a result's text only repeats its structured content.

    Servers repeat the whole as JSON. SDKs also wrap a lone value in an object, and spread a list over blocks.
    """
    values = [_value_of(text) for text in texts]
    forms = (
        [structured, *structured.values()] if isinstance(structured, dict) and len(structured) == 1 else [structured]
    )
    return any(texts) and any(form in (texts, values) or form in texts or form in values for form in forms)


def _value_of(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text


def _words_of_block(block: dict[str, Any]) -> str:
    inner = block.get("resource", block)
    if "text" in inner:
        return str(inner["text"])
    # As text, base64 tells a model nothing, and one picture can fill its context.
    if "data" in inner or "blob" in inner:
        return f"({inner.get('mimeType', 'binary')} content, which is not shown)"
    return to_text(inner)
