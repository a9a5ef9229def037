"""Exact sliding windows.

Slots are numbered as they are taken. A rate of N has room when the Nth slot from the end has left
the window, so a decision reads two index entries, however large N is.
"""

from __future__ import annotations

from .._base.business import Rate
from .._db import SqlTransaction
from .schema import key

_LOOK = """
    SELECT clock(), last, (
        SELECT taken FROM bitjang_slots WHERE rate = ? AND number <= last + 1 - ?
        ORDER BY number DESC LIMIT 1
    ) FROM (
        SELECT coalesce((
            SELECT number FROM bitjang_slots WHERE rate = ? ORDER BY number DESC LIMIT 1
        ), 0) AS last
    ) AS newest
"""


def take(sql: SqlTransaction, rate: Rate) -> float:
    name = key(rate.name)
    sql.lock(f"rate:{name}")
    [(now, last, oldest)] = sql.query(_LOOK, (name, rate.count, name))
    wait: float = 0.0 if oldest is None else oldest + rate.window - now
    if wait > 0:
        return wait
    sql.change(
        "INSERT INTO bitjang_slots VALUES (?, ?, ?, ?)", (name, last + 1, now, now + rate.window)
    )
    return 0.0


def sweep(sql: SqlTransaction, now: float, limit: int) -> int:
    return sql.change(
        "DELETE FROM bitjang_slots WHERE (rate, number) IN"
        " (SELECT rate, number FROM bitjang_slots WHERE expires <= ? ORDER BY expires LIMIT ?)",
        (now, limit),
    )
