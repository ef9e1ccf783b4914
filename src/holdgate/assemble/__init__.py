"""The one place where arguments and holdgate.toml become a gate."""
