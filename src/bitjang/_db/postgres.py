"""PostgreSQL: small pools, and a deadline on every wait."""

from __future__ import annotations

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .._base.errors import Unavailable
from . import migrations
from .base import PATIENCE, Row, Schema
from .gate import Gate

_WRITERS = 8
_READERS = 2
_TABLE_EXISTS = "SELECT 1 WHERE to_regclass(?) IS NOT NULL"
# The server's own timeouts come first, since they say more. This one is for a frozen server.
_SILENCE = PATIENCE + 1
_PROBE_WAIT = 0.5
# The URL may set any of these itself.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": int(PATIENCE),
    "tcp_user_timeout": int(_SILENCE * 1000),
    "keepalives_idle": 30,
    "fallback_application_name": "bitjang",
}
_SETTINGS = f"""
    SET lock_timeout = '{PATIENCE}s';
    SET statement_timeout = '{PATIENCE + 0.5}s';
    SET idle_in_transaction_session_timeout = '15s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""


class _Silence(Unavailable):
    """The server neither answered nor refused."""


class Postgres:
    def __init__(self, url: str, schema: Schema) -> None:
        self._schema = schema
        self._params = _DEFAULTS | _parse(url, schema.component)
        self._params["client_encoding"] = "UTF8"
        host, port, name = (self._params.get(key, "") for key in ("host", "port", "dbname"))
        self._label = f"the {schema.component} postgresql://{host}{f':{port}' * bool(port)}/{name}"
        self._pools: dict[tuple[int, int], _Pool] = {}

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[_Session]:
        begin = "BEGIN" if durable else "BEGIN; SET LOCAL synchronous_commit = off"
        with self._started(_WRITERS, begin, ()) as (session, _):
            try:
                yield session
                session.change("COMMIT")
            except Exception:
                with suppress(Unavailable):
                    session.change("ROLLBACK")
                raise

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        with self._started(_READERS, sql, params) as (_, rows):
            return rows

    def close(self) -> None:
        for size in (_WRITERS, _READERS):
            if pool := self._pools.pop((os.getpid(), size), None):
                pool.close()

    @contextmanager
    def _started(
        self, size: int, sql: str, params: Sequence[Any]
    ) -> Iterator[tuple[_Session, list[Row]]]:
        """A session on which `sql` has just worked, and its rows."""
        # After a fork, the parent's pools stay as they are: the sockets are still the parent's.
        key = (os.getpid(), size)
        pool = self._pools.get(key) or self._pools.setdefault(key, _Pool(size))
        if pool.silence:
            pool.wait_for_server(self._connect)
        if not pool.gate.enter():
            raise Unavailable(
                f"{self._label} cannot be used: every connection stayed busy for {PATIENCE:g}s"
            )
        session, served = None, False
        try:
            if session := pool.take():
                try:
                    rows = session.query(sql, params)
                except Unavailable:
                    if not session.hung_up:
                        raise
                    session.close()
                    session = None
            if session is None:
                session = self._connect()
                rows = session.query(sql, params)
            yield session, rows
            served = True
        except _Silence as silence:
            pool.silence = silence
            raise
        finally:
            if session:
                pool.keep(session)
            pool.gate.leave(served=served)

    def _connect(self) -> _Session:
        try:
            connection = _Connection.connect(autocommit=True, **self._params)
        except psycopg.Error as error:
            raise _failure(self._label, error) from None
        session = _Session(connection, self._label)
        try:
            session.change(_SETTINGS)
            if not migrations.is_current(session, self._schema, _TABLE_EXISTS):
                session.change("BEGIN")
                migrations.migrate(session, self._schema)
                session.change("COMMIT")
        except BaseException:
            session.close()
            raise
        return session


class _Pool:
    def __init__(self, size: int) -> None:
        self.gate = Gate(size)
        self._size = size
        self._idle: list[_Session] = []
        self._closed = False
        # The last failure, while the server is silent.
        self.silence: _Silence | None = None
        self._probe: threading.Thread | None = None

    def wait_for_server(self, connect: Callable[[], _Session]) -> None:
        """Spares each call a whole timeout: they share one attempt to connect, and wait briefly."""

        def probe() -> None:
            try:
                self.keep(connect())
            except _Silence:
                return
            except Unavailable:
                pass  # Quick, so each call can find it out for itself.
            self.silence = None

        thread = self._probe
        if thread is None or not thread.is_alive():
            thread = threading.Thread(target=probe, name="bitjang-reconnect", daemon=True)
            thread.start()
            self._probe = thread
        thread.join(_PROBE_WAIT)
        if silence := self.silence:
            raise Unavailable(str(silence))

    def take(self) -> _Session | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def keep(self, session: _Session) -> None:
        if session.reusable and not self._closed and len(self._idle) < self._size:
            self._idle.append(session)
        else:
            session.close()

    def close(self) -> None:
        self._closed = True
        while session := self.take():
            session.close()


class _Connection(psycopg.Connection[Row]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """A frozen server's kernel still acknowledges, so no TCP timeout would fire."""
        return super().wait(gen, interval, _SILENCE if timeout is None else timeout)


