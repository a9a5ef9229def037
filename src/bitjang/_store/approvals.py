"""Requests for approval: pending, then approved or rejected; an approved one is used once."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from .._base.errors import ApprovalError
from .._base.printable import printable
from .._base.store import Approval
from .._db import Database, Row, SqlTransaction
from .schema import decode, encode, key

_MOST_PENDING = 100

_COLUMNS = "id, request, state, decider, created, expires"
_SELECT = f"SELECT {_COLUMNS} FROM bitjang_approvals"
# A subquery is evaluated once, so that an index can be searched for the time.
_UNEXPIRED = "expires > (SELECT clock())"


def find(sql: SqlTransaction, fingerprint: str) -> Approval | None:
    rows = sql.query(
        f"{_SELECT} WHERE fingerprint = ? AND {_UNEXPIRED} AND state <> 'used' ORDER BY created",
        (key(fingerprint),),
    )
    return _approval(rows[0]) if rows else None


def request(
    sql: SqlTransaction, fingerprint: str, call: Mapping[str, Any], lasts: float
) -> Approval | None:
    """`call` holds the request's run, agent, tool, args and reason."""
    run = key(call["run"])
    sql.lock(f"approvals:{run}")
    sql.lock(f"approval:{fingerprint}")
    if found := find(sql, fingerprint):
        return found
    [(now, waiting)] = sql.query(
        "SELECT clock(), count(*) FROM bitjang_approvals"
        f" WHERE run = ? AND state = 'pending' AND {_UNEXPIRED}",
        (run,),
    )
    if waiting >= _MOST_PENDING:
        return None
    row = (secrets.token_hex(8), encode(call), "pending", None, now, now + lasts)
    sql.change(
        "INSERT INTO bitjang_approvals"
        " (id, request, state, decider, created, expires, fingerprint, run)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (*row, key(fingerprint), run),
    )
    return _approval(row)


def pending(database: Database) -> list[Approval]:
    rows = database.query(f"{_SELECT} WHERE state = 'pending' AND {_UNEXPIRED} ORDER BY created")
    return [_approval(row) for row in rows]


def decide(sql: SqlTransaction, id: str, *, approve: bool, by: str) -> Approval:
    decided = sql.change(
        "UPDATE bitjang_approvals SET state = ?, decider = ?"
        " WHERE id = ? AND state = 'pending' AND expires > clock()",
        ("approved" if approve else "rejected", encode(by), key(id)),
    )
    rows = sql.query(f"{_SELECT} WHERE id = ?", (key(id),))
    if not rows:
        raise ApprovalError(f"approval {printable(id)} is unknown: this store has no such request")
    approval = _approval(rows[0])
    if decided:
        return approval
    if approval.state == "pending":
        raise ApprovalError(
            f"approval {id} expired at {approval.expires:%Y-%m-%d %H:%M:%S} UTC, and the call did"
            " not run; repeating the call asks again"
        )
    if approval.by is None:
        raise ApprovalError(f"approval {id} is no longer needed: its call has been made since")
    verdict = "rejected" if approval.state == "rejected" else "approved"
    raise ApprovalError(f"approval {id} was already decided: {verdict} by {printable(approval.by)}")


def get(sql: SqlTransaction, id: str) -> Approval | None:
    rows = sql.query(f"SELECT clock(), {_COLUMNS} FROM bitjang_approvals WHERE id = ?", (key(id),))
    if not rows:
        return None
    approval = _approval(rows[0][1:])
    is_over = approval.expires.timestamp() <= rows[0][0]
    lapsed = is_over and approval.state in ("pending", "approved")
    return replace(approval, state="expired") if lapsed else approval


def use(sql: SqlTransaction, id: str, call: str) -> bool:
    used = sql.change(
        "UPDATE bitjang_approvals SET state = 'used', used_by = ?"
        " WHERE id = ? AND state = 'approved' AND expires > clock()",
        (call, key(id)),
    )
    return used == 1


def restore(sql: SqlTransaction, id: str, call: str) -> None:
    sql.change(
        "UPDATE bitjang_approvals SET state = 'approved'"
        " WHERE id = ? AND state = 'used' AND used_by = ?",
        (key(id), call),
    )


def withdraw(sql: SqlTransaction, id: str) -> None:
    sql.change(
        "UPDATE bitjang_approvals SET state = 'used'"
        " WHERE id = ? AND state IN ('pending', 'approved')",
        (key(id),),
    )


def sweep(sql: SqlTransaction, expired_before: float, limit: int) -> int:
    return sql.change(
        "DELETE FROM bitjang_approvals WHERE id IN"
        " (SELECT id FROM bitjang_approvals WHERE expires <= ? ORDER BY expires LIMIT ?)",
        (expired_before, limit),
    )


def _approval(row: Row) -> Approval:
    id, call, state, decider, created, expires = row
    return Approval(
        id=id,
        **decode(call),
        created=datetime.fromtimestamp(created, UTC),
        expires=datetime.fromtimestamp(expires, UTC),
        state=state,
        by=decider and decode(decider),
    )
