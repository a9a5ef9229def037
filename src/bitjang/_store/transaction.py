"""One transaction of the store, over rates, approvals and the saved state of a named run.

The methods implement the `Shared` protocol in _base/store.py, which says what each returns.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.business import Rate
from .._base.store import Approval
from .._db import SqlTransaction
from . import approvals, rates
from .runs import RunFacts


class Transaction:
    """Holds every lock that it takes until the commit.

    To avoid deadlock, locks are taken in one order: the run, then an approval, then at most one
    rate. The run is locked already if `facts` is given; the caller must keep the rest in order.
    """

    def __init__(self, sql: SqlTransaction, facts: RunFacts | None) -> None:
        self._sql = sql
        self._facts = facts

    @property
    def facts(self) -> RunFacts:
        """The run's saved state, as keyed values. A run without a name keeps it in memory."""
        if self._facts is None:
            raise RuntimeError("only a named run has facts in the store")
        return self._facts

    def take_rate(self, rate: Rate, /) -> float:
        return rates.take(self._sql, rate)

    def request_approval(
        self,
        fingerprint: str,
        /,
        *,
        run: str,
        agent: str,
        tool: str,
        args: Mapping[str, Any],
        reason: str,
        lasts: float,
    ) -> Approval | None:
        """A new request expires in `lasts` seconds. None if the run has too many pending."""
        details = {"run": run, "agent": agent, "tool": tool, "args": dict(args), "reason": reason}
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
