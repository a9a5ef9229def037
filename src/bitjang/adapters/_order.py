"""A framework starts a turn's calls at once, in threads or tasks. These keep them in step."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent import futures
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from .._base.binding import Call, Steps
from .._base.outcome import Outcome
from .._runtime.driver import waiting

T = TypeVar("T")
# The framework may never make a call, as when a person has rejected it.
_ARRIVAL_SECONDS = 1.0


class Signal:
    """An event that both threads and tasks can wait for."""

    def __init__(self) -> None:
        self._future: Future[None] = Future()
        # So that a waiting task's cancellation does not reach it.
        self._future.set_running_or_notify_cancel()

    def set(self) -> None:
        with suppress(InvalidStateError):
            self._future.set_result(None)

    def wait(self, timeout: float | None = None) -> Steps[bool]:
        if not self._future.done():
            yield waiting(futures.wait, _wait, [self._future], timeout)
        return self._future.done()


async def _wait(awaited: Sequence[Future[None]], timeout: float | None) -> None:
    wrapped = asyncio.wrap_future(awaited[0])
    try:
        await asyncio.wait([wrapped], timeout=timeout)
    finally:
        wrapped.cancel()


class Once:
    """Does each piece of work for whoever asks first, while the others wait for its result."""

    def __init__(self) -> None:
        self._running: dict[Hashable, Signal] = {}
        self._results: dict[Hashable, Any] = {}

    def put(self, key: Hashable, result: Any) -> None:
        self._results[key] = result

    def get(self, key: Hashable, work: Callable[[], Steps[T]]) -> Steps[T]:
        while key not in self._results:
            mine = Signal()
            running = self._running.setdefault(key, mine)
            if running is not mine:
                yield from running.wait()
                continue
            try:
                if key not in self._results:
                    self._results[key] = yield from work()
            finally:
                del self._running[key]
                mine.set()
        return self._results[key]  # type: ignore[no-any-return]


class Slot:
    """A call's place in its turn."""

    def __init__(self, call: Call, reads: bool, earlier: Sequence[Slot]) -> None:
        self.call, self._reads = call, reads
        # If it was refused before the framework came to it.
        self.outcome: Outcome | None = None
        self._ahead = [slot for slot in earlier if not (reads and slot._reads)]
        self._arrived, self._left = Signal(), Signal()

    def enter(self) -> Steps[None]:
        """Waits for the calls ahead of it. Only consecutive reads overlap."""
        self._arrived.set()
        for slot in self._ahead:
            if (yield from slot._arrived.wait(_ARRIVAL_SECONDS)):
                yield from slot._left.wait()
            else:
                slot.leave()

    def leave(self) -> None:
        self._left.set()
        self._arrived.set()
