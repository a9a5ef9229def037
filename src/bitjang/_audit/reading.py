"""Reads trails as a stream, in constant memory. Checking the chain is `verify`'s job."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, filterfalse
from typing import Any

import orjson

from .._base.errors import Unavailable
from .._base.labels import Labels, selects
from .._db import is_postgres
from . import segments
from .chain import is_torn, seal_of
from .segments import Batch
from .segments import Progress as Progress

# Small enough that a batch's records stay in the processor's cache.
_BATCH_BYTES = 1 << 15
_LINE_START = b'{"v":1,"time":"'
_READ_INTENT = re.compile(
    rb'.{44}"event":"intent",[^{]*+(?:(?<=,"labels":)\{[^{]*+)?(?<=,"effect":"read","args":)',
    re.DOTALL,
)


def read(
    locations: Sequence[str],
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    progress: Progress | None = None,
    damaged: Callable[[str], None] | None = None,
    skim: bool = False,
) -> Iterator[dict[str, Any]]:
    """The records with `since <= time < until`. A path brings its rotated files, oldest first.

    `progress` gets how much is done, and of how much. `damaged` is told of each line that is no
    record and of each file that breaks off; without it, the latter raises Unavailable, as a trail
    that does not exist always does. With `skim`, the intent of a read may come unparsed,
    with only its `event` and `effect`.
    """
    low, high = stamp(since) if since else "", stamp(until) if until else "~"
    batches = _batches(locations, low, high, progress, damaged)
    return chain.from_iterable(_parsed(batches, low, high, damaged, skim))


def _parsed(
    batches: Iterator[Batch], low: str, high: str, damaged: Callable[[str], None] | None, skim: bool
) -> Iterator[Iterable[dict[str, Any]]]:
    """Parses a batch in one go where it can, which saves a quarter of a review's time."""
    # A line begins with its format and time, so lines compare as their times do.
    lowest, highest = _LINE_START + low.encode(), _LINE_START + high.encode()
    for batch in batches:
        lines = batch[2]
        least, greatest = min(lines), max(lines)
        if lowest <= least and greatest < highest:
            wanted = list(filterfalse(_READ_INTENT.match, lines)) if skim else lines
            records = _parse_together(wanted)
            if len(records) == len(wanted):
                yield records + [{"event": "intent", "effect": "read"}] * (len(lines) - len(wanted))
                continue
        outside = greatest < lowest or least >= highest
        if not (outside and least.startswith(_LINE_START) and greatest.startswith(_LINE_START)):
            yield _parse_each(batch, low, high, damaged)


def _parse_together(lines: list[bytes]) -> list[dict[str, Any]]:
    try:
        return list(orjson.loads(b"[%b]" % b",".join(lines)))
    except ValueError:
        return []


def _parse_each(
    batch: Batch, low: str, high: str, damaged: Callable[[str], None] | None
) -> Iterator[dict[str, Any]]:
    place, first, lines = batch
    for number, line in enumerate(lines, first):
        try:
            record = orjson.loads(line)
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


def read_runs(
    locations: Sequence[str],
    runs: Collection[str],
    *,
    since: datetime | None = None,
    progress: Progress | None = None,
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The records of these runs and their descendants, each with its run. Skips any damage."""
    openings = b"|".join(re.escape(orjson.dumps(run)[:-1]) for run in runs)
    mention = re.compile(b'"run":(?:%b)' % openings)
    low = stamp(since) if since else ""
    for *_, lines in _batches(locations, low, "~", progress, lambda _: None):
        for line in filter(mention.search, lines):
            with suppress(ValueError, TypeError, KeyError):
                record = orjson.loads(line)
                yield from ((run, record) for run in runs if in_tree(record, run))


def in_tree(record: dict[str, Any], run: str) -> bool:
    """Whether the record is of this run or of one of its descendants."""
    own = record.get("run")
    return own == run or ("parent" in record and str(own).startswith(f"{run}/"))


def is_selected(record: dict[str, Any], where: Labels) -> bool:
    return not where or selects(where, _labels(record))


def labels_never_carried(locations: Sequence[str], names: Collection[str]) -> list[str]:
    """Those of `names` that no record has as a label. It reads only until it has seen them all."""
    missing = list(names)
    for *_, lines in _batches(locations, "", "~", None, lambda _: None) if missing else ():
        for line in (line for line in lines if b'"labels":' in line):
            with suppress(ValueError, AttributeError):
                labels = _labels(orjson.loads(line))
                if not (missing := [name for name in missing if name not in labels]):
                    return []
    return missing


def _labels(record: dict[str, Any]) -> Labels:
    labels = record.get("labels")
    return labels if type(labels) is dict else {}


def _batches(
    locations: Sequence[str],
    low: str,
    high: str,
    progress: Progress | None,
    damaged: Callable[[str], None] | None,
) -> Iterator[Batch]:
    yield from file_batches(
        [path for path in locations if not is_postgres(path)], progress, damaged
    )
    for url in dict.fromkeys(filter(is_postgres, locations)):
        from .postgres import batches_by_time

        yield from batches_by_time(url, low, high, progress)


def file_batches(
    paths: Sequence[str],
    progress: Progress | None = None,
    damaged: Callable[[str], None] | None = None,
) -> Iterator[Batch]:
    """The lines of the trails at these paths, each once, even while they are being rotated."""
    waiting = segments_of(paths)
    finished: set[object] = set()
    done, total = 0, sum(segments.size_of(each.path) for each in waiting)
    while waiting:
        segment = waiting.pop(0)
        try:
            with segments.lines_of(segment.path) as (lines, raw):
                number, batch = 1, lines.readlines(_BATCH_BYTES)
                first = next(filter(None, map(seal_of, batch)), None)
                if first != segment.first and segments.first_seal(segment.path) != segment.first:
                    # Rotation has put another file under this name, so list the files again.
                    raise FileNotFoundError
                while batch:
                    yield segment.path, number, batch
                    number += len(batch)
                    if progress:
                        progress(min(done + raw.tell(), total), total)
                    # A line with no end is still being written, and its other half would come next.
                    batch = lines.readlines(_BATCH_BYTES) if batch[-1].endswith(b"\n") else []
        except FileNotFoundError:
            waiting = [one for one in segments_of(paths) if (one.first or one.path) not in finished]
            continue
        except segments.UNREADABLE as error:
            message = f"{segment.path} cannot be read: {getattr(error, 'strerror', None) or error}"
            if damaged is None or isinstance(error, PermissionError):
                raise Unavailable(message) from error
            damaged(message)
        finished.add(segment.first or segment.path)
        done += segments.size_of(segment.path)


def segments_of(
    paths: Sequence[str], first_of: segments.FirstSeal = segments.first_seal
) -> list[segments.Segment]:
    """The trails' files, oldest first. They are listed again if a rotation came in between."""
    names = _file_names(paths)
    for _ in range(10):
        ordered = segments.in_order(names, first_of)
        before, names = names, _file_names(paths)
        if names == before:
            break
    return ordered


def _file_names(paths: Sequence[str]) -> list[str]:
    found: set[str] = set()
    for path in paths:
        try:
            files = segments.files_of(path)
        except FileNotFoundError:
            files = []
        except OSError as error:
            raise Unavailable(f"the audit trail {path} cannot be read: {error.strerror}") from error
        if not files:
            raise Unavailable(f"there is no audit trail at {path}")
        found.update(files)
    return sorted(found)


def stamp(moment: datetime) -> str:
    """A time as records write it. In this form, times sort correctly as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
