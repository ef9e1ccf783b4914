"""Capabilities, verification, tiers, premises and registries, with no I/O. Import their names from `holdgate`."""
