"""A queue of threads for a few connections."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .base import WAIT_LIMIT


class Gate:
    """Admits `places` threads at a time, in order. They wait as long as the queue keeps moving."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._waiting: deque[threading.Lock] = deque()
        self._served = 0
        self._lock = threading.Lock()

    @contextmanager
    def place(
        self, refusal: Callable[[], Exception], wait_limit: float | None = None
    ) -> Iterator[None]:
        """Holds a place, or raises `refusal()`. Only work that ends well counts as progress."""
        if not self.enter(wait_limit):
            raise refusal()
        served = False
        try:
            yield
            served = True
        finally:
            self.leave(served=served)

    def enter(self, wait_limit: float | None = None) -> bool:
        """Waits for a place. False if nobody ahead finishes any work for `wait_limit` seconds."""
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            ticket = threading.Lock()
            ticket.acquire()
            self._waiting.append(ticket)
        entered, served = False, None
        try:
            while not entered and served != self._served:
                served = self._served
                entered = ticket.acquire(timeout=wait_limit or WAIT_LIMIT)
        finally:
            if not entered:
                self._give_up(ticket)
        return entered

    def leave(self, *, served: bool) -> None:
        with self._lock:
            self._served += served
            if self._waiting:
                self._waiting.popleft().release()
            else:
                self._free += 1

    def _give_up(self, ticket: threading.Lock) -> None:
        with self._lock:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
                return
        # The thread was given a place just as it gave up, so the place goes to the next.
        self.leave(served=False)
