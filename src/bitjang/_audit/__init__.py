"""The audit trail: masked, hash-chained records in a file or in PostgreSQL."""

from __future__ import annotations

from .._db import is_postgres
from .file import FileTrail
from .reading import read
from .subject import EVERY_ARGUMENT, Subject
from .trail import Trail

__all__ = ["EVERY_ARGUMENT", "Subject", "Trail", "open_trail", "read"]


def open_trail(location: str, *, rotate_at: int | None = None) -> Trail:
    """The trail at a path or a postgresql:// URL. Nothing is touched until the first write."""
    if is_postgres(location):
        from .postgres import PostgresTrail

        return PostgresTrail(location)
    return FileTrail(location, rotate_at)
