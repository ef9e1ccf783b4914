"""The hook that coding agents call before each tool call, and installing it."""
