"""A named run's facts, inside one transaction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, TypeVar

from .._db import SqlTransaction
from . import approvals
from .schema import decode, encode, key, marks

T = TypeVar("T")
# So many rows, at three parameters each, fit in the 999 parameters that an old SQLite allows.
_ROWS_A_STATEMENT = 300
_OPEN = """
    SELECT now, touched, expires, name, value FROM (
        SELECT clock() AS now, max(touched) AS touched, max(expires) AS expires
        FROM bitjang_runs WHERE run = ?
    ) AS times LEFT JOIN bitjang_facts ON run = ? AND name IN ({})
"""


class RunFacts:
    """Locks the run, and reads the facts in `ahead`. It reads any other when it is asked for."""

    def __init__(
        self, sql: SqlTransaction, run: str, retention: float, ahead: Sequence[str]
    ) -> None:
        self._sql = sql
        self._run = key(run)
        self._retention = retention
        keys = list(map(key, ahead))
        # By the name in the table. None stands for a fact that does not exist, or is to be removed.
        self._seen: dict[str, bytes | None] = dict.fromkeys(keys)
        self._changed: dict[str, bytes | None] = {}
        sql.lock(_lock_name(self._run))
        rows = sql.query(_OPEN.format(marks(keys)), (self._run, self._run, *keys))
        now, touched, expires = rows[0][:3]
        self.now: float = now
        self._exists = self._touched_lately = False
        if touched is not None:
            # A shorter retention applies at once, and a longer one never revives a run.
            deadline = min(expires, touched + retention)
            self._exists = now < deadline
            # Most transactions need not write the time again.
            self._touched_lately = self._exists and now + retention - deadline < retention / 10_000
            if self._exists:
                self._seen |= {name: stored for *_, name, stored in rows if name is not None}
            else:
                _delete(sql, [self._run])

    def get(self, name: str, /) -> Any:
        return self.get_many([name])[0]

    def get_many(self, names: Sequence[str], /) -> list[Any]:
        keys = list(map(key, names))
        unread = [each for each in keys if each not in self._seen] if self._exists else []
        for part in _parts(unread):
            rows = self._sql.query(
                f"SELECT name, value FROM bitjang_facts WHERE run = ? AND name IN ({marks(part)})",
                (self._run, *part),
            )
            self._seen |= dict.fromkeys(part) | dict(rows)
        return [None if stored is None else decode(stored) for stored in map(self._seen.get, keys)]

    def search(self, first: str, last: str, text: str, /) -> Iterable[Any]:
        self.save()
        rows = self._sql.query(
            "SELECT value FROM bitjang_facts"
            " WHERE run = ? AND name BETWEEN ? AND ? AND instr(value, ?) > 0",
            # The text as it is spelt inside a JSON string.
            (self._run, first, last, encode(text)[1:-1]),
        )
        return (decode(stored) for (stored,) in rows)

    def __setitem__(self, name: str, value: Any, /) -> None:
        stored = None if value is None else encode(value)
        if stored != self._seen.get(key(name), b""):
            self._seen[key(name)] = self._changed[key(name)] = stored

    def save(self) -> None:
        sql, changed, self._changed = self._sql, self._changed, {}
        if not self._touched_lately and (self._exists or changed):
            sql.defer(
                "INSERT INTO bitjang_runs VALUES (?, clock(), clock() + ?) ON CONFLICT (run)"
                " DO UPDATE SET touched = excluded.touched, expires = excluded.expires",
                (self._run, self._retention),
            )
            self._touched_lately = True
        for rows in _parts([(self._run, *fact) for fact in changed.items() if fact[1] is not None]):
            sql.defer(
                f"INSERT INTO bitjang_facts VALUES {', '.join(['(?, ?, ?)'] * len(rows))}"
                " ON CONFLICT (run, name) DO UPDATE SET value = excluded.value",
                [column for row in rows for column in row],
            )
        for names in _parts([name for name, stored in changed.items() if stored is None]):
            sql.defer(
                f"DELETE FROM bitjang_facts WHERE run = ? AND name IN ({marks(names)})",
                (self._run, *names),
            )


def _parts(rows: list[T]) -> Iterator[list[T]]:
    return (rows[at : at + _ROWS_A_STATEMENT] for at in range(0, len(rows), _ROWS_A_STATEMENT))


def sweep(sql: SqlTransaction, now: float, limit: int) -> int:
    """Delete up to `limit` expired runs, passing over any that is in use."""
    expired = "SELECT run FROM bitjang_runs WHERE expires <= ?"
    found = [run for (run,) in sql.query(f"{expired} ORDER BY expires LIMIT ?", (now, limit))]
    if found:
        found = list(compress(found, sql.try_locks(list(map(_lock_name, found)))))
    if found:
        # One may have been started afresh before its lock was had.
        rows = sql.query(f"{expired} AND run IN ({marks(found)})", (now, *found))
        found = [run for (run,) in rows]
    if found:
        _delete(sql, found)
    return len(found)


def remove(sql: SqlTransaction, run: str) -> None:
    """`run` is its key in the table. It waits for a transaction that holds the run."""
    sql.lock(_lock_name(run))
    _delete(sql, [run])


def _lock_name(run: str) -> str:
    return f"run:{run}"


def _delete(sql: SqlTransaction, runs: Sequence[str]) -> None:
    # The next run with one of these names may be somebody else's.
    approvals.expire_all(sql, runs)
    for table in "bitjang_facts", "bitjang_runs":
        sql.defer(f"DELETE FROM {table} WHERE run IN ({marks(runs)})", runs)
