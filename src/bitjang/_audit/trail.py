"""What a trail does wherever it is stored: it holds on to records that it could not write."""

from __future__ import annotations

import os
import warnings
from abc import ABC, abstractmethod
from collections import deque
from typing import Any
from weakref import WeakSet

from .._base.errors import Unavailable
from .chain import body, notice
from .subject import Subject

BACKLOG = 2_000

_trails: WeakSet[Trail] = WeakSet()


class Trail(ABC):
    # True where a write goes over the network.
    remote = False
    _backlog: deque[bytes]
    # How many records did not fit in the backlog.
    _lost: int

    def __init__(self) -> None:
        self._start_afresh()
        _trails.add(self)

    def write(
        self,
        subject: Subject,
        event: str,
        fields: dict[str, Any],
        durable: bool = False,
        keep: bool = False,
    ) -> None:
        """Add a record, or raise Unavailable.

        `durable`: it is on the disk when this returns. `keep`: it tells of something that has
        happened, so if it cannot be written now it is written ahead of the next record.
        """
        is_result = event == "result"
        if is_result and subject.has_result:
            return  # Its caller was interrupted, and cannot know how far this had got.
        unwritten = [body(event, subject.members(fields))]
        try:
            subject.has_result = is_result
            if self._backlog:
                self._catch_up()
            self._append(unwritten, durable)
        except BaseException:
            if keep and unwritten:
                if len(self._backlog) < BACKLOG:
                    self._backlog.append(unwritten[0])
                else:
                    self._lost += 1
            raise

    def write_if_quick(
        self, subject: Subject, event: str, fields: dict[str, Any], keep: bool = False
    ) -> bool:
        """`write`, for an event loop. False, with nothing done, if it could take long."""
        if self.remote:
            return False
        self.write(subject, event, fields, keep=keep)
        return True

    def close(self) -> None:
        """Write what is held, and let go. A call that ends later can still write its record."""
        try:
            self._catch_up()
        except Unavailable as error:
            warnings.warn(f"{self._held()} audit records were not written: {error}", stacklevel=2)
        finally:
            self._release()

    def _held(self) -> int:
        return len(self._backlog) + self._lost

    def _catch_up(self) -> None:
        # Each record is taken out before it is written, so that two threads never both write it.
        while True:
            try:
                unwritten = [self._backlog.popleft()]
            except IndexError:
                lost, self._lost = self._lost, 0
                if not lost:
                    return
                unwritten = [notice("lost", records=lost)]
            try:
                self._append(unwritten, False)
            finally:
                self._backlog.extendleft(unwritten)

    def _start_afresh(self) -> None:
        """Also runs in a forked child, which must share no lock, connection or held record."""
        self._backlog = deque()
        self._lost = 0

    @abstractmethod
    def _append(self, unwritten: list[bytes], durable: bool) -> None:
        """Store the one body in `unwritten`, and take it out once it must not be stored again."""

    @abstractmethod
    def _release(self) -> None: ...


def _after_fork() -> None:
    for trail in _trails:
        trail._start_afresh()


os.register_at_fork(after_in_child=_after_fork)
