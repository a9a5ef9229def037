"""The store: transactions for calls, and what an operator does from outside."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from .._base.approval import Approval, Remembered, memo_of
from .._base.errors import Unavailable
from .._base.labels import Labels
from .._base.store import KillSwitch
from .._db import Database, open_database
from . import approvals, ledgers, remembered, run_state, runs
from .forgetting import Forgotten, forget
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
        self.retention = retention
        # A dict, because `setdefault` settles a race with no lock that a fork could inherit.
        self._opened: dict[str, Database] = {}
        self._sweep_at = 0.0

    @property
    def _database(self) -> Database:
        return self._opened.get(self.location) or self._opened.setdefault(
            self.location, open_database(self.location, SCHEMA)
        )

    @contextmanager
    def transaction(
        self, run: str | None, *, durable: bool = False, ahead: Sequence[str] = ()
    ) -> Iterator[Transaction]:
        """Holds the named `run` against every other process, and rolls back on any exception.

        `ahead` names a few facts that it will read, which then cost no statement of their own.
        """
        with self._database.transaction(durable=durable) as sql:
            facts = None
            if run is not None:
                ahead = [*run_state.always_read(run), *ahead]
                facts = runs.RunFacts(sql, run, self.retention, ahead)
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

    def approval(self, id: str) -> Approval | None:
        return approvals.get(self._database, id)

    def approvals_by_id(self, ids: Sequence[str]) -> list[Approval]:
        return approvals.get_each(self._database, ids)

    def waiting_ids(self, where: Labels) -> list[str]:
        return approvals.waiting_ids(self._database, where)

    def decided_ids(self, where: Labels, within: float) -> list[str]:
        return approvals.decided_ids(self._database, where, within)

    def decide(
        self,
        id: str,
        *,
        approve: bool,
        by: str,
        record: Callable[[Approval], None],
        roles: Sequence[str] = (),
        note: str | None = None,
        remember: bool = False,
    ) -> Approval:
        """If `record` raises, nothing is decided."""
        with self._database.transaction(durable=True) as sql:
            approval = approvals.decide(sql, id, approve=approve, by=by, roles=roles, note=note)
            if remember and (memo := memo_of(approval)):
                remembered.add(sql, memo, by, roles, approval.labels)
            record(approval)
        return approval

    def remembered(self, where: Labels | None = None) -> list[Remembered]:
        return remembered.listed(self._database, where or {})

    def revoke(self, id: str, record: Callable[[Remembered], None]) -> Remembered:
        with self._database.transaction(durable=True) as sql:
            entry = remembered.revoke(sql, id)
            record(entry)
        return entry

    def forget(self, where: Labels) -> Forgotten:
        return forget(self._database, where)

    def kill_switches(self) -> Mapping[str, KillSwitch]:
        rows = self._database.query("SELECT target, generation, active FROM bitjang_stops")
        stops = [(decode(name), KillSwitch(count, bool(active))) for name, count, active in rows]
        switches = {agent: switch for agent, switch in stops if isinstance(agent, str)}
        for (agent, where), switch in (each for each in stops if isinstance(each[0], list)):
            whole = switches.get(agent, KillSwitch(0, False))
            switches[agent] = whole._replace(narrower=[*whole.narrower, (where, switch)])
        return switches

    def stop(self, agent: str, where: Labels | None = None) -> None:
        with self._database.transaction(durable=True) as sql:
            sql.defer(
                "INSERT INTO bitjang_stops VALUES (?, 1, 1) ON CONFLICT (target)"
                " DO UPDATE SET generation = bitjang_stops.generation + 1, active = 1",
                (_target(agent, where),),
            )

    def resume(self, agent: str, where: Labels | None = None) -> None:
        with self._database.transaction(durable=True) as sql:
            target = _target(agent, where)
            sql.defer("UPDATE bitjang_stops SET active = 0 WHERE target = ?", (target,))

    def close(self) -> None:
        for database in self._opened.values():
            database.close()

    def _sweep(self) -> bool:
        """Returns whether more may be left."""
        with self._database.transaction() as sql:
            if sql.try_locks(["sweep"]) != [True]:
                return False
            [(now,)] = sql.query("SELECT clock()")
            forgotten = runs.sweep(sql, now, _RUNS_A_SWEEP)
            slots = ledgers.sweep(sql, now, _ROWS_A_SWEEP)
            values = remembered.sweep(sql, now, _ROWS_A_SWEEP)
            # An expired request is kept a while, so that a late approver is told what happened.
            requests = approvals.sweep(sql, now - self.retention, _ROWS_A_SWEEP)
        return forgotten == _RUNS_A_SWEEP or _ROWS_A_SWEEP in (slots, values, requests)


def _target(agent: str, where: Labels | None) -> bytes:
    return encode([agent, dict(sorted(where.items()))] if where else agent)
