"""A queue of threads for a few connections."""

from __future__ import annotations

import threading
from collections import deque

from .base import PATIENCE


class Gate:
    """First come, first served. A long queue is waited out; one that stands still is not."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._waiting: deque[threading.Lock] = deque()
        self._served = 0
        self._lock = threading.Lock()

    def enter(self) -> bool:
        """False if nobody ahead has finished any work for `PATIENCE`."""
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
                entered = ticket.acquire(timeout=PATIENCE)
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
        # Its turn came at the last moment, and passes on.
        self.leave(served=False)
