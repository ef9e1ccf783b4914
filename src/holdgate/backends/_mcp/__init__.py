"""The client side of MCP: reaching a server, and its tools as contracts with handlers."""
