"""Adds up recorded calls, so that `bitjang replay` can judge them by a policy's totals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.outcome import Decision, Refusal, Verdict
from .._base.policy import Tool
from .._base.ticket import Doubt, Grounds
from .._business.operands import Operands
from .._core import totals
from .._core.state import State
from .memory_store import memory_shared
from .state import new_state


class RecordedTotals:
    """Takes calls in the order of their records. `tree` names the call's root run."""

    def __init__(self) -> None:
        self._now = 0.0
        self._shared = memory_shared(lambda: self._now)
        self._trees: dict[str, State] = {}

    def judge(
        self,
        tool: Tool,
        tree: str,
        at: float,
        values: Mapping[str, Mapping[str, Any]],
        counts: bool,
    ) -> Decision | None:
        """None if no total objects. `values` has `args`, `bind` and `records`.

        With `counts`, its amounts are added whatever the verdict is, since it really ran.
        """
        self._now = max(self._now, at)
        # Only a total with no window keeps anything in the tree.
        tree = "" if all(total.within for total in tool.totals) else tree
        state = self._trees.get(tree) or self._trees.setdefault(tree, new_state(self._shared))
        operands, decision = Operands(values["args"], values["bind"], dict(values["records"])), None
        try:
            claims = totals.claims_of(tool, operands, operands)
        except Refusal as refusal:
            return Decision(Verdict.DENY, refusal.reason, refusal.rule)
        try:
            if doubts := totals.judge(state, tool, claims, operands, Grounds()):
                decision = Decision(Verdict.ASK, Doubt.in_words(doubts), doubts[0].rule)
        except Refusal as refusal:
            decision = Decision(Verdict.DENY, refusal.reason, refusal.rule)
        if counts:
            totals.reserve(state, claims, "", Grounds())
        return decision
