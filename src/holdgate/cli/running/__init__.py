"""The commands that run something through the gate."""
