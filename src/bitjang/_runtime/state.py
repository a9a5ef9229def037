"""Applies changes to a delegation tree's state, one at a time.

An unnamed tree lives in memory, and a named one in the store. A change that the store could not
take waits here, and is applied ahead of any later one. All handles of a named run in this process
share one `StateKeeper`, whichever guard made them, so that none can overtake such a change.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from .._base.errors import Unavailable
from .._base.identity import RunIdentity
from .._base.outcome import KeptValues, Refusal
from .._base.store import KillSwitch, Shared
from .._core import writes
from .._core.state import Halt, State, TreeState
from .._store import Store, run_state

# The time of an unnamed run. A named one goes by the store's clock.
clock = time.monotonic
# How often the lease of a running write is renewed. A call elsewhere waits for a renewal.
_RENEWAL_SECONDS = 0.4


# A function of the state, with the run and the kept values of the handle that made the change.
Change = tuple[Callable[[State], Any], RunIdentity, KeptValues]
# What the function returned, or the `Refusal` that it raised; and the runs that it halted, or that
# an earlier, unsaved change did.
Applied = tuple[Any, Sequence[Halt]]


class StateKeeper:
    def __init__(self, store: Store, name: str | None) -> None:
        self.name = name
        self.unsaved: list[Change] = []
        self._reset()
        self._memory = None if name else new_state(_EachCommitted(store), self._lease_holder)

    def _reset(self) -> None:
        """Also runs in a forked child, which is not making the writes that its parent began."""
        self._lock = threading.RLock()
        self._lease_holder = os.urandom(8).hex()
        # When the leases are to be renewed, or None while it holds none.
        self._renew_at: float | None = None
        # When the last transaction that failed had begun, and why it failed.
        self._failure = -math.inf, ""

    @property
    def needs_upkeep(self) -> bool:
        return bool(self.unsaved) or self._renew_at is not None

    @property
    def upkeep_is_due(self) -> bool:
        renew_at = self._renew_at
        return bool(self.unsaved) or (renew_at is not None and time.monotonic() >= renew_at)

    def apply_if_quick(
        self, change: Change, switches: Mapping[str, KillSwitch] | None
    ) -> Applied | None:
        """For an event loop. None, with nothing done, if it could mean waiting."""
        if self._memory is None or self.unsaved or not self._lock.acquire(blocking=False):
            return None
        try:
            # Any call of such a tree may have a request in the store to deal with.
            if self._memory.tree.has_requests:
                return None
            return self._apply_in_memory(self._memory, change, switches)
        finally:
            self._lock.release()

    def apply(
        self, store: Store, change: Change, switches: Mapping[str, KillSwitch] | None, durable: bool
    ) -> Applied:
        """Raises `Unavailable`."""
        arrived = time.monotonic()
        with self._lock:
            # Otherwise each change in the queue would sit out the store's whole wait in turn.
            if self._failure[0] > arrived:
                raise Unavailable(self._failure[1])
            begun = time.monotonic()
            try:
                if self._memory is not None:
                    applied = self._apply_in_memory(self._memory, change, switches)
                else:
                    applied = self._apply_in_store(store, change, switches, durable)
            except Unavailable as error:
                if self._memory is None:
                    self._failure = begun, str(error)
                raise
            if not self.unsaved:
                _with_unsaved.discard(self)
            return applied

    def keep(self, change: Change) -> None:
        self.unsaved.append(change)
        if self.name is not None:
            _with_unsaved.add(self)

    def _apply_in_memory(
        self, state: State, change: Change, switches: Mapping[str, KillSwitch] | None
    ) -> Applied:
        state.now, state.kill_switches = clock(), switches
        # A change in memory cannot be undone, so each queued change is dropped once it is applied.
        while self.unsaved:
            _apply(state, self.unsaved[0])
            del self.unsaved[0]
        result = _apply(state, change)
        halts, state.new_halts = state.new_halts, []
        return result, halts

    def _apply_in_store(
        self, store: Store, change: Change, switches: Mapping[str, KillSwitch] | None, durable: bool
    ) -> Applied:
        assert self.name is not None
        unsaved = list(self.unsaved)
        with store.transaction(self.name, durable=durable or bool(unsaved)) as transaction:
            facts = transaction.facts
            tree, load_run = (
                run_state.load_tree(facts, self.name),
                partial(run_state.load_run, facts),
            )
            own = self._lease_holder, KeptValues()
            state = State(tree, {}, load_run, facts, transaction, *own, facts.now, switches)
            for earlier in unsaved:
                _apply(state, earlier)
            result = _apply(state, change)
            holds_leases = writes.renew_leases(state)
            run_state.save(state)
        self._renew_at = time.monotonic() + _RENEWAL_SECONDS if holds_leases else None
        del self.unsaved[: len(unsaved)]
        return result, state.new_halts


_named: WeakValueDictionary[tuple[str, str], StateKeeper] = WeakValueDictionary()
_named_lock = threading.Lock()
# These are kept alive until their changes are saved, though every handle may be gone.
_with_unsaved: set[StateKeeper] = set()


def keeper_for(store: Store, name: str | None) -> StateKeeper:
    if name is None:
        return StateKeeper(store, None)
    with _named_lock:
        return _named.setdefault((store.location, name), StateKeeper(store, name))


def new_state(shared: Any = None, lease_holder: str = "") -> State:
    """An empty tree in memory."""
    return State(
        TreeState(), {}, lambda id: None, _MemoryFacts(), shared, lease_holder, KeptValues()
    )


def _apply(state: State, change: Change) -> Any:
    function, own_run, state.values = change
    try:
        state.need_alive(own_run)
        return function(state)
    except Refusal as refusal:
        for run in own_run.chain():
            if run.id == refusal.halts:
                (state.pause if refusal.pauses else state.halt)(run, refusal.reason, refusal.cause)
        return refusal


class _MemoryFacts(dict[str, Any]):
    def __setitem__(self, key: str, value: Any) -> None:
        if value is None:
            self.pop(key, None)
        else:
            super().__setitem__(key, value)

    def get_many(self, keys: Sequence[str]) -> list[Any]:
        return list(map(self.get, keys))

    def search(self, first: str, last: str, text: str) -> Iterable[Any]:
        return [value for key, value in self.items() if first <= key <= last and text in value[1]]


class _EachCommitted:
    """`Shared` for a tree in memory. Each step is committed before the tree relies on it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: Shared | None = None

    @contextmanager
    def together(self, durable: bool = True) -> Iterator[Shared]:
        if self._open is not None:
            yield self._open
            return
        try:
            with self._store.transaction(None, durable=durable) as self._open:
                yield self._open
        finally:
            self._open = None

    def __getattr__(self, method: str) -> Any:
        def commit(*args: Any, **kwargs: Any) -> Any:
            with self.together(method.endswith(("approval", "remember"))) as shared:
                return getattr(shared, method)(*args, **kwargs)

        return commit


def _after_fork() -> None:
    global _named_lock
    _named_lock = threading.Lock()
    for keeper in _named.values():
        keeper._reset()


os.register_at_fork(after_in_child=_after_fork)
