"""Running a command on a copy-on-write view of the files, and judging what it changed. Start at `_driver.py`."""
