"""A real PostgreSQL server of the tests' own, on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path


def binaries():
    folder = os.environ.get("HOLDGATE_TEST_POSTGRES_BIN")
    return Path(folder) if folder and (Path(folder) / "pg_ctl").exists() else None


class Postgres:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="holdgate-postgres-"))
        self.identity = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://holdgate@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self._run("initdb", "-D", "data", "-U", "holdgate", "--auth=trust", "--no-sync", "-E", "UTF8", "--no-locale")
        self.start()
        return self

    def __exit__(self, *error):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c max_connections=300"
        self._run("pg_ctl", "start", "-D", "data", "-w", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def new_ledger(self):
        """The URL of an empty schema."""
        import psycopg

        schema = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def _run(self, program, *args):
        subprocess.run([binaries() / program, *args], cwd=self.folder, check=True, capture_output=True, **self.identity)
