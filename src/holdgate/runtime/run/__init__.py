"""A program's way through a gate: recording its calls, and repeating it safely."""
