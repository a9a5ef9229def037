"""A named run's facts, inside one transaction."""

from __future__ import annotations

from typing import Any

from .._db import SqlTransaction
from .schema import decode, encode, key

# Three parameters each, within the 999 of an old SQLite.
_ROWS_A_STATEMENT = 300


class RunFacts:
    """Locks the run. Reads a fact when it is first asked for, and writes the changes in `save`."""

    def __init__(self, session: SqlTransaction, run: str, retention: float) -> None:
        self._session = session
        self._run = key(run)
        self._retention = retention
        self._seen: dict[str, bytes | None] = {}
        self._changed: dict[str, bytes] = {}
        session.lock(_lock_name(self._run))
        rows = session.query(
            "SELECT clock(), touched, expires FROM bitjang_runs WHERE run = ?", (self._run,)
        )
        self._exists = self._fresh = False
        for now, touched, expires in rows:
            # A shorter retention applies at once, and a longer one never revives a run.
            deadline = min(expires, touched + retention)
            self._exists = now < deadline
            # Most transactions need not write the time again.
            self._fresh = self._exists and now + retention - deadline < retention / 10_000
            if not self._exists:
                _delete(session, self._run)

    def get(self, name: str) -> Any:
        if name not in self._seen and self._exists:
            rows = self._session.query(
                "SELECT value FROM bitjang_facts WHERE run = ? AND name = ?", (self._run, key(name))
            )
            self._seen[name] = rows[0][0] if rows else None
        stored = self._seen.get(name)
        return None if stored is None else decode(stored)

    def set(self, name: str, value: Any) -> None:
        stored = encode(value)
        if stored != self._seen.get(name):
            self._seen[name] = self._changed[name] = stored

    def save(self) -> None:
        if not self._fresh and (self._exists or self._changed):
            self._session.change(
                "INSERT INTO bitjang_runs VALUES (?, clock(), clock() + ?) ON CONFLICT (run)"
                " DO UPDATE SET touched = excluded.touched, expires = excluded.expires",
                (self._run, self._retention),
            )
        rows = [(self._run, key(name), stored) for name, stored in self._changed.items()]
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            part = rows[start : start + _ROWS_A_STATEMENT]
            self._session.change(
                f"INSERT INTO bitjang_facts VALUES {', '.join(['(?, ?, ?)'] * len(part))}"
                " ON CONFLICT (run, name) DO UPDATE SET value = excluded.value",
                [column for row in part for column in row],
            )


def sweep(session: SqlTransaction, now: float, limit: int) -> int:
    """Delete up to `limit` expired runs, passing over any that is in use."""
    deleted = 0
    expired = "SELECT run FROM bitjang_runs WHERE expires <= ?"
    for (run,) in session.query(f"{expired} ORDER BY expires LIMIT ?", (now, limit)):
        # It may have been started afresh before the lock was had.
        if session.try_lock(_lock_name(run)) and session.query(
            f"{expired} AND run = ?", (now, run)
        ):
            _delete(session, run)
            deleted += 1
    return deleted


def _lock_name(run: str) -> str:
    return f"run:{run}"


def _delete(session: SqlTransaction, run: str) -> None:
    session.change("DELETE FROM bitjang_facts WHERE run = ?", (run,))
    session.change("DELETE FROM bitjang_runs WHERE run = ?", (run,))
