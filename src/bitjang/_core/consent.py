"""Puts a question to a person: through the approver, or through the store."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._arguments.checking import Checked
from .._base.attempt import Attempt
from .._base.binding import Steps
from .._base.outcome import Refusal, Status
from .._base.policy import Tool
from .._base.store import Approval
from .._base.values import plain
from . import budgets
from .admission import Consent, Question
from .state import Place, Tree
from .world import World


def obtain(
    world: World,
    place: Place,
    tool: Tool,
    checked: Checked,
    question: Question,
    approver: Callable[..., Any] | None,
) -> Steps[Consent]:
    """Raises a `Refusal`: `pending` while nobody has answered, `denied` if somebody said no."""

    def stored(tree: Tree) -> Approval | None:
        budgets.pause_time(tree, place)
        assert tree.shared is not None
        if approver is not None:
            return tree.shared.find_approval(question.fingerprint)
        return tree.shared.request_approval(
            question.fingerprint,
            run=place.id,
            agent=place.agent.name,
            tool=tool.name,
            args=checked.values,
            reason=question.reason,
            lasts=world.policy.approval_expires,
        )

    approval: Approval | None = yield world.transact(stored, shared=True)
    if approval is not None and approval.state == "approved":
        return Consent(question.fingerprint, approval.by or "", approval.args, approval.id)
    if approval is not None and approval.state == "rejected":
        raise _refused(question, approval.by or "", approval.id)
    remedy = ""
    if approver is not None:
        # A copy, so that the approver cannot change what it approves.
        answer: Attempt = yield world.ask(
            approver, place.agent.name, tool.name, plain(checked.values), question.reason
        )
        by = getattr(approver, "by", None) or f"approver {_name(approver)}"
        if answer.kind == "returned" and answer.value is True:
            return Consent(question.fingerprint, str(by), checked.values)
        if answer.kind == "returned":
            raise _refused(question, str(by), None)
        if answer.kind not in ("timeout", "late", "expired"):
            message = "the approver failed, so nobody approved this call"
            raise Refusal(Status.ERROR, "approval", message, question.rule, answer.detail)
        remedy = "the request expired before the approver answered, and a new one is stored; "
        approver = None
        approval = yield world.transact(stored, shared=True)
    if approval is None:
        message = "too many calls of this run are already waiting for approval"
        raise Refusal(Status.LIMITED, "approval", message, question.rule)
    raise Refusal(
        Status.PENDING,
        question.cause,
        f"a person has to approve this call: {question.reason}",
        question.rule,
        f"{remedy}decide it with `bitjang approvals approve POLICY {approval.id}`, then repeat "
        "the call",
        approval_id=approval.id,
    )


def _name(approver: object) -> str:
    return getattr(approver, "__qualname__", type(approver).__qualname__)


def _refused(question: Question, by: str, id: str | None) -> Refusal:
    return Refusal(
        Status.DENIED,
        "refusal",
        "a person refused this call",
        question.rule,
        f"refused by {by}, who was asked because {question.reason}",
        approval_id=id,
    )
