"""One connection to PostgreSQL, with a deadline on every wait."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import psycopg

from .._base.errors import Unavailable
from .base import WAIT_LIMIT
from .postgres_batch import Answer, Batches, Statement

# Longer than the server's own timeouts, whose errors say more. This one is for a frozen server,
# whose kernel still acknowledges packets, so that no TCP timeout would fire.
ANSWER_WAIT = WAIT_LIMIT + 1

# For the role, the database and the server: the limit on connections, and how many are open.
_LIMITS = """SELECT pg_backend_pid(), most, taken FROM (
    SELECT rolconnlimit, (SELECT count(*) FROM pg_stat_activity WHERE usename = rolname)
    FROM pg_roles WHERE rolname = session_user
    UNION ALL
    SELECT datconnlimit, (SELECT count(*) FROM pg_stat_activity WHERE datid = pg_database.oid)
    FROM pg_database WHERE datname = current_database()
    UNION ALL
    SELECT current_setting('max_connections')::int
        - current_setting('superuser_reserved_connections')::int, count(datid)
    FROM pg_stat_activity
) AS limits (most, taken) WHERE most >= 0"""


class NoAnswer(Unavailable):
    """The server neither answered nor refused."""

    def __init__(self, label: str) -> None:
        super().__init__(f"{label} cannot be used: the server did not answer in time")


class Connection:
    def __init__(self, params: dict[str, Any], label: str) -> None:
        # Names the connection's present user in errors.
        self.label = label
        self.failure: Unavailable | None = None
        self.was_idle = False
        self.answer_wait = ANSWER_WAIT
        # The components, with their versions, that this connection has found to be up to date.
        self.checked: set[tuple[str, int]] = set()
        try:
            self._driver = psycopg.connect(autocommit=True, **params)
        except psycopg.Error as error:
            raise self._explain(error) from None
        self._batches = Batches(self._driver)

    @property
    def reusable(self) -> bool:
        status = self._driver.pgconn.transaction_status
        return not self.failure and status == psycopg.pq.TransactionStatus.IDLE

    @property
    def hung_up(self) -> bool:
        """The server closed the connection, as it does when it restarts."""
        return self._driver.broken

    def close(self) -> None:
        self._driver.close()

    def server_limits(self) -> list[tuple[int, int]]:
        """Each limit on connections that applies to this one, with how many are open under it.

        The answer also shows whether there is a pooler. Only without one are statements prepared,
        since it may run each transaction on a different server connection.
        """
        try:
            rows = self._exchange([(_LIMITS, ())], 0).rows
        except psycopg.errors.InsufficientPrivilege:
            return []
        except psycopg.Error as error:
            raise self._explain(error) from None
        # A pooler gives its clients made-up process ids, and they use none of the server's places.
        if rows[0][0] != self._driver.info.backend_pid:
            return []
        self._batches.may_prepare = True
        return [(most, taken) for _, most, taken in rows]

    def send(self, statements: Sequence[Statement], wanted: int) -> Answer:
        """Makes one round trip, and gives the answer to `statements[wanted]`."""
        if self.failure:
            raise self.failure
        try:
            return self._exchange(statements, wanted)
        except psycopg.Error as error:
            self.failure = self._explain(error)
            raise self.failure from None
        except BaseException:
            # Some of the statements may be unsent, or their answers unread.
            self.failure = Unavailable(f"{self.label} cannot be used: a statement was interrupted")
            raise

    def _exchange(self, statements: Sequence[Statement], wanted: int) -> Answer:
        steps = self._batches.exchange(statements, wanted)
        return self._driver.wait(steps, timeout=self.answer_wait)

    def _explain(self, error: psycopg.Error) -> Unavailable:
        if isinstance(error, psycopg.errors._WaitTimeout | psycopg.errors.ConnectionTimeout):
            return NoAnswer(self.label)
        if isinstance(error, psycopg.errors.LockNotAvailable):
            cause = f"what the call needs stayed locked by another transaction for {WAIT_LIMIT:g}s"
        else:
            # Later lines hold hints, and may quote a row.
            cause = str(error).partition("\n")[0]
        return Unavailable(f"{self.label} cannot be used: {cause}")
