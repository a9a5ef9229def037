"""Exact sliding windows, for rates and totals alike.

A ledger's entries are numbered as they are added, and each holds the sum of all up to itself. So
the sum of a window is the last entry's sum less the sum before the window's first: two index
entries, however many lie between. Sums are decimal text, since SQLite has no exact numbers. A rate
is a ledger whose every amount is 1.
"""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple

from .._base.business import Rate
from .._base.numbers import EXACT, amount_text
from .._db import SqlTransaction
from .schema import key

# Stands for `forever`, in seconds.
_LONGEST = 1e11
_LOOK = """
    SELECT now, number, taken, sum_after, (
        SELECT sum_before FROM bitjang_slots WHERE ledger = ? AND taken > (SELECT clock()) - ?
        ORDER BY taken, number LIMIT 1
    ) FROM (SELECT clock() AS now) AS present LEFT JOIN (
        SELECT number, taken, sum_after FROM bitjang_slots WHERE ledger = ?
        ORDER BY number DESC LIMIT 1
    ) AS newest ON 1 = 1
"""


class Ledger(NamedTuple):
    """A ledger as it stands, while its transaction holds it."""

    name: str
    # No earlier than its last entry, so that entries stay in order if the clock is set back.
    now: float
    entries: int
    sum: Decimal
    in_window: Decimal


def look(sql: SqlTransaction, name: str, window: float) -> Ledger:
    name = key(name)
    sql.lock(f"rate:{name}")
    [(now, number, taken, after, before)] = sql.query(_LOOK, (name, min(window, _LONGEST), name))
    whole = Decimal(after or 0)
    inside = Decimal(0) if before is None else EXACT.subtract(whole, Decimal(before))
    return Ledger(name, max(now, taken or now), number or 0, whole, inside)


def add(
    sql: SqlTransaction, ledger: Ledger, amount: Decimal, lasts: float, call: str | None
) -> int:
    sums = amount_text(ledger.sum), amount_text(EXACT.add(ledger.sum, amount))
    times = ledger.now, ledger.now + min(lasts, _LONGEST)
    sql.defer(
        "INSERT INTO bitjang_slots"
        " (ledger, number, taken, expires, sum_before, sum_after, added_by)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        (ledger.name, ledger.entries + 1, *times, *sums, call),
    )
    return ledger.entries + 1


def take_back(sql: SqlTransaction, name: str, entry: int, call: str) -> None:
    """It rewrites the entries that were added since, which are few, as the call has just ended."""
    name = key(name)
    sql.lock(f"rate:{name}")
    rows = sql.query(
        "SELECT number, sum_before, sum_after, added_by FROM bitjang_slots"
        " WHERE ledger = ? AND number >= ? ORDER BY number",
        (name, entry),
    )
    if not rows or (rows[0][0], rows[0][3]) != (entry, call):
        return
    amount = EXACT.subtract(Decimal(rows[0][2]), Decimal(rows[0][1]))
    for number, before, after, _ in rows if amount else ():
        less = [amount_text(EXACT.subtract(Decimal(each), amount)) for each in (before, after)]
        sql.defer(
            "UPDATE bitjang_slots SET sum_before = ?, sum_after = ?"
            " WHERE ledger = ? AND number = ?",
            (before if number == entry else less[0], less[1], name, number),
        )


def take_rate(sql: SqlTransaction, rate: Rate) -> float:
    ledger = look(sql, rate.name, rate.window)
    if ledger.in_window < rate.count:
        add(sql, ledger, Decimal(1), rate.window, None)
        return 0.0
    # There is room once the Nth entry from the end has left the window.
    [(oldest,)] = sql.query(
        "SELECT taken FROM bitjang_slots WHERE ledger = ? AND number >= ? ORDER BY number LIMIT 1",
        (ledger.name, ledger.entries + 1 - rate.count),
    ) or [(ledger.now,)]
    return max(float(oldest) + rate.window - ledger.now, 0.001)


def sweep(sql: SqlTransaction, now: float, limit: int) -> int:
    return sql.change(
        "DELETE FROM bitjang_slots WHERE (ledger, number) IN"
        " (SELECT ledger, number FROM bitjang_slots WHERE expires <= ? ORDER BY expires LIMIT ?)",
        (now, limit),
    )
