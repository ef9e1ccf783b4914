"""The MCP gateway: the tools of one gate, served as one MCP server."""
