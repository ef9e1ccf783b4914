"""Contracts and handlers from MCP servers and OpenAPI documents."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.backends._mcp._server import MCP as MCP
    from holdgate.backends._openapi._api import OpenAPI as OpenAPI
else:
    __getattr__, __dir__ = exports(__name__)
