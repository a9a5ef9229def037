"""Shares one piece of work among the calls that a framework starts at once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .._base.binding import Steps
from .._runtime.signals import Signal

T = TypeVar("T")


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
