"""Requests for approval: pending, then approved or rejected; an approved one is used once."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from .._base.errors import ApprovalError
from .._base.store import Approval
from .._db import Database, Row, SqlTransaction
from .schema import decode, encode, key

_MOST_PENDING = 100

_SELECT = "SELECT id, request, state, decider, created, expires FROM bitjang_approvals"
# A subquery is evaluated once, so that an index can be searched for the time.
_UNEXPIRED = "expires > (SELECT clock())"


def find(session: SqlTransaction, fingerprint: str) -> Approval | None:
    rows = session.query(
        f"{_SELECT} WHERE fingerprint = ? AND {_UNEXPIRED} AND state <> 'used' ORDER BY created",
        (key(fingerprint),),
    )
    return _approval(rows[0]) if rows else None


def request(
    session: SqlTransaction, fingerprint: str, call: Mapping[str, Any], lasts: float
) -> Approval | None:
    """`call` holds the request's run, agent, tool, args and reason."""
    run = key(call["run"])
    session.lock(f"approvals:{run}")
    session.lock(f"approval:{fingerprint}")
    if found := find(session, fingerprint):
        return found
    [(now, waiting)] = session.query(
        "SELECT clock(), count(*) FROM bitjang_approvals"
        f" WHERE run = ? AND state = 'pending' AND {_UNEXPIRED}",
        (run,),
    )
    if waiting >= _MOST_PENDING:
        return None
    row = (secrets.token_hex(8), encode(call), "pending", None, now, now + lasts)
    session.change(
        "INSERT INTO bitjang_approvals"
        " (id, request, state, decider, created, expires, fingerprint, run)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (*row, key(fingerprint), run),
    )
    return _approval(row)


def pending(database: Database) -> list[Approval]:
    rows = database.query(f"{_SELECT} WHERE state = 'pending' AND {_UNEXPIRED} ORDER BY created")
    return [_approval(row) for row in rows]


def decide(session: SqlTransaction, id: str, *, approve: bool, by: str) -> Approval:
    decided = session.change(
        "UPDATE bitjang_approvals SET state = ?, decider = ?"
        " WHERE id = ? AND state = 'pending' AND expires > clock()",
        ("approved" if approve else "rejected", encode(by), key(id)),
    )
    rows = session.query(f"{_SELECT} WHERE id = ?", (key(id),))
    if not rows:
        raise ApprovalError(f"approval {id} is unknown: this store has no such request")
    approval = _approval(rows[0])
    if decided:
        return approval
    if approval.state == "pending":
        raise ApprovalError(
            f"approval {id} expired at {approval.expires:%Y-%m-%d %H:%M:%S} UTC, and the call did"
            " not run; repeating the call asks again"
        )
    verdict = "rejected" if approval.state == "rejected" else "approved"
    raise ApprovalError(f"approval {id} was already decided: {verdict} by {approval.by}")


def use(session: SqlTransaction, id: str) -> bool:
    used = session.change(
        "UPDATE bitjang_approvals SET state = 'used'"
        " WHERE id = ? AND state = 'approved' AND expires > clock()",
        (key(id),),
    )
    return used == 1


def restore(session: SqlTransaction, id: str) -> None:
    session.change(
        "UPDATE bitjang_approvals SET state = 'approved' WHERE id = ? AND state = 'used'",
        (key(id),),
    )


def sweep(session: SqlTransaction, expired_before: float, limit: int) -> int:
    return session.change(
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
