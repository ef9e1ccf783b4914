"""The table of programs: what each one reads, writes and starts, by its flags."""
