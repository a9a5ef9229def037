"""What a tree knows of its stored requests for approval, so that each call is made only once."""

from __future__ import annotations

from typing import Literal

from .._base.approval import terms_of
from .._base.identity import RunIdentity
from .._base.outcome import Outcome
from .._base.ticket import Consent, Ticket
from .._base.values import digest
from . import writes
from .candidate import Candidate
from .state import State

# `made`: its call has run since, whether or not this request let it.
Standing = Literal["pending", "decided", "expired", "made"]


def note_stored(state: State, run: RunIdentity, call_digest: str, id: str, as_of: float) -> None:
    state.tree.has_requests = True
    state.facts[_request_of(run, call_digest)] = id
    if state.facts.get(f"chosen:{id}") is None:
        state.facts[f"chosen:{id}"] = min(as_of, state.tree.tick)


def chosen_at(state: State, id: str, otherwise: float) -> float:
    """The tick at which the model chose the call. Nothing read or said since then can vouch for it:
    the user's "do not write to kim@corp.example" names that address too."""
    tick: int | None = state.facts.get(f"chosen:{id}")
    return otherwise if tick is None else tick


def latest(state: State, run: RunIdentity, call_digest: str) -> str | None:
    """The id of the request for this very call, if there is one whose call has not been made."""
    return state.facts.get(_request_of(run, call_digest)) if state.tree.has_requests else None


def claim(state: State, candidate: Candidate) -> Consent | None:
    """For a call that needs no question any more: nobody else may use its earlier request."""
    call_digest = candidate.checked.digest
    id = candidate.call.approval_id or latest(state, candidate.effects.run, call_digest)
    if id is None or (request := state.shared.get_approval(id)) is None:
        return None
    if state.shared.use_approval(id, candidate.name):
        return Consent(
            call_digest, [], request.by or "", request.args, id, (), terms_of(request).roles
        )
    state.shared.expire_approval(id)
    return None


def note_made(state: State, run: RunIdentity, ticket: Ticket, outcome: Outcome) -> None:
    """The call has run, so nobody need decide its request, and nobody may make it again for it."""
    if ticket.request is not None:
        writes.keep(state, f"made:{ticket.request}", ticket, outcome)
        if latest(state, run, ticket.digest) == ticket.request:
            state.facts[_request_of(run, ticket.digest)] = None
        consent = ticket.grounds.consent
        if consent is None or consent.id != ticket.request:
            state.shared.withdraw_approval(ticket.request)


def first_outcome(state: State, id: str) -> writes.Replay | None:
    return writes.replay(state, f"made:{id}") if state.facts.get(f"made:{id}") else None


def standing(state: State, id: str) -> Standing:
    if state.facts.get(f"made:{id}"):
        return "made"
    request = state.shared.get_approval(id)
    if request is None or request.state == "expired":
        return "expired"
    return "pending" if request.state == "pending" else "decided"


def _request_of(run: RunIdentity, call_digest: str) -> str:
    return f"request:{digest(run.agent.name, call_digest)}"
