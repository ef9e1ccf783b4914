"""A host's settings: changing its files so that this can be taken back, its sandbox, and keeping both out of git."""
