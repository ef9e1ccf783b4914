"""The syntax of one permission rule, and matching it against names, arguments, paths and domains."""
