"""Finding and parsing holdgate.toml."""
