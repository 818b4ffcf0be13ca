"""Debian's PostgreSQL, as a cluster of the test's own on loopback."""

import atexit
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path

import pytest

from tests.support.needs import program
from tests.support.processes import eventually, free_port, listening


class Postgres:
    def __init__(self):
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = Path(program("initdb", *versions)).resolve().parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._folder = Path(tempfile.mkdtemp(prefix="lociq-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self._port, self._numbers = free_port(), count()
        self._run("initdb", "--no-sync", "--auth=trust", "--username=lociq", "-EUTF8", "data")
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -F"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def new_database(self):
        """Return its URL."""
        name = f"fleet{next(self._numbers)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "lociq", name)
        return f"postgresql://lociq@127.0.0.1:{self._port}/{name}"

    @contextmanager
    def pooled(self, url, mode, *settings):
        """The same database's URL through PgBouncer."""
        port, config = free_port(), self._folder / "pgbouncer.ini"
        lines = [
            f"[databases]\n* = host=127.0.0.1 port={self._port} user=lociq\n[pgbouncer]",
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =",
            f"auth_type = any\npool_mode = {mode}",
        ]
        config.write_text("\n".join([*lines, *settings, ""]))
        command = [program("pgbouncer"), "--quiet", config]
        with subprocess.Popen(command, user=self._user) as process:
            try:
                eventually(lambda: listening(port))
                yield url.replace(f":{self._port}/", f":{port}/")
            finally:
                process.kill()

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)

    def _run(self, name, *words):
        command = [self._programs / name, *words]
        subprocess.run(
            command, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=True
        )


@cache
def _shared_server():
    server = Postgres()
    atexit.register(server.close)
    return server


@pytest.fixture
def postgres():
    """One server for all the tests of a process."""
    return _shared_server()


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    """What `--db` takes, for a new database."""
    if request.param == "sqlite":
        return str(tmp_path / "fleet.db")
    return _shared_server().new_database()
