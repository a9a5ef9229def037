"""What the core sees of the store: `ledger.Facts` and `ledger.Shared`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.policy import Rate
from .._base.store import Approval
from .._db import SqlTransaction
from . import approvals, rates
from .runs import RunFacts


class Transaction:
    """Locks are held until the commit: the run's first, then each that a method takes.

    So that two transactions never wait for each other, one that needs both deals with its approval
    before its rate, and takes one rate at most.
    """

    def __init__(self, session: SqlTransaction, facts: RunFacts | None) -> None:
        self._session = session
        self._facts = facts

    def get(self, key: str, /) -> Any:
        return self._named().get(key)

    def __setitem__(self, key: str, value: Any, /) -> None:
        self._named().set(key, value)

    def take_rate(self, rate: Rate, /) -> float:
        return rates.take(self._session, rate)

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
        call = {"run": run, "agent": agent, "tool": tool, "args": dict(args), "reason": reason}
        return approvals.request(self._session, fingerprint, call, lasts)

    def find_approval(self, fingerprint: str, /) -> Approval | None:
        return approvals.find(self._session, fingerprint)

    def use_approval(self, id: str, /) -> bool:
        return approvals.use(self._session, id)

    def restore_approval(self, id: str, /) -> None:
        approvals.restore(self._session, id)

    def _named(self) -> RunFacts:
        if self._facts is None:
            raise RuntimeError("only a named run has facts in the store")
        return self._facts
