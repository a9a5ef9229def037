"""Reads trails as a stream, in constant memory. Checking the chain is `verify`'s job."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import orjson

from .._core.errors import Unavailable
from .._db import is_postgres
from . import segments
from .chain import is_torn, seal_of

Progress = Callable[[int, int], None]
# Where the lines are from, the number of the first one there, and the lines.
Batch = tuple[str, int, list[bytes]]

_BATCH = 1 << 18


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
    sources = [
        file_batches([path for path in locations if not is_postgres(path)], progress, damaged)
    ]
    for url in dict.fromkeys(filter(is_postgres, locations)):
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


def file_batches(
    paths: Sequence[str],
    progress: Progress | None = None,
    damaged: Callable[[str], None] | None = None,
) -> Iterator[Batch]:
    """The lines of the trails at these paths, each once, even while they are being rotated."""
    waiting = _segments(paths)
    finished: set[object] = set()
    done, total = 0, sum(map(_size, waiting))
    while waiting:
        segment = waiting.pop(0)
        try:
            with segments.lines_of(segment.path) as (lines, raw):
                number, batch = 1, lines.readlines(_BATCH)
                first = next(filter(None, map(seal_of, batch)), None)
                if first != segment.first and segments.first_seal(segment.path) != segment.first:
                    raise FileNotFoundError
                while batch:
                    yield segment.path, number, batch
                    number += len(batch)
                    if progress:
                        progress(min(done + raw.tell(), total), total)
                    # With no line end, a write is under way, and the rest of that line is next.
                    batch = lines.readlines(_BATCH) if batch[-1].endswith(b"\n") else []
        except FileNotFoundError:
            waiting = [each for each in _segments(paths) if (each.first or each) not in finished]
            continue
        except segments.UNREADABLE as error:
            message = f"{segment.path} cannot be read: {getattr(error, 'strerror', None) or error}"
            if damaged is None or isinstance(error, PermissionError):
                raise Unavailable(message) from error
            damaged(message)
        finished.add(segment.first or segment)
        done += _size(segment)


def _segments(paths: Sequence[str]) -> list[segments.Segment]:
    names = _names(paths)
    for _ in range(10):
        ordered = segments.in_order(names)
        before, names = names, _names(paths)
        if names == before:
            break
    return ordered


def _names(paths: Sequence[str]) -> list[str]:
    found: set[str] = set()
    for path in paths:
        try:
            relatives = segments.relatives(path)
        except FileNotFoundError:
            relatives = []
        except OSError as error:
            raise Unavailable(f"the audit trail {path} cannot be read: {error.strerror}") from error
        if not relatives:
            raise Unavailable(f"there is no audit trail at {path}")
        found.update(relatives)
    # By name, a live file comes before its copies, and a plain one before its gzip.
    return sorted(found)


def _size(segment: segments.Segment) -> int:
    try:
        return os.path.getsize(segment.path)
    except OSError:
        return 0


def _stamp(moment: datetime) -> str:
    """As records write their time, in which form times sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
