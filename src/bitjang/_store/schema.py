"""The store's tables, and how any text or value is put in them unharmed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sized
from typing import Any

from .._db import Schema

# Times are seconds since the epoch, by the database's clock.
_VERSION_1 = (
    """CREATE TABLE bitjang_runs (
        run TEXT PRIMARY KEY,
        touched DOUBLE PRECISION NOT NULL,
        expires DOUBLE PRECISION NOT NULL
    )""",
    "CREATE INDEX bitjang_runs_by_expiry ON bitjang_runs (expires)",
    """CREATE TABLE bitjang_facts (
        run TEXT NOT NULL,
        name TEXT NOT NULL,
        value BYTEA NOT NULL,
        PRIMARY KEY (run, name)
    )""",
    """CREATE TABLE bitjang_slots (
        rate TEXT NOT NULL,
        number BIGINT NOT NULL,
        taken DOUBLE PRECISION NOT NULL,
        expires DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (rate, number)
    )""",
    "CREATE INDEX bitjang_slots_by_expiry ON bitjang_slots (expires)",
    """CREATE TABLE bitjang_approvals (
        id TEXT PRIMARY KEY,
        fingerprint TEXT NOT NULL,
        run TEXT NOT NULL,
        request BYTEA NOT NULL,
        state TEXT NOT NULL,
        decider BYTEA,
        created DOUBLE PRECISION NOT NULL,
        expires DOUBLE PRECISION NOT NULL
    )""",
    "CREATE INDEX bitjang_approvals_by_call ON bitjang_approvals (fingerprint, expires)",
    "CREATE INDEX bitjang_approvals_by_run ON bitjang_approvals (run, state, expires)",
    "CREATE INDEX bitjang_approvals_by_expiry ON bitjang_approvals (expires)",
    """CREATE TABLE bitjang_stops (
        agent BYTEA PRIMARY KEY,
        generation BIGINT NOT NULL,
        active INTEGER NOT NULL
    )""",
)

# A run's facts are brought to format 2 when they are next read, by run_state.py.
_VERSION_2 = (
    # A process looks at the version only when it connects. One of release 0.1 that is connected
    # already reads these columns before it admits a call, so their new names stop it too.
    "ALTER TABLE bitjang_stops RENAME COLUMN agent TO target",
    "ALTER TABLE bitjang_slots RENAME COLUMN rate TO ledger",
    "ALTER TABLE bitjang_approvals ADD COLUMN used_by TEXT",
    "ALTER TABLE bitjang_approvals ADD COLUMN root TEXT",
    "ALTER TABLE bitjang_approvals ADD COLUMN labels BYTEA",
    "ALTER TABLE bitjang_approvals ADD COLUMN decided DOUBLE PRECISION",
    "ALTER TABLE bitjang_approvals ADD COLUMN decision BYTEA",
    "CREATE INDEX bitjang_approvals_by_root ON bitjang_approvals (root)",
    "ALTER TABLE bitjang_slots ADD COLUMN sum_before TEXT",
    "ALTER TABLE bitjang_slots ADD COLUMN sum_after TEXT",
    "ALTER TABLE bitjang_slots ADD COLUMN added_by TEXT",
    "UPDATE bitjang_slots"
    " SET sum_before = CAST(number - 1 AS TEXT), sum_after = CAST(number AS TEXT)",
    "CREATE INDEX bitjang_slots_by_time ON bitjang_slots (ledger, taken, number)",
    "CREATE INDEX bitjang_labelled_runs ON bitjang_facts (run) WHERE name = 'labels'",
    """CREATE TABLE bitjang_remembered (
        id TEXT PRIMARY KEY,
        scope TEXT NOT NULL,
        entry BYTEA NOT NULL,
        created DOUBLE PRECISION NOT NULL,
        expires DOUBLE PRECISION NOT NULL
    )""",
    "CREATE INDEX bitjang_remembered_by_scope ON bitjang_remembered (scope)",
    "CREATE INDEX bitjang_remembered_by_expiry ON bitjang_remembered (expires)",
)

SCHEMA = Schema("store", (_VERSION_1, _VERSION_2))

_LONGEST_KEY = 200


def key(name: str) -> str:
    """`name` itself, or its digest if PostgreSQL could not hold or index it."""
    if len(name) <= _LONGEST_KEY and name.isprintable() and not name.startswith("#"):
        return name
    return "#" + hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()


def marks(values: Sized) -> str:
    """The parameters for these values, as a list in SQL."""
    return ", ".join("?" * len(values))


def encode(value: Any) -> bytes:
    """JSON in bytes, since a text column takes no surrogates."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "surrogatepass")


def decode(stored: bytes) -> Any:
    return json.loads(stored.decode("utf-8", "surrogatepass"))
