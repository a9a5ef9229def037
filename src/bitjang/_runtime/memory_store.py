"""A stand-in for the store, for judging calls that never run. It approves every request."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, cast

from .._base.approval import Approval, Remembered
from .._base.business import Rate
from .._base.numbers import EXACT
from .._base.store import Shared

# A ledger holds the time of each entry, and the sum so far.
_EMPTY = [(-math.inf, Decimal(0))]


def memory_shared(clock: Callable[[], float]) -> Shared:
    return cast(Shared, _MemoryShared(clock))


class _MemoryShared:
    together = staticmethod(nullcontext[None])

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._ledgers: dict[str, list[tuple[float, Decimal]]] = {}

    def take_rate(self, rate: Rate) -> float:
        return 0.0

    def total(self, ledger: str, window: float) -> Decimal:
        entries = self._ledgers.get(ledger, _EMPTY)
        first = bisect_right(entries, self._clock() - window, 1, key=lambda entry: entry[0])
        return EXACT.subtract(entries[-1][1], entries[first - 1][1])

    def add_to_total(self, ledger: str, amount: Decimal, lasts: float, call: str) -> int:
        entries = self._ledgers.setdefault(ledger, list(_EMPTY))
        entries.append((max(self._clock(), entries[-1][0]), EXACT.add(entries[-1][1], amount)))
        return len(entries)

    def find_approval(self, fingerprint: str) -> None:
        return None

    def request_approval(self, fingerprint: str, *, lasts: float, **details: Any) -> Approval:
        now = datetime.now(UTC)
        return Approval(**details, created=now, expires=now, state="approved", by="someone")

    def use_approval(self, id: str, call: str) -> bool:
        return True

    def remembered(self, scopes: Sequence[str], within: float) -> list[Remembered]:
        return []
