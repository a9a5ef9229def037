import os
import resource
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from support.forks import together
from support.store import get, put

from bitjang._base.errors import Unavailable


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "state.db"


def test_the_files_are_private_whatever_the_umask(connect, path):
    def modes(_):
        os.umask(0)
        put(connect(path), "a", "n", 1)
        files = [path.parent, *path.parent.iterdir()]
        return {file.name: stat.S_IMODE(file.stat().st_mode) for file in files}

    assert together(1, modes) == [
        {"state": 0o700, "state.db": 0o600, "state.db-wal": 0o600, "state.db-shm": 0o600}
    ]


def test_a_lock_that_is_kept_is_named(connect, path, monkeypatch):
    monkeypatch.setattr("bitjang._db.sqlite.WAIT_LIMIT", 0.1)
    store = connect(path)
    put(store, "a", "n", 1)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable, match=r"state\.db cannot be used: it stayed locked"):
            put(store, "a", "n", 2)
    assert get(store, "a", "n") == 1


def test_a_corrupt_file_is_named_and_left_as_it_is(connect, path):
    path.parent.mkdir()
    path.write_bytes(b"not a database" * 1000)
    store = connect(path)
    for use in (store.kill_switches, lambda: put(store, "a", "n", 1)):
        with pytest.raises(Unavailable, match="corrupt"):
            use()
    assert path.read_bytes() == b"not a database" * 1000
    path.unlink()
    put(store, "a", "n", 1)
    assert get(store, "a", "n") == 1


@pytest.mark.parametrize("remove", [Path.unlink, lambda path: shutil.rmtree(path.parent)])
def test_a_deleted_file_is_named_and_everyone_meets_in_the_new_one(connect, path, remove):
    first, second = connect(path), connect(path)
    put(first, "a", "old", 1)
    put(second, "a", "old", 2)
    remove(path)
    newcomer = connect(path)
    put(newcomer, "a", "new", 3)
    newcomer.stop("agent")
    assert "agent" in first.kill_switches()
    for store in (first, second):
        with pytest.raises(Unavailable, match="deleted or replaced"):
            get(store, "a", "new")
        assert (get(store, "a", "old"), get(store, "a", "new")) == (None, 3)


def test_a_restored_backup_is_not_mixed_with_the_old_files_log(connect, path):
    backup = connect(path.with_name("backup.db"))
    put(backup, "a", "from", "backup")
    backup.close()
    store = connect(path)
    put(store, "a", "from", "live")
    path.with_name("backup.db").replace(path)
    with pytest.raises(Unavailable, match="deleted or replaced"):
        get(store, "a", "from")
    assert get(store, "a", "from") == "backup"


def test_a_deleted_log_is_named_and_nothing_is_lost(connect, path):
    store = connect(path)
    put(store, "a", "n", 1)
    os.unlink(f"{path}-wal")
    with pytest.raises(Unavailable, match="side file"):
        get(store, "a", "n")
    assert get(store, "a", "n") == 1


def test_a_child_keeps_its_writes_when_its_parent_closes_the_store(connect, path):
    store = connect(path)
    put(store, "a", "n", 1)
    (wrote, say_wrote), (closed, say_closed) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        try:
            put(store, "a", "n", 2)
            os.write(say_wrote, b".")
            os.read(closed, 1)
            put(store, "a", "n", 3)
        finally:
            os._exit(0)
    os.close(say_wrote)
    os.read(wrote, 1)
    store.close()
    os.write(say_closed, b".")
    os.waitpid(child, 0)
    for descriptor in (wrote, closed, say_closed):
        os.close(descriptor)
    assert get(connect(path), "a", "n") == 3


def test_a_folder_or_a_file_in_the_way_is_named(connect, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="it is a folder"):
        put(connect(tmp_path), "a", "n", 1)
    with pytest.raises(Unavailable, match="Not a directory"):
        connect(tmp_path / "file" / "state.db").kill_switches()


def test_a_read_only_folder_is_named(connect, path):
    put(connect(path), "a", "n", 1)  # Imports the driver, which another user might not read.

    def try_it(_):
        if os.geteuid() == 0:
            os.setuid(65534)
        with tempfile.TemporaryDirectory() as folder:
            store = connect(Path(folder, "state.db"))
            for n, cause in enumerate(["Permission denied", "is read-only"]):
                os.chmod(folder, 0o500)
                with pytest.raises(Unavailable, match=cause):
                    put(store, "a", "n", n)
                os.chmod(folder, 0o700)
                put(store, "a", "n", n)
                store.close()
            return get(store, "a", "n")

    assert together(1, try_it) == [1]


def test_a_write_that_fails_halfway_changes_nothing(connect, path):
    def try_it(_):
        store = connect(path)
        put(store, "a", "n", 1)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        with pytest.raises(Unavailable, match="I/O error"):
            put(store, "a", "n", "x" * 1_000_000)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        return get(store, "a", "n")

    assert together(1, try_it) == [1]


FILL_THE_DISK = """
import contextlib, os
from bitjang._base.errors import Unavailable
from bitjang._store import open_store

store = open_store("state.db", retention=60)
store.stop("before")
with contextlib.suppress(OSError), open("filler", "wb") as filler:
    filler.write(bytes(2_000_000))
for _ in range(2):
    try:
        with store.transaction("a") as transaction:
            transaction.facts["n"] = "x" * 500_000
    except Unavailable as error:
        print(error)
os.unlink("filler")
store.stop("after")
print(sorted(store.kill_switches()))
"""


def test_a_full_disk_is_named(tmp_path):
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && cd "$0" && exec "$@"'
    on_a_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_a_small_disk, "true"]).returncode:
        pytest.skip("this host does not let a test mount a small disk of its own")
    lines = subprocess.check_output(
        [*on_a_small_disk, sys.executable, "-c", FILL_THE_DISK], text=True
    ).splitlines()
    assert ["disk is full" in line for line in lines] == [True, True, False]
    assert lines[2] == "['after', 'before']"
