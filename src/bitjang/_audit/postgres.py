"""A trail in PostgreSQL: one chain for each writer, so that hosts never queue behind each other.

Every commit is durable, since a record that a server crash took back would leave a gap. Threads
that write together share one commit.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from threading import RLock

from .._base.errors import Unavailable
from .._db import Schema, open_database
from .chain import ORIGIN, index_of, new_writer, seal
from .segments import Batch, Progress
from .trail import Trail

TABLE = "bitjang_audit"
# `line` is bytes, so that what was hashed is what is stored, whatever the database's encoding.
SCHEMA = Schema(
    "audit",
    (
        (
            f"""CREATE TABLE {TABLE} (
                writer TEXT COLLATE "C" NOT NULL,
                seq BIGINT NOT NULL,
                time TEXT COLLATE "C" NOT NULL,
                line BYTEA NOT NULL,
                PRIMARY KEY (writer, seq))""",
            f"CREATE INDEX {TABLE}_time ON {TABLE} (time, writer, seq)",
        ),
    ),
)
_ROW = "(?, ?, ?, ?)"
_ROWS_A_STATEMENT = 64
_PAGE = 2_000


class PostgresTrail(Trail):
    remote = True

    def __init__(self, url: str) -> None:
        self._database = open_database(url, SCHEMA)
        super().__init__()

    def _reset(self) -> None:
        super()._reset()
        self._writer = new_writer()
        self._sealing, self._sending = RLock(), RLock()
        # The (seq, hash, line) of each record that the server has not confirmed. The newest is kept
        # even then, since the next one links to it. The table ignores a line that is sent twice.
        self._sealed = [(0, ORIGIN, b"")]
        self._stored = 0
        self._failure: Unavailable | None = None

    def _append(self, unwritten: list[bytes], durable: bool, wait: bool) -> None:
        if self._failure:
            # Nothing more joins the chain until the server is back.
            self._send(self._sealed[-1][0])
        with self._sealing:
            while unwritten:
                seq, prev, _ = self._sealed[-1]
                line, digest = seal(unwritten[0], self._writer, seq + 1, prev)
                # A signal handler on this thread may have written meanwhile.
                if self._sealed[-1][0] == seq:
                    try:
                        self._sealed.append((seq + 1, digest, line))
                    finally:
                        unwritten.clear()
        self._send(seq + 1)

    def _send(self, seq: int) -> None:
        """Returns once the server has stored the chain up to record `seq`."""
        earlier = self._failure
        with self._sending:
            while self._stored < seq:
                # If an attempt failed while this thread waited, it does not spend another timeout.
                if self._failure and self._failure is not earlier:
                    raise Unavailable(str(self._failure))
                with self._sealing:
                    end = self._sealed[-1:]
                    self._sealed = [each for each in self._sealed if each[0] > self._stored] or end
                    lines = self._sealed[:_ROWS_A_STATEMENT]
                try:
                    self._database.query(
                        f"INSERT INTO {TABLE} VALUES {', '.join([_ROW] * len(lines))}"
                        " ON CONFLICT DO NOTHING",
                        [value for *_, line in lines for value in (*index_of(line), line)],
                    )
                except Unavailable as error:
                    self._failure = error
                    raise
                self._stored, self._failure = lines[-1][0], None

    def _write_backlog(self) -> None:
        self._send(self._sealed[-1][0])
        super()._write_backlog()

    def _unwritten_count(self) -> int:
        return super()._unwritten_count() + self._sealed[-1][0] - self._stored

    def _disconnect(self) -> None:
        self._database.close()


def batches_by_time(url: str, low: str, high: str, progress: Progress | None) -> Iterator[Batch]:
    with closing(open_database(url, SCHEMA)) as database:
        done, total, after = 0, 0, (low, "", 0)
        if progress:
            # The planner's estimate: a count of a large table would outlast the statement timeout.
            [([plan],)] = database.query(
                f"EXPLAIN (FORMAT JSON) SELECT FROM {TABLE} WHERE time >= ? AND time < ?",
                (low, high),
            )
            total = int(plan["Plan"]["Plan Rows"])
        while rows := database.query(
            f"SELECT time, writer, seq, line FROM {TABLE} WHERE (time, writer, seq) > (?, ?, ?)"
            f" AND time < ? ORDER BY time, writer, seq LIMIT {_PAGE}",
            (*after, high),
        ):
            yield TABLE, done + 1, [row[3] for row in rows]
            done, after = done + len(rows), rows[-1][:3]
            if progress:
                progress(done, max(done, total))


def rows_by_writer(url: str) -> Iterator[tuple[str, int, str, bytes]]:
    with closing(open_database(url, SCHEMA)) as database:
        after = ("", -(2**63))
        while rows := database.query(
            f"SELECT writer, seq, time, line FROM {TABLE} WHERE (writer, seq) >= (?, ?)"
            f" ORDER BY writer, seq LIMIT {_PAGE}",
            after,
        ):
            yield from rows
            after = rows[-1][0], rows[-1][1] + 1
