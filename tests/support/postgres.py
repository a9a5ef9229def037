"""A real PostgreSQL server on loopback, started by the tests in a temporary folder.

Import the fixtures that a test module uses:

- `postgres_url`: a fresh database on a server that the whole session shares.
- `postgres_server`: that server, to stop, restart or freeze; it is running again afterwards.
- `any_postgres_url`: runs the test twice, on a fresh database directly and through PgBouncer.
- `location`: runs the test three times, with those two URLs and with a SQLite path.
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
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


def find_binaries():
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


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
        self.port = free_port()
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

    def create_limited_database(self, connections):
        """The URL of a fresh database, for a role that may have only so many connections."""
        name = f"limited_{secrets.token_hex(6)}"
        self.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'pw' CONNECTION LIMIT {connections}")
        self.execute(f"CREATE DATABASE {name} OWNER {name}")
        return f"postgresql://{name}:pw@127.0.0.1:{self.port}/{name}"

    def remove(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)


class Pooler:
    """PgBouncer in transaction mode, in front of every database of `server`.

    It hands out its server connections in turn, and resets each after every transaction, so a
    client that relies on anything that it left in a session fails at once.
    """

    def __init__(self, program, server):
        self.server, self.port = server, free_port()
        (server.folder / "users.txt").write_text(f'"bitjang" "{server.password}"\n')
        (server.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users.txt\nlogfile = pgbouncer.log\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nmax_client_conn = 400\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\n"
            "server_idle_timeout = 2\nserver_login_retry = 0\n"
        )
        self.process = subprocess.Popen(
            [program, "--quiet", "pgbouncer.ini"], cwd=server.folder, **server.identity
        )
        while self.process.poll() is None:
            with (
                suppress(ConnectionRefusedError),
                socket.create_connection(("127.0.0.1", self.port)),
            ):
                return
            time.sleep(0.02)
        raise RuntimeError(f"pgbouncer ended with status {self.process.returncode}")

    def in_front_of(self, url):
        return url.replace(f":{self.server.port}/", f":{self.port}/")

    def remove(self):
        self.process.kill()
        self.process.wait()


def _removed_at_exit(service):
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and service.remove())
    return service


@functools.cache
def _shared_server():
    # Not a session fixture: each module that imported it would get a server of its own.
    return _removed_at_exit(Server(find_binaries()))


@functools.cache
def running_pooler():
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        pytest.skip("pgbouncer is neither in /usr/sbin nor on PATH")
    return _removed_at_exit(Pooler(program, running_server()))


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


def _fresh_url(route):
    url = running_server().create_database()
    return running_pooler().in_front_of(url) if route == "pgbouncer" else url


@pytest.fixture(params=["postgres", "pgbouncer"])
def any_postgres_url(request):
    return _fresh_url(request.param)


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "state" / "state.db")
    return _fresh_url(request.param)
