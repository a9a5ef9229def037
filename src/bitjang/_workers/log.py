"""Warnings for the application's log."""

from __future__ import annotations

from .._base.printable import printable


def warn(message: str) -> None:
    # Imported late, since `bitjang exec` seldom has a warning and should start quickly.
    import logging

    logging.getLogger("bitjang").warning("%s", printable(message))
