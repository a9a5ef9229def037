"""Requests for approval: pending, then approved or rejected; an approved one is used once."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass, replace
from datetime import UTC, datetime
from typing import Any

from .._base.approval import Approval, Deciders, Evidence, Memo, Terms, terms_of
from .._base.errors import ApprovalError
from .._base.labels import Labels, selects
from .._base.printable import printable
from .._db import Database, Row, SqlTransaction
from .schema import decode, encode, key, marks

_MOST_PENDING = 100

_COLUMNS = "id, request, state, decider, created, expires, decided, decision"
_SELECT = f"SELECT {_COLUMNS} FROM bitjang_approvals"
# A subquery is evaluated once, so that an index can be searched for the time.
_UNEXPIRED = "expires > (SELECT clock())"
_UNSPENT = "state IN ('pending', 'approved')"


def find(sql: SqlTransaction, fingerprint: str) -> Approval | None:
    rows = sql.query(
        f"{_SELECT} WHERE fingerprint = ? AND {_UNEXPIRED} AND state <> 'used' ORDER BY created",
        (key(fingerprint),),
    )
    return _approval(rows[0]) if rows else None


def request(
    sql: SqlTransaction, fingerprint: str, details: Mapping[str, Any], lasts: float
) -> Approval | None:
    """`details` are members of an `Approval`, and may hold its `id`."""
    run, stored = key(details["run"]), {name: _plain(each) for name, each in details.items()}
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
    id = stored.pop("id", None) or secrets.token_hex(8)
    row = (id, encode(stored), "pending", None, now, now + lasts, None, None)
    approval = _approval(row)
    root = next((key(each[0]) for each in terms_of(approval).runs), run)
    labels = encode(approval.labels) if approval.labels else None
    sql.defer(
        f"INSERT INTO bitjang_approvals ({_COLUMNS}, fingerprint, run, root, labels)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*row, key(fingerprint), run, root, labels),
    )
    return approval


def pending(database: Database) -> list[Approval]:
    rows = database.query(f"{_SELECT} WHERE state = 'pending' AND {_UNEXPIRED} ORDER BY created")
    return [_approval(row) for row in rows]


def waiting_ids(database: Database, where: Labels) -> list[str]:
    """Oldest first."""
    return _ids(database, where, f"state = 'pending' AND {_UNEXPIRED} ORDER BY created, id")


def decided_ids(database: Database, where: Labels, within: float) -> list[str]:
    """Latest first."""
    # A request is decided before it expires, so the index of expiry narrows the search.
    since = "(SELECT clock() - ?)"
    condition = f"expires > {since} AND decided > {since} ORDER BY decided DESC, id"
    return _ids(database, where, condition, within + 1, within)


def _ids(database: Database, where: Labels, condition: str, *params: float) -> list[str]:
    """Reads no request's arguments, which may be large."""
    rows = database.query(f"SELECT id, labels FROM bitjang_approvals WHERE {condition}", params)
    return [id for id, labels in rows if not where or (labels and selects(where, decode(labels)))]


def decide(
    sql: SqlTransaction, id: str, *, approve: bool, by: str, roles: Sequence[str], note: str | None
) -> Approval:
    """Raises `ApprovalError`, after which the transaction must be rolled back."""
    decision = encode({"roles": list(roles), "note": note})
    decided = sql.change(
        "UPDATE bitjang_approvals SET state = ?, decider = ?, decided = clock(), decision = ?"
        " WHERE id = ? AND state = 'pending' AND expires > clock()",
        ("approved" if approve else "rejected", encode(by), decision, key(id)),
    )
    rows = sql.query(f"{_SELECT} WHERE id = ?", (key(id),))
    if not rows:
        raise ApprovalError(f"approval {printable(id)} is unknown: this store has no such request")
    approval = _approval(rows[0])
    if decided:
        deciders = terms_of(approval).deciders
        if deciders is not None and (objection := deciders.objection(by, roles)):
            raise ApprovalError(printable(f"{by} may not decide approval {id}: {objection}"))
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


def get(sql: SqlTransaction | Database, id: str) -> Approval | None:
    return next(iter(get_each(sql, [id])), None)


def get_each(sql: SqlTransaction | Database, ids: Sequence[str]) -> list[Approval]:
    """Those that exist, in the order of `ids`."""
    keys, found = list(dict.fromkeys(map(key, ids))), {}
    if not keys:
        return []
    query = f"SELECT clock(), {_COLUMNS} FROM bitjang_approvals WHERE id IN ({marks(keys)})"
    for now, *row in sql.query(query, keys):
        approval = _approval(tuple(row))
        lapsed = row[5] <= now and approval.state in ("pending", "approved")
        found[approval.id] = replace(approval, state="expired") if lapsed else approval
    return [found[id] for id in keys if id in found]


def use(sql: SqlTransaction, id: str, call: str) -> bool:
    used = sql.change(
        "UPDATE bitjang_approvals SET state = 'used', used_by = ?"
        " WHERE id = ? AND state = 'approved' AND expires > clock()",
        (call, key(id)),
    )
    return used == 1


def restore(sql: SqlTransaction, id: str, call: str) -> None:
    sql.defer(
        "UPDATE bitjang_approvals SET state = 'approved'"
        " WHERE id = ? AND state = 'used' AND used_by = ?",
        (key(id), call),
    )


def withdraw(sql: SqlTransaction, id: str) -> None:
    sql.defer(
        f"UPDATE bitjang_approvals SET state = 'used' WHERE id = ? AND {_UNSPENT}", (key(id),)
    )


def expire(sql: SqlTransaction, id: str) -> None:
    _expire(sql, f"id = ? AND {_UNSPENT}", key(id))


def expire_all(sql: SqlTransaction, roots: Sequence[str]) -> None:
    """`roots` are the runs' keys in the table. A request from release 0.1 names only its run."""
    _expire(sql, f"(root IN ({marks(roots)}) OR run IN ({marks(roots)}))", *roots, *roots)


def _expire(sql: SqlTransaction, condition: str, *params: str) -> None:
    # A second early, so that it has lapsed by any later reading of the clock.
    sql.defer(
        f"UPDATE bitjang_approvals SET expires = clock() - 1 WHERE {condition} AND {_UNEXPIRED}",
        params,
    )


def sweep(sql: SqlTransaction, expired_before: float, limit: int) -> int:
    return sql.change(
        "DELETE FROM bitjang_approvals WHERE id IN"
        " (SELECT id FROM bitjang_approvals WHERE expires <= ? ORDER BY expires LIMIT ?)",
        (expired_before, limit),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def _approval(row: Row) -> Approval:
    id, request, state, decider, created, expires, decided, decision = row
    details, answer = decode(request), decode(decision) if decision else {}
    terms = details.pop("_terms", {})
    for name, kind in (("deciders", Deciders), ("memo", Memo)):
        terms[name] = kind(**terms[name]) if terms.get(name) else None
    details["evidence"] = tuple(Evidence(**each) for each in details.get("evidence", ()))
    # Release 0.1 stored no question.
    details.setdefault("question", f"May {details['agent']} call {details['tool']}?")
    return Approval(
        id=id,
        **details,
        created=datetime.fromtimestamp(created, UTC),
        expires=datetime.fromtimestamp(expires, UTC),
        state=state,
        by=decider and decode(decider),
        note=answer.get("note"),
        decided=decided and datetime.fromtimestamp(decided, UTC),
        _terms=Terms(**terms | {"roles": answer.get("roles", ())}),
    )
