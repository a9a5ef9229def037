"""Sends several statements to PostgreSQL in one round trip, with libpq's pipeline mode.

The driver's own `pipeline()` is not used. It sends a Flush after the last Sync, for which a pooler
may set aside a server connection, and it waits for a frozen server a second time as it ends.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import generators, pq
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer

from .base import Row

Statement = tuple[str, Sequence[Any]]

# Statements for many rows come in many sizes, and each prepared one takes the server's memory.
_MOST_PREPARED = 100
_MOST_PREPARED_PARAMETERS = 24


class Answer(NamedTuple):
    rows: list[Row]
    changed: int


class Batches:
    """All that one connection sends. It stays in step only if `exchange` reads every answer."""

    def __init__(self, driver: psycopg.Connection[Row]) -> None:
        self._pgconn = driver.pgconn
        self._pgconn.enter_pipeline_mode()
        self._values = Transformer(driver)
        self.may_prepare = False
        # The name of each prepared statement, by its text and the types of its parameters.
        self._prepared: dict[object, bytes] = {}

    def exchange(self, statements: Sequence[Statement], wanted: int) -> PQGen[Answer]:
        """For the driver's `wait`. Gives the answer to `statements[wanted]`.

        Once a statement has failed, the server runs none of the rest.
        """
        # For each statement, how many commands have been sent up to its end.
        ends = list(itertools.accumulate(self._queue(*each) for each in statements))
        self._pgconn.pipeline_sync()
        yield from generators.send(self._pgconn)
        results: list[pq.abc.PGresult] = []
        try:
            # It reads on to the Sync after an error, which shows whether the server has hung up.
            for _ in range(ends[-1] + 1):
                results += yield from generators.fetch_many(self._pgconn)
        except psycopg.Error:
            _raise_first_error(results)
            raise
        _raise_first_error(results)
        result = results[ends[wanted] - 1]
        self._values.set_pgresult(result)
        return Answer(self._values.load_rows(0, result.ntuples, tuple), result.command_tuples or 0)

    def _queue(self, sql: str, params: Sequence[Any]) -> int:
        """Gives the number of commands that this took."""
        pgconn, text = self._pgconn, _translate(sql)
        values = self._values.dump_sequence(params, [PyFormat.AUTO] * len(params))
        types, formats = self._values.types, self._values.formats
        commands, name = 1, self._prepared.get((text, types))
        if name is None and self._has_room_for(params):
            name = self._prepared[text, types] = b"bitjang_%d" % len(self._prepared)
            pgconn.send_prepare(name, text, types)
            commands += 1
        if name is None:
            pgconn.send_query_params(text, values, types, formats, pq.Format.BINARY)
        else:
            pgconn.send_query_prepared(name, values, formats, pq.Format.BINARY)
        return commands

    def _has_room_for(self, params: Sequence[Any]) -> bool:
        is_small = len(params) <= _MOST_PREPARED_PARAMETERS
        return self.may_prepare and is_small and len(self._prepared) < _MOST_PREPARED


def _raise_first_error(results: Sequence[pq.abc.PGresult]) -> None:
    for result in results:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)


@functools.lru_cache(maxsize=256)
def _translate(sql: str) -> bytes:
    sql = sql.replace("instr(value, ?)", "position(? in value)")
    sql = sql.replace("clock()", "date_part('epoch', clock_timestamp())")
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
