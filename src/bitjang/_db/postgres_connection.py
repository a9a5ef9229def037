"""One connection to PostgreSQL, with a deadline on every wait.

A pooler in transaction mode may run each transaction on a different server connection. So nothing
here outlives a transaction: no session setting and no session lock. Statements are prepared only
once the connection is known to reach the server directly.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg

from .._base.errors import Unavailable
from .base import WAIT_LIMIT, Row

# Longer than the server's own timeouts, whose errors say more. This one is for a frozen server.
ANSWER_WAIT = WAIT_LIMIT + 1
# A migration may have to read a whole table.
_MIGRATION_WAIT = 1800
_USES_BEFORE_PREPARING = 5

_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{WAIT_LIMIT}s';
    SET LOCAL statement_timeout = '{WAIT_LIMIT + 0.5}s';
    SET LOCAL idle_in_transaction_session_timeout = '15s';"""
_NOT_DURABLE = "SET LOCAL synchronous_commit = off"
# A server may be set to something stronger than `on`, which is then kept.
_DURABLE = """SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'"""
# For the role, the database and the server: the limit on connections, and how many are open.
_LIMITS = """SELECT pg_backend_pid(), most, taken FROM (
    SELECT rolconnlimit, (SELECT count(*) FROM pg_stat_activity WHERE usename = rolname)
    FROM pg_roles WHERE rolname = session_user
    UNION ALL
    SELECT datconnlimit, (SELECT count(*) FROM pg_stat_activity WHERE datid = pg_database.oid)
    FROM pg_database WHERE datname = current_database()
    UNION ALL
    SELECT current_setting('max_connections')::int
        - current_setting('superuser_reserved_connections')::int, count(datid)
    FROM pg_stat_activity
) AS limits (most, taken) WHERE most >= 0"""


class NoAnswer(Unavailable):
    """The server neither answered nor refused."""

    def __init__(self, label: str) -> None:
        super().__init__(f"{label} cannot be used: the server did not answer in time")


class _Driver(psycopg.Connection[Row]):
    answer_wait = ANSWER_WAIT

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """A frozen server's kernel still acknowledges packets, so no TCP timeout would fire."""
        return super().wait(gen, interval, self.answer_wait if timeout is None else timeout)


class Connection:
    """After `begin`, it is a `SqlTransaction`."""

    def __init__(self, params: dict[str, Any], label: str) -> None:
        # Names the connection's present user in errors.
        self.label = label
        self.failure: Unavailable | None = None
        self.was_idle = False
        # The components, with their versions, that this connection has found to be up to date.
        self.checked: set[tuple[str, int]] = set()
        try:
            self._driver = _Driver.connect(autocommit=True, prepare_threshold=None, **params)
        except psycopg.Error as error:
            raise self._explain(error) from None
        self._cursor = self._driver.cursor()

    @property
    def reusable(self) -> bool:
        status = self._driver.pgconn.transaction_status
        return not self.failure and status == psycopg.pq.TransactionStatus.IDLE

    @property
    def hung_up(self) -> bool:
        """The server closed the connection, as it does when it restarts."""
        return self._driver.broken

    def close(self) -> None:
        self._driver.close()

    def server_limits(self) -> list[tuple[int, int]]:
        """Each limit on connections that applies to this one, with how many are open under it.

        The answer also shows whether there is a pooler. If there is none, preparing is turned on.
        """
        try:
            rows = self._cursor.execute(_LIMITS).fetchall()
        except psycopg.errors.InsufficientPrivilege:
            return []
        except psycopg.Error as error:
            raise self._explain(error) from None
        # A pooler gives its clients made-up process ids, and they use none of the server's places.
        if rows[0][0] != self._driver.info.backend_pid:
            return []
        self._driver.prepare_threshold = _USES_BEFORE_PREPARING
        return [(most, taken) for _, most, taken in rows]

    def begin(self, *, durable: bool) -> None:
        self.change(_BEGIN + (_DURABLE if durable else _NOT_DURABLE))

    @contextmanager
    def migration(self) -> Iterator[None]:
        """A transaction whose statements may take long. It waits no longer for a lock."""
        self.begin(durable=True)
        self.change(f"SET LOCAL statement_timeout = '{_MIGRATION_WAIT}s'")
        self._driver.answer_wait = _MIGRATION_WAIT + 1
        try:
            yield
            self.change("COMMIT")
        finally:
            self._driver.answer_wait = ANSWER_WAIT

    def query_and_commit(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        """Runs one statement as a durable transaction of its own, in one round trip."""
        # One message can hold several statements only if the client fills in the parameters.
        cursor = psycopg.ClientCursor(self._driver)
        self._execute(cursor, f"{_BEGIN}{_DURABLE}; {sql}; COMMIT", params)
        return _rows(cursor.set_result(-2))

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        return _rows(self._execute(self._cursor, sql, params))

    def change(self, sql: str, params: Sequence[Any] = (), /) -> int:
        return self._execute(self._cursor, sql, params).rowcount

    def lock(self, name: str, /) -> None:
        self.change("SELECT pg_advisory_xact_lock(?)", (_lock_number(name),))

    def try_lock(self, name: str, /) -> bool:
        return bool(self.query("SELECT pg_try_advisory_xact_lock(?)", (_lock_number(name),))[0][0])

    def _execute(
        self, cursor: psycopg.Cursor[Row], sql: str, params: Sequence[Any]
    ) -> psycopg.Cursor[Row]:
        # After a failure, COMMIT would roll back and report no error.
        if self.failure:
            raise self.failure
        try:
            return cursor.execute(_translate(sql), params or None)
        except psycopg.Error as error:
            self.failure = self._explain(error)
            raise self.failure from None

    def _explain(self, error: psycopg.Error) -> Unavailable:
        if isinstance(error, psycopg.errors._WaitTimeout | psycopg.errors.ConnectionTimeout):
            return NoAnswer(self.label)
        if isinstance(error, psycopg.errors.LockNotAvailable):
            cause = f"what the call needs stayed locked by another transaction for {WAIT_LIMIT:g}s"
        else:
            # Later lines hold hints, and may quote a row.
            cause = str(error).partition("\n")[0]
        return Unavailable(f"{self.label} cannot be used: {cause}")


def _rows(cursor: psycopg.Cursor[Row]) -> list[Row]:
    return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


def _translate(sql: str) -> str:
    sql = sql.replace("instr(value, ?)", "position(? in value)")
    return sql.replace("?", "%s").replace("clock()", "date_part('epoch', clock_timestamp())")


def _lock_number(name: str) -> int:
    digest = hashlib.sha256(b"bitjang:" + name.encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:8], signed=True)
