"""What a rehearsal may read, and whether its changes may be kept unasked."""
