"""Applies changes to a tree's state, one at a time: in memory, or in the store if it is named."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import Unavailable
from .._base.outcome import Refusal
from .._base.store import Stop
from .._core.state import Halt, Tree
from .._store import Store

Change = Callable[[Tree], Any]
ReadStops = Callable[[], Mapping[str, Stop]]


class Ledger:
    def __init__(self, store: Store, name: str | None, on_halt: Callable[[Halt], None]) -> None:
        self._store, self._name, self._on_halt = store, name, on_halt
        self._lock = threading.RLock()
        # Changes that could not be applied, such as a taint. Nothing may overtake them.
        self._owed: list[Change] = []
        self._tree = Tree({})
        self._tree.shared = _EachCommitted(store)

    def apply(self, change: Change, read_stops: ReadStops | None, durable: bool, owed: bool) -> Any:
        try:
            stops = read_stops() if read_stops is not None else None
            with self._lock:
                if self._name is None:
                    tree = self._tree
                    tree.now, tree.stops = time.time(), stops
                    while self._owed:  # Memory is never rolled back.
                        _apply(tree, self._owed[0])
                        del self._owed[0]
                    result = _apply(tree, change)
                else:
                    tree, result = self._apply_in_store(change, stops, durable)
                if not tree.new_halts and not isinstance(result, Refusal):
                    return result
                halts, tree.new_halts = tree.new_halts, []
        except Unavailable:
            if owed:
                with self._lock:
                    self._owed.append(change)
            raise
        for halt in halts:
            self._on_halt(halt)
        if isinstance(result, Refusal):
            raise result
        return result

    def _apply_in_store(
        self, change: Change, stops: Mapping[str, Stop] | None, durable: bool
    ) -> tuple[Tree, Any]:
        with self._store.transaction(self._name, durable=durable) as transaction:
            tree = Tree(transaction)
            tree.now, tree.stops, tree.shared = time.time(), stops, transaction
            for owed in self._owed:
                _apply(tree, owed)
            result = _apply(tree, change)
            tree.save()
        self._owed.clear()
        return tree, result


def _apply(tree: Tree, change: Change) -> Any:
    try:
        return change(tree)
    except Refusal as refusal:
        if refusal.halts is not None:
            tree.halt(tree.places[refusal.halts], refusal.reason, refusal.cause)
        return refusal


class _EachCommitted:
    """`Shared` for a tree in memory. Each step is committed before the tree relies on it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, method: str) -> Any:
        def commit(*args: Any, **kwargs: Any) -> Any:
            with self._store.transaction(None, durable=method.endswith("approval")) as transaction:
                return getattr(transaction, method)(*args, **kwargs)

        return commit
