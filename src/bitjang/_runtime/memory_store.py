"""A stand-in for the store, for judging calls that never run. It approves every request."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from decimal import Decimal
from functools import reduce
from typing import Any, cast

from .._base.approval import Approval, Remembered
from .._base.business import Rate
from .._base.numbers import EXACT
from .._base.store import Shared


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
        start = self._clock() - window
        inside = (amount for at, amount in self._ledgers.get(ledger, ()) if at > start)
        return reduce(EXACT.add, inside, Decimal(0))

    def add_to_total(self, ledger: str, amount: Decimal, lasts: float, call: str) -> int:
        self._ledgers.setdefault(ledger, []).append((self._clock(), amount))
        return len(self._ledgers[ledger])

    def find_approval(self, fingerprint: str) -> None:
        return None

    def request_approval(self, fingerprint: str, *, lasts: float, **details: Any) -> Approval:
        now = datetime.now(UTC)
        return Approval(**details, created=now, expires=now, state="approved", by="someone")

    def use_approval(self, id: str, call: str) -> bool:
        return True

    def remembered(self, scopes: Sequence[str], within: float) -> list[Remembered]:
        return []
