"""The commands that show what happened, and undo it."""
