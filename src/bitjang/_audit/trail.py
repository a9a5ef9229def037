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


class WouldWait(Exception):
    """The write needs a slow step that its caller did not allow. Nothing was written."""


class Trail(ABC):
    # True where a write goes over the network.
    remote = False
    _backlog: deque[bytes]
    # How many records did not fit in the backlog.
    _lost: int

    def __init__(self) -> None:
        self._reset()
        _trails.add(self)

    def write(
        self,
        subject: Subject,
        event: str,
        fields: dict[str, Any],
        durable: bool = False,
        keep: bool = False,
        *,
        wait: bool = True,
    ) -> None:
        """Add a record, or raise Unavailable.

        `durable`: it is on the disk when this returns. `keep`: it tells of something that has
        happened, so if it cannot be written now it is written ahead of the next record.
        Without `wait`, it raises WouldWait in place of any slow step.
        """
        is_result = event == "result"
        if is_result and subject.has_result:
            # A caller that was interrupted writes the result again, but a call has only one.
            return
        unwritten = [body(event, subject.members(fields))]
        try:
            subject.has_result = is_result
            if self._backlog:
                if not wait:
                    raise WouldWait
                self._write_backlog()
            self._append(unwritten, durable, wait)
        except WouldWait:
            subject.has_result = False
            raise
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
        """`write`, for an event loop. False, with nothing done, if it could wait or take long.

        The caller then passes the same arguments to `write`, on another thread.
        """
        return False

    def close(self) -> None:
        """Writes the backlog and disconnects. A call that ends later can still write its record."""
        try:
            self._write_backlog()
        except Unavailable as error:
            warnings.warn(
                f"{self._unwritten_count()} audit records were not written: {error}", stacklevel=2
            )
        finally:
            self._disconnect()

    def _unwritten_count(self) -> int:
        return len(self._backlog) + self._lost

    def _write_backlog(self) -> None:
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
                self._append(unwritten, False, True)
            finally:
                self._backlog.extendleft(unwritten)

    def _reset(self) -> None:
        """Sets the starting state. A forked child runs it again, to share no lock or backlog."""
        self._backlog = deque()
        self._lost = 0

    @abstractmethod
    def _append(self, unwritten: list[bytes], durable: bool, wait: bool) -> None:
        """Stores the one record in `unwritten`, and empties the list as soon as it is stored.

        So after any exception, Ctrl-C included, the list says whether the record is still to write.
        """

    @abstractmethod
    def _disconnect(self) -> None: ...


def _after_fork() -> None:
    for trail in _trails:
        trail._reset()


os.register_at_fork(after_in_child=_after_fork)
