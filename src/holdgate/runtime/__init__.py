"""The gate at work: runs, approvals, undo and events. Import its names from `holdgate`."""
