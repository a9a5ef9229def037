"""A real PostgreSQL server on loopback, started by the tests in a temporary folder.

Import the fixtures that a test module uses:

- `postgres_url`: a fresh database on a server that the whole session shares.
- `postgres_server`: that server, to stop, restart or freeze; it is running again afterwards.
- `location`: runs the test twice, with a SQLite path and with a fresh database's URL.
"""

import atexit
import functools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


def find_binaries():
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class Server:
    def __init__(self, binaries, *, fsync=False):
        self.binaries = binaries
        self.folder = Path(tempfile.mkdtemp(prefix="bitjang-pg-"))
        self.data = self.folder / "data"
        self.password = secrets.token_hex(12)
        (self.folder / "password").write_text(self.password)
        self.identity = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            self.identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, user.pw_uid, user.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.run(
            *("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", "--username=bitjang"),
            *("--auth=scram-sha-256", "--pwfile=password"),
        )
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n"
                f"unix_socket_directories = ''\nmax_connections = 200\nfsync = {fsync}\n"
            )

    def run(self, program, *args):
        done = subprocess.run(
            [self.binaries / program, "-D", self.data, *args],
            cwd=self.folder,
            capture_output=True,
            text=True,
            **self.identity,
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")

    @property
    def running(self):
        return (self.data / "postmaster.pid").exists()

    def start(self):
        if not self.running:
            self.run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self, mode="fast"):
        """`immediate` is a crash: the next start has to recover."""
        if self.running:
            self.run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def frozen(self):
        """Sockets stay open, and nothing answers."""
        pids = [int((self.data / "postmaster.pid").read_text().split()[0])]
        pids += [pid for (pid,) in self.execute("SELECT pid FROM pg_stat_activity")]
        try:
            self.signal(pids, signal.SIGSTOP)
            yield
        finally:
            self.signal(pids, signal.SIGCONT)

    def signal(self, pids, number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def url(self, database="postgres"):
        return f"postgresql://bitjang:{self.password}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def create_database(self):
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def remove(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)


@functools.cache
def _shared_server():
    # Not a session fixture: each module that imported it would get a server of its own.
    server = Server(find_binaries())
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and server.remove())
    return server


def running_server():
    pytest.importorskip("psycopg", reason="the postgres extra is not installed")
    if not find_binaries():
        pytest.skip("PostgreSQL's initdb is neither under /usr/lib/postgresql nor on PATH")
    server = _shared_server()
    server.start()
    return server


@pytest.fixture
def postgres_server():
    server = running_server()
    yield server
    server.start()


@pytest.fixture
def postgres_url():
    return running_server().create_database()


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "state" / "state.db")
    return running_server().create_database()
