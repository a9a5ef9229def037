"""Puts a question to a person: through the approver if there is one, and else through the store."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import replace
from secrets import token_hex
from typing import Any

from .._base.approval import REMEMBER, Approval, Evidence, Memo, Reason, Terms, new_reason, terms_of
from .._base.binding import Steps
from .._base.outcome import Refusal, Status
from .._base.policy import Policy
from .._base.ticket import Consent, Question
from .._base.values import as_sent, digest, plain
from . import budgets, provenance, requests
from .candidate import Candidate
from .questions import answers, in_one_sentence, rejected
from .state import State

# A person is shown a call's `scope` as an argument of this name, which no tool can have.
SCOPE_ARGUMENT = "(whole request)"


def obtain(candidate: Candidate, question: Question) -> Steps[Consent]:
    """Raises a `Refusal`: `pending` while nobody has answered, `denied` if somebody said no."""
    asking, effects = _Asking(candidate, question), candidate.effects
    # Only a stored request can tell who decides.
    approver = None if candidate.tool.approvers else candidate.call.approver or effects.approver
    remedy = ""
    if approver is not None:
        found = yield from effects.transact(asking.find_or_explain, shared=True)
        if isinstance(found, Approval):
            return asking.decision_on(found)
        if (consent := (yield from asking.put_to(approver, found))) is not None:
            return consent
        remedy = "the request expired before the approver answered, and a new one is stored; "
    request = yield from effects.transact(asking.find_or_store, shared=True)
    if request is None:
        message = "too many calls of this run are already waiting for approval"
        raise Refusal(Status.LIMITED, "approval", message, question.rule)
    if request.id == asking.new_id:
        effects.announce(request)
    if request.state != "pending":
        return asking.decision_on(request)
    raise waiting(effects.policy, request, question, remedy)


def waiting(
    policy: Policy, request: Approval, question: Question | None = None, remedy: str = ""
) -> Refusal:
    message = f"a person has to approve this call: {(question or request).reason}"
    file = shlex.quote(policy.source.file) if policy.path else "POLICY"
    command = f"bitjang approvals approve {file} {request.id}"
    remedy += f"decide it with `{command}`, then repeat the call"
    refusal = Refusal(Status.PENDING, "approval", message, "", remedy, approval_id=request.id)
    return replace(refusal, cause=question.cause, rule=question.rule) if question else refusal


class _Asking:
    def __init__(self, candidate: Candidate, question: Question) -> None:
        self._candidate, self._question = candidate, question
        self._effects, self._run = candidate.effects, candidate.effects.run
        self._shown = self._effects.shown_args(candidate.tool, candidate.checked.values)
        if candidate.call.scope is not None:
            self._shown = {**self._shown, SCOPE_ARGUMENT: candidate.call.scope}
        self.new_id = token_hex(8)

    def _fingerprint(self, call_digest: str) -> str:
        """An answer is good for these arguments, in this tree, in spite of these unknown writes."""
        root, unknown = self._run.root, self._question.unknown_writes
        return digest(root.approval_scope or root.id, self._run.agent.name, call_digest, unknown)

    def _find(self, state: State) -> Approval | None:
        budgets.pause_time(state, self._run)
        checked = self._candidate.checked
        for each in dict.fromkeys([checked.spelt_digest, checked.digest]):
            if (found := state.shared.find_approval(self._fingerprint(each))) is None:
                continue
            if found.state == "rejected" or answers(terms_of(found).asked, self._question):
                return found
            # There is more to ask now than it showed.
            state.shared.expire_approval(found.id)
        return None

    def find_or_explain(self, state: State) -> Approval | Reason:
        """The request, if a person has decided it; or else what to tell the approver."""
        found = self._find(state)
        if found is not None and found.state != "pending":
            return found
        return new_reason(self._question.reason, *self._explanation(state))

    def _explanation(self, state: State) -> tuple[str, list[Evidence], Memo | None]:
        tool, run, doubts = self._candidate.tool, self._run, self._question.doubts
        sentence = in_one_sentence(run.agent.name, tool.name, self._question)
        memo = provenance.memo_for(self._effects.policy, run, doubts)
        return sentence, provenance.evidence_for(state, doubts), memo

    def find_or_store(self, state: State) -> Approval | None:
        candidate, run = self._candidate, self._run
        call_digest = candidate.checked.digest
        found = self._find(state) or self._store(state)
        if found is not None:
            requests.note_stored(state, run, call_digest, found.id, candidate.as_of)
        return found

    def _store(self, state: State) -> Approval | None:
        candidate, run = self._candidate, self._run
        sentence, evidence, memo = self._explanation(state)
        sent = as_sent(candidate.call.args)
        runs = [
            [each.id, each.agent.name, None if each.ceiling is None else sorted(each.ceiling)]
            for each in reversed(list(run.chain()))
        ]
        terms = Terms(
            asked=self._question.asked,
            deciders=provenance.deciders_of(candidate.tool, run),
            memo=memo,
            runs=runs,
            sent=None if digest(sent) == digest(self._shown) else sent,
        )
        return state.shared.request_approval(
            self._fingerprint(candidate.checked.digest),
            lasts=self._effects.policy.approval_expires,
            id=self.new_id,
            run=run.id,
            agent=run.agent.name,
            tool=candidate.tool.name,
            args=self._shown,
            reason=self._question.reason,
            question=sentence,
            evidence=tuple(evidence),
            labels=dict(run.labels),
            _terms=terms,
        )

    def decision_on(self, request: Approval) -> Consent:
        if request.state == "rejected":
            raise rejected(self._question, request)
        terms, unknown = terms_of(request), self._question.unknown_writes
        given = request.by or "", request.args, request.id, terms.asked, terms.roles
        return Consent(self._candidate.checked.digest, unknown, *given)

    def put_to(self, approver: Callable[..., Any], reason: Reason) -> Steps[Consent | None]:
        """None if it has not answered in time."""
        effects, run, question = self._effects, self._run, self._question
        # It gets a copy, so that it cannot change what it approves.
        asked = run.agent.name, self._candidate.tool.name, plain(self._shown), reason
        answer = yield from effects.ask(approver, *asked)
        name = getattr(approver, "__qualname__", type(approver).__qualname__)
        by = str(getattr(approver, "by", None) or f"approver {name}")
        if answer.kind in ("timeout", "late", "expired"):
            return None
        if answer.kind != "returned":
            message = "the approver failed, so nobody approved this call"
            raise Refusal(Status.ERROR, "approval", message, question.rule, answer.detail)
        if answer.value is not True and answer.value is not REMEMBER:
            raise rejected(question, by)
        memo = provenance.memo_for(effects.policy, run, question.doubts)
        if answer.value is REMEMBER and memo is not None:
            yield from effects.remember(memo, self._candidate.tool.name, by)
        call_digest = self._candidate.checked.digest
        consent = Consent(
            call_digest, question.unknown_writes, by, self._shown, None, question.asked
        )
        return consent._replace(presumed=getattr(approver, "presumes", False) is True)
