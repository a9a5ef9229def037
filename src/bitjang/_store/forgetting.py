"""Removes what the store holds of the runs that some labels select."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._base.labels import Labels, selects
from .._db import Database
from . import remembered, runs
from .schema import decode

_PAGE = 2_000


class Forgotten(NamedTuple):
    runs: int
    approvals: int
    remembered: int


def forget(database: Database, where: Labels) -> Forgotten:
    """Works in small transactions, so that no call waits long. It can be repeated after a fault."""
    run_count = approval_count = 0
    labelled = "SELECT run, value FROM bitjang_facts WHERE name = 'labels' AND run > ? ORDER BY run"
    for run in _selected(database, labelled, where):
        with database.transaction(durable=True) as sql:
            runs.remove(sql, run)
            # Those from before the policy had labels carry none.
            approval_count += sql.change(
                "DELETE FROM bitjang_approvals WHERE root = ? OR run = ?", (run, run)
            )
        run_count += 1
    labelled = "SELECT id, labels FROM bitjang_approvals WHERE labels IS NOT NULL AND id > ?"
    for id in _selected(database, f"{labelled} ORDER BY id", where):
        with database.transaction(durable=True) as sql:
            approval_count += sql.change("DELETE FROM bitjang_approvals WHERE id = ?", (id,))
    with database.transaction(durable=True) as sql:
        return Forgotten(run_count, approval_count, remembered.forget(sql, where))


def _selected(database: Database, query: str, where: Labels) -> Iterator[str]:
    """`query` gives a key and its labels, for the keys after its one parameter, in order."""
    last = ""
    while True:
        with database.transaction() as sql:
            rows = sql.query(f"{query} LIMIT {_PAGE}", (last,))
        yield from (key for key, labels in rows if selects(where, decode(labels)))
        if len(rows) < _PAGE:
            return
        last = rows[-1][0]
