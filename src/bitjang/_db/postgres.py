"""A `Database` on PostgreSQL."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .._base.errors import Unavailable
from . import migrations
from .base import WAIT_LIMIT, Row, Schema, SqlTransaction
from .gate import Gate
from .postgres_connection import ANSWER_WAIT, Connection
from .postgres_pool import Pool

T = TypeVar("T")

_MOST_QUERIES = 2
_TABLE_EXISTS = "SELECT 1 WHERE to_regclass(?) IS NOT NULL"
# The URL may set any of these itself.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": int(WAIT_LIMIT),
    "tcp_user_timeout": int(ANSWER_WAIT * 1000),
    "keepalives_idle": 30,
    "fallback_application_name": "bitjang",
}

# By process id and connection parameters.
_pools: WeakValueDictionary[object, Pool] = WeakValueDictionary()


class Postgres:
    def __init__(self, url: str, schema: Schema) -> None:
        self._schema = schema
        self._params = _DEFAULTS | _parse(url, schema.component)
        self._params["client_encoding"] = "UTF8"
        host, port, name = (self._params.get(key, "") for key in ("host", "port", "dbname"))
        self._label = f"the {schema.component} postgresql://{host}{f':{port}' * bool(port)}/{name}"
        # A forked child leaves its parent's entry alone, since the sockets are still the parent's.
        self._by_process: dict[int, tuple[Pool, Gate]] = {}

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[SqlTransaction]:
        pool, queries = self._pool_and_query_gate()
        while pool.transactions is None:
            with pool.through(queries, self._label):
                pool.give_back(pool.take(self._label))
        with (
            pool.through(pool.transactions, self._label),
            self._connection(pool, lambda new: new.begin(durable=durable)) as (connection, _),
        ):
            try:
                yield connection
                connection.change("COMMIT")
            except Exception:
                with suppress(Unavailable):
                    connection.change("ROLLBACK")
                raise

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        pool, queries = self._pool_and_query_gate()
        with (
            pool.through(queries, self._label),
            self._connection(pool, lambda new: new.query_and_commit(sql, params)) as (_, rows),
        ):
            return rows

    def close(self) -> None:
        if entry := self._by_process.pop(os.getpid(), None):
            entry[0].leave(self)

    def _pool_and_query_gate(self) -> tuple[Pool, Gate]:
        pid = os.getpid()
        if entry := self._by_process.get(pid):
            return entry
        pool = _pools.setdefault((pid, frozenset(self._params.items())), Pool(self._params))
        pool.users.add(self)
        return self._by_process.setdefault(pid, (pool, Gate(_MOST_QUERIES)))

    @contextmanager
    def _connection(
        self, pool: Pool, first_step: Callable[[Connection], T]
    ) -> Iterator[tuple[Connection, T]]:
        """A connection on which `first_step` has just worked, and that step's result."""
        while True:
            connection = pool.take(self._label)
            try:
                try:
                    self._migrate(connection)
                    result = first_step(connection)
                except Unavailable:
                    # The server may have closed it while it was idle.
                    if connection.hung_up and connection.was_idle:
                        continue
                    raise
                yield connection, result
                return
            finally:
                pool.give_back(connection)

    def _migrate(self, connection: Connection) -> None:
        version = self._schema.component, len(self._schema.steps)
        if version in connection.checked:
            return
        if not migrations.is_current(connection.query_and_commit, self._schema, _TABLE_EXISTS):
            with connection.migration():
                migrations.migrate(connection, self._schema)
        connection.checked.add(version)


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
