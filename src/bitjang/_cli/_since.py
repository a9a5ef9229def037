"""Parses `--since`: a span back from now, such as 7d, or a date, which is UTC by default."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

import click

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_since(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    text = text.strip()
    try:
        if unit := _UNITS.get(text[-1:].lower()):
            return datetime.now(UTC) - abs(timedelta(**{unit: float(text[:-1])}))
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter("write a span such as 7d or 12h, or a date: 2026-01-31") from None
