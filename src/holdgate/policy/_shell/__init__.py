"""Shell analysis: what a command line would run, read and write."""
