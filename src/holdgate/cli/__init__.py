"""The `holdgate` and `sdkt-agent` commands."""
