"""Whether a call that only reads would print a secret, or a file that a `Read` rule covers."""
