"""The `holdgate` and `sdkt-agent` commands."""

__all__: list[str] = []
