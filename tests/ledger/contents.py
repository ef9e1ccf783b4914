"""Looking at all that a ledger holds, as whoever gets hold of it could."""

import subprocess
from glob import escape, glob

from holdgate.config._locations import sqlite_path
from holdgate.ledger.database._database import Database


def everything_in(url):
    """All that a ledger's tables hold, and for SQLite its files' bytes too."""
    with Database(url).reading() as connection:
        tables = ("calls", "events", "memory", "keys", "charges", "kept")
        text = repr([connection.rows(f"SELECT * FROM holdgate_{table}") for table in tables])
    if path := sqlite_path(url):
        # In another process, since closing a database's file would drop this one's locks on it.
        files = subprocess.run(["cat", *glob(f"{escape(path)}*")], capture_output=True, check=True)
        text += files.stdout.decode("latin-1")
    return text
