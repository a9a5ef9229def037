"""Applies changes to a tree's state, one at a time: in memory, or in the store if it is named."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from .._core.ledger import Stop
from .._core.outcome import Refusal
from .._core.state import Halt, Tree
from .._store import Store

Change = Callable[[Tree], Any]


class Ledger:
    def __init__(self, store: Store, name: str | None, on_halt: Callable[[Halt], None]) -> None:
        self._store, self._name, self._on_halt = store, name, on_halt
        self._lock = threading.RLock()
        # Changes that could not be applied, such as a taint. Nothing may overtake them.
        self._owed: list[Change] = []
        self._tree = Tree({})
        self._tree.shared = _EachCommitted(store)

    def apply(self, change: Change, stops: Mapping[str, Stop] | None, durable: bool) -> Any:
        with self._lock:
            if self._name is None:
                tree = self._tree
                result = self._apply_all(tree, change, stops)
            else:
                with self._store.transaction(self._name, durable=durable) as transaction:
                    tree = Tree(transaction)
                    tree.shared = transaction
                    result = self._apply_all(tree, change, stops)
                    tree.save()
                self._owed.clear()
            halts, tree.new_halts = tree.new_halts, []
        for halt in halts:
            self._on_halt(halt)
        if isinstance(result, Refusal):
            raise result
        return result

    def owe(self, change: Change) -> None:
        with self._lock:
            self._owed.append(change)

    def _apply_all(self, tree: Tree, change: Change, stops: Mapping[str, Stop] | None) -> Any:
        tree.now, tree.stops = time.time(), stops
        if self._owed:
            for owed in list(self._owed):
                _apply(tree, owed)
                if self._name is None:  # Memory is never rolled back.
                    self._owed.remove(owed)
        return _apply(tree, change)


def _apply(tree: Tree, change: Change) -> Any:
    try:
        return change(tree)
    except Refusal as refusal:
        if refusal.halts is not None:
            tree.halt(refusal.halts, refusal.reason, refusal.cause)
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
