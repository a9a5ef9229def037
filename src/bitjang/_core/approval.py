"""Puts a question to a person: through the approver if there is one, and else through the store."""

from __future__ import annotations

from .._base.binding import Steps
from .._base.outcome import Refusal, Status
from .._base.store import Approval
from .._base.ticket import Consent, Question
from .._base.values import digest, plain
from . import budgets, requests
from .admission import Candidate, rejected
from .state import State


def obtain(candidate: Candidate, question: Question) -> Steps[Consent]:
    """Raises a `Refusal`: `pending` while nobody has answered, `denied` if somebody said no."""
    effects, tool, checked = candidate.effects, candidate.tool, candidate.checked
    run, approver = effects.run, candidate.call.approver or effects.approver
    shown = effects.shown_args(tool, checked.values)
    # An answer is good for these arguments, in this tree, in spite of these unknown writes.
    scope, unknown = run.root.approval_scope or run.root.id, question.unknown_writes
    fingerprint = digest(scope, run.agent.name, checked.digest, unknown)

    def look_up(state: State) -> Approval | None:
        budgets.pause_time(state, run)
        found = None
        if checked.spelt_digest != checked.digest:
            as_spelt = digest(scope, run.agent.name, checked.spelt_digest, unknown)
            found = state.shared.find_approval(as_spelt)
        if approver is not None:
            return found or state.shared.find_approval(fingerprint)
        found = found or state.shared.request_approval(
            fingerprint,
            run=run.id,
            agent=run.agent.name,
            tool=tool.name,
            args=shown,
            reason=question.reason,
            lasts=effects.policy.approval_expires,
        )
        if found is not None:
            requests.note_stored(state, run, checked.digest, found.id, candidate.as_of)
        return found

    request = yield from effects.transact(look_up, shared=True)
    if request is not None and request.state == "approved":
        return Consent(checked.digest, unknown, request.by or "", request.args, request.id)
    if request is not None and request.state == "rejected":
        raise rejected(question, request.by or "", request.id)
    remedy = ""
    if approver is not None:
        # It gets a copy, so that it cannot change what it approves.
        asked = run.agent.name, tool.name, plain(shown), question.reason
        answer = yield from effects.ask(approver, *asked)
        name = getattr(approver, "__qualname__", type(approver).__qualname__)
        by = str(getattr(approver, "by", None) or f"approver {name}")
        if answer.kind == "returned" and answer.value is True:
            return Consent(checked.digest, unknown, by, shown)
        if answer.kind == "returned":
            raise rejected(question, by, None)
        if answer.kind not in ("timeout", "late", "expired"):
            message = "the approver failed, so nobody approved this call"
            raise Refusal(Status.ERROR, "approval", message, question.rule, answer.detail)
        remedy = "the request expired before the approver answered, and a new one is stored; "
        approver = None
        request = yield from effects.transact(look_up, shared=True)
    if request is None:
        message = "too many calls of this run are already waiting for approval"
        raise Refusal(Status.LIMITED, "approval", message, question.rule)
    message = f"a person has to approve this call: {question.reason}"
    remedy += (
        f"decide it with `bitjang approvals approve POLICY {request.id}`, then repeat the call"
    )
    raise Refusal(
        Status.PENDING, question.cause, message, question.rule, remedy, approval_id=request.id
    )
