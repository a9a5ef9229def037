"""An event that both threads and tasks can wait for."""

from __future__ import annotations

import asyncio
from concurrent import futures
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from .._base.binding import Steps
from .driver import waiting


class Signal:
    def __init__(self) -> None:
        self._future: Future[None] = Future()
        # A future that is running cannot be cancelled, so a waiting task's cancellation spares it.
        self._future.set_running_or_notify_cancel()

    def set(self) -> None:
        with suppress(InvalidStateError):
            self._future.set_result(None)

    def is_set(self) -> bool:
        return self._future.done()

    def wait(self, timeout: float | None = None) -> Steps[bool]:
        """False if the time ran out first."""
        if not self._future.done():
            yield waiting(self._wait, self._await, timeout)
        return self._future.done()

    def _wait(self, timeout: float | None) -> None:
        futures.wait([self._future], timeout)

    async def _await(self, timeout: float | None) -> None:
        wrapped = asyncio.wrap_future(self._future)
        try:
            await asyncio.wait([wrapped], timeout=timeout)
        finally:
            wrapped.cancel()
