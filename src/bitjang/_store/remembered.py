"""The values that people have approved "always"."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from .._base.approval import Memo, Remembered, memo_scope
from .._base.errors import ApprovalError
from .._base.labels import Labels, selects
from .._base.printable import printable
from .._db import Database, Row, SqlTransaction
from .schema import decode, encode, key, marks

_SELECT = "SELECT id, entry, created, expires FROM bitjang_remembered"


def add(
    sql: SqlTransaction, memo: Memo, by: str, roles: Sequence[str] | None, labels: Labels
) -> None:
    for kind, value in memo.values:
        entry = {"kind": kind, "value": value, "per": dict(memo.per), "by": by, "roles": roles}
        row = secrets.token_hex(8), memo_scope(memo.per, kind, value)
        sql.change(
            "INSERT INTO bitjang_remembered VALUES (?, ?, ?, clock(), clock() + ?)",
            (*row, encode(entry | {"labels": dict(labels)}), memo.within),
        )


def find(sql: SqlTransaction, scopes: Sequence[str], within: float) -> list[Remembered]:
    rows = sql.query(
        f"{_SELECT} WHERE scope IN ({marks(scopes)})"
        " AND expires > clock() AND created > clock() - ?",
        (*scopes, within),
    )
    return list(map(_remembered, rows))


def listed(database: Database, where: Labels) -> list[Remembered]:
    rows = database.query(f"{_SELECT} WHERE expires > (SELECT clock()) ORDER BY created")
    return _selected(rows, where)


def revoke(sql: SqlTransaction, id: str) -> Remembered:
    """It ends for everyone who approved it, or it would go on vouching."""
    rows = sql.query(f"{_SELECT} WHERE id = ?", (key(id),))
    if not rows:
        raise ApprovalError(f"{printable(id)} is unknown: this store remembers no such value")
    entry = _remembered(rows[0])
    scope = memo_scope(entry.per, entry.kind, entry.value)
    sql.change("DELETE FROM bitjang_remembered WHERE scope = ?", (scope,))
    return entry


def forget(sql: SqlTransaction, where: Labels) -> int:
    ids = [each.id for each in _selected(sql.query(_SELECT), where)]
    return sum(sql.change("DELETE FROM bitjang_remembered WHERE id = ?", (id,)) for id in ids)


def sweep(sql: SqlTransaction, now: float, limit: int) -> int:
    return sql.change(
        "DELETE FROM bitjang_remembered WHERE id IN"
        " (SELECT id FROM bitjang_remembered WHERE expires <= ? ORDER BY expires LIMIT ?)",
        (now, limit),
    )


def _selected(rows: Sequence[Row], where: Labels) -> list[Remembered]:
    entries = map(_remembered, rows)
    return [each for each in entries if selects(where, {**each.per, **each.labels})]


def _remembered(row: Row) -> Remembered:
    id, entry, *times = row
    created, expires = (datetime.fromtimestamp(each, UTC) for each in times)
    return Remembered(id=id, created=created, expires=expires, **decode(entry))
