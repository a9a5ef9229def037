"""Brings one component's tables up to date."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._base.errors import Unavailable
from .base import Row, Schema, SqlTransaction

TABLE = "bitjang_schema"

_Query = Callable[[str, Sequence[object]], list[Row]]


def is_current(query: _Query, schema: Schema, table_exists: str) -> bool:
    """Takes no lock. `table_exists` is the dialect's query for a table of a given name."""
    if not query(table_exists, (TABLE,)):
        return False
    return _version(query, schema) == len(schema.steps)


def migrate(transaction: SqlTransaction, schema: Schema) -> None:
    """Of several processes that start together, one does the work and the rest find it done."""
    transaction.lock("schema")
    transaction.change(
        f"CREATE TABLE IF NOT EXISTS {TABLE} (component TEXT PRIMARY KEY, version INTEGER NOT NULL)"
    )
    for step in schema.steps[_version(transaction.query, schema) :]:
        for statement in step:
            transaction.change(statement)
    transaction.change(
        f"INSERT INTO {TABLE} VALUES (?, ?)"
        " ON CONFLICT (component) DO UPDATE SET version = excluded.version",
        (schema.component, len(schema.steps)),
    )


def _version(query: _Query, schema: Schema) -> int:
    rows = query(f"SELECT version FROM {TABLE} WHERE component = ?", (schema.component,))
    version: int = rows[0][0] if rows else 0
    if version > len(schema.steps):
        raise Unavailable(
            f"the {schema.component} has schema version {version}, from a newer Bitjang;"
            f" this one knows up to {len(schema.steps)}. Upgrade Bitjang."
        )
    return version
