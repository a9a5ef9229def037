"""What a parent gets of its sub-agent's work."""

from __future__ import annotations

from typing import Any

from .._base.binding import Steps
from .._base.outcome import Refusal, Status
from .._runtime.session import Session
from ._result import AgentResult


def unanswered(agent: str, why: str = "") -> Refusal:
    return Refusal(Status.ERROR, "answer", f"{agent} gave no whole answer", "", why)


def answer_for_parent(session: Session, result: AgentResult, ids: list[str]) -> Steps[Any]:
    """`ids` are the requests of the sub-agent's calls that still wait. Raises a `Refusal`."""
    name = session.identity.agent.name
    # An approved call that could not be made yet keeps the task open, or it would be lost.
    if result.stop in ("pending", "done") and ids:
        what = (
            "for a person to approve a call" if result.approval_ids else "to make an approved call"
        )
        first = (*result.approval_ids, *ids)[0]
        raise Refusal(Status.PENDING, "approval", f"{name} waits {what}", approval_id=first)
    if result.stop in ("truncated", "refused"):
        raise unanswered(name, result.reason)
    if result.stop == "limit" and (yield from session.time_left()) <= 0:
        message = f"{name} did not answer in time, and was stopped"
        raise Refusal(Status.TIMEOUT, "limit", message, "", result.reason)
    # If it was stopped otherwise, `Session.answer` refuses this, and says why.
    return (yield from session.answer(result.text))
