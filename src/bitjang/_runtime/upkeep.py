"""Keeps the store up to date with what this process knows of a run, while no call does so.

It saves the changes that an outage left unsaved, and renews the leases of writes that still run.
Another process may resume the run at any time, and can learn of these only from the store.
"""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from .._base.errors import Unavailable
from .state import StateKeeper

_SECONDS_BETWEEN_LOOKS = 0.1


class Upkeep:
    """One guard's. Its thread runs only while there is something to keep up."""

    def __init__(self) -> None:
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        # For each tree, a function that makes an empty transaction, or raises `Unavailable`.
        self._trees: dict[StateKeeper, Callable[[], object]] = {}
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def watch(self, keeper: StateKeeper, transact: Callable[[], object]) -> None:
        with self._lock:
            self._trees[keeper] = transact
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="bitjang-upkeep", daemon=True)
                with suppress(RuntimeError):  # With no thread, the next change or `close` saves it.
                    thread.start()
                    self._thread = thread

    def close(self) -> None:
        self._closed.set()
        if (thread := self._thread) is not None:
            thread.join()
        try:
            self._save_all()
        except Unavailable as error:
            if count := sum(bool(keeper.unsaved) for keeper in self._trees):
                warnings.warn(f"changes to {count} runs were not saved: {error}", stacklevel=4)
        self._trees = {}

    def _serve(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_LOOKS):
            with suppress(Unavailable):
                self._save_all()
            with self._lock:
                trees = self._trees.items()
                self._trees = {keeper: work for keeper, work in trees if keeper.needs_upkeep}
                if not self._trees:
                    self._thread = None
                    return

    def _save_all(self) -> None:
        for keeper, transact in list(self._trees.items()):
            if keeper.upkeep_is_due:
                # It goes to the back, so that a run which keeps failing holds up no other.
                with self._lock:
                    self._trees[keeper] = self._trees.pop(keeper, transact)
                transact()


_all: WeakSet[Upkeep] = WeakSet()


def _after_fork() -> None:
    for upkeep in _all:
        upkeep._reset()


os.register_at_fork(after_in_child=_after_fork)
