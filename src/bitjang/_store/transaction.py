"""One transaction of the store, over ledgers, approvals and the saved state of a named run.

The methods implement the `Shared` protocol in _base/store.py, which says what each returns.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from decimal import Decimal
from typing import Any

from .._base.approval import Approval, Memo, Remembered
from .._base.business import Rate
from .._base.labels import Labels
from .._db import SqlTransaction
from . import approvals, ledgers, remembered
from .runs import RunFacts
from .schema import key


class Transaction:
    """Holds every lock that it takes until the commit. The run's comes first, if there is one."""

    together = staticmethod(nullcontext[None])

    def __init__(self, sql: SqlTransaction, facts: RunFacts | None) -> None:
        self._sql = sql
        self._facts = facts
        # The ledgers that `total` has read, so that adding to one need not read it again.
        self._ledgers: dict[str, ledgers.Ledger] = {}

    @property
    def facts(self) -> RunFacts:
        """The run's saved state, as keyed values. A run without a name keeps it in memory."""
        if self._facts is None:
            raise RuntimeError("only a named run has facts in the store")
        return self._facts

    def take_rate(self, rate: Rate, /) -> float:
        return ledgers.take_rate(self._sql, rate)

    def total(self, ledger: str, window: float, /) -> Decimal:
        found = self._ledgers[ledger] = ledgers.look(self._sql, ledger, window)
        return found.in_window

    def add_to_total(self, ledger: str, amount: Decimal, lasts: float, call: str, /) -> int:
        found = self._ledgers.pop(ledger, None) or ledgers.look(self._sql, ledger, lasts)
        return ledgers.add(self._sql, found, amount, lasts, call)

    def take_from_total(self, ledger: str, entry: int, call: str, /) -> None:
        self._ledgers.pop(ledger, None)
        ledgers.take_back(self._sql, ledger, entry, call)

    def request_approval(
        self, fingerprint: str, /, *, lasts: float, **details: Any
    ) -> Approval | None:
        return approvals.request(self._sql, fingerprint, details, lasts)

    def find_approval(self, fingerprint: str, /) -> Approval | None:
        return approvals.find(self._sql, fingerprint)

    def get_approval(self, id: str, /) -> Approval | None:
        return approvals.get(self._sql, id)

    def use_approval(self, id: str, call_name: str, /) -> bool:
        """`call_name` is the audit trail's name for the call, not the id that the model gave."""
        return approvals.use(self._sql, id, call_name)

    def restore_approval(self, id: str, call_name: str, /) -> None:
        approvals.restore(self._sql, id, call_name)

    def withdraw_approval(self, id: str, /) -> None:
        approvals.withdraw(self._sql, id)

    def expire_approval(self, id: str, /) -> None:
        approvals.expire(self._sql, id)

    def expire_approvals_of(self, root: str, /) -> None:
        approvals.expire_all(self._sql, [key(root)])

    def remember(self, memo: Memo, by: str, labels: Labels, /) -> None:
        remembered.add(self._sql, memo, by, None, labels)

    def remembered(self, scopes: Sequence[str], within: float, /) -> list[Remembered]:
        return remembered.find(self._sql, scopes, within)
