"""Reads the rows of a PostgreSQL trail that an export has not had yet.

A record can be committed long after its `time`, so no time can mark a place. But each writer
commits in the order of its `seq`, so the place is one `seq` for each writer.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from .._db import open_database
from .cursor import count
from .postgres import SCHEMA, TABLE
from .reading import stamp

_ROWS = 2_000
_WRITERS = 200
_RECENT = timedelta(seconds=5)
# The next writers and their last records, in one step of the index for each.
_NEXT_WRITERS = f"""WITH RECURSIVE found (writer, number) AS (
        SELECT min(writer), 1 FROM {TABLE} WHERE writer > ?
        UNION ALL
        SELECT (SELECT min(writer) FROM {TABLE} WHERE writer > found.writer), number + 1
        FROM found WHERE writer IS NOT NULL AND number < ?)
    SELECT writer, (SELECT max(seq) FROM {TABLE} WHERE writer = found.writer)
    FROM found WHERE writer IS NOT NULL ORDER BY number"""
_RECENT_WRITERS = f"SELECT writer, max(seq) FROM {TABLE} WHERE time > ? AND time < ? GROUP BY 1"
_NEXT_ROWS = f"""SELECT wanted.writer, seq, line
    FROM unnest(?::text[], ?::bigint[], ?::bigint[]) AS wanted (writer, after, most),
    LATERAL (SELECT seq, line FROM {TABLE} WHERE writer = wanted.writer AND seq > after
        ORDER BY seq LIMIT most) AS found
    ORDER BY 1, 2"""


class NewRows:
    def __init__(self, url: str, position: dict[str, Any]) -> None:
        self._seqs = {writer: count(seq) for writer, seq in position.get("writers", {}).items()}
        self._database = open_database(url, SCHEMA)
        self._last_look = datetime.min.replace(tzinfo=UTC)
        self._visited = ""

    def position(self) -> dict[str, Any]:
        """Just past the last batch that `batches` yielded."""
        return {"writers": self._seqs}

    def close(self) -> None:
        self._database.close()

    def batches(self) -> Iterator[list[bytes]]:
        """Visits every writer at first, and after a break.

        From then on the index of times shows who has written lately. Some of the other writers
        are visited too, in turn, which finds the late commits at a fixed cost.
        """
        now = datetime.now(UTC)
        if now - self._last_look > _RECENT:
            yield from self._of_all_writers()
            now = datetime.now(UTC)
        else:
            window = stamp(now - _RECENT), stamp(now + _RECENT)
            ends = dict(self._next_writers(self._visited))
            self._visited = next(reversed(ends)) if len(ends) == _WRITERS else ""
            for writer, seq in self._database.query(_RECENT_WRITERS, window):
                ends[writer] = max(seq, ends.get(writer, 0))
            yield from self._up_to(ends)
        self._last_look = now

    def _of_all_writers(self) -> Iterator[list[bytes]]:
        pruned, after = set(self._seqs), ""
        while ends := dict(self._next_writers(after)):
            yield from self._up_to(ends)
            pruned.difference_update(ends)
            after = next(reversed(ends))
        for writer in pruned:
            del self._seqs[writer]

    def _next_writers(self, after: str) -> list[Any]:
        return self._database.query(_NEXT_WRITERS, (after, _WRITERS))

    def _up_to(self, ends: dict[str, int]) -> Iterator[list[bytes]]:
        seqs = self._seqs
        behind = deque(writer for writer, end in ends.items() if end > seqs.get(writer, 0))
        while behind:
            counts, room = {}, _ROWS
            while behind and room:
                writer = behind.popleft()
                counts[writer] = min(room, ends[writer] - seqs.get(writer, 0))
                room -= counts[writer]
            afters = [seqs.get(writer, 0) for writer in counts]
            rows = self._database.query(_NEXT_ROWS, (list(counts), afters, list(counts.values())))
            reached = {writer: seq for writer, seq, _ in rows}
            seqs.update(reached)
            behind.extendleft(writer for writer, seq in reached.items() if seq < ends[writer])
            yield [line for *_, line in rows]
