"""One transaction of the store: the kernel's `Shared`, and the facts of a named run."""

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

    def __init__(self, sql: SqlTransaction, facts: RunFacts | None) -> None:
        self._sql = sql
        self._facts = facts

    @property
    def facts(self) -> RunFacts:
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
        call = {"run": run, "agent": agent, "tool": tool, "args": dict(args), "reason": reason}
        return approvals.request(self._sql, fingerprint, call, lasts)

    def find_approval(self, fingerprint: str, /) -> Approval | None:
        return approvals.find(self._sql, fingerprint)

    def get_approval(self, id: str, /) -> Approval | None:
        return approvals.get(self._sql, id)

    def use_approval(self, id: str, call: str, /) -> bool:
        return approvals.use(self._sql, id, call)

    def restore_approval(self, id: str, call: str, /) -> None:
        approvals.restore(self._sql, id, call)
