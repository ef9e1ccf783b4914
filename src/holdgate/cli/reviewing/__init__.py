"""The commands that show, decide and carry out held calls."""
