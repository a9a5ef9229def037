"""A transaction on PostgreSQL, which goes to the server only when it needs an answer.

So its BEGIN and its locks travel with its first read, and its last writes with its COMMIT.

A pooler in transaction mode may run each transaction on a different server connection. So nothing
here outlives a transaction: no session setting and no session lock.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .._base.errors import Unavailable
from .base import WAIT_LIMIT, Row
from .postgres_batch import Answer, Statement

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_SETTINGS = f"""SELECT set_config('lock_timeout', '{WAIT_LIMIT}s', true),
    set_config('statement_timeout', '{WAIT_LIMIT + 0.5}s', true),
    set_config('idle_in_transaction_session_timeout', '15s', true),
    set_config('synchronous_commit', {{}}, true)"""
_NOT_DURABLE = _SETTINGS.format("'off'")
# A server may be set to something stronger than `on`, which is then kept.
_DURABLE = _SETTINGS.format("replace(current_setting('synchronous_commit'), 'off', 'on')")

# Makes one round trip, and gives the answer to the statement with this index.
Send = Callable[[Sequence[Statement], int], Answer]


def query_and_commit(send: Send, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
    """Runs one statement as a durable transaction of its own, in one round trip."""
    return send([(_BEGIN, ()), (_DURABLE, ()), (sql, params), ("COMMIT", ())], 2).rows


class Transaction:
    """A `SqlTransaction`. The first thing that it sends never commits, so that can be repeated."""

    def __init__(self, send: Send, *, durable: bool) -> None:
        self._send = send
        self._unsent: list[Statement] = [(_BEGIN, ()), (_DURABLE if durable else _NOT_DURABLE, ())]
        self._has_begun = False
        self._failure: Unavailable | None = None

    @contextmanager
    def atomically(self) -> Iterator[Transaction]:
        try:
            yield self
            if not self._has_begun:
                self._flush()
            self.change("COMMIT")
        except Exception:
            if self._has_begun:
                self._unsent = []
                with suppress(Unavailable):
                    self.change("ROLLBACK")
            raise

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        self.defer(sql, params)
        return self._flush().rows

    def change(self, sql: str, params: Sequence[Any] = (), /) -> int:
        self.defer(sql, params)
        return self._flush().changed

    def defer(self, sql: str, params: Sequence[Any] = (), /) -> None:
        self._unsent.append((sql, params))

    def lock(self, name: str, /) -> None:
        self.defer("SELECT pg_advisory_xact_lock(?)", (_lock_number(name),))

    def try_locks(self, names: Sequence[str], /) -> list[bool]:
        tries = ", ".join(["pg_try_advisory_xact_lock(?)"] * len(names))
        return list(self.query(f"SELECT {tries}", list(map(_lock_number, names)))[0])

    def _flush(self) -> Answer:
        # After a failure, COMMIT would roll back and report no error.
        if self._failure:
            raise self._failure
        statements, self._unsent, self._has_begun = self._unsent, [], True
        try:
            return self._send(statements, -1)
        except Unavailable as error:
            self._failure = error
            raise


def _lock_number(name: str) -> int:
    digest = hashlib.sha256(b"bitjang:" + name.encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:8], signed=True)
