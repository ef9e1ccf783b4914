"""The gate at work: runs, approvals, undo and child processes. Import its names from `holdgate`."""

__all__: list[str] = []
