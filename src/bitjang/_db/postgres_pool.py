"""The connections that one process has to one database, shared by all its stores and trails.

When the server refuses another connection, threads queue for those that are open. A process that
has none cannot ask the others for one. So a connection that took one of the server's last places
is closed after a moment, and those places go round all the processes that want them.
"""

from __future__ import annotations

import random
import re
import threading
import time
from contextlib import AbstractContextManager, suppress
from typing import Any
from weakref import WeakSet

from .._base.errors import Unavailable
from .base import WAIT_LIMIT
from .gate import Gate
from .postgres_connection import Connection, NoAnswer

_MOST_TRANSACTIONS = 8
# A server is nearly full with fewer free connections than this, or than half of a small limit.
_LAST_PLACES = 5
# How long a connection to a nearly full server stays open.
_TURN_SECONDS = 0.25
# The seconds for which a thread waits for a connection, once the server has been short of them.
_WAIT_WHEN_FULL = 15.0
_PROBE_WAIT = 0.5
# The driver gives no error code for a refused connection. The last of these is PgBouncer's.
_FULL = re.compile("too many (connections|clients)|connection slots|no more connections")
# Apart from the shared generator, which the application may have seeded.
_jitter = random.SystemRandom()


class Pool:
    def __init__(self, params: dict[str, Any]) -> None:
        self._params = params
        # When the last of these has closed, no connection is kept.
        self.users: WeakSet[object] = WeakSet()
        # Made by the first connection, which learns the server's limit.
        self.transactions: Gate | None = None
        self._changed = threading.Condition()
        self._idle: list[Connection] = []
        # Each open connection, and whether it may stay open after its present use.
        self._open: dict[Connection, bool] = {}
        self._wait_limit = WAIT_LIMIT
        self._queue = Gate(1)
        # Until this time, connections are short, and every thread takes its turn in `_queue`.
        self._queue_until = 0.0
        self._server_silent = False
        self._probe: threading.Thread | None = None

    def through(self, gate: Gate, label: str) -> AbstractContextManager[None]:
        """Holds one of the gate's places."""
        if self._server_silent:
            self._wait_for_probe(label)
        busy = f"{label} cannot be used: every connection stayed busy for {self._wait_limit:g}s"
        return gate.place(lambda: Unavailable(busy), self._wait_limit)

    def take(self, label: str) -> Connection:
        """A connection, to be passed to `give_back`."""
        if time.monotonic() > self._queue_until:
            with suppress(_Full):
                return self._take_idle(label, 0) or self._connect(label)
        with self.through(self._queue, label):
            deadline = time.monotonic() + _WAIT_WHEN_FULL
            while True:
                try:
                    # The wait also leaves other processes a chance to connect.
                    pause = _jitter.uniform(0.01, 0.1)
                    return self._take_idle(label, pause) or self._connect(label)
                except _Full:
                    if time.monotonic() > deadline:
                        raise

    def give_back(self, connection: Connection) -> None:
        if isinstance(connection.failure, NoAnswer):
            self._server_silent = True
        with self._changed:
            if self._open[connection] and self.users and connection.reusable:
                connection.was_idle = True
                self._idle.append(connection)
                self._changed.notify()
            else:
                del self._open[connection]
                connection.close()

    def leave(self, user: object) -> None:
        with self._changed:
            self.users.discard(user)
            while self._idle and not self.users:
                self.give_back(self._idle.pop())

    def _take_idle(self, label: str, wait: float) -> Connection | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._idle, wait):
                return None
            self._idle[-1].label = label
            return self._idle.pop()

    def _connect(self, label: str) -> Connection:
        connection = None
        try:
            connection = Connection(self._params, label)
            limits = connection.server_limits()
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, NoAnswer):
                self._server_silent = True
            elif isinstance(error, Unavailable):
                if full := _FULL.search(str(error)):
                    self._wait_limit = _WAIT_WHEN_FULL
                # Whatever the reason, or its language, a connection that is open may still serve.
                if full or self._open:
                    self._queue_until = time.monotonic() + _TURN_SECONDS
                    raise _Full(str(error)) from None
            raise
        with self._changed:
            self._open[connection] = True
            # One place is left over, because a transaction may write to the trail before it ends.
            places = min([_MOST_TRANSACTIONS, *(most - 1 for most, _ in limits)])
            self.transactions = self.transactions or Gate(max(places, 1))
        if any(most - taken < min(most / 2, _LAST_PLACES) for most, taken in limits):
            self._wait_limit = _WAIT_WHEN_FULL
            timer = threading.Timer(_TURN_SECONDS, self._end_turn, (connection,))
            timer.daemon = True
            # No thread can start while Python exits, and the connection is then about to close.
            with suppress(RuntimeError):
                timer.start()
        return connection

    def _end_turn(self, connection: Connection) -> None:
        with self._changed:
            self._queue_until = time.monotonic() + _TURN_SECONDS
            if connection in self._open:
                self._open[connection] = False
            if connection in self._idle:
                self._idle.remove(connection)
                self.give_back(connection)

    def _wait_for_probe(self, label: str) -> None:
        """Spares each call a whole timeout: they share one attempt to connect, and wait briefly."""

        def probe() -> None:
            try:
                self.give_back(self._connect(label))
            except NoAnswer:
                return
            except Unavailable:
                pass  # A refusal is quick, so each call can get its own.
            self._server_silent = False

        with self._changed:
            if self._probe is None or not self._probe.is_alive():
                self._probe = threading.Thread(target=probe, name="bitjang-reconnect", daemon=True)
                self._probe.start()
        self._probe.join(_PROBE_WAIT)
        if self._server_silent:
            raise NoAnswer(label)


class _Full(Unavailable):
    """The server refused a new connection, but one may soon be free."""
