"""The store: transactions for calls, and what an operator does from outside."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from .._base.errors import Unavailable
from .._base.store import Approval, KillSwitch
from .._db import Database, open_database
from . import approvals, rates, runs
from .schema import SCHEMA, decode, encode
from .transaction import Transaction

# A call pays for each sweep, so sweeps are small, and follow each other sooner while more is left.
_SWEEP_EVERY = 60.0
_SWEEP_AGAIN = 0.05
_RUNS_A_SWEEP = 20
_ROWS_A_SWEEP = 1000


def open_store(location: str, *, retention: float) -> Store:
    """Touches nothing, and imports no driver, until it is used."""
    return Store(location, retention)


class Store:
    """Safe to share between threads, and after a fork. Every failure is `Unavailable`."""

    def __init__(self, location: str, retention: float) -> None:
        self.location = location
        self._retention = retention
        # A dict, because `setdefault` settles a race with no lock that a fork could inherit.
        self._opened: dict[str, Database] = {}
        self._sweep_at = 0.0

    @property
    def _database(self) -> Database:
        return self._opened.get(self.location) or self._opened.setdefault(
            self.location, open_database(self.location, SCHEMA)
        )

    @contextmanager
    def transaction(self, run: str | None, *, durable: bool = False) -> Iterator[Transaction]:
        """Holds the named `run` against every other process, and rolls back on any exception."""
        with self._database.transaction(durable=durable) as sql:
            facts = None if run is None else runs.RunFacts(sql, run, self._retention)
            yield Transaction(sql, facts)
            if facts:
                facts.save()
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_EVERY
            # The caller's work is committed, and must not be reported as failed.
            with suppress(Unavailable):
                if self._sweep():
                    self._sweep_at = time.monotonic() + _SWEEP_AGAIN

    def approvals(self) -> list[Approval]:
        """Those that are pending and unexpired, oldest first."""
        return approvals.pending(self._database)

    def decide(
        self, id: str, *, approve: bool, by: str, record: Callable[[Approval], None]
    ) -> Approval:
        """If `record` raises, nothing is decided."""
        with self._database.transaction(durable=True) as sql:
            approval = approvals.decide(sql, id, approve=approve, by=by)
            record(approval)
        return approval

    def kill_switches(self) -> Mapping[str, KillSwitch]:
        rows = self._database.query("SELECT agent, generation, active FROM bitjang_stops")
        return {decode(agent): KillSwitch(count, bool(active)) for agent, count, active in rows}

    def stop(self, agent: str) -> None:
        with self._database.transaction(durable=True) as sql:
            sql.change(
                "INSERT INTO bitjang_stops VALUES (?, 1, 1) ON CONFLICT (agent)"
                " DO UPDATE SET generation = bitjang_stops.generation + 1, active = 1",
                (encode(agent),),
            )

    def resume(self, agent: str) -> None:
        with self._database.transaction(durable=True) as sql:
            sql.change("UPDATE bitjang_stops SET active = 0 WHERE agent = ?", (encode(agent),))

    def close(self) -> None:
        for database in self._opened.values():
            database.close()

    def _sweep(self) -> bool:
        """Returns whether more may be left."""
        with self._database.transaction() as sql:
            if not sql.try_lock("sweep"):
                return False
            [(now,)] = sql.query("SELECT clock()")
            forgotten = runs.sweep(sql, now, _RUNS_A_SWEEP)
            slots = rates.sweep(sql, now, _ROWS_A_SWEEP)
            # An expired request is kept a while, so that a late approver is told what happened.
            requests = approvals.sweep(sql, now - self._retention, _ROWS_A_SWEEP)
        return forgotten == _RUNS_A_SWEEP or _ROWS_A_SWEEP in (slots, requests)
