"""The commands for running holdgate in production."""
