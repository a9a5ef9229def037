"""A `Database` on PostgreSQL."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .._base.errors import Unavailable
from . import migrations
from .base import WAIT_LIMIT, Row, Schema, SqlTransaction
from .gate import Gate
from .postgres_batch import Answer, Statement
from .postgres_connection import ANSWER_WAIT, Connection
from .postgres_pool import Pool
from .postgres_transaction import Transaction, query_and_commit

_MOST_QUERIES = 2
# A migration may have to read a whole table. It waits no longer for a lock than anything else.
_MIGRATION_WAIT = 1800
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
            closing(_Borrower(pool, self._schema, self._label)) as borrower,
            Transaction(borrower.send, durable=durable).atomically() as transaction,
        ):
            yield transaction

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        pool, queries = self._pool_and_query_gate()
        with (
            pool.through(queries, self._label),
            closing(_Borrower(pool, self._schema, self._label)) as borrower,
        ):
            return query_and_commit(borrower.send, sql, params)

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


class _Borrower:
    """Takes a connection from the pool when it first sends, and keeps it until `close`."""

    def __init__(self, pool: Pool, schema: Schema, label: str) -> None:
        self._pool, self._schema, self._label = pool, schema, label
        self._connection: Connection | None = None

    def send(self, statements: Sequence[Statement], wanted: int) -> Answer:
        """What is sent first must be safe to repeat."""
        while self._connection is None:
            self._connection = connection = self._pool.take(self._label)
            try:
                _migrate(connection, self._schema)
                return connection.send(statements, wanted)
            except Unavailable:
                # The server may have closed it while it was idle.
                if not (connection.hung_up and connection.was_idle):
                    raise
            self.close()
        return self._connection.send(statements, wanted)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self._pool.give_back(connection)


def _migrate(connection: Connection, schema: Schema) -> None:
    version = schema.component, len(schema.steps)
    if version in connection.checked:
        return
    if not migrations.is_current(partial(query_and_commit, connection.send), schema, _TABLE_EXISTS):
        try:
            with Transaction(connection.send, durable=True).atomically() as transaction:
                transaction.change(f"SET LOCAL statement_timeout = '{_MIGRATION_WAIT}s'")
                connection.answer_wait = _MIGRATION_WAIT + 1
                migrations.migrate(transaction, schema)
        finally:
            connection.answer_wait = ANSWER_WAIT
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
