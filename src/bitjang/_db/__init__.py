"""Connections and migrations, for SQLite and PostgreSQL alike."""

from __future__ import annotations

from .._base.errors import Unavailable
from .base import Database, Row, Schema, SqlTransaction

__all__ = ["Database", "Row", "Schema", "SqlTransaction", "is_postgres", "open_database"]


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def open_database(location: str, schema: Schema) -> Database:
    """Imports the driver. The first use connects, and brings `schema` up to date."""
    if not is_postgres(location):
        from .sqlite import SQLite

        return SQLite(location, schema)
    try:
        from .postgres import Postgres
    except ImportError as error:
        raise Unavailable(
            f"the {schema.component} is on PostgreSQL, which needs: pip install 'bitjang[postgres]'"
        ) from error
    return Postgres(location, schema)
