"""What both databases offer.

One SQL text serves both: parameters are `?`, and `clock()` is the database's own time, in seconds
since the epoch. Every failure is `Unavailable`.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

Row = tuple[Any, ...]

# Seconds to wait for any one thing: a connection, a lock, or a turn at either.
WAIT_LIMIT = 3.0


class Schema(NamedTuple):
    """One component's tables. Each step is a version's statements; steps are only ever added."""

    component: str
    steps: tuple[tuple[str, ...], ...]


class SqlTransaction(Protocol):
    """An open transaction. Each statement sees whatever was committed before it."""

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]: ...

    def change(self, sql: str, params: Sequence[Any] = (), /) -> int:
        """Returns the number of rows changed."""

    def defer(self, sql: str, params: Sequence[Any] = (), /) -> None:
        """A change that may wait for the next statement or the commit, and fail there."""

    def lock(self, name: str, /) -> None:
        """Holds `name` against every other transaction, from the next statement to the end."""

    def try_locks(self, names: Sequence[str], /) -> list[bool]:
        """Locks each that is free, and says which were."""


class Database(Protocol):
    """Safe to share between threads, and after a fork. It reconnects after any failure."""

    def transaction(self, *, durable: bool = False) -> AbstractContextManager[SqlTransaction]:
        """Rolled back on any exception. A `durable` commit survives a loss of power."""

    def query(self, sql: str, params: Sequence[Any] = (), /) -> list[Row]:
        """One statement that is safe to repeat. Never call it on an event loop: it can wait.

        On PostgreSQL it commits durably. A SQLite file that does not exist has no rows, and is not
        created.
        """

    def close(self) -> None: ...
