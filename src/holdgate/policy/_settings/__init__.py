"""Reading a policy from holdgate.toml and from Claude Code's settings files."""
