"""SQLite in WAL mode: one connection that writes, and one that reads."""

from __future__ import annotations

import fcntl
import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

from .._base.errors import Unavailable
from . import migrations
from .base import WAIT_LIMIT, Row, Schema
from .gate import Gate

T = TypeVar("T")

_TABLE_EXISTS = "SELECT 1 FROM sqlite_master WHERE name = ?"
_SIDE_FILES = ("-wal", "-shm")
_LOCKED = f"it stayed locked by another process or thread for {WAIT_LIMIT:g}s"
# Apart from the shared generator, which the application may have seeded.
_jitter = random.SystemRandom()


class SQLite:
    def __init__(self, path: str, schema: Schema) -> None:
        self._path = os.path.realpath(path)
        self._schema = schema
        # A thread that needs both takes the writer first, so that two cannot deadlock.
        self._writer = _SharedConnection()
        self._reader = _SharedConnection()
        # The inodes that the connections have open: the database's, its log's and its index's.
        self._files: tuple[int | None, ...] | None = None
        # Says that the file was deleted or replaced. The next transaction fails with it.
        self._unreported_loss: str | None = None
        self._durable: bool | None = None
        with _forking:
            _databases.add(self)

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[_Transaction]:
        self._disconnect_if_replaced()
        with self._using(self._writer):
            if self._unreported_loss:
                loss, self._unreported_loss = self._unreported_loss, None
                raise self._failure(loss)
            if not self._writer.connection:
                self._writer.connection, self._durable = self._connect(), None
            transaction = _Transaction(self._writer.connection, self._failure)
            try:
                if durable != self._durable:
                    transaction.change(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    self._durable = durable
                with transaction.atomically():
                    yield transaction
            finally:
                if transaction.failure:
                    self._writer.close()

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        """Usually takes microseconds, and does not wait for transactions. But it can wait.

        It waits for other threads' queries, for another process that is creating, migrating or
        recovering the file, and, if the file was replaced, for this process's transactions. Each
        of these waits can last `WAIT_LIMIT`, or longer in a queue that keeps moving.
        """
        self._disconnect_if_replaced()
        with self._using(self._reader):
            if not self._reader.connection:
                if self._absent():
                    return []
                self._reader.connection = self._connect()
            try:
                return _Transaction(self._reader.connection, self._failure).query(sql, params)
            except Unavailable:
                self._reader.close()
                raise

    def close(self) -> None:
        # A connection that is stuck is closed when it is collected.
        with suppress(Unavailable), self._using(self._writer), self._using(self._reader):
            self._disconnect()

    def _disconnect(self) -> None:
        self._reader.close()
        self._writer.close()
        self._files = None

    def _using(self, shared: _SharedConnection) -> AbstractContextManager[None]:
        return shared.gate.place(lambda: self._failure(_LOCKED))

    def _absent(self) -> bool:
        """A file that cannot be looked at is not absent: it may hold a kill switch."""
        try:
            os.stat(self._path)
        except FileNotFoundError:
            return True
        except OSError as error:
            raise self._failure(error) from error
        return False

    def _connect(self) -> sqlite3.Connection:
        try:
            with self._folder_locked():
                self._create()
                connection = sqlite3.connect(
                    self._path, timeout=0, isolation_level=None, check_same_thread=False
                )
                try:
                    self._prepare(connection)
                except BaseException:
                    connection.close()
                    raise
                if not (self._writer.connection or self._reader.connection):
                    self._files = self._inodes_on_disk()
                return connection
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error

    def _create(self) -> None:
        """SQLite would make the file 0644. It gives the side files the file's own mode."""
        # Never open a file that exists: closing it would drop this process's locks on it.
        if self._absent():
            self._remove_side_files()
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        elif os.path.isfile(self._path) and not os.path.getsize(self._path):
            os.chmod(self._path, 0o600)

    def _prepare(self, connection: sqlite3.Connection) -> None:
        connection.create_function("clock", 0, time.time)
        transaction = _Transaction(connection, self._failure)
        transaction.query("PRAGMA journal_mode = WAL")
        # On macOS, a plain fsync stops at the drive's cache.
        transaction.query("PRAGMA fullfsync = ON")
        if not migrations.is_current(transaction.query, self._schema, _TABLE_EXISTS):
            with transaction.atomically():
                migrations.migrate(transaction, self._schema)

    @contextmanager
    def _folder_locked(self) -> Iterator[None]:
        """Keeps other processes from opening the files while they are made or removed."""
        folder = os.path.dirname(self._path)
        os.makedirs(folder, mode=0o700, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _retry_while_busy(fcntl.flock, descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)

    def _inodes_on_disk(self) -> tuple[int | None, ...]:
        return tuple(_inode(self._path + suffix) for suffix in ("", *_SIDE_FILES))

    def _disconnect_if_replaced(self) -> None:
        """SQLite would keep using a deleted file, which no other process sees."""
        if self._files is None or self._files == self._inodes_on_disk():
            return
        with self._using(self._writer), self._using(self._reader):
            held, found = self._files, self._inodes_on_disk()
            if held is None or held == found:
                return
            if self._writer.connection:
                what = "the file" if held[0] != found[0] else "a side file"
                self._unreported_loss = (
                    f"{what} was deleted or replaced while in use;"
                    " from the next call on, what is there now counts"
                )
            if self._writer.connection or self._reader.connection:
                # The old file's log must not be played into the new file.
                with suppress(OSError), self._folder_locked():
                    found = self._inodes_on_disk()
                    if held[0] != found[0] and held[1] == found[1]:
                        self._remove_side_files()
            self._disconnect()

    def _remove_side_files(self) -> None:
        for suffix in _SIDE_FILES:
            with suppress(FileNotFoundError):
                os.unlink(self._path + suffix)

    def _failure(self, cause: Exception | str) -> Unavailable:
        reason = cause if isinstance(cause, str) else _diagnose(cause, self._path)
        return Unavailable(f"the {self._schema.component} {self._path} cannot be used: {reason}")


class _SharedConnection:
    def __init__(self) -> None:
        self.gate = Gate(1)
        self.connection: sqlite3.Connection | None = None

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.close()

    __del__ = close


class _Transaction:
    def __init__(
        self, connection: sqlite3.Connection, explain: Callable[[Exception], Unavailable]
    ) -> None:
        self._connection = connection
        self._explain = explain
        self.failure: Unavailable | None = None

    @contextmanager
    def atomically(self) -> Iterator[None]:
        try:
            self.change("BEGIN IMMEDIATE")
            yield
            self.change("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            raise

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        return self._execute(sql, params)[0]

    def change(self, sql: str, params: Sequence[Any] = (), /) -> int:
        return self._execute(sql, params)[1]

    def defer(self, sql: str, params: Sequence[Any] = (), /) -> None:
        self._execute(sql, params)

    def lock(self, name: str, /) -> None:
        """A transaction already holds the whole file."""

    def try_locks(self, names: Sequence[str], /) -> list[bool]:
        return [True] * len(names)

    def _execute(self, sql: str, params: Sequence[Any]) -> tuple[list[Row], int]:
        # SQLite may have rolled back by itself, and would now commit each statement alone.
        if self.failure:
            raise self.failure
        try:
            cursor = _retry_while_busy(self._connection.execute, sql, params)
            return cursor.fetchall(), cursor.rowcount
        except sqlite3.Error as error:
            self.failure = self._explain(error)
            raise self.failure from error


def _retry_while_busy(attempt: Callable[..., T], *args: Any) -> T:
    """SQLite's own wait backs off to 100 ms, which starves whoever has waited longest."""
    deadline = time.monotonic() + WAIT_LIMIT
    while True:
        try:
            return attempt(*args)
        except (BlockingIOError, sqlite3.OperationalError) as error:
            if not _busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(_jitter.uniform(0.0002, 0.002))


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _busy(error: Exception) -> bool:
    return isinstance(error, BlockingIOError) or _code(error) == sqlite3.SQLITE_BUSY


def _diagnose(error: Exception, path: str) -> str:
    """SQLite says "disk I/O error" or "unable to open database file" for most causes."""
    folder = os.path.dirname(path)
    if _busy(error):
        return _LOCKED
    if isinstance(error, OSError):
        return f"{error.strerror}: {error.filename}" if error.filename else str(error)
    if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return f"it is corrupt ({error}); restore it, or move it away to start afresh"
    if os.path.isdir(path):
        return "it is a folder"
    with suppress(OSError):
        if not os.statvfs(folder).f_bavail:
            return f"the disk is full ({error})"
    for name in (folder, path):
        if os.path.exists(name) and not os.access(name, os.W_OK):
            return f"{name} is read-only ({error})"
    return str(error)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


# No connection may be open across a fork. A child inherits SQLite's record of the process's file
# locks without the locks, and even its new connections would trust that record.
_databases: weakref.WeakSet[SQLite] = weakref.WeakSet()
_forking = threading.Lock()
_held_for_fork: list[_SharedConnection] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        for shared in (database._writer, database._reader):
            # It tries twice, to outlast a transaction that is itself waiting. A connection that is
            # still not free stays taken in the child, whose calls then fail.
            if not (shared.gate.enter() or shared.gate.enter()):
                break
            _held_for_fork.append(shared)
        else:
            database._disconnect()


def _in_parent() -> None:
    while _held_for_fork:
        _held_for_fork.pop().gate.leave(served=True)
    _forking.release()


def _in_child() -> None:
    while _held_for_fork:
        # The threads in the old queue do not exist here.
        _held_for_fork.pop().gate = Gate(1)
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
