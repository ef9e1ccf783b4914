"""The `holdgate` and `sdkt-agent` commands, and wiring a gate from the configuration."""

__all__: list[str] = []