class _Session:
    def __init__(self, connection: _Connection, label: str) -> None:
        self._connection = connection
        self._cursor = connection.cursor()
        self._label = label
        self._failure: Unavailable | None = None

    @property
    def reusable(self) -> bool:
        status = self._connection.pgconn.transaction_status
        return not self._failure and status == psycopg.pq.TransactionStatus.IDLE

    @property
    def hung_up(self) -> bool:
        """The server closed the connection, as it does when it restarts."""
        return self._connection.broken

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        self.change(sql, params)
        result = self._cursor.pgresult
        return self._cursor.fetchall() if result and result.nfields else []

    def change(self, sql: str, params: Sequence[Any] = (), /) -> int:
        # After a failure, COMMIT would roll back and report no error.
        if self._failure:
            raise self._failure
        try:
            return self._cursor.execute(_translate(sql), params or None).rowcount
        except psycopg.Error as error:
            self._failure = _failure(self._label, error)
            raise self._failure from None

    def lock(self, name: str, /) -> None:
        self.change("SELECT pg_advisory_xact_lock(?)", (_lock_number(name),))

    def try_lock(self, name: str, /) -> bool:
        return bool(self.query("SELECT pg_try_advisory_xact_lock(?)", (_lock_number(name),))[0][0])


@lru_cache(maxsize=256)
def _translate(sql: str) -> str:
    sql = sql.replace("instr(value, ?)", "position(? in value)")
    return sql.replace("?", "%s").replace("clock()", "date_part('epoch', clock_timestamp())")


def _lock_number(name: str) -> int:
    digest = hashlib.sha256(b"bitjang:" + name.encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:8], signed=True)


def _parse(url: str, component: str) -> dict[str, Any]:
    """Quotes none of a bad URL: where it was misread, any part may be part of the password."""
    with suppress(psycopg.Error, ValueError):
        params: dict[str, Any] = conninfo_to_dict(url)
        place = f"{params.get('host')}{params.get('dbname')}"
        if "@" not in place and re.fullmatch(r"[\d,]*", params.get("port", "")):
            return params
    raise Unavailable(
        f"the {component}'s PostgreSQL URL is malformed or has an unknown parameter; write it as"
        " postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any @ / ? % or space"
    )


def _failure(label: str, error: Exception) -> Unavailable:
    if isinstance(error, psycopg.errors._WaitTimeout | psycopg.errors.ConnectionTimeout):
        return _Silence(f"{label} cannot be used: the server did not answer in time")
    if isinstance(error, psycopg.errors.LockNotAvailable):
        cause = f"what the call needs stayed locked by another transaction for {PATIENCE:g}s"
    else:
        # Later lines hold hints, and may quote a row.
        cause = str(error).partition("\n")[0]
    return Unavailable(f"{label} cannot be used: {cause}")
