"""Finding and parsing holdgate.toml."""

__all__: list[str] = []
