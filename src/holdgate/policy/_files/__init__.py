"""Which files an agent may read and write unasked."""
