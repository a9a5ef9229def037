"""Reads trails as a stream, in constant memory. Checking the chain is `verify`'s job."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import orjson

from .._core.errors import Unavailable
from . import segments
from .chain import is_database, is_torn

Progress = Callable[[int, int], None]
# Where the lines are from, the number of the first one there, and the lines.
Batch = tuple[str, int, list[bytes]]


def read(
    locations: Sequence[str],
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    progress: Progress | None = None,
    damaged: Callable[[str], None] | None = None,
) -> Iterator[dict[str, Any]]:
    """The records with `since <= time < until`. A path brings its rotated files, oldest first.

    `progress` gets how much is done, and of how much. `damaged` is told of each line that is no
    record and of each file that breaks off; without it, the latter raises Unavailable, as a trail
    that does not exist always does.
    """
    low, high = _stamp(since) if since else "", _stamp(until) if until else "~"
    sources = [file_batches(files_of(locations), progress, damaged)]
    for url in dict.fromkeys(filter(is_database, locations)):
        from .postgres import batches_by_time

        sources.append(batches_by_time(url, low, high, progress))
    loads = orjson.loads
    for source in sources:
        for place, first, lines in source:
            for number, line in enumerate(lines, first):
                try:
                    record = loads(line)
                    if record["v"] != 1:
                        raise Unavailable(
                            f"{place}:{number}: this version of Bitjang reads audit format 1, "
                            f"not {record['v']!r:.20}"
                        )
                    if not low <= record["time"] < high:
                        continue
                except (ValueError, TypeError, KeyError):
                    if damaged and not is_torn(line):
                        damaged(f"{place}:{number}: not an audit record")
                    continue
                yield record


def files_of(locations: Sequence[str]) -> list[str]:
    """Every file of the trails at these paths, each once."""
    found: list[str] = []
    for path in locations:
        if is_database(path):
            continue
        try:
            relatives = segments.relatives(path)
        except FileNotFoundError:
            relatives = []
        except OSError as error:
            raise Unavailable(f"the audit trail {path} cannot be read: {error.strerror}") from error
        if not relatives:
            raise Unavailable(f"there is no audit trail at {path}")
        found += relatives
    # By name, a live file comes before its copies, and a plain one before its gzip.
    return segments.in_order(sorted(set(found)))


def file_batches(
    paths: list[str],
    progress: Progress | None = None,
    damaged: Callable[[str], None] | None = None,
) -> Iterator[Batch]:
    sizes = [os.path.getsize(path) if os.path.exists(path) else 0 for path in paths]
    done, total = 0, sum(sizes)
    for path, size in zip(paths, sizes, strict=True):
        number = 1
        try:
            with segments.lines_of(path) as (lines, raw):
                while batch := lines.readlines(1 << 18):
                    yield path, number, batch
                    number += len(batch)
                    if progress:
                        progress(min(done + raw.tell(), total), total)
                    # A write is under way; what comes after would be the rest of this line.
                    if not batch[-1].endswith(b"\n"):
                        break
        except segments.UNREADABLE as error:
            message = f"{path} cannot be read: {getattr(error, 'strerror', None) or error}"
            if damaged is None or isinstance(error, PermissionError):
                raise Unavailable(message) from error
            damaged(message)
        done += size


def _stamp(moment: datetime) -> str:
    """As records write their time, in which form times sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
