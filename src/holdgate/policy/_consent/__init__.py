"""What runs unasked once the user consents: reads of the own remotes, and changes that a checkpoint holds."""
