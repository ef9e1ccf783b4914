"""The commands that put MCP servers behind the gate."""
