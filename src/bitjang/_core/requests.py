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


def _own(state: State, candidate: Candidate) -> list[str]:
    ids = candidate.call.approval_id, latest(state, candidate.effects.run, candidate.checked.digest)
    return list(dict.fromkeys(filter(None, ids)))


def claim(state: State, candidate: Candidate) -> Consent | None:
    """A call that needs no question any more still spends its approval, so that no other can."""
    for id in _own(state, candidate):
        request = state.shared.get_approval(id)
        if request is not None and state.shared.use_approval(id, candidate.name):
            given = request.by or "", request.args, id, (), terms_of(request).roles
            return Consent(candidate.checked.digest, [], *given)
    return None


def answered_by(state: State, candidate: Candidate) -> list[str]:
    """The requests of a call that is admitted. Those that it has not spent end here."""
    consent = candidate.grounds.consent
    spent = [consent.id] if consent is not None and consent.id is not None else []
    others = [id for id in _own(state, candidate) if id not in spent]
    for id in others:
        state.shared.expire_approval(id)
    return spent + others


def note_made(state: State, run: RunIdentity, ticket: Ticket, outcome: Outcome) -> None:
    """The call has run, so nobody need decide its requests, and nobody may make it again."""
    consent = ticket.grounds.consent
    for id in ticket.requests:
        writes.keep(state, f"made:{id}", ticket, outcome)
        if latest(state, run, ticket.digest) == id:
            state.facts[_request_of(run, ticket.digest)] = None
        if consent is None or consent.id != id:
            state.shared.withdraw_approval(id)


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
